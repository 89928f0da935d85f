"""The learning-curve gain of the final model, which has more rows than a fold's."""

import numpy as np

from hybjax.data.splits import Split
from hybjax.problem import Problem
from hybjax.search.refit import cross_validate
from hybjax.search.runtime.context import SearchContext
from hybjax.search.runtime.front import FrontEntry

MAX_FOLDS = 4  # enough for a ratio of two losses on the same rows


def _compute_loss(
    problem: Problem, context: SearchContext, splits: list[Split], entry: FrontEntry
) -> float:
    def compute_scores() -> np.ndarray:
        task = entry.family, entry.mask[None], entry.params
        return cross_validate(problem.with_splits(splits), context, *task)

    trains = [train for train, _ in splits]
    key = "growth", problem.label, entry.mask, entry.params, trains
    return problem.loss(context.cache.get_or_compute(key, compute_scores).mean())


def _take_half(problem: Problem, train: np.ndarray) -> np.ndarray:
    """Return every other row, so that each class keeps half and at least one."""
    shuffled = np.random.default_rng(problem.seed).permutation(train)
    if (strata := problem.target.get_strata(problem.rows.y[shuffled])) is None:
        return np.sort(shuffled[::2])
    halves = [shuffled[strata == index][::2] for index in np.unique(strata)]
    return np.sort(np.concatenate(halves))


def estimate_gain_from_all_rows(
    problem: Problem, context: SearchContext, splits: list[Split], entry: FrontEntry
) -> float:
    """Return the decrease in the loss of ``entry`` from training on all rows.

    It is extrapolated from fits on half and on all of the training rows of ``splits``.

    The loss's logarithm is taken to be ``a + b / rows``, as for least squares.
    Learning slows down, so the last rows are never credited with more, each, than the
    earlier ones gained over a model with no skill. On pure noise that is nothing.
    """
    loss, splits = problem.loss(entry.score), splits[:MAX_FOLDS]
    row_ratio = len(problem.rows.y) / max(len(train) for train, _ in splits)
    max_gain = (problem.no_skill_loss - loss) * (row_ratio - 1)
    if not max_gain > 0:
        return 0.0
    halves = [(_take_half(problem, train), test) for train, test in splits]
    full_loss = _compute_loss(problem, context, splits, entry)
    half_loss = _compute_loss(problem, context, halves, entry)
    # A steeper fall is no learning curve: half of the rows lacked a rare segment.
    if not 2 * full_loss > half_loss > full_loss > 0:
        return 0.0
    return min(loss - loss * (full_loss / half_loss) ** (1 - 1 / row_ratio), max_gain)
