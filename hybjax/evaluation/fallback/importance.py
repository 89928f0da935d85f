"""The importance of each feature group of a candidate, for any estimator.

It is the increase in loss when the group's columns are shuffled, on training rows that
the model was fitted without. An estimator's own importances often measure
something else, such as how many splits a column has, or its units.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import sparse

from hybjax.data.columns import take_rows
from hybjax.data.inputs import Split
from hybjax.data.preparation.members import is_linear, list_defining_packages
from hybjax.evaluation.fallback.fitting import CandidateModel, score_model, unwrap_model
from hybjax.metrics import find_metric, score_predictions
from hybjax.targets.linear_model import LinearLossModel

# Inner splits are taken until so many rows are held out, each at the cost of a fit.
TARGET_HELD_OUT_ROWS, MAX_FITS = 400, 3
# With fewer held-out rows than this, the training rows themselves rank better.
MIN_HELD_OUT_ROWS = 30
# A few rows are shuffled several times.
MAX_SHUFFLES = 4
# With more groups than this, a tree's split gains rank them, as they cost nothing.
MAX_PERMUTED_GROUPS = 100
# Shuffled tables are predicted together, in batches of this many values.
BATCH_VALUES = 2**22

Importance = Float[np.ndarray, " groups"]


def _list_inner_splits(splits: Any, train: np.ndarray) -> list[Split]:
    """Return splits of the rows ``train``, as restrictions of ``splits``.

    They therefore keep the same groups, duplicates and times apart.
    """
    inner: list[Split] = []
    held_out_count = 0
    for outer in splits:
        inner_train, held_out = (part[np.isin(part, train)] for part in outer)
        if (
            len(inner_train) >= len(train) / 2
            and len(held_out)
            and held_out[0] not in inner_train
        ):
            inner.append((inner_train, held_out))
            held_out_count += len(held_out)
        if held_out_count >= TARGET_HELD_OUT_ROWS or len(inner) == MAX_FITS:
            break
    return inner if held_out_count >= MIN_HELD_OUT_ROWS else [(train, train)]


def _sample_rows(candidate: CandidateModel, rows: np.ndarray) -> np.ndarray:
    """Return a sample of ``rows`` that has all rows of a rare class."""
    task = candidate.task
    rows = np.random.default_rng(0).permutation(rows)
    if (strata := task.target_type.get_strata(task.y)) is None:
        rows = rows[: 2 * TARGET_HELD_OUT_ROWS]
    elif len(rows) > 2 * TARGET_HELD_OUT_ROWS:
        rank = pd.Series(rows).groupby(strata[rows]).cumcount()
        rows = rows[rank <= 2 * TARGET_HELD_OUT_ROWS / (strata.max() + 1)]
    is_wide = len(set(candidate.group_index)) > MAX_PERMUTED_GROUPS
    n_shuffles = (
        1 if is_wide else np.clip(TARGET_HELD_OUT_ROWS // len(rows), 1, MAX_SHUFFLES)
    )
    return np.tile(rows, n_shuffles)


def _replace_columns(X: Any, shuffled: Any, is_shuffled: np.ndarray) -> Any:
    """Return ``X`` with the columns ``is_shuffled`` taken from ``shuffled``."""
    if sparse.issparse(X):
        return X @ sparse.diags(1.0 * ~is_shuffled) + shuffled @ sparse.diags(
            1.0 * is_shuffled
        )
    if isinstance(X, np.ndarray):
        return np.where(is_shuffled, shuffled, X)
    mixed = X.copy()
    for column_index in np.flatnonzero(is_shuffled):
        mixed.isetitem(column_index, shuffled.iloc[:, column_index].array)
    return mixed


def _stack_tables(tables: list[Any]) -> Any:
    if sparse.issparse(tables[0]):
        return sparse.vstack(tables, "csr")
    if isinstance(tables[0], np.ndarray):
        return np.vstack(tables)
    return pd.concat(tables, ignore_index=True)


def _iter_scores(
    candidate: CandidateModel, model: Any, rows: np.ndarray, tables: list[Any]
) -> Iterator[float]:
    """Return the score of ``model`` on each of ``tables``, versions of ``rows``."""
    task, target = candidate.task, candidate.task.target_type
    scoring = target.get_ranking_scoring(task.scoring)
    y, weight = task.y[rows], candidate.get_weight(rows)
    if find_metric(scoring, task.classes) is None:
        return (score_model(model, scoring, X, y, weight) for X in tables)
    parts = np.split(target.predict_smoothly(model, _stack_tables(tables)), len(tables))
    return (score_predictions(scoring, p, y, task.classes, weight) for p in parts)


def _permute_groups(
    candidate: CandidateModel, model: Any, held_out: np.ndarray
) -> Importance:
    rows = _sample_rows(candidate, held_out)
    X = take_rows(candidate.X, rows)
    shuffled = take_rows(X, np.random.default_rng(1).permutation(len(rows)))
    groups = np.unique(candidate.group_index)
    importance = np.zeros(candidate.task.group_count)
    (baseline_score,) = _iter_scores(candidate, model, rows, [X])
    n_batches = min(len(groups) * X.size // BATCH_VALUES + 1, len(groups))
    for batch in np.array_split(groups, n_batches):
        tables = [
            _replace_columns(X, shuffled, candidate.group_index == group)
            for group in batch
        ]
        importance[batch] = baseline_score - np.array(
            [*_iter_scores(candidate, model, rows, tables)]
        )
    return importance


def _compute_linear_importance(
    candidate: CandidateModel, model: Any, train: np.ndarray
) -> Importance:
    """Return the variance of each group's term of a linear prediction.

    That is exactly half of what shuffling the group adds to the squared error.
    """
    X, group_index = take_rows(candidate.X, train), candidate.group_index
    X = sparse.csr_array(X) if sparse.issparse(X) else np.asarray(X, float)
    columns = np.arange(len(group_index))
    importance = np.zeros(candidate.task.group_count)
    for coefficients in np.atleast_2d(model.coef_):
        shape = len(group_index), len(importance)
        parts = X @ sparse.csr_array(
            (coefficients, (columns, group_index)), shape=shape
        )
        if sparse.issparse(parts):
            importance += (parts**2).mean(0) - parts.mean(0) ** 2
        else:
            importance += parts.var(0)
    return importance


def _get_split_gains(model: Any) -> np.ndarray | None:
    """Return each column's total split gain, or None if ``model`` has no trees."""
    if "lightgbm" in list_defining_packages(model):
        return model.booster_.feature_importance("gain")
    is_sklearn = type(model).__module__.startswith("sklearn.")
    return getattr(model, "feature_importances_", None) if is_sklearn else None


def compute_importance(candidate: CandidateModel, train: np.ndarray) -> Importance:
    """Return each group's importance on the rows ``train``, or 0 if unselected."""
    task = candidate.task
    if is_linear(candidate.template) or isinstance(candidate.template, LinearLossModel):
        model = unwrap_model(candidate.fit(train))
        if isinstance(getattr(model, "coef_", None), np.ndarray):
            return _compute_linear_importance(candidate, model, train)
    if len(set(candidate.group_index)) > MAX_PERMUTED_GROUPS:
        model = candidate.fit(train)
        gains = _get_split_gains(unwrap_model(model))
        if gains is not None:
            return np.bincount(candidate.group_index, gains, task.group_count)
        return _permute_groups(candidate, model, train)
    splits = _list_inner_splits(task.splits, train)
    by_split = [_permute_groups(candidate, candidate.fit(a), b) for a, b in splits]
    return np.average(
        by_split, axis=0, weights=[len(held_out) for _, held_out in splits]
    )
