"""The command's output on stdout and stderr."""

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def _escape_for_stream(text: str, stream: TextIO) -> str:
    """Escape the control characters in ``text``, and those ``stream`` cannot encode."""
    text = _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)
    encoding = stream.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def _collapse_whitespace(text: object) -> str:
    return " ".join(str(text).split())


def print_output(text: str) -> None:
    """Print ``text`` on stdout."""
    print(_escape_for_stream(text, sys.stdout), flush=True)


def print_notice(text: str) -> None:
    """Print ``text`` on stderr, after the command's name."""
    print(
        _escape_for_stream(f"hybjax: {text}", sys.stderr), file=sys.stderr, flush=True
    )


def print_warning_once(warning: str, shown: list[str]) -> None:
    """Print ``warning`` and append it to ``shown``, unless it is already there."""
    if warning not in shown:
        shown.append(warning)
        print_notice(f"warning: {warning}")


@contextmanager
def capture_warnings() -> Iterator[list[str]]:
    """Print each warning once, on one line. Yield the list of UserWarning messages."""
    user_warnings: list[str] = []
    other_warnings: list[str] = []

    def show_warning(
        message: object, category: type[Warning], *_: Any, **__: Any
    ) -> None:
        is_user_warning = issubclass(category, UserWarning)
        print_warning_once(
            _collapse_whitespace(message),
            user_warnings if is_user_warning else other_warnings,
        )

    with warnings.catch_warnings():
        warnings.showwarning = show_warning
        yield user_warnings


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    """Exit with a one-line message on an error that the user can correct."""
    try:
        yield
    except (ValueError, OSError, MemoryError, ImportError) as error:
        line = _escape_for_stream(
            f"hybjax: error: {_collapse_whitespace(error)}", sys.stderr
        )
        raise SystemExit(line) from error
