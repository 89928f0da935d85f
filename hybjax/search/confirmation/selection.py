"""The splits of the tests, and a selection of columns on each one's training rows."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hybjax.data.splits import Split, Splitter
from hybjax.families import ModelFamily, RefitTask
from hybjax.families.kernel import KernelFamily
from hybjax.models import Unsupported
from hybjax.problem import Problem
from hybjax.search.evaluator import Evaluator
from hybjax.search.guided.elimination import run_elimination
from hybjax.search.guided.objective import SearchObjective, make_objective
from hybjax.search.guided.trials import TrialRunner
from hybjax.search.refit import refit_model
from hybjax.search.runtime.context import SearchContext

# Each split repeats one family's elimination, so this many cost about two searches.
SPLIT_COUNT = 3
# A short table cannot spare a third of its rows, and its search has more folds too.
SHORT_SPLIT_COUNT = 6
# Of a selection's own three folds. Its choice of a size affects only the power, and two
# folds of this many rows make it well enough.
MIN_INNER_FOLDS, ENOUGH_HELD_OUT = 2, 200


class SplitModel(NamedTuple):
    """A fitted pipeline that never saw the rows ``test``, and the columns it uses."""

    model: Any
    support: np.ndarray
    test: np.ndarray


def make_splits(splitter: Splitter, count: int = SPLIT_COUNT) -> list[Split]:
    """Return splits of disjoint test rows that keep groups apart and keep time order.

    There are ``count``. In time order, up to three test the last three quarters of the
    rows, the earliest first.
    """
    if not splitter.is_forward:
        return replace(splitter, cv=count).folds()
    assert splitter.timeline is not None
    splits, time = [], splitter.timeline.time
    for remaining in range(SPLIT_COUNT + 1, 1, -1):
        splits.append(splitter.hold_out(1 / remaining))
        earlier = splitter.rows[time[splitter.rows] < time[splits[-1][1]].min()]
        splitter = splitter.within(earlier)
        if len(np.unique(time[earlier])) <= SPLIT_COUNT:  # too few periods to select on
            break
    return splits[::-1]


def _make_training_problem(problem: Problem, train: np.ndarray) -> Problem:
    """Return ``problem`` on the rows ``train`` alone, with splits of its own."""
    inner = make_splits(problem.splitter.within(train))
    if sum(len(test) for _, test in inner[-MIN_INNER_FOLDS:]) >= ENOUGH_HELD_OUT:
        inner = inner[-MIN_INNER_FOLDS:]
    part = replace(problem, splitter=replace(problem.splitter, cv=inner)).sample(train)
    rows = part.rows
    columns = part.columns.remeasure_ranges(rows.X, rows.target.get_magnitudes(rows.y))
    return replace(
        part, columns=columns, unsampled_row_count=None, decision_threshold=None
    )


def _make_runners(
    problem: Problem, context: SearchContext, family: ModelFamily
) -> list[TrialRunner]:
    """Return the runner of ``family``, and one that leads it if the table is wide."""
    runners = [TrialRunner(Evaluator(problem, context, family))]
    if family.name and runners[0].traits.max_groups < len(problem.features.sizes):
        try:
            KernelFamily().check_support(problem)
        except Unsupported:
            return runners
        runners.append(TrialRunner(Evaluator(problem, context, KernelFamily())))
    return runners


def fit_split_model(
    problem: Problem, context: SearchContext, family: ModelFamily, split: Split
) -> SplitModel:
    """Select columns and tune ``family`` on the training rows of ``split``, and fit it.

    The size of least loss is taken, since a weak column that is dropped is harder to
    confirm.
    """
    part = _make_training_problem(problem, split[0])
    fitting = make_objective(part).fitting_problem if family.name else part
    runners = _make_runners(fitting, context, family)
    paths = run_elimination(SearchObjective(fitting), context, runners)
    if context.monitor.stop_reason:  # a search keeps its best so far, but a test cannot
        raise KeyboardInterrupt
    entries = [subset.entry for path in paths for subset in path.subsets]
    if not entries:
        context.report_failures(fatal=True)
    best = max(entries, key=lambda entry: entry.sort_key)
    support = part.features.support(best.mask)
    task = RefitTask(
        part.rows, part.columns, support, best.params, part.seed, context.resources
    )
    return SplitModel(refit_model(best.family, task), support, split[1])
