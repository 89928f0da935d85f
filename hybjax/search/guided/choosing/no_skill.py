"""The no-skill model as a competitor, and the fallback to it."""

import warnings
from functools import partial

import numpy as np

from hybjax.families.no_skill import NoSkillFamily, predict_no_skill
from hybjax.problem import Problem
from hybjax.search.guided.trials import Trials
from hybjax.search.runtime.front import Front, FrontEntry


class NoSkillWarning(UserWarning):
    """No model predicted held-out rows better than the target's mean did."""


def evaluate_no_skill(problem: Problem) -> Trials:
    """Return the no-skill model's scores, which are NaN if the scorer rejects it."""
    scores = [problem.score_mean(*split) for split in problem.splits]
    return Trials(np.array([scores]), {}, partial(predict_no_skill, problem))


def fall_back(
    problem: Problem, chosen: FrontEntry, baseline: Trials, may_keep_nothing: bool
) -> FrontEntry:
    """Warn that ``chosen`` has no skill, and return the entry to use instead."""
    features = problem.features
    must_keep = features.forced.any() or features.min_features is not None
    consequence = "The selected columns may be noise."
    if may_keep_nothing and not must_keep:
        mask, scores = np.zeros_like(chosen.mask), baseline.scores[0]
        chosen = Front(features).make_entry(
            scores.mean(), mask, baseline.params, NoSkillFamily(), scores
        )
        consequence = (
            "No column is kept, and every prediction is the base rate or the mean. "
            "Set min_features=1 to get the best model that has columns."
        )
    warnings.warn(
        "No model beats the no-skill model in cross-validation, by more than chance "
        f"explains on {len(problem.rows.y):,} rows. {consequence}",
        NoSkillWarning,
        stacklevel=2,
    )
    return chosen
