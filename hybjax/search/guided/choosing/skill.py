"""Whether the best model of a search beats the no-skill model by more than chance.

The lowest of many cross-validated losses is often below the no-skill loss on pure
noise. So a gain counts only with evidence that the target depends on the columns, from
either of two tests.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy.stats import rankdata

from hybjax.explain.sampling import normalize_columns, sample_table
from hybjax.families.no_skill import predict_no_skill
from hybjax.problem import Problem
from hybjax.search.guided.choosing.rule import SizeRule
from hybjax.search.guided.choosing.selection import Selection
from hybjax.search.guided.objective import SearchObjective

MAX_P_VALUE, PERMUTATION_COUNT = 0.02, 249  # the p-value then moves in steps of 0.004
GAIN_SIGNIFICANCE = 0.5  # of the fraction gained, about half of which is selection bias
# Folds train on each other's test rows, and the model is the best of many. On simulated
# noise its z-score therefore has a mean near 1.5, and rarely reaches this value.
MIN_Z_SCORE = 4.5
ROUNDING = 1e-12  # of a correlation: a tie counts against dependence


def _encode_outputs(
    problem: Problem, rows: np.ndarray
) -> Float[np.ndarray, "rows outputs"]:
    return problem.target.encode_outputs(problem.rows.y[rows]).reshape(len(rows), -1)


def compute_marginal_p_value(problem: Problem) -> float:
    """Return the p-value of the columns' rank correlations with the target.

    This is a permutation test of the largest correlation, so it is exact for any number
    of columns. It has power on a few dozen rows, where held-out predictions have none.
    """
    sample = sample_table(problem.rows.X)
    columns = normalize_columns(
        rankdata(sample.values[:, problem.features.group_index >= 0], axis=0)
    )
    outputs = normalize_columns(rankdata(_encode_outputs(problem, sample.rows), axis=0))
    if problem.target.degrees_of_freedom == 1:  # two classes mirror each other
        outputs = outputs[:, -1:]
    random = np.random.default_rng(problem.seed)
    orders = np.tile(np.arange(len(outputs)), (1 + PERMUTATION_COUNT, 1))
    orders[1:] = random.permuted(orders[1:], axis=1)
    largest = np.max([np.abs(y[orders] @ columns).max(1) for y in outputs.T], axis=0)
    return float(np.mean(largest >= largest[0] - ROUNDING))


def compute_z_score(
    objective: SearchObjective, predictions: Sequence[np.ndarray]
) -> float:
    """Return Fisher's z of the correlation of held-out ``predictions`` and targets."""
    problem, splits = objective.fitting_problem, objective.splits
    rows = np.concatenate([test for _, test in splits])
    weight = (
        np.ones(len(problem.rows.y))
        if problem.rows.weight is None
        else problem.rows.weight
    )
    shifts = np.concatenate(predictions) - np.concatenate(predict_no_skill(problem))

    def standardise(values: np.ndarray) -> np.ndarray:
        values = values - np.average(values, 0, weight[rows])
        values *= np.sqrt(weight[rows])[:, None]
        return values / np.maximum(np.linalg.norm(values, axis=0), np.finfo(float).tiny)

    outputs = standardise(_encode_outputs(problem, rows))
    correlations = (standardise(shifts.reshape(outputs.shape)) * outputs).sum(0)
    distinct = weight[np.unique(rows)]
    effective_rows = distinct.sum() ** 2 / (distinct @ distinct)
    output_count = problem.target.degrees_of_freedom
    z = np.arctanh(correlations.clip(-1, 1) * (1 - np.finfo(float).eps)).mean()
    return float(z * np.sqrt(max(effective_rows - 3, 0) * output_count))


def has_skill(objective: SearchObjective, rule: SizeRule, selection: Selection) -> bool:
    """Return True if the best subset beats no skill, or the scorer cannot say."""
    if rule.no_skill_losses is None:
        return True
    losses = [option.losses[0].mean() for option in selection.candidates]
    if not (gain := rule.compute_gain(min(losses))):
        return False
    trials = selection.subsets[np.argmin(losses)].trials
    # Discarding a real model costs its gain, so a larger gain needs less evidence.
    level = max(MAX_P_VALUE, GAIN_SIGNIFICANCE * gain / (gain + abs(min(losses))))
    tests = [
        lambda: compute_marginal_p_value(objective.problem) <= level,
        lambda: compute_z_score(objective, trials.predict()) >= MIN_Z_SCORE,
    ]
    # The quicker test first. Predictions that the trial lacks need a refit.
    has_predictions = trials.best is not None and trials.best.predictions is not None
    return any(test() for test in (tests[::-1] if has_predictions else tests))
