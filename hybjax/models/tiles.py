"""Cholesky by square tiles, for accelerators.

Each update is one matrix product that accumulates in place, so nothing is sliced or
padded between products, as it is in ``panels``. A matrix that is not positive definite
gives NaN.
"""

from itertools import pairwise

import jax.numpy as jnp
from jaxtyping import Array, Float

from hybjax.models import linalg
from hybjax.models.linalg import Square

MAX_LEAF_SIDE = 256  # cuSOLVER's batched factorisation is slow on larger matrices
# A larger matrix gives products that fill a GPU even in four tiles a side, which need a
# fifth fewer operations than two. A larger diagonal tile fills it with cuSOLVER alone.
MAX_HALVED_SIDE = 1024


def _invert_diagonal_tile(tile: Square) -> Square:
    if len(tile) > MAX_HALVED_SIDE:
        return linalg.compute_inverse_factor(tile)
    return compute_inverse_factor(tile)


def compute_inverse_factor(matrix: Square) -> Square:
    """Return the upper triangular V with ``V Vᵀ = matrix⁻¹``.

    The tiles on and below the diagonal are eliminated to the Cholesky factor L. The
    same column operations turn an identity, kept above the diagonal, into ``V = L⁻ᵀ``.
    """
    side = len(matrix)
    if side <= MAX_LEAF_SIDE:
        return linalg.compute_inverse_factor(matrix)
    count = 2 if side <= MAX_HALVED_SIDE else 4
    tile_side = -(-side // (16 * count)) * 16  # aligned for the tensor cores
    spans = [slice(*ends) for ends in pairwise([*range(0, side, tile_side), side])]
    indices = range(len(spans))
    tiles = {(i, j): matrix[spans[i], spans[j]] for i in indices for j in range(i + 1)}
    for pivot in indices:
        diagonal = _invert_diagonal_tile(tiles[pivot, pivot])
        for i in indices:
            tiles[i, pivot] = diagonal if i == pivot else tiles[i, pivot] @ diagonal
        for j in indices[pivot + 1 :]:
            for i in (*indices[: pivot + 1], *indices[j:]):
                # cuBLAS takes a scalar factor and a sum, but XLA gives it no negation.
                update = -1.0 * (tiles[i, pivot] @ tiles[j, pivot].T)
                tiles[i, j] = update if i == pivot else tiles[i, j] + update
    return jnp.block(
        [
            [tiles[i, j] if i <= j else jnp.zeros_like(tiles[i, j]) for j in indices]
            for i in indices
        ]
    )


def solve(matrix: Square, vector: Float[Array, " n"]) -> Float[Array, " n"]:
    """Return ``matrix⁻¹ vector``."""
    factor = compute_inverse_factor(matrix)
    return factor @ (vector @ factor)
