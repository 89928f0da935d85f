"""The weekday, month, day of the year and hour of a date column."""

from functools import partial
from operator import attrgetter, methodcaller
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import FeatureUnion, Pipeline
from sklearn.preprocessing import SplineTransformer, StandardScaler

from hybjax.data.column_types import (
    ColumnType,
    compose_functions,
    make_function_step,
    make_reader,
)
from hybjax.data.columns import ColumnMetadata, take_column

# By pandas' attribute: the cycle's length in days, its length in the attribute's
# units, and the basis functions that a linear model gets for it.
CYCLES = {
    "dayofweek": (7, 7, 7),
    "month": (365, 12, 0),  # the day of the year has a basis function for each
    "dayofyear": (365, 366, 12),
    "hour": (1, 24, 24),
}
MAX_ROWS = 5000  # sampled to test whether an attribute varies


def find_date_columns(columns: ColumnMetadata) -> list[int]:
    """Return the indices of the non-constant date columns in ``columns``."""
    is_date = np.isin(columns.types, [ColumnType.DATE, ColumnType.DATE_TEXT])
    return np.flatnonzero(is_date & columns.is_varying).tolist()


def _make_extractor(encoding: tuple, zone: Any, attribute: str) -> Any:
    """Return a function from a date column to ``attribute`` in the time ``zone``."""
    to_dates = partial(pd.to_datetime, unit="D", utc=True)
    return compose_functions(
        make_reader(*encoding),
        np.ravel,
        to_dates,
        methodcaller("round", "s"),  # days as floats are exact to microseconds only
        methodcaller("tz_convert", zone),
        attrgetter(attribute),
        partial(np.asarray, dtype=float),
        methodcaller("reshape", -1, 1),
    )


def make_calendar_steps(
    X: Any, columns: ColumnMetadata, index: int, *, as_basis: bool
) -> FeatureUnion | None:
    """Return a transformer of the date column ``index`` of ``X``, if it has cycles.

    A cycle counts if the dates span more than one. With ``as_basis``, each is a set of
    periodic hat functions, for a linear model. Otherwise it is one number, for trees.
    """
    column = take_column(X, index)
    sample, zone = column.iloc[:: -(-len(column) // MAX_ROWS)], "UTC"
    if isinstance(column.dtype, pd.DatetimeTZDtype):
        zone = column.dtype.tz
    span, parts = columns.ranges.high[index] - columns.ranges.low[index], []
    for attribute, (days, period, basis_count) in CYCLES.items():
        extract = _make_extractor(columns.get_encoding(index), zone, attribute)
        if span <= days or pd.Series(extract(sample.to_frame())[:, 0]).nunique() < 2:
            continue
        steps = [("read", make_function_step(extract))]
        if as_basis and basis_count:
            knots = np.linspace(0, period, basis_count + 1)[:, None]
            basis = SplineTransformer(
                degree=1, knots=knots, extrapolation="periodic", handle_missing="zeros"
            )
            steps += [("basis", basis), ("scale", StandardScaler())]
        if basis_count or not as_basis:
            parts.append((attribute, Pipeline(steps)))
    return FeatureUnion(parts) if parts else None
