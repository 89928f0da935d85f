"""Type inference for text columns: numbers, dates or text.

The command and the estimators share this inference. A column that could be read in two
ways is an error that names the option to set.
"""

import re
import unicodedata
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.tseries.api import guess_datetime_format

TEXT = pd.StringDtype("pyarrow")

# In a text column only these exact tokens are missing: "Na" and "None" are values.
NA_TOKENS = ["?", "NA", "N/A", "n/a", "#N/A", "N.A.", "n.a.", "<NA>"]
NA_TOKENS += ["NaN", "nan", "NaT", "null", "NULL", r"\N"]
# In numeric and date columns these count too, and letter case is ignored.
_NUMERIC_NA_TOKENS = [token.lower() for token in NA_TOKENS]
_NUMERIC_NA_TOKENS += ["-", "--", "\N{EN DASH}", "\N{EM DASH}", ".", "none", "missing"]
_NUMERIC_NA_TOKENS += ["#div/0!", "#value!", "#num!", "#ref!"]

# A column with this fraction of numbers or dates is not categorical.
MIN_PARSED_FRACTION = 0.8
_SAMPLE_SIZE = 1000  # values that are tested to estimate that fraction

_NUMBER = r"(?i)[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)"
DECORATED_NUMBER = (
    r"[-+(\u2212]?([$€£¥]|USD|EUR|GBP)?\s?[-+]?\d[\d.,'\s\u2019]*(e[-+]?\d+)?"
    r"([$€£¥%)-]|USD|EUR|GBP)?"
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAYS = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",
    r"\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?",
    rf"\d\d?[- ]{_MONTH}[- ]\d{{2,4}}",
    rf"{_MONTH} \d\d?,? \d{{4}}",
)
_DATE = rf"({'|'.join(_DAYS)})([ T,]+\d\d?:\d\d.*)?"
_ISO = "ISO8601"
NUMBER_OR_DATE = re.compile(
    f"(?i){DECORATED_NUMBER}|{_NUMBER.removeprefix('(?i)')}|{_DATE}"
)
NA_TOKEN_PATTERN = rf"(?i)^\s*({'|'.join(map(re.escape, _NUMERIC_NA_TOKENS))}|)\s*$"


class AmbiguousColumnError(ValueError):
    """Text that resembles numbers or dates, and has no unambiguous reading.

    ``cause`` is the message without its remedy, which names the command's options.
    """

    def __init__(self, message: str, cause: str = "", is_date: bool = False) -> None:
        super().__init__(message)
        self.cause, self.is_date = cause, is_date


@dataclass(frozen=True)
class Notation:
    """The text format of numbers, missing values and dates."""

    decimal: str = "."
    thousands: str | None = None
    missing: Sequence[str] = ()
    date_format: str | None = None


def is_text(column: pd.Series) -> bool:
    """Return True if ``column`` has a pandas string dtype."""
    return isinstance(column.dtype, pd.StringDtype)


def format_as_strings(column: pd.Series) -> pd.Series:
    """Return ``column`` as strings. Integral floats lose their ".0" suffix."""
    if is_text(column):
        return column
    text = column.astype(object).map(str).astype(TEXT).where(column.notna())
    if column.dtype.kind == "f":
        return text.str.removesuffix(".0")
    return text


def normalize_text(
    column: pd.Series, notation: Notation, na_tokens: Sequence[str] = NA_TOKENS
) -> pd.Series:
    """Return ``column`` as NFC-normalized Python strings, with NaN for NA tokens.

    The tokens are ``na_tokens`` and ``notation.missing``.
    """
    text = format_as_strings(column)
    codes, values = pd.factorize(text.mask(text.isin([*na_tokens, *notation.missing])))
    composed = [unicodedata.normalize("NFC", value) for value in values]
    strings = np.array([*composed, np.nan], dtype=object)[codes]  # NaN has code -1
    return pd.Series(strings, index=column.index, name=column.name, dtype=object)


def mask_na_tokens(text: pd.Series, notation: Notation) -> pd.Series:
    """Return numeric or date ``text`` with every NA token masked."""
    return text.mask(
        text.str.lower().isin(_NUMERIC_NA_TOKENS) | text.isin(notation.missing)
    )


def _cast_numbers(text: pd.Series) -> np.ndarray:
    """Cast ``text`` to integers if exact, else floats. Raises ``ArrowInvalid``."""
    strings = pa.array(text.array)
    numbers = np.array(strings.cast(pa.float64()))
    if np.array_equal(numbers, numbers.round()):
        with suppress(pa.ArrowInvalid):
            return np.array(strings.cast(pa.int64()))
    return numbers


def _normalize_numbers(text: pd.Series, notation: Notation) -> pd.Series:
    """Return ``text`` in Python's number syntax. Misplaced separators are kept."""
    text = text.str.replace("\N{MINUS SIGN}", "-")
    if notation.thousands:
        similar = {" ": " \u00a0\u2009\u202f", "'": "'\u2019"}
        separator = f"[{similar.get(notation.thousands, notation.thousands)}]"
        # India groups the digits in pairs, but for the last three.
        integer_part = rf"[-+]?[1-9]\d{{0,2}}({separator}\d{{2,3}})*{separator}\d{{3}}"
        grouped = text.str.fullmatch(
            rf"{integer_part}({re.escape(notation.decimal)}\d*)?"
        )
        text = text.mask(
            grouped.fillna(False), text.str.replace(separator, "", regex=True)
        )
    if notation.decimal != ".":
        text = text.mask(text.str.contains(".", regex=False, na=False))
        text = text.str.replace(notation.decimal, ".")
    return text


def find_numbers(column: pd.Series, notation: Notation) -> tuple[np.ndarray, list[str]]:
    """Parse ``column``, and return its numbers and its non-numeric strings.

    The numbers have shape (rows,), with NaN for missing and non-numeric values.
    """
    if column.dtype.kind in "biuf":
        dtype = float if column.hasnans else getattr(column.dtype, "numpy_dtype", None)
        return np.array(column.astype(dtype or column.dtype)), []
    text = format_as_strings(column)
    if notation.decimal == ".":
        with suppress(pa.ArrowInvalid):
            return _cast_numbers(text), []
    present = mask_na_tokens(text, notation)
    normalized = _normalize_numbers(present, notation)
    is_number = normalized.str.fullmatch(_NUMBER, na=False)
    non_numeric = present[~is_number].dropna().tolist()
    return _cast_numbers(normalized.where(is_number)), non_numeric


def find_flags(column: pd.Series, notation: Notation) -> pd.Series | None:
    """Parse true/false text as booleans (floats if any is missing), or return None."""
    lower = mask_na_tokens(format_as_strings(column), notation).str.lower()
    if not lower.dropna().isin(["true", "false"]).all():
        return None
    flags = lower.isin(["true"]).astype(bool)
    return flags.astype(float).where(lower.notna()) if lower.hasnans else flags


def _make_non_numeric_error(name: object, value: str) -> ValueError:
    cause = f"Column {name!r} is numeric but for values such as {value!r}."
    return AmbiguousColumnError(
        f"{cause} Set data.decimal (point or comma) or data.thousands (comma, point or "
        "space) for such numbers, list the NA token in data.missing, or remove "
        "units and totals. A column of codes belongs in data.categories or data.drop.",
        cause,
    )


def _mask_na_values(
    numbers: np.ndarray, column: pd.Series, notation: Notation
) -> pd.Series:
    """Return ``numbers`` indexed as ``column``, with codes such as -999 masked."""
    values = pd.Series(numbers, index=column.index, name=column.name)
    if not notation.missing or numbers.dtype.kind == "b":
        return values
    tokens = [token.replace(notation.decimal, ".") for token in notation.missing]
    return values.mask(values.isin(pd.to_numeric(tokens, errors="coerce")))


def parse_numbers(column: pd.Series, notation: Notation) -> pd.Series:
    """Parse ``column`` as numbers or booleans, or raise ``AmbiguousColumnError``."""
    numbers, non_numeric = find_numbers(column, notation)
    if not non_numeric:
        return _mask_na_values(numbers, column, notation)
    flags = find_flags(column, notation)
    if flags is None:
        raise _make_non_numeric_error(column.name, non_numeric[0])
    return flags


def _read_dates(text: pd.Series, date_format: str) -> pd.Series:
    dates = pd.to_datetime(text, format=date_format, errors="coerce", utc=True)
    is_unparsed = dates.isna() & text.notna()
    # A spreadsheet's typed dates are in ISO 8601, whatever the format of its text.
    if date_format != _ISO and is_unparsed.any():
        dates = dates.where(~is_unparsed, _read_dates(text.where(is_unparsed), _ISO))
    return dates


def _guess_date_formats(text: pd.Series) -> list[str]:
    """Return day-first and month-first formats that match the first few values.

    One value is not enough: "May" matches both %b and %B.
    """
    strings = text.dropna().drop_duplicates().head(12)
    # Pandas warns of an impossible order.
    with warnings.catch_warnings(action="ignore"):
        formats = {
            guess_datetime_format(value, dayfirst=day_first)
            for value in strings
            for day_first in (True, False)
        }
    return sorted(
        candidate for candidate in formats if candidate and "%Y" in candidate[2:]
    )


def _infer_date_format(text: pd.Series, preferred: str | None) -> str:
    """Return ``preferred``, or ISO 8601, or the only format that parses ``text``."""
    text = text.dropna().drop_duplicates()
    for known in (preferred, _ISO):
        if known and not _read_dates(text, known).hasnans:
            return known
    parsed = {
        candidate: _read_dates(text, candidate)
        for candidate in _guess_date_formats(text)
    }
    valid = [candidate for candidate, dates in parsed.items() if not dates.hasnans]
    if valid and all(parsed[f].equals(parsed[valid[0]]) for f in valid):
        return valid[0]
    if valid:
        cause = f"such as {text.iloc[0]!r}, which could be day first or month first"
    else:
        best = max([_read_dates(text, _ISO), *parsed.values()], key=pd.Series.count)
        cause = f"of which {text[best.isna()].iloc[0]!r} cannot be read"
    cause = f"Column {text.name!r} holds dates {cause}."
    raise AmbiguousColumnError(
        f"{cause} Say how they are written, as in data.date_format=%d/%m/%Y, or list "
        "the column in data.drop.",
        cause,
        is_date=True,
    )


def parse_dates(column: pd.Series, notation: Notation) -> tuple[pd.Series, str | None]:
    """Return ``column`` as naive dates (UTC if it had a zone), and their format."""
    if column.dtype.kind == "M":
        return pd.to_datetime(column, utc=True).dt.tz_localize(None), None
    text = mask_na_tokens(format_as_strings(column), notation).astype(object)
    date_format = _infer_date_format(text, notation.date_format)
    return _read_dates(text, date_format).dt.tz_localize(None), date_format


def _is_mostly_matched(text: pd.Series, pattern: str) -> bool:
    sample = text.iloc[:: len(text) // _SAMPLE_SIZE + 1]
    matches = [
        re.fullmatch(pattern, value, re.IGNORECASE) is not None for value in sample
    ]
    return bool(np.mean(matches) >= MIN_PARSED_FRACTION)


def _is_code_column(column: pd.Series, numbers: np.ndarray) -> bool:
    """Return True if some values differ only in leading zeros, as 01 and 1 do."""
    if not is_text(column) or (numbers % 1 > 0).any():
        return False
    digits = column[column.str.isdigit().fillna(False)].drop_duplicates()
    return bool(digits.str.lstrip("0").duplicated().any())


def _is_date_column(present: pd.Series, notation: Notation) -> bool:
    if notation.date_format:
        dates = _read_dates(
            present.head(_SAMPLE_SIZE).astype(object), notation.date_format
        )
        if dates.notna().mean() >= MIN_PARSED_FRACTION:
            return True
    return _is_mostly_matched(present, _DATE)


def parse_column(column: pd.Series, notation: Notation) -> tuple[pd.Series, str | None]:
    """Return ``column`` as numbers, dates or text, and its date format if any."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return normalize_text(column, notation).astype("category"), None
    if column.dtype.kind == "M":
        return parse_dates(column, notation)
    numbers, non_numeric = find_numbers(column, notation)
    if not non_numeric:
        if _is_code_column(column, numbers[np.isfinite(numbers)]):
            return normalize_text(column, notation).astype("category"), None
        return _mask_na_values(numbers, column, notation), None
    if (flags := find_flags(column, notation)) is not None:
        return flags, None
    present = mask_na_tokens(format_as_strings(column), notation).dropna()
    if _is_date_column(present, notation):
        return parse_dates(column, notation)
    if _is_mostly_matched(present, DECORATED_NUMBER):
        raise _make_non_numeric_error(column.name, non_numeric[0])
    return normalize_text(column, notation), None


def get_value_type(column: pd.Series) -> str:
    """Return "number", "date" or "text" for a parsed ``column``."""
    if column.dtype.kind in "biuf":
        return "number"
    return "date" if column.dtype.kind == "M" else "text"
