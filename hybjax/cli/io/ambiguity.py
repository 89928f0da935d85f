"""Ambiguous values: a point in a number, and an NA token in a text column."""

import re
from collections.abc import Iterable

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hybjax.cli.io.files import RawTable, make_notation
from hybjax.cli.options import DataOptions
from hybjax.data import parsing
from hybjax.data.parsing import Notation

_SIGN = "[-+\N{MINUS SIGN}]?"
_THOUSANDS_GROUP = r"[1-9][0-9]{0,2}\.[0-9]{3}"
_SMALL_INTEGER = r"[0-9]{1,3}"
# Before the point: nothing, a leading zero or over 3 digits. Or after it: not 3 digits.
_DECIMAL_NUMBER = rf"^{_SIGN}((0\d*|\d{{4,}})?\.\d+|\d+\.(\d\d?|\d{{4,}}))$"
_ABBREVIATION = re.compile(r"[A-Z]{2,5}")  # such as EU, APAC or a country code


def _match_values(column: pd.Series, pattern: str) -> pd.Series:
    return column.str.fullmatch(_SIGN + pattern, na=False)


def _has_decimal_point(column: pd.Series) -> bool:
    """Return True if a value has a point that cannot separate thousands."""
    values = pa.array(column.array)  # pandas' overhead would dominate on wide tables
    return bool(pc.any(pc.match_substring_regex(values, _DECIMAL_NUMBER)).as_py())


def has_decimal_points(columns: Iterable[pd.Series]) -> bool:
    """Return True if a value in ``columns``, such as 0.5, has a decimal point."""
    return any(map(_has_decimal_point, filter(parsing.is_text, columns)))


def reject_ambiguous_points(
    table: RawTable, names: Iterable[str], options: DataOptions, is_point_decimal: bool
) -> None:
    """Raise if the points in a column of ``table`` may separate thousands.

    Only the columns in ``names`` are checked, and only if ``options`` sets neither
    separator. ``is_point_decimal`` says that other numbers have a decimal point. That
    does not resolve a column of 940 and 1.050, since no decimal format pads only one of
    them.
    """
    if options.decimal is not None or options.thousands is not None:
        return
    # In a spreadsheet or a Parquet file, 1.125 is almost always a typed number.
    is_undecided = table.separator is not None and not is_point_decimal
    for column in filter(parsing.is_text, (table.values[name] for name in names)):
        if _has_decimal_point(column):
            continue
        if not (is_grouped := _match_values(column, _THOUSANDS_GROUP)).any():
            continue
        other_values = parsing.mask_na_tokens(
            column[~is_grouped], make_notation(options)
        ).dropna()
        if not _match_values(other_values, _SMALL_INTEGER).all():
            continue
        grouped = column[is_grouped]
        padded = grouped[grouped.str.endswith("0")]
        # A zero does not count, because fixed formats often shorten 0.000.
        has_integers = bool((other_values != "0").any())
        # Locales that group with a point use the comma in numbers, not between them.
        is_suspect = has_integers or table.separator != ","
        if (has_integers and len(padded)) or (is_undecided and is_suspect):
            example = (padded if len(padded) else grouped).iloc[0]
            raise ValueError(
                f"Column {column.name!r} has numbers such as {example!r}, whose point "
                f"is ambiguous. Set data.thousands=point if that is "
                f"{example.replace('.', '')}, or data.decimal=point if the point is "
                "the decimal separator."
            )


def find_na_tokens(
    column: pd.Series, notation: Notation, tokens: Iterable[str] = parsing.NA_TOKENS
) -> list[str]:
    """Return the ``tokens`` that occur in ``column`` and are not in data.missing."""
    present = set(parsing.format_as_strings(column).dropna().unique())
    return sorted(present.intersection(tokens).difference(notation.missing))


def select_literal_tokens(column: pd.Series, notation: Notation) -> list[str]:
    """Return the NA tokens of the text feature ``column`` that stay categories.

    A model treats the missing values of a text column as one category, so a single
    token loses no information by being missing. Several tokens may have different
    meanings. Those in ``notation.missing`` are always missing.
    """
    tokens = find_na_tokens(column, notation)
    if not tokens:
        return []
    values = parsing.normalize_text(column, notation, na_tokens=())
    if len(tokens) > 1 or values.hasnans:
        return tokens
    is_abbreviated = all(map(_ABBREVIATION.fullmatch, values.unique()))
    return tokens if is_abbreviated else []


def convert_to_text(
    column: pd.Series, notation: Notation, literal_tokens: Iterable[str]
) -> pd.Series:
    """Return ``column`` as text, with NA tokens missing unless ``literal_tokens``."""
    return parsing.normalize_text(
        column, notation, list(set(parsing.NA_TOKENS) - set(literal_tokens))
    )
