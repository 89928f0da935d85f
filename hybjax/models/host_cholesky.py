"""Positive definite systems in NumPy, by a Cholesky factorization in column panels.

SciPy's LAPACK wrappers hold the interpreter lock, which stops every other fit of a
search. Here they get only the diagonal blocks. The rest is matrix products, which
release the lock. Both functions overwrite ``matrix``, and return NaN if it is not
positive definite.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.linalg import get_lapack_funcs

Square = Float[np.ndarray, "n n"]

PANEL_WIDTH = 64  # the fastest of 64 to 192, on 100 to 2,000 rows


class _Panel(NamedTuple):
    """Columns ``start`` to ``stop`` of the factor L."""

    start: int
    stop: int
    inverse: Square  # of the diagonal block


def _factorize(matrix: Square) -> list[_Panel]:
    """Store L below the diagonal blocks of ``matrix``, and return its panels."""
    potrf, trtri = get_lapack_funcs(("potrf", "trtri"), (matrix,))
    panels = []
    for start in range(0, len(matrix), PANEL_WIDTH):
        stop = min(start + PANEL_WIDTH, len(matrix))
        columns, earlier = matrix[start:, start:stop], matrix[start:, :start]
        if start:
            columns = columns - earlier @ earlier[: stop - start].T
        factor, status = potrf(columns[: stop - start], lower=True)
        inverse = factor * np.nan if status else trtri(factor, lower=True)[0]
        matrix[stop:, start:stop] = columns[stop - start :] @ inverse.T
        panels.append(_Panel(start, stop, inverse))
    return panels


def solve(matrix: Square, right: Float[np.ndarray, "n ..."]) -> np.ndarray:
    """Return ``matrix⁻¹ right``."""
    if len(matrix) <= 2 * PANEL_WIDTH:  # too short a call to stop other threads
        (posv,) = get_lapack_funcs(("posv",), (matrix,))
        _, solution, status = posv(matrix.T, right, lower=True, overwrite_a=True)
        return solution * np.nan if status else solution
    panels, solution = _factorize(matrix), np.array(right, matrix.dtype)
    for start, stop, inverse in panels:
        known = matrix[start:stop, :start] @ solution[:start]
        solution[start:stop] = inverse @ (solution[start:stop] - known)
    for start, stop, inverse in reversed(panels):
        known = matrix[stop:, start:stop].T @ solution[stop:]
        solution[start:stop] = inverse.T @ (solution[start:stop] - known)
    return solution


def invert(matrix: Square) -> Square:
    """Return ``matrix⁻¹``, by Takahashi's recurrence from the last panel."""
    for start, stop, inverse in reversed(_factorize(matrix)):
        multipliers = matrix[stop:, start:stop] @ -inverse
        below = matrix[stop:, stop:] @ multipliers
        matrix[start:stop, start:stop] = inverse.T @ inverse + multipliers.T @ below
        matrix[stop:, start:stop], matrix[start:stop, stop:] = below, below.T
    return matrix
