"""Paper 2's strategy for small, wide data: keep the features that searches agree on."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from hybjax.evaluation.task import Split
from hybjax.problem import Problem
from hybjax.search.cost_reduction import reduce_cost
from hybjax.search.evaluator import Evaluator
from hybjax.search.runtime.front import FrontEntry, Mask, SearchOutcome
from hybjax.search.runtime.swarm_loop import SwarmLoop, run_swarm
from hybjax.search.swarm_search import SwarmSettings, make_swarm
from hybjax.search.tuning import tune_subsets

THRESHOLDS = np.arange(37) / 40  # the paper's: 0 to 0.9 in steps of 0.025
RUN_HOLD_OUT = 0.2  # the fraction of the rows that validates each run
MAJORITY = 0.5  # the one threshold that a search tries after its time limit

EntriesByMask = dict[bytes, FrontEntry]


class ConsensusSettings(NamedTuple):
    swarm: SwarmSettings
    n_runs: int
    n_trials: int
    threshold: float | None
    validation_fraction: float


class Consensus(NamedTuple):
    outcome: SearchOutcome
    probabilities: np.ndarray  # by input column
    thresholds: pd.DataFrame


def _select_best_by_mask(entries: Iterable[FrontEntry]) -> EntriesByMask:
    best: EntriesByMask = {}
    for entry in entries:
        key = entry.mask.tobytes()
        if key not in best or entry.sort_key > best[key].sort_key:
            best[key] = entry
    return best


def _make_validation_split(problem: Problem, validation_fraction: float) -> Split:
    searched = problem.splitter.rows
    split = searched, np.arange(len(searched), len(problem.rows.y))
    if not problem.rows.validation_count:
        split = problem.splitter.hold_out(validation_fraction)
    return problem.filter_scorable([split], "the validation rows")[0]


def _estimate_probabilities(
    evaluator: Evaluator, inner: Problem, settings: ConsensusSettings
) -> np.ndarray:
    """Return each feature group's mean position over the best particles of the runs."""
    context, count = evaluator.context, settings.n_runs
    splits = [inner.splitter.hold_out(RUN_HOLD_OUT, i, count) for i in range(count)]
    runs = evaluator.with_splits(
        "runs", inner.filter_scorable(splits, "the runs' hold-outs")
    )
    loop = SwarmLoop(make_swarm(evaluator, settings.swarm), runs, own_splits=True)
    front = evaluator.make_front(keep_log=False)
    run_swarm(loop, front, context.monitor, "runs")
    evaluator.get_best(front)
    is_scored = np.isfinite(np.asarray(loop.states.best_merit.score))
    positions = np.asarray(loop.states.best)[is_scored, loop.swarm.n_params :]
    return positions.mean(0, dtype=float)


def _apply_thresholds(
    problem: Problem, probabilities: np.ndarray, fixed: float | None, is_stopped: bool
) -> dict[float, Mask]:
    """Return the mask of each threshold that keeps any feature."""
    requested = [] if fixed is None else [fixed]
    thresholds = np.union1d(THRESHOLDS, requested)
    if is_stopped:
        thresholds = np.array(requested or [min(MAJORITY, probabilities.max())])
    masks = probabilities >= thresholds[:, None]
    masks = problem.enforce_limits(masks, np.broadcast_to(probabilities, masks.shape))
    pairs = zip(thresholds.tolist(), masks, strict=True)
    subsets = {threshold: mask for threshold, mask in pairs if mask.any()}
    if requested and fixed not in subsets:
        raise ValueError(
            f"threshold={fixed} keeps no feature: the highest probability "
            f"is {probabilities.max():.3f}."
        )
    return subsets


def _tune_subsets(
    evaluator: Evaluator,
    subsets: dict[float, Mask],
    settings: ConsensusSettings,
) -> EntriesByMask:
    """Return the best parameters of each mask, by cross-validation."""
    front = evaluator.make_front()

    def tune_masks(masks: np.ndarray) -> EntriesByMask:
        tune_subsets(evaluator, masks, front, settings.n_trials)
        return _select_best_by_mask(front.tried)

    best = tune_masks(np.unique(list(subsets.values()), axis=0))
    if settings.threshold is not None:
        requested = subsets[settings.threshold]
        if requested.tobytes() not in best:  # the search was stopped before it
            best = tune_masks(requested[None])
    evaluator.get_best(front)
    return best


def _validate_entries(
    evaluator: Evaluator, split: Split, entries: list[FrontEntry]
) -> EntriesByMask:
    """Return ``entries`` with their scores on the test rows of ``split``."""
    masks = np.array([entry.mask for entry in entries])
    value_indices = np.array([entry.value_indices for entry in entries])
    scores = evaluator.with_splits("validation", [split]).score_candidates(
        masks, value_indices
    )
    return {
        entry.mask.tobytes(): entry._replace(score=float(score))
        for entry, score in zip(entries, scores.by_fold[:, 0], strict=True)
        if np.isfinite(score)
    }


def search_by_consensus(evaluator: Evaluator, settings: ConsensusSettings) -> Consensus:
    """Average many swarms, tune each threshold's subset, and validate the subsets."""
    problem, context = evaluator.problem, evaluator.context
    split = _make_validation_split(problem, settings.validation_fraction)
    inner = replace(problem, splitter=problem.splitter.within(split[0]))
    probabilities = _estimate_probabilities(evaluator, inner, settings)
    is_stopped = context.monitor.is_out_of_time
    subsets = _apply_thresholds(inner, probabilities, settings.threshold, is_stopped)
    folds = evaluator.with_splits("folds", inner.splits)
    tuned = _tune_subsets(folds, subsets, settings)
    validated = _validate_entries(evaluator, split, list(tuned.values()))
    front = evaluator.make_front()
    for entry in validated.values():
        front.add(entry)
    chosen = front.find_cheapest(evaluator.get_best(front).score - problem.tolerance)

    keys = {threshold: mask.tobytes() for threshold, mask in subsets.items()}
    keys = {threshold: key for threshold, key in keys.items() if key in validated}
    table = pd.DataFrame(
        {
            "threshold": threshold,
            "n_features": validated[key].n_features,
            "score": validated[key].score,
            "cv_score": tuned[key].score,
        }
        for threshold, key in keys.items()
    )
    if settings.threshold in keys:
        chosen = validated[keys[settings.threshold]]
    elif problem.features.has_custom_costs:
        start = tuned[chosen.mask.tobytes()]
        min_score = start.score - problem.tolerance
        reduced = reduce_cost(folds, evaluator.make_front(), start, min_score)
        validated |= _validate_entries(evaluator, split, [reduced])
        chosen = validated.get(reduced.mask.tobytes(), chosen)
    tried, group_index = list(validated.values()), problem.features.group_index
    outcome = SearchOutcome(
        front, chosen, ranking=-probabilities, tried=tried, traits={None: folds.traits}
    )
    return Consensus(
        outcome, np.where(group_index >= 0, probabilities[group_index], 0), table
    )
