import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge, orthogonal_mp
from sklearn.model_selection import (
    KFold,
    PredefinedSplit,
    cross_val_predict,
    cross_val_score,
)
from sklearn.neighbors import KNeighborsRegressor
from sklearn.svm import SVC

from hybjax import ParsimoniousRegressor, ParsimonySearchCV
from hybjax.explain import ConcernWarning, effect

RMSE = "neg_root_mean_squared_error"


def fit_with_columns(features, X, y, model=None, **options):
    """A fitted search with these columns."""
    search = ParsimonySearchCV(model or Ridge(alpha=0.01), random_state=0, **options)
    return search.restore([{"features": features, "params": {}, "score": -9}], 0, X, y)


def test_loss_increases_are_those_of_scikit_learns_refits(table, backend):
    X, y = table
    search = fit_with_columns(
        list("abc"), X, y, cv=KFold(), preprocess=False, backend=backend
    )
    explanation = search.explain(X, y)

    def compute_loss(columns):
        return -cross_val_score(
            search.estimator, X[list(columns)], y, scoring=RMSE
        ).mean()

    expected = [compute_loss(rest) - compute_loss("abc") for rest in ("bc", "ac", "ab")]
    assert list(explanation) == [
        *("kept", "rank", "loss_increase", "low", "high", "direction", "stands_in_for")
    ]
    assert explanation["loss_increase"][:3].tolist() == pytest.approx(
        expected, rel=1e-4
    )
    assert explanation["direction"].tolist() == [1, -1, 1, 0, 0, 0]
    assert explanation["kept"].tolist() == [True] * 3 + [False] * 3
    assert (
        explanation[["loss_increase", "low", "high", "stands_in_for"]][3:]
        .isna()
        .all(axis=None)
    )


@pytest.mark.slow
def test_intervals_cover_the_truth_about_nine_times_in_ten():
    """Without a column, its part of the target joins the noise."""
    random, slopes, covered = np.random.default_rng(0), np.array([3, 1, 0.5, 0.3]), []
    truth = np.sqrt(1 + slopes**2) - 1
    for _ in range(50):
        X = random.standard_normal((96, 6))
        y = X[:, :4] @ slopes + random.standard_normal(96)
        explanation = fit_with_columns([0, 1, 2, 3], X, y).explain(X, y)[:4]
        covered.extend((explanation["low"] <= truth) & (truth <= explanation["high"]))
    assert 0.84 <= np.mean(covered) <= 0.96


def test_a_near_duplicate_is_a_substitute_and_a_weak_correlate_is_not(table):
    X, y = table
    X = X.assign(d=X["b"] + 0.03 * X["d"], e=X["a"] + X["e"])
    search = fit_with_columns(list("abc"), X, y)
    explanation = search.explain(X, y)
    assert explanation["stands_in_for"].dropna().to_dict() == {"d": "b"}
    assert explanation["rank"].tolist() == search.ranking_.tolist()


def test_the_only_column_is_compared_with_no_skill(table):
    X, y = table[0], table[1] > 0
    explanation = fit_with_columns(
        ["a"], X, y, LogisticRegression(), scoring="roc_auc"
    ).explain(X, y)
    assert explanation["loss_increase"]["a"] == pytest.approx(0.38, abs=0.05)
    assert explanation["direction"]["a"] == 1


def test_text_has_a_substitute_under_other_labels_and_no_direction(table):
    X, y = table[0], table[1]
    codes = np.resize([0, 1, 2], 96)
    X = X.assign(d=np.array(list("xyz"))[codes], e=np.array(list("qpr"))[codes])
    y = y + 3 * codes
    explanation = fit_with_columns(list("abcd"), X, y).explain(X, y)
    assert (explanation["direction"]["d"], explanation["stands_in_for"]["e"]) == (
        0,
        "d",
    )
    assert explanation["low"]["d"] > 1


def test_a_group_is_removed_whole(table):
    explanation = fit_with_columns(
        list("abc"), *table, feature_groups=[["a", "b"]]
    ).explain(*table)
    assert explanation["loss_increase"]["a"] == explanation["loss_increase"]["b"] > 3


def test_a_u_shape_has_no_direction(table):
    X = table[0]
    y = 2 * X["a"] ** 2 - 2 * X["b"] + 0.3 * X["f"]
    explanation = fit_with_columns(["a", "b"], X, y, KNeighborsRegressor(3)).explain(
        X, y
    )
    assert explanation["direction"][:2].tolist() == [0, -1]
    assert explanation["low"]["a"] > 0


def test_sparse_tables_and_splits_that_list_other_rows(table):
    X, y = sparse.csr_array(table[0].to_numpy()), table[1]
    cv = PredefinedSplit(np.where(np.arange(96) < 60, -1, 0))
    search = fit_with_columns([0, 1, 2], X, y, cv=cv)
    for rows in (slice(None), slice(50)):
        explanation = search.explain(X[rows], y[rows])
        assert explanation["direction"][:3].tolist() == [1, -1, 1]
        assert (explanation["low"][:3] > 0).all()


def test_explain_warns_of_a_leak(table):
    X = table[0]
    y = X["a"] + X["b"] + X["c"]
    with pytest.warns(ConcernWarning, match="'a', 'b', 'c' together give the target"):
        fit_with_columns(list("abc"), X, y).explain(X, y)


def test_an_effect_curve_is_the_models_slope(table):
    X = table[0].assign(
        d=pd.Categorical(np.resize(list("xxy"), 96)),
        e=pd.date_range("2020", periods=96, tz="UTC"),
        f=table[0]["f"].where(table[0]["f"] > -1).astype("Float64"),
    )
    y = table[1] + 5 * (X["d"] == "y")
    search, before = fit_with_columns(list("abcdef"), X, y), X.copy()
    curve = effect(search, X, "b")["prediction"]
    assert np.diff(curve) / np.diff(curve.index) == pytest.approx(-2, abs=0.1)
    by_category = effect(search, X, "d")["prediction"]
    assert by_category.index.tolist() == ["x", "y"]
    assert by_category["y"] - by_category["x"] == pytest.approx(5, abs=0.2)
    for column in "ef":
        assert effect(search, X, column).index.is_monotonic_increasing
    assert X.equals(before)


def test_columns_chosen_on_random_labels_have_intervals_that_include_zero():
    random = np.random.default_rng(0)
    X, y = random.standard_normal((100, 400)), random.standard_normal(100)
    chosen = orthogonal_mp(X, y, n_nonzero_coefs=15).nonzero()[0].tolist()
    explanation = fit_with_columns(chosen, X, y, backend="sklearn").explain(X, y)
    assert (explanation["loss_increase"] > 0).sum() >= 13
    assert (explanation["low"] > 0).sum() <= 1


def test_an_interval_is_the_paired_one_of_the_rows():
    random = np.random.default_rng(0)
    X = random.standard_normal((1500, 2))
    y = X @ [1, 0.2] + random.standard_normal(1500)
    options = {"cv": KFold(3), "scoring": "neg_mean_squared_error", "preprocess": False}
    explanation = fit_with_columns([0, 1], X, y, **options).explain(X, y).iloc[1]
    full, reduced = (
        np.square(y - cross_val_predict(Ridge(), X[:, :count], y, cv=KFold(3)))
        for count in (2, 1)
    )
    margin = 1.645 * np.std(reduced - full) / np.sqrt(1500)
    assert explanation["high"] - explanation["loss_increase"] == pytest.approx(
        margin, rel=0.25
    )
    assert explanation["low"] > 0


def test_a_scorer_of_decision_values_is_not_given_labels(table):
    X, y = table[0], table[1] > 0
    search = fit_with_columns(
        ["a", "b"], X, y, SVC(), scoring="roc_auc", cv=KFold(), preprocess=False
    )
    full, reduced = (
        cross_val_score(SVC(), X[columns], y, scoring="roc_auc", cv=KFold()).mean()
        for columns in (["a", "b"], ["a"])
    )
    assert search.explain(X, y)["loss_increase"]["b"] == pytest.approx(full - reduced)


def test_many_refits_of_an_ensemble_use_its_heaviest_member(table):
    def explain_members(*members):
        params = {
            "ensemble": [
                {"family": "linear", "weight": weight, "params": {"alpha": alpha}}
                for weight, alpha in members
            ]
        }
        row = {"features": list("abcdef"), "params": params, "score": -1}
        search = ParsimoniousRegressor(random_state=0, cv=2, backend="sklearn")
        return search.restore([row], 0, *table).explain(*table)["loss_increase"]

    assert (
        explain_members((0.6, 1), (0.4, 100)).tolist()
        == explain_members((1, 1)).tolist()
    )
