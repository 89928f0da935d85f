"""Every split that hybjax makes.

Each keeps groups and duplicate rows on one side, and keeps time order if the user's
splits do. This is inferred from the rows and the splits, not from a splitter's class.
"""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int
from sklearn import model_selection

from hybjax.data.columns import take_rows
from hybjax.data.duplicates import find_duplicates
from hybjax.data.inputs import Split, check_split, check_splits
from hybjax.data.names import TableWarning

__all__ = [
    "Split",
    "Splitter",
    "compute_repeat_indices",
    "list_calibration_splits",
    "make_splitter",
]

DEFAULT_FOLDS = 5
# scikit-learn balances classes one group at a time, which is slow above this group
# count. That many groups are balanced by random assignment anyway.
MANY_GROUPS = 2000


class Timeline(NamedTuple):
    """The time order of the rows, from a splitter's times or its forward splits."""

    time: Int[np.ndarray, " rows"]  # -1 where it is unknown
    gap: int  # the time that is left out between training and test rows
    has_periods: bool = False  # ``time`` is the splitter's, and not inferred

    def select_known(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the row indices of ``rows`` that have a time, and their times.

        A single period can be divided only by row, so its times are the row indices.
        """
        rows = rows[self.time[rows] >= 0]
        time = self.time[rows]
        return rows, rows if self.has_periods and not np.ptp(time) else time


def _infer_timeline_by_index(
    splits: Iterable[Split], rows: np.ndarray
) -> Timeline | None:
    """Return the timeline if test indices always exceed training indices."""
    gaps = []
    for train, test in splits:
        gaps.append(int(test.min() - train.max()) - 1)
        if gaps[-1] < 0:
            return None
    return Timeline(rows, min(gaps)) if gaps else None


def _infer_timeline_by_appearance(
    splits: Iterable[Split], rows: np.ndarray
) -> Timeline | None:
    """Return the timeline if every split tests only rows that no earlier one had."""
    time, index = np.full(len(rows), -1), 0
    for index, (train, test) in enumerate(splits):
        if (time[test] >= 0).any():
            return None
        time[train[time[train] < 0]] = 2 * index
        time[test] = 2 * index + 1
    return Timeline(time, 0) if index else None


def _infer_timeline(splitter: "Splitter") -> Timeline | None:
    """Return the time order of the user's ``splitter.cv``, or None if it has none."""
    if hasattr(splitter.cv, "get_times"):  # equal times stay on one side of a hold-out
        return Timeline(
            splitter.cv.get_times(splitter.X).astype(int), 0, has_periods=True
        )
    iter_splits, rows = splitter._iter_user_splits, splitter.rows
    timeline = _infer_timeline_by_index(iter_splits(), rows)
    return timeline or _infer_timeline_by_appearance(iter_splits(), rows)


def compute_repeat_indices(splits: Sequence[Split]) -> Int[np.ndarray, " splits"]:
    """Return the repeat of each of ``splits``. A new one starts at a retested row."""
    last_tested = np.full(max(test.max() for _, test in splits) + 1, -1)
    indices, repeat = [], 0
    for _, test in splits:
        repeat += bool((last_tested[test] == repeat).any())
        last_tested[test] = repeat
        indices.append(repeat)
    return np.array(indices)


def list_calibration_splits(splits: Sequence[Split]) -> list[np.ndarray]:
    """Return, for each split, the others of its repeat, or all if there are none."""
    indices, repeats = np.arange(len(splits)), compute_repeat_indices(splits)
    others = (indices[(repeats == repeats[i]) & (indices != i)] for i in indices)
    return [selected if len(selected) else indices for selected in others]


def _separate_units(split: Split, units: np.ndarray | None) -> Split:
    """Return ``split`` without the rows that put one of ``units`` on both sides.

    Training rows are dropped. If that would drop most of them, as when every group
    occurs at all times, every second group is dropped from the test rows instead.
    """
    train, test = split
    if units is None:
        return split
    is_shared = np.isin(units[train], units[test])
    if 2 * is_shared.sum() > len(train):
        test = test[~np.isin(units[test], np.unique(units[train[is_shared]])[::2])]
        is_shared = np.isin(units[train], units[test])
    return train[~is_shared], test


@dataclass(frozen=True)
class Splitter:
    """Splits of ``rows``, a part of a table, as row indices of the whole table."""

    cv: Any
    X: Any
    y: np.ndarray
    groups: np.ndarray | None
    stratify: bool
    seed: int
    rows: np.ndarray
    group_indices: np.ndarray | None = None
    duplicate_indices: np.ndarray | None = None  # equal for a row and its duplicates
    timeline: Timeline | None = None
    strata: np.ndarray | None = None  # what ``stratify`` balances, if that is not ``y``

    @property
    def _labels(self) -> np.ndarray:
        """For each of ``rows``, what scikit-learn's splitters receive as ``y``."""
        return (self.y if self.strata is None else self.strata)[self.rows]

    def within(self, rows: np.ndarray) -> "Splitter":
        """Return a splitter of the row indices ``rows``."""
        return replace(self, rows=rows)

    @property
    def is_builtin(self) -> bool:
        """Whether ``cv`` is a fold count or None, and not the user's splits."""
        return self.cv is None or isinstance(self.cv, Integral)

    @property
    def is_forward(self) -> bool:
        """Whether every split must test on rows that are later than its training."""
        return self.timeline is not None

    @property
    def duplicate_count(self) -> int:
        """The number of rows that duplicate an earlier one: see ``find_duplicates``."""
        if self.duplicate_indices is None:
            return 0
        return len(self.rows) - len(np.unique(self.duplicate_indices[self.rows]))

    def warn_of_duplicates(self) -> None:
        """Issue a ``TableWarning`` with the count of duplicate rows, if any."""
        duplicates = self.duplicate_indices
        if duplicates is None or not self.duplicate_count:
            return
        outcome = "Each stays on the same side of every split as its original."
        if not self.is_builtin and any(
            np.isin(duplicates[test], duplicates[train]).any()
            for train, test in self.folds()
        ):
            outcome = (
                "The splits of cv put some on both sides, which inflates the scores. "
                "Drop the duplicates, or give cv as a number."
            )
        warnings.warn(
            f"{self.duplicate_count:,} of {len(self.rows):,} rows are duplicates of "
            f"other rows, far more than coincidence explains. {outcome}",
            TableWarning,
            stacklevel=3,
        )

    def warn_of_unused_rows(self, test_fraction: float | None = None) -> None:
        """Warn with the count of rows that are dropped to keep groups and time order.

        The count is of the hold-out of ``test_fraction`` or, without it, of the fold
        that drops the most.
        """
        if self.groups is None or not self.is_forward:
            return
        if test_fraction is None:
            splits, name = list(self._iter_user_splits()), "one fold"
        else:
            splits = [self._hold_out_latest(self._count_test_rows(test_fraction), 0, 1)]
            name = "the hold-out split"
        unused_count = max(
            sum(map(len, split)) - sum(map(len, self._separate_split(split)))
            for split in splits
        )
        if unused_count:
            warnings.warn(
                f"{unused_count:,} of {len(self.rows):,} rows are unused in {name}, "
                "which keeps time order and also keeps each group on one side. Scores "
                "are therefore for new groups at later times. To score known groups at "
                "later times with all rows, omit groups.",
                TableWarning,
                stacklevel=3,
            )

    def _count_test_rows(self, fraction: float) -> int:
        return max(round(fraction * len(self.rows)), 1)

    @property
    def _units(self) -> np.ndarray | None:
        """For each of ``rows``, the index of its group or set of duplicates."""
        indices = self.duplicate_indices if self.groups is None else self.group_indices
        return None if indices is None else pd.factorize(indices[self.rows])[0]

    def _separate_split(self, split: Split) -> Split:
        return _separate_units(
            _separate_units(split, self.group_indices), self.duplicate_indices
        )

    def _iter_user_splits(self) -> Iterator[Split]:
        """Yield the splits of ``cv``, restricted to ``rows``."""
        if isinstance(self.cv, list):
            inside = np.isin(np.arange(len(self.y)), self.rows)
            fractions = [
                inside[test].mean() * inside[train].any() for train, test in self.cv
            ]
            # A small remainder of a split would weigh as much as a whole split.
            min_fraction = max(fractions) / 2
            for (train, test), fraction in zip(self.cv, fractions, strict=True):
                if fraction > min_fraction:
                    yield train[inside[train]], test[inside[test]]
            return
        X = self.X if len(self.rows) == len(self.y) else take_rows(self.X, self.rows)
        groups = None if self.groups is None else self.groups[self.rows]
        if isinstance(self.cv, model_selection.TimeSeriesSplit):
            groups = None  # it would warn that they are ignored, which they are not
        for index, split in enumerate(self.cv.split(X, self._labels, groups)):
            yield check_split(split, self.rows, index)

    def _iter_test_folds(self, seed: int) -> Iterator[np.ndarray]:
        """Return each shuffled fold's test rows, as indices into ``rows``."""
        n_folds = DEFAULT_FOLDS if self.cv is None else self.cv
        options = {"n_splits": n_folds, "shuffle": True, "random_state": seed % 2**32}
        y, units = self._labels, self._units
        if self.groups is not None and units is not None and units.max() < MANY_GROUPS:
            grouped = model_selection.GroupKFold, model_selection.StratifiedGroupKFold
            folds = grouped[self.stratify](**options)
            return (test for _, test in folds.split(y, y, self.groups[self.rows]))
        ungrouped = model_selection.KFold, model_selection.StratifiedKFold
        folds = ungrouped[self.stratify](**options)
        if units is None:
            return (test for _, test in folds.split(y, y))
        y = y[np.unique(units, return_index=True)[1]]
        return (np.flatnonzero(np.isin(units, test)) for _, test in folds.split(y, y))

    def folds(self, repeats: int = 1) -> list[Split]:
        """Return the user's splits or, for an integer ``cv``, ``repeats`` shuffles."""
        if not self.is_builtin:
            splits = list(self._iter_user_splits())
            if not self.is_forward:
                return check_splits(splits, len(self.y))
        else:
            splits = [
                (np.delete(self.rows, test), self.rows[test])
                for repeat in range(repeats)
                for test in self._iter_test_folds(self.seed + repeat)
            ]
        return check_splits(map(self._separate_split, splits), len(self.y))

    def _draw_sort_keys(self, index: int) -> np.ndarray:
        """Return a key for each row. The lowest keys are a sample of whole units."""
        random = np.random.default_rng([self.seed, len(self.rows), index])
        units, y = self._units, self._labels
        if self.groups is not None and units is not None:
            return random.permutation(units.max() + 1)[units]
        if units is not None:
            y = y[np.unique(units, return_index=True)[1]]
        keys = random.random(len(y))
        if self.stratify:
            by_class = pd.Series(keys).groupby(y)
            rank, size = by_class.rank(), by_class.transform("size")
            # The last of each class is never held out, so that it can be learnt.
            keys = np.where(rank < size, (rank - 0.75 + keys / 2) / size, 1)
        return keys if units is None else keys[units]

    def _hold_out_latest(self, test_count: int, index: int, count: int) -> Split:
        """Hold out the latest rows or, for a higher ``index``, earlier ones."""
        assert self.timeline is not None
        rows, time = self.timeline.select_known(self.rows)
        ordered, test_count = np.sort(time), min(test_count, len(rows))
        stop = (
            len(rows) - index * min(test_count, (len(rows) - test_count) // 2) // count
        )
        # The earliest rows, whose order among themselves is unknown, always train.
        after_earliest = min(ordered.searchsorted(ordered[0], "right"), len(rows) - 1)
        first = ordered[max(stop - test_count, after_earliest)]
        last = ordered[max(stop - 1, after_earliest)]
        is_test = (first <= time) & (time <= last)
        return rows[time < first - self.timeline.gap], rows[is_test]

    def hold_out(self, fraction: float, index: int = 0, count: int = 1) -> Split:
        """Return split ``index`` of ``count`` that each test about ``fraction``."""
        test_count = self._count_test_rows(fraction)
        if self.is_forward:
            split = self._hold_out_latest(test_count, index, count)
        else:
            key = self._draw_sort_keys(index)
            is_test = (key <= np.sort(key)[test_count - 1]) & (key < key.max())
            split = self.rows[~is_test], self.rows[is_test]
        train, test = self._separate_split(split)
        if not len(train) or not len(test):
            raise ValueError(
                f"There are too few rows or groups to hold out {fraction:.0%} of "
                f"{len(self.rows)} samples."
            )
        return train, test

    def sample(self, row_count: int) -> np.ndarray:
        """Return about ``row_count`` sorted row indices, with every class present."""
        if row_count >= len(self.rows):
            return self.rows
        # Rows are drawn singly, as a few large groups would make a poor sample.
        key = replace(self, groups=None, duplicate_indices=None)._draw_sort_keys(0)
        taken = key <= np.partition(key, row_count - 1)[row_count - 1]
        if self.stratify:
            taken |= pd.Series(key).groupby(self._labels).rank() <= DEFAULT_FOLDS
        return self.rows[taken]


def _reindex_splits(cv: Any, kept: np.ndarray) -> list[Split]:
    """Return the splits of ``cv``, reindexed to the rows of the mask ``kept``."""
    new_indices = np.cumsum(kept) - 1
    splits = check_splits(model_selection.check_cv(cv).split(), len(kept), kept)
    return [(new_indices[train], new_indices[test]) for train, test in splits]


def make_splitter(
    cv: Any,
    X: Any,
    y: np.ndarray,
    groups: Any,
    stratify: bool,
    seed: int,
    kept: np.ndarray | None = None,
    strata: np.ndarray | None = None,
) -> Splitter:
    """Return the splitter of ``X``, ``y`` and ``groups`` for the user's ``cv``.

    ``kept`` is the mask of these rows in the table that ``cv`` refers to. ``stratify``
    balances ``strata``, of shape (rows,), or by default ``y``.
    """
    rows = np.arange(len(y))
    splitter = Splitter(cv, X, y, groups, stratify, seed, rows, strata=strata)
    if not splitter.is_builtin:
        is_fixed = isinstance(cv, model_selection.PredefinedSplit | str)
        if is_fixed or not hasattr(cv, "split"):
            kept = np.ones(len(y), bool) if kept is None else kept
            splitter = replace(splitter, cv=_reindex_splits(cv, kept))
        splitter = replace(splitter, timeline=_infer_timeline(splitter))
    indices = None if groups is None else pd.factorize(groups)[0]
    return replace(
        splitter, group_indices=indices, duplicate_indices=find_duplicates(X, y)
    )
