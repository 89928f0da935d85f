"""What each estimator receives."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lightgbm import LGBMRegressor
from scipy import sparse
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.compose import TransformedTargetRegressor
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

from hybjax import ParsimonySearchCV
from hybjax.data.columns import describe_columns
from hybjax.data.inputs import convert_to_table, get_column_names, infer_target_type
from hybjax.data.preparation import (
    choose_preparation,
    make_native_preparation,
    make_numeric_preparation,
)
from hybjax.data.preparation import table as tables
from hybjax.targets import get_target_class


def describe_table(X):
    return describe_columns(X, get_column_names(X))


def refit_all_columns(estimator, X, y):
    """The model of all columns, as a search returns it."""
    options = {"max_iter": 1, "n_particles": 2, "cv": 3, "backend": "sklearn"}
    # One group gives the swarm the same shape as in test_settings.
    options |= {"feature_groups": [list(X)], "max_features": X.shape[1]}
    search = ParsimonySearchCV(estimator, {}, force_features=list(X), **options)
    return search.fit(X, y).best_estimator_


@pytest.fixture
def mixed_table():
    random = np.random.default_rng(0)
    days = pd.to_timedelta(random.integers(900, size=60), unit="D")
    return pd.DataFrame(
        {
            "town": np.resize(["York", "Hull", None], 60),
            "size": np.where(np.arange(60) == 4, np.nan, random.random(60)),
            "day": pd.Timestamp("2020-01-01") + days,
            "grade": pd.Categorical(np.resize([1, 2], 60)),
            "wait": days,
            "count": pd.array([None, *range(59)], object),
        }
    )


@pytest.mark.parametrize(
    ("estimator", "columns", "target"),
    [
        (Ridge(), True, True),
        (SVR(), True, True),
        (KernelRidge(kernel="rbf"), True, True),
        (LogisticRegression(), True, False),
        (PoissonRegressor(), True, False),
        (KNeighborsRegressor(), True, False),
        (TransformedTargetRegressor(Ridge()), True, False),
        (KNeighborsRegressor(metric="haversine"), False, False),
        (Ridge(fit_intercept=False), False, False),
        (MultinomialNB(), False, False),
        (RandomForestRegressor(), False, False),
        (make_pipeline(StandardScaler(), Ridge()), False, False),
    ],
    ids=repr,
)
def test_only_estimators_that_gain_are_rescaled(table, estimator, columns, target):
    X, can_scale = table[0], get_target_class(estimator).is_least_squares
    preparation = choose_preparation(
        estimator, X, get_column_names(X), can_scale_target=can_scale
    )
    assert (preparation.scale, preparation.scale_target) == (columns, target)


def test_a_searched_kernel_that_needs_the_users_units_gets_them(table):
    X, kernels = table[0], {"kernel": ["rbf", "chi2"]}
    assert not choose_preparation(
        KernelRidge(), X, get_column_names(X), "auto", kernels
    ).scale
    assert choose_preparation(
        SVC(), X, get_column_names(X), "auto", {"C": [1, 2]}
    ).scale


@pytest.mark.parametrize(
    "estimator",
    [
        TransformedTargetRegressor(Ridge(1e-9), func=np.log1p, inverse_func=np.expm1),
        HistGradientBoostingRegressor(loss="poisson", max_iter=5),
        LGBMRegressor(objective="tweedie", n_estimators=5, verbose=-1, n_jobs=1),
        KernelRidge(kernel="chi2", gamma=1),
    ],
    ids=["log1p", "poisson", "tweedie", "chi2"],
)
def test_a_model_of_positive_values_is_the_one_the_user_would_fit(table, estimator):
    X, y = table[0].abs(), np.exp(table[0]["a"].abs() + 3)
    expected = estimator.fit(np.array(X), y).predict(np.array(X))
    assert refit_all_columns(estimator, X, y).predict(X) == pytest.approx(expected)


class ReadsNames(RegressorMixin, BaseEstimator):
    def fit(self, X, y):
        self.table_, self.target_ = X, y
        return self

    def predict(self, X):
        return X["size"].to_numpy()


def test_an_unknown_estimator_gets_the_users_order_names_and_units(mixed_table):
    model = refit_all_columns(ReadsNames(), mixed_table, np.arange(60.0))[-1]
    assert list(model.table_) == [
        *("town_Hull", "town_York", "town_nan", "size", "day"),
        *("grade_1", "grade_2", "wait", "count"),
    ]
    assert model.table_["size"][5:].equals(mixed_table["size"][5:])
    assert model.table_["wait"].tolist() == mixed_table["wait"].dt.days.tolist()
    assert model.target_.tolist() == list(range(60))


def test_native_keeps_missing_values_and_gives_each_category_a_code(mixed_table):
    prepared = make_native_preparation(describe_table(mixed_table)).prepare(mixed_table)
    is_coded = prepared.layout.n_codes > 0
    assert is_coded.tolist() == [True, False, False, True, False, False]
    assert np.array_equal(np.isnan(prepared.X), mixed_table.isna())
    assert prepared.X[:2, 0].tolist() == [1, 0]
    assert np.isnan(
        prepared.transformer.transform(mixed_table.assign(town="Bath"))[0, 0]
    )


def test_lightgbm_splits_text_as_categories():
    X = pd.DataFrame({"category": np.resize(list("abcdef"), 600)})
    y = 1.0 * X["category"].isin(list("ace"))
    stump = LGBMRegressor(n_estimators=1, num_leaves=2, learning_rate=1, verbose=-1)
    assert refit_all_columns(stump, X, y).predict(X) == pytest.approx(y, abs=0.05)


def test_the_asinh_transform_is_three_asinh_of_a_third(table):
    X = table[0].to_numpy()
    actual = (
        make_numeric_preparation(describe_table(X), clip_margin=3, apply_asinh=True)
        .prepare(X)
        .X
    )
    assert actual == pytest.approx(3 * np.arcsinh((X - X.mean(0)) / X.std(0) / 3))


@pytest.mark.filterwarnings("error")
def test_lightgbm_takes_a_sparse_array_and_then_dense_rows(table):
    X = table[0].clip(0).to_numpy()
    prepared = make_native_preparation(describe_table(sparse.csr_array(X))).prepare(
        sparse.csr_array(X)
    )
    model = LGBMRegressor(n_estimators=2, verbose=-1).fit(prepared.X, table[1])
    expected = model.predict(prepared.X)
    assert model.predict(prepared.transformer.transform(X)) == pytest.approx(expected)


@pytest.mark.parametrize("flag_outliers", [False, True])
def test_clipping_bounds_outliers_and_is_linear_elsewhere(table, flag_outliers):
    clean = table[0].to_numpy()
    X = clean.copy()
    X[[3, 9], 0] = 999, -1e9
    prepared = make_numeric_preparation(
        describe_table(X), clip_margin=3, flag_outliers=flag_outliers
    ).prepare(X)
    inliers, first = np.delete(np.arange(96), [3, 9]), prepared.X[:, 0]
    assert np.corrcoef(first[inliers], clean[inliers, 0])[0, 1] == pytest.approx(1)
    assert first[inliers].std() > 0.6
    assert (first[3], first[9]) == (first.max(), first.min())
    assert prepared.sources.tolist() == [*range(6), *[0] * flag_outliers]
    assert abs(prepared.transformer.transform(np.full((1, 6), 1e9))).max() < 25
    doubled = prepared.transformer.transform(2 * clean)[:, 1:6]
    assert doubled == pytest.approx(((2 * clean - clean.mean(0)) / clean.std(0))[:, 1:])


@given(st.lists(st.booleans(), min_size=6, max_size=6).filter(any), st.booleans())
def test_a_subset_is_prepared_as_its_part_of_the_whole(support, as_codes):
    X = pd.DataFrame(np.random.default_rng(0).integers(3, size=(20, 6)))
    X = X.astype({1: "category", 2: "category", 4: object})
    preparation = (make_native_preparation if as_codes else make_numeric_preparation)(
        describe_table(X)
    )
    whole, support = preparation.prepare(X), np.array(support)
    part = preparation.prepare(X, support)
    assert pytest.approx(whole.X[:, support[whole.sources]]) == part.X
    assert part.sources.tolist() == [s for s in whole.sources if support[s]]


def test_transformers_load_without_hybjax(mixed_table):
    mixed_table.loc[9, "size"] = 999
    columns = describe_table(mixed_table)
    for preparation in (
        make_numeric_preparation(columns, clip_margin=3, apply_asinh=True),
        make_native_preparation(columns),
    ):
        prepared = preparation.prepare(mixed_table)
        saved = pickle.dumps(prepared.transformer)
        assert b"hybjax" not in saved
        assert np.array_equal(
            pickle.loads(saved).transform(mixed_table), prepared.X, True
        )


def test_a_tall_table_is_prepared_in_little_memory():
    X = np.random.default_rng(0).random((2 * tables.TALL_ROWS, 8))
    columns = describe_table(X)
    tracemalloc.start()
    prepared = make_numeric_preparation(columns, clip_margin=3).prepare(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.6 * X.nbytes
    assert prepared.X.std(0) == pytest.approx(1, abs=0.02)
    assert np.shares_memory(make_native_preparation(columns).prepare(X).X, X)


def test_a_tall_tables_sample_has_its_rare_values(monkeypatch):
    monkeypatch.setattr(tables, "TALL_ROWS", 100)
    monkeypatch.setattr(tables, "SAMPLE_ROWS", 20)
    is_rare = np.arange(1000) == 500
    X = pd.DataFrame(
        {"category": np.where(is_rare, "rare", "usual"), "big": 1e9 * is_rare}
    )
    prepared = make_numeric_preparation(describe_table(X)).prepare(X)
    assert np.array_equal(prepared.X[:, 0], is_rare)
    assert 1 < prepared.X[500, 2] < 40


@pytest.mark.parametrize(
    "labels",
    [[10, 20, 30], [0, "b", 2.5], pd.MultiIndex.from_product([["a"], [*"xyz"]])],
)
def test_labels_need_not_be_text(table, labels):
    X = table[0][["a", "b"]].assign(category=np.resize(["u", "v"], 96))
    expected = make_numeric_preparation(describe_table(X)).prepare(X).X
    X = X.set_axis(labels, axis=1)
    assert get_column_names(X).tolist() == list(labels)
    assert (
        pytest.approx(expected)
        == make_numeric_preparation(describe_table(convert_to_table(X)))
        .prepare(convert_to_table(X))
        .X
    )


@pytest.mark.parametrize("convert", [np.asarray, lambda X: X.set_axis([7, 8], axis=1)])
def test_unnamed_columns_are_named_by_their_index(table, convert):
    X = convert(table[0][["a"]].assign(category=np.resize(["u", "nan", None], 96)))
    names = (
        make_numeric_preparation(describe_table(X))
        .prepare(X)
        .transformer.get_feature_names_out()
    )
    assert names.tolist() == ["x0", "x1_u", "x1_nan"]


def test_two_columns_of_one_name_are_rejected(table):
    with pytest.raises(ValueError, match="several columns named 'a'"):
        convert_to_table(table[0].rename(columns={"b": "a"}))


@pytest.mark.parametrize(
    ("y", "expected"),
    [
        (["a", "b", "c"], "classes"),
        ([True, False], "classes"),
        ([0.5, 7, None, 7], "classes"),
        (pd.Categorical([1, 2, 3]), "classes"),
        ([3, 4, 5] * 4, "ambiguous"),
        ([3.5, 4, 5] * 4, "values"),
        (list(range(30)) * 4, "values"),
    ],
)
def test_infer_target_type_finds_classes_or_values(y, expected):
    assert infer_target_type(y) == expected
