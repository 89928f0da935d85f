"""Values of new rows that training did not have: categories, outliers and NaN."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder

from hybjax.data.column_types import ColumnType, make_reader
from hybjax.data.columns import take_column, take_columns
from hybjax.data.names import format_truncated_list


def _find_transformer(model: Any) -> ColumnTransformer | None:
    while isinstance(model, Pipeline):
        steps = [step for _, step in model.steps]
        # An ensemble, which a threshold may wrap, has one transformer in each member.
        last = getattr(
            steps[-1], "estimator_", getattr(steps[-1], "regressor_", steps[-1])
        )
        steps += list(getattr(last, "named_estimators_", {}).values())
        model = next(
            (step for step in steps if isinstance(step, Pipeline | ColumnTransformer)),
            None,
        )
    return model if isinstance(model, ColumnTransformer) else None


def _iter_column_steps(
    pipeline: Any,
) -> Iterator[tuple[Pipeline, list[int], list[Any]]]:
    """Yield the steps, column indices and names of each transformer in ``pipeline``."""
    if (model := _find_transformer(pipeline)) is None:
        return
    names = getattr(model, "feature_names_in_", range(model.n_features_in_))
    for _, steps, indices in model.transformers_:
        if isinstance(steps, Pipeline):
            yield steps, indices, [names[index] for index in indices]


def _iter_encoded_columns(model: Any) -> Iterator[tuple[int, Any, np.ndarray]]:
    """Yield the index, name and known categories of each encoded column."""
    for steps, indices, names in _iter_column_steps(model):
        expects_unseen = "pool" in steps.named_steps
        if isinstance(steps[-1], OneHotEncoder | OrdinalEncoder) and not expects_unseen:
            known = [values[~pd.isna(values)] for values in steps[-1].categories_]
            yield from zip(indices, names, known, strict=True)


def _normalize_text(values: Any) -> np.ndarray:
    """Return ``values`` as encoders see them, so that 1, 1.0 and "1" are equal."""
    table = np.asarray(values, object)[:, None]
    return make_reader(ColumnType.TEXT)(table)[:, 0]


def _format_row_counts(is_affected: np.ndarray, names: list[Any]) -> list[str]:
    counts = zip(names, is_affected.sum(0).tolist(), strict=True)
    return [
        f"column {name!r} in {count:,} of {len(is_affected):,} rows"
        for name, count in counts
        if count
    ]


def _warn_of_unseen_numbers(model: Any, X: Any) -> None:
    transformer = _find_transformer(model)
    if not hasattr(transformer, "expected_range_") or sparse.issparse(X):
        return
    assert transformer is not None
    outside, missing = [], []
    for steps, indices, names in _iter_column_steps(model):
        if {"encode", "flag"} & steps.named_steps.keys():
            continue
        numbers = steps["read"].func(take_columns(X, np.array(indices)))
        low, high = transformer.expected_range_[:, indices]
        outside += _format_row_counts((numbers < low) | (numbers > high), names)
        is_complete = ~transformer.has_missing_[indices]
        missing += _format_row_counts(np.isnan(numbers) & is_complete, names)
    if outside:
        listed = format_truncated_list(outside, "; ")
        warnings.warn(
            f"Values far outside the training range: {listed}. "
            "Predictions there are extrapolated, or level off.",
            stacklevel=4,
        )
    if missing:
        listed = format_truncated_list(missing, "; ")
        warnings.warn(
            f"Missing values where training had none: {listed}. They "
            "are taken as typical values.",
            stacklevel=4,
        )


def warn_of_unseen_values(model: Any, X: Any) -> None:
    """Warn of values in ``X`` that the fitted pipeline ``model`` has not seen.

    These are unknown categories, numbers far outside the training range, and missing
    values in columns that had none.
    """
    _warn_of_unseen_numbers(model, X)
    reports = []
    for index, name, known in _iter_encoded_columns(model):
        counts = take_column(X, index).value_counts()
        values = pd.Index(_normalize_text(counts.index))
        is_known = values.isna() | values.isin(_normalize_text(known))
        unseen = counts[~is_known & (counts > 0)]
        if len(unseen):
            listed = format_truncated_list(
                [repr(value) for value in unseen.index.tolist()]
            )
            row_summary = f"{unseen.sum():,} of {X.shape[0]:,} rows"
            reports.append(f"column {name!r} has {listed} in {row_summary}")
    if reports:
        listed = format_truncated_list(reports, "; ")
        warnings.warn(
            f"Categories not seen in training: {listed}. They are "
            "taken as none of the known ones: correct their spelling, or fit again.",
            stacklevel=3,
        )


def match_categories(model: Any, X: pd.DataFrame) -> pd.DataFrame:
    """Return ``X`` with categories spelled as in training, and warn of unseen ones.

    A ``model`` from hybjax 0.1 needs this, because it does not match "1.0" with 1.
    """
    warn_of_unseen_values(model, X)
    matched = X.copy(deep=False)
    for index, _, known in _iter_encoded_columns(model):
        as_trained = dict(zip(_normalize_text(known), known, strict=True))
        values = [
            as_trained.get(text, text) for text in _normalize_text(X.iloc[:, index])
        ]
        matched.isetitem(index, pd.Series(values, X.index, dtype=object))
    return matched
