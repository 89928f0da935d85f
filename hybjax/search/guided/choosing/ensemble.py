"""An ensemble of the families on the chosen subset, weighted on held-out rows."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from hybjax.data.splits import compute_repeat_indices
from hybjax.families import ModelFamily, State
from hybjax.families.ensemble import ENSEMBLE, EnsembleFamily, sum_weights
from hybjax.problem import Problem
from hybjax.search.guided.choosing.rule import SizeRule
from hybjax.search.guided.objective import SearchObjective
from hybjax.search.guided.path import EliminationPath, Subset
from hybjax.search.guided.trials import TrialRunner, Trials
from hybjax.search.runtime.context import SearchContext

# A weight is a multiple of one over this, so no member is refitted for less.
MAX_PICKS = 10
MAX_ROW_VALUES = 50_000  # held-out predictions that the weights are fitted to
# Blending lowers an error only if the errors' correlation is below the ratio of the
# smaller to the larger. Models of one table seldom correlate by under three quarters.
MAX_LOSS_RATIO = 4 / 3
MAX_LOST_GAIN = 0.25  # the same for the gain over no skill, where most loss is noise


class Member(NamedTuple):
    family: ModelFamily
    trials: Trials


def fit_weights(
    problem: Problem,
    rows: np.ndarray,
    predictions: Float[np.ndarray, "members rows ..."],
) -> Float[np.ndarray, " members"]:
    """Return weights that sum to one, by greedy selection with replacement.

    This is the method of Caruana and co-authors (2004), on the target's usual loss.
    """
    sample = slice(None, None, -(-predictions[0].size // MAX_ROW_VALUES))
    rows, predictions = rows[sample], predictions[:, sample]
    y, weight = problem.rows.y[rows], problem.rows.weight
    weight = None if weight is None else weight[rows]

    def compute_loss(values: np.ndarray) -> float:
        losses = problem.target.compute_row_losses(y, values)
        return float(np.average(losses.sum(1), weights=weight))

    picks, losses, total = [], [], np.zeros_like(predictions[0])
    for count in range(1, MAX_PICKS + 1):
        tried = [compute_loss((total + values) / count) for values in predictions]
        picks.append(int(np.argmin(tried)))
        losses.append(min(tried))
        total = total + predictions[picks[-1]]
    counts = np.bincount(picks[: 1 + np.argmin(losses)], minlength=len(predictions))
    return counts / counts.sum()


def _blend(problem: Problem, members: Sequence[Member]) -> Trials:
    """Return the ensemble's trial.

    Each split is scored at weights that were fitted on the other splits of its repeat.
    """
    splits, by_member = problem.splits, [member.trials.predict() for member in members]
    by_split = [np.array(values) for values in zip(*by_member, strict=True)]
    indices, repeats = np.arange(len(splits)), compute_repeat_indices(splits)

    def fit_on(selected: np.ndarray) -> np.ndarray:
        rows = np.concatenate([splits[index][1] for index in selected])
        return fit_weights(problem, rows, np.hstack([by_split[i] for i in selected]))

    predictions, scores = [], []
    for index, (_, test) in enumerate(splits):
        others = indices[(repeats == repeats[index]) & (indices != index)]
        # A single split cannot validate fitted weights, so it scores equal ones.
        weights = (
            fit_on(others) if len(others) else np.ones(len(members)) / len(members)
        )
        predictions.append(np.tensordot(weights, by_split[index], 1))
        scores.append(problem.score_predictions(test, predictions[-1]))
    if len(splits) > 1:
        weights = fit_on(indices)
    params = [
        {"family": member.family.name, "weight": weight, "params": member.trials.params}
        for member, weight in zip(members, weights.tolist(), strict=True)
        if weight
    ]
    params.sort(key=lambda member: -member["weight"])  # type: ignore[operator]
    return Trials(np.array([scores]), {ENSEMBLE: params}, predictions.copy)


def fit_members(
    context: SearchContext,
    subset: Subset,
    paths: Sequence[EliminationPath],
    others: Sequence[TrialRunner],
) -> list[Member]:
    """Fit on ``subset`` the family of each of ``paths`` whose lowest loss lets it join.

    ``others`` have taken no part in elimination, and are all fitted.
    """
    lowest = min(path.lowest_loss for path in paths)
    gain = paths[0].runner.evaluator.problem.no_skill_loss - lowest
    max_deficit = np.fmin((MAX_LOSS_RATIO - 1) * abs(lowest), MAX_LOST_GAIN * gain)
    warm_starts: dict[TrialRunner, State | None] = dict.fromkeys(others) | {
        path.runner: path.find_warm_start(subset.masks)
        for path in paths[::-1]
        if path.lowest_loss - lowest <= max_deficit
        or path.runner.evaluator.fitted_family is subset.entry.family
    }

    def fit_family(runner: TrialRunner) -> list[Member]:
        family = runner.evaluator.fitted_family
        best = subset.trials.best if family is subset.entry.family else None
        members = runner.fit_members(subset.masks, best, warm_starts[runner])
        return [Member(family, trials) for trials in members]

    return list(chain.from_iterable(context.executor.each(fit_family, warm_starts)))


def build_ensemble(
    objective: SearchObjective,
    rule: SizeRule,
    subset: Subset,
    members: Sequence[Member],
) -> Subset:
    """Return ``subset`` with the ensemble as its model, if that is worth having.

    It must beat the chosen model and, by the size rule's margin, the linear one. On a
    sampled table each member's refit is long, so both have to be beaten by the margin.
    """
    if len(members) < 2:
        return subset
    trials = _blend(objective.fitting_problem, members)
    name = next(iter(sum_weights(None, trials.params)))
    families = {member.family.name: member.family for member in members}
    family: ModelFamily = EnsembleFamily(name, list(families.values()))
    if len(trials.params[ENSEMBLE]) == 1:
        family, trials = (
            families[name],
            trials._replace(params=trials.params[ENSEMBLE][0]["params"]),
        )

    def compute_loss(candidate: Subset) -> float:
        return objective.selection_problem.loss(candidate.trials.scores[0].mean())

    blended = subset.with_model(objective, family, trials)
    is_sampled = objective.problem.unsampled_row_count is not None
    min_gain = rule.compute_margin(compute_loss(blended)) if is_sampled else 0
    is_better = compute_loss(blended) + min_gain < compute_loss(subset)
    best = blended if is_better else subset
    if linear := next((m for m in members if m.family.name == "linear"), None):
        alone = subset.with_model(objective, *linear)
        if compute_loss(alone) <= compute_loss(best) + rule.compute_margin(
            compute_loss(best)
        ):
            return alone
    return best
