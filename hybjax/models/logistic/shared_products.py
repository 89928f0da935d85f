"""Logistic regression for accelerators, by preconditioned conjugate gradients.

A step is two products with the whole table, which is the same for every candidate. So
``vmap`` makes each of them one large matrix product for all candidates, folds and
classes. Only the preconditioner reads a candidate's own columns.

The first round of steps is preconditioned by a submatrix of the table's Gram matrix,
and that finishes a well-conditioned fit. Each later round computes one Hessian block
for each fold and class. Convergence is tested by the gradient alone, so a poor
preconditioner costs time and never accuracy: see ``_bound_logit_error``.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from hybjax.models import linalg, selection, tiles
from hybjax.models.arrays import DeviceData, Hypers, Index
from hybjax.models.base import Fit, Shape
from hybjax.models.logistic.newton import ABSENT_LOGIT

# There is one output for two classes, and otherwise one for each class.
Coefficients = Float[Array, "outputs folds width"]  # the last is the intercept
ByRow = Float[Array, "outputs folds rows"]
ByFold = Float[Array, "folds 1"]
Inverses = Float[Array, "#outputs #folds width width"]

FIRST_ROUND_STEPS = 20  # independent columns need 10 to 16
ROUND_STEPS = 12  # about the cost of a round's Hessians
MAX_ROUNDS = 16  # ten nearly separable classes need 8 at the weakest default penalty
# The multiples of the quadratic model's step at which the line search takes the slope.
TRIAL_LENGTHS = (0.0, 0.2, 1.0, 3.0)
DAMPING = 1e-12  # of a Hessian's diagonal: keeps duplicate columns factorisable
TINY = 1e-300  # keeps the divisions of a converged fold finite


class _Objective(NamedTuple):
    """``sum(weight * log loss) + sum(penalty * coefficients**2) / 2``, in each fold."""

    table: Float[Array, "columns rows"]  # every column, selected or not
    selected: Int[Array, " width"]  # each coefficient's column; padding is out of range
    coefficient_index: Int[Array, " columns"]  # each column's coefficient, likewise
    labels: Float[Array, "outputs 1 rows"]
    weight: Float[Array, "folds rows"]
    is_present: Bool[Array, "outputs folds 1"]  # whether the fold trains on the class
    alpha: ByFold
    max_row_norm: Float[Array, ""]  # over the selected columns

    @property
    def penalty(self) -> Float[Array, "folds width"]:
        return self.alpha * (jnp.arange(len(self.selected)) < len(self.selected) - 1)

    def compute_logits(self, coefficients: Coefficients) -> ByRow:
        return _gather_or_zero(coefficients, self.coefficient_index) @ self.table

    def compute_gradient(self, coefficients: Coefficients, logits: ByRow) -> Array:
        residual = self.weight * (_compute_probabilities(logits) - self.labels)
        by_column = jnp.einsum("kfn,dn->kfd", residual, self.table)
        return _gather_or_zero(by_column, self.selected) + self.penalty * coefficients

    def compute_curvature(self, logits: ByRow) -> ByRow:
        probability = _compute_probabilities(logits)
        return self.weight * probability * (1 - probability)


class _State(NamedTuple):
    coefficients: Coefficients
    logits: ByRow
    gradient: Coefficients
    error_bound: Float[Array, ""]  # on any logit of any fold


def _gather_or_zero(values: Array, index: Array, axis: int = -1) -> Array:
    return jnp.take(values, index, axis, mode="fill", fill_value=0)


def _sum_by_fold(values: Float[Array, "outputs folds n"]) -> ByFold:
    return values.sum((0, 2))[:, None]


def _compute_probabilities(logits: ByRow) -> ByRow:
    return jax.nn.sigmoid(logits) if len(logits) == 1 else jax.nn.softmax(logits, 0)


def _bound_logit_error(
    objective: _Objective, logits: ByRow, gradient: Coefficients
) -> Array:
    """Return a bound on how far Newton's exact step would move any row's logit.

    With the intercept eliminated, the Hessian is at least ``alpha I``, whatever the
    data. So with R the largest row norm, and ``g_w`` and ``g_b`` the gradients, the
    step changes the coefficients by at most ``(|g_w| + R |g_b|) / alpha``. A logit
    changes by at most 2R times that, plus ``|g_b|`` over the intercept's curvature.
    Over so short a step the curvature is constant, and the step is the error.

    Several intercepts have their least curvature where groups of classes separate.
    The penalty keeps those groups' residuals, and so that curvature, of order alpha.
    """
    by_class = objective.compute_curvature(logits).sum(2, keepdims=True)
    curvature = by_class.min(0, initial=jnp.inf, where=objective.is_present)
    curvature = jnp.minimum(curvature, objective.alpha) + TINY
    radius = objective.max_row_norm
    coefficient_norm = jnp.sqrt(_sum_by_fold(gradient[..., :-1] ** 2))
    intercept_norm = jnp.sqrt(_sum_by_fold(gradient[..., -1:] ** 2))
    step_norm = (coefficient_norm + radius * intercept_norm) / objective.alpha
    return (2 * radius * step_norm + intercept_norm / curvature).max()


def _make_state(
    objective: _Objective, coefficients: Coefficients, logits: ByRow
) -> _State:
    gradient = objective.compute_gradient(coefficients, logits)
    error_bound = _bound_logit_error(objective, logits, gradient)
    return _State(coefficients, logits, gradient, error_bound)


def _search_line(
    objective: _Objective, state: _State, direction: Coefficients, shift: ByRow
) -> ByFold:
    """Return the step length at which the slope, interpolated linearly, is zero."""
    probability = _compute_probabilities(state.logits)
    mean_shift = (probability * shift).sum(0)
    variance = (probability * shift**2).sum(0) - mean_shift**2
    penalty_curvature = _sum_by_fold(objective.penalty * direction**2)
    curvature = _sum_by_fold(objective.weight * variance[None]) + penalty_curvature
    first_slope = _sum_by_fold(state.gradient * direction)
    newton_length = -first_slope / (curvature + TINY)

    def compute_slope(length: ByFold) -> ByFold:
        change = _compute_probabilities(state.logits + length * shift) - probability
        loss_slope = _sum_by_fold(objective.weight * change * shift)
        return first_slope + length * penalty_curvature + loss_slope

    slopes = [compute_slope(trial * newton_length) for trial in TRIAL_LENGTHS[1:]]
    intervals = zip(
        pairwise(TRIAL_LENGTHS), pairwise([first_slope, *slopes]), strict=True
    )
    return newton_length * sum(
        (end - start) * (-left / jnp.maximum(right - left, TINY)).clip(0, 1)
        for (start, end), (left, right) in intervals
    )


def _run_round(
    objective: _Objective,
    start: _State,
    inverses: Inverses,
    max_steps: int,
    tolerance: float,
) -> _State:
    """Take Polak-Ribière steps until the error bound is within ``tolerance``."""

    def precondition(gradient: Coefficients) -> Coefficients:
        if inverses.shape[:2] == (1, 1):
            solved = gradient @ inverses[0, 0]
        else:
            solved = (inverses * gradient[..., None, :]).sum(-1)
        if len(solved) == 1:
            return solved
        # The optimum sums to zero over the classes, and only the penalty resists a
        # step off that plane.
        mean = solved.mean(0, where=objective.is_present)
        return jnp.where(objective.is_present, solved - mean, 0)

    def take_step(carry: tuple) -> tuple:
        step_count, state, last_direction, last_gradient, last_norm = carry
        descent = -precondition(state.gradient)
        norm = -_sum_by_fold(state.gradient * descent)
        beta = jnp.maximum(norm + _sum_by_fold(last_gradient * descent), 0) / last_norm
        is_downhill = beta * _sum_by_fold(state.gradient * last_direction) < norm / 2
        direction = descent + jnp.where(is_downhill, beta, 0) * last_direction
        shift = objective.compute_logits(direction)
        length = _search_line(objective, state, direction, shift)
        coefficients = state.coefficients + length * direction
        moved = _make_state(objective, coefficients, state.logits + length * shift)
        return step_count + 1, moved, direction, state.gradient, norm + TINY

    def is_running(carry: tuple) -> Array:
        step_count, state, *_ = carry
        return (step_count < max_steps) & (state.error_bound > tolerance)

    zeros = jnp.zeros_like(start.gradient)
    first = jnp.int32(0), start, zeros, zeros, jnp.ones_like(objective.alpha)
    return jax.lax.while_loop(is_running, take_step, first)[1]


def _invert_hessian(hessian: linalg.Square, penalty: Array) -> linalg.Square:
    diagonal = jnp.diag(hessian)
    # An unused intercept has neither curvature nor a penalty.
    damping = DAMPING * diagonal + (diagonal + penalty == 0)
    factor = tiles.compute_inverse_factor(
        linalg.add_diagonal(hessian, penalty + damping)
    )
    return factor @ factor.T


def _invert_gram(objective: _Objective, logits: ByRow, row_weight: Array) -> Inverses:
    """Return one inverse for all folds and classes, as if rows had equal curvature."""
    table, index = objective.table, objective.selected
    gram = (table * (row_weight / row_weight.sum())) @ table.T
    submatrix = _gather_or_zero(_gather_or_zero(gram, index, axis=0), index)
    curvature = objective.compute_curvature(logits).sum(2).mean()
    return _invert_hessian(curvature * submatrix, objective.penalty[0])[None, None]


def _invert_blocks(objective: _Objective, logits: ByRow) -> Inverses:
    """Return the inverse of each class's diagonal block of each fold's Hessian."""
    columns = _gather_or_zero(objective.table, objective.selected, axis=0)
    hessians = jax.lax.map(
        lambda curvature: (columns * curvature) @ columns.T,
        objective.compute_curvature(logits).reshape(-1, columns.shape[1]),
    )
    penalty = jnp.tile(objective.penalty, (len(logits), 1))
    inverses = jax.vmap(_invert_hessian)(hessians, penalty)
    return inverses.reshape(*logits.shape[:2], *hessians.shape[1:])


@dataclass(frozen=True)
class SharedProductsSolver:
    """A ``Solver``. Its logits are within ``tolerance`` of the optimum's, or NaN."""

    width: int
    intercept: bool
    n_classes: int
    tolerance: float

    compile_seconds: ClassVar[float] = 3.0
    reads_extension: ClassVar[bool] = False

    def n_bytes(self, shape: Shape) -> int:
        n_blocks = shape.n_folds * (1 if self.n_classes == 2 else self.n_classes)
        by_row = 3 * self.width + 12 * n_blocks
        by_block = 5 * self.width**2 + 4 * shape.n_columns
        return 8 * (shape.n_rows * by_row + n_blocks * by_block)

    def _make_objective(
        self, data: DeviceData, index: Index, alpha: Array
    ) -> tuple[_Objective, Coefficients]:
        """Return the objective, and the coefficients of the class frequencies."""
        table, weight = data.columns[:-1], data.folds.train_weight
        index = selection.append_intercept_index(data, index, self.intercept)
        is_match = index == jnp.arange(len(table))[:, None]
        coefficient_index = jnp.where(is_match.any(1), is_match.argmax(1), len(index))
        row_norms = is_match[:-1].any(1).astype(float) @ table[:-1] ** 2

        labels = (data.target == jnp.arange(self.n_classes)[:, None]).astype(float)
        class_weight = (labels @ weight.T)[..., None]
        is_present = class_weight > 0
        log_weight = self.intercept * jnp.log(jnp.where(is_present, class_weight, 1))
        centred = log_weight - log_weight.mean(0, where=is_present)
        intercepts = jnp.where(is_present, centred, ABSENT_LOGIT)
        # For two classes scikit-learn penalises one vector: the difference of two.
        is_pair = (is_present.sum(0) == 2) & (self.n_classes > 2)
        if self.n_classes == 2:
            labels, intercepts = labels[1:], intercepts[1:] - intercepts[:1]
            is_present = is_present.all(0, keepdims=True)
        objective = _Objective(
            table=table,
            selected=index,
            coefficient_index=coefficient_index,
            labels=labels[:, None],
            weight=weight,
            is_present=is_present,
            alpha=jnp.where(is_pair, 2 * alpha, alpha),
            max_row_norm=jnp.sqrt(row_norms.max()),
        )
        return objective, jnp.pad(intercepts, ((0, 0), (0, 0), (len(index) - 1, 0)))

    def __call__(self, data: DeviceData, index: Index, hypers: Hypers) -> Fit:
        objective, coefficients = self._make_objective(data, index, hypers[0])
        logits = coefficients[..., -1:] + jnp.zeros_like(objective.weight)
        state = _make_state(objective, coefficients, logits)
        inverse = _invert_gram(objective, logits, data.weight)
        state = _run_round(objective, state, inverse, FIRST_ROUND_STEPS, self.tolerance)

        def run_later_round(carry: tuple[Array, _State]) -> tuple[Array, _State]:
            round_count, state = carry
            inverses = _invert_blocks(objective, state.logits)
            state = _run_round(objective, state, inverses, ROUND_STEPS, self.tolerance)
            return round_count + 1, state

        def is_running(carry: tuple[Array, _State]) -> Array:
            round_count, state = carry
            return (round_count < MAX_ROUNDS) & (state.error_bound > self.tolerance)

        first = jnp.int32(1), state
        _, state = jax.lax.while_loop(is_running, run_later_round, first)
        logits = jnp.moveaxis(state.logits, 0, -1)
        if self.n_classes == 2:
            logits = jnp.concatenate([jnp.zeros_like(logits), logits], axis=-1)
        squared_norm = _sum_by_fold(state.coefficients[..., :-1] ** 2)
        return Fit(
            prediction=jnp.where(state.error_bound <= self.tolerance, logits, jnp.nan),
            internal=(objective.alpha / hypers[0] * squared_norm)[:, 0],
        )
