"""The warning of a classifier that never predicts one of its classes."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from hybjax.data.columns import take_rows
from hybjax.data.names import format_truncated_list
from hybjax.problem.training_data import TrainingData
from hybjax.warning_filters import suppress_warnings

# Rows of each class that has not been predicted yet. The first sample nearly always
# suffices, and the second finds a recall of a few in a thousand.
SAMPLE_SIZES = (16, 1024)


class UnpredictedClassWarning(UserWarning):
    """``predict`` returns one of the classes for none of its own training rows."""


def warn_of_unpredicted_classes(model: Any, rows: TrainingData, remedy: str) -> None:
    """Warn, with ``remedy``, of the classes that ``model`` never predicts."""
    if not len(missing := rows.target.labels):
        return
    order = np.random.default_rng(0).permutation(len(rows.y))
    labels = rows.y[order]
    rank_in_class = pd.Series(order).groupby(labels).cumcount().to_numpy()
    for size in SAMPLE_SIZES:
        sample = np.sort(order[(rank_in_class < size) & np.isin(labels, missing)])
        with suppress_warnings():  # the fit has warned of these rows
            predicted = model.predict(take_rows(rows.X, sample))
        if not len(missing := missing[~np.isin(missing, predicted)]):
            return
    names = format_truncated_list([repr(label) for label in missing.tolist()])
    warnings.warn(
        f"The model never predicts {names}, even on training rows with that label "
        f"({np.isin(labels, missing).mean():.1%} of all rows). {remedy}",
        UnpredictedClassWarning,
        stacklevel=2,
    )
