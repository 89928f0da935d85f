"""The ARD steps of all splits: one padded batch on an accelerator, or else threads."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from jaxtyping import Float

from hybjax.data.splits import Split
from hybjax.evaluation.executors.base import take_items
from hybjax.evaluation.task import round_up
from hybjax.families.kernel import learning
from hybjax.families.kernel.features import KernelFeatures
from hybjax.families.kernel.learning import ArdStep, ArdTask
from hybjax.families.kernel.table import WIDTH_MULTIPLE, KernelTable, pad_array
from hybjax.models.sweep import BLOCK

ArdWeights = Float[np.ndarray, "splits features"]

MAX_STEPS = 4  # in one call
TYPICAL_STEP_COUNT = 25  # of a whole elimination path
MAX_SAMPLE = 1024  # rows of one step, whose time is cubic in them
ROWS_PER_COLUMN = 16  # with fewer, a full step would fit the ARD weights to noise
MIN_WARM_UP_ROWS = 320  # a step on fewer takes a few milliseconds anyway
SAMPLED_STEP_SIZE = 0.5  # steps on different samples are averaged, in effect
# A class with fewer rows in a step's sample says nothing about the ARD weights. Rare
# classes are then oversampled, to at most this fraction of the sample together.
MIN_CLASS_ROWS, MAX_OVERSAMPLED = 32, 0.25
# Square matrices of the sample, and copies of its points, that a step holds at once.
MATRIX_COUNT, POINT_COUNT = 8, 4


def _get_sample_size(
    splits: Sequence[Split], feature_count: int, size_factor: int
) -> int:
    """Return the rows of a step. Only a wide table uses those of ``size_factor``."""
    needed = max(ROWS_PER_COLUMN * feature_count, MAX_SAMPLE)
    train_count = max(len(train) for train, _ in splits)
    return round_up(min(train_count, needed, MAX_SAMPLE * size_factor), BLOCK)


def count_ard_work(
    splits: Sequence[Split], feature_count: int, size_factor: int
) -> float:
    """Return the floating-point operations of all steps of an elimination path."""
    size = _get_sample_size(splits, feature_count, size_factor)
    width = round_up(feature_count, WIDTH_MULTIPLE)
    return TYPICAL_STEP_COUNT * (len(splits) + 1) * size**2 * (2 * size + 6 * width)


def _find_oversampled(
    train: np.ndarray, strata: np.ndarray | None, sample_size: int
) -> list[tuple[np.ndarray, int]]:
    """Return ``train`` in parts, each with the count of its rows in one step."""
    if strata is None or len(train) <= sample_size:
        return [(train, min(len(train), sample_size))]
    counts = np.bincount(strata[train])
    quota = int(MAX_OVERSAMPLED * sample_size / len(counts))
    expected = counts * sample_size / len(train)
    rare = np.flatnonzero((counts > 0) & (expected < min(MIN_CLASS_ROWS, quota)))
    parts = [(train[strata[train] == c], min(int(counts[c]), quota)) for c in rare]
    others = train[~np.isin(strata[train], rare)]
    return [(others, sample_size - sum(count for _, count in parts)), *parts]


class KernelBatch:
    """A batch slot for each fold, and a last one that learns from all rows.

    A slot with more rows than one step takes cycles through them in a fixed random
    order.
    """

    def __init__(
        self,
        table: KernelTable,
        transformed: KernelFeatures,
        splits: Sequence[Split],
        seed: int,
        strata: np.ndarray | None = None,
        size_factor: int = 1,
    ) -> None:
        self._table, row_count = table, len(transformed.values)
        self._variance = transformed.variance
        self._shared_weight_index = transformed.shared_weight_index
        random = np.random.default_rng(seed)
        trains = [train for train, _ in splits]
        self.trains = [random.permutation(rows) for rows in [*trains, row_count]]
        self._sample_size = size = _get_sample_size(
            splits, len(self._variance), size_factor
        )
        self.fits_whole_folds = max(map(len, trains)) <= size  # a step is a fold's fit
        self._parts = [_find_oversampled(rows, strata, size) for rows in self.trains]

        tests = [test if self.fits_whole_folds else test[:0] for _, test in splits]
        self._tests = [*tests, tests[0][:0]]
        if table.executor.batched:
            ones = np.ones((len(self.trains), len(self._variance)))
            batch, options = self._pad_tasks(
                self._make_tasks(ones, ones[:, 0], range(1))
            )
            shapes = table.padded_shapes
            table.executor.prepare(learning.run_steps, shapes, batch, **options)

    def _sample_rows(self, slot: int, step: int) -> np.ndarray:
        return np.concatenate(
            [
                part[(step * count + np.arange(count)) % len(part)]
                for part, count in self._parts[slot]
            ]
        )

    def _make_tasks(
        self,
        ard_weights: ArdWeights,
        alpha: np.ndarray,
        steps: range,
        stride: int = 1,
    ) -> list[ArdTask]:
        """Return each slot's task, on every ``stride``-th row of its samples."""
        tasks = []
        for slot, weights in enumerate(ard_weights):
            features = np.flatnonzero(weights)
            rows = np.array([self._sample_rows(slot, step)[::stride] for step in steps])
            step_size = min(rows.shape[1] / ROWS_PER_COLUMN / max(len(features), 1), 1)
            shared_index = self._shared_weight_index[features]
            tasks.append(
                ArdTask(
                    train=rows,
                    test=self._tests[slot],
                    step_count=np.int32(len(steps)),
                    features=features,
                    variance=self._variance[features],
                    shared_weight_index=np.unique_inverse(shared_index)[1],
                    ard_weights=weights[features],
                    alpha=alpha[slot],
                    step_size=np.float64(
                        step_size * (1 if self.fits_whole_folds else SAMPLED_STEP_SIZE)
                    ),
                )
            )
        return tasks

    def _pad_tasks(self, tasks: Sequence[ArdTask]) -> tuple[ArdTask, dict[str, int]]:
        """Return ``tasks`` as one batch, and the executor's options for it."""
        size, width = self._sample_size, self._table.width
        test_count = round_up(max(1, *map(len, self._tests)), BLOCK // 2)
        padded = [
            task._replace(
                train=pad_array(task.train, MAX_STEPS, size, fill=-1),
                test=pad_array(task.test, test_count),
                features=pad_array(task.features, width),
                variance=pad_array(task.variance, width),
                shared_weight_index=pad_array(
                    task.shared_weight_index, width, fill=width - 1
                ),
                ard_weights=pad_array(task.ard_weights, width),
            )
            for task in tasks
        ]
        values = (size + test_count) * (MATRIX_COUNT * size + POINT_COUNT * width)
        options = {"bytes_each": 8 * values, "batch_size": len(tasks)}
        return ArdTask._make(map(np.stack, zip(*padded, strict=True))), options

    def warm_up(
        self, ard_weights: ArdWeights, alpha: np.ndarray, step_count: int
    ) -> ArdStep:
        """Run the first steps, which are far from the optimum, on half of the rows.

        That takes a fifth of the time. It needs enough rows for a full step.
        """
        min_rows = ROWS_PER_COLUMN * (ard_weights > 0).sum(1).max()
        stride = 2 if self._sample_size >= 2 * max(min_rows, MIN_WARM_UP_ROWS) else 1
        tasks = self._make_tasks(ard_weights, alpha, range(step_count), stride)
        return self._run_tasks(tasks)

    def step(
        self, ard_weights: ArdWeights, alpha: np.ndarray, first: int, step_count: int
    ) -> ArdStep:
        """Run ``step_count`` steps in each slot, after ``first``. Return the last."""
        steps = range(first, first + step_count)
        return self._run_tasks(self._make_tasks(ard_weights, alpha, steps))

    def _run_tasks(self, tasks: Sequence[ArdTask]) -> ArdStep:
        table = self._table
        if table.executor.batched:
            batch, options = self._pad_tasks(tasks)
            stacked = table.executor.map(
                learning.run_steps, table.device_arrays, batch, **options
            )
            steps = [take_items(stacked, slot) for slot in range(len(tasks))]
        else:
            steps = table.executor.each(
                partial(learning.run_steps, table.arrays), tasks
            )

        def expand_step(task: ArdTask, step: ArdStep) -> ArdStep:
            """Return ``step`` with a value for every feature, and equal test rows."""
            expanded = {}
            for name in ("ard_weights", "next_ard_weights", "importance"):
                values = getattr(step, name)[: len(task.features)]
                expanded[name] = np.bincount(task.features, values, len(self._variance))
            shape = max(map(len, self._tests)), step.prediction.shape[1]
            prediction = pad_array(step.prediction[: len(task.test)], *shape)
            return step._replace(prediction=prediction, **expanded)

        by_field = zip(*map(expand_step, tasks, steps), strict=True)
        return ArdStep._make(map(np.stack, by_field))
