"""How specialized solvers read the selected columns, padded to one of a few widths."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hybjax.models import array_ops, row_space
from hybjax.models.arrays import DeviceData, Index
from hybjax.models.base import Shape
from hybjax.models.linalg import Square

Widths = tuple[int, ...]  # ascending; one executable serves them all

MIN_WIDTH = 24  # below this width, a CPU's vectors would be part empty
MIN_BUCKET_VALUES = 20_000  # rows times columns that cost less than the call itself
MAX_EXECUTABLES = 4  # for linear models: a swarm seldom gets below the fourth width


def list_bucket_widths(shape: Shape, ratio: float) -> Widths:
    """Return ascending widths, each about ``ratio`` times the next.

    With the intercept, each is a multiple of 8. An accelerator has the full width only.
    """
    widths = [shape.n_columns]
    while widths[0] > MIN_WIDTH and widths[0] * shape.n_rows > MIN_BUCKET_VALUES:
        widths.insert(0, min(round(widths[0] * ratio / 8) * 8 - 1, widths[0] - 8))
    return (shape.n_columns,) if shape.batched else tuple(widths)


def choose_batch_width(shape: Shape, n_selected: int) -> int:
    """Return the column count, halved while it still holds ``n_selected`` columns."""
    width = shape.n_columns
    while (half := -(-width // 16) * 8 - 1) >= max(n_selected, MIN_WIDTH):
        width = half
    return width


def select_linear_widths(shape: Shape, n_selected: int) -> Widths:
    """Return the widths of the executable for ``n_selected`` columns.

    All widths over the number of rows come to the same square root, and so share one.
    """
    widths = list_bucket_widths(shape, 2 / 3)  # each halves the work of a Hessian
    narrow = [width for width in widths if width <= shape.n_rows][-MAX_EXECUTABLES:]
    sufficient = [width for width in narrow if width >= n_selected]
    return tuple(sufficient[:1] or [width for width in widths if width > shape.n_rows])


def apply_to_selected(
    data: DeviceData, index: Index, widths: Widths, function: Callable[[Array], Any]
) -> Any:
    """Return ``function`` of the columns at ``index``, of shape (width, rows).

    The width is the smallest of ``widths`` that holds the selected columns.
    """
    branch = (data.count_selected(index) > jnp.array(widths[:-1], int)).sum()
    branches = [
        lambda part=index[:width]: function(data.gather_columns(part))
        for width in widths
    ]
    return jax.lax.switch(branch, branches)


def compute_row_products(data: DeviceData, index: Index, widths: Widths) -> Square:
    """Return the rows' inner products over the columns at ``index``: (rows, rows)."""

    def compute_products(columns: Array) -> Square:
        return array_ops.copy_transpose(columns) @ columns

    return apply_to_selected(data, index, widths, compute_products)


def append_intercept_index(data: DeviceData, index: Index, intercept: bool) -> Index:
    """Return ``index``, then the column of ones if ``intercept``, or else of zeros."""
    return jnp.append(index, len(data.columns) - 1 - intercept)


def build_design_matrix(
    data: DeviceData, index: Index, widths: Widths, intercept: bool, alpha: Array
) -> Float[Array, "d rows"]:
    """Return the columns at ``index``, followed by the intercept's column.

    More columns than rows are reduced as in ``row_space.reduce_width``.
    """
    n_rows = len(data.target)
    if widths[-1] <= n_rows:
        return data.gather_columns(append_intercept_index(data, index, intercept))
    penalty = alpha / data.folds.train_weight.max()
    root = row_space.compute_gram_root(
        compute_row_products(data, index, widths), penalty
    )
    return jnp.concatenate([root.T, jnp.full((1, n_rows), float(intercept))])
