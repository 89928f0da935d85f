"""Fixed-point steps towards the ARD weights and penalty of highest marginal likelihood.

This is automatic relevance determination (MacKay 1994; Neal 1996). With
``B = (K + alpha I)⁻¹`` and the duals ``C = B Y``, the likelihood's gradient in an ARD
weight is a data-fit term, from ``C Cᵀ``, less a trace term, from ``B``. A step
multiplies each weight by their ratio, and costs one inverse. These functions take NumPy
or JAX arrays: see ``array_ops``.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from hybjax.families.kernel import matern, ridge
from hybjax.families.kernel.ridge import TINY, Points
from hybjax.families.kernel.table import KernelArrays
from hybjax.models import array_ops
from hybjax.models.array_ops import AnyArray, Square, get_namespace

ByFeature = Float[AnyArray, " features"]

MAX_FLOAT64_ROWS = 512  # up to which float64, which allows a finer fit, is fast enough
# From these, float32 halves a step's time, and keeps four digits of its predictions.
MIN_FLOAT32_ROWS, WELL_CONDITIONED_ALPHA = 160, 0.01
MAX_RATIO = 3  # the update is inaccurate far from its fixed point, so a step is limited
MAX_COMMON_RATIO = 2  # and so is the factor that all ARD weights share
# Below these, rounding errors exceed the penalty on a kernel of a thousand rows.
MIN_ALPHA = {"float32": 1e-3, "float64": 1e-6}
PRIOR_INFORMATION = 1  # limits the steps of an alpha that few rows leave undetermined
MAX_ALPHA = 1e4  # the fit is constant well before this
# Of an ARD weight times its feature's variance. Beyond them a feature is ignored, or
# separates every two of its values.
MIN_SCALED_VARIANCE, MAX_SCALED_VARIANCE = 1e-12, 1e3


class ArdTask(NamedTuple):
    """One split's rows, its features, and the values at which its steps start."""

    train: Int[AnyArray, "steps sample"]  # each step's rows; -1 is padding
    test: Int[AnyArray, " test"]
    step_count: Int[AnyArray, ""]
    features: Int[AnyArray, " features"]  # of the table; padding has an ARD weight of 0
    variance: ByFeature
    shared_weight_index: Int[AnyArray, " features"]  # into ``features``
    ard_weights: ByFeature
    alpha: Float[AnyArray, ""]
    step_size: Float[AnyArray, ""]  # the exponent of a step; under 1 where it is noisy


class ArdStep(NamedTuple):
    """A fit, and the values that it gives for the next one."""

    ard_weights: ByFeature
    alpha: Float[AnyArray, ""]
    prediction: Float[AnyArray, "test outputs"]
    next_ard_weights: ByFeature
    next_alpha: Float[AnyArray, ""]
    importance: ByFeature


def _get_max_precision(row_count: int) -> str:
    return "float64" if row_count <= MAX_FLOAT64_ROWS else "float32"


def _select_dtype(row_count: int, alpha: AnyArray) -> str:
    """Return a step's precision. That of an executable cannot follow ``alpha``."""
    may_round = get_namespace(alpha) is np and row_count >= MIN_FLOAT32_ROWS
    if may_round and alpha >= WELL_CONDITIONED_ALPHA:
        return "float32"
    return _get_max_precision(row_count)


def _sum_pair_terms(pairs: Square, points: Points) -> ByFeature:
    """Return ``-Σ_ab pairs_ab (x_aj - x_bj)² / 2`` for each feature j."""
    differences = pairs @ points - pairs.sum(1)[:, None] * points
    return (points * differences).sum(0).astype(float)


def _update_ard_weights(
    task: ArdTask, ard_weights: ByFeature, data_fit: ByFeature, trace: ByFeature
) -> tuple[ByFeature, ByFeature]:
    """Return the ARD weights after a step, and each feature's importance."""
    xp, index = get_namespace(trace), task.shared_weight_index

    def sum_shared(values: ByFeature) -> ByFeature:
        return array_ops.sum_by_index(values, index, len(index))[index]

    # The small addition lowers the weight of a feature that is constant in these rows.
    trace = abs(trace) + 1e-3 * ard_weights * task.variance + TINY
    ratio = sum_shared(data_fit) / sum_shared(trace)
    # The second factor keeps the order among the features whose ratios are clipped.
    ratio = ratio.clip(1 / MAX_RATIO, MAX_RATIO) * (1 + xp.tanh(ratio / 10) / 100)
    common = (data_fit.sum() / trace.sum()).clip(1 / MAX_COMMON_RATIO, MAX_COMMON_RATIO)
    updated = ard_weights * common * (ratio / common) ** task.step_size
    variance = sum_shared(task.variance) + TINY
    bounds = MIN_SCALED_VARIANCE / variance, MAX_SCALED_VARIANCE / variance
    updated = xp.where(ard_weights > 0, updated.clip(*bounds), 0)
    return updated, updated * task.variance * ratio


def _compute_alpha_factor(
    exact: ridge.InverseFit, alpha: AnyArray, is_row: AnyArray
) -> AnyArray:
    """Return the factor of one step of Fisher scoring in the logarithm of ``alpha``.

    With u the eigenvalues of ``alpha B``, the information is ``rows Var(u) / 2``. A
    fixed-point step would divide by ``Σ u / 2``, which is 5 to 20 times as large.
    """
    xp, inverse = get_namespace(is_row), exact.inverse
    total = alpha * (is_row @ inverse.diagonal())
    squares = alpha**2 * (is_row @ xp.einsum("ab,ab->a", inverse, inverse))
    gradient = (alpha * (exact.duals**2).sum() / exact.signal_variance - total) / 2
    information = xp.maximum(squares - total**2 / is_row.sum(), 0) / 2
    step = gradient / (information + PRIOR_INFORMATION)
    return xp.exp(step.clip(-np.log(MAX_RATIO), np.log(MAX_RATIO)))


def _take_step(
    arrays: KernelArrays,
    task: ArdTask,
    train: AnyArray,
    ard_weights: ByFeature,
    alpha: AnyArray,
) -> ArdStep:
    xp, is_row = get_namespace(train), train >= 0
    dtype = _select_dtype(len(train), alpha)
    values, test_values = (
        arrays.columns[task.features, rows[:, None]] for rows in (train, task.test)
    )
    # Centred, so that distances keep their digits in float32.
    centre, scale = is_row @ values / is_row.sum(), xp.sqrt(ard_weights)
    points, test_points = (
        ((part - centre) * scale).astype(dtype) for part in (values, test_values)
    )
    kernel, decay = matern.compute_kernel_and_decay(points)
    weight = (arrays.weight[train] * is_row).astype(dtype)
    targets = arrays.targets[train].astype(dtype)
    exact = ridge.fit_with_inverse(kernel, targets, weight, alpha.astype(dtype))
    duals = exact.root * exact.duals
    prediction = exact.mean + matern.compute_kernel(test_points, points) @ duals

    data_fit, trace = (
        _sum_pair_terms(pairs, points) for pairs in exact.compute_pair_terms(decay)
    )
    next_weights, importance = _update_ard_weights(
        task, ard_weights, data_fit / exact.signal_variance, trace
    )
    next_alpha = alpha * _compute_alpha_factor(exact, alpha, is_row)
    next_alpha = next_alpha.clip(MIN_ALPHA[_get_max_precision(len(train))], MAX_ALPHA)
    return ArdStep(ard_weights, alpha, prediction, next_weights, next_alpha, importance)


def run_steps(arrays: KernelArrays, task: ArdTask) -> ArdStep:
    """Return the last step of ``task``. A non-finite one is retried at 10 x alpha."""
    xp = get_namespace(task.train)

    def is_running(carry: tuple[AnyArray, ArdStep]) -> AnyArray:
        count, last = carry
        return (count < task.step_count) & (last.next_alpha <= MAX_ALPHA)

    def advance_step(carry: tuple[AnyArray, ArdStep]) -> tuple[AnyArray, ArdStep]:
        count, last = carry
        start = task.train[count], last.next_ard_weights, last.next_alpha
        step = _take_step(arrays, task, *start)
        is_finite = xp.isfinite(step.importance.sum() + step.next_alpha)
        weights = xp.where(is_finite, step.next_ard_weights, step.ard_weights)
        alpha = xp.where(is_finite, step.next_alpha, 10 * step.alpha)
        step = step._replace(next_ard_weights=weights, next_alpha=alpha)
        return count + is_finite, step

    shape = len(task.test), arrays.targets.shape[1]
    zeros = xp.zeros(shape, _get_max_precision(task.train.shape[1]))
    weights, alpha = task.ard_weights, task.alpha
    first = 0 * task.step_count, ArdStep(weights, alpha, zeros, weights, alpha, weights)
    with np.errstate(all="ignore"):
        return array_ops.repeat_while(is_running, advance_step, first)[1]
