"""The ensemble of families, the network, and what the trees make of their columns."""

import json
import pickle
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from sklearn.metrics import log_loss, r2_score, root_mean_squared_error

from hybjax import ParsimoniousClassifier, ParsimoniousRegressor
from hybjax.data.columns import describe_columns
from hybjax.data.preparation.calendar import make_calendar_steps
from hybjax.families.network import export, family, training
from hybjax.search.evaluator import Evaluator
from hybjax.search.guided.choosing.ensemble import fit_weights
from hybjax.targets import Regression

N = 450  # training rows
RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(2450, 5)), columns=list("abcde"))
X["shop"] = RANDOM.choice(list("ABCDEFGHIJKL"), len(X))
NOISE = RANDOM.normal(size=len(X))
# A linear part, and a step that only trees fit.
SIGNAL = (X["a"] + X["b"] - X["c"] + 2 * (X["d"] > 0) * (X["shop"] < "G")).to_numpy()
Y = SIGNAL + NOISE / 2
OPTIONS = {"families": ["linear", "trees"], "random_state": 0}


@pytest.fixture(scope="module")
def search():
    return ParsimoniousRegressor(**OPTIONS).fit(X[:N], Y[:N])


def compute_error(model):
    return root_mean_squared_error(Y[N:], model.predict(X[N:]))


def test_weights_are_inverse_to_the_variances_of_independent_errors():
    errors = RANDOM.normal(size=(3, 20_000)) * np.sqrt([[1], [4], [400]])
    rows = SimpleNamespace(y=np.zeros(20_000), weight=None)
    problem = SimpleNamespace(rows=rows, target=Regression())
    weights = fit_weights(problem, np.arange(20_000), errors)
    assert weights == pytest.approx([0.8, 0.2, 0])


def test_the_ensemble_beats_its_best_family_and_its_score_holds(search):
    single = ParsimoniousRegressor(ensemble=False, **OPTIONS).fit(X[:N], Y[:N])
    assert single.ensemble_weights_ == {single.family_: 1}
    assert search.ensemble_weights_.keys() == {"linear", "trees"}
    assert sum(search.ensemble_weights_.values()) == pytest.approx(1)
    assert search.family_ == max(
        search.ensemble_weights_, key=search.ensemble_weights_.get
    )
    assert compute_error(search) < 0.97 * compute_error(single)
    assert compute_error(search) == pytest.approx(-search.best_score_, rel=0.1)
    assert "e" not in search.get_feature_names_out()


def test_it_restores_from_json_and_pickles_without_hybjax(search):
    front = json.loads(search.front_.to_json(orient="records", double_precision=15))
    chosen = int(search.front_["chosen"].argmax())
    restored = ParsimoniousRegressor(**OPTIONS).restore(front, chosen, X[:N], Y[:N])
    assert restored.ensemble_weights_ == pytest.approx(search.ensemble_weights_)
    assert restored.predict(X) == pytest.approx(search.predict(X))
    assert search.choose(X=X[:N], y=Y[:N]).predict(X) == pytest.approx(
        search.predict(X)
    )
    assert b"hybjax" not in pickle.dumps(search.best_estimator_)
    with pytest.warns(UserWarning, match="'shop' has 'Z'"):
        search.predict(X.assign(shop="Z"))


def test_a_linear_table_gets_the_linear_model_alone():
    y = (X["a"] - X["b"]).to_numpy() + NOISE
    model = ParsimoniousRegressor(**OPTIONS).fit(X[:N], y[:N])
    assert model.ensemble_weights_ == {"linear": 1}
    assert model.platform_ == {"linear": "cpu", "trees": "cpu"}


def test_a_family_that_stays_behind_is_retired(monkeypatch):
    names, run_trials = [], Evaluator.run_trials

    def record_size(evaluator, masks, *arguments, **options):
        names.append((evaluator.family.name, masks[0].sum()))
        return run_trials(evaluator, masks, *arguments, **options)

    monkeypatch.setattr(Evaluator, "run_trials", record_size)
    y = (X["a"] - X["b"]).to_numpy() + NOISE / 10
    ParsimoniousRegressor(**OPTIONS).fit(X[:N], y[:N])
    assert {size for name, size in names if name == "linear"} == {1, 2, 3, 4, 5, 6}
    assert min(size for name, size in names if name == "trees") > 2


def test_a_date_offers_its_weekday():
    dates = pd.date_range("2020-01-01", periods=900, tz="Asia/Tokyo")
    table = pd.DataFrame({"date": dates, "rain": X["a"][:900], "noise": X["b"][:900]})
    y = 10 - 6 * (dates.dayofweek > 4) - table["rain"] + NOISE[:900] / 2
    model = ParsimoniousRegressor(**OPTIONS).fit(table[:600], y[:600])
    assert model.get_feature_names_out().tolist() == ["date", "rain"]
    assert r2_score(y[600:], model.predict(table[600:])) > 0.94
    assert b"hybjax" not in pickle.dumps(model.best_estimator_)


def test_calendar_features_are_those_of_pandas_in_the_columns_time_zone():
    dates = pd.Series(
        pd.date_range("2019-12-30", periods=2000, freq="7h", tz="Europe/Rome")
    )
    table = dates.mask(dates.index == 5).to_frame("date")
    columns = describe_columns(table, np.array(["date"], object))
    actual = make_calendar_steps(table, columns, 0, as_basis=False).fit_transform(table)
    parts = [
        getattr(table["date"].dt, n)
        for n in ("dayofweek", "month", "dayofyear", "hour")
    ]
    np.testing.assert_array_equal(actual, np.column_stack(parts))


@pytest.mark.parametrize("class_count", [2, 3])
def test_the_exported_network_has_the_mean_logits_of_its_members(class_count):
    def make_network():
        weights = training.make_initial_weights(
            RANDOM.random(8), RANDOM.random(class_count), RANDOM
        )
        last = np.float32(RANDOM.normal(size=weights.matrices[2].shape) / 8)
        return weights._replace(matrices=(*weights.matrices[:2], last))

    networks, values = [make_network(), make_network()], X.iloc[:20, :5].to_numpy()
    padded = np.float32(np.pad(values, ((0, 0), (0, 3))))
    logits = np.mean([training._forward(network, padded) for network in networks], 0)
    model = export.make_classifier(networks, 5, np.array(list("xyz"))[:class_count])
    assert model.predict_proba(values) == pytest.approx(softmax(logits, 1), abs=1e-5)
    assert model.predict(values).tolist() == ["xyz"[k] for k in logits.argmax(1)]


@pytest.fixture
def short_training(monkeypatch):
    monkeypatch.setattr(family, "MAX_STEPS", 150)


def test_networks_fit_an_interaction(short_training):
    table, y = X[["a", "b"]], (X["a"] * X["b"]).to_numpy() + NOISE / 4 + 100
    model = ParsimoniousRegressor(families="network", random_state=0).fit(
        table[:N], y[:N]
    )
    error = root_mean_squared_error(y[N:], model.predict(table[N:]))
    assert error < 0.4  # the noise is 0.25, and a linear model has 1.03
    assert error == pytest.approx(-model.best_score_, rel=0.25)
    assert b"hybjax" not in pickle.dumps(model.best_estimator_)


@pytest.mark.slow
def test_the_best_preset_comes_near_the_true_probabilities(short_training):
    table, probability = X[["a", "b", "e"]], expit(3 * X["a"] * X["b"]).to_numpy()
    y = np.random.default_rng(1).random(len(X)) < probability
    model = ParsimoniousClassifier(
        preset="best", max_iter=1, n_particles=4, random_state=0
    )
    model.fit(table[:N], y[:N])
    assert model.platform_.keys() == {"linear", "kernel", "trees", "network"}
    assert model.get_feature_names_out().tolist() == ["a", "b"]
    assert (model.history_["stage"] == "swarm").any()
    loss = log_loss(y[N:], model.predict_proba(table[N:]))
    assert loss < 1.1 * log_loss(y[N:], probability[N:])


def test_a_sampled_table_refits_no_member_that_gains_less_than_the_margin(monkeypatch):
    random = np.random.default_rng(0)
    X = random.standard_normal((900, 3))
    y = np.sin(2 * X[:, 0]) + (X[:, 1] > 0) + 0.5 * random.standard_normal(900)
    search = ParsimoniousRegressor(
        families=("kernel", "trees"), slack=0.1, random_state=0
    )
    assert "ensemble" in search.fit(X[:800], y[:800]).best_params_
    monkeypatch.setattr("hybjax.search.guided.sampling.MAX_ROWS", 800)
    assert "ensemble" not in search.fit(X, y).best_params_
