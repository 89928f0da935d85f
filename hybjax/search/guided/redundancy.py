"""Duplicate and correlated columns, and an elimination that accounts for them.

A model divides its importance among duplicates of a column, so each looks useful and
all would survive. What counts is the part of a column that the others do not explain.
"""

import threading
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy import sparse
from sklearn.utils import gen_batches

from hybjax.data.columns import take_columns, take_rows
from hybjax.data.constraints import FeatureGroups
from hybjax.evaluation.executors import one_blas_thread

ByGroup = Float[np.ndarray, " groups"]

# Feature groups; the work is cubic in them, and beyond it most are noise.
MAX_COMPARED = 300
MAX_ROWS = 2000  # that correlations are measured on
MIN_RIDGE = 0.002  # so a duplicate counts as 1 / 250 of an independent column
BLOCK_VALUES = 2**22  # that are standardised at once: 32 MiB
DUPLICATE_TOLERANCE = 1e-9  # between the fingerprints of exact duplicates


def _convert_to_numbers(column: pd.Series) -> np.ndarray:
    """Return floats. Text is coded by first appearance, so labels do not matter."""
    if column.dtype.kind in "biuf":
        return column.to_numpy(float, na_value=np.nan)
    return pd.factorize(column, sort=column.dtype.kind == "M")[0].astype(float)


def _standardise(X: Any) -> Float[np.ndarray, "rows columns"]:
    """Return ``X`` as centred unit-norm columns. Missing values become 0."""
    if sparse.issparse(X):
        X = X.toarray()
    if not isinstance(X, np.ndarray) or X.dtype.kind not in "biuf":
        frame = pd.DataFrame(X).infer_objects()
        is_numeric = all(
            isinstance(t, np.dtype) and t.kind in "biuf" for t in frame.dtypes
        )
        X = (
            frame
            if is_numeric
            else np.array([_convert_to_numbers(c) for _, c in frame.items()]).T
        )
    values = np.array(X, dtype=float)
    known = np.isfinite(values)
    values -= values.sum(0, where=known) / np.maximum(known.sum(0), 1)
    values[~known] = 0
    lengths = np.sqrt(np.einsum("rc,rc->c", values, values))
    return np.divide(values, lengths, out=values, where=lengths > 0)


class Redundancy:
    """Correlations among the single-column groups. The target is not used."""

    def __init__(self, X: Any, features: FeatureGroups) -> None:
        self._X, self._features = X, features
        self._column = np.zeros(len(features.sizes), int)
        searched = np.flatnonzero(features.group_index >= 0)
        self._column[features.group_index[searched]] = searched
        self._sample = take_rows(X, slice(None, None, -(-X.shape[0] // MAX_ROWS)))
        # The sample's groups are standardised on first use, and cached as rows.
        self._cache = np.zeros((0, self._sample.shape[0]))
        self._cache_index = np.full(len(features.sizes), -1)
        self._lock = threading.Lock()

    def _get_standardised(self, X: Any, groups: np.ndarray) -> np.ndarray:
        values = _standardise(take_columns(X, self._column[groups]))
        return values * (self._features.sizes[groups] == 1)

    def _label_equal_groups(self, X: Any, groups: np.ndarray) -> np.ndarray:
        """Return a label that affinely equal ``groups`` share, or -1 if constant."""
        probe = np.random.default_rng(0).standard_normal((2, X.shape[0]))
        blocks = gen_batches(len(groups), max(BLOCK_VALUES // X.shape[0], 1))
        fingerprints = np.hstack(
            [probe @ self._get_standardised(X, groups[block]) for block in blocks]
        )
        fingerprints *= np.sign(fingerprints[0])
        order = np.argsort(fingerprints[0])
        steps = np.abs(np.diff(fingerprints[:, order])).max(0, initial=0)
        labels = np.empty(len(groups), int)
        labels[order] = np.append(0, (steps > DUPLICATE_TOLERANCE).cumsum())
        return np.where(fingerprints[0] == 0, -1, labels)

    @one_blas_thread()
    def find_duplicates(self) -> Bool[np.ndarray, " groups"]:
        """Return a mask of all but one of each set of affinely equal groups.

        The one that stays is forced, or else the cheapest, or else the first.
        """
        features = self._features
        groups = np.lexsort((features.costs, ~features.forced))  # the preferred first
        is_duplicate = np.zeros(len(groups), bool)
        # Only those that are equal in the sample need a pass over all rows.
        labels = pd.Series(self._label_equal_groups(self._sample, groups))
        if len(groups := groups[labels.duplicated(keep=False)]):
            labels = pd.Series(self._label_equal_groups(self._X, groups))
            is_duplicate[groups] = labels.duplicated() & (labels >= 0)
        return is_duplicate & ~features.forced

    def compute_correlations(self, groups: Int[np.ndarray, " some"]) -> np.ndarray:
        with self._lock:  # several paths ask at once
            new = groups[self._cache_index[groups] < 0]
            if len(new):
                self._cache_index[new] = len(self._cache) + np.arange(len(new))
                rows = self._get_standardised(self._sample, new).T
                self._cache = np.vstack([self._cache, rows])
            values = self._cache[self._cache_index[groups]]
        correlations = values @ values.T
        np.fill_diagonal(correlations, 1)
        return correlations

    @one_blas_thread()  # the matrices are too small for more
    def eliminate(
        self, groups: np.ndarray, importance: ByGroup, n_dropped: int, *, shared: bool
    ) -> tuple[Int[np.ndarray, " dropped"], ByGroup]:
        """Return ``n_dropped`` indices into ``groups``, and the new importances.

        ``importance`` has the shape of ``groups``. ``shared`` is True if correlated
        columns have divided their importance among them.
        """
        features, row_count = self._features, self._sample.shape[0]
        cost = _compute_savings(features)[groups]
        if len(groups) > MAX_COMPARED or not (shared or features.has_custom_costs):
            return _divide_by_cost(importance, cost).argsort(kind="stable")[
                :n_dropped
            ], importance
        correlations = self.compute_correlations(groups)
        # Under custom costs, a substitute is credited with the importance it could take
        # over.
        potential = (
            (correlations**2 * importance).max(1)
            if features.has_custom_costs
            else importance
        )
        # With few rows for the columns, each would seem to follow from the others.
        fraction = len(groups) / row_count
        ridge = fraction / 2 if fraction > 0.5 else MIN_RIDGE
        ridged = correlations + ridge * np.eye(len(groups))
        dropped, (_, importance) = _drop_greedily(
            ridged, np.stack([potential, importance]), cost, n_dropped
        )
        return dropped, importance


def _compute_savings(features: FeatureGroups) -> ByGroup:
    """Return the cost that dropping each group saves: tiny if free, 0 if forced."""
    minimum = 1e-12 * features.costs.max() + 1e-300
    return np.where(features.forced, 0, np.maximum(features.costs, minimum))


def _divide_by_cost(importance: np.ndarray, cost: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        ratio = np.minimum(
            importance / np.where(cost > 0, cost, 1), np.finfo(float).max
        )
    return np.where(cost > 0, ratio, np.inf)


def _drop_greedily(
    covariance: Float[np.ndarray, "groups groups"],
    importances: Float[np.ndarray, "measures groups"],
    cost: ByGroup,
    n_dropped: int,
) -> tuple[Int[np.ndarray, " dropped"], Float[np.ndarray, "measures groups"]]:
    """Return the groups to drop by ``importances[0]``, and the new importances.

    With P the inverse of ``covariance``, ``1 / P_jj`` is the variance of column j that
    the others do not explain. The group of least ``importance / P_jj`` per unit of cost
    is dropped, and those that explain it inherit its importance.
    """
    precision = np.linalg.inv(covariance)
    diagonal = np.diag(precision).copy()
    # P is `precision - removed.T @ removed`.
    removed = np.zeros((n_dropped, len(cost)))
    importances, remaining = importances.copy(), np.ones(len(cost), bool)
    dropped = np.zeros(n_dropped, int)
    for step in range(n_dropped):
        candidates = np.flatnonzero(remaining)
        unique_importance = importances[0, candidates] / diagonal[candidates]
        group = dropped[step] = candidates[
            _divide_by_cost(unique_importance, cost[candidates]).argmin()
        ]
        remaining[group] = False
        row = precision[group] - removed[:step, group] @ removed[:step]
        fractions = remaining * (row / row[group]) ** 2
        explained = max(1 - 1 / (row[group] * covariance[group, group]), 0)
        if fractions.sum() > explained:
            fractions *= explained / fractions.sum()
        importances += fractions * importances[:, group, None]
        removed[step] = row / np.sqrt(row[group])
        diagonal -= removed[step] ** 2
    return dropped, importances
