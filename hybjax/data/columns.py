"""The type, range and cardinality of each input column."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy import sparse

from hybjax.data import identifiers, outliers
from hybjax.data.column_types import (
    ColumnType,
    infer_column_type,
    is_numeric_dtype,
    make_reader,
)

# Tall tables are read in row blocks, and never copied whole. A block is large enough to
# amortize the per-call overhead of pandas and scikit-learn.
BLOCK_ROWS = 2**14
# Enough rows to estimate a column's quartiles to about 5% of its spread.
QUARTILE_ROWS = 500

ColumnMask = Bool[np.ndarray, " columns"]


@dataclass(frozen=True)
class ColumnRanges:
    """The statistics of the numeric columns on one set of rows. Dates are in days."""

    extremes: Float[np.ndarray, "2 columns"]  # minimum and maximum; NaN for text
    low: Float[np.ndarray, " columns"]  # the minimum inlier
    high: Float[np.ndarray, " columns"]
    median: Float[np.ndarray, " columns"]  # of a sample
    has_missing: ColumnMask
    outlier_rows: dict[int, np.ndarray] = field(default_factory=dict)  # by column index

    @classmethod
    def make_unmeasured(cls, column_count: int) -> "ColumnRanges":
        """Return ranges of ``column_count`` columns, with NaN for every statistic."""
        values = np.full((5, column_count), np.nan)
        low, high, median = values[2:]
        return cls(values[:2], low, high, median, np.zeros(column_count, bool))


@dataclass(frozen=True)
class ColumnMetadata:
    """Estimator-independent metadata of a table's columns. Keys are column indices."""

    names: np.ndarray
    types: Int[np.ndarray, " columns"]
    date_formats: dict[int, str]  # of the dates that are written as text
    category_counts: Int[np.ndarray, " columns"]  # of text, with the missing value
    repeated_values: dict[int, list[str]]  # of the text whose other values are pooled
    is_text_identifier: ColumnMask
    is_row_counter: ColumnMask
    ranges: ColumnRanges
    row_count: int
    is_sparse: bool

    @property
    def is_varying(self) -> ColumnMask:
        """The mask of the columns with at least two values, except identifiers."""
        varies = (self.ranges.low < self.ranges.high) | (self.category_counts > 1)
        return varies & ~self.is_text_identifier & ~self.is_row_counter

    @property
    def is_informative(self) -> ColumnMask:
        """The mask of the columns that vary, counting a missing value as a value."""
        return self.is_varying | (self.ranges.has_missing & ~np.isnan(self.ranges.low))

    def get_encoding(self, index: int) -> tuple[ColumnType, str | None]:
        """Return the arguments of ``make_reader`` for the column at ``index``."""
        return ColumnType(self.types[index]), self.date_formats.get(index)

    def remeasure_ranges(self, X: Any, y: np.ndarray | None) -> "ColumnMetadata":
        """Return the same columns, with their ranges measured on the rows of ``X``.

        ``y`` is a regression's target, which may show that an extreme value is real.
        """
        ranges = ColumnRanges.make_unmeasured(len(self.names))
        groups: dict[tuple[ColumnType, str | None], list[int]] = {}
        for index in np.flatnonzero(self.types != ColumnType.TEXT).tolist():
            groups.setdefault(self.get_encoding(index), []).append(index)
        for encoding, indices in groups.items():
            table = take_columns(X, np.isin(np.arange(len(self.names)), indices))
            numbers = (
                table
                if encoding[0] == ColumnType.NUMBER
                else make_reader(*encoding)(table)
            )
            _measure_ranges(ranges, np.array(indices), numbers, y)
        return replace(self, ranges=ranges)


def take_rows(X: Any, rows: np.ndarray | slice) -> Any:
    """Return ``rows`` (indices or a slice) of the table or sequence ``X``."""
    if hasattr(X, "iloc"):
        return X.iloc[rows]
    if isinstance(X, list | tuple):
        return [X[row] for row in np.arange(len(X))[rows]]
    return X[rows]


def take_columns(X: Any, columns: np.ndarray) -> Any:
    """Return ``columns`` (indices or a boolean mask) of the table ``X``."""
    if columns.dtype == bool and columns.all():
        return X
    if isinstance(X, np.ndarray):  # several times as fast as indexing
        return X.take(np.arange(X.shape[1])[columns], axis=1)
    return X.iloc[:, columns] if hasattr(X, "iloc") else X[:, columns]


def take_column(X: Any, index: int | np.integer) -> pd.Series:
    """Return the column of ``X`` at ``index`` as a Series of shape (rows,)."""
    if isinstance(X, pd.DataFrame):
        return X.iloc[:, index]
    if sparse.issparse(X):
        return pd.Series(X[:, [index]].toarray()[:, 0])
    return pd.Series(X[:, index], copy=False)


def iter_row_blocks(row_count: int, block_rows: int = BLOCK_ROWS) -> Iterator[slice]:
    """Yield slices that cover ``row_count`` rows in blocks of ``block_rows``."""
    for start in range(0, row_count, block_rows):
        yield slice(start, start + block_rows)


def _convert_to_floats(numbers: Any) -> np.ndarray:
    if isinstance(numbers, np.ndarray):
        return numbers.astype(float, copy=False)
    return numbers.to_numpy(float, na_value=np.nan)


def _compute_extremes(numbers: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each column's minimum and maximum, and whether it has missing values."""
    if sparse.issparse(numbers):
        missing = numbers.indices[np.isnan(numbers.data)]
        low = numbers.nanmin(axis=0).toarray().ravel()
        high = numbers.nanmax(axis=0).toarray().ravel()
        return low, high, np.isin(np.arange(numbers.shape[1]), missing)
    lows, highs, missing = [], [], []
    for rows in iter_row_blocks(len(numbers)):
        block = _convert_to_floats(take_rows(numbers, rows))
        lows.append(np.fmin.reduce(block))
        highs.append(np.fmax.reduce(block))
        missing.append(np.isnan(block).any(0))
    return np.fmin.reduce(lows), np.fmax.reduce(highs), np.any(missing, axis=0)


def _estimate_quartiles(numbers: Any) -> Float[np.ndarray, "3 columns"]:
    step = max(len(numbers) // QUARTILE_ROWS, 1)
    sample = np.sort(
        _convert_to_floats(take_rows(numbers, slice(None, None, step))), axis=0
    )
    last = (~np.isnan(sample)).sum(0) - 1  # NaN sorts last
    ranks = np.array([last // 4, last // 2, last - last // 4])
    return np.take_along_axis(sample, ranks, axis=0)


def _measure_ranges(
    ranges: ColumnRanges, indices: np.ndarray, numbers: Any, y: np.ndarray | None
) -> None:
    """Fill in ``ranges`` at ``indices``, whose columns hold ``numbers``."""
    low, high, ranges.has_missing[indices] = _compute_extremes(numbers)
    ranges.extremes[:, indices] = ranges.low[indices], ranges.high[indices] = low, high
    if sparse.issparse(numbers):
        return
    quartiles = _estimate_quartiles(numbers)
    ranges.median[indices] = quartiles[1]
    for column in np.flatnonzero(outliers.may_have_outliers(quartiles[::2], low, high)):
        values, index = (
            _convert_to_floats(take_column(numbers, column)),
            int(indices[column]),
        )
        inlier_low, inlier_high = outliers.find_inlier_range(values)
        rows = np.flatnonzero((values < inlier_low) | (values > inlier_high))
        if len(rows) and (y is None or not outliers.has_extreme_target(rows, y)):
            ranges.low[index], ranges.high[index] = inlier_low, inlier_high
            ranges.outlier_rows[index] = rows


def _describe_text(columns: ColumnMetadata, X: Any, infer_types: bool) -> None:
    for index in np.flatnonzero(columns.types == ColumnType.TEXT).tolist():
        counts = identifiers.count_values(take_column(X, index))
        columns.category_counts[index] = len(counts)
        if not infer_types:
            continue
        columns.is_text_identifier[index] = identifiers.is_text_identifier(counts)
        if (repeated := identifiers.find_repeated_values(counts)) is not None:
            columns.repeated_values[index] = repeated
            columns.category_counts[index] = len(repeated) + 1 + counts.index.hasnans


def describe_columns(
    X: Any, names: np.ndarray, y: np.ndarray | None = None, *, infer_types: bool = True
) -> ColumnMetadata:
    """Infer the type and range of each column of ``X``, and find the identifiers.

    ``names`` has shape (columns,). ``y`` is a regression target, which may show that an
    extreme value is real. Without ``infer_types``, the estimator parses the table
    itself: nothing is rejected, and every non-numeric column counts as text.
    """
    count = len(names)
    dtypes = X.dtypes if isinstance(X, pd.DataFrame) else [X.dtype] * count
    types = np.array(
        [ColumnType.NUMBER if is_numeric_dtype(d) else ColumnType.TEXT for d in dtypes]
    )
    date_formats, is_inferred = {}, infer_types & (types == ColumnType.TEXT)
    for index in np.flatnonzero(is_inferred).tolist():
        types[index], date_format = infer_column_type(
            names[index], take_column(X, index)
        )
        if date_format is not None:
            date_formats[index] = date_format
    empty_mask = np.zeros(count, bool)
    columns = ColumnMetadata(
        names,
        types,
        date_formats,
        category_counts=np.zeros(count, int),
        repeated_values={},
        is_text_identifier=empty_mask.copy(),
        is_row_counter=identifiers.find_row_counters(X) if infer_types else empty_mask,
        ranges=ColumnRanges.make_unmeasured(count),
        row_count=X.shape[0],
        is_sparse=sparse.issparse(X),
    ).remeasure_ranges(X, y)
    _describe_text(columns, X, infer_types)
    for index in np.flatnonzero(types == ColumnType.NUMBER_TEXT).tolist():
        column = take_column(X, index)
        numbers = make_reader(ColumnType.NUMBER_TEXT)(column)
        frame = pd.DataFrame(numbers, column.index, [names[index]])
        columns.is_row_counter[index] = identifiers.find_row_counters(frame)[0]
    infinite = np.isinf(columns.ranges.low) | np.isinf(columns.ranges.high)
    if infer_types and infinite.any():
        raise ValueError(f"X holds infinity in column {names[infinite][0]!r}.")
    return columns
