"""Reading a file as named columns, which are text unless Parquet types them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError

from hybjax.cli.formats.compression import DECOMPRESSION_ERRORS
from hybjax.cli.formats.delimited import TITLE_HINT, read_delimited
from hybjax.cli.formats.parquet import read_parquet
from hybjax.cli.formats.spreadsheet import read_spreadsheet
from hybjax.cli.io.summary_rows import reject_totals, reject_units
from hybjax.cli.options import DataOptions
from hybjax.data.names import make_unknown_column_error
from hybjax.data.parsing import Notation

EXCEL = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")

_DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", r"\t": "\t", "pipe": "|"}
_DELIMITERS |= {"space": " ", "point": ".", "apostrophe": "'"}
_READ_ERRORS = (CalamineError, pa.ArrowException, EOFError, OSError, LookupError)


class RawTable(NamedTuple):
    """A file's named columns, before type inference."""

    values: pd.DataFrame
    separator: str | None = None  # None unless the file is delimited text


def _parse_delimiter(option: str, value: str | None, allowed: str = "") -> str | None:
    delimiter = _DELIMITERS.get(value, value) if value is not None else None
    if delimiter is not None and (
        len(delimiter) != 1 or delimiter not in (allowed or delimiter)
    ):
        names = [
            name for name, each in _DELIMITERS.items() if each in (allowed or each)
        ]
        listed = ", ".join(filter(str.isalpha, names))
        raise ValueError(f"data.{option} must be one of {listed}, not {value!r}.")
    return delimiter


def make_notation(options: DataOptions) -> Notation:
    """Return the number, date and NA token notation that ``options`` specifies."""
    decimal = _parse_delimiter("decimal", options.decimal, ".,") or "."
    thousands = _parse_delimiter("thousands", options.thousands, ".,' ")
    if thousands == ".":  # then the decimal separator cannot be a point too
        decimal = ","
    if decimal == thousands:
        raise ValueError("data.decimal and data.thousands cannot both be comma.")
    return Notation(decimal, thousands, options.missing, options.date_format)


def detect_format(path: Path) -> str:
    """Return "parquet", "spreadsheet" or "text", from the suffix of ``path``."""
    if path.suffix.lower() in EXCEL:
        return "spreadsheet"
    name = path.name.lower()
    compressed = r"\.(parquet|pq)(\.(gzip|gz|snappy|zstd?|br|brotli|lz4))?$"
    return "parquet" if re.search(compressed, name) else "text"


def _normalize_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def find_columns(requested: Iterable[str], names: Iterable[str]) -> dict[str, str]:
    """Map each ``requested`` name to its match in ``names``, if it has one.

    A match is exact, or else the only name that is equal up to case, whitespace and
    Unicode form.
    """
    names, requested = set(names), list(requested)
    by_normalized_name: dict[str, list[str]] = {}
    for name in names.difference(requested):
        by_normalized_name.setdefault(_normalize_name(name), []).append(name)
    matches = {
        name: [name]
        if name in names
        else by_normalized_name.get(_normalize_name(name), [])
        for name in requested
    }
    return {
        name: candidates[0]
        for name, candidates in matches.items()
        if len(candidates) == 1
    }


def resolve_column(option: str, reference: object, names: pd.Index) -> str:
    """Return the column in ``names`` that ``reference`` gives by name or index.

    If there is none, the error names ``option``.
    """
    reference = str(reference)
    if reference in names:
        return reference
    if matches := find_columns([reference], names):
        return matches[reference]
    if re.fullmatch(r"0|-?[1-9]\d*", reference):
        index = int(reference)
        if -len(names) <= index < len(names):
            return str(names[index])
    raise make_unknown_column_error(option, reference, names)


def _apply_header(
    rows: pd.DataFrame, header: bool | None, known_names: Sequence[str]
) -> pd.DataFrame:
    """Name the columns from the first row, if it is detected or declared a header."""
    indices = [str(index) for index in range(rows.shape[1])]
    if header is False:
        return rows.set_axis([f"x{index}" for index in indices], axis=1)
    names = rows.iloc[0].fillna("").tolist()
    recognised = find_columns(known_names, names).values()
    if sum(map(bool, names)) <= max(len(names) / 2, 1) and not recognised:
        raise ValueError(
            f"its first line is not a full header. {TITLE_HINT} Otherwise set "
            "data.sep, or a spreadsheet's data.sheet."
        )
    numbers = {n for n in names if re.fullmatch(r"[-+]?[\d.,]+([eE][-+]?\d+)?", n)}
    is_ambiguous = numbers and names != indices and numbers.issuperset(recognised)
    if header is None and is_ambiguous:
        raise ValueError(
            "its first row holds numbers, so it may not be a header. Set "
            "data.header=false and give columns by index (data.target=-1 is the "
            "last), or data.header=true if these are names."
        )
    return _drop_unnamed_columns(rows.iloc[1:].set_axis(names, axis=1))


def _drop_unnamed_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Drop an unnamed first column (pandas' or R's row labels), and empty ones."""
    is_unnamed = table.columns == ""
    for index in np.flatnonzero(is_unnamed):
        if index > 0 and table.iloc[:, index].notna().any():
            raise ValueError(
                f"column {index + 1} has values but no name. Name it. {TITLE_HINT}"
            )
    table = table.loc[:, ~is_unnamed]
    if table.columns.has_duplicates:
        name = table.columns[table.columns.duplicated()][0]
        raise ValueError(
            f"several columns are named {name!r}. Rename them. {TITLE_HINT}"
        )
    return table


def _read_format(
    path: Path, options: DataOptions, known_names: Sequence[str]
) -> RawTable:
    decimal, separator = make_notation(options).decimal, None
    if detect_format(path) == "parquet":
        return RawTable(read_parquet(path, decimal))
    if detect_format(path) == "spreadsheet":
        labels = [*options.categories, *options.keep]
        rows = read_spreadsheet(path, options.sheet, options.skip_rows, decimal, labels)
    else:
        rows, separator = read_delimited(
            path,
            _parse_delimiter("sep", options.sep),
            options.encoding,
            options.skip_rows,
        )
    if (first := rows.first_valid_index()) is None:
        raise ValueError("it is empty.")
    return RawTable(
        _apply_header(rows.loc[first:], options.header, known_names), separator
    )


def read_table(
    path: Path,
    options: DataOptions,
    known_names: Sequence[str] = (),
    *,
    keep_empty_rows: bool = False,
) -> RawTable:
    """Return the rows of ``path``, in the file format that ``options`` specifies.

    A first row that contains one of ``known_names`` is a header. ``keep_empty_rows``
    keeps rows whose values are all missing, but not blank lines.
    """
    if not path.is_file():
        raise ValueError(f"There is no file {path}. Check data.path.")
    try:
        all_rows, separator = _read_format(path, options, known_names)
        table = all_rows.dropna(how="all")
        if table.empty:
            raise ValueError("it has no rows of data.")
        reject_units(table, make_notation(options), options.categories)
        reject_totals(table, make_notation(options))
    except UnicodeError:
        raise ValueError(
            f"Cannot read {path}: it is not {options.encoding} text. Set "
            "data.encoding, such as cp1252 or utf-16."
        ) from None
    except (ValueError, *_READ_ERRORS, *DECOMPRESSION_ERRORS) as error:
        raise ValueError(f"Cannot read {path}: {error}") from None
    table = all_rows if keep_empty_rows else table
    return RawTable(table.reset_index(drop=True), separator)
