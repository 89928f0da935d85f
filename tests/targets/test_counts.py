"""Counts and amounts: the three deviances, and exposure."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import GammaRegressor, PoissonRegressor, TweedieRegressor
from sklearn.metrics import (
    d2_tweedie_score,
    make_scorer,
    mean_poisson_deviance,
    mean_tweedie_deviance,
)
from sklearn.model_selection import KFold, cross_val_score

from hybjax import GuidedSearchCV, ParsimoniousRegressor, score_candidates
from hybjax.metrics import DevianceScorer, score_predictions

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(600, 6)), columns=list("abcdef"))
RATE = np.exp(0.5 + 0.7 * X["a"] - 0.5 * X["b"])
YEARS = pd.Series(RANDOM.uniform(0.1, 2, 600), name="years")
CLAIMS = pd.Series(RANDOM.poisson(RATE * YEARS), name="claims")
SEVERITY = RANDOM.gamma(4, 25 * RATE)
TOTAL = RANDOM.gamma(2 * CLAIMS, 50)
TWEEDIE_SCORER = make_scorer(mean_tweedie_deviance, greater_is_better=False, power=1.3)


def make_search(families="linear", loss="poisson", **options):
    return ParsimoniousRegressor(
        families=families, loss=loss, ensemble=False, random_state=0, **options
    )


@pytest.mark.parametrize("power", [1, 1.3, 2, 3])
def test_a_deviance_is_that_of_scikit_learn(power):
    y, weight = (TOTAL if power < 2 else SEVERITY), YEARS.to_numpy()
    expected = mean_tweedie_deviance(y, RATE, sample_weight=weight, power=power)
    scorer = DevianceScorer(power)
    assert score_predictions(scorer, RATE, y, None, weight) == pytest.approx(-expected)
    with pytest.raises(ValueError, match="strictly positive predictions"):
        score_predictions(scorer, RATE - 1, y, None)


@pytest.mark.parametrize(
    ("estimator", "y", "scoring"),
    [
        (PoissonRegressor(), CLAIMS, "neg_mean_poisson_deviance"),
        (GammaRegressor(fit_intercept=False), SEVERITY, "neg_mean_gamma_deviance"),
        (TweedieRegressor(power=1.3), TOTAL, TWEEDIE_SCORER),
        (TweedieRegressor(power=3), SEVERITY / 100, "r2"),
        (TweedieRegressor(), TOTAL, "r2"),
    ],
    ids=["poisson", "gamma", "tweedie", "inverse_gaussian", "normal"],
)
@pytest.mark.grid
def test_the_jax_solver_matches_scikit_learn(estimator, y, scoring, monkeypatch):
    monkeypatch.setattr(
        "hybjax.evaluation.jax_fitness.SklearnFitness", None
    )  # no fallback
    table, y, weight = X.to_numpy()[:96], np.asarray(y)[:96], YEARS.to_numpy()[:96]
    masks, params = np.tri(6, dtype=bool)[[1, 5]], [{"alpha": 0}, {"alpha": 0.05}]
    options = {"cv": KFold(5), "scoring": scoring}
    actual = score_candidates(
        estimator, table, y, masks, params, backend="jax", **options
    )
    exact = clone(estimator).set_params(solver="newton-cholesky", tol=1e-10)
    for scores, mask, settings in zip(actual, masks, params, strict=True):
        model = clone(exact).set_params(**settings)
        expected = cross_val_score(model, table[:, mask], y, **options)
        assert scores == pytest.approx(expected, abs=1e-4)
    weighted = [
        score_candidates(
            exact,
            table,
            y,
            masks,
            params,
            backend=name,
            sample_weight=weight,
            **options,
        )
        for name in ("jax", "sklearn")
    ]
    assert weighted[0] == pytest.approx(weighted[1], abs=1e-4)


def test_a_search_of_a_poisson_regression_runs_on_jax():
    scoring = "neg_mean_poisson_deviance"
    search = GuidedSearchCV(PoissonRegressor(), scoring=scoring, cv=3, random_state=0)
    assert search.fit(X, np.random.default_rng(1).poisson(RATE)).backend_ == "jax"
    assert search.get_feature_names_out().tolist() == ["a", "b"]


@pytest.mark.parametrize("family", ["linear", "kernel", "trees"])
def test_every_family_recovers_the_rate(family):
    search = make_search(family).fit(X, CLAIMS, exposure=YEARS)
    assert search.get_feature_names_out().tolist() == ["a", "b"]
    counts = search.predict(X, exposure=YEARS)
    assert counts.sum() == pytest.approx(CLAIMS.sum(), rel=0.02)
    assert np.median(np.abs(np.log(search.predict(X) / RATE))) < 0.15
    noise = mean_poisson_deviance(CLAIMS / YEARS, RATE, sample_weight=YEARS)
    assert -search.best_score_ == pytest.approx(noise, rel=0.2)
    assert b"hybjax" not in pickle.dumps(search.best_estimator_)
    expected = d2_tweedie_score(
        CLAIMS / YEARS, counts / YEARS, sample_weight=YEARS, power=1
    )
    assert search.score(X, CLAIMS, exposure=YEARS) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("family", "loss"),
    [
        ("linear", "tweedie"),
        ("kernel", "gamma"),
        ("trees", "gamma"),
        ("trees", "tweedie"),
    ],
)
def test_every_family_recovers_an_amount(family, loss):
    y, exposure = (SEVERITY, None) if loss == "gamma" else (TOTAL, YEARS)
    search = make_search(family, loss).fit(X, y, exposure=exposure)
    assert {"a", "b"} <= set(search.get_feature_names_out())
    assert str(search.scoring_) == f"neg_mean_{loss}_deviance"
    assert np.median(np.abs(np.log(search.predict(X) / (100 * RATE)))) < 0.2


def test_explain_choose_and_restore_take_the_exposure():
    years = YEARS.where((CLAIMS > 0) | (X["f"] < 1), 0)  # such rows are dropped
    search = make_search().fit(X, CLAIMS, exposure=years)
    table = search.explain(X, CLAIMS, exposure=years)
    assert table["direction"][["a", "b"]].tolist() == [1, -1]
    front, chosen = search.front_.to_dict("records"), search.front_["chosen"].argmax()
    for other in (
        search.choose(X=X, y=CLAIMS, exposure=years),
        make_search().restore(front, chosen, X, CLAIMS, exposure=years),
    ):
        assert other.predict(X) == pytest.approx(search.predict(X))


def replace_row(values, value):
    return values.where(values.index != 7, value)


@pytest.mark.parametrize(
    ("options", "y", "exposure", "message"),
    [
        ({}, replace_row(CLAIMS, -1), None, r"'claims'\) is negative in rows 7,"),
        ({}, replace_row(CLAIMS, -1), YEARS, r"'claims'\) is negative in rows 7,"),
        ({}, CLAIMS + 1, replace_row(YEARS, 0), r"'years'\) is zero in rows 7, wh"),
        ({}, CLAIMS, replace_row(YEARS, np.nan), r"'years'\) is neg.* rows 7\."),
        ({}, CLAIMS, YEARS[:5], r"exposure .* has shape \(5,\)"),
        ({}, CLAIMS, YEARS[::-1], "X and exposure have the same index"),
        ({}, 0 * CLAIMS, None, "zero in every row"),
        ({}, replace_row(0 * CLAIMS, 1), None, "zero in every row but one"),
        ({}, X[["a", "b"]].abs(), None, "takes one target"),
        ({"loss": "gamma"}, replace_row(CLAIMS + 1, 0), None, "zero in rows 7, which"),
        ({"loss": "squared_error"}, CLAIMS, YEARS, "exposure needs one of loss="),
        ({"loss": "huber"}, CLAIMS, None, "'loss' parameter"),
        ({"tweedie_power": 2}, CLAIMS, None, "'tweedie_power' parameter"),
    ],
)
def test_invalid_input_is_named(options, y, exposure, message):
    with pytest.raises(ValueError, match=message):
        make_search(**options).fit(X, y, exposure=exposure)
