"""A reference-counted context for process-wide state that threads share."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager


class SharedContext:
    """Enters ``make_context()`` with the first thread, and exits it with the last."""

    def __init__(self, make_context: Callable[[], AbstractContextManager]) -> None:
        self._make_context = make_context
        self._lock = threading.Lock()
        self._entry_count = 0
        self._exit_stack = ExitStack()

    @contextmanager
    def __call__(self) -> Iterator[None]:
        with self._lock:
            if not self._entry_count:
                self._exit_stack.enter_context(self._make_context())
            self._entry_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._entry_count -= 1
                if not self._entry_count:
                    self._exit_stack.close()
