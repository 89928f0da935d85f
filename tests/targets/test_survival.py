"""Survival times, against direct sums over risk sets and over pairs."""

import json
import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse
from scipy.special import logsumexp
from sklearn.model_selection import KFold, StratifiedKFold

from hybjax import ParsimoniousRegressor, ParsimoniousSurvivalAnalysis
from hybjax.data.names import TableWarning
from hybjax.evaluation.dispatch import make_fitness
from hybjax.evaluation.task import CrossValidationTask
from hybjax.metrics import find_metric
from hybjax.targets import CoxRegression, Survival, read_target
from hybjax.targets.survival import encode_survival, fit_baseline_hazard

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(600, 6)), columns=list("abcdef"))
RISK = (X["a"] - 0.7 * X["b"]).to_numpy()
EVENT_TIME, CENSORING = RANDOM.exponential([np.exp(-RISK), np.full(600, 2)])
# Rounding gives ties, and times of zero.
TIME, EVENT = np.minimum(EVENT_TIME, CENSORING).round(2), EVENT_TIME <= CENSORING
Y = pd.DataFrame({"time": TIME, "event": EVENT})
WEIGHT = RANDOM.integers(1, 4, 600) / 2


def compute_log_likelihood(risk, rows):
    """Breslow's weighted log partial likelihood of ``rows``."""
    time, weight = TIME[rows], WEIGHT[rows]
    log_sums = logsumexp(risk[None], 1, weight * (time >= time[:, None]))
    return weight * EVENT[rows] @ (risk - log_sums)


def fit_reference(table, rows, alpha):
    def compute_objective(slopes):
        likelihood = compute_log_likelihood(table[rows] @ slopes, rows)
        return alpha * slopes @ slopes / 2 - likelihood

    start = np.zeros(table.shape[1])
    return optimize.minimize(compute_objective, start, jac="3-point", tol=1e-7).x


def compute_reference_loss(risk, rows):
    events = WEIGHT[rows] * EVENT[rows]
    own_weight = events @ np.log(WEIGHT[rows])
    return -(compute_log_likelihood(risk, rows) + own_weight) / events.sum()


def compute_reference_concordance(risk, rows):
    time, event, weight = TIME[rows], EVENT[rows], WEIGHT[rows]
    is_later = (time > time[:, None]) | (time == time[:, None]) & ~event
    pairs = np.outer(weight * event, weight) * is_later
    return (pairs * (np.sign(risk[:, None] - risk) + 1) / 2).sum() / pairs.sum()


def make_search(families="linear", **options):
    return ParsimoniousSurvivalAnalysis(
        families=families, ensemble=False, random_state=0, **options
    )


@pytest.fixture(scope="module")
def linear():
    return make_search().fit(X, Y)


@pytest.mark.parametrize("name", ["neg_cox_loss", "concordance_index"])
def test_metrics_with_ties_weights_and_padding(name):
    rows, risk = np.arange(60), RISK[:60].round(1)
    expected = {
        "neg_cox_loss": -compute_reference_loss(risk, rows),
        "concordance_index": compute_reference_concordance(risk, rows),
    }[name]
    padded = encode_survival(Y[:63]), np.pad(risk, (0, 3)), np.pad(WEIGHT[:60], (0, 3))
    metric = find_metric(name, None)
    assert metric(*padded) == pytest.approx(expected)
    with jax.enable_x64():
        assert float(jax.jit(metric)(*padded)) == pytest.approx(expected)


def test_row_losses_sum_to_the_partial_likelihood():
    losses = Survival().compute_row_losses(encode_survival(Y), RISK)
    log_sums = logsumexp(RISK[None], 1, TIME[:, None] <= TIME)
    assert losses.sum() == pytest.approx(EVENT @ (log_sums - RISK))


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array])
def test_coefficients_maximise_the_partial_likelihood(convert):
    table, rows = X.to_numpy()[:, :3], np.arange(150)
    units = np.array([1, 1000, 0.01])
    model = CoxRegression(alpha=0).fit(
        convert(table[rows] * units), Y[:150], WEIGHT[rows]
    )
    assert model.coef_ * units == pytest.approx(fit_reference(table, rows, 0), abs=1e-5)


def test_the_jax_solver_matches_the_reference(monkeypatch):
    monkeypatch.setattr("hybjax.evaluation.jax_fitness.SklearnFitness", None)
    table, splits = X.to_numpy()[:96], list(KFold(3).split(X[:96]))
    y, mask = encode_survival(Y[:96]), np.arange(6) < 3
    task = CrossValidationTask(
        CoxRegression(), table, y, splits, "neg_cox_loss", np.arange(6), WEIGHT[:96]
    )
    params = [{"alpha": 2.0}]
    (scores,) = (
        make_fitness(task, params, "jax", 1).evaluate(mask[None], params).by_fold
    )
    for score, (train, test) in zip(scores, splits, strict=True):
        risk = table[test][:, mask] @ fit_reference(table[:, mask], train, 2)
        assert score == pytest.approx(-compute_reference_loss(risk, test), abs=1e-6)


def test_the_baseline_hazard_of_equal_risks_is_nelson_and_aalens():
    y = encode_survival(
        pd.DataFrame({"time": [0, 2, 2, 2, 5], "event": [1, 1, 1, 0, 0]})
    )
    hazard = fit_baseline_hazard(y, np.full(5, np.log(2)), None)
    assert hazard["time"] == [0, 2]
    assert hazard["cumulative_hazard"] == pytest.approx(np.cumsum([1 / 5, 2 / 4]) / 2)


@pytest.mark.parametrize("family", ["linear", "kernel", "trees"])
def test_every_family_recovers_the_risk_and_the_curves(family):
    search = make_search(family).fit(X, Y, sample_weight=WEIGHT)
    assert search.get_feature_names_out().tolist() == ["a", "b"]
    risk = search.predict(X)
    assert np.std(risk - RISK) < 0.4
    expected = compute_reference_concordance(risk, np.arange(600))
    assert search.score(X, Y, WEIGHT) == pytest.approx(expected)
    curves = search.predict_survival_function(X, [0.3, 1])
    assert np.abs(curves - np.exp(-np.outer(np.exp(RISK), [0.3, 1]))).mean() < 0.06

    saved = pickle.dumps(search.best_estimator_)
    assert b"hybjax" not in saved
    assert pickle.loads(saved).predict(X) == pytest.approx(risk)
    assert json.loads(json.dumps(pickle.loads(saved).baseline_hazard_))["time"][0] == 0
    front, chosen = search.front_.to_dict("records"), search.front_["chosen"].argmax()
    restored = make_search().restore(front, chosen, X, Y, sample_weight=WEIGHT)
    assert restored.predict_survival_function(X, [0.3, 1]) == pytest.approx(curves)


def test_all_forms_of_the_target_agree(linear):
    structured = np.array(list(zip(EVENT, TIME, strict=True)), "?,f8")
    renamed = pd.DataFrame({"days": TIME, "died": EVENT.astype(int)})
    for y in structured, renamed, renamed.to_numpy(), Y.convert_dtypes():
        assert linear.score(X, y) == linear.score(X, Y)


def test_explain_and_costs(linear):
    table = linear.explain(X, Y)
    assert table["direction"][["a", "b"]].tolist() == [1, -1]
    assert table.loc["a", "low"] > 0
    cheap = make_search("trees", feature_costs={"a": 10}, max_cost=3).fit(X, Y)
    assert cheap.get_feature_names_out().tolist() == ["b"]


def test_it_resumes(linear, tmp_path):
    path = tmp_path / "search.npz"
    make_search(checkpoint=path, callbacks=lambda row: row["iteration"] == 2).fit(X, Y)
    pd.testing.assert_frame_equal(
        make_search(checkpoint=path).fit(X, Y).front_, linear.front_
    )


def test_folds_are_stratified_by_event_and_a_scorer_gets_both_fields():
    event_counts = []

    def count_events(model, X, y):
        event_counts.append(y["event"].sum() if len(y) == 20 else None)
        return -np.mean((model.predict(X) + np.log1p(y["time"])) ** 2)

    y = Y[:100].assign(event=np.arange(100) < 10)
    for cv in None, StratifiedKFold(5):
        make_search(scoring=count_events, cv=cv, min_features=1).fit(X[["a"]][:100], y)
    assert set(event_counts) - {None} == {2}


def test_noise_gives_one_curve_for_all_rows():
    with pytest.warns(UserWarning, match="No model beats"):
        search = make_search().fit(X[::-1].to_numpy(), Y)
    assert search.family_ == "no_skill"
    assert b"hybjax" not in pickle.dumps(search.best_estimator_)
    assert np.ptp(search.predict_survival_function(X.to_numpy()), axis=0).max() == 0


def replace_row(column, value):
    return Y.assign(**{column: Y[column].astype(object).where(Y.index != 7, value)})


@pytest.mark.parametrize(
    ("y", "message"),
    [
        (replace_row("time", -1), r"time \(column 'time'\) is negative in rows 7\."),
        (replace_row("time", None), r"'time'\) is missing or infinite in rows 7\."),
        (replace_row("time", "soon"), r"'time'\) is not numeric"),
        (replace_row("event", 2), r"'event'\) is not binary in rows 7\."),
        (replace_row("event", None), r"'event'\) is not binary in rows 7\."),
        (Y.assign(event=0), r"'event'\) .* there are no events"),
        (Y["time"], "must be a frame with the columns 'event' and 'time'"),
        (Y[:5], "inconsistent numbers of samples"),
    ],
)
def test_an_invalid_target_is_named(y, message):
    with pytest.raises(ValueError, match=message):
        make_search().fit(X, y)


def test_other_invalid_input_is_named(linear):
    with pytest.raises(ValueError, match="scoring must be one of"):
        make_search(scoring="r2").fit(X, Y)
    with pytest.raises(ValueError, match="times must be"):
        linear.predict_survival_function(X, [-1])
    with pytest.raises(ValueError, match="no event before their last time"):
        make_search(cv=[(np.flatnonzero(EVENT), np.flatnonzero(~EVENT))]).fit(X, Y)


def test_a_regressor_points_to_the_survival_estimator():
    search, pointer = ParsimoniousRegressor(families="linear"), "ParsimoniousSurvival"
    with pytest.raises(ValueError, match=pointer):
        search.fit(X, Y.to_records(index=False))
    with pytest.warns(TableWarning, match=pointer):
        read_target(search, Y, len(Y), None)
    with pytest.raises(ValueError, match=pointer):
        search.set_params(scoring="concordance_index").fit(X, TIME)
