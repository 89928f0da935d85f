"""A linear model's coefficients, in the units of the input columns.

They are read from the model's raw scores at chosen values, so they hold whatever its
pipeline does to a column.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from hybjax.data.outliers import find_outlier_rows
from hybjax.data.parsing import get_value_type
from hybjax.warning_filters import suppress_warnings

MAX_COLUMNS = 60  # as many as the report lists, which bounds the table that is scored
MAX_CATEGORIES = 12  # of one column, the most frequent: the others have few rows
LINEARITY_TOLERANCE = 1e-4  # relative, and well above single-precision rounding

# From a table with all input columns to raw scores, of shape (rows, outputs).
type RawScorer = Callable[[pd.DataFrame], np.ndarray]


def _select_values(column: pd.Series) -> pd.Series:
    """Return the most frequent categories, or the quartiles of the distinct numbers."""
    if get_value_type(column) == "text":
        counts = column.astype(object).value_counts()
        return pd.Series(counts.index[:MAX_CATEGORIES], dtype=column.dtype)
    distinct = column.dropna().drop_duplicates().sort_values()
    ranks = np.round(np.array([0.25, 0.5, 0.75]) * (len(distinct) - 1)).astype(int)
    return distinct.iloc[np.unique(ranks)] if len(distinct) else distinct


def _describe_number(
    column: pd.Series, values: pd.Series, scores: np.ndarray
) -> list[dict[str, Any]]:
    slopes = np.diff(scores, axis=0) / np.diff(values.to_numpy(float))[:, None]
    if not np.allclose(slopes, slopes[0], rtol=LINEARITY_TOLERANCE, atol=0):
        return []  # the pipeline transforms the column nonlinearly
    numbers = column.dropna().to_numpy(float)
    # The model is not linear out to an outlier, which would also dominate the SD.
    deviation = numbers[~find_outlier_rows(numbers)].std()
    return [{"category": None, "reference": None, "sd": deviation, "values": slopes[0]}]


def _describe_categories(values: pd.Series, scores: np.ndarray) -> list[dict[str, Any]]:
    reference, *others = values.tolist()
    return [
        {"category": category, "reference": reference, "sd": None, "values": difference}
        for category, difference in zip(others, scores[1:] - scores[0], strict=True)
    ]


def measure_coefficients(
    compute_raw_scores: RawScorer, X: pd.DataFrame, names: Sequence[str]
) -> list[dict[str, Any]]:
    """Return a row for each number, and for each category, of the columns ``names``.

    Its ``values`` are the change of each raw score for one more unit, or from the most
    frequent category of ``X``, the ``reference``. Dates have no row.
    """
    grids = {
        name: values
        for name in names[:MAX_COLUMNS]
        if get_value_type(X[name]) != "date"
        and len(values := _select_values(X[name])) > 1
    }
    if not grids:
        return []
    bounds = np.cumsum([0, *map(len, grids.values())])
    table = X.iloc[:1].copy().iloc[np.zeros(bounds[-1], int)].reset_index(drop=True)
    for start, (name, values) in zip(bounds, grids.items(), strict=False):
        array = table[name].array.copy()
        array[start : start + len(values)] = values.array
        table[name] = array
    with suppress_warnings():  # the fit has warned of these values
        all_scores = np.split(compute_raw_scores(table), bounds[1:-1])
    rows = []
    for (name, values), scores in zip(grids.items(), all_scores, strict=True):
        if get_value_type(X[name]) == "text":
            described = _describe_categories(values, scores)
        else:
            described = _describe_number(X[name], values, scores)
        rows += [{"column": name} | row for row in described]
    return rows
