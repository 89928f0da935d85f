"""The elimination steps of several model families, which advance in parallel.

A family that has fallen behind is evaluated less often. It is retired once few columns
remain and it has stopped catching up.
"""

from collections.abc import Sequence

import numpy as np

from hybjax.families import Fidelity
from hybjax.problem import Problem
from hybjax.search.guided.objective import SearchObjective
from hybjax.search.guided.path import EliminationPath
from hybjax.search.guided.redundancy import Redundancy
from hybjax.search.guided.trials import TrialRunner
from hybjax.search.runtime.context import SearchContext
from hybjax.search.runtime.front import Front, FrontEntry

# The fraction of groups that a step drops above each count. Below them it drops one.
DROP_FRACTIONS = {100: 0.4, 8: 0.22}
# A step seldom gains more than this fraction of the loss. So a model skips one
# evaluation for each such step that it is behind, and from two uses low fidelity.
MAX_STEP_GAIN = 0.05
MAX_SKIPPED = 5
LATER_WORK = 0.4  # of an early size's time, that the sizes after it take on average

# With this few feature groups, a model has already discounted the useless ones.
MAX_RETIRING_GROUPS = 32
CATCH_UP_FACTOR = 2  # a gain that shrinks by a third each step adds up to twice itself
HOPELESS_RATIO = 2  # of the leading loss: far more than tuning a first fit makes up
MAX_FINE_TUNING_GAIN = 0.25  # of the loss, by metric learning on a noiseless table


def compute_elimination_schedule(initial_count: int, min_count: int) -> list[int]:
    """Return the group count at each step, from ``initial_count`` to ``min_count``."""
    schedule = [initial_count]
    while schedule[-1] > min_count:
        fraction = next(
            (s for above, s in DROP_FRACTIONS.items() if schedule[-1] > above), 0
        )
        schedule.append(
            max(schedule[-1] - max(round(fraction * schedule[-1]), 1), min_count)
        )
    return schedule


def _count_steps_behind(loss: float, other: float) -> float:
    """Return the steps that ``loss`` needs to reach ``other``, or 0 if unknown."""
    if not other < loss < np.inf:
        return 0
    return (loss - other) / (MAX_STEP_GAIN * abs(other)) if other else np.inf


def _make_initial_mask(problem: Problem, redundancy: Redundancy) -> np.ndarray:
    """Return a mask without duplicate groups, unless ``min_features`` needs them."""
    distinct = ~redundancy.find_duplicates()
    is_enough = len(problem.find_feasible_groups(np.flatnonzero(distinct)))
    return distinct if is_enough else np.ones_like(distinct)


def estimate_fine_tuning_gain(problem: Problem, loss: float) -> float:
    """Return about the most that fine-tuning a subset removes from ``loss``.

    It cannot remove noise, so the gain shrinks with the explained fraction of the loss.
    """
    is_known = 0 <= loss < problem.no_skill_loss
    explained = 1 - loss / problem.no_skill_loss if is_known else 1
    return MAX_FINE_TUNING_GAIN * abs(loss) * explained**2


def _retire_paths(
    paths: list[EliminationPath], evaluated: list[EliminationPath], count: int
) -> None:
    """Retire those ``evaluated`` at ``count`` groups that can no longer win."""
    if not evaluated:
        return
    problem = evaluated[0].runner.evaluator.problem
    leading = min(path.loss for path in paths if path in evaluated or path.n_skipped)
    if not 0 <= leading < problem.no_skill_loss:
        return
    allowance = estimate_fine_tuning_gain(problem, leading) + problem.tolerance
    for path in evaluated:
        path.deficits.append(path.loss - leading)
        if path.runner.traits.is_cheap or count > MAX_RETIRING_GROUPS:
            continue
        if len(path.deficits) > 1:
            previous, deficit = path.deficits[-2:]
            expected = deficit - CATCH_UP_FACTOR * max(previous - deficit, 0)
            path.is_retired = expected > allowance
        elif path.runner.traits.is_costly:
            path.is_retired = path.loss > HOPELESS_RATIO * leading + allowance


def _advance_paths(
    paths: list[EliminationPath], count: int, context: SearchContext
) -> list[FrontEntry]:
    """Advance ``paths`` to ``count`` groups in parallel, and return the new entries.

    The first path eliminates on behalf of those that are too slow to have started.
    """
    leading = min(path.loss for path in paths)
    lowest = min(path.lowest_loss for path in paths)
    # Of the paths that have been evaluated.
    entries: dict[EliminationPath, FrontEntry | None] = {}

    def is_out_of_time() -> bool:
        return context.monitor.is_out_of_time and any(path.subsets for path in paths)

    def evaluate_path(path: EliminationPath) -> None:
        is_close = _count_steps_behind(path.loss, lowest) < 2
        entries[path] = path.evaluate(Fidelity.HIGH if is_close else Fidelity.LOW)

    def advance_path(path: EliminationPath) -> None:
        if is_out_of_time() or (path.has_started and not path.update_importance(count)):
            return
        if path.has_started:
            path.eliminate_to(count)
        else:
            path.start(paths[0])
        may_skip = len(path.deficits) > 1 or count > MAX_RETIRING_GROUPS
        reference = min(leading, lowest) if path.runner.traits.is_costly else leading
        step_count = min(_count_steps_behind(path.loss, reference), MAX_SKIPPED)
        if may_skip and path.n_skipped + 1 <= step_count:
            path.n_skipped += 1
        else:
            evaluate_path(path)

    started = [path for path in paths if path.has_started]
    ready = [p for p in paths if p is paths[0] or count <= p.runner.traits.max_groups]
    context.executor.each(advance_path, started)
    context.executor.each(advance_path, [path for path in ready if path not in started])
    # After this step a skipped path may have the lowest loss.
    skipped = [path for path in paths if path.n_skipped and path not in entries]
    for path in sorted(skipped, key=lambda path: path.loss):
        losses = [other.loss for other, entry in entries.items() if entry]
        may_lead = losses and path.loss < min(losses)
        if may_lead and not (path.runner.traits.is_costly or is_out_of_time()):
            evaluate_path(path)
    _retire_paths(paths, [path for path in paths if entries.get(path)], count)
    return [entry for path in paths if (entry := entries.get(path))]


def run_elimination(
    objective: SearchObjective, context: SearchContext, runners: Sequence[TrialRunner]
) -> list[EliminationPath]:
    """Run each of ``runners`` from all groups down to one, or until a stop."""
    problem, n_folds = objective.fitting_problem, len(objective.splits)
    features, front = problem.features, Front(problem.features)
    redundancy = Redundancy(problem.rows.X, features)
    start = _make_initial_mask(problem, redundancy)
    masks = np.tile(start, (n_folds + 1, 1))
    paths = [
        EliminationPath(runner, objective, context, redundancy, masks)
        for runner in runners
    ]
    # The family with the highest ``max_groups`` leads. Of equals, the more flexible
    # does.
    ordered = sorted(paths, key=lambda path: path.runner.traits.max_groups)[::-1]
    schedule = compute_elimination_schedule(
        int(start.sum()), max(int(features.forced.sum()), 1)
    )
    with context.monitor.track_stage("prune", len(schedule), LATER_WORK) as record:
        for count in schedule:
            if context.monitor.stop_reason and front.entries:
                break
            # With nothing to return yet, a stopped search goes straight to its limit.
            expected = schedule[-1] if context.monitor.stop_reason else count
            ordered = [path for path in ordered if not path.is_retired]
            entries = _advance_paths(ordered, expected, context)
            for entry in entries:
                front.add(entry)
            if entries:
                top = max(entries, key=lambda entry: entry.score)
                row = {"top_score": top.score, "mean_features": top.n_features}
                record(**front.get_progress(), **row)
    return paths
