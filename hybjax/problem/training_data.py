"""The validated training data of a search: the table and all per-row arrays."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from hybjax.data import inputs
from hybjax.data.columns import take_rows
from hybjax.data.preparation.arguments import select_argument_rows
from hybjax.targets import Target, read_target


class TrainingData(NamedTuple):
    """A checked table, without its rows of weight zero."""

    X: Any
    y: np.ndarray
    weight: np.ndarray | None
    groups: np.ndarray | None
    kept: np.ndarray  # the mask of these rows in the user's table
    fit_params: dict[str, Any]
    target: Target
    # trailing rows that are used only for validation
    validation_count: int = 0

    def take(self, rows: np.ndarray) -> "TrainingData":
        """Return the subset at indices ``rows``, with ``kept`` as their mask here."""
        kept = np.zeros(len(self.y), bool)
        kept[rows] = True
        return TrainingData(
            take_rows(self.X, rows),
            self.y[rows],
            None if self.weight is None else self.weight[rows],
            None if self.groups is None else self.groups[rows],
            kept,
            select_argument_rows(self.fit_params, rows, len(self.y)),
            self.target,
        )


def make_training_data(
    model: Any, X: Any, y: Any, groups: Any, weight: Any, fit_params: Mapping[str, Any]
) -> TrainingData:
    """Validate the data of ``model``, and drop the rows whose ``weight`` is zero."""
    count = X.shape[0]
    weight = inputs.check_weight(weight, count)
    kept = np.ones(count, bool) if weight is None else weight > 0
    if kept.sum() < 2:
        raise ValueError(
            "X has only 1 sample of positive weight, which cannot be cross-validated."
        )
    target, y = read_target(model, y, count, weight)
    groups = inputs.check_groups(groups, count, weight)
    rows = TrainingData(X, y, weight, groups, kept, dict(fit_params), target)
    return rows if kept.all() else rows.take(np.flatnonzero(kept))
