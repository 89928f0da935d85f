"""The operations that differ between NumPy and JAX, so that a solver is written once.

Such a solver is compiled for an accelerator, on padded arrays. On a CPU it runs in
NumPy, on arrays of the exact size and with nothing to compile. Each function selects
its implementation by the type of its arrays, and may overwrite a NumPy ``matrix``. A
matrix that is not positive definite gives NaN.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.linalg
from jaxtyping import Float

from hybjax.models import host_cholesky, linalg, sweep

AnyArray = Any  # NumPy's or JAX's
Square = Float[AnyArray, "n n"]
MapFunction = Callable[[Callable, Iterable], Iterable]  # as the built-in ``map``

BLOCK_ROWS = 2048  # enough for fast products, in memory that does not grow with rows
CACHED_VALUES = 2**15  # that stay in a CPU's cache between elementwise operations
MAX_PARTS = 8  # of a sum: fixed, so that it is the same on any number of cores


def get_namespace(array: AnyArray) -> Any:
    """Return ``numpy`` or ``jax.numpy``, whichever ``array`` belongs to."""
    return np if isinstance(array, (np.ndarray, np.generic)) else jnp


def pad_row_count(row_count: int) -> int:
    """Return the next row count that the block functions accept from JAX."""
    multiple = BLOCK_ROWS if row_count > BLOCK_ROWS else sweep.BLOCK
    return -(-row_count // multiple) * multiple


def _split_rows(arrays: Sequence[np.ndarray], size: int) -> list[list[np.ndarray]]:
    starts = range(0, len(arrays[0]), size)
    return [[array[start : start + size] for array in arrays] for start in starts]


def _stack_blocks(array: jax.Array) -> jax.Array:
    return array.reshape(-1, min(len(array), BLOCK_ROWS), *array.shape[1:])


def _add_trees(first: Any, second: Any) -> Any:
    return jax.tree.map(operator.iadd, first, second)


def sum_row_blocks(
    function: Callable, arrays: Sequence[AnyArray], map_function: MapFunction | None
) -> Any:
    """Return the sum of ``function(*blocks)`` over blocks of the rows of ``arrays``.

    ``function`` returns a tuple of new arrays. In NumPy, ``map_function`` may compute
    the parts of the sum on several threads.
    """
    if get_namespace(arrays[0]) is np:

        def sum_part(part: list[np.ndarray]) -> Any:
            blocks = _split_rows(part, BLOCK_ROWS)
            return reduce(_add_trees, (function(*block) for block in blocks))

        size = max(-(-len(arrays[0]) // MAX_PARTS), 2 * BLOCK_ROWS)
        parts = _split_rows(arrays, size)
        return reduce(_add_trees, (map_function or map)(sum_part, parts))

    def add_block(total: Any, blocks: list[jax.Array]) -> tuple[Any, None]:
        return _add_trees(total, function(*blocks)), None

    stacked = list(map(_stack_blocks, arrays))
    shapes = jax.eval_shape(function, *(blocks[0] for blocks in stacked))
    return jax.lax.scan(add_block, jax.tree.map(jnp.zeros_like, shapes), stacked)[0]


def map_row_blocks(function: Callable, array: AnyArray) -> AnyArray:
    """Return ``function`` of each block of the rows of ``array``, concatenated."""
    if get_namespace(array) is np:
        blocks = _split_rows([array], BLOCK_ROWS)
        return np.concatenate([function(*block) for block in blocks])
    stacked = jax.lax.map(function, _stack_blocks(array))
    return stacked.reshape(len(array), *stacked.shape[2:])


def apply_elementwise(
    function: Callable, matrix: AnyArray, output_count: int
) -> Sequence[AnyArray]:
    """Return the first outputs of ``function(matrix)``, without large temporaries."""
    if get_namespace(matrix) is not np:
        return function(matrix)[:output_count]
    outputs = [matrix, *(np.empty_like(matrix) for _ in range(output_count - 1))]
    for blocks in _split_rows(outputs, max(CACHED_VALUES // matrix.shape[1], 1)):
        for block, values in zip(blocks, function(blocks[0]), strict=False):
            block[:] = values
    return outputs


def repeat_step(step: Callable[[Any], Any], count: AnyArray, state: Any) -> Any:
    """Return ``state``, a tuple of arrays, after ``count`` calls of ``step``."""
    if get_namespace(state[0]) is not np:
        return jax.lax.fori_loop(0, count, lambda _, last: step(last), state)
    for _ in range(count):
        state = step(state)
    return state


def repeat_while(
    is_running: Callable[[Any], AnyArray], step: Callable[[Any], Any], state: Any
) -> Any:
    """Apply ``step`` to ``state``, a tuple of arrays, while it ``is_running``."""
    if get_namespace(state[0]) is not np:
        return jax.lax.while_loop(is_running, step, state)
    while is_running(state):
        state = step(state)
    return state


def map_items(function: Callable, array: AnyArray) -> AnyArray:
    """Return ``function`` of each item along the first axis, computed in turn."""
    if get_namespace(array) is np:
        return np.array([function(item) for item in array])
    return jax.lax.map(function, array)


def select_lazily(
    condition: AnyArray, value: AnyArray, compute_other: Callable[[], AnyArray]
) -> AnyArray:
    """Return ``value`` if ``condition``, or else ``compute_other()``."""
    if get_namespace(condition) is np:
        return value if condition else compute_other()
    return jnp.where(condition, value, compute_other())


def copy_transpose(matrix: AnyArray) -> AnyArray:
    """Return ``matrix.T``. XLA halves a product's speed if it may fuse the two."""
    if get_namespace(matrix) is np:
        return matrix.T
    return jax.lax.optimization_barrier(matrix.T)


def sum_by_index(values: AnyArray, index: AnyArray, length: int) -> AnyArray:
    """Return the sum of ``values`` for each of ``length`` values of ``index``."""
    if get_namespace(values) is np:
        return np.bincount(index, values, length)
    return jnp.zeros(length, values.dtype).at[index].add(values)


def subtract_outer(matrix: Square, left: AnyArray, right: AnyArray) -> Square:
    """Return ``matrix - outer(left, right)``."""
    if get_namespace(matrix) is not np:
        return matrix - jnp.outer(left, right)
    return scipy.linalg.blas.dger(-1.0, right, left, a=matrix.T, overwrite_a=True).T


def _add_diagonal(matrix: Square, diagonal: AnyArray) -> Square:
    if get_namespace(matrix) is not np:
        return linalg.add_diagonal(matrix, diagonal)
    matrix.flat[:: len(matrix) + 1] += diagonal
    return matrix


def factorize(matrix: Square, diagonal: AnyArray) -> Square:
    """Return the lower triangular L with ``L Lᵀ = matrix + diag(diagonal)``."""
    matrix = _add_diagonal(matrix, diagonal)
    if get_namespace(matrix) is not np:
        return linalg.cholesky(matrix)
    try:
        return np.linalg.cholesky(matrix)
    except np.linalg.LinAlgError:
        return np.full_like(matrix, np.nan)


def solve(matrix: Square, diagonal: AnyArray, right: AnyArray) -> AnyArray:
    """Return ``(matrix + diag(diagonal))⁻¹ right``. ``diagonal`` may be a scalar."""
    module: Any = host_cholesky if get_namespace(matrix) is np else linalg
    return module.solve(_add_diagonal(matrix, diagonal), right)


def invert(matrix: Square, diagonal: AnyArray) -> Square:
    """Return ``(matrix + diag(diagonal))⁻¹``. ``diagonal`` may be a scalar."""
    module: Any = host_cholesky if get_namespace(matrix) is np else sweep
    return module.invert(_add_diagonal(matrix, diagonal))
