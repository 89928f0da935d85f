"""Atomic file writes: a file is complete or absent, whenever the process dies."""

import json
import math
import os
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

_FORMULA = re.compile(r" *[=+\-@\t\r]")
_NUMBER = re.compile(r"[-+][0-9]+(\.[0-9]+)?")


@contextmanager
def write_atomically(path: Path) -> Iterator[BinaryIO]:
    """Yield a temporary file that replaces ``path`` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def convert_to_json(value: Any) -> Any:
    """Return ``value`` in JSON types. NaN becomes null, and infinity "inf"."""
    if isinstance(value, Mapping):
        return {str(key): convert_to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [convert_to_json(item) for item in value]
    if hasattr(value, "tolist"):
        return convert_to_json(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value if isinstance(value, str | int | float | None) else str(value)


def write_json(path: Path, value: Any) -> None:
    """Write ``convert_to_json(value)`` to ``path`` atomically, in UTF-8."""
    text = json.dumps(
        convert_to_json(value), indent=2, ensure_ascii=False, allow_nan=False
    )
    with write_atomically(path) as file:
        # A path that is invalid in the locale holds surrogates, which JSON can escape.
        file.write(text.encode(errors="backslashreplace") + b"\n")


def _escape_formula(value: Any) -> Any:
    if (
        isinstance(value, str)
        and _FORMULA.match(value)
        and not _NUMBER.fullmatch(value)
    ):
        return f"'{value}"
    return value


def write_csv(path: Path, table: Any) -> None:
    """Write the frame ``table`` as CSV, escaping text that would run as a formula."""
    escaped = table.copy(deep=False)
    for name, column in table.items():
        if column.dtype.kind not in "biuf":
            escaped[name] = column.map(_escape_formula)
    with write_atomically(path) as file:
        escaped.rename(columns=_escape_formula).to_csv(file, index=False)


def write_parquet(path: Path, table: Any) -> None:
    """Write the frame ``table`` to ``path`` atomically, without its index."""
    with write_atomically(path) as file:
        table.to_parquet(file, index=False)
