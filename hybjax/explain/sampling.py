"""A numeric row sample of any table, for quick correlation estimates."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy import sparse
from scipy.stats import rankdata

from hybjax.data.column_types import DATE_DTYPES, DURATION_DTYPES, NUMERIC_DTYPES
from hybjax.data.columns import take_rows
from hybjax.targets import Target

MAX_ROWS = 2000  # enough to know a correlation to 0.02
MAX_VALUES = 2**21  # rows times columns, so a very wide table gets fewer rows
MIN_ROWS = 100  # however wide the table is

Matrix = Float[np.ndarray, "rows columns"]


def sample_row_indices(row_count: int, max_count: int) -> Int[np.ndarray, " rows"]:
    """Return up to ``max_count`` sorted row indices, with the first and the last."""
    if row_count <= max_count:
        return np.arange(row_count)
    # A constant stride could coincide with a period of the table.
    inner = np.random.default_rng(0).choice(row_count - 2, max_count - 2, replace=False)
    return np.concatenate([[0], 1 + np.sort(inner), [row_count - 1]])


def is_ordered(column: pd.Series) -> bool:
    """Return True if ``column`` holds numbers, dates or durations."""
    return (
        pd.api.types.infer_dtype(column, skipna=True)
        in NUMERIC_DTYPES | DATE_DTYPES | DURATION_DTYPES
    )


def _convert_to_numbers(column: pd.Series) -> np.ndarray:
    inferred = pd.api.types.infer_dtype(column, skipna=True)
    if inferred in NUMERIC_DTYPES:
        return column.astype("Float64").to_numpy(float, na_value=np.nan)
    if inferred in DATE_DTYPES | DURATION_DTYPES:
        return column.rank().to_numpy(float)
    return pd.factorize(column.astype(str), use_na_sentinel=False)[0].astype(float)


class NumericSample(NamedTuple):
    """The row indices ``rows`` of a table, and their values as finite floats."""

    rows: Int[np.ndarray, " rows"]
    # Text as codes, dates as ranks, and missing values as the column's median.
    values: Matrix
    is_text: Bool[np.ndarray, " columns"]

    def compute_ranks(self, target: np.ndarray) -> Matrix:
        """Return centred unit-norm ranks, whose dot products are rank correlations.

        Categories are ordered by their mean ``target``, so that two columns that sort
        the rows alike agree, whatever their labels are.
        """
        values = self.values.copy()
        for index in np.flatnonzero(self.is_text):
            codes = values[:, index].astype(int)
            sums, counts = np.bincount(codes, target), np.bincount(codes)
            # Shrunk by one row to the overall mean, or an identifier would equal the
            # target.
            values[:, index] = ((sums + target.mean()) / (counts + 1))[codes]
        return normalize_columns(rankdata(values, axis=0))


def normalize_columns(values: Matrix) -> Matrix:
    """Return ``values`` with centred unit-norm columns. A constant one is zero."""
    centred = values - values.mean(0)
    lengths = np.linalg.norm(centred, axis=0) * (np.ptp(values, axis=0) > 0)
    return np.divide(centred, lengths, out=np.zeros_like(centred), where=lengths > 0)


def encode_target(target: Target, y: np.ndarray) -> Float[np.ndarray, "rows targets"]:
    """Return ``y`` as columns of floats: the values or class indices of ``target``."""
    return target.encode_values(y).astype(float).reshape(len(y), -1)


def sample_table(X: Any) -> NumericSample:
    """Return a numeric sample of at most ``MAX_ROWS`` rows of ``X``."""
    row_count = int(np.clip(MAX_VALUES // X.shape[1], MIN_ROWS, MAX_ROWS))
    rows = sample_row_indices(X.shape[0], row_count)
    part = take_rows(X, rows)
    frame = pd.DataFrame(part.toarray() if sparse.issparse(part) else part)
    is_numeric = np.array(
        [isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in frame.dtypes]
    )
    values, is_text = np.empty(frame.shape), np.zeros(frame.shape[1], bool)
    values[:, is_numeric] = frame.iloc[:, is_numeric].to_numpy(float)
    for index in np.flatnonzero(~is_numeric):
        column = frame.iloc[:, index]
        values[:, index] = _convert_to_numbers(column)
        is_text[index] = not is_ordered(column)
    for index in np.flatnonzero(~np.isfinite(values).all(0)):
        column_values = values[:, index]
        known = np.isfinite(column_values)
        column_values[~known] = np.median(column_values[known]) if known.any() else 0
    return NumericSample(rows, values, is_text)
