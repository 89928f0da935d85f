"""A cross-validation problem, as both back ends see it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Int

from hybjax.data.inputs import Split
from hybjax.data.preparation.arguments import FitParams
from hybjax.data.preparation.layout import Layout
from hybjax.targets import Target, make_target

__all__ = ["Complexity", "CrossValidationTask", "Split", "round_up"]

Complexity = Callable[[Any], float]

# Test rows are padded to a multiple of this, so that similar folds share executables.
ROW_STEP = 8


@dataclass(frozen=True)
class CrossValidationTask:
    estimator: Any  # with its per-column settings written for the user's table
    X: Any
    y: np.ndarray  # with a column for each target, if a regression has several
    splits: Sequence[Split]
    scoring: Any
    group_index: Int[np.ndarray, " columns"]  # the feature group of each column of X
    weight: np.ndarray | None = None
    standardise: bool = False  # the target, in each training fold
    complexity: Complexity | None = None
    layout: Layout | None = None  # None if X is the user's table
    fit_params: FitParams = field(default_factory=dict)

    @cached_property
    def target_type(self) -> Target:
        """Classes or values, which is all that a back end needs to know of ``y``."""
        return make_target(self.estimator, self.y)

    @property
    def classes(self) -> np.ndarray | None:
        return self.target_type.classes

    @cached_property
    def target(self) -> np.ndarray:
        """Class indices, or the values to predict."""
        return self.target_type.encode_values(self.y)

    @cached_property
    def row_weight(self) -> np.ndarray:
        return np.ones(len(self.y)) if self.weight is None else self.weight

    @cached_property
    def group_count(self) -> int:
        return int(self.group_index.max()) + 1

    @cached_property
    def test_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Each split's test rows and their weights, padded with zeros to one length."""
        length = max(len(test) for _, test in self.splits)
        if length > ROW_STEP / 2:
            length = round_up(length, ROW_STEP)
        rows = np.zeros((len(self.splits), length), np.int32)
        weights = np.zeros(rows.shape)
        for index, (_, test) in enumerate(self.splits):
            rows[index, : len(test)] = test
            weights[index, : len(test)] = self.row_weight[test]
        return rows, weights


def round_up(count: int, multiple: int) -> int:
    """Return the smallest multiple of ``multiple`` that is at least ``count``."""
    return -(-count // multiple) * multiple
