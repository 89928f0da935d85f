"""Outliers, unseen categories and duplicate rows."""

import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold

from hybjax import GuidedSearchCV, ParsimoniousRegressor, ParsimonySearchCV
from hybjax.data.categories import match_categories
from hybjax.data.columns import describe_columns
from hybjax.data.duplicates import find_duplicates
from hybjax.data.inputs import get_column_names
from hybjax.data.outliers import find_inlier_range, find_outlier_rows
from hybjax.data.splits import make_splitter

SEEDS = st.integers(0, 1000)


def make_short_search(estimator, distributions=None, **options):
    options = {"max_iter": 2, "backend": "sklearn", "random_state": 0} | options
    return ParsimonySearchCV(estimator, distributions, n_particles=4, **options)


def test_outliers_in_X_and_y_are_named_by_the_users_rows(table):
    X, y = table[0].copy(), table[1].copy()
    X.loc[17, "a"], y[40] = 999, 1e9
    named = r"y has 1e\+09 in row 40; column 'a' has 999 in row 17"
    with pytest.warns(UserWarning, match=named):
        make_short_search(Ridge()).fit(X, y, sample_weight=np.arange(96) > 5)


def test_an_extreme_value_with_an_extreme_target_is_no_outlier(table):
    X = table[0].copy()
    X.loc[17, "a"] = X.loc[30, "b"] = 999
    y = (X["a"] + X["c"]).to_numpy()
    assert list(describe_columns(X, get_column_names(X), y).ranges.outlier_rows) == [1]


def test_an_outlier_has_bounded_influence_in_fitting_and_in_predicting(table):
    X, y = table[0].copy(), table[1]
    X.loc[17, "a"] = 999
    with pytest.warns(UserWarning, match="column 'a' has 999 in row 17"):
        model = ParsimoniousRegressor(families="linear", random_state=0).fit(X, y)
    assert model.score(table[0], y) > 0.98
    with pytest.warns(UserWarning, match="column 'b' in 96 of 96 rows.*level off"):
        predicted = model.predict(table[0].assign(b=1e9))
    assert predicted == pytest.approx(model.predict(table[0].assign(b=1e3)))


def test_an_outlying_date_is_found():
    days = pd.date_range("2020-01-01", periods=50).insert(7, "1900-01-01")
    X = pd.DataFrame({"day": days})
    assert describe_columns(X, get_column_names(X)).ranges.outlier_rows[0].tolist() == [
        7
    ]


@given(
    SEEDS, st.integers(40, 3000), st.sampled_from([999, -999, 1e9]), st.integers(1, 3)
)
def test_exactly_the_outliers_are_found(seed, n_rows, outlier, count):
    values = np.random.default_rng(seed).standard_normal(n_rows)
    assert not find_outlier_rows(values).any()
    values[:count], values[-1] = outlier, np.nan
    assert np.flatnonzero(find_outlier_rows(values)).tolist() == list(range(count))
    assert find_inlier_range(values) == (values[count:-1].min(), values[count:-1].max())
    X = values[:, None]
    assert len(describe_columns(X, get_column_names(X)).ranges.outlier_rows[0]) == count


@pytest.mark.parametrize(
    "values",
    [
        np.random.default_rng(0).lognormal(size=1000),
        np.r_[np.zeros(997), 1, 1, 500],
        np.r_[np.linspace(0, 1, 900), np.full(100, 999)],
    ],
    ids=["long tail", "rare flag", "two populations"],
)
def test_ordinary_columns_have_no_outliers(values):
    assert not find_outlier_rows(values).any()


@pytest.fixture(scope="module")
def town_search():
    X = pd.DataFrame(
        {
            "town": np.resize(["York", "Hull"], 30),
            "zone": pd.Categorical(np.resize(["1", "2", "3"], 30)),
        }
    )
    y = 5 * (X["town"] == "York") + X["zone"].astype(int) + np.linspace(0, 0.1, 30)
    search = GuidedSearchCV(Ridge(), {}, force_features=list(X), backend="sklearn")
    return X, search.fit(X, y)


@pytest.mark.parametrize("written", [int, float, lambda zone: f"{zone}.0"])
def test_the_same_number_is_the_same_category(town_search, written):
    X, search = town_search
    new = X.assign(zone=[written(zone) for zone in X["zone"]])
    with warnings.catch_warnings(action="error"):
        assert search.predict(new) == pytest.approx(search.predict(X))
        matched = match_categories(search.best_estimator_, new)
    assert matched["zone"].tolist() == X["zone"].tolist()


def test_unseen_categories_are_counted_and_named(town_search):
    X, search = town_search
    with pytest.warns(UserWarning, match="column 'town' has 'YORK' in 15 of 30 rows"):
        search.predict(X.replace({"town": {"York": "YORK"}}))


@pytest.fixture
def duplicated_table():
    """Pure noise, in which every row occurs twice."""
    random = np.random.default_rng(0)
    return np.tile(random.random((48, 6)), (2, 1)), np.tile(random.normal(size=48), 2)


@pytest.mark.grid
def test_duplicate_rows_do_not_inflate_the_score(duplicated_table, make_small, backend):
    memory = KernelRidge(kernel="rbf", gamma=100, alpha=1e-6)
    search = make_small(memory, {}, backend=backend, force_features=range(6))
    with pytest.warns(UserWarning, match="48 of 96 rows are duplicates.*same side"):
        assert search.fit(*duplicated_table).best_score_ < -0.7


def test_splits_that_separate_duplicates_are_named(duplicated_table):
    with pytest.warns(UserWarning, match="splits of cv put some on both sides"):
        make_short_search(Ridge(), cv=KFold()).fit(*duplicated_table)


@given(SEEDS, st.booleans(), st.booleans())
def test_duplicates_stay_on_one_side_of_every_split(seed, stratify, has_groups):
    random = np.random.default_rng(seed)
    origin = np.r_[np.arange(80), random.integers(80, size=40)]
    X, y = random.random((80, 4))[origin], origin % 3
    groups = random.integers(20, size=120) if has_groups else None
    splitter = make_splitter(4, X, y, groups, stratify, seed)
    assert splitter.duplicate_count == 40
    for train, test in [*splitter.folds(2), splitter.hold_out(0.25)]:
        assert not set(origin[train]) & set(origin[test])
        assert not has_groups or not set(groups[train]) & set(groups[test])


@pytest.mark.parametrize("table_type", ["sparse", "frame"])
def test_duplicates_are_found_in_any_table(table, table_type):
    X, y = pd.concat([table[0], table[0][:10]]), np.r_[table[1], table[1][:10]] > 0
    if table_type == "sparse":
        X = sparse.csr_matrix(X.clip(0, None) + np.eye(6)[0] * X)
    else:
        names = [f"row {row}" for row in range(106)]
        X = X.mask(X > 1.5).assign(name=names, sign=np.where(X["a"] > 0, "up", None))
    assert find_duplicates(X, y).tolist() == [*range(96), *range(10)]


@given(SEEDS, st.integers(1, 14), st.sampled_from([60, 300, 2000]))
def test_repeats_in_a_table_of_flags_are_ordinary(seed, n_flags, n_rows):
    flags = np.random.default_rng(seed).integers(2, size=(n_rows, n_flags + 1))
    assert find_duplicates(flags[:, 1:], flags[:, 0]) is None


def test_repeats_are_ordinary_where_columns_depend_on_each_other():
    random = np.random.default_rng(0)
    shops = random.random((50, 8))[random.integers(50, size=2000)]
    on_sale, bought = random.integers(2, size=(2, 2000))
    assert find_duplicates(np.c_[shops, on_sale], bought) is None


def test_restore_reads_a_target_with_exposure_as_fit_does(table):
    """An extreme rate from a short exposure is no evidence that an outlier is real."""
    X, exposure = table[0].copy(), np.ones(96)
    X.iloc[5, 0], exposure[5] = 1e6, 1e-3
    counts, front = 1 + np.arange(96) % 3, [{"features": ["a"], "score": -1}]
    front[0] |= {"family": "linear", "params": {"alpha": 1.0}}
    search = ParsimoniousRegressor(loss="poisson", random_state=0)
    restored = search.restore(front, 0, X, counts, exposure=exposure)
    refitted = restored.choose(X=X, y=counts, exposure=exposure)
    assert restored.predict(table[0]) == pytest.approx(refitted.predict(table[0]))
