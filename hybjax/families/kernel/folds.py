"""The kernel fitted on each fold at fixed ARD weights, and its predictions."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from hybjax.evaluation.executors import Executor
from hybjax.families.kernel import ridge
from hybjax.families.kernel.features import KernelFeatures
from hybjax.families.kernel.metric_learning import MetricMatrix
from hybjax.families.kernel.table import (
    EVALUATION_LANDMARKS,
    NO_METRIC,
    ROWS_PER_LANDMARK,
    KernelArrays,
    KernelTable,
    KernelTask,
)
from hybjax.problem import Problem
from hybjax.space import Params


def predict_test_rows(arrays: KernelArrays, task: KernelTask) -> ridge.Targets:
    """Fit ``task``, and return its predictions, of shape (test rows, outputs)."""
    return ridge.predict(task.fit_ridge(arrays), task.gather_points(arrays, task.test))


class KernelFolds:
    """Held-out predictions of the kernel on the splits of a problem.

    ``size_factor`` multiplies the landmarks. ``min_batch_size``, ``fit_count`` and
    ``other_work`` are those of ``KernelTable``.
    """

    def __init__(
        self,
        problem: Problem,
        executor: Executor,
        transformed: KernelFeatures,
        min_batch_size: int,
        size_factor: int,
        fit_count: int = 0,
        other_work: float = 0,
    ) -> None:
        self.transformed, self.splits, rows = transformed, problem.splits, problem.rows
        self.targets = targets = rows.target.encode_least_squares(rows.y, rows.weight)
        outputs = targets.reduce_outputs(targets.values)
        arrays = KernelArrays(transformed.values.T, outputs, targets.weight)
        self._max_landmarks = EVALUATION_LANDMARKS * size_factor
        self.table = KernelTable(
            executor, arrays, min_batch_size, self._max_landmarks, fit_count, other_work
        )

    @cached_property
    def _shuffled_trains(self) -> list[np.ndarray]:
        return [
            np.random.default_rng(index).permutation(train)
            for index, (train, _) in enumerate(self.splits)
        ]

    def make_task(
        self,
        split_index: int,
        ard_weights: np.ndarray,
        alpha: float,
        metric: MetricMatrix = NO_METRIC,
        features: np.ndarray | None = None,
        max_landmarks: int | None = None,
    ) -> KernelTask:
        """Return the fit of one split, at ``ard_weights`` of shape (all features,).

        ``features`` are by default those of nonzero weight. ``metric`` multiplies the
        first of them.
        """
        features = np.flatnonzero(ard_weights) if features is None else features
        max_landmarks = max_landmarks or self._max_landmarks
        train = self._shuffled_trains[split_index][: ROWS_PER_LANDMARK * max_landmarks]
        landmarks = ridge.select_landmarks(
            len(train), len(features), max_landmarks, alpha / self.targets.weight.mean()
        )
        scale, test = np.sqrt(ard_weights[features]), self.splits[split_index][1]
        return KernelTask(features, scale, alpha, train, metric, landmarks, test)

    def decode_outputs(
        self, outputs: Sequence[np.ndarray]
    ) -> tuple[list[np.ndarray], Params]:
        """Return ``decode_splits`` of each split's reduced and padded ``outputs``."""
        fitted = [
            self.targets.restore_outputs(values[: len(test)])
            for values, (_, test) in zip(outputs, self.splits, strict=True)
        ]
        return self.targets.decode_splits(self.splits, fitted)

    def iter_outputs(
        self, candidates: Sequence[Sequence[KernelTask]]
    ) -> Iterator[list[np.ndarray]]:
        """Yield the outputs of each candidate, which has a task for each split.

        An accelerator fits all at once. A CPU fits them in turn, so a search can stop.
        """
        if not self.table.executor.batched:
            yield from (self.table.map(predict_test_rows, c) for c in candidates)
            return
        tasks = [task for candidate in candidates for task in candidate]
        outputs = iter(self.table.map(predict_test_rows, tasks))
        yield from ([next(outputs) for _ in candidate] for candidate in candidates)
