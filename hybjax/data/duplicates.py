"""Detection of duplicate rows that are too frequent to be coincidences.

A model that is tested on a duplicate of a training row gets an optimistic score. In a
table of a few binary columns, however, rows are equal by coincidence, and new rows
will be too.
"""

from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int, UInt64
from scipy import sparse, special

from hybjax.data.column_types import is_numeric_dtype
from hybjax.data.columns import iter_row_blocks, take_column, take_columns, take_rows
from hybjax.data.identifiers import count_values, find_row_counters, is_mostly_unique

# Columns are hashed in at most this many parts, which bounds time and memory.
MAX_PARTS = 15
# Columns depend on each other, so rows may agree this many times more often than if
# they were independent.
DEPENDENCE_FACTOR = 10
SIGNIFICANCE = 0.01

Hashes = UInt64[np.ndarray, "parts rows"]


def _hash_numbers(values: np.ndarray, indices: Any) -> np.ndarray:
    """Hash each value with its column index. Zeros give 0, as in a sparse table."""
    values = np.where(np.isnan(values), np.nan, values + 0.0)  # one NaN, and one zero
    hashes = pd.util.hash_array(values.astype(float).ravel()).reshape(values.shape)
    return hashes * _compute_multipliers(indices)


def _compute_multipliers(indices: Any) -> np.ndarray:
    return pd.util.hash_array(np.atleast_1d(indices) + 1) | np.uint64(1)


def _hash_column(column: pd.Series, index: int) -> np.ndarray:
    if column.dtype.kind == "O":
        column = column.astype(str)
    codes = pd.factorize(column)[0]
    return _hash_numbers(codes.astype(float), index)


def _hash_parts(X: Any) -> Hashes:
    """Return a hash of each part of each row of ``X``, without its identifiers."""
    row_count, column_count = X.shape
    parts = np.zeros((min(column_count, MAX_PARTS), row_count), np.uint64)
    if sparse.issparse(X):
        entries = X.tocoo()
        hashes = _hash_numbers(entries.data, entries.col)
        np.add.at(parts, (entries.col % MAX_PARTS, entries.row), hashes)
        return parts
    dtypes = X.dtypes if isinstance(X, pd.DataFrame) else [X.dtype] * column_count
    is_number = np.array([is_numeric_dtype(dtype) for dtype in dtypes])
    indices = np.flatnonzero(is_number)
    for rows in iter_row_blocks(row_count):
        block = pd.DataFrame(take_rows(X, rows), copy=False).iloc[:, indices]
        hashes = _hash_numbers(block.to_numpy(float, na_value=np.nan), indices)
        for part_index, part in enumerate(parts):
            part[rows] = hashes[:, indices % MAX_PARTS == part_index].sum(1)
    for index in np.flatnonzero(~is_number).tolist():
        column = take_column(X, index)
        if column.dtype.kind != "O" or not is_mostly_unique(count_values(column)):
            parts[index % MAX_PARTS] += _hash_column(column, index)
    return parts


def _count_pairs(keys: np.ndarray) -> int:
    """Return the number of pairs of rows with equal ``keys``."""
    counts = np.unique(keys, return_counts=True)[1]
    return int((counts * (counts - 1) // 2).sum())


def _has_excess_duplicates(parts: Hashes) -> bool:
    """Return True if whole rows match far more often than their halves predict."""
    by_agreement = np.argsort([_count_pairs(part) for part in parts], kind="stable")
    first_pairs = _count_pairs(parts[by_agreement[::2]].sum(0))
    second_pairs = _count_pairs(parts[by_agreement[1::2]].sum(0))
    row_count = parts.shape[1]
    expected = first_pairs * second_pairs / (row_count * (row_count - 1) / 2)
    n_pairs = _count_pairs(parts.sum(0))
    return special.pdtrc(n_pairs - 1, DEPENDENCE_FACTOR * expected) < SIGNIFICANCE


def _has_near_duplicates(distinct: Hashes, is_duplicated: np.ndarray) -> bool:
    """Return True if most duplicates also match another row in all but one part.

    Coincidence gives more near matches than exact ones, even for dependent columns.
    """
    row_hashes, is_near = distinct.sum(0), np.zeros(is_duplicated.sum(), bool)
    for part in distinct:
        other_hashes = row_hashes - part
        ordered, duplicated = np.sort(other_hashes), other_hashes[is_duplicated]
        is_near |= (
            ordered.searchsorted(duplicated, "right") - ordered.searchsorted(duplicated)
            > 1
        )
    return is_near.mean() > 0.5


def find_duplicates(X: Any, y: np.ndarray) -> Int[np.ndarray, " rows"] | None:
    """Return a label for each row of ``X`` and ``y``, equal for duplicate rows.

    Return None if there are no more duplicates than coincidence explains.
    """
    target = pd.util.hash_pandas_object(pd.DataFrame(y), index=False).to_numpy()
    is_counter = find_row_counters(X)
    X = X if is_counter.all() else take_columns(X, ~is_counter)
    first = _hash_parts(take_columns(X, np.arange(1)))[0]
    if not _count_pairs(target + first):  # early exit for most tables
        return None
    parts = np.vstack([_hash_parts(X), target])
    labels = pd.factorize(parts.sum(0))[0]
    _, first_indices, counts = np.unique(labels, return_index=True, return_counts=True)
    if len(first_indices) == len(y) or not _has_excess_duplicates(parts):
        return None
    return None if _has_near_duplicates(parts[:, first_indices], counts > 1) else labels
