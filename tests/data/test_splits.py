import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Ridge
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneOut,
    PredefinedSplit,
    RepeatedKFold,
    ShuffleSplit,
    TimeSeriesSplit,
)

from hybjax.data.splits import compute_repeat_indices, make_splitter


def record_splits(make_small, cv, **arguments):
    """The rows of every fit of a search, whose target is the row index."""
    seen = set()

    class Spy(Ridge):
        def fit(self, X, y):
            self.rows_ = tuple(y.astype(int))
            return super().fit(X, y)

    def record_score(model, X, y):
        seen.update([(model.rows_, tuple(y.astype(int)))])
        return model.score(X, y)

    X = np.random.default_rng(0).random((60, 6))
    make_small(
        Spy(), {}, cv=cv, scoring=record_score, preprocess=False, max_iter=1
    ).fit(X, np.arange(60.0), **arguments)
    assert len(seen) >= 3
    return [(np.array(train), np.array(test)) for train, test in seen]


@pytest.mark.parametrize("cv", [3, GroupKFold(3)])
def test_no_group_lies_on_both_sides(make_small, cv):
    groups = np.array(list("abcdefghij") * 6)
    assert not any(
        set(groups[train]) & set(groups[test])
        for train, test in record_splits(make_small, cv, groups=groups)
    )


class Forward:
    def split(self, X, y=None, groups=None):
        return TimeSeriesSplit(3, gap=2).split(X)

    def get_n_splits(self, X=None, y=None, groups=None):
        return 3


@pytest.mark.parametrize(
    "cv",
    [TimeSeriesSplit(3, gap=2), Forward(), list(Forward().split(np.ones(60)))],
    ids=["class", "custom", "list"],
)
def test_time_order_and_its_gap_are_kept(make_small, cv):
    assert all(
        train.max() + 2 < test.min() for train, test in record_splits(make_small, cv)
    )


def build_splitter(cv, groups=None, n_rows=60):
    rows = np.arange(n_rows, dtype=float)
    return make_splitter(cv, rows[:, None], rows, groups, False, 0)


def test_time_order_is_read_from_splits_of_unsorted_rows():
    year = np.random.default_rng(0).permutation(np.arange(60) // 10)
    splitter = build_splitter([(year < now, year == now) for now in (2, 3, 4, 5)])
    for index in range(5):
        train, test = splitter.hold_out(0.25, index, 5)
        assert year[train].max() < year[test].min()


@pytest.mark.parametrize(
    "groups", [np.arange(60) // 7, np.arange(60) % 6], ids=["in turn", "at all times"]
)
def test_time_order_and_groups_are_both_kept(groups):
    splitter = build_splitter(TimeSeriesSplit(3), groups)
    for train, test in [*splitter.folds(), splitter.hold_out(0.25)]:
        assert train.max() < test.min()
        assert not set(groups[train]) & set(groups[test])


@pytest.mark.parametrize("cv", [5, KFold(3), ShuffleSplit(3, random_state=0)], ids=str)
def test_other_splits_are_not_taken_for_forward_ones(cv):
    assert not build_splitter(cv).is_forward


def test_repeats_are_read_from_the_splits():
    repeated = list(RepeatedKFold(n_splits=3, n_repeats=2).split(np.ones(60)))
    assert compute_repeat_indices(build_splitter(repeated).folds()).tolist() == [
        0,
        0,
        0,
        1,
        1,
        1,
    ]
    assert not compute_repeat_indices(build_splitter(LeaveOneOut()).folds()).any()


def test_many_groups_are_kept_apart_and_stratified():
    groups = np.arange(9000) // 3
    y = groups % 10 == 0
    splitter = make_splitter(5, np.arange(9000)[:, None], y, groups, True, 0)
    for train, test in splitter.folds():
        assert not set(groups[train]) & set(groups[test])
        assert y[test].mean() == 0.1


def test_a_sample_has_the_rare_class():
    y = np.arange(1000) < 6
    rows = make_splitter(5, np.arange(1000)[:, None], y, None, True, 0).sample(50)
    assert y[rows].sum() == 5
    assert 50 <= len(rows) <= 55


def test_a_users_splits_keep_their_meaning_when_rows_of_weight_zero_go():
    kept = np.arange(9) != 1
    splitter = make_splitter(
        PredefinedSplit([0, 0, 0, 1, 1, 1, -1, -1, -1]),
        np.ones((8, 1)),
        np.ones(8),
        None,
        False,
        0,
        kept,
    )
    assert [np.flatnonzero(kept)[test].tolist() for _, test in splitter.folds()] == [
        [0, 2],
        [3, 4, 5],
    ]


@given(st.integers(0, 1000), st.sampled_from([0.1, 0.2, 0.25, 0.4]))
def test_a_hold_out_is_stratified_and_trains_on_every_class(seed, fraction):
    y = np.repeat([0, 1, 2], [70, 29, 1])
    train, test = make_splitter(5, y[:, None], y, None, True, seed).hold_out(fraction)
    assert sorted([*train, *test]) == list(range(100))
    assert np.bincount(y[test], minlength=3) == pytest.approx(
        fraction * np.bincount(y), abs=1.01
    )
    assert set(y[train]) == {0, 1, 2}


@pytest.mark.parametrize("test_fraction", [0.2, None])
def test_rows_unused_for_time_order_and_groups_are_counted(test_fraction):
    splitter = build_splitter(TimeSeriesSplit(4), np.arange(60) % 6)
    train, test = splitter.hold_out(0.2) if test_fraction else splitter.folds()[-1]
    assert 60 - len(train) - len(test) == 30
    with pytest.warns(UserWarning, match="30 of 60 rows are unused"):
        splitter.warn_of_unused_rows(test_fraction)


@pytest.mark.parametrize(
    ("cv", "groups"),
    [
        (TimeSeriesSplit(4), np.arange(60) // 6),
        (TimeSeriesSplit(4, gap=3), None),
        (GroupKFold(3), np.arange(60) % 6),
    ],
)
def test_splits_that_drop_no_row_for_groups_do_not_warn(cv, groups, recwarn):
    build_splitter(cv, groups).warn_of_unused_rows()
    assert not recwarn.list
