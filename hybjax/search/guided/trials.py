"""One family's tuning and state along an elimination path.

Each *split* has its own training rows and its own subset of feature groups. There is
one for each fold, and a last one for all rows, whose subset the user gets.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from hybjax.families import Fidelity, Importance, State, Trial, TuningStep
from hybjax.families.kernel import KernelFamily
from hybjax.families.messages import SplitMasks, SplitValues, Tuning
from hybjax.families.pattern_search import make_proposal
from hybjax.search.evaluator import Evaluator
from hybjax.space import Params

WARM_UP_STEPS = 2  # for a state that is learnt over several sizes, from a cold start


class Trials(NamedTuple):
    """The settings that were tried on one size, best first."""

    scores: Float[np.ndarray, "trials folds"]  # each fold with its own subset
    params: Params  # the best, as the refit takes them
    # The best trial's values or probabilities, on each fold's test rows.
    predict: Callable[[], Sequence[np.ndarray]]
    best: Trial | None = None
    fine_tune: Callable[[], "Trials | None"] = lambda: None  # for a finalist


class TrialRunner:
    """Runs the proposals of one family on each size, and carries its state along.

    A family that cannot rank its columns has them ranked by the learned kernel, unless
    ``ranks`` is False.
    """

    def __init__(self, evaluator: Evaluator, *, ranks: bool = True) -> None:
        self.evaluator = evaluator
        self._ranker: TrialRunner | None = None
        evaluator.family.expect_elimination(evaluator.data)
        self.traits = evaluator.traits
        if ranks and not self.traits.has_importance:
            problem, context = evaluator.problem, evaluator.context
            self._ranker = TrialRunner(Evaluator(problem, context, KernelFamily()))
        self._state: State | None = None
        self._history: list[Trial] = []
        self._ranked_count = math.inf
        # Until there is a score within the constraints, the search may not stop.
        self._has_feasible_score = False

    def set_subsets(self, masks: SplitMasks, importance_ratio: SplitValues) -> None:
        """Move to ``masks``. See ``ModelFamily.adapt_state``."""
        self._masks, self._importance_ratio = masks, importance_ratio
        self._state = self.evaluator.adapt_state(self._state, masks, importance_ratio)

    def _make_step(self, fidelity: Fidelity) -> TuningStep:
        problem, space = self.evaluator.problem, self.evaluator.space
        return TuningStep(problem, space, self._masks, fidelity, tuple(self._history))

    def _run_tuning(
        self, tuning: Tuning, step: TuningStep, state: State | None, finish: bool
    ) -> list[Trial]:
        """Answer the proposals of ``tuning``. Only the first may ignore a stop."""
        evaluator, masks = self.evaluator, step.masks[:-1]
        try:
            proposal = next(tuning)
            while True:
                proposal = proposal._replace(warm_start=proposal.warm_start or state)
                tried = evaluator.run_trials(
                    masks, proposal, step.fidelity, finish=finish
                )
                proposal, finish = tuning.send(tried), False
        except StopIteration as stop:
            return stop.value

    def _summarize(self, step: TuningStep, trials: list[Trial]) -> Trials | None:
        evaluator, masks = self.evaluator, step.masks[:-1]
        if not trials or trials[0].score == -np.inf:
            return None
        best = trials[0]
        params = evaluator.family.get_final_params(evaluator.data, best)

        @cache
        def predict() -> Sequence[np.ndarray]:
            if best.predictions is not None:
                return best.predictions
            (result,) = evaluator.fit_fixed(masks[None], params, needs_predictions=True)
            assert result.predictions is not None
            return result.predictions

        scores = np.array([trial.scores for trial in trials])
        return Trials(
            scores, params, predict, best, partial(self._fine_tune, step, best)
        )

    def _fine_tune(self, step: TuningStep, best: Trial) -> Trials | None:
        step = step._replace(fidelity=Fidelity.HIGH)
        tuning = self.evaluator.family.fine_tune(self.evaluator.data, step, best)
        if tuning is None:
            return None
        return self._summarize(
            step, self._run_tuning(tuning, step, best.state, finish=False)
        )

    def evaluate(self, fidelity: Fidelity) -> Trials | None:
        """Return the current subsets' held-out scores, or None if all fits fail."""
        evaluator, step = self.evaluator, self._make_step(fidelity)
        is_needed = bool(self._history) and not self._has_feasible_score
        finish = is_needed or not evaluator.family.is_stateless
        tuning = evaluator.family.propose_params(evaluator.data, step)
        trials = self._summarize(
            step, self._run_tuning(tuning, step, self._state, finish)
        )
        if trials is not None and trials.best is not None:
            self._state = trials.best.state or self._state
            self._history.append(trials.best._replace(predictions=None, state=None))
            self._has_feasible_score |= bool(
                step.problem.features.allows(self._masks[-1])
            )
        return trials

    def refit_subsets(
        self,
        masks: SplitMasks,
        value_indices: np.ndarray | None = None,
        warm_start: State | None = None,
    ) -> Trials | None:
        """Fit ``masks``, which are off the path: tuned, or at ``value_indices``."""
        self._state = warm_start
        for _ in range(WARM_UP_STEPS if warm_start is None else 1):
            self.set_subsets(masks, np.ones(masks.shape))
        if value_indices is None:
            return self.evaluate(Fidelity.HIGH)
        step = self._make_step(Fidelity.HIGH)
        proposal = make_proposal(step.space, value_indices[None])._replace(
            warm_start=self._state
        )
        trials = self.evaluator.run_trials(
            masks[:-1], proposal, step.fidelity, finish=True
        )
        return self._summarize(step, trials)

    def fit_members(
        self, masks: SplitMasks, best: Trial | None, warm_start: State | None
    ) -> list[Trials]:
        """Return the family's models for an ensemble on ``masks``.

        ``best`` is its tuned model of these subsets, if it has one. Otherwise one is
        fitted from ``warm_start``.
        """
        if best is None:
            if (trials := self.refit_subsets(masks, warm_start=warm_start)) is None:
                return []
            best = trials.best
        self._masks = masks
        step = self._make_step(Fidelity.HIGH)
        assert best is not None
        tuning = self.evaluator.family.propose_members(self.evaluator.data, step, best)
        variants = self._run_tuning(tuning, step, best.state, False) if tuning else []
        members = (self._summarize(step, [trial]) for trial in [best, *variants])
        return [member for member in members if member is not None]

    def _get_latest_trial(self) -> Trial:
        """Return the best settings so far, or else the first that tuning would try."""
        if self._history:
            return self._history[-1]._replace(state=self._state)
        step, evaluator = self._make_step(Fidelity.HIGH), self.evaluator
        first = evaluator.family.list_start_points(evaluator.data, step)[0]
        params, scores = step.space.decode_params(first), np.full(1, np.nan)
        return Trial(params, scores, step.fidelity, first, state=self._state)

    def compute_importance(self, drop_count: int) -> Importance | None:
        """Return the current importances, or None to keep the last ranking."""
        if self._ranker is not None:  # only now, so that it compiles during the tuning
            self._ranker.set_subsets(self._masks, self._importance_ratio)
            return self._ranker.compute_importance(drop_count)
        count = self._masks[-1].sum()
        if count > self.traits.rerank_fraction * self._ranked_count:
            return None
        self._ranked_count, finish = count, not self._has_feasible_score
        importance = self.evaluator.compute_importance(
            self._masks, self._get_latest_trial(), drop_count, finish=finish
        )
        if importance is not None:
            self._state = importance.state or self._state
        return importance
