"""Positive definite systems by LAPACK, which is quick to compile.

A matrix that is not positive definite gives NaN.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap
from jax.scipy.linalg import cho_solve
from jaxtyping import Array, Float

Square = Float[Array, "n n"]

MAX_BATCHED_SIDE = 512  # cuSOLVER's batched Cholesky is made for small matrices


def call_lapack(function: Callable[..., Array], matrix: Square, *rest: Array) -> Array:
    """Return ``function(matrix, *rest)``. Under ``vmap``, large ones run in turn."""
    is_small = len(matrix) <= MAX_BATCHED_SIDE
    return (function if is_small else sequential_vmap(function))(matrix, *rest)


def compute_lower_factor(matrix: Square) -> Square:
    """Return the Cholesky factor of ``matrix`` by one LAPACK call."""
    # LAPACK is column-major, so this transpose is free and spares XLA a real one.
    return jax.lax.linalg.cholesky(matrix.T, symmetrize_input=False)


def cholesky(matrix: Square) -> Square:
    """Return the lower triangular L with ``L Lᵀ = matrix``."""
    return call_lapack(compute_lower_factor, matrix)


def compute_inverse_factor(matrix: Square) -> Square:
    """Return the upper triangular V with ``V Vᵀ = matrix⁻¹``."""

    def invert(matrix: Square) -> Square:
        identity = jnp.eye(len(matrix), dtype=matrix.dtype)
        return jax.lax.linalg.triangular_solve(
            compute_lower_factor(matrix), identity, left_side=True, lower=True
        ).T

    return call_lapack(invert, matrix)


def solve(matrix: Square, right: Float[Array, "n ..."]) -> Float[Array, "n ..."]:
    """Return ``matrix⁻¹ right``."""
    return call_lapack(
        lambda A, B: cho_solve((compute_lower_factor(A), True), B), matrix, right
    )


def add_diagonal(matrix: Square, values: Array | float) -> Square:
    """Return ``matrix + diag(values)``. ``values`` is a scalar or has shape (n,)."""
    return jnp.where(jnp.eye(len(matrix), dtype=bool), matrix + values, matrix)
