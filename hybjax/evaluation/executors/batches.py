"""The executor for accelerators: vectorised batches, sharded over the devices."""

import threading
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from hybjax.evaluation.executors import programs
from hybjax.evaluation.executors.base import (
    Executor,
    Function,
    Tree,
    concatenate_batches,
    count_items,
    round_batch_size,
    take_items,
)
from hybjax.evaluation.executors.devices import Device, is_out_of_memory
from hybjax.evaluation.executors.process import one_blas_thread
from hybjax.evaluation.executors.settings import enable_float64
from hybjax.evaluation.executors.workers import WorkerPool

MAX_SHARD_SIZE = 256  # items on each device: bounds the time between two stop checks
# cuBLAS's scratch space in an executable, whatever the batch size: 32 MiB on an H100.
WORKSPACE_BYTES = 2**26

REPLICATED, SHARDED = PartitionSpec(), PartitionSpec("items")


@dataclass(frozen=True)
class ShardedVmap:
    """Each device vectorises the function over its shard of the batch."""

    function: Function
    devices: tuple[Device, ...]

    @property
    def optimization_level(self) -> int:
        return programs.get_optimization_level(self.function)

    def __call__(self, shared: Tree, batch: Tree) -> Tree:
        sharded = jax.shard_map(
            jax.vmap(self.function, (None, 0)),
            mesh=Mesh(self.devices, ("items",)),
            in_specs=(REPLICATED, SHARDED),
            out_specs=SHARDED,
            check_vma=False,
        )
        return sharded(shared, batch)


class BatchExecutor(Executor):
    """Runs vectorised batches. A function keeps one batch size, and one executable.

    Parameters
    ----------
    devices : sequence of jax.Device
    workers : WorkerPool
    host : Executor, optional
        The CPU's executor.
    min_work : float, default=0
        ``select_for_work`` passes a job of fewer operations to ``host``.
    """

    batched = True

    def __init__(
        self,
        devices: Sequence[Device],
        workers: WorkerPool,
        host: Executor | None = None,
        min_work: float = 0,
    ) -> None:
        super().__init__(devices, workers)
        self._host, self._min_work = host, min_work
        mesh = Mesh(self.devices, ("items",))
        self._replicated = NamedSharding(mesh, REPLICATED)
        self._sharded = NamedSharding(mesh, SHARDED)
        # By function and requested ``batch_size``.
        self._shard_sizes: dict[tuple[Function, int | None], int] = {}
        # One call at a time: each is sized to the free memory, and calls that two
        # threads start on several devices could deadlock.
        self._call_lock = threading.Lock()

    @property
    def host(self) -> Executor:
        return self._host or self

    def select_for_work(self, operation_count: float) -> Executor:
        return self.host if operation_count < self._min_work else self

    def get_free_bytes(self) -> int:
        return super().get_free_bytes() - WORKSPACE_BYTES

    def put(self, shared: Tree) -> Tree:
        with enable_float64():
            return jax.device_put(shared, self._replicated)

    def _get_max_shard_size(self, bytes_each: int) -> int:
        """Return a power of two, so that executables seldom vary with free memory."""
        exponent = self._count_fitting_items(bytes_each).bit_length() - 1
        return min(1 << exponent, MAX_SHARD_SIZE)

    def _get_shard_size(
        self, function: Function, batch: Tree, bytes_each: int, batch_size: int | None
    ) -> int:
        count = batch_size or round_batch_size(count_items(batch))
        first_size = -(-count // len(self.devices))
        shard_size = self._shard_sizes.setdefault((function, batch_size), first_size)
        return min(shard_size, self._get_max_shard_size(bytes_each))

    def _iter_calls(
        self, function: Function, shared: Tree, batch: Tree, shard_size: int
    ) -> Generator[tuple, None, None]:
        """Yield the function and arguments for each slice of the batch, padded."""
        count, size = count_items(batch), shard_size * len(self.devices)
        is_on_devices = all(
            getattr(leaf, "sharding", None) == self._replicated
            for leaf in jax.tree.leaves(shared)
        )
        shared = shared if is_on_devices else self.put(shared)
        for start in range(0, count, size):
            indices = np.arange(start, start + size).clip(max=count - 1)
            items = jax.device_put(take_items(batch, indices), self._sharded)
            yield ShardedVmap(function, self.devices), shared, items

    def prepare(
        self,
        function: Function,
        shared: Tree,
        batch: Tree,
        *,
        bytes_each: int = 0,
        batch_size: int | None = None,
    ) -> None:
        if self.n_workers > 1:
            size = self._get_shard_size(function, batch, bytes_each, batch_size)
            make_shape_struct = partial(jax.ShapeDtypeStruct, sharding=self._replicated)
            with enable_float64():
                shapes = jax.tree.map(
                    lambda a: make_shape_struct(a.shape, a.dtype), shared
                )
                programs.prepare(*next(self._iter_calls(function, shapes, batch, size)))

    def run(
        self,
        function: Function,
        shared: Tree,
        batch: Tree,
        *,
        bytes_each: int = 0,
        batch_size: int | None = None,
    ) -> Tree:
        count = count_items(batch)
        while True:
            size = self._get_shard_size(function, batch, bytes_each, batch_size)
            try:
                results = self._run_slices(function, shared, batch, size)
                return take_items(concatenate_batches(results), slice(count))
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                if size == 1:
                    raise MemoryError(
                        "Out of device memory at batch_size=1: one fit needs up to "
                        f"{bytes_each / 2**30:,.1f} GiB. Use fewer rows of X, or "
                        "select a GPU with more free memory with devices=[index]."
                    ) from error
                self._shard_sizes[function, batch_size] = size // 2

    def _run_slices(
        self, function: Function, shared: Tree, batch: Tree, shard_size: int
    ) -> list[Tree]:
        with enable_float64():
            calls = list(self._iter_calls(function, shared, batch, shard_size))
            programs.get_executable(*calls[0])  # threads compile outside the lock
            with self._call_lock:
                return jax.device_get([programs.call(*call) for call in calls])

    def iter_parts(
        self, work: Callable[[np.ndarray], Any], indices: np.ndarray, bytes_each: int
    ) -> Generator[tuple[np.ndarray, Any], None, None]:
        size = self._get_max_shard_size(bytes_each) * len(self.devices)
        with one_blas_thread():
            for start in range(0, len(indices), size):
                part = indices[start : start + size]
                yield part, work(part)
