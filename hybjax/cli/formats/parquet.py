"""Parquet files. Numbers, dates and categories keep their types."""

from pathlib import Path

import pandas as pd
import pyarrow as pa

from hybjax.cli.formats.text import format_value, make_text_column


def read_parquet(path: Path, decimal: str) -> pd.DataFrame:
    """Return the named columns and index levels of ``path``.

    Durations become seconds. Untyped numbers become text with the separator
    ``decimal``.
    """
    from pyarrow import parquet  # it loads file systems that other formats do not need

    with path.open("rb") as file:
        # Long integers would be rounded if missing values made them floats.
        table = parquet.read_table(file).to_pandas(integer_object_nulls=True)
    named = [n for n in table.index.names if n is not None and n not in table.columns]
    table = table.reset_index(named) if named else table
    columns = {}
    for name, column in table.reset_index(drop=True).items():
        if column.dtype.kind == "m":
            column = column.dt.total_seconds()
        elif column.dtype.kind not in "biufM" and column.dtype != "category":
            values = [format_value(value, decimal) for value in column]
            mask = column.isna().to_numpy()
            column = make_text_column(pa.array(values, pa.large_string(), mask=mask))
        if (label := str(name).strip()) in columns:
            raise ValueError(f"several columns are named {label!r}. Rename them.")
        columns[label] = column
    return pd.DataFrame(columns)
