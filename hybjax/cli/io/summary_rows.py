"""Detection of rows that are not data: a first row of units, a last of totals."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from hybjax.data.parsing import DECORATED_NUMBER, Notation, find_numbers, is_text

_TOTAL = re.compile(r"((grand|sub)[ -]?)?(totals?|sum):?", re.IGNORECASE)
_MEAN = re.compile(r"(average|avg|mean)s?[.:]?", re.IGNORECASE)
_RELATIVE_TOLERANCE = 5e-3  # of a summary that is shown to three digits
_MIN_TERMS = 3  # a sum of fewer numbers, as in 1, 2, 3, can be a coincidence


def reject_units(
    table: pd.DataFrame, notation: Notation, categories: Sequence[str]
) -> None:
    """Raise if the first row of ``table`` has only text, above numeric columns.

    Numbers are parsed with ``notation``. The columns in ``categories`` are ignored.
    """
    first_row = {
        name: column.iloc[0]
        for name, column in table.items()
        if is_text(column) and name not in categories
    }
    if any(re.fullmatch(DECORATED_NUMBER, str(value)) for value in first_row.values()):
        return
    for name, value in first_row.items():
        numbers, non_numeric = find_numbers(table[name], notation)
        if non_numeric == [str(value)] and np.isfinite(numbers).any():
            raise ValueError(
                f"its first row has {value!r} above the numbers of {name!r}. Delete "
                "the row if it holds units or names, or list the NA token in "
                "data.missing, or the column in data.categories."
            )


def reject_totals(table: pd.DataFrame, notation: Notation) -> None:
    """Raise if the last row of ``table`` is labelled a total, or sums most columns.

    Numbers are parsed with ``notation``.
    """
    matches_sum, matches_mean, labels = [], [], []
    for _, column in table.items():
        if column.dtype.kind == "M":
            continue
        numbers, non_numeric = find_numbers(column, notation)
        last, preceding = float(numbers[-1]), numbers[:-1][np.isfinite(numbers[:-1])]
        if np.isfinite(last) and np.count_nonzero(preceding) >= _MIN_TERMS:
            total = preceding.sum(dtype=float)
            matches_sum.append(abs(last - total) < _RELATIVE_TOLERANCE * abs(total))
            matches_mean.append(
                abs(last * len(preceding) - total) < _RELATIVE_TOLERANCE * abs(total)
            )
        elif (
            non_numeric
            and non_numeric[-1] == str(column.iloc[-1])
            and non_numeric.count(non_numeric[-1]) == 1
        ):
            labels.append(non_numeric[-1])
    is_labelled_total = bool(matches_sum) and any(map(_TOTAL.fullmatch, labels))
    # "Average" may be a rating, so the numbers must confirm that label.
    is_mean = 2 * sum(matches_mean) > len(matches_mean)
    is_labelled_mean = is_mean and any(map(_MEAN.fullmatch, labels))
    if is_labelled_total or is_labelled_mean or 2 * sum(matches_sum) > len(matches_sum):
        raise ValueError(
            "its last row holds the totals or averages of the rows above it. Delete "
            "that row or, if it is data, move it up."
        )
