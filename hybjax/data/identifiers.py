"""Identifier columns: row counters, and text whose values rarely repeat."""

import re
from typing import Any

import numpy as np
import pandas as pd

from hybjax.data.column_types import (
    FEW_CATEGORIES,
    ColumnType,
    is_numeric_dtype,
    make_reader,
)

# The fewest rows from which a model can learn a value, or a missing value.
MIN_FREQUENT_COUNT = 5
# The fraction of rows whose value occurs once estimates how many new rows will have an
# unseen value (Good and Turing). Above this fraction the model must learn that case.
MAX_SINGLETON_FRACTION = 0.1
# Measured integers in the same range would tie this often. No tie then has a
# probability of exp(-7), or 0.1%, so the values were assigned.
MIN_EXPECTED_TIES = 7
PROBE_ROWS = 64  # checked first, which rules out nearly every column at no cost

_IDENTIFIER_NAME = re.compile(r"(^|[\W_])(id|ID|Id)$|[a-z]I[dD]$")


def count_values(column: pd.Series) -> pd.Series:
    """Return the row count of each normalized value of ``column``, and of NaN."""
    if column.dtype == object and pd.api.types.infer_dtype(column) != "string":
        column = column.map(str, na_action="ignore")  # it may hold containers
    codes, values = pd.factorize(column, use_na_sentinel=False)
    counts = pd.Series(np.bincount(codes), pd.Index(values, object))
    if len(counts) <= FEW_CATEGORIES:  # no rule needs their spelling
        return counts
    read_text = make_reader(ColumnType.TEXT)
    normalized = read_text(counts.index.to_numpy(object)[:, None])[:, 0]
    return counts.groupby(pd.Index(normalized, object), dropna=False, sort=False).sum()


def is_mostly_unique(counts: pd.Series) -> bool:
    """Return True if over half of the present values in ``counts`` are distinct."""
    return len(counts) > max(counts[counts.index.notna()].sum() / 2, FEW_CATEGORIES)


def is_text_identifier(counts: pd.Series) -> bool:
    """Return True if no value in ``counts``, a missing one included, can be learnt."""
    return is_mostly_unique(counts) and counts.max() < MIN_FREQUENT_COUNT


def find_repeated_values(counts: pd.Series) -> list[str] | None:
    """Return the values in ``counts`` that keep a separate category, or None for all.

    The others share one category with the values that training did not have.
    """
    present = counts[counts.index.notna()]
    singleton_count = (present == 1).sum()
    has_long_tail = singleton_count > MAX_SINGLETON_FRACTION * present.sum()
    if len(counts) <= FEW_CATEGORIES or not has_long_tail:
        return None
    return present.index[present > 1].tolist()


def _is_strictly_monotonic(values: np.ndarray) -> bool:
    steps = np.diff(values)
    return bool((steps > 0).all() or (steps < 0).all())


def _is_row_counter(column: pd.Series) -> bool:
    values = column.to_numpy(float, na_value=np.nan)
    if not (values == values.round()).all() or not column.is_unique:
        return False
    if _IDENTIFIER_NAME.search(str(column.name)) and len(values) > FEW_CATEGORIES:
        return True
    pair_count = len(values) * (len(values) - 1) / 2
    if not pair_count > MIN_EXPECTED_TIES * (np.ptp(values) + 1):
        return False
    # After a shuffle or a split, an integer index still has the order of the file.
    has_index = column.index.dtype.kind in "iu"
    return _is_strictly_monotonic(values) or (
        has_index and _is_strictly_monotonic(values[column.index.argsort()])
    )


def find_row_counters(X: Any) -> np.ndarray:
    """Return a mask of the columns of distinct integers that number the rows of ``X``.

    Such a column is named as an identifier, or is monotonic in the row order, in steps
    too small for measured values.
    """
    is_counter = np.zeros(X.shape[1], bool)
    if not isinstance(X, pd.DataFrame | np.ndarray):
        return is_counter
    frame = pd.DataFrame(X, copy=False)
    numeric = np.flatnonzero([is_numeric_dtype(dtype) for dtype in frame.dtypes])
    probe = frame.iloc[:PROBE_ROWS, numeric].to_numpy(float, na_value=np.nan)
    probe = np.sort(probe, axis=0)
    is_possible = (probe == probe.round()).all(0) & (probe[1:] > probe[:-1]).all(0)
    for index in numeric[is_possible]:
        is_counter[index] = _is_row_counter(frame.iloc[:, index])
    return is_counter
