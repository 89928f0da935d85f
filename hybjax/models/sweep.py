"""The inverse of a positive definite matrix, by Gauss-Jordan sweeps over blocks.

It is ``jnp.linalg.inv`` as one short loop of matrix products, which on a CPU runs in
half the time of LAPACK's triangular solves.
"""

import jax
import jax.numpy as jnp
from jax.scipy.linalg import block_diag, solve_triangular
from jaxtyping import Array

from hybjax.models.linalg import Square

BLOCK = 64  # wide enough for fast products, and narrow enough for a fast pivot


def invert(matrix: Square) -> Square:
    """Return the inverse of ``matrix``, or NaN if it is not positive definite."""
    side = len(matrix)
    if padding := -side % BLOCK:
        ones = jnp.eye(padding, dtype=matrix.dtype)
        return invert(block_diag(matrix, ones))[:side, :side]
    block_indices = jnp.arange(len(matrix)) // BLOCK
    identity = jnp.eye(BLOCK, dtype=matrix.dtype)

    def sweep(block: Array, swept: Square) -> Square:
        start = block * BLOCK
        rows = jax.lax.dynamic_slice_in_dim(swept, start, BLOCK)
        pivot = jax.lax.dynamic_slice_in_dim(rows, start, BLOCK, axis=1)
        # With -I in place of the pivot, one product also fills its row and column.
        rows = jax.lax.dynamic_update_slice_in_dim(rows, -identity, start, axis=1)
        factor = jnp.linalg.cholesky(pivot)
        scaled = solve_triangular(factor, identity, lower=True) @ rows
        is_in_block = block_indices == block
        return (
            jnp.where(is_in_block[:, None] | is_in_block, 0, swept) - scaled.T @ scaled
        )

    return -jax.lax.fori_loop(0, len(matrix) // BLOCK, sweep, matrix)
