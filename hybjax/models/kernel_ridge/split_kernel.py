"""The rbf kernel as its constant and linear terms in float64, and the rest in float32.

With z = 2 gamma x·y and a row's decay d(x) = exp(-gamma |x|²), the kernel is d(x) d(y)
(1 + z + z²/2 + ...). Rounding all of it to float32 fails below alpha 0.03. But a
small alpha mostly goes with a small gamma, where what follows 1 + z is small, and so is
its rounding error. The products then read half the memory.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hybjax.models import array_ops
from hybjax.models.linalg import Square

Columns = Float[Array, "width rows"]
ByRow = Float[Array, " rows"]

TILE = 176  # rows and columns at a time, whose float64 products stay in the cache


class SplitKernel(NamedTuple):
    """``terms.T @ terms + rest``."""

    terms: Float[Array, "terms rows"]
    by_row: Float[Array, "rows terms"]
    remainder: Square

    def multiply(self, vectors: Float[Array, "n rows"]) -> Float[Array, "n rows"]:
        """Return ``vectors @ kernel``."""
        scale = jnp.abs(vectors).max(1, keepdims=True) + 1e-300  # into float32's range
        return (vectors @ self.by_row) @ self.terms + scale * (
            (vectors / scale).astype("float32") @ self.remainder
        )

    def gather_rows(self, row_indices: Array) -> Float[Array, "n rows"]:
        """Return the kernel's rows at ``row_indices``."""
        return self.by_row[row_indices] @ self.terms + self.remainder[row_indices]


def split_kernel_terms(
    gamma: Array, has_linear_terms: Array, columns: Columns
) -> tuple[ByRow, Square]:
    """Return each row's decay, and the kernel's float32 remainder.

    The remainder excludes the constant term, and the linear ones if
    ``has_linear_terms``.
    """
    by_row = array_ops.copy_transpose(jnp.sqrt(2 * gamma) * columns)
    size, half_norms = len(by_row), gamma * (columns**2).sum(0)
    count, decay = -(-size // TILE), jnp.exp(-half_norms)
    side = min(-(-size // (16 * count)) * 16, size)

    def slice_rows(start: Array) -> list[Array]:
        """Return a tile's rows. JAX clamps ``start`` so that the last one fits."""
        return [
            jax.lax.dynamic_slice_in_dim(values, start, side)
            for values in (by_row, half_norms, decay)
        ]

    def fill_tile(remainder: Square, corner: Array) -> tuple[Square, None]:
        (x, half_x, decay_x), (y, half_y, decay_y) = map(slice_rows, corner)
        z = x @ y.T
        full_tile = jnp.exp(jnp.minimum(z - half_x[:, None] - half_y, 0))
        tile = full_tile - decay_x[:, None] * decay_y * (1 + has_linear_terms * z)
        tile = jax.lax.optimization_barrier(tile.astype("float32"))
        remainder = jax.lax.dynamic_update_slice(remainder, tile, corner)
        return jax.lax.dynamic_update_slice(remainder, tile.T, corner[::-1]), None

    corners = side * jnp.array(np.tril_indices(count)).T
    return decay, jax.lax.scan(fill_tile, jnp.empty((size, size), "float32"), corners)[
        0
    ]


def join_kernel_terms(
    gamma: Array,
    has_linear_terms: Array,
    columns: Columns,
    decay: ByRow,
    remainder: Square,
) -> SplitKernel:
    """Return the kernel of ``columns``, given the result of ``split_kernel_terms``."""
    terms = decay * jnp.concatenate(
        [has_linear_terms * jnp.sqrt(2 * gamma) * columns, jnp.ones_like(columns[:1])]
    )
    return SplitKernel(terms, array_ops.copy_transpose(terms), remainder)
