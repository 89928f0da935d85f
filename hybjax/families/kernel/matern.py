"""The Matérn 3/2 kernel. These functions take NumPy or JAX arrays.

With an ARD (automatic relevance determination) weight g for each column, ``r² = Σ_j g_j
(a_j - b_j)²`` and the kernel is ``(1 + r) exp(-r)``. Callers multiply each column by
the square root of its weight.
"""

from typing import Any

import numpy as np
from jaxtyping import Float

from hybjax.models import array_ops

# The kernel is 3e-12 here. Smaller values would breed subnormal numbers in a float32
# factorization, which some processors multiply a hundred times more slowly.
MAX_DISTANCE = 30


def _compute_squared_distances(
    a: Float[Any, "a columns"], b: Float[Any, "b columns"]
) -> Float[Any, "a b"]:
    """Return them as one product, of the points extended by their squared norms."""
    xp = array_ops.get_namespace(a)
    a_norms, b_norms = ((points * points).sum(1, keepdims=True) for points in (a, b))
    left = xp.concatenate([a, a_norms, xp.ones_like(a_norms)], axis=1)
    right = xp.concatenate([-2 * b, xp.ones_like(b_norms), b_norms], axis=1)
    return left @ right.T


def _evaluate_kernel(squared: Float[Any, "a b"]) -> tuple[Any, Any]:
    xp = array_ops.get_namespace(squared)
    kernel = xp.sqrt(squared.clip(0, MAX_DISTANCE**2))
    decay = xp.exp(-kernel)
    kernel += 1
    kernel *= decay
    return kernel, decay


def compute_kernel_and_decay(
    points: Float[Any, "rows columns"],
) -> tuple[Float[Any, "rows rows"], Float[Any, "rows rows"]]:
    """Return the kernel among ``points``, and ``exp(-r)``, which is -2 dk/dr²."""
    squared = _compute_squared_distances(points, points)
    kernel, decay = array_ops.apply_elementwise(_evaluate_kernel, squared, 2)
    return kernel, decay


def compute_kernel(
    a: Float[Any, "a columns"], b: Float[Any, "b columns"]
) -> Float[Any, "a b"]:
    """Return the kernel between the rows of ``a`` and ``b``."""
    squared = _compute_squared_distances(a, b)
    return array_ops.apply_elementwise(_evaluate_kernel, squared, 1)[0]


def to_length_scale(ard_weight: Any) -> Any:
    """Convert ``ard_weight`` to a length scale of scikit-learn's ``Matern(nu=1.5)``."""
    return np.sqrt(3 / ard_weight)


def to_ard_weight(length_scale: Any) -> Any:
    """Invert ``to_length_scale``."""
    return 3 / np.square(length_scale)
