"""The command's splits: outer folds, and forward folds of whole periods."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import TimeSeriesSplit

from hybjax.data.splits import Split, Splitter


@dataclass(frozen=True, eq=False)
class PeriodSplit:
    """``TimeSeriesSplit`` with each boundary moved to the nearest change of time.

    ``times`` is ascending, and a table's index gives its rows' indices in it. Few
    distinct times give fewer than ``n_splits`` splits.
    """

    times: np.ndarray
    n_splits: int

    def get_times(self, X: pd.DataFrame) -> np.ndarray:
        """Return the time of each row of ``X``."""
        return self.times[X.index]

    def split(
        self, X: pd.DataFrame, y: Any = None, groups: Any = None
    ) -> Iterator[Split]:
        """Yield the training and test indices of each split of ``X``."""
        changes = np.flatnonzero(np.diff(self.get_times(X))) + 1
        if not len(changes):
            raise ValueError(
                "All training rows have the same data.time, so no fold can test on "
                "later rows. Lower test_size, or remove data.time."
            )
        starts = len(X) * np.arange(1, self.n_splits + 1) / (self.n_splits + 1)
        bounds = np.unique([changes[abs(changes - each).argmin()] for each in starts])
        for start, stop in pairwise([*bounds, len(X)]):
            yield np.arange(start), np.arange(start, stop)

    def get_n_splits(self, X: pd.DataFrame, y: Any = None, groups: Any = None) -> int:
        """Return the number of splits of ``X``."""
        return len(list(self.split(X)))


def make_forward_cv(times: np.ndarray | None, n_splits: int) -> Any:
    """Return forward folds of rows that have the ascending ``times``, if known."""
    if times is None or np.diff(times).all():
        return TimeSeriesSplit(n_splits)
    return PeriodSplit(times, n_splits)


def iter_later_splits(
    splitter: Splitter, first: Split, test_size: float
) -> Iterator[Split]:
    """Yield the outer folds that follow ``first``, the hold-out of ``test_size``.

    There are ``1 / test_size`` folds in all, which test each row once. In time order,
    each fold instead tests the latest ``test_size`` of the rows before the last fold.
    """
    rows, test = splitter.rows, first[1]
    remaining = rows
    for count in range(max(round(1 / test_size), 2) - 1, 0, -1):
        if (timeline := splitter.timeline) is not None:
            earlier = rows[timeline.time < timeline.time[test].min()]
            train, test = splitter.within(earlier).hold_out(test_size)
        else:
            test = remaining = np.setdiff1d(remaining, test)
            if count > 1:
                test = splitter.within(remaining).hold_out(1 / count)[1]
            train = np.setdiff1d(rows, test)
        yield train, test
