"""The executor for a CPU: a thread for each core, which takes items one by one."""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hybjax.evaluation.executors import programs
from hybjax.evaluation.executors.base import (
    Executor,
    Function,
    Tree,
    concatenate_batches,
    count_items,
    take_items,
)
from hybjax.evaluation.executors.settings import enable_float64

CHUNK_SIZE = 16  # small items in a call, which then hides its cost of 0.1 ms
LARGE_ITEM_BYTES = 2**24  # of working memory, from which an item gets its own call


@dataclass(frozen=True)
class SequentialMap:
    """Maps the first ``count`` items of a chunk, so all counts share an executable."""

    function: Function

    @property
    def optimization_level(self) -> int:
        return programs.get_optimization_level(self.function)

    def __call__(self, shared: Tree, chunk: Tree, count: jax.Array) -> Tree:
        compute = jax.jit(lambda index: self.function(shared, take_items(chunk, index)))

        def store(index: jax.Array, results: Tree) -> Tree:
            return jax.tree.map(
                lambda stacked, value: stacked.at[index].set(value),
                results,
                compute(index),
            )

        initial = jax.tree.map(
            lambda value: jnp.zeros((count_items(chunk), *value.shape), value.dtype),
            jax.eval_shape(compute, count),
        )
        return jax.lax.fori_loop(jnp.zeros_like(count), count, store, initial)


def _make_call(
    function: Function, shared: Tree, batch: Tree, start: int, size: int
) -> tuple:
    """Return the function and arguments for the chunk that begins at ``start``."""
    count = min(count_items(batch) - start, size)
    indices = start + np.arange(size) % count
    return SequentialMap(function), shared, take_items(batch, indices), np.int32(count)


def _get_chunk_size(bytes_each: int) -> int:
    return 1 if bytes_each >= LARGE_ITEM_BYTES else CHUNK_SIZE


class ThreadExecutor(Executor):
    batched = False

    def put(self, shared: Tree) -> Tree:
        with enable_float64():
            return jax.device_put(shared, self.devices[0])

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
            size = _get_chunk_size(bytes_each)
            with enable_float64(), jax.default_device(self.devices[0]):
                programs.prepare(*_make_call(function, shared, batch, 0, size))

    def run(
        self,
        function: Function,
        shared: Tree,
        batch: Tree,
        *,
        bytes_each: int = 0,
        batch_size: int | None = None,
    ) -> Tree:
        size, parts = _get_chunk_size(bytes_each), []
        with enable_float64(), jax.default_device(self.devices[0]):
            for start in range(0, count_items(batch), size):
                call = _make_call(function, shared, batch, start, size)
                results = jax.tree.map(np.asarray, programs.call(*call))
                parts.append(take_items(results, slice(call[-1])))
        return concatenate_batches(parts)

    def iter_parts(
        self, work: Callable[[np.ndarray], Any], indices: np.ndarray, bytes_each: int
    ) -> Generator[tuple[np.ndarray, Any], None, None]:
        n_threads = min(self.n_workers, self._count_fitting_items(bytes_each))
        n_rounds = -(-len(indices) // (_get_chunk_size(bytes_each) * n_threads))
        n_parts = min(n_rounds * n_threads, len(indices))
        # Round-robin assignment gives the parts about the same cost.
        parts = [indices[first::n_parts] for first in range(n_parts)]
        with closing(self._workers.map_unordered(work, parts, n_threads)) as results:
            for index, result in results:
                yield parts[index], result
