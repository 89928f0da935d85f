"""One family's backward elimination inside each fold, which validates all of it."""

from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from hybjax.families import Fidelity, ModelFamily, State
from hybjax.families.messages import SplitMasks, SplitValues
from hybjax.problem import Problem
from hybjax.search.guided.objective import SearchObjective
from hybjax.search.guided.redundancy import Redundancy
from hybjax.search.guided.trials import TrialRunner, Trials
from hybjax.search.runtime.context import SearchContext
from hybjax.search.runtime.front import Front, FrontEntry


class Subset(NamedTuple):
    """One size on a path: what each split kept, and how it scored."""

    masks: SplitMasks
    trials: Trials  # with the scores that select
    entry: (
        FrontEntry  # the subset of all rows, with the best settings and reported score
    )

    def with_model(
        self, objective: SearchObjective, family: ModelFamily, trials: Trials
    ) -> "Subset":
        """Return the same subsets with another model, whose scores are ``trials``."""
        trials, by_fold = objective.rescore(trials)
        entry = self.entry._replace(
            score=by_fold.mean(), params=trials.params, family=family, by_fold=by_fold
        )
        return Subset(self.masks, trials, entry)

    def fine_tune(self, objective: SearchObjective) -> "Subset":
        tuned = self.trials.fine_tune()
        return self.with_model(objective, self.entry.family, tuned) if tuned else self


def _pool_importance(
    importance: SplitValues, masks: SplitMasks
) -> Float[np.ndarray, " groups"]:
    """Return each group's mean fraction of a split's importance, over the splits."""
    kept = np.where(masks, importance, 0)
    totals = kept.sum(1, keepdims=True)
    return (kept / np.where(totals > 0, totals, 1)).mean(0)


def _defer_required_groups(problem: Problem, ordered: np.ndarray) -> np.ndarray:
    """Return ``ordered``, with the groups that ``min_features`` needs moved last."""
    deferred, feasible = ordered[:0], problem.find_feasible_groups(ordered)
    for order_index, group in enumerate(ordered):
        if group in feasible:
            other = problem.find_feasible_groups(
                np.append(deferred, ordered[order_index + 1 :])
            )
            if len(other) and not problem.features.forced[group]:
                feasible = other
            else:
                deferred = np.append(deferred, group)
    return ordered[np.isin(ordered, deferred).argsort(kind="stable")]


class EliminationPath:
    """One family's subsets in every split, over the elimination steps."""

    def __init__(
        self,
        runner: TrialRunner,
        objective: SearchObjective,
        context: SearchContext,
        redundancy: Redundancy,
        masks: SplitMasks,
    ) -> None:
        self.runner, self._objective, self._redundancy = runner, objective, redundancy
        self._problem, self._context = objective.fitting_problem, context
        self.masks = masks.copy()
        self.subsets: list[Subset] = []
        self.loss = self.lowest_loss = np.inf  # latest, and lowest so far
        self.n_skipped = 0
        self.deficits: list[float] = []  # of each evaluation, to the lowest of its size
        self.is_retired = False
        self._importance = np.full(masks.shape, np.nan)
        # In the all-rows split, in order.
        self._dropped = np.flatnonzero(~masks[-1]).tolist()
        self._is_shared = self.has_started = False

    def _select_groups_to_drop(
        self, split_index: int, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the next ``count`` groups to drop, and the importances after that."""
        groups = np.flatnonzero(self.masks[split_index])
        eliminate = partial(
            self._redundancy.eliminate,
            groups,
            self._importance[split_index, groups],
            shared=self._is_shared,
        )
        indices, importance = eliminate(count)
        problem, limits = self._problem, self._problem.limits
        is_constrained = limits is not None and limits.reserve is not None
        if is_constrained and not len(
            problem.find_feasible_groups(np.delete(groups, indices))
        ):
            return _defer_required_groups(problem, groups[eliminate(len(groups))[0]])[
                :count
            ], importance
        return groups[indices], importance

    def _drop(self, split_index: int, count: int) -> None:
        dropped, self._importance[split_index, self.masks[split_index]] = (
            self._select_groups_to_drop(split_index, count)
        )
        self.masks[split_index, dropped] = False
        if split_index == len(self.masks) - 1:
            self._dropped += dropped.tolist()

    def _adjust_count_to_limits(self, count: int) -> int:
        """Return ``count``, or more if a step to it would skip a constraint's bound."""
        features, mask = self._problem.features, self.masks[-1]
        if self._problem.limits is None:
            return count
        dropped, _ = self._select_groups_to_drop(-1, mask.sum() - count)
        was_allowed, mask = features.allows(mask), mask.copy()
        for order_index, group in enumerate(dropped):
            mask[group] = False
            if features.allows(mask) and not was_allowed:
                return int(mask.sum())
            if was_allowed and not features.allows(mask) and order_index:
                return int(mask.sum()) + 1
        return count

    def _is_over_limit(self, mask: np.ndarray) -> bool:
        features = self._problem.features
        minimum = max(features.min_features or 1, features.count(features.forced))
        can_shrink = bool(features.count(mask) > minimum and mask.sum() > 1)
        return can_shrink and not features.allows(mask)

    def update_importance(self, count: int) -> bool:
        """Prepare a step to ``count``. Return False if the search was stopped."""
        if update := self.runner.compute_importance(self.masks[-1].sum() - count):
            values, self._is_shared = update.values, update.is_shared
            if len(values) == len(self.masks) - 1 > 1:
                values = np.pad(values, ((0, 1), (0, 0)))
            # A split whose fit failed goes on by its last ranking.
            self._importance = np.where(
                np.isnan(values), self._importance, values.clip(0)
            )
            # The all-rows split pools the folds' importances.
            if len(values) > 1:
                self._importance[-1] = _pool_importance(self._importance, self.masks)
        is_ranked = not np.isnan(self._importance[self.masks]).any()
        if not is_ranked and not (self.subsets and self._context.monitor.stop_reason):
            self._context.report_failures(fatal=True)
            raise ValueError("The columns could not be ranked: the model's fit failed.")
        return is_ranked

    def start(self, leader: "EliminationPath") -> None:
        """Start from the current subsets of ``leader``, which may be this path."""
        self.masks, self._dropped = leader.masks.copy(), leader._dropped.copy()
        self.has_started = True
        self.runner.set_subsets(self.masks.copy(), np.ones(self.masks.shape))

    def eliminate_to(self, count: int) -> None:
        """Drop groups until about ``count`` remain in each split."""
        before, count = self._importance.copy(), self._adjust_count_to_limits(count)
        for split_index, mask in enumerate(self.masks):
            self._drop(split_index, max(mask.sum() - count, 0))
        # A fold may not score a subset that costs more than a user could have.
        if self._problem.features.allows(self.masks[-1]):
            for split_index, mask in enumerate(self.masks):
                while self._is_over_limit(mask):
                    self._drop(split_index, 1)
        importance_ratio = np.divide(
            self._importance, before, np.ones(before.shape), where=before > 0
        )
        self.runner.set_subsets(self.masks.copy(), importance_ratio)

    def evaluate(self, fidelity: Fidelity) -> FrontEntry | None:
        """Score the current subsets, and record them if they meet the constraints."""
        trials, self.n_skipped = self.runner.evaluate(fidelity), 0
        if trials is None or not np.isfinite(trials.scores[0]).all():
            return None
        problem, mask = self._problem, self.masks[-1]
        self.loss = problem.loss(trials.scores[0].mean())
        if not problem.features.allows(mask):
            return None
        self.lowest_loss = min(self.lowest_loss, self.loss)
        trials, by_fold = self._objective.rescore(trials)
        if not np.isfinite(by_fold).all():
            return None
        family = self.runner.evaluator.fitted_family
        entry = Front(problem.features).make_entry(
            by_fold.mean(), mask, trials.params, family, by_fold
        )
        self.subsets.append(Subset(self.masks.copy(), trials, entry))
        return entry

    def find_warm_start(self, masks: SplitMasks) -> State | None:
        """Return the state of the smallest evaluated size that covers ``masks``."""
        larger = [s for s in self.subsets if s.masks[-1].sum() >= masks[-1].sum()]
        best = larger[-1].trials.best if larger else None
        return None if best is None else best.state

    @property
    def ranking(self) -> Int[np.ndarray, " groups"]:
        """Each group's rank in the all-rows split: 0 for the last one dropped."""
        remaining = np.flatnonzero(self.masks[-1])
        order = [*self._dropped, *remaining[self._importance[-1, remaining].argsort()]]
        return np.argsort(order[::-1])
