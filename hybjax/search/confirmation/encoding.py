"""Any table as standardised numeric features, and its groups of near-duplicates."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.special import ndtr, ndtri
from scipy.stats import rankdata

from hybjax.data.column_types import ColumnType, make_reader
from hybjax.data.columns import ColumnMetadata, take_columns

MAX_LEVELS = 64  # the most frequent categories of a column. The others are pooled
# The rank correlation of near-duplicates. Given the other, each keeps an eighth of its
# variance, so that a test of it alone would need eight times the rows.
MIN_CORRELATION = 0.93
MIN_OVERLAP = 0.5  # of two columns' rows: fewer say little about the remaining ones
BLOCK_COLUMNS = 512  # whose correlations with all others are in memory at once
RANK_TOLERANCE = 1e-4  # of a variance, below which float32 features are collinear

Features = Float[np.ndarray, "rows features"]


class EncodedTable(NamedTuple):
    """Features of mean 0 and variance 1. A missing number is 0, and has a flag."""

    values: Features
    source: Int[np.ndarray, " features"]  # the input column
    is_number: Bool[np.ndarray, " features"]  # a normal score, not a category or flag
    is_flag: Bool[np.ndarray, " features"]  # of a number's missing values


def standardise(values: np.ndarray) -> Features:
    """Return float32 columns of mean 0 and variance 1. A constant one is 0."""
    centred = values - values.mean(0, dtype=float)
    deviation = centred.std(0)
    return (centred / np.where(deviation > 0, deviation, np.inf)).astype(np.float32)


def whiten(values: Features, min_variance: float = RANK_TOLERANCE) -> Features:
    """Return the principal components of centred ``values``, the largest first.

    Each has variance 1. Those whose variance was below ``min_variance`` are dropped.
    """
    vectors, lengths, _ = np.linalg.svd(values, full_matrices=False)
    return vectors[:, lengths**2 > min_variance * len(values)] * len(values) ** 0.5


def _encode_numbers(numbers: np.ndarray) -> np.ndarray:
    """Return normal scores, in which no skew or outlier hides a dependence."""
    is_present = np.isfinite(numbers)
    ranks, scores = rankdata(numbers[is_present]), np.zeros(len(numbers))
    if len(ranks) and np.ptp(ranks):
        present = ndtri(ranks / (len(ranks) + 1))
        scores[is_present] = present - present.mean()
    return standardise(np.column_stack([scores, ~is_present]))


def _encode_categories(labels: np.ndarray) -> np.ndarray:
    codes = pd.factorize(labels, use_na_sentinel=False)[0]
    counts = np.bincount(codes)
    levels = np.argsort(-counts, kind="stable")[:MAX_LEVELS]
    # A category of one row cannot be predicted, and shows nothing.
    levels = levels[: max(np.count_nonzero(counts[levels] > 1), 1)]
    return whiten(standardise(codes[:, None] == levels))


def _read_columns(
    X: Any, columns: ColumnMetadata, indices: np.ndarray
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each of ``indices`` with its values, as floats or as labels."""
    by_encoding: dict[tuple, list[int]] = {}
    for index in indices.tolist():
        by_encoding.setdefault(columns.get_encoding(index), []).append(index)
    for encoding, members in by_encoding.items():
        values = make_reader(*encoding)(take_columns(X, np.array(members)))
        values = values.toarray() if sparse.issparse(values) else np.asarray(values)
        yield from zip(members, values.T, strict=True)


def encode_table(X: Any, columns: ColumnMetadata, support: np.ndarray) -> EncodedTable:
    """Return the features of the columns of ``X`` in the mask ``support``."""
    blocks, sources, is_number, is_flag = [], [], [], []
    for index, values in _read_columns(X, columns, np.flatnonzero(support)):
        is_text = columns.types[index] == ColumnType.TEXT
        block = _encode_categories(values) if is_text else _encode_numbers(values)
        kept = np.flatnonzero(block.any(0))
        blocks.append(block[:, kept].T)
        sources += [index] * len(kept)
        is_number.append((kept == 0) & (not is_text))
        is_flag.append((kept == 1) & (not is_text))
    return EncodedTable(
        np.concatenate(blocks).T,  # each feature is contiguous
        np.array(sources, int),
        np.concatenate(is_number),
        np.concatenate(is_flag),
    )


def _iter_near_duplicates(table: EncodedTable) -> Iterator[np.ndarray]:
    """Yield arrays of shape (2, pairs), of columns that share most of their variance.

    The measure is the mean squared canonical correlation, so that categories match
    under any labels. Two numbers are compared by rank, on the rows that have both.
    """
    values, source = table.values[:, ~table.is_flag], table.source[~table.is_flag]
    is_number = table.is_number[~table.is_flag]
    ranks = ndtr(values[:, is_number]) - 0.5
    values[:, is_number] = ranks / ranks.std(0)
    starts = np.flatnonzero(np.diff(source, prepend=-1))
    sizes, row_count = np.diff(starts, append=len(source)), len(values)
    squares, is_present = values**2, np.ones_like(values)
    for flag in np.flatnonzero(table.is_flag):
        is_present[:, source == table.source[flag]] = table.values[:, [flag]] < 0
    for first in range(0, len(starts), BLOCK_COLUMNS):
        columns = slice(first, first + BLOCK_COLUMNS)
        block = slice(starts[first], starts[first] + sizes[columns].sum())
        norms: Any = float(row_count) ** 2
        if table.is_flag.any():
            common = squares[:, block].T @ is_present
            common *= is_present[:, block].T @ squares
            norms = np.maximum(common, MIN_OVERLAP * norms)
        shared = (values[:, block].T @ values) ** 2 / norms
        shared = np.add.reduceat(shared, starts[columns] - block.start, axis=0)
        shared = np.add.reduceat(shared, starts, axis=1)
        required = MIN_CORRELATION**2 * np.maximum.outer(sizes[columns], sizes)
        left, right = np.nonzero(shared >= required)
        yield source[starts[np.array([first + left, right])]]


def group_columns(
    table: EncodedTable, group_index: np.ndarray
) -> Int[np.ndarray, " columns"]:
    """Return each column's group, numbered in the order of the columns.

    A group holds the near-duplicates of all its columns, and all columns of an equal
    ``group_index``, which is -1 for a column of no group.
    """
    count, grouped = len(group_index), np.flatnonzero(group_index >= 0)
    # Each of the user's groups is one more node, after the columns.
    memberships = np.array([grouped, count + group_index[grouped]])
    edges = np.hstack([memberships, *_iter_near_duplicates(table)])
    graph = sparse.coo_array((np.ones(edges.shape[1]), tuple(edges)), (2 * count,) * 2)
    return pd.factorize(connected_components(graph, directed=False)[1][:count])[0]
