"""Any scikit-learn estimator as a family, fitted by JAX where it has a solver."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from sklearn.pipeline import Pipeline

from hybjax.data.columns import ColumnMetadata, take_rows
from hybjax.evaluation.dispatch import make_fitness
from hybjax.evaluation.fallback.backend import limit_blas_threads
from hybjax.evaluation.fallback.fitting import CandidateModel
from hybjax.evaluation.fitness import Fitness
from hybjax.evaluation.task import CrossValidationTask
from hybjax.families import pattern_search
from hybjax.families.base import FitResults, ModelFamily
from hybjax.families.messages import (
    FamilyTraits,
    Fidelity,
    FitBatch,
    FitResult,
    Importance,
    RefitTask,
    Resources,
    Tuning,
    TuningStep,
)
from hybjax.models.spaces import make_space
from hybjax.problem import Problem
from hybjax.problem.model import ModelSpec, fit_pipeline
from hybjax.space import Params, Space
from hybjax.targets import Target
from hybjax.warning_filters import suppress_warnings

# An rbf kernel's gamma times the column count: from a cold start, and afterwards.
FIRST_WIDTHS, LATER_WIDTHS = [1, 0.3, 0.03, 0.003], [0.4]
RERANK_FRACTION = 0.6  # a ranking costs a fit of every split, and changes slowly


def make_model_space(problem: Problem, model: ModelSpec) -> Space:
    """Return the hyperparameter space of ``model``, for its smallest training set."""
    row_count = min(len(train) for train, _ in problem.splits)
    if model.held_out_fraction:
        row_count = max(int(row_count * (1 - model.held_out_fraction)) - 1, 1)
    weight = problem.rows.weight
    return make_space(model.estimator, model.distributions, row_count, weight)


@dataclass(frozen=True)
class EstimatorData:
    """A problem as ``model`` receives it. Each part is computed on first use."""

    problem: Problem
    model: ModelSpec
    resources: Resources

    @cached_property
    def task(self) -> CrossValidationTask:
        model, rows = self.model, self.problem.rows
        group_index = self.problem.features.group_index
        prepared = model.preparation.prepare(rows.X, group_index >= 0, rows.fit_params)
        return CrossValidationTask(
            estimator=model.estimator,
            X=prepared.X,
            y=rows.y,
            splits=self.problem.splits,
            scoring=self.problem.scoring,
            group_index=group_index[prepared.sources],
            weight=rows.weight,
            standardise=model.preparation.scale_target,
            complexity=model.complexity,
            layout=prepared.layout,
            fit_params=prepared.fit_params,
        )

    @cached_property
    def space(self) -> Space:
        return make_model_space(self.problem, self.model)

    def make_fitness(
        self, task: CrossValidationTask, settings: Space | Sequence[Params]
    ) -> Fitness:
        executor, backend, n_jobs, _ = self.resources
        return make_fitness(
            task, settings, backend, n_jobs, executor, may_run_eagerly=True
        )

    @cached_property
    def fitness(self) -> Fitness:
        return self.make_fitness(self.task, self.space)

    @cached_property
    def ranking_fitness(self) -> Fitness:
        """The same, with a last split that trains on all rows."""
        rows = self.problem.splitter.rows
        splits = [*self.problem.splits, (rows, rows[:1])]
        return self.make_fitness(replace(self.task, splits=splits), self.space)


def _predict_held_out(data: EstimatorData, batch: FitBatch, index: int) -> FitResult:
    task, predictions = data.task, []
    with suppress_warnings(), limit_blas_threads(task.estimator, task.X):
        for split_index, mask in batch.list_fits(index, len(task.splits)):
            train, test = task.splits[split_index]
            candidate = CandidateModel(
                task, mask[task.group_index], batch.params[index]
            )
            model, X = candidate.fit(train), take_rows(candidate.X, test)
            predictions.append(data.problem.target.predict_rows(model, X))
    return FitResult(predictions)


@dataclass(frozen=True)
class EstimatorFamily(ModelFamily[EstimatorData]):
    """The family of ``model``. ``backend`` is the one that scored it, once known."""

    model: ModelSpec | None = None
    backend: str | None = None

    name: str | None = None
    is_stateless = True

    def make_model(
        self, target: Target, columns: ColumnMetadata, seed: int
    ) -> ModelSpec:
        """Return the estimator and its preparation, for a table of ``columns``."""
        assert self.model is not None
        preparation = replace(self.model.preparation, columns=columns)
        return self.model._replace(preparation=preparation)

    def prepare_data(self, problem: Problem, resources: Resources) -> EstimatorData:
        if self.backend is not None:  # a later problem may have no JAX scorer
            backend = "auto" if self.backend == "jax" else self.backend
            resources = resources._replace(backend=backend)
        model = self.make_model(problem.target, problem.columns, problem.seed)
        return EstimatorData(problem, model, resources)

    def get_traits(self, data: EstimatorData) -> FamilyTraits:
        fitness = data.fitness
        return FamilyTraits(
            fitness.backend,
            fitness.reason,
            fitness.platform,
            fitness.has_importance,
            rerank_fraction=RERANK_FRACTION,
        )

    def make_space(self, data: EstimatorData) -> Space:
        return data.space

    def specialize(self, data: EstimatorData) -> Self:
        return replace(self, backend=data.fitness.backend)

    def expect_elimination(self, data: EstimatorData) -> None:
        data.fitness.prepare(data.space.decode_params(0 * data.space.sizes))

    def expect_batches(self, data: EstimatorData, batch: FitBatch, count: int) -> None:
        data.fitness.expect(batch.masks[:, 0], batch.split_indices is None, count)

    def fit_batch(self, data: EstimatorData, batch: FitBatch) -> FitResults:
        if batch.needs_predictions:
            for index in range(len(batch.params)):
                yield {index: _predict_held_out(data, batch, index)}
            return
        is_fixed = batch.fidelity is Fidelity.FIXED
        fitness = (
            data.make_fitness(data.task, batch.params) if is_fixed else data.fitness
        )
        candidates = batch.masks[:, 0], batch.params, batch.split_indices
        with closing(fitness.iter_scores(*candidates)) as parts:
            for indices, (by_fold, complexity) in parts:
                yield {
                    index: FitResult(None, None, scores, value, fitness.error)
                    for index, scores, value in zip(
                        indices.tolist(), by_fold, complexity.tolist(), strict=True
                    )
                }

    def compute_importance(
        self, data: EstimatorData, batch: FitBatch, drop_count: int
    ) -> Importance:
        assert batch.split_indices is not None
        fitness, masks = data.ranking_fitness, batch.masks[:, 0]
        values = np.full(masks.shape, np.nan)
        for indices, part in fitness.iter_importance(
            masks, batch.params, batch.split_indices
        ):
            values[indices] = part
        return Importance(values, error=fitness.error)

    def list_start_points(self, data: EstimatorData, step: TuningStep) -> np.ndarray:
        start = super().list_start_points(data, step)
        column_count = int(step.masks[-1][data.task.group_index].sum())
        widths = LATER_WIDTHS if step.history else FIRST_WIDTHS
        others = pattern_search.list_kernel_widths(
            step.space, start[0], column_count, widths
        )
        return np.vstack([start, others])

    def propose_params(self, data: EstimatorData, step: TuningStep) -> Tuning:
        start, space = self.list_start_points(data, step), step.space
        if data.fitness.batched and len(space.dimensions) == 1:
            # One host synchronization, whose scores the pattern search finds cached.
            rounds = pattern_search.count_rounds(step)
            reachable = pattern_search.list_reachable(space, start, rounds)
            yield pattern_search.make_proposal(space, reachable)
        return (yield from pattern_search.tune_step(step, start))

    def refit_estimator(self, task: RefitTask) -> Pipeline:
        model = self.make_model(task.rows.target, task.columns, task.seed)
        return fit_pipeline(
            model.estimator,
            model.preparation,
            task.support,
            task.params,
            task.rows,
            converge=self.backend == "jax",
        )
