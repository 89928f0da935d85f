"""A local swarm that tries swaps near the chosen subset, which elimination cannot."""

from collections.abc import Sequence

import numpy as np

from hybjax.families import Trial
from hybjax.families.pattern_search import STEP
from hybjax.search.evaluator import Evaluator
from hybjax.search.guided.choosing.rule import SizeCandidate, SizeRule
from hybjax.search.guided.objective import SearchObjective
from hybjax.search.guided.path import EliminationPath, Subset
from hybjax.search.runtime.swarm_loop import Generation, SwarmLoop, run_swarm
from hybjax.search.swarm_search import SwarmSettings, make_swarm

N_NEARBY = 4  # subsets that the swarm starts from: the chosen one and the next larger
MAX_LEAK = 0.05  # of the loss: past it, choosing on all rows already fits noise


def _get_best(subset: Subset) -> Trial:
    assert subset.trials.best is not None
    return subset.trials.best


def _get_value_indices(subset: Subset) -> np.ndarray:
    value_indices = _get_best(subset).value_indices
    return np.zeros(0, np.int32) if value_indices is None else value_indices


def _make_initial_positions(
    evaluator: Evaluator, nearby: Sequence[Subset], n_particles: int
) -> np.ndarray:
    """Return positions at ``nearby`` sizes: all-rows subsets first, then folds'."""
    random = np.random.default_rng(evaluator.problem.seed)
    split_indices = range(len(nearby[0].masks))[::-1]
    sources = [
        (subset, split_index) for split_index in split_indices for subset in nearby
    ]
    sources = [sources[index % len(sources)] for index in range(n_particles)]
    masks = np.array([subset.masks[split_index] for subset, split_index in sources])
    value_indices = np.array([_get_value_indices(subset) for subset, _ in sources])
    jitter = random.normal(0, STEP / 3, value_indices.shape)
    jitter[: len(nearby)] = 0
    settings = (evaluator.space.compute_centres(value_indices) + jitter).clip(0, 1)
    # A group is selected from 0.5 up. Every position is near enough to cross that.
    return np.hstack([settings, masks / 2 + random.uniform(0.1, 0.4, masks.shape)])


def _run_local_swarm(
    evaluator: Evaluator,
    nearby: Sequence[Subset],
    settings: SwarmSettings,
    start: Trial | None,
) -> Generation:
    """Return all particles of a swarm that starts from the subsets ``nearby``."""
    swarm, seen = make_swarm(evaluator, settings, local=True), list[Generation]()
    positions = _make_initial_positions(evaluator, nearby, swarm.n_particles)
    loop = SwarmLoop(swarm, evaluator, start=positions, warm_start=start)
    front, monitor = evaluator.make_front(keep_log=False), evaluator.context.monitor
    run_swarm(loop, front, monitor, "swarm", seen)
    return Generation(*map(np.concatenate, zip(*seen, strict=True)))


def refine_subset(
    path: EliminationPath,
    subset: Subset,
    correction: float,
    rule: SizeRule,
    settings: SwarmSettings,
) -> tuple[Subset, float]:
    """Return a swarm's improvement on ``subset`` of ``path``, or else ``subset``.

    ``correction`` is added to a subset's score to remove its selection bias. The one
    that is returned covers both elimination and the swarm.
    """
    evaluator, cost = path.runner.evaluator, subset.entry.cost
    problem, space = evaluator.problem, evaluator.space
    nearby = [other for other in path.subsets[::-1] if other.entry.cost >= cost][
        :N_NEARBY
    ]
    best, entry = _get_best(nearby[0]), nearby[0].entry
    start = None if best.state is None else best
    indices = _get_value_indices(nearby[0])[None]
    shared = evaluator.score_candidates(entry.mask[None], indices, start=start)
    leak = shared.by_fold.mean() - entry.score
    if not leak <= MAX_LEAK * abs(problem.loss(entry.score)):
        return subset, correction

    particles = _run_local_swarm(evaluator, nearby, settings, start)
    costs = np.where(
        np.isfinite(particles.scores), problem.features.cost(particles.masks), np.nan
    )
    by_cost = {
        c: np.flatnonzero(costs == c) for c in np.unique(costs[~np.isnan(costs)])
    }
    candidates = [
        SizeCandidate(0, c, problem.loss(particles.by_fold[rows]))
        for c, rows in by_cost.items()
    ]
    if not candidates:
        return subset, correction
    chosen, trial = rule.choose(candidates)
    row, bias = (
        by_cost[candidates[chosen].cost][trial],
        rule.estimate_bias(candidates) + max(leak, 0),
    )
    # Both are compared before fine-tuning, which the swarm's fits do not have.
    score = entry.score + correction
    min_gain = rule.compute_margin(problem.loss(score)) if costs[row] > cost else 0
    if not particles.scores[row] - bias > score + min_gain:
        return subset, correction
    mask, value_indices = particles.masks[row], particles.value_indices[row]
    masks = np.tile(mask, (len(subset.masks), 1))
    if (
        trials := path.runner.refit_subsets(
            masks, value_indices if space.dimensions else None
        )
    ) is None:
        return subset, correction
    by_fold, front = trials.scores[0], evaluator.make_front(keep_log=False)
    entry = front.make_entry(by_fold.mean(), mask, trials.params, entry.family, by_fold)
    return Subset(masks, trials, entry).fine_tune(SearchObjective(problem)), -bias
