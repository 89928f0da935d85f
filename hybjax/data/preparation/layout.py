"""The mapping from a model's input columns to those of the user's table."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from hybjax.data import constraints
from hybjax.data.inputs import get_column_names


def check_per_column(setting: str, values: Any, count: int) -> Any:
    """Return ``values`` if it has ``count`` items, or raise for ``setting``."""
    if len(values) != count:
        raise ValueError(
            f"{setting} has {len(values)} values, but X has {count} columns. Give one "
            "for each column of X: they are remapped for every subset."
        )
    return values


def convert_names_to_text(names: np.ndarray) -> np.ndarray:
    """Return the column labels ``names`` as an object array of strings."""
    return np.array([str(name) for name in names], object)


@dataclass(frozen=True)
class Layout:
    """The source column and the encoding of each column that a model receives."""

    names: np.ndarray  # of the columns that settings are written for
    sources: Int[np.ndarray, " received"]  # indices into ``names``
    is_one_hot: Bool[np.ndarray, " received"]
    n_codes: Int[np.ndarray, " received"]  # 0 unless it holds the codes of categories
    table: Any = None  # the table whose columns ``names`` labels

    @classmethod
    def of(cls, X: Any, names: np.ndarray | None = None) -> "Layout":
        """Return the identity layout of the table ``X``."""
        names = get_column_names(X) if names is None else names
        zeros = np.zeros(len(names), int)
        return cls(names, np.arange(len(names)), zeros > 0, zeros, X)

    def take(self, received: np.ndarray) -> "Layout":
        """Return the layout of the ``received`` column indices."""
        return replace(
            self,
            sources=self.sources[received],
            is_one_hot=self.is_one_hot[received],
            n_codes=self.n_codes[received],
        )

    def resolve_indices(self, setting: str, reference: Any) -> np.ndarray:
        """Return the indices in ``names`` of a name, index, list, mask or slice."""
        count = len(self.names)
        if isinstance(reference, slice):
            if isinstance(reference.start, str) or isinstance(reference.stop, str):
                index = pd.Index(self.names)
                reference = index.slice_indexer(reference.start, reference.stop)
            return np.arange(count)[reference]
        items: list[Any] = [reference] if np.isscalar(reference) else list(reference)
        if items and all(isinstance(item, bool | np.bool_) for item in items):
            return np.flatnonzero(check_per_column(setting, items, count))
        # Labels are compared as text, since a model reads an integer as an index.
        return np.array(
            constraints.resolve_column_indices(
                setting, items, convert_names_to_text(self.names)
            ),
            int,
        )

    def find_received(self, indices: np.ndarray) -> list[int]:
        """Return the received columns whose sources are ``indices``, in that order."""
        order = np.argsort(self.sources, kind="stable")
        starts = np.searchsorted(self.sources[order], indices, "left")
        stops = np.searchsorted(self.sources[order], indices, "right")
        spans = zip(starts, stops, strict=True)
        return [int(column) for start, stop in spans for column in order[start:stop]]
