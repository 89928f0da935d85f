"""The order of the rows in time: from ``data.time``, or checked against the dates."""

import shlex
from contextlib import suppress

import numpy as np
import pandas as pd

from hybjax.cli.options import ROW_ORDER
from hybjax.data import parsing
from hybjax.data.parsing import Notation

# Numbers are times only under these names: a cyclic value such as the month is not.
_TIME_NAMES = {"year", "date", "timestamp"}


def read_times(column: pd.Series, notation: Notation) -> np.ndarray:
    """Return each row's rank in the ``data.time`` column, or NaN if it has no time."""
    times = parsing.parse_column(column, notation)[0]
    if parsing.get_value_type(times) == "text":
        raise ValueError(
            f"data.time names {column.name!r}, which holds neither dates nor numbers. "
            "For dates, set data.date_format, as in data.date_format=%b-%Y."
        )
    return times.rank(method="dense").to_numpy(float, na_value=np.nan)


def _find_time_columns(table: pd.DataFrame, notation: Notation) -> list[pd.Series]:
    """Return the non-constant date columns or, without any, numbers named as times."""
    dates, numbers = [], []
    for name, column in table.items():
        with suppress(ValueError):  # a column in data.drop need not be readable
            values = parsing.parse_column(column, notation)[0].dropna()
            if values.nunique() < 2:
                continue
            if parsing.get_value_type(values) == "date":
                dates.append(values)
            elif (
                parsing.get_value_type(values) == "number"
                and name.lower() in _TIME_NAMES
            ):
                numbers.append(values)
    return dates or numbers


def check_time_order(table: pd.DataFrame, notation: Notation) -> None:
    """Raise if ``table`` has time columns and none of them is in ascending order.

    Values are parsed with ``notation``. One sorted column suffices, since others, such
    as a date of birth, need not be sorted.
    """
    backward_counts = {
        str(times.name): int((times.to_numpy()[1:] < times.to_numpy()[:-1]).sum())
        for times in _find_time_columns(table, notation)
    }
    if not backward_counts or not min(backward_counts.values()):
        return
    name = min(backward_counts, key=backward_counts.__getitem__)
    raise ValueError(
        f"time_series=true needs the rows in time order, but column {name!r} runs "
        f"backwards at {backward_counts[name]:,} of {len(table):,} rows. Set "
        f"{shlex.quote(f'data.time={name}')} to sort by it, or data.time={ROW_ORDER} "
        "if the rows are in time order as they are."
    )
