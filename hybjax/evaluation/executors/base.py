"""The interface of an executor, and helpers for batches of arrays."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np

from hybjax.evaluation.executors.devices import Device, get_free_bytes, has_slow_float64
from hybjax.evaluation.executors.settings import enable_float64
from hybjax.evaluation.executors.workers import WorkerPool

Tree = Any  # of arrays
# ``function(shared, item)``: pure JAX, and hashable. See ``programs.call``.
Function = Callable[[Tree, Tree], Tree]

# The fraction of free memory to use: estimates are inexact, and allocators fragment.
USABLE_FRACTION = 0.7
BATCH_MULTIPLE = 8  # of batch sizes, so that similar searches share an executable


def round_batch_size(item_count: int) -> int:
    """Return ``item_count`` rounded up to a multiple of ``BATCH_MULTIPLE``."""
    return -(-item_count // BATCH_MULTIPLE) * BATCH_MULTIPLE


def count_items(batch: Tree) -> int:
    """Return the length of the first axis of the arrays in ``batch``."""
    return len(jax.tree.leaves(batch)[0])


def take_items(batch: Tree, indices: Any) -> Tree:
    """Return ``batch`` with each array indexed by ``indices`` on its first axis."""
    return jax.tree.map(lambda values: values[indices], batch)


def concatenate_batches(batches: Sequence[Tree]) -> Tree:
    """Return ``batches`` concatenated along the first axis of each array."""
    return jax.tree.map(lambda *values: np.concatenate(values), *batches)


def copy_to_host(arrays: Tree) -> Tree:
    """Return NumPy arrays. Those on a CPU device share their memory."""
    with enable_float64():
        return jax.device_get(arrays)


class Executor(ABC):
    """Runs one pure function on many items, in float64.

    ``bytes_each`` is an upper estimate of one item's working memory. It limits how many
    items are in progress, and decides whether an item gets a call of its own.
    ``batch_size`` is how many items an executable is compiled for, where the executor
    vectorises. By default that is ``round_batch_size`` of the function's first batch.

    Attributes
    ----------
    devices : tuple of jax.Device
    batched : bool
        Whether items are vectorised, so that a loop runs as long as its slowest item.
    slow_float64 : bool
        Whether float64 is tens of times slower than float32 on the devices.
    """

    batched: bool

    def __init__(self, devices: Sequence[Device], workers: WorkerPool) -> None:
        self.devices, self._workers = tuple(devices), workers
        self.slow_float64 = any(map(has_slow_float64, devices))

    @property
    def n_workers(self) -> int:
        return self._workers.n_workers

    @property
    def platform(self) -> str:
        return self.devices[0].platform

    @property
    def host(self) -> "Executor":
        """The executor for work that is too small for an accelerator."""
        return self

    def select_for_work(self, operation_count: float) -> "Executor":
        """Return the executor for a job of this many floating-point operations."""
        return self

    def get_free_bytes(self) -> int:
        """Return the memory that is free on each device."""
        return min(map(get_free_bytes, self.devices))

    @abstractmethod
    def put(self, shared: Tree) -> Tree:
        """Copy the arrays to every device."""

    @abstractmethod
    def prepare(
        self,
        function: Function,
        shared: Tree,
        batch: Tree,
        *,
        bytes_each: int = 0,
        batch_size: int | None = None,
    ) -> None:
        """Start to compile what ``map`` will need, if there is a second worker.

        A batched executor reads only the shapes and dtypes of ``shared``.
        """

    @abstractmethod
    def run(
        self,
        function: Function,
        shared: Tree,
        batch: Tree,
        *,
        bytes_each: int = 0,
        batch_size: int | None = None,
    ) -> Tree:
        """Return ``map`` of one part of a batch, computed in the calling thread."""

    @abstractmethod
    def iter_parts(
        self, work: Callable[[np.ndarray], Any], indices: np.ndarray, bytes_each: int
    ) -> Generator[tuple[np.ndarray, Any], None, None]:
        """Yield parts of ``indices`` (costliest first), each with its ``work``."""

    def map(
        self,
        function: Function,
        shared: Tree,
        batch: Tree,
        *,
        bytes_each: int = 0,
        batch_size: int | None = None,
    ) -> Tree:
        """Return ``function(shared, item)`` for each item of ``batch``, in NumPy.

        Items lie along the first axis of ``batch``'s arrays, and of the result's.
        """
        batch = jax.tree.map(np.asarray, batch)

        def work(indices: np.ndarray) -> Tree:
            part = take_items(batch, indices)
            return self.run(
                function, shared, part, bytes_each=bytes_each, batch_size=batch_size
            )

        parts = self.iter_parts(work, np.arange(count_items(batch)), bytes_each)
        indices, results = zip(*parts, strict=True)
        order = np.concatenate(indices).argsort()
        return take_items(concatenate_batches(results), order)

    def each(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        """Return ``function(item)`` for each of ``items``, using worker threads.

        ``function`` is any Python code. It may use this executor itself, and idle
        workers then take part of its work.
        """
        completed = self._workers.map_unordered(function, list(items), self.n_workers)
        results = dict(completed)
        return [results[index] for index in range(len(results))]

    @cached_property
    def _usable_bytes(self) -> int:
        return int(USABLE_FRACTION * self.get_free_bytes())

    def _count_fitting_items(self, bytes_each: int) -> int:
        return max(self._usable_bytes // max(bytes_each, 1), 1)
