"""One size rule for weak signals, rare classes, several targets, noise and scorers."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import (
    f1_score,
    get_scorer,
    make_scorer,
    mean_poisson_deviance,
    r2_score,
    roc_auc_score,
    root_mean_squared_error,
)

from hybjax import (
    GuidedSearchCV,
    ParsimoniousClassifier,
    ParsimoniousRegressor,
    ParsimonySearchCV,
)
from hybjax.metrics import needs_positive, needs_threshold, with_positive
from hybjax.search.guided import sampling

pytestmark = pytest.mark.grid

FAMILIES = ["linear", "kernel", "trees"]


def make_features(row_count, seed=0, column_count=6):
    random = np.random.default_rng(seed)
    names = list("abcdef") if column_count == 6 else None
    values = random.standard_normal((row_count, column_count))
    return pd.DataFrame(values, columns=names), random


def get_kept(model):
    return "".join(model.get_feature_names_out())


def restore_from_json(model, X, y):
    front = json.loads(json.dumps(model.front_.to_dict("records")))
    return clone(model).restore(front, model.front_["chosen"].argmax(), X, y)


@pytest.mark.parametrize("max_rows", [100_000, 10_000])
@pytest.mark.slow
def test_every_predictor_of_a_rare_class_is_kept(max_rows, monkeypatch):
    monkeypatch.setattr(sampling, "MAX_ROWS", max_rows)
    X, random = make_features(60_000)
    logits = 0.55 * X.iloc[:, :5].sum(axis=1) - 7
    y = random.random(60_000) < expit(logits)  # 0.2%
    model = ParsimoniousClassifier(families="linear", random_state=0).fit(X, y)
    assert get_kept(model).startswith("abcde")
    probability = model.predict_proba(X)[:, 1]
    assert roc_auc_score(y, probability) > roc_auc_score(y, logits) - 0.01
    assert probability.mean() == pytest.approx(y.mean(), rel=0.02)
    assert model.best_score_ == pytest.approx(
        get_scorer("neg_log_loss")(model, X, y), rel=0.05
    )


def test_the_only_marker_of_a_rare_class_is_kept():
    X, random = make_features(9000)
    y = np.where(random.random(9000) < expit(2.5 * X["a"]), "yes", "no").astype(object)
    y[::1000] = "rare"
    X["b"] += 8 * (y == "rare")
    model = ParsimoniousClassifier(families="linear", random_state=0).fit(X, y)
    assert get_kept(model) == "ab"


def test_a_weak_signal_keeps_its_gain_and_slack_still_trades_it():
    X, random = make_features(22_000)
    y = 0.15 * X.iloc[:, :5].sum(axis=1) + random.standard_normal(22_000)

    def fit(**options):
        model = ParsimoniousRegressor(families="linear", random_state=0, **options)
        return model.fit(X[:2000], y[:2000])

    assert r2_score(y[2000:], fit().predict(X[2000:])) > 0.09  # the best is 0.101
    assert 0 < fit(slack=0.25).support_.sum() < 5
    assert 0 < fit(tolerance=0.025).support_.sum() < 5


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("noise_factor", [1, 1000])
@pytest.mark.parametrize("search", [ParsimoniousRegressor(), GuidedSearchCV(Ridge())])
def test_targets_in_different_units_all_keep_their_columns(search, noise_factor):
    X, random = make_features(2300)
    noise = random.normal(0, 0.1, (2300, 2)) * [1, noise_factor]
    y = np.column_stack([X["c"], 1000 * X["d"]]) + noise
    model = clone(search).set_params(random_state=0).fit(X[:300], y[:300])
    assert "cd" in get_kept(model)
    assert get_kept(model) == "cd" or hasattr(search, "estimator")
    test_loss = root_mean_squared_error(y[300:], model.predict(X[300:]))
    assert -model.best_score_ == pytest.approx(test_loss, rel=0.15)


@pytest.mark.filterwarnings("ignore")
def test_no_result_depends_on_the_units_of_a_target():
    X, random = make_features(300)
    y = np.column_stack([np.sin(X["a"]), X["b"]]) + random.normal(0, 0.3, (300, 2))
    plain, scaled = (
        ParsimoniousRegressor(random_state=0).fit(X, y * [1, factor])
        for factor in (1, 1e6)
    )
    assert scaled.predict(X) == pytest.approx(plain.predict(X) * [1, 1e6], rel=1e-4)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("column_count", [50, 500])
@pytest.mark.slow
def test_random_labels_give_the_base_rate(column_count):
    sizes = []
    for seed in range(4):
        X, random = make_features(100, seed, column_count)
        y = random.integers(2, size=100)
        model = ParsimoniousClassifier(families=["linear", "trees"], random_state=0)
        sizes.append(model.fit(X, y).support_.sum())
        if not sizes[-1]:
            assert model.predict_proba(X)[:, 1] == pytest.approx(y.mean())
            assert -model.best_score_ == pytest.approx(np.log(2), abs=0.03)
            assert model.front_["score"].max() <= model.best_score_ + 1e-12
    assert np.count_nonzero(sizes) <= 1


def test_the_no_skill_model_is_announced_and_works_as_any_other():
    X, random = make_features(300)
    y = random.standard_normal(300)
    with pytest.warns(UserWarning, match="No model beats the no-skill model"):
        model = ParsimoniousRegressor(random_state=0).fit(X, y)
    assert (model.family_, get_kept(model)) == ("no_skill", "")
    assert model.front_["n_features"].tolist() == list(range(7))
    assert model.predict(X) == pytest.approx(y.mean())
    assert b"hybjax" not in pickle.dumps(model.best_estimator_)
    assert restore_from_json(model, X, y).predict(X) == pytest.approx(y.mean())
    assert not model.explain(X, y)["kept"].any()
    assert model.cv_results_["n_features"][model.best_index_] == 0
    assert model.choose(2, X, y).support_.sum() == 2
    assert "keeps 0 of 6" in model._repr_html_()


@pytest.mark.parametrize(
    "search",
    [
        ParsimoniousRegressor(min_features=1),
        ParsimoniousRegressor(force_features=["a"]),
        GuidedSearchCV(Ridge()),
    ],
)
def test_a_search_that_must_keep_columns_claims_no_skill_on_noise(search):
    X, random = make_features(300)
    y = random.standard_normal(300)
    with pytest.warns(UserWarning, match="no-skill model.*may be noise"):
        model = clone(search).set_params(random_state=0).fit(X, y)
    assert model.support_.any()
    assert -model.best_score_ > 0.99 * y.std()


@pytest.mark.parametrize(
    ("row_count", "signal"), [(12, "a"), (20, "a**2"), (300, "a*b")]
)
def test_a_real_signal_in_few_rows_or_in_an_interaction_has_skill(row_count, signal):
    X, random = make_features(row_count)
    y = X.eval(signal) + 0.05 * random.standard_normal(row_count)
    model = ParsimoniousRegressor(random_state=0).fit(X[["a", "b"]], y)
    assert get_kept(model).startswith("a")


@pytest.fixture(scope="module")
def churn():
    """6% of the labels are positive, and a probability is rarely above 0.5."""
    X, random = make_features(12_000)
    probability = expit(0.8 * X["a"] + 0.8 * X["b"] - 3.3)
    return X, (random.random(12_000) < probability).astype(int), probability


@pytest.mark.parametrize(
    ("family", "max_shortfall"), [(FAMILIES, 0.04), ("kernel", 0.1), ("trees", 0.1)]
)
def test_f1_is_taken_at_a_cross_validated_threshold(churn, family, max_shortfall):
    X, y, probability = churn
    model = ParsimoniousClassifier(families=family, scoring="f1", random_state=0)
    model.fit(X[:1500], y[:1500])
    best = max(f1_score(y, probability > value) for value in np.arange(1, 30) / 100)
    test_score = model.score(X[1500:], y[1500:])
    assert test_score > best - max_shortfall
    # With under 100 positive rows, a cross-validated F1 has a standard error of 0.05.
    assert model.best_score_ == pytest.approx(test_score, abs=0.15)
    is_positive = model.predict_proba(X)[:, 1] >= model.best_params_["threshold"]
    assert (model.best_estimator_.predict(X) == is_positive).all()
    assert b"hybjax" not in pickle.dumps(model.best_estimator_)
    restored = restore_from_json(model, X[:1500], y[:1500])
    assert (restored.predict(X) == is_positive).all()
    assert model.explain(X[:1500], y[:1500])["loss_increase"].max() > 0.02


@pytest.mark.parametrize("name", ["recall", "precision"])
def test_recall_and_precision_get_a_usable_threshold(churn, name):
    X, y = churn[0], np.where(churn[1], "churn", "stay")
    scoring = with_positive(name, "churn")
    model = ParsimoniousClassifier(families="linear", scoring=scoring, random_state=0)
    predicted = model.fit(X[:1500], y[:1500]).predict(X)
    assert f1_score(y, predicted, pos_label="churn") > 0.2


def test_a_scorer_says_which_step_it_needs():
    labels = np.array([0, 1])
    for scoring in "f1", "balanced_accuracy", "jaccard", make_scorer(f1_score):
        assert needs_threshold(scoring, labels)
    for scoring in "accuracy", "roc_auc", "average_precision", "neg_log_loss":
        assert not needs_threshold(scoring, labels)
    for scoring in "neg_mean_gamma_deviance", "neg_mean_squared_log_error":
        assert needs_positive(scoring, None)
    assert not needs_positive("neg_median_absolute_error", None)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("family", FAMILIES)
def test_a_poisson_deviance_gets_a_model_of_positive_predictions(family):
    X, random = make_features(3000)
    rate = np.exp(X["a"])
    y = random.poisson(rate)
    scoring = "neg_mean_poisson_deviance"
    model = ParsimoniousRegressor(families=family, scoring=scoring, random_state=0)
    predicted = model.fit(X[:300], y[:300]).predict(X[300:])
    assert predicted.min() > 0
    deviance = mean_poisson_deviance(y[300:], predicted)
    assert deviance < 1.35 * mean_poisson_deviance(y, rate)
    assert -model.best_score_ == pytest.approx(deviance, rel=0.2)
    assert clone(model.best_estimator_).fit(X, y).predict(X).min() > 0
    assert model.explain(X[:300], y[:300]).loc["a", "loss_increase"] > 1


@pytest.mark.parametrize(("rate", "expected"), [(0.5, 1e-3), (0.01, 1.12e-4)])
def test_a_swarms_default_tolerance_shrinks_with_a_rare_class(rate, expected):
    tolerances = []

    class RecordingSearch(ParsimonySearchCV):
        def _solve(self, problem, run):
            tolerances.append(problem.tolerance)
            return super()._solve(problem, run)

    search = RecordingSearch(LogisticRegression(), max_iter=1, backend="sklearn", cv=2)
    search.fit(make_features(500)[0], np.arange(500) < 500 * rate)
    assert tolerances == pytest.approx([expected], rel=0.01)  # twice the entropy
