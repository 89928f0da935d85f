"""When a logistic fit renews its Hessian, and when it is done.

The folds descend together, so an iteration is two products with the data. They share
one Hessian as the preconditioner, renewed whenever the iterations since the last one
have cost as much as it does. Folds that this leaves unconverged, or that it does not
suit, then get their own Hessian in turn, which is Newton's method.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from hybjax.models.logistic.descent import hessians
from hybjax.models.logistic.descent.hessians import Inverse
from hybjax.models.logistic.descent.steps import (
    ByFoldMask,
    Objective,
    Point,
    ReferenceGradient,
    compute_residuals,
    multiply_matrix,
    take_descent_steps,
)

SHARED_ROUNDS = 6  # after these, a fold that is not done needs a Hessian of its own
# For each fold. Float32 stops early, since float64 then takes over.
FOLD_ROUNDS = {"float32": 8, "float64": 40}
# Up to this many tolerances from the optimum, by the gradient's bound, iterating on is
# quicker than testing the Hessian.
MAX_BOUNDS = {"float32": 30, "float64": 300}
MAX_HESSIAN_SIDE = 4096  # past this side, the preconditioner never couples the classes


class DescentState(NamedTuple):
    fit: Point
    is_active: ByFoldMask  # not converged yet


def _count_round_steps(objective: Objective, is_coupled: bool) -> int:
    """Return how many iterations cost as much as a Hessian, by a CPU's rates."""
    (side, n_rows), outputs = objective.design.shape, len(objective.labels)
    blocks, factorised = (
        (outputs * (outputs - 1) // 2, side * (outputs - 1))
        if is_coupled
        else (1, side)
    )
    cost = blocks * side + factorised**3 / (side * n_rows)
    return round(6 + cost / (11 + 4 * len(objective.weight) * outputs))


def _compute_reference(
    objective: Objective, fit: Point, inverse: Inverse
) -> ReferenceGradient:
    """Return the float64 gradient if float32 is too imprecise, or else zeros."""

    def compute_exact() -> ReferenceGradient:
        assert objective.exact_design is not None
        gradient = multiply_matrix(
            (objective.weight * fit.residual).astype(float), objective.exact_design().T
        )
        return ReferenceGradient(fit.residual, gradient.astype(fit.weights.dtype))

    zeros = ReferenceGradient(jnp.zeros_like(fit.residual), jnp.zeros_like(fit.weights))
    return jax.lax.cond(
        hessians.has_enough_precision(objective, inverse, fit.residual).all(),
        lambda: zeros,
        compute_exact,
    )


def _run_rounds(
    objective: Objective,
    state: DescentState,
    update_inverse: Callable,
    max_steps: int,
    shared_rounds: int,
    fold_rounds: int = 0,
) -> DescentState:
    """Alternate Hessians and descents: ``shared_rounds``, then ``fold_rounds`` each.

    Without ``fold_rounds`` the Hessian is approximate, and only the gradient can show
    that a fold has converged. With them, a fold whose steps are short has also
    converged if the Hessian is close to its own. Otherwise it waits for its own.
    """

    def run_round(
        carry: tuple[Array, DescentState, ByFoldMask],
    ) -> tuple[Array, DescentState, ByFoldMask]:
        count, (fit, is_active), is_shared = carry
        is_shared &= is_active & (count < shared_rounds)
        is_running = jnp.where(
            is_shared.any(), is_shared, jnp.arange(len(is_active)) == is_active.argmax()
        )
        inverse = update_inverse(
            objective, fit, (is_running / is_running.sum()).astype(fit.weights.dtype)
        )
        reference = (
            _compute_reference(objective, fit, inverse)
            if fold_rounds and objective.exact_design
            else None
        )
        max_bound = (
            jnp.where(is_shared.any(), MAX_BOUNDS[objective.design.dtype.name], 0)
            if fold_rounds
            else jnp.inf
        )
        fit, is_stalled, is_converged = take_descent_steps(
            objective, fit, inverse, reference, is_running, max_steps, max_bound
        )
        if reference is not None:
            is_stalled &= hessians.has_enough_precision(
                objective, inverse, fit.residual - reference.residual
            )
        if fold_rounds:
            # Wait for the other folds to stall, since one test serves them all.
            is_stalled &= (is_stalled == is_running).all() | (
                count + 1 >= shared_rounds
            )
            is_converged |= hessians.is_close(
                objective, fit, inverse, is_stalled & ~is_converged
            )
        return (
            count + 1,
            DescentState(fit, is_active & ~is_converged),
            is_shared & ~is_stalled,
        )

    def is_unfinished(carry: tuple[Array, DescentState, ByFoldMask]) -> Array:
        count, (_, is_active), _ = carry
        return is_active.any() & (
            count < shared_rounds + fold_rounds * (1 + (~is_active).sum())
        )

    return jax.lax.while_loop(
        is_unfinished, run_round, (jnp.int32(0), state, state.is_active)
    )[1]


def _start_from_pooled_fit(
    objective: Objective,
    state: DescentState,
    rounds: Callable[[Objective, DescentState], DescentState],
) -> DescentState:
    """Return a start for all folds at the cost of one: ``rounds`` on their mean."""
    fit, shift = state.fit, state.fit.logits.max(1, keepdims=True)
    mean = objective._replace(
        weight=objective.weight.mean(0, keepdims=True),
        penalty=objective.penalty[:1],
        min_curvature=objective.min_curvature[:1],
    )
    start = Point(fit.weights[:, :1], shift, compute_residuals(shift, objective.labels))
    end = rounds(
        mean, state._replace(fit=start, is_active=state.is_active.any(keepdims=True))
    ).fit
    is_updated = state.is_active[:, None]
    logits = fit.logits + is_updated * (end.logits - shift)
    return state._replace(
        fit=Point(
            is_updated * end.weights,
            logits,
            compute_residuals(logits, objective.labels),
        )
    )


def minimise_objective(
    objective: Objective, state: DescentState, sample: bool
) -> DescentState:
    """Return ``state`` after the descent. Folds that stay active did not converge.

    With ``sample``, multinomial Hessians are estimated from a sample of the rows.
    """
    (side, n_rows), outputs = objective.design.shape, len(objective.labels)
    fold_rounds = FOLD_ROUNDS[objective.design.dtype.name]
    max_steps = _count_round_steps(objective, is_coupled=False)
    run_uncoupled = partial(
        _run_rounds, objective, state, hessians.invert_uncoupled, max_steps
    )
    if outputs == 1:
        return run_uncoupled(SHARED_ROUNDS, fold_rounds)
    if (outputs - 1) * side > MAX_HESSIAN_SIDE:
        return run_uncoupled(SHARED_ROUNDS + fold_rounds * len(state.is_active))
    coupled_steps = _count_round_steps(objective, is_coupled=True)
    if coupled_steps < 4 * max_steps:  # it is cheap, so a coarse start is enough
        start = partial(
            _run_rounds,
            update_inverse=hessians.invert_uncoupled,
            max_steps=4 * max_steps // 3,
        )
        state = _start_from_pooled_fit(
            objective, state, partial(start, shared_rounds=1)
        )
    else:  # under a strong penalty, this finishes before the coupled Hessian is needed
        state = run_uncoupled(1 + coupled_steps // (2 * max_steps))
    n_sampled = max(n_rows // outputs, min(side, n_rows)) if sample else None
    invert = partial(hessians.invert_coupled, n_sampled=n_sampled)
    return _run_rounds(
        objective, state, invert, coupled_steps, SHARED_ROUNDS, fold_rounds
    )
