"""Parsing the target column, as class labels or as numbers."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from hybjax.cli.arguments import format_list_option
from hybjax.cli.io.ambiguity import convert_to_text, find_na_tokens
from hybjax.cli.options import CLASSIFICATION, REGRESSION
from hybjax.data import parsing
from hybjax.data.inputs import FEW_VALUES, infer_target_type, name_rows
from hybjax.data.names import format_truncated_list
from hybjax.data.parsing import Notation

_INTEGER = r"(0|-?[1-9]\d{0,14})([.,]0{1,2})?"  # a float holds 15 digits exactly
# Programs write these for a missing value, and they are never class labels.
_MACHINE_TOKENS = {"#N/A", "<NA>", "NaN", "NaT", r"\N"}
# Beside numeric or boolean labels NA is missing, but these may be a class.
_CLASS_TOKENS = ("None", "none", "NONE", "Missing", "missing", "MISSING", "-")


def _reject_ambiguous_labels(
    column: pd.Series, notation: Notation, tokens: Sequence[str]
) -> None:
    if not tokens:
        return
    row_count = int(parsing.format_as_strings(column).isin(tokens).sum())
    raise ValueError(
        f"The target {column.name!r} is {' or '.join(map(repr, tokens))} in "
        f"{row_count:,} of {len(column):,} rows, which may be a class or a missing "
        f"value. Add {column.name!r} to data.categories to keep the class, or set "
        f"{format_list_option('data.missing', [*notation.missing, *tokens])} to "
        "leave those rows out."
    )


def _parse_typed_labels(column: pd.Series, notation: Notation) -> pd.Series | None:
    """Return canonical integers or booleans, typed, and None for other labels."""
    numbers, non_numeric = parsing.find_numbers(column, notation)
    values = (
        parsing.mask_na_tokens(parsing.format_as_strings(column), notation)
        .dropna()
        .unique()
    )
    if not non_numeric and all(re.fullmatch(_INTEGER, value) for value in values):
        return parsing.parse_numbers(column, notation).astype("Int64")
    if (booleans := parsing.find_flags(column, notation)) is not None:
        return booleans.astype("boolean")
    if not non_numeric and len(values) > FEW_VALUES and (numbers % 1 > 0).any():
        raise ValueError(
            f"The target {column.name!r} holds {len(values)} different numbers, which "
            "are not classes. Set task=regression, or name a regressor."
        )
    return None


def _read_labels(
    column: pd.Series,
    notation: Notation,
    is_categorical: bool,
    literal_tokens: Sequence[str] | None,
) -> pd.Series:
    """Return the labels as they are written, unless all are integers or booleans."""
    typed_labels = _parse_typed_labels(column, notation)
    if typed_labels is None and is_categorical:
        return parsing.normalize_text(column, notation, na_tokens=())
    if literal_tokens is None:
        candidates: Iterable[str] = ()
        if typed_labels is not None:
            candidates = _CLASS_TOKENS
        elif parsing.find_numbers(column, notation)[1]:  # some labels are words
            candidates = set(parsing.NA_TOKENS) - _MACHINE_TOKENS
        literal_tokens = find_na_tokens(column, notation, candidates)
        if not is_categorical:
            _reject_ambiguous_labels(column, notation, literal_tokens)
    if typed_labels is None or literal_tokens:
        return convert_to_text(column, notation, literal_tokens)
    return typed_labels


def find_literal_labels(y: pd.Series) -> list[str]:
    """Return the classes of ``y`` that are spelt like NA tokens."""
    return find_na_tokens(y, Notation(), [*parsing.NA_TOKENS, *_CLASS_TOKENS])


def read_known_labels(
    column: pd.Series,
    notation: Notation,
    classes: np.ndarray,
    literal_tokens: Sequence[str],
) -> pd.Series:
    """Return ``column`` as labels of a model's ``classes``, or raise for another label.

    ``literal_tokens`` are the NA tokens that the search read as classes.
    """
    labels = convert_to_text(column, notation, literal_tokens)
    if classes.dtype.kind in "biuf":
        typed_labels = _parse_typed_labels(column, notation)
        labels = labels if typed_labels is None else typed_labels
    text = labels.astype(object).map(str, na_action="ignore")
    known = text.map({str(label): label for label in classes.tolist()})
    if (is_unknown := text.notna() & known.isna()).any():
        first = text[is_unknown].iloc[0]
        listed = format_truncated_list(classes.tolist())
        raise ValueError(
            f"The target {column.name!r} is {first!r} in {name_rows(text == first)}, "
            f"but the model's classes are {listed}. Correct the "
            "label, or list it in data.missing to leave those rows out."
        )
    return known.convert_dtypes()


def read_numbers(column: pd.Series, notation: Notation) -> pd.Series:
    """Return the numeric target ``column``, parsed with ``notation``."""
    values = parsing.parse_column(column, notation)[0]
    if (
        parsing.get_value_type(values) != "number"
        and parsing.find_numbers(column, notation)[1]
    ):
        raise ValueError(
            f"The target {column.name!r} is not numeric. For classes, set "
            "task=classification or estimator=logistic_regression."
        )
    return parsing.parse_numbers(column, notation)


def _infer_task(column: pd.Series, notation: Notation, strict: bool) -> str:
    values = parsing.parse_column(column, notation)[0].dropna()
    if parsing.get_value_type(values) == "date":
        raise ValueError(
            f"The target {column.name!r} holds dates. Give it as a number of days."
        )
    target_type = infer_target_type(values)
    if strict and target_type == "ambiguous":
        raise ValueError(
            f"The target {column.name!r} holds {values.nunique()} whole numbers, from "
            f"{values.min():.0f} to {values.max():.0f}. Set task=classification if "
            "they are classes, or task=regression if they are quantities."
        )
    return CLASSIFICATION if target_type == "classes" else REGRESSION


def read_target(
    column: pd.Series,
    notation: Notation,
    task: str | None,
    is_categorical: bool,
    strict: bool,
    literal_tokens: Sequence[str] | None = None,
) -> tuple[pd.Series, str]:
    """Return ``column`` parsed with ``notation``, and the task.

    Missing values are kept. A ``task`` of None is inferred. ``is_categorical`` says
    that the column is in ``data.categories``. A target of a few distinct integers is an
    error if ``strict``, and otherwise a regression target. ``literal_tokens`` are the
    NA tokens that a saved search read as classes; with None, an ambiguous token is an
    error.
    """
    if task is None:
        task = (
            CLASSIFICATION if is_categorical else _infer_task(column, notation, strict)
        )
    if task == CLASSIFICATION:
        return _read_labels(column, notation, is_categorical, literal_tokens), task
    return read_numbers(column, notation), task
