"""A specialized solver for kernel ridge: one factorisation for all folds.

Each fold must train on the complement of its test rows I. With B the inverse of the
system on all rows, and the target zeroed on I, the fold's predictions p solve
``B[I, I] p = -(B y)[I]``.
"""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

from hybjax.models import linalg, panels, selection, tiles
from hybjax.models.arrays import DeviceData, Hypers, Index
from hybjax.models.base import Fit, Shape
from hybjax.models.kernel_ridge import rbf


@dataclass(frozen=True)
class SharedFactorSolver:
    """A ``Solver``.

    Attributes
    ----------
    widths : tuple of int
    is_tiled : bool
        Whether to factorise by tiles, for an accelerator, or by panels.
    is_ordered : bool
        Whether to order the rows by fold, which needs disjoint test sets. A fold's rows
        of the factor are then a view, and not a copy.
    """

    widths: selection.Widths
    is_tiled: bool = False
    is_ordered: bool = False

    compile_seconds: ClassVar[float] = 2.5

    @property
    def width(self) -> int:
        return self.widths[-1]

    def n_bytes(self, shape: Shape) -> int:
        n_matrices = 4 if self.is_ordered else 5
        by_row = n_matrices * shape.n_rows + 2 * self.width + 12 * shape.n_folds
        return 8 * shape.n_rows * by_row

    def __call__(self, data: DeviceData, index: Index, hypers: Hypers) -> Fit:
        cholesky = tiles if self.is_tiled else panels
        test, is_test = data.folds.test, data.folds.test_weight > 0
        # With alpha in the weights, no operand is shared between candidates. XLA would
        # transpose a whole batch of factors to multiply them by a shared one.
        test_root = jnp.sqrt(data.folds.test_weight / hypers[0])
        root, target = jnp.sqrt(data.weight / hypers[0]), data.centred_target
        if self.is_ordered:  # padding has weight zero, and so drops out
            root, target = test_root.ravel(), target[:, test.ravel()]
            data = data._replace(columns=data.columns[:, test.ravel()])
        products = selection.compute_row_products(data, index, self.widths)
        norms = jnp.diag(products)
        gamma = rbf.resolve_gamma(hypers[1], data.count_selected(index), norms)
        kernel = rbf.compute_kernel(gamma, products, norms, norms)
        factor = cholesky.compute_inverse_factor(rbf.build_system(kernel, root, 1.0))

        def solve_fold(
            rows: Array, is_test: Array, target: Array
        ) -> tuple[Array, Array]:
            block = rows @ rows.T
            if not self.is_ordered:
                block = linalg.add_diagonal(block, ~is_test)
            weighted = -cholesky.solve(block, rows @ target)
            return weighted, target + weighted @ rows

        if self.is_ordered:
            test_rows = factor.reshape(*test.shape, -1)
        else:
            test_rows = jnp.where(is_test[..., None], factor[test], 0)
        projected = (root * target) @ factor
        weighted, completed = jax.vmap(solve_fold)(test_rows, is_test, projected)
        dual = root * (completed @ factor.T)
        # Padding is written out of range, and dropped.
        columns = jnp.where(is_test, test, len(data.target))
        prediction = jnp.zeros_like(data.folds.train_weight)
        prediction = prediction.at[jnp.arange(len(test))[:, None], columns].set(
            weighted / test_root, mode="drop"
        )
        return Fit(data.add_target_offset(prediction), jnp.square(dual).sum(1))
