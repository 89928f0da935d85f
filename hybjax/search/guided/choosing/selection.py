"""From the subsets on all paths to one choice, and the correction of its score."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hybjax.data.splits import compute_repeat_indices
from hybjax.search.guided.choosing.outputs import OutputCheck
from hybjax.search.guided.choosing.rule import (
    MAX_GAIN_SLACK,
    SizeCandidate,
    SizeRule,
)
from hybjax.search.guided.elimination import estimate_fine_tuning_gain
from hybjax.search.guided.objective import SearchObjective
from hybjax.search.guided.path import EliminationPath, Subset
from hybjax.search.guided.trials import Trials


class Selection(NamedTuple):
    subsets: list[Subset]  # of all paths
    # One for each subset. A family is the index of its path.
    candidates: list[SizeCandidate]
    chosen: int
    bias: float  # the selection bias of the chosen candidate's loss


def make_rule(
    objective: SearchObjective,
    no_skill: Trials,
    score: float,
    max_smoothing: float,
    slack: float,
) -> SizeRule:
    """Return the size rule of a search whose first model has this ``score``.

    Accuracy and similar scores move in steps that can exceed ``slack`` of their loss.
    So their standard error counts too, up to ``slack`` of the score.
    """
    problem = objective.selection_problem
    is_smooth = problem.target.is_smooth(problem.scoring)
    no_skill_losses = problem.loss(no_skill.scores[0])
    return SizeRule(
        slack,
        None if problem.requested_tolerance is None else problem.tolerance,
        compute_repeat_indices(objective.splits),
        no_skill_losses if np.isfinite(no_skill_losses).all() else None,
        0 if is_smooth else slack * abs(score),
        max_smoothing,
        problem.target.loss_resolution,
    )


def _choose_with_all_outputs(
    objective: SearchObjective,
    rule: SizeRule,
    subsets: list[Subset],
    candidates: list[SizeCandidate],
) -> int:
    """Return the first acceptable candidate that gives up no target or rare class."""
    acceptable = rule.list_acceptable(candidates)
    losses = np.array([candidate.losses[0].mean() for candidate in candidates])
    problem, max_fraction = objective.fitting_problem, MAX_GAIN_SLACK * rule.slack
    check = OutputCheck(problem, max_fraction)
    if not check.is_needed(rule.compute_margin(losses.min())):
        return acceptable[0]
    families = [candidate.family for candidate in candidates]
    for index in acceptable:
        if rule.tolerance and losses[index] <= losses.min() + rule.tolerance:
            return index
        references = {int(losses.argmin()), families.index(families[index])} - {index}
        predictions = subsets[index].trials.predict()
        if not any(
            check.loses_output(predictions, subsets[r].trials.predict())
            for r in references
        ):
            return index
    return int(losses.argmin())


def select_subset(
    objective: SearchObjective, rule: SizeRule, paths: Sequence[EliminationPath]
) -> Selection:
    """Fine-tune the finalists among the subsets of ``paths``, and choose one."""

    def make_candidate(family: int, subset: Subset) -> SizeCandidate:
        losses = objective.selection_problem.loss(subset.trials.scores)
        return SizeCandidate(family, subset.entry.cost, losses)

    subsets = [subset for path in paths for subset in path.subsets]
    families = [index for index, path in enumerate(paths) for _ in path.subsets]
    candidates = list(map(make_candidate, families, subsets))
    lowest = min(candidate.losses[0].mean() for candidate in candidates)
    allowance = estimate_fine_tuning_gain(objective.selection_problem, lowest)
    for index in rule.list_finalists(candidates, allowance):
        subsets[index] = subsets[index].fine_tune(objective)
        candidates[index] = make_candidate(families[index], subsets[index])
    chosen = _choose_with_all_outputs(objective, rule, subsets, candidates)
    return Selection(subsets, candidates, chosen, rule.estimate_bias(candidates))
