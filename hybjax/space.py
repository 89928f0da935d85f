"""The encoding of hyperparameters as coordinates of a particle.

Each ``Hyperparameter`` has a table of values, and its coordinate in [0, 1] selects a
value index in that table. A distribution's table holds evenly spaced quantiles, so one
lookup decodes every type of hyperparameter, on the host or on a device.
"""

from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.stats import rv_discrete
from sklearn.pipeline import Pipeline

from hybjax.keys import stored_as

Params = dict[str, Any]
Distributions = Mapping[str, Any] | Sequence[Mapping[str, Any]]

N_QUANTILES = 4096  # steps of 0.6% over ten decades


@stored_as("Gene", "name", "values", "numeric", "branch")
@dataclass(frozen=True)
class Hyperparameter:
    name: str
    values: list[Any]
    numeric: bool  # drawn from a distribution, so nearby indices have nearby values
    branch: int = 0  # which dict it came from, in a list of them

    def find_value_index(self, value: Any) -> int:
        """Return the index of the choice ``value``, or the nearest to a number."""
        if not self.numeric:
            return self.values.index(value)
        return min(bisect_left(self.values, value), len(self.values) - 1)

    @cached_property
    def first_index(self) -> np.ndarray:
        """For each value index, the lowest index with the same value."""
        if not self.numeric:
            return np.arange(len(self.values))
        return np.searchsorted(self.values, self.values)


def decode_value_indices(coordinates: Any, sizes: Any) -> Any:
    """Return the value indices of ``coordinates`` in tables of ``sizes``.

    ``coordinates`` is a NumPy or JAX array of shape (..., params), with values in [0,
    1]. ``sizes`` has shape (params,).
    """
    return (coordinates * sizes).astype(np.int32).clip(0, sizes - 1)


def _make_hyperparameter(name: str, source: Any, branch: int) -> Hyperparameter:
    if hasattr(source, "ppf"):
        values = source.ppf((np.arange(N_QUANTILES) + 0.5) / N_QUANTILES)
        is_discrete = isinstance(getattr(source, "dist", source), rv_discrete)
        if is_discrete and np.all(values % 1 == 0):
            values = values.astype(int)
        return Hyperparameter(name, values.tolist(), True, branch)
    if hasattr(source, "rvs"):
        random = np.random.RandomState(0)
        draws = [source.rvs(random_state=random) for _ in range(N_QUANTILES)]
        first = np.asarray(draws[0])
        numeric = first.ndim == 0 and first.dtype.kind in "if"
        return Hyperparameter(
            name, sorted(draws) if numeric else draws, numeric, branch
        )
    is_listed = isinstance(source, Iterable) and not isinstance(source, str | Mapping)
    choices = list(source) if is_listed else []
    if not choices:
        raise ValueError(
            f"param_distributions[{name!r}] must be a non-empty list or a scipy.stats "
            f"distribution, not {source!r}."
        )
    return Hyperparameter(name, choices, False, branch)


class Space:
    """``param_distributions`` as ``dimensions``, each a ``Hyperparameter``.

    For a list of dicts, one more dimension at the end selects the dict.
    """

    def __init__(self, distributions: Distributions) -> None:
        branches = (
            [distributions] if isinstance(distributions, Mapping) else distributions
        )
        if not isinstance(branches, Sequence) or not all(
            isinstance(branch, Mapping) for branch in branches
        ):
            raise ValueError(
                "param_distributions must be a dict or a list of dicts, not "
                f"{distributions!r}."
            )
        self.n_branches = max(len(branches), 1)
        self.dimensions = [
            _make_hyperparameter(name, branch[name], index)
            for index, branch in enumerate(branches)
            for name in sorted(branch)
        ]
        if self.n_branches > 1:
            self.dimensions.append(
                Hyperparameter("", list(range(self.n_branches)), False, -1)
            )
        self.sizes = np.array(
            [len(dimension.values) for dimension in self.dimensions], dtype=np.int32
        )

    def canonicalize_indices(self, value_indices: np.ndarray) -> np.ndarray:
        """Return ``value_indices`` with equal rows wherever the settings are equal.

        The array has shape (settings, params).
        """
        value_indices = np.array(value_indices, np.int32)
        for index, dimension in enumerate(self.dimensions):
            is_used = (
                self.n_branches == 1
                or dimension.branch < 0
                or value_indices[:, -1] == dimension.branch
            )
            value_indices[:, index] = (
                dimension.first_index[value_indices[:, index]] * is_used
            )
        return value_indices

    def compute_centres(self, value_indices: np.ndarray) -> np.ndarray:
        """Return the coordinate at the centre of each of ``value_indices``."""
        return (value_indices + 0.5) / self.sizes

    def decode_params(self, value_indices: Iterable[int]) -> Params:
        """Return the parameters at ``value_indices``, of shape (params,)."""
        decoded = [
            (dimension, dimension.values[index])
            for dimension, index in zip(self.dimensions, value_indices, strict=True)
        ]
        branch = decoded[-1][1] if self.n_branches > 1 else 0
        return {
            dimension.name: value
            for dimension, value in decoded
            if dimension.branch == branch
        }


def get_final_step(estimator: Any) -> tuple[str, Any]:
    """Return the parameter prefix and the last model of a nested ``estimator``."""
    prefix = ""
    while isinstance(estimator, Pipeline):
        name, estimator = estimator.steps[-1]
        prefix += f"{name}__"
    return prefix, estimator


def check_names(estimator: Any, names: set[str]) -> None:
    """Raise ``ValueError`` if ``estimator`` lacks a parameter in ``names``."""
    known = estimator.get_params()
    # A step that is itself searched may bring parameters of its own.
    unknown = sorted(
        name
        for name in names - set(known)
        if not any(name.startswith(f"{step}__") for step in names)
    )
    if unknown:
        raise ValueError(
            f"{type(estimator).__name__} has no parameter {unknown[0]!r}. It has: "
            f"{', '.join(sorted(known))}."
        )
