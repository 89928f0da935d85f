"""The rbf kernel, ``exp(-gamma |x - y|²)``, and the system that kernel ridge solves.

With s the square roots of the rows' weights, that is ``(s K s + alpha I) c = s y``, and
the dual coefficients are ``s c``. A row of weight zero drops out by itself.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float

from hybjax.models import linalg
from hybjax.models.linalg import Square

# Distances come from inner products, so an exponent is off by 1e-16 of gamma |x|².
MAX_EXPONENT = 1e9


def resolve_gamma(
    requested: Array, n_selected: Array, norms: Float[Array, " rows"]
) -> Array:
    """Return ``requested``, or scikit-learn's ``1 / n_selected`` if it is 0.

    The result is NaN if the rows' squared ``norms`` are too large for precise
    distances.
    """
    gamma = jnp.where(requested > 0, requested, 1 / n_selected)
    return jnp.where(gamma * norms.max() < MAX_EXPONENT, gamma, jnp.nan)


def compute_kernel(
    gamma: Array,
    products: Float[Array, "n m"],
    row_norms: Float[Array, " n"],
    column_norms: Float[Array, " m"],
) -> Float[Array, "n m"]:
    """Return the kernel, given two sets of rows' inner products and squared norms."""
    distances = row_norms[:, None] + column_norms - 2 * products
    return jnp.exp(-gamma * jnp.maximum(distances, 0))


def build_system(kernel: Square, root_weight: Array, alpha: Array | float) -> Square:
    """Return ``s K s + alpha I``, where s is ``root_weight``, of shape (n,)."""
    return linalg.add_diagonal(root_weight[:, None] * kernel * root_weight, alpha)
