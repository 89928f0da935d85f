"""A specialized ridge solver, which reads its equations from stored Gram matrices."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hybjax.models import linalg, selection
from hybjax.models.arrays import DeviceData, Hypers, Index
from hybjax.models.base import Fit, Shape
from hybjax.models.linalg import Square

MAX_GRAM_ENTRIES = 2**24  # 128 MiB


def add_gram_matrices(data: DeviceData) -> DeviceData:
    """Return ``data`` with each fold's Gram matrix, if they fit in memory."""
    columns, weights = np.asarray(data.columns), np.asarray(data.folds.train_weight)
    is_wide = len(columns) - 2 > columns.shape[1]
    if is_wide or len(weights) * len(columns) ** 2 > MAX_GRAM_ENTRIES:
        return data
    grams: Any = np.stack([(columns * weight) @ columns.T for weight in weights])
    return data._replace(grams=grams)


def _get_fold_gram(
    data: DeviceData,
    index: Index,
    design: Float[Array, "d rows"],
    intercept: bool,
    fold: Array,
) -> Square:
    """Return the weighted Gram matrix of ``design`` on ``fold``'s training rows."""
    if data.grams is None:
        weight = data.folds.train_weight[fold]
        return (design * weight) @ design.T
    columns = selection.append_intercept_index(data, index, intercept)
    gram_rows = data.grams[data.folds.fold_index[fold], columns]
    return gram_rows[:, columns]


@dataclass(frozen=True)
class GramSolver:
    """A ``Solver`` of one target, by each fold's normal equations."""

    widths: selection.Widths
    intercept: bool
    dual_norm: bool

    compile_seconds: ClassVar[float] = 0.25

    @property
    def width(self) -> int:
        return self.widths[-1]

    def n_bytes(self, shape: Shape) -> int:
        side = min(self.width, shape.n_rows)
        return 8 * (shape.n_rows * (3 * self.width + 8 * shape.n_folds) + 5 * side**2)

    def __call__(self, data: DeviceData, index: Index, hypers: Hypers) -> Fit:
        (alpha,), weight, target = hypers, data.folds.train_weight, data.centred_target
        design = selection.build_design_matrix(
            data, index, self.widths, self.intercept, alpha
        )
        # Without an intercept its column is zero, and a penalty keeps it solvable.
        penalty = jnp.full(len(design), alpha).at[-1].set(not self.intercept)

        def fit(fold: tuple[Array, Array]) -> Array:
            fold_index, moments = fold
            gram = _get_fold_gram(data, index, design, self.intercept, fold_index)
            return linalg.solve(linalg.add_diagonal(gram, penalty), moments)

        moments = (weight * target) @ design.T
        coefficients = jax.lax.map(fit, (jnp.arange(len(weight)), moments))
        fitted = coefficients @ design
        dual = weight * (target - fitted) / alpha
        normed_values = dual if self.dual_norm else coefficients[:, :-1]
        return Fit(data.add_target_offset(fitted), jnp.square(normed_values).sum(1))
