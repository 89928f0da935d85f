"""The guided search among named model families."""

import warnings
from collections.abc import Sequence

from hybjax.families import ModelFamily, get_family, list_family_names
from hybjax.models import Unsupported
from hybjax.problem import Problem
from hybjax.search.guided.objective import make_objective
from hybjax.search.guided.sampling import make_enough_splits, sample_rows
from hybjax.search.guided.search import (
    GuidedOutcome,
    GuidedSettings,
    search_by_elimination,
)
from hybjax.search.runtime.context import SearchContext
from hybjax.search.swarm_search import SwarmSettings

MAX_SMOOTHING = 0.5  # of the size rule: more costs 1% of loss for 3% of the columns


def _warn_left_out(name: str | None, reason: str) -> None:
    warnings.warn(f"The family {name!r} is left out. {reason}", stacklevel=3)


def _select_supported(
    requested: Sequence[str], problem: Problem, *, is_required: bool = True
) -> list[ModelFamily]:
    """Return the ``requested`` families that can solve ``problem``, simplest first."""
    families, reasons = [], {}
    for name in filter(requested.__contains__, list_family_names()):
        try:
            get_family(name).check_support(problem)
            families.append(get_family(name))
        except Unsupported as reason:
            reasons[name] = str(reason)
    if is_required and not families:
        raise ValueError(" ".join(reasons.values()))
    for name, text in reasons.items():
        _warn_left_out(name, text)
    return families


def search_families(
    problem: Problem,
    context: SearchContext,
    requested: Sequence[str],
    slack: float,
    swarm: SwarmSettings,
    *,
    ensemble: bool,
    extra_members: Sequence[str] = (),
) -> GuidedOutcome:
    """Run the guided search among the registered families named ``requested``.

    ``extra_members`` are fitted on the chosen columns only, for the ``ensemble``.
    """
    sample = sample_rows(problem)
    objective = make_objective(
        sample.with_splits(make_enough_splits(sample, context.resources.preset))
    )
    families = _select_supported(requested, sample)
    context.monitor.advice = (
        "Setting families to one of linear, kernel and trees would be quicker, and "
        "time_limit ends it with the best so far."
    )
    extra = _select_supported(extra_members, sample, is_required=False)
    settings = GuidedSettings(
        slack,
        swarm,
        MAX_SMOOTHING,
        owns_model=True,
        ensemble=ensemble
        and (problem.rows.y.ndim == 1 or not problem.target.prediction_shape),
        extra_members=extra,
    )
    result = search_by_elimination(objective, context, families, settings)
    for name, log in list(context.failures.items()):
        if 0 < log.failed_count == log.scored_count:
            cause = log.error or "the score was not finite"
            _warn_left_out(name, f"All of its fits failed. The first cause: {cause}")
            del context.failures[name]
    return result
