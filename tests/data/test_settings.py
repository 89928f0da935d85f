"""Per-column settings and fit parameters, in every subset and fold."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, cross_val_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler
from sklearn.tree import DecisionTreeRegressor

from hybjax import ParsimonySearchCV, score_candidates
from hybjax.data.preparation.layout import Layout
from hybjax.data.preparation.settings import remap_setting


@pytest.fixture
def shop_table(table):
    X = table[0][["a", "b"]].assign(category=np.resize(list("xyz"), 96))[
        ["category", "a", "b"]
    ]
    return X, X["b"] - X["a"] + 3 * (X["category"] == "y") + np.sin(9 * X["a"] * X["b"])


def make_single_subset_search(estimator, columns, **options):
    """A search whose one candidate is these columns."""
    limits = {"force_features": columns, "max_features": len(columns)}
    limits["feature_groups"] = [columns]  # so that all swarms have one shape
    options = {"max_iter": 1, "n_particles": 2, "cv": KFold(3)} | limits | options
    return ParsimonySearchCV(estimator, {}, backend="sklearn", **options)


def make_histogram_booster(**settings):
    return HistGradientBoostingRegressor(max_iter=4, min_samples_leaf=3, **settings)


def make_lightgbm(**settings):
    options = {"n_estimators": 4, "min_child_samples": 3, "verbose": -1, "n_jobs": 1}
    return lightgbm.LGBMRegressor(**options | settings)


def compute_rmse_score(estimator, X, y):
    scoring = "neg_root_mean_squared_error"
    return cross_val_score(estimator, X, y, cv=KFold(3), scoring=scoring).mean()


@pytest.mark.parametrize(
    "columns", [["category", "a", "b"], ["category", "b"], ["a", "b"]]
)
@pytest.mark.parametrize(
    "estimator",
    [
        make_lightgbm(monotone_constraints=(0, -1, 1)),
        make_histogram_booster(monotonic_cst={"a": -1, "b": 1}),
        TransformedTargetRegressor(DecisionTreeRegressor(monotonic_cst=[0, -1, 1])),
    ],
    ids=["lightgbm", "by name", "wrapped"],
)
def test_monotone_constraints_are_remapped_to_their_columns(
    shop_table, estimator, columns
):
    search = make_single_subset_search(estimator, columns).fit(*shop_table)
    grid = shop_table[0].iloc[np.repeat([0, 1, 2], 50)]
    steps = np.tile(np.linspace(-2, 2, 50), 3)
    for name, sign in [("a", -1), ("b", 1)]:
        predicted = search.predict(grid.assign(**{name: steps})).reshape(3, 50)
        assert (sign * np.diff(predicted)).min() >= 0
        assert np.diff(predicted).any() == (name in columns)


@pytest.mark.parametrize(
    ("setting", "written", "expected"),
    [
        ("monotone_constraints", "0,1,-1,1", [0, 0, -1, 1]),
        ("monotone_constraints", "(0,1,-1,1)", [0, 0, -1, 1]),
        ("feature_contri", [1, 2, 3, 4], [1, 1, 3, 4]),
        ("categorical_features", [False, True, False, True], [3]),
        ("categorical_feature", "name:c", [2]),
        ("interaction_cst", [{0, 3}, {1}, {1, 2}], [[0, 1, 3], [2]]),
        ("interaction_constraints", "[1,2],[3]", [[2], [3]]),
        ("interaction_cst", "pairwise", "pairwise"),
        ("hidden_layer_sizes", (1, 2, 3, 4), (1, 2, 3, 4)),
    ],
)
def test_settings_as_libraries_write_them(setting, written, expected):
    """Column a has become two one-hot columns, and b is dropped."""
    sources = np.array([0, 0, 2, 3])
    layout = Layout(np.array(list("abcd"), object), sources, sources == 0, 0 * sources)
    assert remap_setting(setting, written, layout) == expected


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (
            make_histogram_booster(monotonic_cst=[1, 1]),
            "has 2 values, but X has 3 columns",
        ),
        (
            make_histogram_booster(monotonic_cst={"A": 1}),
            "names 'A', which is not a column",
        ),
        (
            make_histogram_booster(monotonic_cst=[1, 0, 0]),
            "'category', whose categories have no order",
        ),
    ],
)
def test_a_setting_that_fits_no_column_is_rejected(shop_table, estimator, message):
    with pytest.raises(ValueError, match=message):
        make_single_subset_search(estimator, ["category", "a"]).fit(*shop_table)


def test_settings_behind_a_pipelines_steps_are_remapped_to_their_columns(shop_table):
    def build_pipeline(numbers, constraints):
        steps = (StandardScaler(), numbers), (OrdinalEncoder(), ["category"])
        model = make_histogram_booster(
            monotonic_cst=constraints, categorical_features=[len(numbers)]
        )
        return make_pipeline(make_column_transformer(*steps), model)

    (X, y), reference = shop_table, build_pipeline(["b"], [1, 0])
    search = make_single_subset_search(
        build_pipeline(["a", "b"], [-1, 1, 0]), ["category", "b"]
    ).fit(X, y)
    assert search.best_score_ == pytest.approx(compute_rmse_score(reference, X, y))
    assert search.predict(X) == pytest.approx(reference.fit(X, y).predict(X))


def test_a_column_transformer_is_remapped_at_any_depth(shop_table):
    def build_pipeline(numbers):
        steps = (OneHotEncoder(), [0]), (StandardScaler(), numbers)
        filled = SimpleImputer(strategy="most_frequent")
        model = make_pipeline(filled, make_column_transformer(*steps), Ridge())
        return TransformedTargetRegressor(model)

    X, y = shop_table
    search = make_single_subset_search(build_pipeline([1, 2]), ["category", "b"]).fit(
        X, y
    )
    expected = compute_rmse_score(build_pipeline([1]), X[["category", "b"]], y)
    assert search.best_score_ == pytest.approx(expected)


def test_score_candidates_remaps_a_distances_weights(table):
    def make_neighbours(weights):
        return KNeighborsRegressor(metric_params={"w": np.array(weights, float)})

    (X, y), mask = table, [[1, 0, 1, 0, 0, 1]]
    actual = score_candidates(
        make_neighbours([9, 8, 2, 3, 4, 1]), X, y, mask, [{}], cv=3
    )
    expected = compute_rmse_score(make_neighbours([9, 2, 1]), X[["a", "c", "f"]], y)
    assert actual.mean() == pytest.approx(expected)


class Forwarding(RegressorMixin, BaseEstimator):
    def fit(self, X, y, **fit_params):
        self.model_ = Ridge().fit(X, y, **fit_params)
        return self

    def predict(self, X):
        return self.model_.predict(X)


@pytest.mark.parametrize(
    "estimator",
    [
        Forwarding(),
        TransformedTargetRegressor(make_pipeline(SimpleImputer(), Ridge())),
        OneVsRestClassifier(LogisticRegression()),
    ],
    ids=["keywords", "wrapped", "routed"],
)
def test_weights_reach_a_model_through_keywords(table, estimator):
    (X, y), weight = table, np.exp(table[0]["d"])
    X, unwrapped = X[["a", "b"]], Ridge()
    if isinstance(estimator, OneVsRestClassifier):
        y, unwrapped = y > 0, LogisticRegression()
    search = make_single_subset_search(estimator, ["a", "b"], preprocess=False)
    search.fit(X, y, sample_weight=weight)
    method = "predict_proba" if hasattr(unwrapped, "predict_proba") else "predict"
    expected = getattr(unwrapped.fit(X, y, weight), method)(X)
    assert getattr(search, method)(X) == pytest.approx(expected)


class WithOffset(RegressorMixin, BaseEstimator):
    def fit(self, X, y, offset, factor):
        assert np.array_equal(offset, factor * y)
        self.n_rows_ = len(offset)
        return self

    def predict(self, X):
        return np.zeros(len(X))


def test_fit_parameters_are_sliced_by_fold(table):
    X, y = table
    search = make_single_subset_search(
        make_pipeline(SimpleImputer(), WithOffset()), ["a"]
    )
    search.fit(X, y, withoffset__offset=list(2 * y), withoffset__factor=2)
    assert search.best_estimator_[-1][-1].n_rows_ == 96
    assert np.isfinite(search.best_score_)


def test_fit_parameters_are_routed_as_requested(table):
    X, y = table
    with sklearn.config_context(enable_metadata_routing=True):
        model = WithOffset().set_fit_request(offset="shift", factor=True)
        search = make_single_subset_search(make_pipeline(SimpleImputer(), model), ["a"])
        search.fit(X, y, shift=2 * y, factor=2)
    assert search.best_estimator_[-1][-1].n_rows_ == 96


@pytest.mark.filterwarnings("ignore:.*eval_set")
def test_an_eval_set_is_reduced_and_prepared(shop_table):
    (X, y), stop = shop_table, lightgbm.early_stopping(2, verbose=False)
    search = make_single_subset_search(
        make_lightgbm(n_estimators=300, learning_rate=0.5), ["category", "b"]
    )
    search.fit(X[:66], y[:66], eval_set=[(X[66:], y[66:])], callbacks=[stop])
    model = search.best_estimator_[-1]
    error = np.mean((search.predict(X[66:]) - y[66:]) ** 2)
    assert model.best_iteration_ < 300
    assert model.best_score_["valid_0"]["l2"] == pytest.approx(error)


def test_several_targets_share_a_subset(table):
    X, y = table
    Y = pd.DataFrame({"u": y, "v": 1000 * X["d"]})
    search = make_single_subset_search(Ridge(), list("abcd")).fit(X, Y)
    reference = make_pipeline(StandardScaler(), Ridge())
    kept = StandardScaler().fit_transform(X[list("abcd")])
    assert search.best_score_ == pytest.approx(compute_rmse_score(Ridge(), kept, Y))
    assert search.predict(X) == pytest.approx(
        clone(reference).fit(kept, Y).predict(kept)
    )
