"""A table on a device, and the networks that are trained on it in one batch."""

import math
from collections.abc import Sequence

import jax
import numpy as np

from hybjax.data.splits import Split
from hybjax.evaluation.executors import Executor
from hybjax.evaluation.executors.threads import LARGE_ITEM_BYTES
from hybjax.evaluation.task import round_up
from hybjax.families.network.features import (
    NetworkFeatures,
)
from hybjax.families.network.training import (
    CHECKPOINTS,
    NetworkFit,
    Setting,
    TrainingTable,
    TrainNetwork,
    Weights,
    make_initial_weights,
)
from hybjax.problem.training_data import TrainingData
from hybjax.targets.base import normalise_weight

# A smooth function of the columns, a sharp one, and one that is strongly regularised.
SETTINGS = (
    Setting(learning_rate=0.01, weight_decay=0.1, dropout=0.0, basis_scale=0.0),
    Setting(learning_rate=0.01, weight_decay=0.1, dropout=0.1, basis_scale=1.0),
    Setting(learning_rate=0.005, weight_decay=1.0, dropout=0.25, basis_scale=0.5),
)
# Tables whose sizes round up to the same multiples of these share an executable.
ROW_MULTIPLE, FEATURE_MULTIPLE = 512, 32
# A CPU does about this many operations of a large product in the time of one step.
STEP_WORK = 5e7


def select_executor(executor: Executor, step_count: int) -> Executor:
    """Return the executor for networks that take ``step_count`` steps in all."""
    return executor.select_for_work(step_count * STEP_WORK)


class Trainer:
    """The features and the target of ``rows``, on the device that suits the work."""

    def __init__(
        self,
        rows: TrainingData,
        features: NetworkFeatures,
        executor: Executor,
        seed: int,
    ) -> None:
        target, self.features, self._seed = rows.target, features, seed
        # Predictions that sum to one are probabilities, for which there is a softmax.
        self.is_softmax = target.degrees_of_freedom < math.prod(target.prediction_shape)
        self.encoding = target.encode_least_squares(rows.y, rows.weight)
        row_count, feature_count = features.values.shape
        self._height = round_up(row_count, ROW_MULTIPLE)
        self._width = round_up(feature_count, FEATURE_MULTIPLE)
        weight = normalise_weight(self.encoding.weight, row_count)
        padding = (0, self._height - row_count)
        table = TrainingTable(
            np.pad(features.values, (padding, (0, self._width - feature_count))),
            np.pad(self.encoding.values, (padding, (0, 0))),
            np.pad(weight, padding),
        )
        self._table, self._executor = jax.tree.map(np.float32, table), executor

    def _make_fit(
        self,
        index: int,
        split: Split,
        is_used: np.ndarray,
        step_count: int,
        length: int,
    ) -> NetworkFit:
        """Return network ``index``, which takes ``SETTINGS`` in turn."""
        (train, test), setting = split, SETTINGS[index % len(SETTINGS)]
        scale = is_used * np.where(self.features.is_basis, setting.basis_scale, 1)
        mean = np.average(self._table.y[train], 0, self._table.weight[train])
        random = np.random.default_rng([self._seed, index])
        seed = random.integers(2**32, size=2, dtype=np.uint32)
        weights = make_initial_weights(
            np.pad(scale, (0, self._width - len(scale))),
            np.log(mean + 1 / len(train)) if self.is_softmax else mean,
            random,
        )
        return NetworkFit(
            np.resize(train, self._height).astype(np.int32),
            np.int32(len(train)),
            np.resize(test, length).astype(np.int32),
            weights,
            jax.tree.map(np.float32, setting),
            seed,
            np.int32(step_count),
        )

    def train(
        self, fits: Sequence[tuple[Split, np.ndarray]], step_counts: Sequence[int]
    ) -> tuple[Weights, np.ndarray]:
        """Train a network for each of ``step_counts``, on each split and feature mask.

        Every returned array has the leading axes (fits, step counts).
        """
        length = round_up(max(len(split[1]) for split, _ in fits), ROW_MULTIPLE)
        items = [
            self._make_fit(index, split, is_used, count, length)
            for split, is_used in fits
            for index, count in enumerate(step_counts)
        ]
        executor = select_executor(self._executor, len(fits) * sum(step_counts))
        output_values = len(CHECKPOINTS) * length * self._table.y.shape[1]
        results = executor.map(
            TrainNetwork(self.is_softmax),
            executor.put(self._table),
            jax.tree.map(lambda *values: np.stack(values), *items),
            bytes_each=max(
                8 * (length * self._width + output_values), LARGE_ITEM_BYTES
            ),
        )
        shape = len(fits), len(step_counts)
        return jax.tree.map(lambda v: v.reshape(*shape, *v.shape[1:]), results)
