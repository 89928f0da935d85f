"""The learned kernel. Each split updates its ARD weights once at each size.

The state has the fields of the latest ``ArdStep``, with a batch slot for each split and
a last one for all rows. ``masks`` are the subsets that it learnt on.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from hybjax.families.base import FitResults, ModelFamily, require_dense_table
from hybjax.families.decoding import get_decoder_params, store_decoder
from hybjax.families.kernel import fine_tuning, metric_learning, model, refit, ridge
from hybjax.families.kernel.batch import MAX_STEPS, KernelBatch, count_ard_work
from hybjax.families.kernel.features import (
    find_skewed_columns,
    make_kernel_features,
    make_kernel_preparation,
)
from hybjax.families.kernel.folds import KernelFolds, predict_test_rows
from hybjax.families.kernel.table import KernelArrays, KernelTask
from hybjax.families.messages import (
    FamilyTraits,
    Fidelity,
    FitBatch,
    FitResult,
    Importance,
    Proposal,
    RefitTask,
    Resources,
    SplitMasks,
    SplitValues,
    State,
    Trial,
    Tuning,
    TuningStep,
)
from hybjax.problem import Problem
from hybjax.space import Params

INITIAL_ALPHA = 0.1
LOW_FIDELITY_LANDMARKS = 384  # for a size that will not win, in a fifth of the time
MAX_REFITTED, REFITTED_ROWS = 8, 384  # groups and rows, for fits of a few milliseconds


@dataclass(frozen=True)
class KernelData:
    """A problem's kernel features. Each part is computed on first use."""

    problem: Problem
    resources: Resources

    @property
    def size_factor(self) -> int:
        return self.resources.preset.kernel_size_factor

    @cached_property
    def folds(self) -> KernelFolds:
        problem = self.problem
        prepared = make_kernel_preparation(problem.columns).prepare(
            problem.rows.X, problem.features.group_index >= 0
        )
        transformed = make_kernel_features(prepared, find_skewed_columns(prepared))
        splits, executor = problem.splits, self.resources.executor
        work = count_ard_work(splits, len(transformed.source), self.size_factor)
        return KernelFolds(
            problem,
            executor,
            transformed,
            len(splits),
            self.size_factor,
            other_work=work,
        )

    @cached_property
    def group_index(self) -> np.ndarray:
        """The feature group of each transformed feature."""
        return self.problem.features.group_index[self.folds.transformed.source]

    @cached_property
    def batch(self) -> KernelBatch:
        problem, folds = self.problem, self.folds
        strata = problem.target.get_strata(problem.rows.y)
        return KernelBatch(
            folds.table,
            folds.transformed,
            problem.splits,
            problem.seed,
            strata,
            self.size_factor,
        )


def _rescale_ard_weights(
    data: KernelData, state: State, factors: SplitValues
) -> np.ndarray:
    """Return the next ARD weights times ``factors``, rescaled for the lost variance.

    The factor is the square root of the one that would restore the scaled variance.
    """
    before, variance = state["next_ard_weights"], data.folds.transformed.variance
    after = before * factors[:, data.group_index]
    scaled_variance = after @ variance
    ratio = before @ variance / np.where(scaled_variance > 0, scaled_variance, np.inf)
    return after * np.sqrt(np.where(ratio > 0, ratio, 1))[:, None]


def _compute_task_error(arrays: KernelArrays, task: KernelTask) -> Any:
    return ridge.compute_leave_one_out_error(*task.gather_system(arrays))


def _compute_error_increases(data: KernelData, state: State) -> SplitValues:
    """Return each split's increase in leave-one-out error without each group."""
    tasks: dict[tuple[int, int | None], KernelTask] = {}  # by split and dropped group
    for index, ard_weights in enumerate(state["ard_weights"]):
        features = np.flatnonzero(ard_weights)
        scale, groups = np.sqrt(ard_weights[features]), data.group_index[features]
        rows, alpha = data.batch.trains[index][:REFITTED_ROWS], state["alpha"][index]
        for group in (None, *np.unique(groups).tolist()):
            kept_scale = scale * (groups != group)
            tasks[index, group] = KernelTask(features, kept_scale, alpha, rows)
    errors = data.folds.table.map(
        _compute_task_error,
        list(tasks.values()),
        min_batch_size=(MAX_REFITTED + 1) * len(state["masks"]),
        work=len(tasks) * REFITTED_ROWS**3,
    )
    by_task, increases = dict(zip(tasks, errors, strict=True)), 0.0 * state["masks"]
    for (index, group), error in by_task.items():
        if group is not None:
            increases[index, group] = error - by_task[index, None]
    return increases


def _make_result(
    folds: KernelFolds, state: State, outputs: Sequence[np.ndarray]
) -> FitResult:
    if not all(np.isfinite(values).all() for values in outputs):
        failed = np.full(len(folds.splits), np.nan)
        return FitResult(scores=failed, error="the kernel matrix is not finite")
    predictions, decoder = folds.decode_outputs(outputs)
    return FitResult(predictions, {**state, **store_decoder(decoder)})


def _fit_candidates(data: KernelData, batch: FitBatch) -> FitResults:
    """Fit every split of every candidate, from the ARD weights of the warm start."""
    folds, start = data.folds, batch.warm_start
    assert start is not None
    has_failed, states = not np.isfinite(start["prediction"]).all(), {}
    for index, params in enumerate(batch.params):
        masks = np.broadcast_to(batch.masks[index], start["masks"][:-1].shape)
        state, is_learnt = start, (masks == start["masks"][:-1]).all()
        if has_failed:
            yield {index: _make_result(folds, start, start["prediction"])}
        elif is_learnt and not params and data.batch.fits_whole_folds:
            yield {index: _make_result(folds, start, start["prediction"][:-1])}
        else:
            if not is_learnt:  # a swarm's subset, near those that were learnt on
                is_active = np.vstack([masks, masks[:1]])[:, data.group_index]
                state = fine_tuning.move_to_subsets(folds, start, is_active)
            states[index] = fine_tuning.apply_params(folds, state, params)
    is_low = batch.fidelity is Fidelity.LOW
    landmark_count = LOW_FIDELITY_LANDMARKS if is_low else None
    tasks = [fine_tuning.make_tasks(folds, s, landmark_count) for s in states.values()]
    for index, outputs in zip(states, folds.iter_outputs(tasks), strict=True):
        yield {index: _make_result(folds, states[index], outputs)}


def prepare_executables(data: KernelData) -> None:
    """Start to compile all that follows the ARD steps, each on a thread of its own."""
    folds, ard_weights = data.folds, np.ones(1)
    tasks = [folds.make_task(i, ard_weights, 0.0) for i in range(len(folds.splits))]
    folds.table.prepare(predict_test_rows, tasks)
    metric_learning.prepare_steps(folds.table, tasks)
    refit.prepare_refits(data.problem, folds.table, tasks, data.size_factor)


@dataclass(frozen=True)
class KernelFamily(ModelFamily[KernelData]):
    name = "kernel"

    def check_support(self, problem: Problem) -> None:
        require_dense_table(problem, "kernel")

    def prepare_data(self, problem: Problem, resources: Resources) -> KernelData:
        return KernelData(problem, resources)

    def get_traits(self, data: KernelData) -> FamilyTraits:
        executor = data.folds.table.executor
        if executor.batched:
            return FamilyTraits("jax", platform=executor.platform)
        reason = "on a CPU the kernel runs in NumPy, with nothing to compile"
        return FamilyTraits("mixed", reason, executor.platform)

    def expect_elimination(self, data: KernelData) -> None:
        _ = data.batch
        # For the user's estimator, the kernel only ranks the columns.
        if data.problem.model is None and data.folds.table.executor.platform != "cpu":
            prepare_executables(data)

    def adapt_state(
        self,
        data: KernelData,
        state: State | None,
        masks: SplitMasks,
        importance_ratio: SplitValues,
    ) -> State:
        transformed, is_active = data.folds.transformed, masks[:, data.group_index]
        if state is None:
            ard_weights = transformed.make_initial_ard_weights(is_active)
            alpha, first = np.full(len(masks), INITIAL_ALPHA), MAX_STEPS - 1
            step = data.batch.warm_up(ard_weights, alpha, first)
            ard_weights, alpha = step.next_ard_weights, step.next_alpha
        else:
            alpha, first = state["next_alpha"], int(state["step_count"])
            if (masks <= state["masks"]).all():
                factors = masks * importance_ratio
                ard_weights = _rescale_ard_weights(data, state, factors)
            else:  # a subset of another family's path
                ard_weights = transformed.move_ard_weights(
                    state["next_ard_weights"], is_active
                )
        step = data.batch.step(ard_weights, alpha, first, 1)
        return step._asdict() | {"masks": masks, "step_count": np.array(first + 1)}

    def propose_params(self, data: KernelData, step: TuningStep) -> Tuning:
        return (yield Proposal([{}]))

    def fine_tune(self, data: KernelData, step: TuningStep, best: Trial) -> Tuning:
        return fine_tuning.fine_tune(best)

    def fit_batch(self, data: KernelData, batch: FitBatch) -> FitResults:
        if batch.fidelity is Fidelity.FIXED:
            return refit.fit_recorded(data.problem, data.resources.executor, batch)
        return _fit_candidates(data, batch)

    def compute_importance(
        self, data: KernelData, batch: FitBatch, drop_count: int
    ) -> Importance:
        """Return importances from the ARD weights or, near a constraint, from refits.

        An ARD weight measures how fast the target varies along a column, not by how
        much. That separates useless from useful columns, but does not rank the useful
        ones.
        """
        state, mask = batch.warm_start, batch.masks[-1, 0]
        assert state is not None
        if mask.sum() <= MAX_REFITTED and not data.problem.features.allows(mask):
            return Importance(_compute_error_increases(data, state), is_shared=False)
        by_group = [
            np.bincount(data.group_index, v, len(mask)) for v in state["importance"]
        ]
        return Importance(np.array(by_group))

    def get_final_params(self, data: KernelData, trial: Trial) -> Params:
        state, names = trial.state, data.problem.columns.names
        assert state is not None
        params = model.to_params(
            data.folds.transformed, names, state["ard_weights"][-1], state["alpha"][-1]
        )
        params["mixing_steps"] = int(state.get("metric_steps", 0))
        if data.size_factor > 1:
            params[refit.SIZE_FACTOR] = data.size_factor
        return params | get_decoder_params(state)

    def refit_estimator(self, task: RefitTask) -> Pipeline:
        return refit.refit_kernel(task)
