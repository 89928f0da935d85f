"""The refits and the warnings of ``BaseSearch.explain``."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from hybjax.data.columns import take_rows
from hybjax.data.constraints import Masks
from hybjax.data.splits import Split
from hybjax.estimators.interface import labels
from hybjax.estimators.interface.tables import ResultCandidate
from hybjax.explain import (
    ConcernWarning,
    follows_row_order,
    giveaway,
    importance,
)
from hybjax.explain.intervals import compute_fold_margin, compute_jackknife_margin
from hybjax.explain.jackknife import SplitJackknife
from hybjax.families.ensemble import ENSEMBLE
from hybjax.families.no_skill import predict_no_skill
from hybjax.metrics import call_scorer, score_predictions
from hybjax.problem import Problem
from hybjax.search import refit
from hybjax.search.guided.elimination import compute_elimination_schedule
from hybjax.search.guided.postprocessing import split_params
from hybjax.search.guided.sampling import make_enough_splits
from hybjax.search.runtime.context import SearchContext
from hybjax.space import Params
from hybjax.warning_filters import suppress_warnings

MAX_ROWS = 50_000  # more would take longer than a search, with the same conclusions
# For each size, a default search costs three to four cross-validations of one model,
# for its families, tuning and rankings. The refits may cost half of that.
REFITS_PER_SIZE = 1.5
# Training rows, summed over all refits, that are always allowed: a few seconds' work.
MIN_REFIT_ROWS = 100_000
PROBE_ROWS = 500  # on which two ways of scoring are compared
MIN_SPLITS = 5  # enough to estimate a variance for the intervals


def _subdivide_splits(splits: Sequence[Split]) -> list[Split]:
    """Return ``splits``, with their test rows subdivided if there are one or two."""
    if len(splits) > 2:
        return list(splits)
    n_parts = -(-MIN_SPLITS // len(splits))
    parts = [
        (train, test[k::n_parts]) for train, test in splits for k in range(n_parts)
    ]
    return [(train, test) for train, test in parts if len(test)]


def _is_scored_by_predictions(problem: Problem, model: Any) -> bool:
    """Return True if the fitted ``model`` scores as its predictions alone do.

    A scorer may instead read decision values, or the model's own attributes.
    """
    # The targets are shuffled, since two perfect scores would agree by accident.
    random, rows = np.random.default_rng(0), problem.splitter.sample(PROBE_ROWS)
    X, y = take_rows(problem.rows.X, rows), random.permutation(problem.rows.y[rows])
    scoring, target = problem.scoring, problem.target
    with suppress_warnings():
        try:
            predicted = target.predict_rows(model, X)
            expected = call_scorer(scoring, model, X, y, None)
            actual = score_predictions(scoring, predicted, y, target.classes, X=X)
        except Exception:  # a scorer that inspects the model may raise anything
            return False
    return bool(np.isclose(actual, expected, atol=0))


def _cross_validate_rows(
    problem: Problem, context: SearchContext, chosen: ResultCandidate, masks: Masks
) -> importance.CrossValidation:
    """Return the scores of ``masks``, with a jackknife over blocks of test rows."""
    is_nonempty = masks.any(1)
    fitted = iter(
        refit.predict_held_out(
            problem, context, chosen.family, masks[is_nonempty], chosen.params
        )
    )
    step, _ = split_params(chosen.family, chosen.params)
    if step is not None and not step.changes_score(problem):
        step = None
    splitter = problem.splitter
    units = splitter.group_indices
    jackknife = SplitJackknife(
        problem.splits,
        splitter.duplicate_indices if units is None else units,
        splitter.is_forward,
        problem.seed,
    )

    def score_rows(rows: np.ndarray, predicted: np.ndarray) -> float:
        if step is not None:
            predicted = step.apply(predicted, chosen.params[step.name])
        return problem.score_predictions(rows, predicted)

    with suppress_warnings():
        scores = np.array(
            [
                jackknife.compute_scores(
                    score_rows,
                    next(fitted) if has_columns else predict_no_skill(problem),
                )
                for has_columns in is_nonempty
            ]
        )
    return importance.CrossValidation(
        scores[:, 0], scores[:, 1:], compute_jackknife_margin, len(problem.splits[0][0])
    )


def _cross_validate_folds(
    problem: Problem, context: SearchContext, chosen: ResultCandidate, masks: Masks
) -> importance.CrossValidation:
    """Return the scores of ``masks``, with each fold as a replicate."""
    splits = problem.filter_scorable(_subdivide_splits(problem.splits))
    problem = problem.with_splits(splits)
    scores, is_nonempty = np.empty((len(masks), len(splits))), masks.any(1)
    scores[is_nonempty] = refit.cross_validate(
        problem, context, chosen.family, masks[is_nonempty], chosen.params
    )
    if not is_nonempty.all():
        scores[~is_nonempty] = [problem.score_mean(*split) for split in splits]
    compute_margin = partial(compute_fold_margin, splits=splits)
    return importance.CrossValidation(
        scores.mean(1), scores, compute_margin, len(splits[0][0])
    )


def _keep_heaviest_members(params: Params, budget: float) -> Params:
    """Return ``params`` with one to ``budget`` members, if it is an ensemble's."""
    if ENSEMBLE not in params:
        return params
    members = params[ENSEMBLE][: max(int(budget), 1)]
    total = sum(member["weight"] for member in members)
    return params | {ENSEMBLE: [m | {"weight": m["weight"] / total} for m in members]}


def _limit_splits(problem: Problem, subset_count: int, budget: float) -> list[Split]:
    """Return the search's splits or, if refits are slow, the fraction ``budget``."""
    splits = make_enough_splits(problem)
    min_count = MIN_REFIT_ROWS / (subset_count * len(splits[-1][0]))
    return splits[-max(round(budget * len(splits)), int(min_count), 1) :]


def measure_importance(
    problem: Problem,
    context: SearchContext,
    chosen: ResultCandidate,
    model: Any,
    swaps: dict[int, int],
    selection: importance.SelectionSummary,
) -> pd.DataFrame:
    """Refit ``chosen``, fitted as ``model``, without each column and with ``swaps``.

    The result is that of ``importance.measure_importance``.
    """
    if len(problem.rows.y) > MAX_ROWS and not isinstance(problem.splitter.cv, list):
        problem = problem.sample(problem.splitter.sample(MAX_ROWS))
    if chosen.family.name is not None:
        subset_count = 1 + int(problem.features.forced.sum()) + len(swaps)
        sizes = compute_elimination_schedule(len(chosen.support), 1)
        budget = REFITS_PER_SIZE * len(sizes) / subset_count
        chosen = chosen._replace(params=_keep_heaviest_members(chosen.params, budget))
        problem = problem.with_splits(_limit_splits(problem, subset_count, budget))
    has_rows = problem.model is None or _is_scored_by_predictions(problem, model)
    cross_validate = _cross_validate_rows if has_rows else _cross_validate_folds
    return importance.measure_importance(
        partial(cross_validate, problem, context, chosen),
        problem.features,
        chosen.support,
        swaps,
        problem.loss,
        selection,
    )


def describe_no_columns(ranking: np.ndarray, names: np.ndarray) -> pd.DataFrame:
    """Return the table of ``BaseSearch.explain`` for a model that keeps no column."""
    index = labels.make_index(names)
    table = pd.DataFrame({"kept": False, "rank": ranking}, index)
    table[["loss_increase", "low", "high"]] = np.nan
    no_names = pd.Series([None] * len(names), index, object)
    return table.assign(direction=0, stands_in_for=no_names)


def warn_of_concerns(search: Any, problem: Problem) -> None:
    """Issue a ``ConcernWarning`` for leaks and row-order columns in ``problem``."""
    X, y, _, groups, *_ = problem.rows
    concerns = [giveaway(search, X, y, groups=groups)]
    if not problem.splitter.is_forward:
        concerns.append(follows_row_order(X, y))
    for concern in filter(None, concerns):
        warnings.warn(str(concern), ConcernWarning, stacklevel=4)
