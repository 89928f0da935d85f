"""Raw values as Arrow strings, the representation that all readers share."""

import datetime
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_PADDING = " \t\r\n\0\u00a0\u202f\u200b\ufeff"


def format_value(value: Any, decimal: str) -> str:
    """Return ``value`` as text that parses back with the separator ``decimal``."""
    if isinstance(value, float | Decimal):
        return str(value).removesuffix(".0").replace(".", decimal)
    if isinstance(value, datetime.date):
        return value.isoformat()
    return str(value)


def make_text_column(values: pa.Array | pa.ChunkedArray) -> pd.Series:
    """Return ``values`` as trimmed strings. Empty strings become missing values."""
    trimmed = pc.utf8_trim(values.cast(pa.large_string()), _PADDING)
    return pd.Series(
        pd.arrays.ArrowStringArray(pc.if_else(pc.equal(trimmed, ""), None, trimmed))
    )


def make_text_table(columns: Iterable[pa.Array | pa.ChunkedArray]) -> pd.DataFrame:
    """Return a table of ``columns`` as text, labelled by column index."""
    return pd.DataFrame(dict(enumerate(map(make_text_column, columns))))
