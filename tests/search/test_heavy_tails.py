"""No row is dropped for its target, and no value becomes missing for its size."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import root_mean_squared_error

from hybjax import ParsimoniousClassifier, ParsimoniousRegressor

TRAIN_ROWS = 300  # the shape that the other tests compile for
FAMILIES = ["linear", "kernel", "trees"]

pytestmark = [pytest.mark.grid, pytest.mark.filterwarnings("ignore")]


def make_features(seed, row_count=TRAIN_ROWS):
    random = np.random.default_rng(seed)
    X = pd.DataFrame(random.standard_normal((row_count, 6)), columns=list("abcdef"))
    return X, random


def fit_regressor(X, y, **options):
    return ParsimoniousRegressor(random_state=0, **options).fit(X, y)


def test_a_rare_segment_with_a_large_target_is_learnt_and_scored():
    X, random = make_features(0, 4000)
    is_enterprise = np.arange(4000) % 67 == 0  # 1.5%
    X = X[["a", "b"]].assign(plan=np.where(is_enterprise, "enterprise", "basic"))
    y = 100 + 4900 * is_enterprise + 10 * X["a"] + 5 * random.standard_normal(4000)
    with pytest.warns(UserWarning, match="target y has .* stay in the fit"):
        model = fit_regressor(X[:1000], y[:1000])
    assert model.get_feature_names_out().tolist() == ["a", "plan"]
    test_loss = root_mean_squared_error(y[1000:], model.predict(X[1000:]))
    assert test_loss == pytest.approx(5, rel=0.1)
    assert -model.best_score_ == pytest.approx(test_loss, rel=0.1)


def test_a_suspect_target_is_named_and_counts_in_the_score():
    X, _ = make_features(0)
    y = X["a"].mask(X.index == 7, 1e9)
    with pytest.warns(UserWarning, match=r"target y has 1e\+09 in row 7"):
        model = fit_regressor(X, y, families="linear")
    assert -model.best_score_ > 1e7
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=1e-3)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("tail", ["claims", "pareto"])
@pytest.mark.parametrize("seed", range(2))
def test_a_heavy_tailed_target_keeps_its_mean(family, tail, seed):
    X, random = make_features(seed)
    if tail == "claims":
        has_claim = random.random(TRAIN_ROWS) < 0.08 * (X["a"] > 0)
        y = has_claim * random.lognormal(8, 1.5, TRAIN_ROWS)
    else:
        y = np.exp(X["a"]) * (1 + random.pareto(1.16, TRAIN_ROWS))
    model = fit_regressor(X, y, families=family, min_features=1)
    # Only a linear model keeps it exactly. One row holds a third of these totals.
    tolerance = 1e-6 if family == "linear" else 0.15
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=tolerance)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("has_outlier", [False, True])
def test_a_prediction_never_jumps_or_collapses_beyond_the_data(family, has_outlier):
    X, random = make_features(1)
    X["a"] = random.lognormal(5, 1, TRAIN_ROWS)
    y = 100 * X["a"] * np.exp(0.05 * random.standard_normal(TRAIN_ROWS))
    largest = X["a"].max()
    if has_outlier:
        X.loc[3, "a"] = 1e9
    model = fit_regressor(X, y, families=family)
    staff = np.geomspace(largest, 1e4 * largest, 2000)  # in steps of 0.5%
    predicted = model.predict(X.iloc[[0] * len(staff)].assign(a=staff))
    assert np.abs(np.diff(predicted)).max() < 0.02 * predicted.max()
    assert has_outlier or predicted.min() > 0.8 * predicted[0]


def test_a_trend_continues_or_levels_off():
    X, random = make_features(2)
    days = pd.date_range("2024-01-01", periods=4000, freq="2h")
    y = 1000 + np.arange(TRAIN_ROWS) + random.standard_normal(TRAIN_ROWS)
    model = fit_regressor(X.assign(a=days[:TRAIN_ROWS]), y)
    later = X.iloc[[0] * 3700].assign(a=days[TRAIN_ROWS:].to_numpy())
    predicted = model.predict(later)
    assert predicted[0] == pytest.approx(1300, abs=5)
    assert (np.diff(predicted) >= 0).all()


@pytest.mark.parametrize("family", FAMILIES)
def test_large_amounts_that_are_fraud_are_used(family):
    X, random = make_features(3, 3000)
    is_large = np.arange(3000) % 67 == 0
    X = X[["a", "b"]].assign(amount=random.normal(100, 15, 3000) * (1 + 39 * is_large))
    y = random.random(3000) < np.where(is_large, 0.95, 0.02)
    model = ParsimoniousClassifier(families=family, random_state=0).fit(X, y)
    probability = model.predict_proba(X)[:, 1]
    assert probability[is_large].mean() == pytest.approx(0.95, abs=0.1)
    assert probability[~is_large].mean() == pytest.approx(0.02, abs=0.01)


def test_the_saved_model_has_the_reported_loss_on_new_rows():
    ratios = []
    for seed in range(4):
        X, random = make_features(seed, 5000)
        is_segment = np.arange(5000) % 53 == 0  # 1.9%
        X["a"], X["c"] = random.lognormal(0, 1, 5000), 1000.0 * is_segment
        y = np.log(X["a"]) + 100 * is_segment + 0.5 * random.standard_t(6, 5000)
        model = fit_regressor(X[:TRAIN_ROWS], y[:TRAIN_ROWS])
        predicted = model.best_estimator_.predict(X[TRAIN_ROWS:])
        test_loss = root_mean_squared_error(y[TRAIN_ROWS:], predicted)
        ratios.append(-model.best_score_ / test_loss)
    # Three folds of 100 rows estimate one search's selection bias only roughly.
    assert np.mean(ratios) == pytest.approx(1, abs=0.2), ratios
    assert 0.75 < min(ratios) <= max(ratios) < 1.5


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("seed", range(2))
def test_no_result_depends_on_the_units_of_a_column(family, seed):
    X, random = make_features(seed)
    y = np.sin(X["a"]) + X["b"] + 0.3 * random.standard_normal(TRAIN_ROWS)
    X.loc[5, "b"] = 999
    offset = random.normal(0, 100, 6) * (family != "trees")  # LightGBM bins around 0
    converted = (X + offset) * 10.0 ** random.integers(-15, 15, 6)
    expected = fit_regressor(X, y, families=family)
    model = fit_regressor(converted, 1e4 * y, families=family)
    assert model.support_.tolist() == expected.support_.tolist()
    assert model.best_score_ == pytest.approx(1e4 * expected.best_score_, rel=1e-3)
    assert model.predict(converted) == pytest.approx(1e4 * expected.predict(X), abs=10)


def test_a_clone_of_a_kernel_model_refits_in_memory_linear_in_the_rows():
    X, random = make_features(0, 12_000)
    y = np.sin(2 * X["a"]) + 0.2 * random.standard_normal(12_000)
    model = fit_regressor(X[:TRAIN_ROWS], y[:TRAIN_ROWS], families="kernel")
    tracemalloc.start()
    refitted = clone(model.best_estimator_).fit(X, y)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 8 * len(X) ** 2 / 4
    assert root_mean_squared_error(y, refitted.predict(X)) == pytest.approx(0.2, 0.05)
