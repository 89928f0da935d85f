"""Gaussian-process regression on a few rows of many columns, solved in its dual.

It sees the rows through their squared distances d alone, by the kernel ``1 / (1 + d)``.
Where distances are small, that is nearly a linear model, with weak interactions on top.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

# The fraction of the prior variance attributed to noise. Scores are deterministic
# but not smooth, and this also keeps the factorisation well within float32.
NOISE = 0.01
EPSILON = 1e-12  # replaces a variance of zero

Square = Float[Array, "rows rows"]


def multiply_precisely(a: Array, b: Array) -> Array:
    return jnp.matmul(a, b, precision="highest")  # a GPU's default has three digits


def evaluate_kernel(squared_distance: Array) -> Array:
    return 1 / (1 + squared_distance)


def invert_cholesky_factor(matrix: Square) -> Square:
    """Return the lower triangular W with ``W @ matrix @ W.T = I``, row by row.

    LAPACK's rounding depends on its number of threads, which would change the search's
    result.
    """
    index = jnp.arange(len(matrix))

    def add_row(row: Array, inverse: Square) -> Square:
        factor = multiply_precisely(inverse, matrix[row])  # a Cholesky factor's row
        pivot = jnp.sqrt(matrix[row, row] - jnp.square(factor).sum())
        return inverse.at[row].set(
            ((index == row) - multiply_precisely(factor, inverse)) / pivot
        )

    return jax.lax.fori_loop(0, len(matrix), add_row, jnp.zeros_like(matrix))


class Surrogate(NamedTuple):
    """A fitted regression. Targets are in units of the prior's deviation."""

    whitener: Square  # the inverse of the kernel matrix's Cholesky factor
    whitened: Float[Array, " rows"]  # whitener @ targets

    def predict(
        self, covariance: Float[Array, "rows queries"], prior: Array | float
    ) -> tuple[Float[Array, " queries"], Float[Array, " queries"]]:
        """Return means and deviations, given ``covariance`` and ``prior`` variances."""
        explained = multiply_precisely(self.whitener, covariance)
        variance = prior - jnp.square(explained).sum(0)
        mean = multiply_precisely(self.whitened, explained)
        return mean, jnp.sqrt(jnp.maximum(variance, EPSILON))


def fit_surrogate(
    squared_distances: Square,
    targets: Float[Array, " rows"],
    is_used: Bool[Array, " rows"],
) -> Surrogate:
    """Fit the ``targets`` where ``is_used``. Their mean must be zero."""
    covariance = evaluate_kernel(squared_distances) * (is_used[:, None] & is_used)
    noise = NOISE * jnp.eye(len(is_used), dtype=covariance.dtype)
    whitener = invert_cholesky_factor(covariance + noise) * is_used
    whitened = multiply_precisely(whitener, targets)
    # The prior variance that makes the targets most likely.
    variance = jnp.square(whitened).sum() / is_used.sum(dtype=whitened.dtype)
    return Surrogate(whitener, whitened / jnp.sqrt(variance + EPSILON))
