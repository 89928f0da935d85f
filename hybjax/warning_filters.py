"""Per-thread warning suppression that restores the process's filters.

``warnings.catch_warnings`` saves and restores filters that all threads share, so two
threads that overlap in it leave each other's filters behind. scikit-learn uses it in
every fit.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from hybjax.shared_context import SharedContext

_is_suppressed = ContextVar("is_suppressed", default=False)


class _MatchesWhileSuppressed(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return _is_suppressed.get()


class _SuppressedWarning(Warning, metaclass=_MatchesWhileSuppressed):
    """A filter category that matches every warning of a suppressing thread."""


keep_filters = SharedContext(warnings.catch_warnings)


@contextmanager
def suppress_warnings() -> Iterator[None]:
    """Suppress the warnings of this thread."""
    with keep_filters():
        warnings.simplefilter("ignore", _SuppressedWarning)
        token = _is_suppressed.set(True)
        try:
            yield
        finally:
            _is_suppressed.reset(token)
