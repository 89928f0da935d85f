"""A search that does not overfit its folds: it selects inside each of them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hybjax.families import ModelFamily
from hybjax.families.estimator import EstimatorFamily
from hybjax.families.trees import TreesFamily
from hybjax.families.trees.boosting import can_boost
from hybjax.families.trees.library import is_lightgbm
from hybjax.problem import Problem
from hybjax.search.evaluator import Evaluator
from hybjax.search.guided.choosing import no_skill
from hybjax.search.guided.choosing.ensemble import build_ensemble, fit_members
from hybjax.search.guided.choosing.learning_curve import estimate_gain_from_all_rows
from hybjax.search.guided.choosing.rule import SizeRule
from hybjax.search.guided.choosing.selection import Selection, make_rule, select_subset
from hybjax.search.guided.choosing.skill import has_skill
from hybjax.search.guided.elimination import run_elimination
from hybjax.search.guided.objective import SearchObjective
from hybjax.search.guided.path import EliminationPath
from hybjax.search.guided.postprocessing import split_params
from hybjax.search.guided.refinement import refine_subset
from hybjax.search.guided.sampling import (
    FEW_ROWS,
    make_all_splits,
    make_enough_splits,
    sample_rows,
)
from hybjax.search.guided.trials import TrialRunner
from hybjax.search.runtime.context import SearchContext
from hybjax.search.runtime.front import Front, FrontEntry, SearchOutcome
from hybjax.search.swarm_search import SwarmSettings

MIN_ROWS_PER_GROUP = 10  # the usual rule for selecting variables without overfitting
MIN_GAIN = 0.05  # of the loss, from pruning, that shows the subset to matter


class GuidedSettings(NamedTuple):
    slack: float
    swarm: SwarmSettings
    max_smoothing: float = SizeRule.max_smoothing
    # The search picks the model, so it may return none, and may refit one to measure
    # its learning curve. Other families then find more than a swarm would.
    owns_model: bool = False
    ensemble: bool = False
    extra_members: Sequence[ModelFamily] = ()  # fitted on the chosen subset only


class GuidedOutcome(NamedTuple):
    outcome: SearchOutcome
    # For each subset, the chosen one first: its support, and the fraction of the folds
    # that kept each input column at that size.
    frequencies: list[tuple[np.ndarray, np.ndarray]]


def _estimate_gain_from_rows(
    objective: SearchObjective,
    context: SearchContext,
    path: EliminationPath,
    selection: Selection,
) -> float:
    """Return the credit for the rows that the final model has beyond a fold's.

    A user's own splits may differ from new rows in more than their row count.
    """
    problem, subset = objective.selection_problem, selection.subsets[selection.chosen]
    can_extrapolate = (
        problem.splitter.is_builtin and context.monitor.stop_reason is None
    )
    if not can_extrapolate or problem is not objective.fitting_problem:
        return 0.0
    # The gain is a fraction, so the model before fine-tuning serves as well.
    (entry,) = (other.entry for other in path.subsets if other.masks is subset.masks)
    score = subset.trials.scores[0].mean() - selection.bias
    params = split_params(entry.family, entry.params)[1]
    entry = entry._replace(score=score, params=params)
    return estimate_gain_from_all_rows(problem, context, problem.splits, entry)


def _should_refine(
    objective: SearchObjective,
    path: EliminationPath,
    chosen: FrontEntry,
    settings: GuidedSettings,
) -> bool:
    """Return True if a swarm may improve on ``chosen``, in an acceptable time."""
    problem, evaluator = objective.problem, path.runner.evaluator
    if len(problem.rows.y) < FEW_ROWS or objective.fitting_problem is not problem:
        return False
    if evaluator.context.resources.preset.refines_subset:
        return len(problem.rows.y) >= MIN_ROWS_PER_GROUP * len(problem.features.sizes)
    # A family that tunes itself, outside a space, has fits too slow for a swarm.
    if not (evaluator.family.is_stateless or evaluator.space.dimensions):
        return False
    loss, first = problem.loss(chosen.score), problem.loss(path.subsets[0].entry.score)
    has_gained = first - path.lowest_loss > MIN_GAIN * abs(loss)
    features = problem.features
    is_limited = features.max_features is not None or features.max_cost is not None
    # Where pruning gained nothing, the loss is flat and a swarm finds only noise.
    return is_limited or (has_gained and not settings.owns_model)


def search_by_elimination(
    objective: SearchObjective,
    context: SearchContext,
    families: Sequence[ModelFamily],
    settings: GuidedSettings,
) -> GuidedOutcome:
    """Eliminate with each of ``families``, simplest first, and choose a model."""
    problem = objective.problem

    def make_runner(family: ModelFamily, ranks: bool = True) -> TrialRunner:
        return TrialRunner(
            Evaluator(objective.fitting_problem, context, family), ranks=ranks
        )

    # The last first: the linear family has the least to compile in the background.
    runners = list(map(make_runner, families[::-1]))[::-1]
    paths = run_elimination(objective, context, runners)
    first = next((subset for path in paths for subset in path.subsets), None)
    if first is None:
        if any(log.failed_count for log in context.failures.values()):
            context.report_failures(fatal=True)
        raise ValueError(f"No model could be scored by {problem.scoring!s}.")
    baseline, baseline_scores = objective.rescore(
        no_skill.evaluate_no_skill(objective.fitting_problem)
    )
    score = first.trials.scores[0].mean()
    rule = make_rule(objective, baseline, score, settings.max_smoothing, settings.slack)
    selection = select_subset(objective, rule, paths)
    subsets, subset = selection.subsets, selection.subsets[selection.chosen]
    path = paths[selection.candidates[selection.chosen].family]

    is_skilled, correction = has_skill(objective, rule, selection), -selection.bias
    if is_skilled and settings.owns_model:
        correction += _estimate_gain_from_rows(objective, context, path, selection)
    if not is_skilled:  # every apparent gain is then selection bias
        highest = max(other.entry.score for other in subsets)
        correction = min(baseline_scores.mean() - highest, 0)
    elif objective.selection_problem is not problem:
        # The same fraction of the gain, in the units of the reported score.
        gain = subset.trials.scores[0].mean() - baseline.scores.mean()
        reported_gain = subset.entry.score - baseline_scores.mean()
        correction *= max(reported_gain, 0) / gain if gain > 0 else 0
    tried = [s.entry._replace(score=s.entry.score + correction) for s in subsets]
    front, chosen = Front(problem.features), tried[selection.chosen]
    for entry in tried:
        front.add(entry)

    if not is_skilled:
        baseline = baseline._replace(scores=baseline_scores[None])
        chosen = no_skill.fall_back(problem, chosen, baseline, settings.owns_model)
    elif not context.monitor.is_out_of_time:
        final = subset
        if _should_refine(objective, path, chosen, settings):
            final, correction = refine_subset(
                path, subset, correction, rule, settings.swarm
            )
        if settings.ensemble and not context.monitor.is_out_of_time:
            others = [make_runner(family, False) for family in settings.extra_members]
            members = fit_members(context, final, paths, others)
            final, runners = (
                build_ensemble(objective, rule, final, members),
                runners + others,
            )
        chosen = final.entry._replace(score=final.entry.score + correction)
    support = problem.features.support
    frequencies = [
        (support(other.entry.mask), support(other.masks[:-1]).mean(0))
        for other in [subset, *subsets]
    ]
    traits = {r.evaluator.family.name: r.evaluator.traits for r in runners}
    outcome = SearchOutcome(front, chosen, "finished", path.ranking, tried, traits)
    return GuidedOutcome(outcome, frequencies)


def search_estimator(
    problem: Problem, context: SearchContext, settings: GuidedSettings
) -> GuidedOutcome:
    """Run the guided search for the user's estimator, ``problem.model``."""
    model = problem.model
    assert model is not None
    is_boosted = (
        is_lightgbm(model.estimator)
        and model.distributions is None
        and context.resources.backend == "auto"
        and can_boost(model.estimator, problem.target)
        and not problem.rows.fit_params
    )
    family: ModelFamily
    if is_boosted:  # LightGBM's estimator, with its tuning left to the search
        family, problem = TreesFamily(model, name=None), sample_rows(problem)
        problem = problem.with_splits(
            make_enough_splits(problem, context.resources.preset)
        )
    else:
        family = EstimatorFamily(model)
        problem = problem.with_splits(make_all_splits(problem))
    return search_by_elimination(SearchObjective(problem), context, [family], settings)
