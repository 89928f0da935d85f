"""The training table: features, target, groups and weights."""

import unicodedata
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hybjax.cli.io import ambiguity
from hybjax.cli.io.files import RawTable, make_notation, read_table, resolve_column
from hybjax.cli.io.roles import list_numeric_roles, read_roles, resolve_roles
from hybjax.cli.io.target import find_literal_labels, read_target
from hybjax.cli.io.time_order import check_time_order, read_times
from hybjax.cli.options import (
    CLASSIFICATION,
    KNOWN_GROUPS,
    REGRESSION,
    ROW_ORDER,
    DataOptions,
)
from hybjax.data import inputs, parsing
from hybjax.data.parsing import Notation

_EXAMPLES = {
    "diabetes": REGRESSION,
    "breast_cancer": CLASSIFICATION,
    "wine": CLASSIFICATION,
    "iris": CLASSIFICATION,
    "digits": CLASSIFICATION,
}
_MAX_SPELLING_CHECK_CATEGORIES = 100  # among more, similar spellings are coincidental

# By column, the NA tokens that are values and not missing.
type LiteralTokens = Mapping[str, Sequence[str]]


@dataclass(frozen=True)
class LoadedDataset:
    """A file's typed columns by role, and what is needed to parse another alike."""

    source: str
    header: list[str]  # all of the file's columns
    task: str
    X: pd.DataFrame
    y: pd.Series
    groups: np.ndarray | None = None
    weight: np.ndarray | None = None
    times: np.ndarray | None = None  # each row's rank in data.time
    events: pd.Series | None = None
    exposure: pd.Series | None = None
    are_groups_known: bool = False  # a group may be on both sides of a split
    date_formats: dict[str, str] = field(default_factory=dict)
    literal_tokens: LiteralTokens = field(default_factory=dict)
    has_decimal_points: bool = False
    is_used: np.ndarray | None = None  # for each of the file's rows
    missing_target_count: int = 0

    @property
    def split_groups(self) -> np.ndarray | None:
        """The groups that splits keep apart."""
        return None if self.are_groups_known else self.groups

    def expand_to_file(self, column: pd.Series) -> pd.Series:
        """Return ``column`` with NaN in the file's unused rows, for error messages."""
        assert self.is_used is not None
        values = column.set_axis(np.flatnonzero(self.is_used))
        return values.reindex(range(len(self.is_used)))

    def select_rows(self, row_indices: np.ndarray) -> "LoadedDataset":
        """Return the rows at ``row_indices``, renumbered from zero."""
        columns: dict[str, Any] = {}
        for name in ("X", "y", "groups", "weight", "times", "events", "exposure"):
            if isinstance(values := getattr(self, name), np.ndarray):
                columns[name] = values[row_indices]
            elif values is not None:
                columns[name] = values.iloc[row_indices].reset_index(drop=True)
        return replace(self, **columns)


def _load_example(name: str | None) -> pd.DataFrame:
    from sklearn import datasets  # slow to load, and only examples need it

    if name not in _EXAMPLES:
        raise ValueError(f"Set data.path, or data.example to one of {list(_EXAMPLES)}.")
    return getattr(datasets, f"load_{name}")(as_frame=True).frame


def _resolve_columns(options: DataOptions, option: str, names: pd.Index) -> set[str]:
    references = getattr(options, option)
    return {resolve_column(f"data.{option}", each, names) for each in references}


def _describe_similar_values(column: pd.Series) -> str | None:
    """Name two text values that differ only in case, Unicode form or a final point."""
    if parsing.get_value_type(column) != "text":
        return None
    values = column.dropna().unique()
    seen: dict[str, str] = {}
    for value in values if len(values) <= _MAX_SPELLING_CHECK_CATEGORIES else ():
        key = unicodedata.normalize("NFKC", value).casefold().rstrip(".")
        if (earlier := seen.setdefault(key, value)) != value:
            return f"{column.name!r} has both {earlier!r} and {value!r}"
    return None


def _check_spelling(X: pd.DataFrame, y: pd.Series, are_classes_confirmed: bool) -> None:
    """Raise if a class may be spelt in two ways, and warn if a category may be."""
    if not are_classes_confirmed and (description := _describe_similar_values(y)):
        raise ValueError(
            f"The target {description}. If they are one class, spell them alike. If "
            f"they are two, add {y.name!r} to data.categories."
        )
    for _, column in X.items():
        if description := _describe_similar_values(column):
            warnings.warn(
                f"Column {description}, which are read as different values. If they "
                "are one, spell them alike.",
                stacklevel=2,
            )


def _read_features(
    columns: Iterable[pd.Series],
    notation: Notation,
    categories: set[str],
    saved_tokens: LiteralTokens | None,
) -> tuple[pd.DataFrame, dict[str, str], dict[str, Sequence[str]]]:
    """Return the typed features, their date formats and their literal NA tokens."""
    features, date_formats, literal_tokens = {}, {}, {}
    for column in columns:
        name, date_format = str(column.name), None
        if name in categories:
            values = parsing.normalize_text(column, notation).astype("category")
        else:
            values, date_format = parsing.parse_column(column, notation)
        if date_format:
            date_formats[name] = date_format
        if parsing.get_value_type(values) == "text":
            if saved_tokens is None:
                tokens: Sequence[str] = ambiguity.select_literal_tokens(
                    column, notation
                )
            else:
                tokens = saved_tokens.get(name, [])
            if tokens:
                literal_tokens[name] = tokens
                text = ambiguity.convert_to_text(column, notation, tokens)
                values = text.astype("category") if values.dtype == "category" else text
        features[name] = values
    return pd.DataFrame(features), date_formats, literal_tokens


def _convert_to_numpy_dtype(y: pd.Series) -> pd.Series:
    """Return ``y``, which has no missing values, with a NumPy dtype."""
    y = y.astype(getattr(y.dtype, "numpy_dtype", y.dtype))
    is_integer = y.dtype.kind == "f" and (y % 1 == 0).all() and y.abs().max() < 2**53
    return y.astype(int) if is_integer else y


def _read_source(options: DataOptions) -> tuple[str, RawTable]:
    """Return a description of the data's source, and its raw values."""
    if options.path is None:
        example = RawTable(_load_example(options.example))
        return f"scikit-learn's {options.example} data", example
    path = Path(options.path).expanduser().resolve()
    known_names = [] if options.target is None else [str(options.target)]
    return str(path), read_table(path, options, known_names)


def drop_unused_rows(data: LoadedDataset) -> LoadedDataset:
    """Return ``data`` without the rows that have no target, weight or exposure."""
    has_target = is_used = data.y.notna().to_numpy()
    if (
        data.y.dtype.kind == "f"
        and (is_infinite := np.isinf(data.y) & has_target).any()
    ):
        rows = inputs.name_rows(is_infinite)
        raise ValueError(f"The target {data.y.name!r} is infinite in {rows}.")
    if data.weight is not None:
        weight = np.where(has_target, data.weight, 0)
        inputs.check_weight(weight, len(weight))
        is_used = weight > 0
    if data.exposure is not None:  # nothing was observed in such a row
        is_used = is_used & ~((data.exposure == 0) & (data.y == 0)).to_numpy()
    inputs.check_groups(data.groups, len(is_used), is_used)
    if data.times is not None and (is_unknown := np.isnan(data.times) & is_used).any():
        raise ValueError(
            f"data.time is missing in {inputs.name_rows(is_unknown)}. Fill in the "
            "times, or delete those rows."
        )
    used = data if is_used.all() else data.select_rows(np.flatnonzero(is_used))
    missing_count = np.count_nonzero(~has_target)
    y = _convert_to_numpy_dtype(used.y)
    return replace(used, y=y, is_used=is_used, missing_target_count=int(missing_count))


def _find_time_column(options: DataOptions, names: pd.Index) -> str | None:
    if options.time is None or (options.time == ROW_ORDER and ROW_ORDER not in names):
        return None
    return resolve_column("data.time", options.time, names)


def load_dataset(
    options: DataOptions,
    task: str | None = None,
    *,
    strict: bool = True,
    time_series: bool = False,
    saved_tokens: LiteralTokens | None = None,
) -> LoadedDataset:
    """Read the table that ``options`` describes.

    A ``task`` of None is inferred from the target: see ``read_target``, also for
    ``strict``. ``time_series`` requires rows in time order, unless ``options.time`` is
    set. ``saved_tokens`` are the NA tokens that a saved search read as values.
    """
    source, raw_table = _read_source(options)
    if options.path is None and options.target is None:
        options = replace(options, target="target")
        task = task or _EXAMPLES[str(options.example)]

    table, notation = raw_table.values, make_notation(options)
    names = table.columns
    roles = resolve_roles(options, names)
    categories = _resolve_columns(options, "categories", names)
    ignored = _resolve_columns(options, "drop", names)
    ignored |= _resolve_columns(options, "keep", names)
    target, time = roles["target"], _find_time_column(options, names)
    are_groups_known = options.test_groups == KNOWN_GROUPS
    if are_groups_known:  # then the group is a feature, and its labels are categories
        categories.add(roles["group"])
    ignored.update(
        name for role, name in roles.items() if role != "group" or not are_groups_known
    )
    features = [name for name in names if name not in ignored]

    parsed = [target, *features, *list_numeric_roles(roles), *filter(None, [time])]
    parsed = [name for name in parsed if name not in categories]
    has_points = ambiguity.has_decimal_points(table[name] for name in parsed)
    ambiguity.reject_ambiguous_points(raw_table, parsed, options, has_points)

    saved_labels = None if saved_tokens is None else saved_tokens.get(target, [])
    y, task = read_target(
        table[target], notation, task, target in categories, strict, saved_labels
    )
    X, date_formats, literal_tokens = _read_features(
        (table[name] for name in features), notation, categories, saved_tokens
    )
    if y.isna().all() or X.columns.empty:
        raise ValueError(
            f"{source} needs values in its target {target!r}, and at least one other "
            "column."
        )
    if task == CLASSIFICATION and (literal_labels := find_literal_labels(y)):
        literal_tokens[target] = literal_labels
    _check_spelling(X, y, target in categories or saved_tokens is not None)
    if time_series and options.time is None:
        check_time_order(table.drop(columns=target)[y.notna().to_numpy()], notation)

    data = LoadedDataset(
        source=source,
        header=list(names),
        task=task,
        X=X,
        y=y,
        **read_roles(table, roles, notation),
        are_groups_known=are_groups_known,
        times=None if time is None else read_times(table[time], notation),
        date_formats=date_formats,
        literal_tokens=literal_tokens,
        has_decimal_points=has_points,
    )
    return drop_unused_rows(data)
