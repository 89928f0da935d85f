"""Damped Newton's method for ``loss(X @ w) + sum(penalty * w²) / 2``."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float

from hybjax.models import array_ops
from hybjax.models.array_ops import Square, get_namespace
from hybjax.models.base import Family, Shape, Unsupported
from hybjax.space import Params

ByRow = Float[Array, " rows"]
Coefficients = Float[Array, " d"]

# A fit ends when a full step changes no raw score by more than this fraction. Newton's
# step then leaves about its square, and Fisher's scoring no more than it.
TOLERANCE = 1e-5
MAX_STEPS = 60  # a fit takes 3 to 12
BACKTRACKING = 0.25  # shortens a step that increased the objective
ROUNDING = 1e-12  # a relative increase of the objective below this is ignored
DAMPING = 1e-12  # of the diagonal, for unpenalised columns that are zero or collinear
TYPICAL_STEP_COUNT = 6
ROW_WORK = 600  # a row's exponentials in one step, as multiplications


class Derivatives(NamedTuple):
    """A loss at some raw scores."""

    loss: Array
    row_gradient: ByRow  # with respect to the raw scores
    hessian: Square  # with respect to the coefficients


class _Iterate(NamedTuple):
    coefficients: Coefficients  # the best so far
    objective: Array
    step: Coefficients  # to the next trial
    change: Array  # of the raw scores, by a full step from ``coefficients``
    step_count: Array


def minimise_loss(
    differentiate: Callable[[ByRow], Derivatives],
    X: Float[Array, "rows d"],
    penalty: Coefficients,
    start: Coefficients,
) -> Coefficients:
    """Return the optimal coefficients, from ``start``, or NaN if not converged.

    ``differentiate`` maps the raw scores ``X @ coefficients`` to the loss and its
    derivatives. A step calls it once, which keeps the executable quick to compile.
    The arrays are NumPy's or JAX's.
    """
    xp = get_namespace(X)

    def take_step(last: _Iterate) -> _Iterate:
        trial = last.coefficients + last.step
        raw = X @ trial
        loss, row_gradient, hessian = differentiate(raw)
        objective = loss + penalty @ trial**2 / 2
        diagonal = xp.diag(hessian)
        # A column of zeros has no gradient, so any positive curvature will do.
        damping = xp.where(diagonal > 0, DAMPING * diagonal, 1)
        gradient = row_gradient @ X + penalty * trial
        step = -array_ops.solve(hessian, penalty + damping, gradient)
        change = xp.abs(X @ step).max() / (1 + xp.abs(raw).max())
        limit = last.objective + ROUNDING * xp.abs(last.objective)
        next_iterate = jax.tree.map(
            lambda *values: xp.where(objective <= limit, *values),
            _Iterate(trial, objective, step, change, last.step_count),
            last._replace(step=BACKTRACKING * last.step),
        )
        return next_iterate._replace(step_count=last.step_count + 1)

    def is_unfinished(last: _Iterate) -> Array:
        return (last.change >= TOLERANCE) & (last.step_count < MAX_STEPS)

    infinity = xp.asarray(np.inf, X.dtype)
    first = _Iterate(start, infinity, xp.zeros_like(start), infinity, xp.int32(0))
    end = array_ops.repeat_while(is_unfinished, take_step, first)
    return xp.where(end.change < TOLERANCE, end.coefficients + end.step, np.nan)


@dataclass(frozen=True)
class NewtonFamily(Family):
    """The base class of the families that use ``minimise_loss``."""

    traced = ("alpha",)
    has_saliency = runs_eagerly = True

    def hypers(self, settings: Params) -> tuple[float, ...]:
        alpha = settings["alpha"]
        if not (isinstance(alpha, Real) and 0 <= float(alpha) < np.inf):
            raise Unsupported(f"alpha={alpha!r} is not a finite number, 0 or more")
        return (float(alpha),)

    def work(self, shape: Shape, width: int) -> float:
        side = min(width, shape.n_rows) + 1
        reduction_work = super().work(shape, width) * (width > shape.n_rows)
        by_step = shape.n_rows * (2 * side**2 + ROW_WORK) + side**3
        return reduction_work + TYPICAL_STEP_COUNT * by_step

    def n_bytes(self, shape: Shape, width: int) -> int:
        side = min(width, shape.n_rows) + 1
        return 8 * (shape.n_rows * (3 * width + 6 * side + 32) + 4 * side**2)
