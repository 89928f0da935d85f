"""Nonlinear conjugate gradients on the logistic loss, for all folds at once."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

Weights = Float[Array, "outputs folds d"]
ByRow = Float[Array, "outputs folds rows"]
ByFold = Float[Array, " folds"]
ByFoldMask = Bool[Array, " folds"]
Preconditioner = Callable[[Weights], Weights]

BOUND_FACTOR = 6  # the bound is taken before the last step, and is seldom tight
NEAR_TOLERANCES = 150  # so near the optimum, more steps cost less than a Hessian
MAX_UNROLLED_CLASSES = 12  # more would take too long to compile
TINY = 1e-30  # keeps the divisions of a converged fold finite


class Objective(NamedTuple):
    """Minimise ``sum(weight * loss) + sum(penalty * weights**2) / 2`` in each fold."""

    design: Float[Array, "d rows"]
    by_row: Float[Array, "rows d"]  # its transpose, which doubles thin products' speed
    labels: Float[Array, "outputs 1 rows"]
    weight: Float[Array, "folds rows"]
    penalty: Float[Array, "folds d"]
    min_curvature: Float[Array, "folds d"]  # a lower bound for each weight
    column_scale: Float[Array, " d"]  # each column's root mean square
    exact_design: Callable[[], Array] | None  # in float64, where the rest is in float32
    tolerance: float  # on the root mean square of a step's effect on the rows' losses


class Point(NamedTuple):
    weights: Weights
    logits: ByRow
    residual: ByRow  # probabilities less labels


class ReferenceGradient(NamedTuple):
    """Residuals, and the gradient there. Only their change since then is rounded."""

    residual: ByRow
    gradient: Weights


class _Iterate(NamedTuple):
    step_count: Array
    fit: Point
    direction: Weights
    gradient: Weights
    squared_norm: ByFold
    size: ByFold  # of the last step
    is_running: ByFoldMask
    is_converged: ByFoldMask


def sum_over_classes(*factors: Array) -> Array:
    """Return the product of ``factors``, summed over the first axis in one pass."""
    if len(factors[0]) > MAX_UNROLLED_CLASSES:
        return reduce(jnp.multiply, factors).sum(0)
    return reduce(
        jnp.add,
        [reduce(jnp.multiply, by_class) for by_class in zip(*factors, strict=True)],
    )


def compute_residuals(logits: ByRow, labels: ByRow) -> ByRow:
    """Return probabilities less ``labels``, without a cancellation against 1."""
    if len(logits) == 1:
        sign = 1 - 2 * labels
        return sign * jax.nn.sigmoid(sign * logits)
    max_logit = (
        reduce(jnp.maximum, logits)
        if len(logits) <= MAX_UNROLLED_CLASSES
        else logits.max(0)
    )
    odds = jnp.exp(logits - max_logit)
    normaliser = sum_over_classes(odds)
    return jnp.where(
        labels > 0,
        -(sum_over_classes(odds, 1 - labels) / normaliser),
        odds * (1 / normaliser),
    )


def _compute_variance(
    residual: ByRow, labels: ByRow, change: ByRow
) -> Float[Array, "folds rows"]:
    """Return the variance of ``change`` under each row's class probabilities."""
    mean = sum_over_classes(residual, change)
    return sum_over_classes(residual, change, change) - mean * (
        mean + 2 * sum_over_classes(labels, change)
    )


def multiply_matrix(values: Array, matrix: Array) -> Array:
    """Return ``values @ matrix`` as one 2-D product, for ``values`` of any rank."""
    return (values.reshape(-1, values.shape[-1]) @ matrix).reshape(
        *values.shape[:-1], -1
    )


def sum_by_fold(*factors: Float[Array, "outputs folds n"]) -> ByFold:
    """Return the product of ``factors``, summed over all axes but the folds'."""
    return sum_over_classes(*factors).sum(-1)


def _search_line(
    objective: Objective,
    fit: Point,
    direction: Weights,
    change: ByRow,
    slope: ByFold,
    size: ByFold,
) -> tuple:
    """Return a step of nearly zero slope, by bracketed Newton, and its residuals."""
    penalty_curvature = sum_by_fold(objective.penalty * direction**2)

    def is_accepted(step: ByFold, current_slope: ByFold) -> Bool[Array, " folds"]:
        is_flat = (current_slope >= 0.3 * slope) & (current_slope <= -0.1 * slope)
        return (slope == 0) | (
            (step > 0) & (is_flat | (step * size < objective.tolerance))
        )

    def refine(carry: tuple) -> tuple:
        count, step, low, high, current_slope, residual = carry
        curvature = (
            objective.weight * _compute_variance(residual, objective.labels, change)
        ).sum(-1)
        newton = step - current_slope / (curvature + penalty_curvature + TINY)
        bracketed = jnp.where(
            (newton > low) & (newton < high), newton, (low + high) / 2
        )
        step = jnp.where(is_accepted(step, current_slope), step, bracketed)
        residual = compute_residuals(
            fit.logits + step[:, None] * change, objective.labels
        )
        current_slope = (
            slope
            + step * penalty_curvature
            + (
                objective.weight * sum_over_classes(residual - fit.residual, change)
            ).sum(-1)
        )
        return (
            count + 1,
            step,
            jnp.where(current_slope < 0, step, low),
            jnp.where(current_slope > 0, step, high),
            current_slope,
            residual,
        )

    zeros = jnp.zeros_like(slope)
    start = (0, zeros, zeros, zeros + 1e3, slope, fit.residual)
    end = jax.lax.while_loop(
        lambda carry: (carry[0] < 30) & ~is_accepted(carry[1], carry[4]).all(),
        refine,
        start,
    )
    return end[1], end[5]


def take_descent_steps(
    objective: Objective,
    fit: Point,
    precondition: Preconditioner,
    reference: ReferenceGradient | None,
    is_running: ByFoldMask,
    max_steps: int,
    max_bound: Array | float,
) -> tuple[Point, ByFoldMask, ByFoldMask]:
    """Take up to ``max_steps`` Polak-Ribière steps in the folds ``is_running``.

    Returns the point, a mask of the folds whose steps became short, and one of those
    that converged. Short steps show convergence only under a preconditioner that suits
    the fold. The gradient over the penalty's curvature always bounds the error. A fold
    runs until that bound is within the tolerance, unless it is ``max_bound`` times it.
    """

    def step(last: _Iterate) -> _Iterate:
        fit = last.fit
        reference_gradient, residual_change = (
            (0, fit.residual)
            if reference is None
            else (reference.gradient, fit.residual - reference.residual)
        )
        gradient = (
            reference_gradient
            + objective.penalty * fit.weights
            + multiply_matrix(objective.weight * residual_change, objective.by_row)
        )
        descent = -precondition(gradient)
        squared_norm = -sum_by_fold(gradient, descent)
        momentum = (
            jnp.maximum(squared_norm + sum_by_fold(last.gradient, descent), 0)
            / last.squared_norm
        )
        momentum = jnp.where(
            momentum * sum_by_fold(gradient, last.direction) < squared_norm / 2,
            momentum,
            0,
        )
        direction = descent + momentum[:, None] * last.direction
        change = multiply_matrix(direction, objective.design)
        slope = jnp.where(
            last.is_running, jnp.minimum(sum_by_fold(gradient, direction), 0), 0
        )
        # A logit moves its row's loss by its residual. The floor keeps the order of
        # well-fitted rows.
        size = jnp.sqrt(
            sum_by_fold(change, change, fit.residual**2 + 1e-3) / change.shape[-1]
        )
        length, residual = _search_line(objective, fit, direction, change, slope, size)
        size *= jnp.maximum(length, 1)
        is_short = jnp.maximum(size, last.size / 10) < objective.tolerance
        bound = jnp.sqrt(
            sum_by_fold(
                (objective.column_scale / objective.min_curvature * gradient) ** 2
            )
        ) / (BOUND_FACTOR * objective.tolerance)
        return _Iterate(
            step_count=last.step_count + 1,
            fit=Point(
                fit.weights + length[:, None] * direction,
                fit.logits + length[:, None] * change,
                residual,
            ),
            direction=direction,
            gradient=gradient,
            squared_norm=squared_norm + TINY,
            size=size,
            is_running=last.is_running
            & ~(is_short & ((bound < 1) | (bound > max_bound))),
            is_converged=last.is_converged | (last.is_running & is_short & (bound < 1)),
        )

    def should_continue(last: _Iterate) -> Array:
        is_near = (
            last.size * last.is_running
        ).max() < NEAR_TOLERANCES * objective.tolerance
        return last.is_running.any() & (last.step_count < max_steps * (1 + is_near))

    zeros, ones, all_false = (
        jnp.zeros_like(fit.weights),
        jnp.ones_like(is_running, fit.weights.dtype),
        jnp.zeros_like(is_running),
    )
    start = _Iterate(jnp.int32(0), fit, zeros, zeros, ones, ones, is_running, all_false)
    end = jax.lax.while_loop(should_continue, step, start)
    return end.fit, is_running & ~end.is_running, end.is_converged
