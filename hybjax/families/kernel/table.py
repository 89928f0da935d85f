"""The kernel's table, which goes to a device once, and the tasks that run on it.

A task names its rows and features by index. On an accelerator all tasks of a call are
padded to one shape, and form one compiled batch. On a CPU the same function runs in
NumPy, a task on each thread.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from hybjax.evaluation.executors import Executor
from hybjax.evaluation.executors.base import take_items
from hybjax.evaluation.task import round_up
from hybjax.families.kernel import ridge
from hybjax.families.kernel.ridge import Landmarks, Points, RowWeights, Targets
from hybjax.models.array_ops import (
    BLOCK_ROWS,
    AnyArray,
    MapFunction,
    get_namespace,
    pad_row_count,
)

EVALUATION_LANDMARKS = 768  # of a fold's model, which is fitted at every size
ROWS_PER_LANDMARK = 20  # from which more rows lower a fold's loss by 2% at most
TYPICAL_FIT_COUNT = 50  # of a search on a tall table: 25 sizes in two folds
# Tables are padded to multiples of these, so that similar ones share executables.
WIDTH_MULTIPLE, HEIGHT_MULTIPLE = 64, 256
MATRIX_COUNT = 6  # of the kernel's size, that a task holds at once

NO_INDICES, NO_METRIC = np.zeros(0, int), np.eye(0)


class KernelArrays(NamedTuple):
    """The table, as NumPy arrays or padded with zeros on a device."""

    columns: Float[AnyArray, "features rows"]  # so that a feature is contiguous
    targets: Targets
    weight: RowWeights
    map_function: MapFunction | None = None  # spreads a NumPy task over idle threads


class KernelTask(NamedTuple):
    """One fit. Row indices are padded with -1, and ``scale`` with 0."""

    features: Int[AnyArray, " columns"]
    scale: Float[AnyArray, " columns"]  # the square root of each ARD weight
    alpha: Any
    train: Int[AnyArray, " train"]
    metric: Float[AnyArray, "side side"] = NO_METRIC  # of the leading ``features``
    landmarks: Landmarks = NO_INDICES  # indices into ``train``
    test: Int[AnyArray, " test"] = NO_INDICES

    def gather_points(self, arrays: KernelArrays, rows: AnyArray) -> Points:
        points = arrays.columns[self.features, rows[:, None]] * self.scale
        if not (side := len(self.metric)):
            return points
        parts = [points[:, :side] @ self.metric, points[:, side:]]
        return get_namespace(points).concatenate(parts, axis=1)

    def gather_system(self, arrays: KernelArrays) -> tuple[Points, Any, Any, Any]:
        """Return the points, targets, weights and penalty that ``ridge`` takes."""
        rows = self.train
        weight = arrays.weight[rows] * (rows >= 0)
        return (
            self.gather_points(arrays, rows),
            arrays.targets[rows],
            weight,
            self.alpha,
        )

    def fit_ridge(self, arrays: KernelArrays) -> ridge.KernelRidgeFit:
        system = self.gather_system(arrays)
        return ridge.fit(*system, self.landmarks, arrays.map_function)


TaskFunction = Callable[[KernelArrays, KernelTask], Any]  # at module level


def pad_array(values: np.ndarray, *shape: int, fill: float = 0) -> np.ndarray:
    """Return ``values`` extended to ``shape`` with ``fill``."""
    padded = np.full(shape, fill, values.dtype)
    padded[tuple(map(slice, values.shape))] = values
    return padded


def _pad_indices(indices: Sequence[np.ndarray], min_length: int = 0) -> np.ndarray:
    length = pad_row_count(max(min_length, *map(len, indices)))
    return np.array([pad_array(row, length, fill=-1) for row in indices], np.int32)


def _estimate_task_bytes(batch: KernelTask) -> int:
    """Return an upper bound on the working memory of one task of ``batch``."""
    train_count, test_count = batch.train.shape[1], batch.test.shape[1]
    side = batch.landmarks.shape[1] or train_count
    block_rows = max(side, min(max(train_count, test_count), BLOCK_ROWS))
    point_values = (train_count + test_count) * batch.features.shape[1]
    return 8 * (MATRIX_COUNT * side * block_rows + 4 * point_values)


class KernelTable:
    """Runs tasks on one table, on an accelerator if its work repays that.

    Parameters
    ----------
    executor : Executor
    arrays : KernelArrays
    min_batch_size : int
        Batches are compiled for this many tasks, times a power of two.
    max_landmarks : int
        Of any task. Fewer are padded to it, so that all share an executable.
    fit_count : int
        The fold fits that are expected. A table counts a whole search's at least, since
        the search has then compiled its refits' executables too.
    other_work : float
        Further floating-point operations on this table.
    """

    def __init__(
        self,
        executor: Executor,
        arrays: KernelArrays,
        min_batch_size: int,
        max_landmarks: int = EVALUATION_LANDMARKS,
        fit_count: int = 0,
        other_work: float = 0,
    ) -> None:
        feature_count, self.row_count = arrays.columns.shape
        self.width = round_up(feature_count, WIDTH_MULTIPLE)
        fit_rows = min(self.row_count, ROWS_PER_LANDMARK * EVALUATION_LANDMARKS)
        fit_work = ridge.count_fit_work(fit_rows, self.width, EVALUATION_LANDMARKS)
        work = max(fit_count, TYPICAL_FIT_COUNT) * fit_work + other_work
        self.executor = executor.select_for_work(work)
        self.arrays = arrays._replace(map_function=executor.each)
        self._min_batch_size, self._max_landmarks = min_batch_size, max_landmarks

    @property
    def padded_shapes(self) -> KernelArrays:
        height = round_up(self.row_count, HEIGHT_MULTIPLE)
        shapes = (self.width, height), (height, self.arrays.targets.shape[1]), (height,)
        columns, targets, weight = (jax.ShapeDtypeStruct(s, np.float64) for s in shapes)
        return KernelArrays(columns, targets, weight)

    @cached_property
    def device_arrays(self) -> KernelArrays:
        padded = jax.tree.map(
            lambda values, like: pad_array(np.asarray(values, float), *like.shape),
            self.arrays._replace(map_function=None),
            self.padded_shapes,
        )
        return self.executor.put(padded)

    def _pad_tasks(self, tasks: Sequence[KernelTask]) -> KernelTask:
        """Return ``tasks``, all exact or all by landmarks, as one batch."""
        features, scale, alpha, train, metric, landmarks, test = zip(
            *tasks, strict=True
        )
        min_landmarks = self._max_landmarks if len(landmarks[0]) else 0
        min_rows = min(self.row_count, ROWS_PER_LANDMARK * min_landmarks)
        side = round_up(max(1, *map(len, metric)), WIDTH_MULTIPLE)
        metrics = np.tile(np.eye(side), (len(tasks), 1, 1))
        for padded, matrix in zip(metrics, metric, strict=True):
            padded[: len(matrix), : len(matrix)] = matrix
        return KernelTask(
            features=np.array([pad_array(f, self.width) for f in features], np.int32),
            scale=np.array([pad_array(values, self.width) for values in scale]),
            alpha=np.array(alpha, float),
            train=_pad_indices(train, min_rows),
            metric=metrics,
            landmarks=_pad_indices(landmarks, min_landmarks),
            test=_pad_indices(test),
        )

    def _make_batches(
        self, tasks: Sequence[KernelTask], min_batch_size: int | None
    ) -> list[tuple[np.ndarray, KernelTask, dict[str, int]]]:
        """Return each batch's task indices, its arrays, and the executor's options."""
        is_exact = np.array([not len(task.landmarks) for task in tasks], bool)
        unit, batches = min_batch_size or self._min_batch_size, []
        for indices in filter(len, map(np.flatnonzero, (is_exact, ~is_exact))):
            batch = self._pad_tasks([tasks[index] for index in indices.tolist()])
            size = unit << ((len(indices) - 1) // unit).bit_length()
            options = {"bytes_each": _estimate_task_bytes(batch), "batch_size": size}
            batches.append((indices, batch, options))
        return batches

    def prepare(
        self,
        function: TaskFunction,
        tasks: Sequence[KernelTask],
        min_batch_size: int | None = None,
    ) -> None:
        """Start to compile what ``map`` needs. It reads only the table's shape."""
        if self.executor.batched:
            for _, batch, options in self._make_batches(tasks, min_batch_size):
                self.executor.prepare(function, self.padded_shapes, batch, **options)

    def map(
        self,
        function: TaskFunction,
        tasks: Sequence[KernelTask],
        min_batch_size: int | None = None,
        work: float = math.inf,
    ) -> list[Any]:
        """Return ``function(arrays, task)`` of each task, in NumPy, maybe with padding.

        ``work`` counts the operations of a rare job, which has to repay its own
        compilation. ``min_batch_size`` replaces the table's.
        """
        executor = self.executor.select_for_work(work)
        if not executor.batched:
            return executor.each(lambda task: function(self.arrays, task), tasks)
        results = {}
        for indices, batch, options in self._make_batches(tasks, min_batch_size):
            stacked = executor.map(function, self.device_arrays, batch, **options)
            for row, index in enumerate(indices.tolist()):
                results[index] = take_items(stacked, row)
        return [results[index] for index in range(len(tasks))]
