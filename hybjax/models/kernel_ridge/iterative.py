"""A specialized kernel ridge solver: conjugate gradients, mostly in float32.

It returns NaN if it would cost more than a factorisation, or if it loses precision.
"""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

from hybjax.models import selection
from hybjax.models.arrays import DeviceData, Hypers, Index
from hybjax.models.base import Fit, Shape
from hybjax.models.kernel_ridge import conjugate_gradients, rbf, split_kernel


@dataclass(frozen=True)
class IterativeSolver:
    widths: selection.Widths

    compile_seconds: ClassVar[float] = 4.0

    @property
    def width(self) -> int:
        return self.widths[-1]

    def n_bytes(self, shape: Shape) -> int:
        by_row = 3 * shape.n_rows + 6 * self.width + 24 * shape.n_folds
        return 8 * shape.n_rows * by_row

    def __call__(self, data: DeviceData, index: Index, hypers: Hypers) -> Fit:
        n_rows, n_selected = len(data.target), data.count_selected(index)
        norms = selection.apply_to_selected(
            data, index, self.widths, lambda columns: jnp.square(columns).sum(0)
        )
        gamma = rbf.resolve_gamma(hypers[1], n_selected, norms)
        # A twelfth of the rows, as landmarks or as iterations, costs less than a
        # factorisation does.
        rank, max_steps = min(max(n_rows // 96 * 8, 64), 384), min(n_rows // 12, 200)
        # Landmarks cannot span more columns than their own number. The kernel's linear
        # terms can, and serve for every other width at which they are still cheap.
        every_other = self.widths[::-2][::-1]
        wide = [width for width in every_other if 1.5 * rank < width <= n_rows / 2.5]
        branch = (n_selected > jnp.array([rank, *wide])).sum()
        has_linear_terms = branch <= len(wide)
        split = partial(split_kernel.split_kernel_terms, gamma, has_linear_terms)
        decay, remainder = selection.apply_to_selected(data, index, self.widths, split)

        def solve(width: int) -> tuple[Array, Array]:
            columns = data.gather_columns(index[:width])
            kernel = split_kernel.join_kernel_terms(
                gamma, has_linear_terms, columns, decay, remainder
            )
            basis = kernel.terms
            if width <= rank:
                basis = conjugate_gradients.compute_nystrom_basis(kernel, data, rank)
            return conjugate_gradients.solve(kernel, data, hypers[0], basis, max_steps)

        branches = [partial(solve, width) for width in (rank, *wide)]
        prediction, dual = jax.lax.switch(
            jnp.where(has_linear_terms, branch, 0), branches
        )
        return Fit(data.add_target_offset(prediction), jnp.square(dual).sum(1))
