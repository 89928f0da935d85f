"""The input of ``predict=`` and ``evaluate=``, parsed as the training file was."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd

from hybjax.cli.io import ambiguity
from hybjax.cli.io.dataset import LoadedDataset, drop_unused_rows
from hybjax.cli.io.files import (
    RawTable,
    detect_format,
    find_columns,
    make_notation,
    read_table,
    resolve_column,
)
from hybjax.cli.io.result import Result
from hybjax.cli.io.roles import ROLES, Roles, list_numeric_roles, read_roles
from hybjax.cli.options import DataOptions
from hybjax.data import parsing
from hybjax.data.inputs import name_rows
from hybjax.data.names import make_unknown_column_error
from hybjax.data.parsing import Notation

# The roles that a new file may lack, with the consequence.
_PREDICTION_ROLES = {"exposure": "so only the rate is predicted"}
_SCORING_ROLES = {
    "group": "so the intervals take its rows as independent",
    "weight": "so all rows have equal weight",
}


class TargetReader(Protocol):
    """The methods of a ``CommandTask`` that read the target of a new file."""

    def list_label_columns(self, target_name: str) -> list[str]: ...

    def list_numeric_columns(self, roles: Roles) -> list[str]: ...

    def read_new_target(
        self, column: pd.Series, notation: Notation, result: Result, model: Any
    ) -> pd.Series: ...


def _infer_column_names(column_count: int, result: Result) -> list[str]:
    """Return the names for a file with no header, from its ``column_count``."""
    header, target = result["header"], result["target"]
    without_target = [name for name in header if name != target]
    for names in (header, without_target, list(result["columns"])):
        if len(names) == column_count:
            return names
    raise ValueError(
        f"The file has no header and {column_count} columns. It needs the training "
        f"file's {len(header)} in their order, with or without the target."
    )


def _parse_column(
    column: pd.Series,
    column_type: str,
    notation: Notation,
    literal_tokens: Sequence[str],
) -> pd.Series:
    if column_type == "text":
        return ambiguity.convert_to_text(column, notation, literal_tokens)
    if column_type == "date":
        return parsing.parse_dates(column, notation)[0]
    numbers = parsing.parse_numbers(column, notation)
    if (is_infinite := np.isinf(numbers.to_numpy(float))).any():
        raise ValueError(
            f"Column {column.name!r} is infinite in {name_rows(is_infinite)}. Correct "
            "that, or list inf in data.missing."
        )
    return numbers


def _read_identifiers(
    table: pd.DataFrame, options: DataOptions, saved_keep: Sequence[str]
) -> pd.DataFrame:
    if options.keep:
        names = [
            resolve_column("data.keep", name, table.columns) for name in options.keep
        ]
    else:
        matches = find_columns(saved_keep, table.columns)
        names = list(matches.values())
        if missing_names := [name for name in saved_keep if name not in matches]:
            message = (
                f"The file lacks {missing_names[0]!r} of data.keep, so the "
                "predictions omit it."
            )
            warnings.warn(message, stacklevel=2)
    return pd.DataFrame(
        {name: parsing.format_as_strings(table[name]) for name in names}, table.index
    )


def _read_new_table(
    options: DataOptions, result: Result, keep: Sequence[str]
) -> RawTable:
    """Return the values of ``options.path``. The columns ``keep`` hold labels."""
    if options.path is None:
        raise ValueError("Set data.path to the file with the new rows.")
    path = Path(options.path).expanduser()
    text_columns = [
        name for name, column_type in result["columns"].items() if column_type == "text"
    ]
    read_options = replace(options, categories=text_columns, keep=keep)
    known_names = result["features"] or result["header"]
    raw_table = read_table(path, read_options, known_names, keep_empty_rows=True)
    if options.header is False and detect_format(path) != "parquet":
        column_count = raw_table.values.shape[1]
        raw_table.values.columns = _infer_column_names(column_count, result)
    return raw_table


def _parse_features(
    raw_table: RawTable,
    options: DataOptions,
    result: Result,
    other_numbers: Sequence[str] = (),
) -> pd.DataFrame:
    """Return the model's input. The columns that it does not use are all missing.

    The columns ``other_numbers`` are checked for ambiguous points with the features.
    """
    table, kept, column_types = raw_table.values, result["features"], result["columns"]
    matches, notation, X = find_columns(kept, table.columns), make_notation(options), {}
    if missing_names := [name for name in kept if name not in matches]:
        raise make_unknown_column_error("The model", missing_names[0], table.columns)
    numeric = [matches[name] for name in kept if column_types[name] == "number"]
    numeric += other_numbers
    has_points = result["has_decimal_points"] or ambiguity.has_decimal_points(
        table[name] for name in numeric
    )
    ambiguity.reject_ambiguous_points(raw_table, numeric, options, has_points)
    saved_format = result["config"]["data"].get("date_format")
    for name in kept:
        if options.date_format == saved_format:
            date_format = result["date_formats"].get(name, saved_format)
            notation = replace(notation, date_format=date_format)
        tokens = result["literal_tokens"].get(name, [])
        X[name] = _parse_column(
            table[matches[name]], column_types[name], notation, tokens
        )
        if X[name].isna().all():
            message = f"Column {name!r}, which the model uses, has only missing values."
            warnings.warn(message, stacklevel=2)
    return pd.DataFrame(X, table.index).reindex(columns=list(column_types))


def _resolve_saved_column(result: Result, option: str, reference: str) -> str:
    """Return the name of ``reference``, which may be an index into the saved header."""
    if result["format"] == 1:  # which did not record the header
        return reference
    return resolve_column(option, reference, pd.Index(result["header"]))


def _find_roles(
    names: pd.Index,
    options: DataOptions,
    result: Result,
    roles: Sequence[str],
    optional: dict[str, str],
) -> Roles:
    """Return the columns of ``roles``: those of ``options``, or else the search's.

    The saved column of an ``optional`` role may be absent from ``names``.
    """
    columns = {}
    for role in roles:
        option, saved = f"data.{role}", result["config"]["data"].get(role)
        if (reference := getattr(options, role)) is not None:
            if saved is None and role in ("event", "exposure"):
                raise ValueError(f"The saved model has no {option}. Remove it.")
            columns[role] = resolve_column(option, reference, names)
        elif role == "target":
            columns[role] = resolve_column(option, result["target"], names)
        elif saved is not None:
            name = _resolve_saved_column(result, option, saved)
            if matches := find_columns([name], names):
                columns[role] = matches[name]
            elif role in optional:
                message = f"The file lacks {name!r} of {option}, {optional[role]}."
                warnings.warn(message, stacklevel=2)
            else:
                raise make_unknown_column_error(option, name, names)
    return columns


def load_prediction_input(
    options: DataOptions, result: Result
) -> tuple[pd.DataFrame, pd.DataFrame, pd.Series | None]:
    """Return the model's input, ``data.keep`` and any exposure in ``options.path``.

    ``result`` is the saved search, whose column types and formats are applied.
    """
    saved_keep = [
        _resolve_saved_column(result, "data.keep", name)
        for name in DataOptions(**result["config"]["data"]).keep
    ]
    raw_table = _read_new_table(options, result, options.keep or saved_keep)
    table = raw_table.values
    roles = _find_roles(table.columns, options, result, ["exposure"], _PREDICTION_ROLES)
    features = _parse_features(raw_table, options, result, list_numeric_roles(roles))
    exposure = None
    if "exposure" in roles:
        exposure = parsing.parse_numbers(
            table[roles["exposure"]], make_notation(options)
        )
    return features, _read_identifiers(table, options, saved_keep), exposure


def load_labelled_rows(
    options: DataOptions, result: Result, task: TargetReader, model: Any
) -> LoadedDataset:
    """Return the rows of ``options.path`` that have a target, parsed as in ``result``.

    ``task`` and the fitted ``model`` are those of ``result``.
    """
    label_columns = task.list_label_columns(options.target or result["target"])
    raw_table = _read_new_table(options, result, label_columns)
    table, notation = raw_table.values, make_notation(options)
    roles = _find_roles(table.columns, options, result, ROLES, _SCORING_ROLES)
    column = table[roles["target"]]
    y = task.read_new_target(column, notation, result, model)
    if y.isna().all():
        raise ValueError(
            f"The target {column.name!r} is missing in every row. To predict without "
            "scoring, use predict=."
        )
    data = LoadedDataset(
        source=str(Path(str(options.path)).expanduser().resolve()),
        header=list(table.columns),
        task=result["task"],
        X=_parse_features(raw_table, options, result, task.list_numeric_columns(roles)),
        y=y,
        **read_roles(table, roles, notation),
    )
    return drop_unused_rows(data)
