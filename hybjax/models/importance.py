"""A column's importance to a linear model: the increase in its objective without it.

These functions take NumPy or JAX arrays: see ``array_ops``.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from hybjax.models import array_ops
from hybjax.models.array_ops import AnyArray, Square, get_namespace

ByColumn = Float[AnyArray, " columns"]
Design = Float[AnyArray, "rows columns"]
Targets = Float[AnyArray, "rows outputs"]

MAX_ELIMINATED = 512  # wider selections are ranked by their Wald statistics alone
ELIMINATED_FRACTION = 0.7  # the rest are ranked again before the search drops them
MIN_PENALTY = 1e-10  # of a Gram matrix's diagonal: keeps duplicate columns factorisable


class _QuadraticModel(NamedTuple):
    coefficients: Float[AnyArray, "columns outputs"]
    covariance: Square
    is_kept: Bool[AnyArray, " columns"]
    importance: ByColumn  # of the columns that have been removed

    def compute_wald_statistics(self) -> ByColumn:
        """Return them for the kept columns, and infinity for the others."""
        xp = get_namespace(self.covariance)
        variance = xp.where(self.is_kept, self.covariance.diagonal(), 1)
        return xp.where(self.is_kept, (self.coefficients**2).sum(1) / variance, np.inf)


def _compute_penalty(gram: Square, alpha: AnyArray) -> AnyArray:
    return get_namespace(gram).maximum(alpha, MIN_PENALTY * gram.diagonal())


def _fit_model(
    X: Design, target: Targets, alpha: AnyArray, column_count: AnyArray
) -> _QuadraticModel:
    xp, gram = get_namespace(X), X.T @ X
    covariance = array_ops.invert(gram, _compute_penalty(gram, alpha))
    is_kept, zeros = xp.arange(len(gram)) < column_count, xp.zeros(len(gram))
    return _QuadraticModel(covariance @ (X.T @ target), covariance, is_kept, zeros)


def _remove_weakest_column(model: _QuadraticModel) -> _QuadraticModel:
    """Apply the rank-one update of Hassibi and Stork's optimal brain surgeon."""
    coefficients, covariance, is_kept, importance = model
    xp, statistics = get_namespace(covariance), model.compute_wald_statistics()
    index = statistics.argmin()
    is_weakest, row = xp.arange(len(is_kept)) == index, covariance[index].copy()
    shift, increase = row / row[index], xp.maximum(statistics[index], importance.max())
    return _QuadraticModel(
        coefficients - shift[:, None] * coefficients[index],
        array_ops.subtract_outer(covariance, shift, row),
        is_kept & ~is_weakest,
        xp.where(is_weakest, increase, importance),
    )


def _rank_by_elimination(
    X: Design, target: Targets, alpha: AnyArray, column_count: AnyArray
) -> ByColumn:
    """Return Wald statistics, updated as the weakest columns are removed one by one.

    Two duplicates of a useful column each look useless until one is removed.
    """
    xp, model = get_namespace(X), _fit_model(X, target, alpha, column_count)
    step_count = xp.ceil(ELIMINATED_FRACTION * column_count).astype(int)
    model = array_ops.repeat_step(_remove_weakest_column, step_count, model)
    remaining = model.compute_wald_statistics() + model.importance.max()
    return xp.where(model.is_kept, remaining, model.importance)


def _rank_by_wald_statistics(X: Design, target: Targets, alpha: AnyArray) -> ByColumn:
    row_count, width = X.shape
    if width <= row_count:
        return _fit_model(X, target, alpha, width).compute_wald_statistics()
    gram = X @ X.T
    solved = array_ops.solve(gram, _compute_penalty(gram, alpha), X)
    variance = (1 - (X * solved).sum(0)) / alpha  # by Woodbury's identity
    return ((solved.T @ target) ** 2).sum(1) / variance


def compute_least_squares_importance(
    X: Design,
    target: Targets,
    weight: Float[AnyArray, " rows"],
    alpha: AnyArray,
    intercept: bool,
    column_count: AnyArray = None,
) -> ByColumn:
    """Return the importances for ``sum(weight * (target - X w - b)²) + alpha |w|²``.

    ``b`` is 0 unless ``intercept``. Columns of ``X`` after the first ``column_count``
    are padding of zeros.
    """
    xp, width = get_namespace(X), X.shape[1]
    column_count = width if column_count is None else column_count
    if intercept:
        X = X - weight @ X / weight.sum()
        target = target - weight @ target / weight.sum()
    root = xp.sqrt(weight)[:, None]
    X, target = root * X, root * target
    if width <= MAX_ELIMINATED:
        return _rank_by_elimination(X, target, alpha, column_count)
    statistics = _rank_by_wald_statistics(X, target, alpha)
    if xp is np:  # which has no padding
        return statistics
    is_narrow = column_count <= MAX_ELIMINATED
    narrow = _rank_by_elimination(
        X[:, :MAX_ELIMINATED], target, alpha, column_count * is_narrow
    )
    return xp.where(is_narrow, xp.pad(narrow, (0, width - MAX_ELIMINATED)), statistics)
