"""The one route from a search to a family, which scores fits and logs failures."""

import zlib
from collections.abc import Sequence
from contextlib import closing
from functools import cached_property
from typing import Any

import joblib
import numpy as np

from hybjax.data.constraints import Masks
from hybjax.data.splits import Split
from hybjax.evaluation.fitness import Scores
from hybjax.families import (
    FamilyTraits,
    Fidelity,
    FitBatch,
    FitResult,
    Importance,
    ModelFamily,
    Proposal,
    State,
    Trial,
)
from hybjax.families.estimator import EstimatorFamily
from hybjax.families.messages import SplitMasks, SplitValues
from hybjax.problem import Problem
from hybjax.search.runtime.context import FailureLog, SearchContext
from hybjax.search.runtime.front import Front, FrontEntry, SpaceFront
from hybjax.search.runtime.packing import (
    add_prefix,
    select_prefix,
)
from hybjax.search.runtime.results import (
    Arrays,
    Parts,
    ResultCache,
    ValueIndices,
    describe_state,
)
from hybjax.space import Params, Space

STATE, PREDICTION = "state ", "prediction "  # prefixes of the arrays of one result


class Evaluator:
    """Fits and scores the candidates of ``family`` on the splits of ``problem``.

    Parameters
    ----------
    problem : Problem
    context : SearchContext
    family : ModelFamily, optional
        By default that of the user's estimator, ``problem.model``.
    name : str
        Tells these splits from the family's others in the score cache.
    """

    def __init__(
        self,
        problem: Problem,
        context: SearchContext,
        family: ModelFamily | None = None,
        name: str = "folds",
    ) -> None:
        self.problem, self.context = problem, context
        self.family = family = family or EstimatorFamily(problem.model)
        self.data = family.prepare_data(problem, context.resources)
        self.failures = context.failures.setdefault(family.name, FailureLog())
        label, self._name = problem.label + (family.name or ""), name
        self._key = np.array([zlib.crc32(label.encode()), problem.seed], np.uint32)
        is_external = not type(family).__module__.startswith("hybjax.")
        self._cache = ResultCache(context.monitor, label, is_external=is_external)

    @cached_property
    def space(self) -> Space:
        return self.family.make_space(self.data)

    @property
    def traits(self) -> FamilyTraits:
        return self.family.get_traits(self.data)

    @cached_property
    def fitted_family(self) -> ModelFamily:
        """The family that refits what this evaluator has scored."""
        return self.family.specialize(self.data)

    def with_splits(self, name: str, splits: Sequence[Split]) -> "Evaluator":
        """Return an evaluator of the same space on ``splits``, cached as ``name``."""
        other = Evaluator(
            self.problem.with_splits(splits), self.context, self.family, name
        )
        other.space = self.space
        return other

    def make_front(self, *, keep_log: bool = True) -> SpaceFront:
        features, family = self.problem.features, self.fitted_family
        return SpaceFront(features, self.space, family, keep_log=keep_log)

    def get_best(self, front: Front) -> FrontEntry:
        """Return the best entry of ``front``. If it has none, raise the cause."""
        if front.best is None:
            self.context.report_failures(fatal=True)
        assert front.best is not None
        return front.best

    def _score_result(
        self, batch: FitBatch, index: int, result: FitResult
    ) -> np.ndarray:
        """Return the scores of ``result``, and record the cause of a failure."""
        scores, error, problem = result.scores, result.error, self.problem
        if scores is None:
            assert result.predictions is not None
            fits = batch.list_fits(index, len(problem.splits))
            scores = np.full(len(fits), np.nan)
            for row, predicted in enumerate(result.predictions):
                test = problem.splits[fits[row][0]][1]
                try:
                    scores[row] = problem.score_predictions(test, np.asarray(predicted))
                except ValueError as cause:  # as a deviance does for a negative value
                    error = str(cause)
        self.failures.error = self.failures.error or error
        return scores

    def _count_scores(self, scores: np.ndarray) -> None:
        failed_count = len(scores) - int(np.isfinite(scores).all(1).sum())
        self.failures.scored_count += len(scores)
        self.failures.failed_count += failed_count
        self._cache.has_score |= failed_count < len(scores)

    def score_candidates(
        self,
        masks: Masks,
        value_indices: ValueIndices,
        split_indices: np.ndarray | None = None,
        *,
        finish: bool = False,
        batch_count: int = 1,
        start: Trial | None = None,
    ) -> Scores:
        """Return each candidate's scores, which are NaN if it failed or was skipped.

        Parameters
        ----------
        masks : array of shape (candidates, groups)
        value_indices : array of shape (candidates, params)
        split_indices : array of shape (candidates,), optional
            Gives each candidate one split, in place of all.
        finish : bool
            Score all candidates, even if the search has been told to stop.
        batch_count : int
            How many such calls may follow, which decides what is worth compiling.
        start : Trial, optional
            Gives the warm start, and the parameters that are not in the space.
        """
        base, state = ({}, None) if start is None else (start.params, start.state)
        batch = FitBatch(masks[:, None], [base], self._key, split_indices, state)
        name = self._name if state is None else describe_state(state).hex()

        def compute(batch: FitBatch) -> Parts:
            with closing(self.family.fit_batch(self.data, batch)) as parts:
                for part in parts:
                    yield {
                        i: np.append(self._score_result(batch, i, r), r.complexity)
                        for i, r in part.items()
                    }

        # Cached candidates count too, so that a resumed run takes the same solvers.
        self.family.expect_batches(self.data, batch, batch_count)
        vectors = self._cache.look_up_vectors(
            name, "score", self.space, batch, value_indices, compute, finish
        )
        count = len(self.problem.splits) if split_indices is None else 1
        values = _stack(vectors, count + 1)
        self._count_scores(values[[vector is not None for vector in vectors], :-1])
        return Scores(values[:, :-1], values[:, -1])

    def _score_splits_separately(
        self, masks: SplitMasks, value_indices: ValueIndices, finish: bool
    ) -> np.ndarray:
        count = len(value_indices)
        if (masks == masks[0]).all():  # equal subsets can share work
            same = np.tile(masks[0], (count, 1))
            return self.score_candidates(same, value_indices, finish=finish).by_fold
        own = np.tile(np.arange(len(masks)), count)
        settings = np.repeat(value_indices, len(masks), axis=0)
        scores = self.score_candidates(masks[own], settings, own, finish=finish)
        return scores.by_fold.reshape(count, len(masks))

    def _fit_with_state(self, batch: FitBatch, finish: bool) -> Arrays | None:
        if not finish and self.context.monitor.should_stop():
            return None
        arrays: dict[str, Any] = {}
        for part in self.family.fit_batch(self.data, batch):
            for index, result in part.items():
                by_split = {str(k): p for k, p in enumerate(result.predictions or ())}
                named = add_prefix(STATE, result.state) | add_prefix(
                    PREDICTION, by_split
                )
                named["scores"] = self._score_result(batch, index, result)
                arrays |= add_prefix(f"{index} ", named)
        return dict(sorted(arrays.items()))

    def run_trials(
        self, masks: SplitMasks, proposal: Proposal, fidelity: Fidelity, *, finish: bool
    ) -> list[Trial]:
        """Return a trial for each proposed setting. ``masks`` has a row by split."""
        params, value_indices, warm_start = proposal
        rows = [None] * len(params) if value_indices is None else value_indices
        trials = [
            Trial(settings, np.full(len(masks), np.nan), fidelity, row)
            for settings, row in zip(params, rows, strict=True)
        ]
        if self.family.is_stateless and value_indices is not None:
            scores = self._score_splits_separately(masks, value_indices, finish)
            return [t._replace(scores=s) for t, s in zip(trials, scores, strict=True)]
        repeated = np.broadcast_to(masks, (len(params), *masks.shape))
        batch = FitBatch(repeated, params, self._key, None, warm_start, fidelity, True)
        arrays = self._cache.get_or_compute_arrays(
            f"{self._name} fit", batch, lambda: self._fit_with_state(batch, finish)
        )
        if arrays is None:
            return trials
        for index, trial in enumerate(trials):
            named = select_prefix(f"{index} ", arrays)
            by_split = select_prefix(PREDICTION, named)
            predictions = [np.asarray(by_split[str(k)]) for k in range(len(by_split))]
            trials[index] = trial._replace(
                scores=named["scores"],
                predictions=predictions or None,
                state=select_prefix(STATE, named) or None,
            )
        self._count_scores(np.array([trial.scores for trial in trials]))
        return trials

    def fit_fixed(
        self, masks: np.ndarray, params: Params, *, needs_predictions: bool = False
    ) -> list[FitResult]:
        """Fit each of ``masks`` at a finished search's ``params``, with no cache.

        ``masks`` has shape (candidates, splits or 1, groups). Every result has scores.
        """
        batch = FitBatch(masks, [params] * len(masks), self._key)._replace(
            fidelity=Fidelity.FIXED, needs_predictions=needs_predictions
        )
        results = {
            index: result._replace(scores=self._score_result(batch, index, result))
            for part in self.family.fit_batch(self.data, batch)
            for index, result in part.items()
        }
        return [results[index] for index in range(len(masks))]

    def adapt_state(
        self, state: State | None, masks: SplitMasks, importance_ratio: SplitValues
    ) -> State | None:
        """Return the family's warm start for ``masks``, after ``state``."""
        if self.family.is_stateless:
            return None
        request = FitBatch(masks, [{"ratio": importance_ratio}], self._key, None, state)

        def compute() -> Arrays:
            adapted = self.family.adapt_state(self.data, state, masks, importance_ratio)
            return adapted or {}

        return self._cache.get_or_compute_arrays("state", request, compute) or None

    def _rank_splits_separately(
        self, batch: FitBatch, value_indices: np.ndarray, drop_count: int, finish: bool
    ) -> Importance:
        is_jax = self.traits.backend == "jax"
        n_jobs = self.context.resources.n_jobs

        def compute(batch: FitBatch) -> Parts:
            count = len(batch.params)
            size = count if is_jax else joblib.effective_n_jobs(n_jobs)
            for start in range(0, count, size):
                rows = list(range(start, min(start + size, count)))
                result = self.family.compute_importance(
                    self.data, batch.take(rows), drop_count
                )
                assert result is not None
                self.failures.error = self.failures.error or result.error
                yield dict(zip(rows, result.values, strict=True))

        settings = np.tile(value_indices, (len(batch.masks), 1))
        vectors = self._cache.look_up_vectors(
            "ranks",
            "saliency",
            self.space,
            batch._replace(params=[{}]),
            settings,
            compute,
            finish,
        )
        # A JAX solver's importance is already conditional on the other columns.
        return Importance(_stack(vectors, batch.masks.shape[2]), is_shared=not is_jax)

    def compute_importance(
        self, masks: SplitMasks, start: Trial, drop_count: int, *, finish: bool
    ) -> Importance | None:
        """Return the importances in ``masks``, at the settings of ``start``."""
        count = len(masks)
        batch = FitBatch(
            masks[:, None],
            [start.params] * count,
            self._key,
            np.arange(count),
            start.state,
        )
        if self.family.is_stateless and start.value_indices is not None:
            return self._rank_splits_separately(
                batch, start.value_indices, drop_count, finish
            )

        def compute() -> Arrays:
            result = self.family.compute_importance(self.data, batch, drop_count)
            if result is None:
                return {}
            named = {"values": result.values, "is_shared": result.is_shared}
            return named | add_prefix(STATE, result.state)

        if not (
            arrays := self._cache.get_or_compute_arrays(
                f"rank {drop_count}", batch, compute
            )
        ):
            return None
        state = select_prefix(STATE, arrays) or None
        return Importance(
            np.asarray(arrays["values"]), bool(arrays["is_shared"]), state
        )


def _stack(vectors: Sequence[np.ndarray | None], length: int) -> np.ndarray:
    missing = np.full(length, np.nan)
    rows = [missing if vector is None else vector for vector in vectors]
    return np.reshape(rows, (len(vectors), length))
