"""Kernel ridge by preconditioned conjugate gradients.

Each fold is one masked right-hand side, so an iteration is one product with the kernel
for all of them.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from hybjax.models import array_ops, linalg, panels
from hybjax.models.arrays import DeviceData
from hybjax.models.kernel_ridge.split_kernel import SplitKernel
from hybjax.models.linalg import Square

Vectors = Float[Array, "folds rows"]
# A low-rank factor B for which the kernel less ``B.T @ B`` is positive definite.
Basis = Float[Array, "rank rows"]

# On the root mean square error of predictions, in standard deviations of the target.
TOLERANCE = 7e-5
WARMUP_STEPS = 6  # iterations before the rate of convergence is tested


class _Iterate(NamedTuple):
    step_count: Array
    dual: Vectors
    fitted: Vectors
    residual: Vectors
    direction: Vectors
    energy: Float[Array, " folds"]
    error: Array  # relative to the tolerance
    min_error: Array
    early_error: Array


def compute_nystrom_basis(kernel: SplitKernel, data: DeviceData, rank: int) -> Basis:
    """Return the Nyström basis of ``kernel`` on ``rank`` evenly spaced landmarks.

    It suits rows of low dimension. In many dimensions the kernel's linear terms are a
    better basis, since the remainder is then nearly diagonal.
    """
    landmarks = jnp.arange(rank) * (data.weight > 0).sum() // rank
    sampled = kernel.gather_rows(landmarks)
    rounding = 1e-13 + 1e-6 * jnp.abs(kernel.remainder[landmarks, landmarks]).astype(
        float
    )
    factor = panels.compute_inverse_factor(
        linalg.add_diagonal(sampled[:, landmarks], rounding)
    )
    return array_ops.copy_transpose(factor) @ sampled


def _make_preconditioner(
    basis: Basis, by_row: Array, data: DeviceData, alpha: Array
) -> Callable[[Vectors], Vectors]:
    """Return each fold's inverse, for a kernel of ``basis`` plus a diagonal."""
    weight = data.folds.train_weight
    precision = weight / (weight * jnp.maximum(1 - (basis**2).sum(0), 0) + alpha)
    max_precision = precision.max(0)
    full_system = linalg.add_diagonal((basis * max_precision) @ by_row, 1)

    def factorise_fold(fold: tuple[Array, Array]) -> Square:
        test, is_test = fold
        held_out = by_row[test] * jnp.sqrt(max_precision[test] * is_test)[:, None]
        return panels.compute_inverse_factor(
            full_system - array_ops.copy_transpose(held_out) @ held_out
        )

    held_out = (data.folds.test_weight > 0) & (data.gather_test_rows(weight) == 0)
    factors = jax.lax.map(factorise_fold, (data.folds.test, held_out))

    def apply(residual: Vectors) -> Vectors:
        inner = jnp.einsum("fi,fij->fj", (precision * residual) @ by_row, factors)
        return precision * (residual - jnp.einsum("fj,fij->fi", inner, factors) @ basis)

    return apply


def _compute_error_limit(data: DeviceData) -> Float[Array, " folds"]:
    """Return the tolerance on each fold's sum of squared errors.

    It is relative to the smaller of the target's variances on the test rows and on all
    rows, since R² divides by the former.
    """
    is_test = data.folds.test_weight > 0
    test_variance = jnp.var(data.target[data.folds.test], axis=1, where=is_test)
    total_variance = jnp.var(data.target, where=data.weight > 0)
    return TOLERANCE**2 * is_test.sum(1) * jnp.minimum(test_variance, total_variance)


def solve(
    kernel: SplitKernel, data: DeviceData, alpha: Array, basis: Basis, max_steps: int
) -> tuple[Vectors, Vectors]:
    """Return the centred predictions, NaN unless converged, and the duals.

    It stops as soon as the error falls too slowly to converge within ``max_steps``.
    """
    weight = data.folds.train_weight
    noise = jnp.where(weight > 0, alpha / weight, 0)
    precondition = _make_preconditioner(
        basis,
        kernel.by_row if basis is kernel.terms else array_ops.copy_transpose(basis),
        data,
        alpha,
    )
    error_limit = _compute_error_limit(data)

    def step(last: _Iterate) -> _Iterate:
        preconditioned = precondition(last.residual)
        energy = (last.residual * preconditioned).sum(1)
        direction = (
            preconditioned
            + jnp.nan_to_num(energy / last.energy)[:, None] * last.direction
        )
        change = kernel.multiply(direction)
        product = jnp.where(weight > 0, change + noise * direction, 0)
        length = jnp.nan_to_num(energy / (direction * product).sum(1))[:, None]
        # A short step may be stagnation, so the residual's energy must be small too.
        squared_change = (jnp.where(weight > 0, 0, length * change) ** 2).sum(1)
        error = jnp.sqrt(
            (jnp.maximum(squared_change, jnp.abs(energy) / 100) / error_limit).max()
        )
        return _Iterate(
            step_count=last.step_count + 1,
            dual=last.dual + length * direction,
            fitted=last.fitted + length * change,
            residual=last.residual - length * product,
            direction=direction,
            energy=energy,
            error=error,
            min_error=jnp.minimum(error, last.min_error),
            early_error=jnp.where(last.step_count < 2, error, last.early_error),
        )

    def should_continue(last: _Iterate) -> Bool[Array, ""]:
        remaining_fraction = 1 - (last.step_count - WARMUP_STEPS) / max_steps
        is_on_schedule = last.min_error <= last.early_error**remaining_fraction
        return (
            (last.error > 1)
            & (last.step_count < max_steps + WARMUP_STEPS)
            & is_on_schedule
        )

    zeros, large = jnp.zeros_like(weight), jnp.float64(1e30)
    start = _Iterate(
        step_count=jnp.int32(0),
        dual=zeros,
        fitted=zeros,
        residual=data.centred_target,
        direction=zeros,
        energy=1 + error_limit,
        error=large,
        min_error=large,
        early_error=large,
    )
    end = jax.lax.while_loop(should_continue, step, start)
    # The same predictions, rounded differently, disagree if float32 was too coarse.
    difference = jnp.where(weight > 0, 0, kernel.multiply(end.dual) - end.fitted)
    rounding = jnp.square(difference).sum(1)
    converged = (end.error <= 1) & (rounding <= error_limit).all()
    return jnp.where(converged, end.fitted, jnp.nan), end.dual
