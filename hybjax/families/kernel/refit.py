"""The refit of a kernel candidate from its recorded parameters."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from hybjax.data.columns import ColumnMetadata
from hybjax.evaluation.executors import Executor, one_blas_thread
from hybjax.families.base import FitResults
from hybjax.families.kernel import metric_learning, model, ridge
from hybjax.families.kernel.features import (
    KernelFeatures,
    make_kernel_features,
    make_kernel_preparation,
)
from hybjax.families.kernel.folds import KernelFolds, predict_test_rows
from hybjax.families.kernel.table import (
    EVALUATION_LANDMARKS,
    KernelArrays,
    KernelTable,
    KernelTask,
)
from hybjax.families.messages import FitBatch, FitResult, RefitTask
from hybjax.problem import Problem
from hybjax.space import Params

SIZE_FACTOR = "size_factor"  # the parameter that records the preset's, unless that is 1
FINAL_LANDMARKS = 2048
# Rows times landmarks of the final model: some tens of seconds.
MAX_KERNEL_VALUES = 10**9
MIN_BATCH_SIZE = 4  # so that the refits of a few splits and of all rows compile once


def _restore_features(
    X: Any, columns: ColumnMetadata, support: np.ndarray, params: Params
) -> tuple[KernelFeatures, np.ndarray]:
    prepared, names = (
        make_kernel_preparation(columns).prepare(X, support),
        columns.names,
    )
    transformed = make_kernel_features(
        prepared, model.has_rank(params, names[prepared.sources])
    )
    return transformed, model.to_ard_weights(transformed, names, params)


def _make_final_job(
    executor: Executor, arrays: KernelArrays, ard_weights: np.ndarray, params: Params
) -> tuple[KernelTable, KernelTask]:
    """Return the table of ``arrays``, and the fit on all of its rows and features."""
    feature_count, row_count = arrays.columns.shape
    count = min(FINAL_LANDMARKS, MAX_KERNEL_VALUES // row_count)
    max_landmarks = max(count, EVALUATION_LANDMARKS) * params.get(SIZE_FACTOR, 1)
    alpha = params["alpha"]
    noise_ratio = alpha / arrays.weight.mean()
    landmarks = ridge.select_landmarks(
        row_count, feature_count, max_landmarks, noise_ratio
    )
    features, rows = np.arange(feature_count), np.arange(row_count)
    task = KernelTask(features, np.sqrt(ard_weights), alpha, rows, landmarks=landmarks)
    return KernelTable(executor, arrays, MIN_BATCH_SIZE, max_landmarks), task


def _solve_duals(arrays: KernelArrays, task: KernelTask) -> tuple[Any, Any]:
    _, duals, mean = task.fit_ridge(arrays)
    return duals, mean


def prepare_refits(
    problem: Problem, table: KernelTable, tasks: Sequence[KernelTask], size_factor: int
) -> None:
    """Start to compile the refits that follow a search on ``table``.

    ``tasks`` are its splits' fits on one feature. Any subset that is padded to the same
    width shares their executables.
    """

    def make_arrays(row_count: int) -> KernelArrays:
        ones = np.broadcast_to(1.0, (row_count, table.arrays.targets.shape[1]))
        return KernelArrays(ones.T[:1], ones, ones[:, 0])

    arrays, landmarks = make_arrays(table.row_count), EVALUATION_LANDMARKS * size_factor
    narrow = KernelTable(table.executor, arrays, MIN_BATCH_SIZE, landmarks)
    narrow.prepare(predict_test_rows, tasks[:MIN_BATCH_SIZE])
    metric_learning.prepare_steps(narrow, tasks[:MIN_BATCH_SIZE])
    arrays = make_arrays(problem.unsampled_row_count or table.row_count)
    params = {"alpha": 0.0, SIZE_FACTOR: size_factor}
    final, task = _make_final_job(table.executor, arrays, np.ones(1), params)
    metric_learning.prepare_steps(final, [task])
    final.prepare(_solve_duals, [task], min_batch_size=1)


@one_blas_thread()
def refit_kernel(refit_task: RefitTask) -> Pipeline:
    """Return the kernel model of ``refit_task``, made of scikit-learn's classes."""
    rows, params = refit_task.rows, refit_task.params
    transformed, ard_weights = _restore_features(
        rows.X, refit_task.columns, refit_task.support, params
    )
    transformed = transformed.clip_extrapolation(ard_weights)
    targets = rows.target.encode_least_squares(rows.y, rows.weight)
    outputs = targets.reduce_outputs(targets.values)
    arrays = KernelArrays(transformed.values.T, outputs, targets.weight)
    table, task = _make_final_job(
        refit_task.resources.executor, arrays, ard_weights, params
    )
    if step_count := params.get("mixing_steps"):
        (task,) = metric_learning.learn_metrics(table, [task], range(step_count))
        transformed = transformed.apply_metric(task.scale[:, None] * task.metric)
        ard_weights = np.ones_like(ard_weights)
    ((duals, mean),) = table.map(_solve_duals, [task], min_batch_size=1)
    if not np.isfinite(duals).all():
        raise np.linalg.LinAlgError(
            f"The kernel matrix is not positive definite at alpha={params['alpha']!r}."
        )
    landmarks = task.landmarks if len(task.landmarks) else task.train
    kernel = model.make_kernel_step(landmarks, transformed, ard_weights)
    # Restoring is affine: it applies in full to the mean, and linearly to the duals.
    restore, duals = targets.restore_outputs, duals[: len(landmarks)]
    duals, mean = restore(duals) - restore(0 * duals), restore(mean[None])[0]
    linear_model = targets.make_linear_model(duals, mean, params)
    return Pipeline([*transformed.steps, ("kernel", kernel), ("model", linear_model)])


def fit_recorded(problem: Problem, executor: Executor, batch: FitBatch) -> FitResults:
    """Fit each subset of ``batch`` on every split, at the same recorded parameters."""
    params, split_count = batch.params[0], len(problem.splits)
    supports = problem.features.support(batch.masks.any(1))
    is_known = np.isin(problem.columns.names.astype(str), list(params["length_scale"]))
    transformed, recorded = _restore_features(
        problem.rows.X, problem.columns, supports.any(0) | is_known, params
    )
    fit_count = len(batch.params) * split_count
    folds = KernelFolds(
        problem,
        executor,
        transformed,
        MIN_BATCH_SIZE,
        params.get(SIZE_FACTOR, 1),
        fit_count,
    )
    group_index = problem.features.group_index[transformed.source]
    tasks = [folds.make_task(i, recorded, params["alpha"]) for i in range(split_count)]
    steps = range(params.get("mixing_steps", 0))
    tasks = metric_learning.learn_metrics(folds.table, tasks, steps)

    def make_subset_task(split_index: int, mask: np.ndarray) -> KernelTask:
        """Features of the metric that ``mask`` lacks keep their index, at weight 0."""
        task, is_active = tasks[split_index], mask[group_index] & (group_index >= 0)
        ard_weights = transformed.move_ard_weights(recorded, is_active)
        leading = task.features[: len(task.metric)]
        others = np.setdiff1d(np.flatnonzero(ard_weights), leading)
        features = np.concatenate([leading, others])
        return folds.make_task(
            split_index, ard_weights, task.alpha, task.metric, features
        )

    candidates = [
        [make_subset_task(*fit) for fit in batch.list_fits(index, split_count)]
        for index in range(len(batch.params))
    ]
    for index, outputs in enumerate(folds.iter_outputs(candidates)):
        yield {index: FitResult(folds.decode_outputs(outputs)[0])}
