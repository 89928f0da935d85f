"""A search from the command, from its options to its result."""

import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from hydra.utils import get_class
from sklearn.preprocessing import StandardScaler

from hybjax.cli.jobs import search as search_job
from hybjax.search.runtime import monitor

pytestmark = pytest.mark.grid

# A swarm compiles for each shape, and a JAX solver for each row count.
SKLEARN = ("backend=sklearn", "cv=2")
NEAREST_NEIGHBOR = (
    *("estimator=k_neighbors_regressor", "space={n_neighbors:[1]}", "n_jobs=1"),
    *("method=pso", "max_iter=1", "n_particles=4", "baseline_trials=0"),
)


def test_with_no_arguments_it_compares_a_selection_with_all_features(
    run_command, read_result, monkeypatch
):
    monkeypatch.setattr(search_job, "NESTED_ROW_LIMIT", 0)  # one search, not five
    printed = run_command()
    for expected_text in ("bmi", "held-out RMSE", "all features", "no skill", "guided"):
        assert expected_text in printed
    (directory,) = Path("outputs").glob("*/*")
    saved = read_result(directory)
    assert saved["score"] == pytest.approx(saved["all_features"]["score"], rel=0.1)
    assert saved["family"] in ("linear", "kernel", "trees")
    assert saved["versions"]["lightgbm"] == version("lightgbm")


@pytest.mark.parametrize("family", ["linear", "kernel", "trees"])
def test_any_family_is_refitted_from_the_result_alone(
    run_command, run_search, input_table, family
):
    input_table.assign(y=input_table["y"] > 0).to_csv("table.csv", index=False)
    saved = run_search("estimator=auto", f"families={family}", "max_features=4")
    assert (saved["task"], saved["family"]) == ("classification", family)
    assert saved["held_out"]["selected"]["metrics"]["AUC"] > 0.8
    assert saved["held_out"]["all_features"]["n_features"] == 6
    X = input_table.drop(columns="y")
    expected = joblib.load("out/model.joblib").predict_proba(X)
    Path("out/model.joblib").unlink()
    run_command("choose=out", "output=again", "explain=false")
    assert joblib.load("again/model.joblib").predict_proba(X) == pytest.approx(expected)
    assert "may not be those" not in run_command.printed.err


def test_the_result_holds_all_that_a_refit_on_all_rows_needs(run_search, input_table):
    saved = run_search("baseline_trials=6")
    assert saved["features"] == ["a", "b", "c"]
    assert saved["versions"]["scikit-learn"] == version("scikit-learn")
    X = StandardScaler().fit_transform(input_table[saved["features"]])
    estimator = get_class(saved["estimator"]["class"])(**saved["estimator"]["params"])
    expected = estimator.fit(X, input_table["y"]).predict(X)
    model = joblib.load("out/model.joblib")
    assert model.predict(input_table.drop(columns="y")) == pytest.approx(expected)


def test_lightgbm_matches_the_task_and_gets_the_guided_search(run_search, input_table):
    input_table.assign(y=np.digitize(input_table["a"], [-0.5, 0.5])).to_csv(
        "table.csv", index=False
    )
    arguments = ("estimator=lightgbm", "space={min_child_samples:[5]}", "cv=2")
    with pytest.raises(SystemExit, match="task=classification"):
        run_search(*arguments)
    saved = run_search(*arguments, "task=classification", "+estimator.n_estimators=10")
    assert saved["estimator"]["class"].endswith("LGBMClassifier")
    assert (saved["method"], saved["features"]) == ("guided", ["a"])


@pytest.mark.parametrize("grouping", [("data.group=g",), ("data.drop=g",)])
def test_groups_and_duplicates_stay_on_one_side_of_the_hold_out(
    run_search, input_table, grouping
):
    duplicates = pd.concat([input_table.assign(y=input_table["f"], g=range(96))] * 2)
    duplicates["f"] = duplicates["e"] ** 2
    if "data.group=g" in grouping:
        duplicates["a"] += np.linspace(
            0, 1e-6, len(duplicates)
        )  # similar, but not duplicates
    duplicates.to_csv("table.csv", index=False)
    assert (
        run_search(*NEAREST_NEIGHBOR, *grouping)["score"] < -1
    )  # with a duplicate in training it would be 0


def test_held_out_rows_are_the_latest_and_have_weight(run_search, input_table):
    rows = np.arange(96)
    input_table.assign(y=1.0 * (rows >= 72), w=1.0 * (rows > 0)).to_csv("table.csv")
    saved = run_search("time_series=true", "data.weight=w", *SKLEARN)
    assert (saved["score"], saved["rows"]["train"]) == (pytest.approx(-1), 71)


def test_time_order_and_groups_hold_together(run_search, input_table, monkeypatch):
    plans, make_plan = [], search_job.make_plan
    monkeypatch.setattr(
        search_job,
        "make_plan",
        lambda *arguments: plans.append(make_plan(*arguments)) or plans[0],
    )
    input_table.assign(a=range(96), g=np.arange(96) // 7).to_csv(
        "table.csv", index=False
    )
    run_search("time_series=true", "data.group=g", *SKLEARN)
    train, test = plans[0].train, plans[0].test
    assert train.X["a"].max() < test.X["a"].min()
    assert not set(train.groups) & set(test.groups)


def test_f1_scores_the_positive_label(run_search, input_table):
    labels = np.where(input_table["f"].rank() > 80, "fraud", "ok")
    input_table.assign(y=labels, f=0).to_csv("table.csv", index=False)
    constant_model = ("estimator=logistic_regression", "space={C:[1e-6]}", "scoring=f1")
    constant_model += SKLEARN
    with pytest.raises(SystemExit, match=r"data\.positive to 'fraud' or 'ok'"):
        run_search(*constant_model)
    # The model predicts ok for every row, and 20 of the 24 held-out rows are.
    assert run_search(*constant_model, "data.positive=fraud")["score"] == 0
    saved = run_search(*constant_model, "data.positive=ok", "overwrite=true")
    assert saved["score"] == pytest.approx(2 * 20 / (20 + 24))


@pytest.mark.parametrize("method", ["hyb", "ga", "adaptive", "consensus"])
@pytest.mark.slow
def test_each_method_takes_the_shared_options(run_search, method):
    consensus_options = ("method.n_runs=3", "method.n_trials=3") * (
        method == "consensus"
    )
    limits = ("n_particles=4", "max_iter=3", "force_features=[f]", "max_features=2")
    saved = run_search(
        f"method={method}", "baseline_trials=0", *limits, *consensus_options
    )
    assert (saved["method"], saved["all_features"]) == (method, None)
    assert "f" in saved["features"]
    assert len(saved["features"]) <= 2


def test_a_low_cost_substitute_replaces_a_high_cost_column(
    run_command, run_search, input_table, read_result
):
    input_table.assign(f=input_table["a"] + 0.01 * input_table["f"]).to_csv(
        "table.csv", index=False
    )
    saved = run_search("feature_costs={a:50,f:2.5}", "min_features=2")
    assert (saved["features"], saved["cost"]) == (["b", "c", "f"], 4.5)
    assert min(row["n_features"] for row in saved["front"]) == 2
    assert "Loss by cost" in Path("out/report.html").read_text()
    run_command("choose=out", "cost=4", "output=cheap", "explain=false")
    assert read_result("cheap")["cost"] <= 4
    assert run_search("feature_costs=a:50", "max_cost=2", "output=two")["cost"] == 2


def test_choose_explains_a_feature_group_jointly_as_the_search_did(
    run_command, run_search, read_result
):
    saved = run_search(
        "feature_groups=[[a,b]]", "explain=true", "baseline_trials=0", *SKLEARN
    )
    run_command("choose=out", "output=again")
    before, after = (
        [row["loss_increase"] for row in each["explanation"][:2]]
        for each in (saved, read_result("again"))
    )
    assert after == pytest.approx(before)
    assert after[0] == after[1]


def test_an_infinite_parameter_is_valid_json_and_round_trips(run_command, run_search):
    saved = run_search(*NEAREST_NEIGHBOR[:2], "+space.p=[inf]", "cv=2")
    assert saved["params"]["p"] == "inf"
    run_command("choose=out", "output=again", "explain=false")
    model = joblib.load("again/model.joblib")[-1]
    assert getattr(model, "regressor", model).p == np.inf


def test_a_long_search_prints_a_notice_when_piped(run_command, run_search, monkeypatch):
    monkeypatch.setattr(monitor, "MIN_FORECAST_SECONDS", 0)
    monkeypatch.setattr(monitor, "MAX_COMPILE_SECONDS", 0)
    run_search(*NEAREST_NEIGHBOR, "max_iter=3")
    assert "this search may take" in run_command.printed.err


def test_ctrl_c_writes_the_best_so_far_and_the_same_command_finishes(
    run_search, read_result, monkeypatch
):
    def raise_interrupt(self):
        if len(self.history) == 2:
            raise KeyboardInterrupt

    command = ("method=hyb", "n_particles=4", "max_iter=6", "baseline_trials=0")
    with monkeypatch.context() as patch:
        patch.setattr(monitor.Monitor, "_between_iterations", raise_interrupt)
        with pytest.raises(SystemExit, match="130"):
            run_search(*command)
    assert (read_result()["stop_reason"], read_result()["n_iter"]) == ("interrupted", 2)
    assert Path("out/checkpoint.npz").exists()
    assert (
        run_search(*command)["front"]
        == run_search(*command, "output=uninterrupted")["front"]
    )
    assert not Path("out/checkpoint.npz").exists()


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
@pytest.mark.slow
def test_the_jobs_of_a_multirun_have_separate_directories(
    input_table, read_result, launcher
):
    options = ["data.path=table.csv", "data.target=y", "output=out", "explain=false"]
    options += [
        "estimator=ridge",
        "n_jobs=1",
        *SKLEARN,
        "evaluation=holdout",
        "seed=1,2",
    ]
    options += [f"hydra/launcher={launcher}"]
    subprocess.run([sys.executable, "-m", "hybjax", "--multirun", *options], check=True)
    assert [read_result(f"out/{job}")["seed"] for job in "01"] == [1, 2]


def test_rows_unused_for_time_order_and_groups_are_reported(
    run_command, run_search, input_table
):
    input_table.assign(g=np.arange(96) % 4).to_csv("table.csv", index=False)
    saved = run_search("time_series=true", "data.group=g", *SKLEARN)
    assert saved["rows"] == {"train": 36, "test": 12, "unused": 48, "without_target": 0}
    assert run_command.printed.err.count("48 of 96 rows are unused") == 1
    assert "36 searched, 12 held out, 48 in neither" in run_command.printed.out


@pytest.mark.parametrize("time_series", [True, False])
def test_a_row_counter_is_a_feature_only_in_time_order(
    run_search, input_table, time_series
):
    input_table.assign(Id=range(96), y=input_table["y"] + np.arange(96)).to_csv(
        "table.csv"
    )
    options = ("baseline_trials=1", *SKLEARN)
    saved = run_search(*options, f"time_series={str(time_series).lower()}")
    assert ("Id" in saved["all_features"]["features"]) == time_series
    assert not any("follows the row order" in text for text in saved["warnings"])
