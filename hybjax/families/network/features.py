"""The network's inputs: standardised columns, and a piecewise-linear basis of each.

The basis lets one layer bend a column at its quantiles, as a tree's splits do.
"""

from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    FunctionTransformer,
    QuantileTransformer,
    SplineTransformer,
)

from hybjax.data.columns import ColumnMetadata
from hybjax.data.outliers import OUTLIER_DISTANCE
from hybjax.data.preparation import make_numeric_preparation

KNOT_COUNT = 6  # at the quintiles
QUANTILE_COUNT = 100
MAX_EXPANDED_COLUMNS = 128  # more would make the first layer most of the work


class NetworkFeatures(NamedTuple):
    values: Float[np.ndarray, "rows features"]
    source: Int[np.ndarray, " features"]  # the input column
    is_basis: Bool[np.ndarray, " features"]
    steps: list[tuple[str, Any]]  # of a pipeline that makes them from the whole table


def make_network_features(
    X: Any, columns: ColumnMetadata, support: np.ndarray, *, expand: bool
) -> NetworkFeatures:
    """Return the features of ``support``, with their basis if ``expand``."""
    preparation = make_numeric_preparation(
        columns, clip_margin=OUTLIER_DISTANCE, apply_asinh=True, calendar=True
    )
    prepared = preparation.prepare(X, support)
    values, steps = prepared.X, [("prepare", prepared.transformer)]
    if sparse.issparse(values):
        steps.append(("dense", FunctionTransformer(methodcaller("toarray"))))
        values = steps[-1][1].fit_transform(values)
    # A flag or a one-hot column is already linear in its two values.
    is_flag = ((values == values.min(0)) | (values == values.max(0))).all(0)
    expanded = np.flatnonzero(~is_flag & expand)
    indices = np.append(np.arange(len(is_flag)), np.repeat(expanded, KNOT_COUNT))
    if len(expanded):
        basis = make_pipeline(
            QuantileTransformer(
                n_quantiles=min(QUANTILE_COUNT, len(values)), random_state=0
            ),
            SplineTransformer(n_knots=KNOT_COUNT, degree=1),
        )
        parts = [
            ("value", "passthrough", slice(len(is_flag))),
            ("basis", basis, expanded.tolist()),
        ]
        steps.append(
            ("expand", ColumnTransformer(parts).set_output(transform="default"))
        )
        values = steps[-1][1].fit_transform(values)
    is_basis = np.arange(len(indices)) >= len(is_flag)
    return NetworkFeatures(values, prepared.sources[indices], is_basis, steps)
