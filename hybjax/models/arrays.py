"""The table and its splits, as the padded arrays that solvers read."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

# Indices into ``DeviceData.columns``: the selected ones, padded with its zero column.
Index = Int[Array, " width"]
Hypers = Float[Array, " hypers"]  # see ``Family.hypers``


class FoldArrays(NamedTuple):
    """All splits, as arrays of equal length. Padding has weight zero."""

    fold_index: Int[Array, " folds"]
    train_weight: Float[Array, "folds rows"]  # with class weights; zero for other rows
    order: Int[Array, "folds rows"] | None  # of the rows, if the family sorts them
    offset: Float[Array, "folds ..."]  # these two standardise a regression target
    scale: Float[Array, "folds ..."]
    test: Int[Array, "folds test_rows"]
    test_weight: Float[Array, "folds test_rows"]


class DeviceData(NamedTuple):
    """A table, stored by column so that selecting columns copies contiguous memory.

    The last two columns are ones and zeros. ``Family.extend`` may add ``grams``, the
    columns' weighted inner products in each fold, or ``rounded``, the columns in
    float32.
    """

    columns: Float[Array, "columns rows"]
    target: Float[Array, "rows ..."]  # values, or class indices
    weight: Float[Array, " rows"]
    folds: FoldArrays
    grams: Float[Array, "all_folds columns columns"] | None = None
    rounded: Float[Array, "columns rows"] | None = None

    def select_folds(self, folds: Int[Array, " folds"]) -> "DeviceData":
        """Return the data with only the folds at the indices ``folds``."""
        selected = jax.tree.map(lambda values: values[folds], self.folds)
        return self._replace(folds=selected)

    def gather_columns(self, index: Index) -> Float[Array, "width rows"]:
        """Return the columns at ``index``."""
        if isinstance(self.columns, np.ndarray):
            return self.columns[index]
        return self.columns.at[index].get(mode="promise_in_bounds")

    def count_selected(self, index: Index) -> Int[Array, ""]:
        """Return the number of entries of ``index`` that are not padding."""
        return (index < len(self.columns) - 1).sum()

    def gather_test_rows(
        self, values: Float[Array, "folds rows ..."]
    ) -> Float[Array, "folds test_rows ..."]:
        """Return each fold's ``values`` at that fold's test rows."""
        return jax.vmap(lambda fold, test: fold[test])(values, self.folds.test)

    @property
    def centred_target(self) -> Float[Array, "folds rows"]:
        """A single target, which is zero outside each fold's training rows."""
        centred = self.target - self.folds.offset[:, None]
        return jnp.where(self.folds.train_weight > 0, centred, 0)

    def add_target_offset(
        self, prediction: Float[Array, "folds rows"]
    ) -> Float[Array, "folds rows 1"]:
        """Return a ``prediction`` of ``centred_target`` in the target's units."""
        return (prediction + self.folds.offset[:, None])[..., None]
