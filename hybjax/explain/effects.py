"""Partial dependence: predictions as one column varies and the others are fixed."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy import sparse

from hybjax.data.columns import take_column, take_rows
from hybjax.data.constraints import resolve_column_indices
from hybjax.data.inputs import convert_to_table, get_column_names
from hybjax.explain.sampling import is_ordered, sample_row_indices
from hybjax.targets import get_target_class
from hybjax.warning_filters import suppress_warnings

CURVE_POINTS, CURVE_ROWS = 15, 100
DIRECTION_POINTS, DIRECTION_ROWS = 5, 32
TAIL_FRACTION = 0.05  # excluded at each end, where a model has few rows
MIN_NET_CHANGE = 0.5  # over the total change: a ratio of 3 to 1 between the directions
MAX_VALUES = 2**22  # in one table of altered rows

Grid = Int[np.ndarray, " points"]  # the rows of the table that hold the values


def _make_grid(column: pd.Series, n_points: int) -> Grid:
    """Return the rows that hold ordered quantiles, or the most frequent categories."""
    column = column.reset_index(drop=True).dropna()
    firsts = column.drop_duplicates()
    if not is_ordered(column):
        counts = firsts.astype(object).map(column.astype(object).value_counts())
        most_frequent = counts.sort_values(ascending=False, kind="stable")
        return most_frequent.index[:n_points].to_numpy()
    if len(firsts) > n_points:
        ranks = np.linspace(TAIL_FRACTION, 1 - TAIL_FRACTION, n_points) * (
            len(column) - 1
        )
        quantiles = column.sort_values().iloc[ranks.round().astype(int)]
        if quantiles.nunique() > 1:
            return quantiles.drop_duplicates().index.to_numpy()
    ranks = sample_row_indices(len(firsts), n_points)
    return firsts.sort_values().index.to_numpy()[ranks]


def substitute_values(X: Any, rows: np.ndarray, sources: dict[int, np.ndarray]) -> Any:
    """Return a copy of ``rows`` of ``X``, with some columns taken from other rows.

    ``sources`` maps a column index to row indices, of the same shape as ``rows``.
    """
    table = take_rows(X, rows)
    table = table.toarray() if sparse.issparse(X) else table.copy()
    for index, source_rows in sources.items():
        values = take_column(X, index).iloc[source_rows]
        if isinstance(table, pd.DataFrame):
            table.isetitem(index, values.array)
        else:
            table[:, index] = values
    return type(X)(table) if sparse.issparse(X) else table


def _expand_grids(X: Any, base: np.ndarray, grids: dict[int, Grid]) -> Any:
    """Return the ``base`` rows once for each grid point, with its value set."""
    varied_columns = np.repeat(
        list(grids), [len(grid) * len(base) for grid in grids.values()]
    )
    value_rows = np.repeat(np.concatenate(list(grids.values())), len(base))
    rows = np.resize(base, len(varied_columns))
    sources = {i: np.where(varied_columns == i, value_rows, rows) for i in grids}
    return substitute_values(X, rows, sources)


def _predict_grids(
    model: Any, X: Any, base: np.ndarray, grids: dict[int, Grid]
) -> pd.DataFrame:
    """Return the outputs of ``model`` for the rows of ``_expand_grids``."""
    table = _expand_grids(X, base, grids)
    return get_target_class(model).tabulate_predictions(model, table)


def effect(model: Any, X: Any, column: Any) -> pd.DataFrame:
    """Return the partial dependence: the mean prediction at each value of a column.

    Parameters
    ----------
    model : fitted estimator or search
    X : table
        The values, and the rows that are averaged over, are taken from it.
    column : label or index

    Returns
    -------
    DataFrame
        Indexed by the column's quantiles, or its most frequent categories. It has one
        column of predictions, or of the second class's probability, or else one for
        each class or target.
    """
    (index,) = resolve_column_indices("column", [column], get_column_names(X))
    X = convert_to_table(X)
    values = take_column(X, index)
    grid = _make_grid(values, CURVE_POINTS)
    base = sample_row_indices(X.shape[0], CURVE_ROWS)
    if not len(grid):
        return pd.DataFrame(index=pd.Index([], name=column))
    with suppress_warnings():  # predict has already warned of unseen values in X
        outputs = _predict_grids(model, X, base, {index: grid})
    means = outputs.groupby(np.repeat(np.arange(len(grid)), len(base))).mean()
    return means.set_axis(pd.Index(values.iloc[grid].tolist(), name=column))


def _classify_direction(curves: Float[np.ndarray, "points rows outputs"]) -> int:
    steps = np.diff(curves, axis=0)
    net, total = steps.sum((0, 1)), np.abs(steps).sum((0, 1))
    threshold = MIN_NET_CHANGE * total
    return int((net > threshold).all()) - int((net < -threshold).all())


def compute_directions(
    model: Any, X: Any, kept: Sequence[int]
) -> Int[np.ndarray, " columns"]:
    """Return 1, -1 or 0 by column: the sign of a mostly monotonic effect.

    Only the column indices ``kept`` are evaluated, on rows of ``X``.
    """
    columns = {index: take_column(X, index) for index in kept}
    grids = {
        index: _make_grid(column, DIRECTION_POINTS)
        for index, column in columns.items()
        if is_ordered(column) and column.notna().any()
    }
    base = sample_row_indices(X.shape[0], DIRECTION_ROWS)
    directions = np.zeros(X.shape[1], int)
    # A frame that was read from a file is slow to take rows from, unlike its copy.
    needed = np.unique(np.concatenate([base, *grids.values()]))
    X, base = take_rows(X, needed).copy(), np.searchsorted(needed, base)
    grids = {key: np.searchsorted(needed, grid) for key, grid in grids.items()}
    batch_size = max(MAX_VALUES // (DIRECTION_POINTS * len(base) * X.shape[1]), 1)
    for start in range(0, len(grids), batch_size):
        batch = dict(list(grids.items())[start : start + batch_size])
        outputs = _predict_grids(model, X, base, batch).to_numpy()
        curves = outputs.reshape(-1, len(base), outputs.shape[1])
        ends = np.cumsum([len(grid) for grid in batch.values()])
        directions[list(batch)] = [
            _classify_direction(column_curves)
            for column_curves in np.split(curves, ends[:-1])
        ]
    return directions
