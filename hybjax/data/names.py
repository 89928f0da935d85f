"""Formatting of column names and row indices in messages."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from typing import Any

MAX_LISTED = 10  # items in one message


class TableWarning(UserWarning):
    """Rows that may mislead a fit: duplicates and outliers."""


def format_truncated_list(
    items: Sequence[Any], separator: str = ", ", *, max_items: int = MAX_LISTED
) -> str:
    """Join the first ``max_items`` of ``items``, and append a count of the rest."""
    listed = separator.join(map(str, items[:max_items]))
    omitted_count = len(items) - max_items
    return f"{listed} and {omitted_count:,} more" if omitted_count > 0 else listed


def make_unknown_column_error(
    option: str, name: Any, names: Iterable[Any]
) -> ValueError:
    """Return the error for an unknown ``name`` in ``option``, with near ``names``."""
    by_lower = {str(known).lower(): known for known in names}
    matches = get_close_matches(str(name).lower(), by_lower, n=5, cutoff=0.3)
    nearest = [by_lower[match] for match in matches] or list(by_lower.values())
    listed = ", ".join(map(repr, nearest[:MAX_LISTED]))
    return ValueError(
        f"{option} names {name!r}, which is not a column. The nearest columns are: "
        f"{listed}."
    )
