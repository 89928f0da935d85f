"""The papers' search: one swarm, scored by cross-validation."""

from typing import NamedTuple

from hybjax.search.cost_reduction import reduce_cost
from hybjax.search.evaluator import Evaluator
from hybjax.search.runtime.front import SearchOutcome
from hybjax.search.runtime.swarm_loop import SwarmLoop, run_swarm
from hybjax.swarm import Method, Swarm

MIN_GAIN = 1e-9  # a rise in the best score that resets ``patience``, in score units


class SwarmSettings(NamedTuple):
    method: Method
    n_particles: int
    max_iter: int
    patience: int


def make_swarm(
    evaluator: Evaluator, settings: SwarmSettings, *, local: bool = False
) -> Swarm:
    """Return a swarm over the evaluator's space. A ``local`` one refines a subset."""
    problem = evaluator.problem
    group_count = len(problem.features.sizes)
    return Swarm(
        settings.method.local(group_count) if local else settings.method,
        n_features=group_count,
        n_particles=settings.n_particles,
        blended=tuple(dimension.numeric for dimension in evaluator.space.dimensions),
        max_iter=settings.max_iter,
        patience=settings.patience,
        tolerance=problem.tolerance,
        min_gain=problem.tolerance if local else MIN_GAIN * problem.unit,
        limits=problem.limits,
    )


def search_by_swarm(evaluator: Evaluator, settings: SwarmSettings) -> SearchOutcome:
    """Return the best candidate of one swarm, or under costs the cheapest as good."""
    problem, context = evaluator.problem, evaluator.context
    front = evaluator.make_front()
    loop = SwarmLoop(make_swarm(evaluator, settings), evaluator)
    run_swarm(loop, front, context.monitor, "swarm")
    is_complete = len(context.monitor.history) == settings.max_iter
    chosen = evaluator.get_best(front)
    if problem.features.has_custom_costs:
        min_score = chosen.score - problem.tolerance
        start = front.find_cheapest(min_score)
        chosen = reduce_cost(evaluator, front, start, min_score)
    stop_reason = "max_iter" if is_complete else "patience"
    tried = front.tried
    return SearchOutcome(
        front, chosen, stop_reason, tried.ranking(), tried, {None: evaluator.traits}
    )
