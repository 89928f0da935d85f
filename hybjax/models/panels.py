"""Cholesky by panels, so that nearly all the work is matrix products.

It runs faster than ``linalg`` and takes longer to compile, so specialized solvers use
it. A matrix that is not positive definite gives NaN.
"""

import jax.numpy as jnp
from jaxtyping import Array, Float

from hybjax.models import linalg
from hybjax.models.linalg import Square

MAX_PANELS = 8  # the loop over panels is unrolled, so this bounds the compilation time


def _factorise(matrix: Square, *, invert: bool) -> list[tuple[Array, Array]]:
    """Factorise ``matrix = L Lᵀ`` by left-looking Cholesky on panels of columns.

    For each panel, returns the diagonal block of L⁻ᵀ and the part of L below the
    diagonal. With ``invert``, an identity stacked under the matrix goes through the
    same elimination, so each part continues with that panel's non-zero rows of L⁻ᵀ.
    """
    size = len(matrix)
    # LAPACK is slow on a large block, and each further panel takes longer to compile.
    count = min(max(round((size / 24) ** 0.5), 1), MAX_PANELS)
    step = -(-size // (8 * count)) * 8
    panels: list[tuple[Array, Array]] = []
    for start in range(0, size, step):
        width = min(step, size - start)
        panel = jnp.pad(
            matrix[start:, start : start + width], ((0, start * invert), (0, 0))
        )
        for distance, (_, earlier) in enumerate(reversed(panels)):
            rows = earlier[distance * step :]
            panel -= jnp.pad(
                rows @ rows[:width].T, ((0, len(panel) - len(rows)), (0, 0))
            )
        diagonal = linalg.compute_inverse_factor(panel[:width])
        below = panel[width:] @ diagonal
        panels.append(
            (diagonal, jnp.concatenate([below, diagonal]) if invert else below)
        )
    return panels


def compute_inverse_factor(matrix: Square) -> Square:
    """Return the upper triangular V with ``V Vᵀ = matrix⁻¹``."""
    size, stop, columns = len(matrix), 0, []
    for diagonal, panel in _factorise(matrix, invert=True):
        stop += len(diagonal)
        columns.append(jnp.pad(panel[size - stop :], ((0, size - stop), (0, 0))))
    return jnp.concatenate(columns, axis=1)


def solve(matrix: Square, vector: Float[Array, " n"]) -> Float[Array, " n"]:
    """Return ``matrix⁻¹ vector``."""
    panels = _factorise(matrix, invert=False)
    forward = []
    for diagonal, below in panels:
        forward.append(vector[: len(diagonal)] @ diagonal)
        vector = vector[len(diagonal) :] - below @ forward[-1]
    for (diagonal, below), part in zip(panels[::-1], forward[::-1], strict=True):
        vector = jnp.concatenate([diagonal @ (part - vector @ below), vector])
    return vector
