"""Metric learning, for targets that depend on linear combinations of the columns.

ARD weights scale each column separately. Here the update of ``learning`` is applied in
every direction at once: with F the data-fit term and E the trace term of the gradient,
now as matrices, the points are multiplied by ``(E^-½ F E^-½)^½``. With many columns
that soon overfits, so held-out rows decide the number of steps.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from hybjax.families.kernel import matern, ridge
from hybjax.families.kernel.learning import MAX_RATIO
from hybjax.families.kernel.table import (
    KernelArrays,
    KernelTable,
    KernelTask,
)
from hybjax.models.array_ops import AnyArray

MetricMatrix = Float[AnyArray, "columns columns"]

MAX_ROWS = 1024  # of one step, whose time is cubic in them
MAX_COLUMNS = 512  # it is cubic in these too
# This fraction of the mean trace term is added in every direction, so that directions
# of very low variance are left unchanged.
REGULARIZATION = 0.1


class GradientTerms(NamedTuple):
    """The marginal likelihood's gradient in the metric is ``data_fit - trace``."""

    data_fit: MetricMatrix
    trace: MetricMatrix
    scatter: MetricMatrix  # of the centred points


def compute_gradient_terms(arrays: KernelArrays, task: KernelTask) -> GradientTerms:
    """Return the terms at ``task.metric``, which covers all features of ``task``."""
    points, targets, weight, alpha = task.gather_system(arrays)
    points, is_row = points[:, : len(task.metric)], (task.train >= 0)[:, None]
    points = (points - (points * is_row).sum(0) / is_row.sum()) * is_row
    kernel, decay = matern.compute_kernel_and_decay(points)
    exact = ridge.fit_with_inverse(kernel, targets, weight, alpha)
    # ``-Σ_ab P_ab (x_a - x_b)(x_a - x_b)ᵀ / 2`` for each symmetric P.
    data_fit, trace = (
        points.T @ (pairs @ points - pairs.sum(1)[:, None] * points)
        for pairs in exact.compute_pair_terms(decay)
    )
    return GradientTerms(data_fit / exact.signal_variance, trace, points.T @ points)


def _compute_matrix_power(
    matrix: MetricMatrix, exponent: float, low: float, high: float
) -> MetricMatrix:
    """Return a power of the symmetric ``matrix``, with its eigenvalues clipped."""
    values, vectors = np.linalg.eigh(matrix)
    return vectors * values.clip(low, high) ** exponent @ vectors.T


def _update_metric(metric: MetricMatrix, terms: GradientTerms) -> MetricMatrix:
    """Return ``metric`` after a step that preserves the points' total variance.

    This stays on the host, which decomposes a small matrix faster than a GPU does.
    """
    side, identity = len(metric), np.eye(len(metric))
    data_fit, trace, scatter = (matrix[:side, :side] for matrix in terms)
    regularization = REGULARIZATION * np.trace(trace) / side
    if not regularization > 0:  # all rows are equal, or the fit failed
        return metric
    whitening = _compute_matrix_power(
        trace + regularization * identity, -1 / 2, regularization, np.inf
    )
    ratio = whitening @ (data_fit + regularization * identity) @ whitening
    update = _compute_matrix_power(ratio, 1 / 2, 1 / MAX_RATIO, MAX_RATIO)
    variance_ratio = np.trace(scatter) / (update * (scatter @ update)).sum()
    return metric @ update * np.sqrt(variance_ratio)


def _sample_task(task: KernelTask, step_index: int) -> KernelTask:
    """Return the exact fit on the rows of one step."""
    rows = np.random.default_rng(step_index).permutation(task.train)[:MAX_ROWS]
    metric = task.metric if len(task.metric) else np.eye(len(task.features))
    return KernelTask(task.features, task.scale, task.alpha, rows, metric)


def prepare_steps(table: KernelTable, tasks: Sequence[KernelTask]) -> None:
    """Start to compile the steps of tasks with the shapes of ``tasks``."""
    samples = [_sample_task(task, 0) for task in tasks]
    table.prepare(compute_gradient_terms, samples)


def learn_metrics(
    table: KernelTable, tasks: Sequence[KernelTask], step_indices: range
) -> list[KernelTask]:
    """Return ``tasks`` with their metrics advanced by the steps ``step_indices``."""
    for step_index in step_indices:
        samples = [_sample_task(task, step_index) for task in tasks]
        terms = table.map(compute_gradient_terms, samples)
        pairs = zip((sample.metric for sample in samples), terms, strict=True)
        metrics = table.executor.each(lambda pair: _update_metric(*pair), pairs)
        tasks = [t._replace(metric=m) for t, m in zip(tasks, metrics, strict=True)]
    return list(tasks)
