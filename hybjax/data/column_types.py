"""Column types, and the functions that convert each to floats or strings.

A saved model has to load without hybjax, so they call only what NumPy, pandas and
scikit-learn provide.
"""

import re
from collections.abc import Callable
from enum import IntEnum
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import check_array

from hybjax.data import parsing

# A column with this few values is categorical, however short the table is.
FEW_CATEGORIES = 15
DISTINCT_SAMPLE = 100  # distinct values that are tested for a number or a date

# As pandas' ``infer_dtype`` names them.
NUMERIC_DTYPES = {
    "integer",
    "floating",
    "mixed-integer-float",
    "decimal",
    "boolean",
    "empty",
}
DATE_DTYPES = {"datetime64", "datetime", "date"}
DURATION_DTYPES = {"timedelta64", "timedelta"}
# The zeros of "1.0", which an integer gains when NaN makes its column float.
_TRAILING_ZEROS = r"^(-?\d+)\.0+$"
_WHOLE_NUMBER = re.compile(r"-?\d+(\.0+)?|nan")
_TEXT_REPLACEMENTS = {r"^\s+|\s+$": "", "\N{MINUS SIGN}": "-"}


class ColumnType(IntEnum):
    """How a column's values are stored, which determines its reader."""

    NUMBER = 0
    BOXED_NUMBER = 1  # numbers held as Python objects, or in pandas' sparse arrays
    DATE = 2
    DURATION = 3
    TEXT = 4  # and pandas' categories, whatever their values are
    NUMBER_TEXT = 5
    DATE_TEXT = 6


def is_numeric_dtype(dtype: Any) -> bool:
    """Return True if ``dtype`` holds dense booleans, integers or floats."""
    return dtype.kind in "biuf" and not isinstance(dtype, pd.SparseDtype)


def _infer_text_type(values: pd.Series) -> tuple[ColumnType, str | None]:
    """Return the type of the present ``values`` of a text column, as the CLI does.

    Unlike a file, a frame has dtypes. Text that a reader would have parsed, such as
    postal codes, was made text on purpose, and stays a category if its values repeat.
    """
    distinct = values.unique()
    repeats = len(distinct) <= max(len(values) / 2, FEW_CATEGORIES)
    sample = [str(value).strip() for value in distinct[:DISTINCT_SAMPLE]]
    is_code = repeats and all(map(_WHOLE_NUMBER.fullmatch, map(str, distinct)))
    if is_code or not any(map(parsing.NUMBER_OR_DATE.fullmatch, sample)):
        return ColumnType.TEXT, None
    text = parsing.format_as_strings(values.reset_index(drop=True)).str.strip()
    text = text[text != ""]
    try:
        parsed, date_format = parsing.parse_column(text, parsing.Notation())
    except parsing.AmbiguousColumnError as error:
        number_fraction = pd.to_numeric(text, errors="coerce").notna().mean()
        is_label = (
            number_fraction < parsing.MIN_PARSED_FRACTION
            and text.nunique() <= FEW_CATEGORIES
        )
        if is_label and not error.is_date:  # such as "5%" and "10%"
            return ColumnType.TEXT, None
        function = "pandas.to_datetime" if error.is_date else "pandas.to_numeric"
        raise ValueError(
            f"{error.cause} Convert it with {function}, declare it a category with "
            "astype('category'), or drop it."
        ) from None
    if parsed.dtype.kind == "M":
        return ColumnType.DATE_TEXT, date_format
    return (
        ColumnType.NUMBER_TEXT if parsed.dtype.kind in "iuf" else ColumnType.TEXT,
        None,
    )


def infer_column_type(name: Any, column: pd.Series) -> tuple[ColumnType, str | None]:
    """Return the type of a ``column`` with a non-numeric dtype, and its date format."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return ColumnType.TEXT, None
    inferred = pd.api.types.infer_dtype(column, skipna=True)
    if inferred in NUMERIC_DTYPES:
        return ColumnType.BOXED_NUMBER, None
    if inferred in DATE_DTYPES:
        return ColumnType.DATE, None
    if inferred in DURATION_DTYPES:
        return ColumnType.DURATION, None
    if inferred == "complex":
        raise ValueError(f"Complex data not supported, as in column {name!r}.")
    values = column.dropna().rename(name)
    if inferred != "string" and not values.map(pd.api.types.is_hashable).all():
        raise TypeError(
            f"Column {name!r} holds a container, but an argument must be a string or "
            "a number."
        )
    return _infer_text_type(values)


def make_function_step(function: Callable, **options: Any) -> FunctionTransformer:
    """Return a step that calls ``function(X, **options)`` and keeps column names."""
    return FunctionTransformer(
        function, kw_args=options or None, feature_names_out="one-to-one"
    )


def compose_functions(*functions: Callable) -> Callable:
    """Return the composition of ``functions``, which pickles without hybjax."""
    steps = make_pipeline(*map(FunctionTransformer, functions))
    return steps.set_output(transform="default").transform


def make_reader(
    column_type: ColumnType, date_format: str | None = None, *, exact: bool = True
) -> Callable:
    """Return a function that converts columns of ``column_type`` to an array.

    The array has shape (rows, columns) and holds floats or strings, with NaN for
    missing values.

    Unless ``exact``, float32 is kept. Kernel ridge at a small alpha has errors of tens
    of percent in float32.
    """
    to_floats = partial(
        check_array,
        dtype=np.float64 if exact else (np.float64, np.float32),
        accept_sparse="csr",
        ensure_all_finite="allow-nan",
    )
    to_objects = methodcaller("to_numpy", dtype=object, copy=True, na_value=np.nan)
    in_days = methodcaller("__truediv__", pd.Timedelta(days=1))
    parse_dates = methodcaller("apply", pd.to_datetime, format=date_format, utc=True)
    since_1970 = methodcaller("__sub__", pd.Timestamp("1970-01-01", tz="UTC"))
    from_dates = parse_dates, since_1970, in_days, to_floats
    clean_text = (
        methodcaller("replace", parsing.NA_TOKEN_PATTERN, np.nan, regex=True),
        methodcaller("replace", _TEXT_REPLACEMENTS, regex=True),
    )
    match column_type:
        case ColumnType.NUMBER:
            return to_floats
        case ColumnType.BOXED_NUMBER:
            return compose_functions(pd.DataFrame, to_objects, to_floats)
        case ColumnType.NUMBER_TEXT:
            parse = methodcaller("apply", pd.to_numeric)
            return compose_functions(
                pd.DataFrame, *clean_text, parse, to_objects, to_floats
            )
        case ColumnType.DATE:
            return compose_functions(pd.DataFrame, *from_dates)
        case ColumnType.DATE_TEXT:
            return compose_functions(pd.DataFrame, *clean_text, *from_dates)
        case ColumnType.DURATION:
            to_durations = methodcaller("apply", pd.to_timedelta)
            return compose_functions(pd.DataFrame, to_durations, in_days, to_floats)
    return compose_functions(
        pd.DataFrame,
        methodcaller("astype", "string"),
        methodcaller("replace", _TRAILING_ZEROS, r"\1", regex=True),
        methodcaller("replace", "nan", pd.NA),  # NaN that was converted to text
        to_objects,
    )
