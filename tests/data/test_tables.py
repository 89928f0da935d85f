"""Messy tables and targets."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.metrics import make_scorer, mean_squared_error
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from hybjax import GuidedSearchCV, ParsimonySearchCV

pytestmark = pytest.mark.grid


def make_short_search(estimator, *arguments, **options):
    defaults = {"n_particles": 4, "max_iter": 6, "random_state": 0}
    return ParsimonySearchCV(estimator, *arguments, **defaults | options)


@pytest.mark.parametrize(
    "scoring",
    [
        None,
        "r2",
        "neg_mean_squared_error",
        make_scorer(mean_squared_error, greater_is_better=False),
    ],
    ids=str,
)
def test_units_do_not_change_a_search(table, scoring):
    X, y = table
    unscaled = make_short_search(Ridge(), scoring=scoring, tolerance=0.05).fit(X, y)
    scaled = make_short_search(Ridge(), scoring=scoring, tolerance=0.05).fit(
        X * 1e6 + 1e6, y * 1000 + 1e6
    )
    assert unscaled.history_["mean_features"].equals(scaled.history_["mean_features"])
    assert scaled.predict(X * 1e6 + 1e6) == pytest.approx(
        unscaled.predict(X) * 1000 + 1e6
    )


def test_constant_duplicated_and_single_columns(table, make_small, backend):
    X, y = table[0].assign(d=0.1, e=table[0]["a"], f=np.nan), table[1]
    X = X.assign(g=table[0]["d"], h=table[0]["e"])
    search = make_small(Ridge(), backend=backend).fit(X, y)
    assert not {"d", "f"} & {
        name for names in search.front_["features"] for name in names
    }
    assert search.score(X, y) > 0.98
    assert make_small(Ridge(), backend=backend).fit(X[["a"]], y).support_.tolist() == [
        True
    ]
    with pytest.raises(ValueError, match="constant"):
        make_small(Ridge()).fit(X[["d", "f"]], y)


@pytest.mark.parametrize("dtype", [object, "category", "string"])
def test_text_is_selected_whole_and_may_be_missing_or_new(table, backend, dtype):
    X, y = table
    colour = pd.Series(np.resize(["red", "green", "blue", None], 96), dtype=dtype)
    X, y = (
        X.assign(d=colour, e=X["e"].mask(X["e"] > 1).astype("Float64")),
        y + 9 * np.resize([1, 0, 0, -1], 96),
    )
    search = GuidedSearchCV(Ridge(), {}, cv=3, backend=backend, random_state=0).fit(
        X, y
    )
    assert search.get_feature_names_out().tolist() == ["a", "b", "c", "d"]
    assert search.score(X, y) > 0.99
    with pytest.warns(UserWarning, match="'purple' in 96 of 96 rows"):
        assert np.isfinite(search.predict(X.assign(d="purple", a=np.nan))).all()
    assert np.isfinite(search.predict(X.assign(d=np.nan))).all()


@pytest.mark.parametrize("zone", [None, "UTC"])
def test_dates_are_numbers(table, zone):
    days = pd.Series(pd.date_range("2020-01-01", periods=96, tz=zone)).mask(
        np.arange(96) == 48
    )
    X, y = table[0].assign(d=days), np.arange(96.0)
    search = GuidedSearchCV(Ridge(), random_state=0).fit(X, y)
    assert search.get_feature_names_out().tolist() == ["d"]
    assert search.predict(X.assign(d=days.dt.as_unit("ms"))) == pytest.approx(
        y, abs=1.5
    )
    assert search.transform(X).shape == (96, 1)


def test_an_identifier_is_left_out_and_named(table):
    with pytest.warns(UserWarning, match="'name'"):
        search = make_short_search(Ridge()).fit(
            table[0].assign(name=[f"row {i}" for i in range(96)]), table[1]
        )
    assert search.stability_["name"] == 0


def test_numbers_with_non_numeric_values_are_not_a_category(table):
    X = table[0].assign(
        d=table[0]["d"].round().astype(str).mask(np.arange(96) == 5, "oops")
    )
    with pytest.raises(ValueError, match=r"'d' is numeric.*oops"):
        make_short_search(Ridge()).fit(X, table[1])


@pytest.mark.parametrize("bad", [np.nan, np.inf, None])
def test_a_missing_target_names_its_rows(table, bad):
    with pytest.raises(ValueError, match="rows 3, 70"):
        make_short_search(Ridge()).fit(
            table[0],
            [bad if row in (3, 70) else value for row, value in enumerate(table[1])],
        )


def test_the_estimator_decides_between_regression_and_classes(make_small, backend):
    X, codes = load_iris(return_X_y=True)  # sorted by class
    X = np.column_stack([X, np.random.default_rng(0).random((150, 2))])
    names = np.array(["setosa", "versicolor", "virginica"])[codes]
    search = make_small(LogisticRegression(), {}, backend=backend).fit(X, names)
    assert (search.predict(X) == names).mean() == search.score(X, names) > 0.9
    assert search.predict_proba(X).shape == (150, len(search.classes_))
    assert not hasattr(
        make_short_search(Ridge(), backend=backend).fit(X, codes), "classes_"
    )


def test_rows_of_weight_zero_change_nothing(table, make_small, backend):
    X, y = table
    weight = np.r_[np.zeros(20), np.linspace(1, 2, 96)]
    padded = pd.concat([X[:20] * 1e6, X]), np.r_[np.full(19, 1e9), np.nan, y]
    with_junk = make_small(Ridge(), backend=backend).fit(*padded, sample_weight=weight)
    clean = make_small(Ridge(), backend=backend).fit(X, y, sample_weight=weight[20:])
    assert with_junk.best_score_ == clean.best_score_
    assert with_junk.predict(X) == pytest.approx(clean.predict(X))
    assert clean.predict(X) != pytest.approx(
        clean.choose(clean.support_.sum(), X, y).predict(X)
    )


def test_a_model_that_takes_no_weights_raises(table):
    with pytest.raises(ValueError, match=r"KNeighborsRegressor\.fit does not take it"):
        make_short_search(KNeighborsRegressor()).fit(*table, sample_weight=np.ones(96))


def test_missing_values_reach_a_model_that_takes_them(table):
    X, y = table[0].mask(np.eye(96, 6, dtype=bool)), table[1]
    assert (
        make_short_search(make_pipeline(SimpleImputer(), Ridge()), max_iter=2)
        .fit(X, y)
        .score(X, y)
        > 0.9
    )
    boosted = make_short_search(
        HistGradientBoostingRegressor(max_iter=2), max_iter=1
    ).fit(X, y)
    assert np.isnan(boosted.best_estimator_[0].transform(X)).any()
    with pytest.raises(ValueError, match="NaN"):
        make_short_search(Ridge(), preprocess=False).fit(X, y)
    with pytest.raises(ValueError, match="infinity in column 'a'"):
        make_short_search(Ridge()).fit(X.fillna(np.inf), y)


def test_a_target_that_must_be_positive_is_not_standardised(table):
    counts = np.exp(table[0]["a"]).round()
    assert (
        make_short_search(PoissonRegressor(), max_iter=1)
        .fit(table[0], counts)
        .predict(table[0])
        .min()
        > 0
    )


@pytest.mark.parametrize(
    ("numbers", "text"),
    [(["a", "b"], ["category"]), ([0, 1], [2]), (slice(0, 2), [False, False, True])],
)
def test_a_pipelines_references_to_dropped_columns_are_adapted(table, numbers, text):
    X = table[0][["a", "b"]].assign(category=pd.Categorical(np.resize(list("xyz"), 96)))
    y = X["b"] + 5 * (X["category"] == "y")
    model = make_pipeline(
        make_column_transformer((StandardScaler(), numbers), (OneHotEncoder(), text)),
        Ridge(),
    )
    search = make_short_search(
        model, {}, max_iter=6, cv=2, max_features=2, force_features=["b"]
    ).fit(X, y)
    assert (
        search.best_estimator_[0].transform(X).dtypes.to_dict()
        == X.dtypes[["b", "category"]].to_dict()
    )
    assert search.score(X, y) > 0.99


def test_sparse_input_stays_sparse(make_small):
    X = sparse.random(100, 6, 0.3, "csr", random_state=0)
    search = make_small(LogisticRegression(), {}, max_iter=2).fit(
        X, X[:, 0].toarray().ravel() > 0
    )
    assert "sparse" in search.backend_reason_
    assert sparse.issparse(search.transform(X))
    assert sparse.issparse(search.best_estimator_[0].transform(X))
    assert search.support_[0]


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        jnp.asarray,
        np.asarray,
        lambda X: X.to_numpy().tolist(),
        lambda X: X.to_numpy(object),
    ],
)
def test_other_table_types_give_the_same_model(table, convert):
    X, y = table[0].astype("f").astype(float), table[1]
    expected = make_short_search(Ridge()).fit(X, y).predict(X)
    search = make_short_search(Ridge()).fit(convert(X), y)
    assert search.predict(convert(X)) == pytest.approx(expected, abs=1e-4)
    assert search.best_estimator_.predict(convert(X)) == pytest.approx(
        expected, abs=1e-4
    )


@pytest.mark.parametrize("method", ["predict", "transform"])
def test_swapped_columns_are_rejected(table, method):
    with pytest.raises(ValueError, match="same order"):
        getattr(make_short_search(Ridge()).fit(*table), method)(table[0].iloc[:, ::-1])


def test_kernel_ridge_on_too_many_rows_is_rejected(make):
    with pytest.raises(MemoryError, match=r"400,000 rows needs about 3,576.* GiB"):
        make(KernelRidge(kernel="rbf")).fit(np.zeros((400_000, 2)), np.zeros(400_000))


@pytest.mark.parametrize("preprocess", [True, False])
def test_float32_input_is_refitted_in_float64(table, preprocess):
    X, y = table[0].astype("float32"), table[1]
    search = make_short_search(
        KernelRidge(kernel="rbf", alpha=1e-5, gamma=1e-5), {}, preprocess=preprocess
    )
    assert search.fit(X, y).predict(X) == pytest.approx(
        search.fit(X.astype(float), y).predict(X), abs=1e-6
    )
