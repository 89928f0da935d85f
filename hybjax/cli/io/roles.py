"""The columns that have a role other than that of a feature."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from hybjax.cli.io.files import resolve_column
from hybjax.cli.options import DataOptions
from hybjax.data import parsing
from hybjax.data.parsing import Notation

ROLES = ("target", "group", "weight", "event", "exposure")

type Roles = dict[str, str]  # column names, by the option that gives them


def resolve_roles(options: DataOptions, names: pd.Index) -> Roles:
    """Return the columns, of ``names``, to which ``options`` gives one of ``ROLES``."""
    if options.target is None:
        raise ValueError(
            f"Set data.target to the column to predict, such as {names[-1]!r}."
        )
    roles = {
        role: resolve_column(f"data.{role}", getattr(options, role), names)
        for role in ROLES
        if getattr(options, role) is not None
    }
    if len(set(roles.values())) < len(roles):
        listed = ", ".join(f"data.{role}" for role in roles)
        raise ValueError(f"{listed} must be different columns.")
    return roles


def list_numeric_roles(roles: Roles) -> list[str]:
    """Return the columns of ``roles`` that always hold numbers."""
    return [name for role, name in roles.items() if role not in ("target", "group")]


def _read_weights(column: pd.Series, notation: Notation) -> np.ndarray:
    weight = parsing.parse_column(column, notation)[0]
    if parsing.get_value_type(weight) != "number":
        raise ValueError(f"data.weight names {column.name!r}, which is not numeric.")
    return weight.to_numpy(float)


def _read_groups(column: pd.Series, notation: Notation) -> np.ndarray:
    """Return the group labels as text, or as integers if all are canonical ones."""
    ids = parsing.normalize_text(column, notation, na_tokens=())
    are_integers = not ids.hasnans and ids.str.fullmatch(r"0|[1-9][0-9]{0,17}").all()
    return ids.to_numpy(np.int64 if are_integers else object)


def read_numeric_role(column: pd.Series, notation: Notation) -> pd.Series:
    """Return ``column`` as floats. A word is NaN, for the task to reject by its row."""
    flags = parsing.find_flags(column, notation)
    values = parsing.find_numbers(column, notation)[0] if flags is None else flags
    return pd.Series(values, column.index, name=column.name).astype(float)


def read_roles(table: pd.DataFrame, roles: Roles, notation: Notation) -> dict[str, Any]:
    """Return the ``roles`` of ``table`` but the target, as fields of a data set."""
    readers: dict[str, tuple[str, Callable]] = {
        "group": ("groups", _read_groups),
        "weight": ("weight", _read_weights),
        "event": ("events", read_numeric_role),
        "exposure": ("exposure", read_numeric_role),
    }
    return {
        name: read(table[roles[role]], notation)
        for role, (name, read) in readers.items()
        if role in roles
    }
