"""Leak detection: columns that determine the target, up to a few erroneous rows."""

from typing import Any

import numpy as np
import pandas as pd

from hybjax.explain.sampling import (
    Matrix,
    encode_target,
    normalize_columns,
    sample_table,
)
from hybjax.metrics import convert_score_to_loss, score_predictions
from hybjax.targets import EstimatorTarget, Target
from hybjax.targets.base import ERROR_QUANTILE

# An error of this fraction of the target's spread is an R² of 0.999, which measured
# data seldom allow.
MAX_ERROR_FRACTION = 0.03
CANDIDATE_COUNT = 5  # single columns that are tried
MAX_COLUMNS = 5  # of a formula or of a suspected model
TRIMMING_FITS = 3  # erroneous rows bias the first fit, which can mask some of them
MIN_ROWS_PER_COLUMN = 10  # of a formula, which could otherwise overfit
SUPPORTED_SCORERS = (
    "neg_root_mean_squared_error",
    "neg_mean_absolute_error",
    "neg_log_loss",
)


def _determines_target(
    column: np.ndarray, y: np.ndarray, is_train: np.ndarray, target: Target
) -> bool:
    """Return True if interpolating ``y`` in the training rows predicts the others."""
    order = np.argsort(column[is_train], kind="stable")
    predicted = np.interp(
        column[~is_train], column[is_train][order], y[is_train][order]
    )
    actual = y[~is_train]
    error = target.compute_relative_error(actual, predicted - actual)
    return error <= MAX_ERROR_FRACTION


def _compute_trimmed_errors(terms: Matrix, y: np.ndarray) -> np.ndarray:
    """Return the errors of a linear fit that is repeated without its worst rows."""
    terms = np.column_stack([terms, np.ones(len(y))])
    rows = np.ones(len(y), bool)
    for _ in range(TRIMMING_FITS):
        errors = y - terms @ np.linalg.lstsq(terms[rows], y[rows])[0]
        rows = np.abs(errors) <= np.quantile(np.abs(errors), ERROR_QUANTILE)
    return errors


def _find_linear_formula(values: Matrix, y: np.ndarray, target: Target) -> list[int]:
    """Return the few columns whose weighted sum is ``y``, by forward selection."""
    columns = residuals = normalize_columns(values)
    chosen: list[int] = []
    step_count = min(MAX_COLUMNS + 1, len(y) // MIN_ROWS_PER_COLUMN, values.shape[1])
    for _ in range(step_count):
        norms = np.linalg.norm(residuals, axis=0)
        norms[norms < 1e-6] = np.inf  # constant, or in the span of the chosen columns
        chosen.append(int(np.abs(y @ residuals / norms).argmax()))
        newest = residuals[:, chosen[-1]] / norms[chosen[-1]]
        residuals = residuals - np.outer(newest, newest @ residuals)

    def compute_error(kept: list[int]) -> float:
        errors = _compute_trimmed_errors(columns[:, kept], y)
        return target.compute_relative_error(y, errors)

    best = compute_error(chosen) if chosen else np.inf
    if best > MAX_ERROR_FRACTION:
        return []
    # A column stays if the error doubles without it, by more than rounding would.
    max_error = np.clip(2 * best, 1e-6, MAX_ERROR_FRACTION)
    for column in chosen[::-1]:
        others = [other for other in chosen if other != column]
        if others and compute_error(others) <= max_error:
            chosen = others
    return sorted(chosen) if len(chosen) <= MAX_COLUMNS else []


def _find_sum_or_product(values: Matrix, y: np.ndarray, target: Target) -> list[int]:
    if target.get_magnitudes(y) is None:  # arithmetic does not apply to it
        return []
    columns = _find_linear_formula(values, y, target)
    if columns or (y <= 0).any():
        return columns
    logarithms = np.log(np.where((values > 0).all(0), values, 1))
    return _find_linear_formula(logarithms, np.log(y), target)


def _draw_random_half(values: Matrix, groups: np.ndarray | None) -> np.ndarray:
    """Return a mask of half of the rows, keeping groups and duplicates together."""
    if groups is None:
        groups = pd.util.hash_array(values @ np.sqrt(np.arange(values.shape[1]) + 2))
    units = pd.factorize(groups)[0]
    return np.random.default_rng(0).permutation(units.max() + 1)[units] % 2 == 0


def find_leaks_in_table(
    X: Any, y: np.ndarray, target_class: type[EstimatorTarget], groups: Any
) -> list[int]:
    """Return the indices of columns of ``X`` that determine ``y``.

    One column may do so through any function, and several through a sum or a product.
    ``y`` is a target of ``target_class``. ``groups`` has shape (rows,), or is None.
    """
    sample = sample_table(X)
    groups = None if groups is None else groups[sample.rows]
    is_train = _draw_random_half(sample.values, groups)
    if min(is_train.sum(), (~is_train).sum()) < MIN_ROWS_PER_COLUMN:
        return []
    target = target_class.from_values(y[sample.rows])
    numbers = np.where(sample.is_text, 0, sample.values)
    for output in encode_target(target, y[sample.rows]).T:
        ranks = pd.Series(output).rank().to_numpy()
        correlations = np.abs(ranks @ sample.compute_ranks(ranks))
        candidates = np.sort(np.argsort(-correlations, kind="stable")[:CANDIDATE_COUNT])
        formula = _find_sum_or_product(numbers, output, target)
        single_columns = [
            int(index)
            for index in candidates
            if _determines_target(sample.values[:, index], output, is_train, target)
        ]
        if single_columns or formula:
            return sorted({*single_columns, *formula})
    return []


def find_leaks_in_front(search: Any, y: np.ndarray) -> tuple:
    """Return the columns of the smallest model of ``search`` with near-zero loss."""
    if getattr(search, "scoring_", None) not in SUPPORTED_SCORERS:
        return ()
    classes = None
    if search.scoring_ == "neg_log_loss":
        classes, counts = np.unique(y, return_counts=True)
        predicted = np.broadcast_to(counts / len(y), (len(y), len(classes)))
    else:
        predicted = np.broadcast_to(y.mean(0), y.shape)
    no_skill = -score_predictions(search.scoring_, predicted, y, classes)
    front = search.front_
    is_exact = (
        convert_score_to_loss(search.scoring_, front["score"])
        <= MAX_ERROR_FRACTION * no_skill
    )
    small = front[is_exact & (front["n_features"] <= MAX_COLUMNS)]
    return tuple(small["features"].iloc[0]) if len(small) else ()
