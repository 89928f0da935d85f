"""Survival times, and counts with an exposure, through every job of the command."""

import json
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import mean_poisson_deviance, mean_tweedie_deviance

from hybjax.cli.assessment.pooling import StoredRegressor
from hybjax.cli.assessment.risk_groups import measure_risk_groups
from hybjax.cli.io.dataset import LoadedDataset
from hybjax.cli.options import CommandOptions
from hybjax.cli.tasks import make_task

GUIDED = {"name": "guided"}
LINEAR = ("estimator=auto", "families=linear", "cv=2")
SURVIVAL = (*LINEAR, "data.event=died")
CLAIMS = (*LINEAR, "loss=poisson", "data.exposure=years")


def draw_features(random, row_count):
    return pd.DataFrame(
        random.normal(size=(row_count, 3)) * [10, 1, 1], columns=[*"abc"]
    )


def draw_patients(seed=0, row_count=600):
    """The hazard ratio of a is exp(0.1) for each unit."""
    random = np.random.default_rng(seed)
    X = draw_features(random, row_count)
    time = random.exponential(np.exp(-0.1 * X["a"]))
    limit = random.uniform(0, 3, row_count)
    return X.assign(y=np.minimum(time, limit), died=time <= limit)


def draw_policies(seed=0, row_count=600):
    """The rate ratio of a is exp(0.05) for each unit."""
    random = np.random.default_rng(seed)
    X, years = draw_features(random, row_count), random.uniform(0.1, 3, row_count)
    return X.assign(y=random.poisson(years * np.exp(0.05 * X["a"])), years=years)


def run_on_new_rows(run_command, table):
    """Return the predictions and the evaluation of ``out`` for ``table``."""
    table.to_csv("new.csv", index=False)
    for job in ("predict=out", "evaluate=out"):
        run_command(job, "data.path=new.csv", "output=new")
    evaluation = json.loads(Path("new/evaluation.json").read_text(encoding="utf-8"))
    return pd.read_csv("new/predictions.csv"), evaluation


def test_survival_times_are_searched_predicted_and_scored(
    run_command, run_search, read_result
):
    draw_patients().to_csv("table.csv", index=False)
    saved = run_search(*SURVIVAL, "explain=true", "evaluation=nested", "test_size=0.5")
    assert (saved["task"], saved["features"]) == ("survival", ["a"])
    assert saved["coefficients"]["rows"][0]["values"] == [pytest.approx(0.1, rel=0.2)]
    assert saved["held_out"]["no_skill"]["metrics"]["Harrell's C"] == 0.5
    low, medium, high = saved["risk_groups"]
    assert low["events"] < medium["events"] < high["events"]
    assert medium["median"] == pytest.approx(np.log(2), rel=0.3)
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert all(text in page for text in ("Hazard ratios", "Survival by risk group"))

    new = draw_patients(seed=1, row_count=200)
    predictions, evaluation = run_on_new_rows(run_command, new)
    risk, time = predictions["risk"].to_numpy(), new["y"].to_numpy()
    is_comparable = (time[:, None] < time) & new["died"].to_numpy()[:, None]
    concordance = (risk[:, None] > risk)[is_comparable].mean()
    metrics = evaluation["held_out"]["selected"]["metrics"]
    assert metrics["Harrell's C"] == pytest.approx(concordance)
    assert evaluation["change"] == "consistent"
    name = predictions.columns[2]
    expected = np.exp(-float(name.removeprefix("survival_")) * np.exp(0.1 * new["a"]))
    assert (predictions[name] - expected).abs().mean() < 0.05

    run_command("choose=out", "explain=false", "output=again")
    assert read_result("again")["score"] == pytest.approx(saved["score"])


def test_risk_groups_have_kaplan_meier_curves():
    random = np.random.default_rng(0)
    time, event = random.integers(1, 20, 90), random.random(90) < 0.7
    groups = measure_risk_groups(np.arange(90.0), time, event, None)
    for group, rows in zip(groups, np.split(np.arange(90), 3), strict=True):
        sample = stats.CensoredData.right_censored(time[rows], ~event[rows])
        expected = stats.ecdf(sample).sf.evaluate(group["time"])
        assert group["survival"] == pytest.approx(expected)
    (group,) = measure_risk_groups(np.zeros(90), time, event, None)
    assert group["rows"] == 90


def test_claims_are_searched_predicted_and_scored(run_command, run_search):
    table = draw_policies()
    table.loc[0, ["y", "years"]] = 0
    table.to_csv("table.csv", index=False)
    saved = run_search(*CLAIMS, "explain=true")
    assert (saved["features"], saved["rows"]["train"]) == (["a"], 449)
    assert saved["coefficients"]["rows"][0]["values"] == [pytest.approx(0.05, rel=0.2)]
    assert "per unit of years" in Path("out/report.html").read_text(encoding="utf-8")

    new = draw_policies(seed=1)
    predictions, evaluation = run_on_new_rows(run_command, new)
    rate = joblib.load("out/model.joblib").predict(new[[*"abc"]])
    assert predictions["prediction"].to_numpy() == pytest.approx(rate * new["years"])
    expected = mean_poisson_deviance(new["y"], predictions["prediction"])
    loss = evaluation["held_out"]["selected"]["loss"]
    assert loss == pytest.approx(expected / new["years"].mean())

    new.drop(columns="years").to_csv("new.csv", index=False)
    run_command("predict=out", "data.path=new.csv", "output=rates")
    assert list(pd.read_csv("rates/predictions.csv")) == ["rate"]
    with pytest.raises(SystemExit, match=r"data\.exposure names 'years'"):
        run_command("evaluate=out", "data.path=new.csv")


def test_a_saved_tweedie_scorer_has_the_power_of_the_options():
    task = make_task(
        "regression", CommandOptions(method=GUIDED, loss="tweedie", tweedie_power=1.2)
    )
    scorer = task.resolve_scoring("neg_mean_tweedie_deviance", None)
    y, predicted = np.array([0.0, 3.0]), np.array([1.0, 2.0])
    score = scorer(StoredRegressor(predicted), np.array([[0], [1]]), y)
    assert -score == pytest.approx(mean_tweedie_deviance(y, predicted, power=1.2))


def test_a_last_count_of_zero_gives_the_mean_that_followed_zero():
    y = pd.Series([0, 1, 0, 4, 0, 9])
    data = LoadedDataset("", [], "regression", y.to_frame(), y, groups=np.zeros(6))
    task = make_task("regression", CommandOptions(method=GUIDED, loss="poisson"))
    model = task.predict_last_values(
        data, np.array([4, 5]), StoredRegressor(np.ones(2))
    )
    assert model.values.tolist() == [4, 2.5]


@pytest.mark.parametrize(
    ("options", "changes", "message"),
    [
        (SURVIVAL, {"y": -1}, r"'y'\) is negative in rows 7\."),
        (SURVIVAL, {"died": 2}, r"'died'\) is not binary in rows 7\."),
        (SURVIVAL, {"died": "dead"}, r"'died'\) is not binary in rows 7\."),
        (SURVIVAL, {"died": None}, r"'died'\) is not binary in rows 7\."),
        (SURVIVAL, {"died": 0}, "'died'.*no events"),
        (CLAIMS, {"y": -1}, r"'y'\) is negative in rows 7,"),
        (CLAIMS, {"years": 0}, r"'years'\) is zero in rows 7,"),
        (
            CLAIMS,
            {"years": -1},
            r"'years'\) is negative, missing or infinite in rows 7",
        ),
    ],
)
def test_an_invalid_value_is_named_by_column_and_file_row(
    run_search, options, changes, message
):
    table = pd.DataFrame(
        {"a": range(9), "y": range(9), "died": 0, "years": 1}, dtype=object
    )
    table.loc[1, "y"] = None  # so that the used rows have other indices than the file's
    table.loc[7, list(changes)] = list(changes.values())
    table.to_csv("table.csv", index=False)
    with pytest.raises(SystemExit, match=message):
        run_search(*options)
