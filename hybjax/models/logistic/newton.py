"""Logistic regression by damped Newton steps: the reference solver.

It minimises ``sum(weight * log loss) + alpha |w|² / 2``, the intercept unpenalised, as
scikit-learn does. At the optimum the classes' coefficients sum to zero, so they are
written in an orthonormal basis of such contrasts, of which two classes have just one.
The arrays are NumPy's or JAX's: see ``array_ops``.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
from jaxtyping import Array, Float
from scipy.linalg import helmert

from hybjax.models import array_ops, row_space
from hybjax.models.array_ops import Square, get_namespace
from hybjax.models.base import Fit, Fold

ByClass = Float[Array, "classes rows"]
Coefficients = Float[Array, "contrasts d"]

ABSENT_LOGIT = -1e4  # the logit of a class that a fold does not train on
# Done when a full step moves no logit by more than this fraction. Convergence is
# quadratic by then, so the step leaves an error of about its square.
TOLERANCE = 2e-3
MAX_STEPS = 60  # a fit takes 3 to 15
# The best of these is taken. Steps over 1 hasten a fit whose classes nearly separate.
TRIAL_LENGTHS = np.array([3, 1.5, 1, 0.5, 0.1, 0.01, 1e-4])
# A step that moves no logit further changes a row's curvature by under a factor of two,
# so it lowers the objective.
MAX_UNCHECKED_SHIFT = 0.3


class _Iterate(NamedTuple):
    coefficients: Coefficients
    logits: ByClass
    step_count: Array
    change: Array  # of the logits, by the last full step


_make_contrasts = cache(helmert)


def _compute_hessian(
    columns: Float[Array, "d rows"],
    X: Float[Array, "rows d"],
    weight: Array,
    probability: ByClass,
    contrasts: Array,
) -> Square:
    """Return the Hessian of the loss, in blocks by pair of ``contrasts``.

    Block (a, b) is ``Xᵀ diag(weight * covariance of contrasts a and b) X``.
    """

    def compute_blocks(contrast: Array) -> Float[Array, "side d"]:
        deviation = contrast[:, None] - contrast @ probability
        covariance = weight * (contrasts @ (probability * deviation))
        return (covariance[:, None] * columns).reshape(-1, len(X)) @ X

    stacked = array_ops.map_items(compute_blocks, contrasts)
    return stacked.swapaxes(0, 1).reshape(stacked.shape[1], -1)


def fit_by_newton(fold: Fold, alpha: Array, intercept: bool) -> Fit:
    """Return the logits of ``fold`` under penalty ``alpha``, or NaN if unconverged."""
    xp, weight, max_weight = get_namespace(fold.X), fold.weight, fold.weight.max()
    labels = fold.y.T.copy()
    X = row_space.reduce_width(fold.X, alpha / max_weight)
    columns = xp.concatenate([X.T, xp.full((1, len(X)), float(intercept))])
    X = array_ops.copy_transpose(columns)
    contrasts = xp.asarray(_make_contrasts(len(labels)))
    is_present = labels @ weight > 0
    # For two classes scikit-learn penalises one vector: the difference of our two.
    doubling = xp.where(is_present.sum() == 2, 2, 1)
    penalty = doubling * alpha * (xp.arange(len(columns)) < len(columns) - 1)
    tiled_penalty = xp.tile(penalty, len(contrasts))

    def search_length(last: _Iterate, direction: Coefficients, shift: ByClass) -> Array:
        lengths = xp.asarray(TRIAL_LENGTHS)[:, None, None]
        logits = last.logits + lengths * shift
        logits -= logits.max(1, keepdims=True)
        losses = xp.log(xp.exp(logits).sum(1)) - (labels * logits).sum(1)
        squares = (last.coefficients + lengths * direction) ** 2
        objectives = losses @ weight + squares.sum(1) @ penalty / 2
        return lengths[objectives.argmin(), 0, 0]

    def take_step(last: _Iterate) -> _Iterate:
        probability = xp.exp(last.logits - last.logits.max(0))
        probability /= probability.sum(0)
        residual = contrasts @ (weight * (probability - labels))
        gradient = residual @ X + penalty * last.coefficients
        hessian = _compute_hessian(columns, X, weight, probability, contrasts)
        # An unused intercept has no curvature. Damping does not move the optimum.
        diagonal = tiled_penalty + 1e-12 * (hessian.diagonal() + max_weight)
        direction = -array_ops.solve(hessian, diagonal, gradient.ravel())
        direction = direction.reshape(gradient.shape)
        shift = contrasts.T.dot(direction @ columns)
        change = (abs(shift) / (1 + abs(last.logits))).max()
        length = array_ops.select_lazily(
            (change < TOLERANCE) | (abs(shift).max() < MAX_UNCHECKED_SHIFT),
            1,
            lambda: search_length(last, direction, shift),
        )
        return _Iterate(
            last.coefficients + length * direction,
            last.logits + length * shift,
            last.step_count + 1,
            change,
        )

    def is_unfinished(last: _Iterate) -> Array:
        return (last.change >= TOLERANCE) & (last.step_count < MAX_STEPS)

    start = _Iterate(
        coefficients=xp.zeros((len(contrasts), len(columns))),
        logits=xp.where(is_present[:, None], xp.zeros_like(labels), ABSENT_LOGIT),
        step_count=xp.int32(0),
        change=xp.float64(np.inf),
    )
    end = array_ops.repeat_while(is_unfinished, take_step, start)
    return Fit(
        prediction=xp.where(end.change < TOLERANCE, end.logits.T, np.nan),
        internal=doubling * xp.square(end.coefficients[:, :-1]).sum(),
    )
