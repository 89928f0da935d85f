"""The network family: the mean of one network for each of a few settings.

Averaging differently regularised networks does better than choosing among them, so the
only tuned parameters are their step counts.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import methodcaller
from typing import Any

import numpy as np
from scipy.special import log_softmax, softmax
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from hybjax.data.column_types import compose_functions
from hybjax.data.splits import Split
from hybjax.evaluation.executors.base import take_items
from hybjax.families.base import FitResults, ModelFamily, require_dense_table
from hybjax.families.decoding import get_decoder_params, store_decoder
from hybjax.families.messages import (
    FamilyTraits,
    Fidelity,
    FitBatch,
    FitResult,
    Proposal,
    RefitTask,
    Resources,
    Trial,
    Tuning,
    TuningStep,
)
from hybjax.families.network import export
from hybjax.families.network.features import (
    MAX_EXPANDED_COLUMNS,
    make_network_features,
)
from hybjax.families.network.trainer import SETTINGS, Trainer, select_executor
from hybjax.families.network.training import (
    BATCH_ROWS,
    CHECKPOINTS,
)
from hybjax.problem import Problem
from hybjax.space import Params

MAX_EPOCHS, MIN_STEPS = 100, 800  # beyond both, a network has long been overfitting
MAX_STEPS = int(CHECKPOINTS[-1]) // 2  # the final model has more rows, and takes more
LOW_FIDELITY_FRACTION = 0.25  # of the steps
FINAL_SEEDS = 2  # networks of each setting in the final model
STEP_EXPONENT = 0.5  # the best step count grows about as this power of the rows


@dataclass(frozen=True)
class NetworkData:
    problem: Problem
    resources: Resources


def _count_steps(problem: Problem) -> float:
    """Return the most steps that a split's network takes."""
    count = max(MAX_EPOCHS * problem.train_count / BATCH_ROWS, MIN_STEPS)
    return min(count, MAX_STEPS)


def _scale_step_counts(step_counts: Sequence[int], row_ratio: float) -> list[int]:
    """Return the step counts for ``row_ratio`` times as many rows."""
    return [round(count * row_ratio**STEP_EXPONENT) for count in map(int, step_counts)]


def _select_checkpoints(
    trainer: Trainer, splits: Sequence[Split], outputs: np.ndarray
) -> np.ndarray:
    """Return each setting's checkpoint of least test loss, summed over ``splits``.

    ``outputs`` has shape (splits, settings, checkpoints, rows, outputs).
    """
    losses, encoding = np.zeros(outputs.shape[1:3]), trainer.encoding
    for (_, test), values in zip(splits, outputs, strict=True):
        raw, y = values[:, :, : len(test)], encoding.values[test]
        terms = -y * log_softmax(raw, -1) if trainer.is_softmax else (raw - y) ** 2
        losses += terms.sum(-1) @ encoding.weight[test]
    return np.nan_to_num(losses, nan=np.inf).argmin(1)


def _summarize_candidate(
    trainer: Trainer,
    splits: Sequence[Split],
    outputs: np.ndarray,
    step_counts: Sequence[int],
    is_fixed: bool,
) -> FitResult:
    stops = (
        np.full(len(SETTINGS), -1)
        if is_fixed
        else _select_checkpoints(trainer, splits, outputs)
    )
    means = outputs[:, np.arange(len(SETTINGS)), stops].mean(1, dtype=float)
    fitted = [
        values[: len(test)] for values, (_, test) in zip(means, splits, strict=True)
    ]
    state = {"step_counts": np.minimum(CHECKPOINTS[stops], step_counts)}
    if trainer.is_softmax:
        return FitResult([softmax(values, axis=1) for values in fitted], state)
    predictions, decoder = trainer.encoding.decode_splits(splits, fitted)
    return FitResult(predictions, state | store_decoder(decoder))


@dataclass(frozen=True)
class NetworkFamily(ModelFamily[NetworkData]):
    """The learned kernel ranks its columns."""

    name = "network"

    def check_support(self, problem: Problem) -> None:
        require_dense_table(problem, "network")

    def prepare_data(self, problem: Problem, resources: Resources) -> NetworkData:
        return NetworkData(problem, resources)

    def get_traits(self, data: NetworkData) -> FamilyTraits:
        fit_count = len(data.problem.splits) * len(SETTINGS)
        step_count = fit_count * int(_count_steps(data.problem))
        executor = select_executor(data.resources.executor, step_count)
        return FamilyTraits("jax", platform=executor.platform, has_importance=False)

    def propose_params(self, data: NetworkData, step: TuningStep) -> Tuning:
        count = _count_steps(data.problem)
        if step.fidelity is Fidelity.LOW:
            count *= LOW_FIDELITY_FRACTION
        column_count = int(step.problem.features.count(step.masks[-1]))
        params = {
            "step_counts": [int(count)] * len(SETTINGS),
            "expand": column_count <= MAX_EXPANDED_COLUMNS,
        }
        return (yield Proposal([params]))

    def fit_batch(self, data: NetworkData, batch: FitBatch) -> FitResults:
        """All candidates have the same parameters, and are trained together."""
        problem, params, splits = data.problem, batch.params[0], data.problem.splits
        support = problem.features.support(batch.masks.any((0, 1)))
        features = make_network_features(
            problem.rows.X, problem.columns, support, expand=params["expand"]
        )
        trainer = Trainer(problem.rows, features, data.resources.executor, problem.seed)
        groups, indices = (
            problem.features.group_index[features.source],
            range(len(batch.params)),
        )
        fits = [
            (splits[split_index], mask[groups])
            for index in indices
            for split_index, mask in batch.list_fits(index, len(splits))
        ]
        is_fixed, step_counts = batch.fidelity is Fidelity.FIXED, params["step_counts"]
        if is_fixed:
            step_counts = _scale_step_counts(step_counts, 1 / data.problem.row_ratio)
        outputs = np.split(trainer.train(fits, step_counts)[1], len(indices))
        yield {
            index: _summarize_candidate(
                trainer, splits, outputs[index], step_counts, is_fixed
            )
            for index in indices
        }

    def get_final_params(self, data: NetworkData, trial: Trial) -> Params:
        assert trial.state is not None
        step_counts = _scale_step_counts(
            trial.state["step_counts"], data.problem.row_ratio
        )
        return (
            trial.params
            | {"step_counts": step_counts}
            | get_decoder_params(trial.state)
        )

    def refit_estimator(self, task: RefitTask) -> Pipeline:
        rows, params = task.rows, task.params
        features = make_network_features(
            rows.X, task.columns, task.support, expand=params["expand"]
        )
        trainer = Trainer(rows, features, task.resources.executor, task.seed)
        all_rows, count = np.arange(len(rows.y)), len(features.source)
        step_counts = list(params["step_counts"]) * FINAL_SEEDS
        weights, _ = trainer.train(
            [((all_rows, all_rows[:1]), np.ones(count, bool))], step_counts
        )
        networks = [take_items(weights, (0, k)) for k in range(len(step_counts))]
        if trainer.is_softmax:
            model: Any = export.make_classifier(
                networks, count, np.asarray(rows.target.classes)
            )
            return Pipeline([*features.steps, ("model", model)])
        encoding, output_count = trainer.encoding, trainer.encoding.values.shape[1]
        predict = export.make_regressor(networks, count).predict
        network = FunctionTransformer(
            compose_functions(predict, methodcaller("reshape", -1, output_count))
        )
        model = encoding.make_linear_model(
            np.eye(output_count), np.zeros(output_count), params
        )
        return Pipeline([*features.steps, ("network", network), ("model", model)])
