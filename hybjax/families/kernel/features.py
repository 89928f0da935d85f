"""The kernel's inputs: each asinh-transformed column and, if it differs, its rank.

Whether a skewed column predicts by its value or by its rank depends on the table. So
both are features, each with its own ARD weight, and the likelihood decides.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from operator import methodcaller
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import sparse
from scipy.stats import rankdata
from sklearn.compose import ColumnTransformer
from sklearn.preprocessing import FunctionTransformer, QuantileTransformer

from hybjax.data.columns import ColumnMetadata
from hybjax.data.outliers import OUTLIER_DISTANCE
from hybjax.data.preparation import Preparation, PreparedTable, make_numeric_preparation

MAX_RANK_CORRELATION = 0.97  # a column above it gets no rank feature
MAX_ROWS = 2000  # that this correlation is measured on
N_QUANTILES = 200
# The sum of ARD weight times variance at which typical rows have a kernel of 0.3.
INITIAL_SCALED_VARIANCE = 3
# Far from its training rows a kernel model reverts to the mean. Clipping a feature at
# this scaled distance beyond them, where the kernel is 0.91, makes it level off.
MAX_EXTRAPOLATION = 0.5


def make_kernel_preparation(columns: ColumnMetadata) -> Preparation:
    return make_numeric_preparation(
        columns, clip_margin=OUTLIER_DISTANCE, apply_asinh=True
    )


@dataclass(frozen=True)
class KernelFeatures:
    """The transformed features of the kernel, and the steps that compute them."""

    values: Float[np.ndarray, "rows features"]
    source: Int[np.ndarray, " features"]  # the input column
    is_rank: Bool[np.ndarray, " features"]
    is_one_hot: Bool[np.ndarray, " features"]
    steps: list[tuple[str, Any]]  # of a pipeline that makes them from the whole table

    @cached_property
    def variance(self) -> Float[np.ndarray, " features"]:
        return self.values.var(0)

    @property
    def shared_weight_index(self) -> Int[np.ndarray, " features"]:
        """The first feature with the same ARD weight, which one-hot columns share."""
        keys = 2 * self.source + self.is_rank
        _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
        return first[inverse]

    @cached_property
    def uniform_ard_weights(self) -> Float[np.ndarray, " features"]:
        """ARD weights under which every input column contributes about equally.

        A flag counts as if its two values were equally common, since a rare one would
        otherwise set its few rows far from all others.
        """
        low, high = self.values.min(0), self.values.max(0)
        is_flag = ((self.values == low) | (self.values == high)).all(0)
        variance = np.where(is_flag, (high - low) ** 2 / 4, self.variance)
        variance[self.is_one_hot] = 0.5  # a change of category moves two of them
        feature_count = 1 + np.isin(self.source, self.source[self.is_rank])
        return 1 / (feature_count * np.where(variance > 0, variance, 1))

    def make_initial_ard_weights(
        self, is_active: Bool[np.ndarray, "*splits features"]
    ) -> np.ndarray:
        """Return uniform ARD weights of the ``is_active`` features, rescaled."""
        ard_weights = self.uniform_ard_weights * is_active
        scaled_variance = (ard_weights @ self.variance)[..., None]
        return (
            ard_weights
            * INITIAL_SCALED_VARIANCE
            / np.where(scaled_variance > 0, scaled_variance, 1)
        )

    def move_ard_weights(
        self, ard_weights: np.ndarray, is_active: Bool[np.ndarray, "*splits features"]
    ) -> np.ndarray:
        """Return weights of ``is_active``. New features get the freed variance."""
        added = self.uniform_ard_weights * (is_active & (ard_weights == 0))
        scaled, added_variance = ard_weights * self.variance, added @ self.variance
        freed = (scaled * ~is_active).sum(-1)
        return (
            ard_weights * is_active
            + added
            * (freed / np.where(added_variance > 0, added_variance, 1))[..., None]
        )

    def clip_extrapolation(
        self, ard_weights: Float[np.ndarray, " features"]
    ) -> "KernelFeatures":
        """Return the same values, behind a step that limits extrapolation."""
        with np.errstate(divide="ignore"):  # a zero weight needs no bound
            margin = MAX_EXTRAPOLATION / np.sqrt(ard_weights)
        bounds = {
            "min": self.values.min(0) - margin,
            "max": self.values.max(0) + margin,
        }
        clip = FunctionTransformer(np.clip, kw_args=bounds).fit(self.values)
        return replace(self, steps=[*self.steps, ("clip", clip)])

    def apply_metric(
        self, matrix: Float[np.ndarray, "features features"]
    ) -> "KernelFeatures":
        """Return these features multiplied by ``matrix``, with a step that does so."""
        product = FunctionTransformer(methodcaller("dot", matrix)).fit(self.values)
        steps = [*self.steps, ("mix", product)]
        return replace(self, values=self.values @ matrix, steps=steps)


def _to_dense(values: Any) -> np.ndarray:
    return values.toarray() if sparse.issparse(values) else values


def find_skewed_columns(prepared: PreparedTable) -> Bool[np.ndarray, " prepared"]:
    """Return a mask of the ``prepared`` columns that differ from their ranks.

    With fewer rows than columns there is too little to learn a second ARD weight from.
    """
    row_count, column_count = prepared.X.shape
    if row_count < column_count:
        return np.zeros(column_count, bool)
    values = _to_dense(prepared.X[:: -(-row_count // MAX_ROWS)]).T.copy()
    values.sort()  # which keeps the correlation, and makes ranking several times faster
    values, ranks = (
        v - v.mean(1, keepdims=True) for v in (values, rankdata(values, axis=1))
    )
    lengths = np.sqrt(np.vecdot(values, values) * np.vecdot(ranks, ranks))
    return np.vecdot(values, ranks) < MAX_RANK_CORRELATION * lengths


def make_kernel_features(
    prepared: PreparedTable, ranked: Bool[np.ndarray, " prepared"]
) -> KernelFeatures:
    """Return every ``prepared`` column, then the ranks of the mask ``ranked``."""
    values, steps = prepared.X, []
    columns, ranked_columns = np.arange(len(ranked)), np.flatnonzero(ranked)
    if sparse.issparse(values):
        steps.append(("dense", FunctionTransformer(methodcaller("toarray"))))
    if len(ranked_columns):
        n_quantiles = min(N_QUANTILES, values.shape[0])
        ranks = QuantileTransformer(n_quantiles=n_quantiles, random_state=0)
        parts = [
            ("value", "passthrough", slice(len(columns))),
            ("rank", ranks, ranked_columns.tolist()),
        ]
        steps.append(
            ("ranks", ColumnTransformer(parts).set_output(transform="default"))
        )
    for _, step in steps:
        values = step.fit_transform(values)
    sources = np.concatenate([columns, ranked_columns])
    return KernelFeatures(
        values,
        source=prepared.sources[sources],
        is_rank=np.arange(len(sources)) >= len(columns),
        is_one_hot=prepared.is_one_hot[sources],
        steps=[("prepare", prepared.transformer), *steps],
    )
