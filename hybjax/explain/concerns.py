"""Diagnostics that make a result doubtful, each with the columns concerned."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hybjax.data.inputs import convert_to_table, get_column_names
from hybjax.data.names import TableWarning, format_truncated_list
from hybjax.explain import leaks
from hybjax.explain.sampling import encode_target, normalize_columns, sample_table
from hybjax.targets import get_target_class, infer_target

MIN_ORDER_CORRELATION = 0.95  # rank correlation with the row index
MIN_ROWS = 20  # with fewer, a column can be monotonic by coincidence
# A comparison is inconclusive if its interval includes zero and is wider than this
# fraction of the loss. On very few rows the interval itself is unreliable.
MAX_RELATIVE_MARGIN, MIN_HELD_OUT_ROWS = 0.1, 30


class ConcernWarning(TableWarning):
    """A ``Concern`` that ``explain`` has found."""


class Concern(NamedTuple):
    """A warning about the data.

    Attributes
    ----------
    columns : tuple
        The labels of the columns concerned.
    text : str
        The description of the problem.
    remedy : str
        The setting that corrects it, in Python.
    """

    columns: tuple
    text: str
    remedy: str

    def __str__(self) -> str:
        return f"{self.text} {self.remedy}"


def _format_columns(columns: tuple) -> str:
    word = "Column" if len(columns) == 1 else "Columns"
    return f"{word} {format_truncated_list([repr(name) for name in columns])}"


def giveaway(search: Any, X: Any, y: Any, *, groups: Any = None) -> Concern | None:
    """Return a ``Concern`` if one or a few columns of ``X`` determine ``y``.

    ``search`` says whether ``y`` holds classes. If it is fitted, its smallest models
    count as evidence too. Rows of one of ``groups`` are kept together.
    """
    names, X, y = get_column_names(X), convert_to_table(X), np.asarray(y)
    groups = None if groups is None else np.asarray(groups)
    indices = leaks.find_leaks_in_table(X, y, get_target_class(search), groups)
    columns = tuple(names[indices]) or leaks.find_leaks_in_front(search, y)
    if not columns:
        return None
    is_single = len(columns) == 1
    verb = "gives" if is_single else "together give"
    subject, pronoun = ("it", "it") if is_single else ("they", "them")
    return Concern(
        columns,
        f"{_format_columns(columns)} {verb} the target away "
        "almost exactly, which may be a leak.",
        f"If {subject} would not be known when a prediction is needed, "
        f"drop {pronoun} from X and fit again.",
    )


def follows_row_order(X: Any, y: Any) -> Concern | None:
    """Return a ``Concern`` for columns of ``X`` that are monotonic in the row index.

    Counters and dates are. A column that only tracks a sorted ``y`` is not reported.
    """
    names, sample = get_column_names(X), sample_table(convert_to_table(X))
    if len(sample.rows) < MIN_ROWS:
        return None
    y = np.asarray(y)[sample.rows]
    target = encode_target(infer_target(y), y)[:, :1]
    table = sample._replace(
        values=np.hstack([sample.values, target]),
        is_text=np.zeros(len(names) + 1, bool),
    )
    order = normalize_columns(np.arange(len(y), dtype=float)[:, None])[:, 0]
    *by_column, of_target = np.abs(order @ table.compute_ranks(target[:, 0]))
    # In a table sorted by its target, good predictors correlate with the row index
    # too, but less than the target does.
    is_monotonic = np.round(by_column, 6) >= max(
        MIN_ORDER_CORRELATION, round(of_target, 6)
    )
    columns = tuple(names[is_monotonic & ~sample.is_text])
    if not columns:
        return None
    verb = "follows" if len(columns) == 1 else "follow"
    return Concern(
        columns,
        f"{_format_columns(columns)} {verb} the row "
        "order, as a counter or a date does. Shuffled folds then let a model look "
        "ahead.",
        "If the rows are in time order, set cv=TimeSeriesSplit(). If a column only "
        "numbers them, drop it from X.",
    )


def too_few_rows(comparison: pd.DataFrame, n_rows: int) -> Concern | None:
    """Return a ``Concern`` if a ``comparison`` on ``n_rows`` is inconclusive.

    ``comparison`` is a result of ``compare``.
    """
    first, others = comparison.iloc[0], comparison.iloc[1:]
    # Relative to a loss near zero, any interval would be wide.
    scale = max(first["loss"], MAX_RELATIVE_MARGIN * comparison["loss"].max())
    is_clear = (others["low"] > 0) | (others["high"] < 0)
    is_precise = (others["high"] - others["low"]) / 2 <= MAX_RELATIVE_MARGIN * scale
    inconclusive = others[~is_clear & ~(is_precise & (n_rows >= MIN_HELD_OUT_ROWS))]
    if inconclusive.empty:
        return None
    baselines = " or ".join(f"the {name} model" for name in inconclusive.index)
    return Concern(
        (),
        f"The {n_rows:,} held-out rows are too few to tell the {first.name} model from "
        f"{baselines}.",
        "Hold out more rows, or go by the cross-validated score.",
    )
