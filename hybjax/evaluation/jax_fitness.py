"""The JAX back end: an engine for each family, and scikit-learn for what they fail."""

from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property

import numpy as np
from sklearn.base import clone

from hybjax.evaluation.engine import Engine
from hybjax.evaluation.executors import Executor
from hybjax.evaluation.executors.base import take_items
from hybjax.evaluation.fallback.backend import SklearnFitness
from hybjax.evaluation.fitness import (
    CandidateIndices,
    Fitness,
    FoldIndices,
    Masks,
    Scores,
)
from hybjax.evaluation.importance import RankedCandidates
from hybjax.evaluation.scoring import (
    CandidateBatch,
    CandidateResult,
    convert_masks_to_index,
)
from hybjax.evaluation.task import CrossValidationTask
from hybjax.metrics import Metric
from hybjax.models import Family, FamilyReader, refit_settings
from hybjax.space import Params

# Backward elimination with tuning costs about this many fits of all the columns.
ELIMINATION_FITS = 20
# A batch with less than a hundredth of ``MIN_ACCELERATOR_WORK`` takes a CPU about as
# long as one call to the accelerator does, however many such batches follow.
MAX_COUNTED_BATCHES = 100


class JaxFitness(Fitness):
    """Scores ``task`` by ``metric``, with an ``Engine`` for each of ``families``."""

    backend = "jax"

    def __init__(
        self,
        task: CrossValidationTask,
        metric: Metric,
        families: Iterable[Family],
        executor: Executor,
        may_run_eagerly: bool = False,
    ) -> None:
        super().__init__(task)
        self._may_run_eagerly = may_run_eagerly
        self.metric, self._accelerator = metric, executor
        self._reader = FamilyReader(task.estimator)
        self._families = list(families)
        self.has_importance = all(family.has_saliency for family in self._families)
        self._create_engines(executor.select_for_work(0))
        self._select_executor(np.array([task.X.shape[1]]), all_folds=False, n_batches=1)
        for engine in self._engines.values():
            engine.check_memory()

    def _create_engines(self, executor: Executor) -> None:
        self.executor = executor
        self.platform, self.batched = executor.platform, executor.batched
        self._engines = {
            family: Engine(
                self.task, family, self.metric, executor, self._may_run_eagerly
            )
            for family in self._families
        }

    def _select_executor(
        self, n_selected: np.ndarray, all_folds: bool, n_batches: int
    ) -> None:
        """Move permanently to the accelerator, if this work is large enough."""
        if self.executor is self._accelerator:
            return
        engines = self._engines.values()
        work = max(engine.count_work(n_selected, all_folds) for engine in engines)
        work *= min(n_batches, MAX_COUNTED_BATCHES)
        if self._accelerator.select_for_work(work) is self._accelerator:
            self._create_engines(self._accelerator)

    def prepare(self, params: Params) -> None:
        all_columns = np.array([self.task.X.shape[1]])
        self._select_executor(all_columns, all_folds=True, n_batches=ELIMINATION_FITS)
        family, hypers = self._reader(params)
        self._engines[family].prepare_reference(len(hypers))

    def expect(self, masks: Masks, all_folds: bool, n_batches: int) -> None:
        n_selected = masks[:, self.task.group_index].sum(1)
        self._select_executor(n_selected, all_folds, n_batches)
        for engine in self._engines.values():
            engine.expect(n_selected, all_folds, n_batches)

    def _run(
        self,
        masks: Masks,
        params: Sequence[Params],
        folds: FoldIndices | None,
        batch_type: type[CandidateBatch] = CandidateBatch,
    ) -> Generator[
        tuple[CandidateIndices, Engine, CandidateBatch, CandidateResult], None, None
    ]:
        for family, engine in self._engines.items():
            rows = np.arange(len(params))
            if len(self._engines) > 1:
                rows = np.flatnonzero([self._reader(p)[0] == family for p in params])
            if not len(rows):
                continue
            hypers = [
                self._reader.read_hypers(family, params[i]) for i in rows.tolist()
            ]
            batch = batch_type(
                convert_masks_to_index(
                    masks[rows][:, self.task.group_index], engine.shape.n_columns
                ),
                np.array(hypers, float),
                None if folds is None else folds[rows].astype(int),
            )
            with closing(engine.run(batch)) as parts:
                for part, result in parts:
                    yield rows[part], engine, take_items(batch, part), result

    @cached_property
    def _fallback(self) -> SklearnFitness:
        """The back end for failed fits. Its SVD solves ill-conditioned systems."""
        task = self.task
        settings = refit_settings(task.estimator, task.X, self.metric.n_classes)
        estimator = clone(task.estimator).set_params(**settings)
        X = np.asarray(task.X, float)
        return SklearnFitness(replace(task, estimator=estimator, X=X), n_jobs=1)

    def iter_scores(
        self, masks: Masks, params: Sequence[Params], folds: FoldIndices | None
    ) -> Generator[tuple[CandidateIndices, Scores], None, None]:
        failed: list[int] = []
        with closing(self._run(masks, params, folds)) as parts:
            for rows, _, _, result in parts:
                is_solved = ~np.isnan(result.scores).any(1)
                failed.extend(rows[~is_solved])
                complexity = result.complexity[is_solved].mean(1)
                yield rows[is_solved], Scores(result.scores[is_solved], complexity)
        if not failed:
            return
        rows = np.sort(failed)
        settings = [params[row] for row in rows.tolist()]
        fallback_parts = self._fallback.iter_scores(
            masks[rows], settings, take_items(folds, rows)
        )
        with closing(fallback_parts):
            for part, scores in fallback_parts:
                self.error = self._fallback.error
                yield rows[part], scores

    def iter_importance(
        self, masks: Masks, params: Sequence[Params], folds: FoldIndices
    ) -> Generator[tuple[CandidateIndices, np.ndarray], None, None]:
        def sum_by_group(item: tuple[Engine, CandidateBatch, np.ndarray]) -> np.ndarray:
            engine, candidate, prediction = item
            importance = engine.compute_importance(candidate, prediction)
            groups = self.task.group_index[candidate.index[: len(importance)]]
            return np.bincount(groups, importance, masks.shape[1])

        self.expect(masks, all_folds=False, n_batches=1)
        with closing(self._run(masks, params, folds, RankedCandidates)) as parts:
            for rows, engine, batch, result in parts:
                items = [
                    (engine, take_items(batch, row), prediction)
                    for row, prediction in enumerate(result.prediction)
                ]
                yield rows, np.array(self.executor.each(sum_by_group, items))
