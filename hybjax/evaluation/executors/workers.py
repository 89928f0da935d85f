"""A thread pool whose tasks may submit further tasks without deadlock."""

import itertools
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

from hybjax.evaluation.executors.process import one_blas_thread

QUEUE_DEPTH = 4  # tasks for each worker, so that none waits for its next one

_thread_state = threading.local()


def _mark_as_worker() -> None:
    _thread_state.is_worker = True


def _reclaim_task(pending: dict[Future, int]) -> int | None:
    """In a worker, cancel a task that has not started, and return its index.

    If workers only waited for the tasks that they submitted, all could wait at once.
    """
    if hasattr(_thread_state, "is_worker"):
        for future in pending:
            if future.cancel():
                return pending.pop(future)
    return None


class WorkerPool:
    """Up to ``n_workers`` threads, which start on demand and end with the pool."""

    def __init__(self, n_workers: int) -> None:
        self.n_workers = n_workers
        self._threads = ThreadPoolExecutor(n_workers, "hybjax", _mark_as_worker)

    def map_unordered(
        self, function: Callable[[Any], Any], items: Sequence[Any], max_concurrent: int
    ) -> Generator[tuple[int, Any], None, None]:
        """Yield each item's index and ``function(item)``, in order of completion.

        Closing the generator, or an error, waits only for the tasks that have started.
        """
        with one_blas_thread():
            if min(max_concurrent, len(items)) <= 1:
                yield from enumerate(map(function, items))
                return
            max_pending = max_concurrent
            if max_concurrent >= self.n_workers:  # the thread count is the limit
                max_pending = QUEUE_DEPTH * self.n_workers
            unsubmitted = enumerate(items)
            pending: dict[Future, int] = {}
            try:
                while True:
                    count = max_pending - len(pending)
                    for index, item in itertools.islice(unsubmitted, count):
                        pending[self._threads.submit(function, item)] = index
                    if not pending:
                        return
                    if (reclaimed := _reclaim_task(pending)) is not None:
                        yield reclaimed, function(items[reclaimed])
                    elif not any(future.done() for future in pending):
                        wait(pending, return_when=FIRST_COMPLETED)
                    for done in [future for future in pending if future.done()]:
                        yield pending.pop(done), done.result()
            finally:
                wait([future for future in pending if not future.cancel()])
