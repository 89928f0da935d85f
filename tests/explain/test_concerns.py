import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression, Ridge

from hybjax.explain import follows_row_order, giveaway


@pytest.fixture
def X():
    random = np.random.default_rng(0)
    numbers = pd.DataFrame(
        random.lognormal(size=(300, 12)), columns=list("abcdefghijkl")
    )
    return numbers.assign(category=random.choice(list("uvwxyz"), 300))


def add_typos(y):
    return y.where(np.arange(len(y)) % 50 > 0, 3 * y)


@pytest.mark.parametrize(
    ("target", "columns"),
    [
        (lambda X: 10 * X["a"] + X["c"] + X["k"], "ack"),
        (lambda X: add_typos(X["a"] + X["c"]).round(2), "ac"),
        (lambda X: X["b"] * X["d"] / X["e"], "bde"),
        (lambda X: np.log(X["f"]), "f"),
        (
            lambda X: X["category"].map(
                dict(zip("uvwxyz", [3, 9, 1, 4, 7, 2], strict=True))
            ),
            ["category"],
        ),
        (lambda X: X["g"] > 1, "g"),
        (lambda X: X["category"].isin(["u", "x"]), ["category"]),
        (lambda X: np.column_stack([np.sin(np.arange(300)), X["h"]]), "h"),
    ],
    ids=["sum", "typos", "product", "curve", "text", "cut", "recoded", "two targets"],
)
def test_columns_that_leak_the_target_are_named(X, target, columns):
    y = target(X)
    concern = giveaway(LogisticRegression() if y.dtype == bool else Ridge(), X, y)
    assert concern.columns == tuple(columns)
    assert repr(columns[0]) in str(concern)


@given(
    seed=st.integers(0, 999),
    n_rows=st.integers(5, 200),
    n_columns=st.sampled_from([1, 8, 300]),
    duplicate_count=st.sampled_from([1, 2]),
)
def test_a_strong_legitimate_signal_raises_no_concern(
    seed, n_rows, n_columns, duplicate_count
):
    random = np.random.default_rng(seed)
    X = random.standard_normal((n_rows, n_columns))
    y = X[:, 0] + 0.2 * random.standard_normal(n_rows)
    labels = X[:, 0] + random.standard_normal(n_rows) > 0
    rows = np.repeat(np.arange(n_rows), duplicate_count)
    assert giveaway(Ridge(), X[rows], y[rows]) is None
    assert giveaway(LogisticRegression(), X[rows], labels[rows]) is None
    assert follows_row_order(X, y) is None


def test_columns_monotonic_in_the_row_order_are_named(X):
    X = X.assign(
        id=np.arange(300)[::-1],
        day=pd.date_range("2020", periods=100).repeat(3),
        name=[f"row {number}" for number in range(300)],
    )
    concern = follows_row_order(X, X["a"])
    assert concern.columns == ("id", "day")
    assert "TimeSeriesSplit" in concern.remedy


def test_a_table_sorted_by_its_target_reports_no_predictor(X):
    y = (X["a"] + 0.03 * X["b"]).sort_values()
    assert follows_row_order(X.loc[y.index], y) is None
    assert follows_row_order(X.loc[y.index].assign(id=range(300)), y).columns == ("id",)


def test_a_class_that_is_too_rare_to_test_reports_no_leak(X):
    y = np.arange(len(X)) == 7
    assert giveaway(LogisticRegression(), X, y) is None
    assert giveaway(LogisticRegression(), X, np.roll(y, 1)) is None
