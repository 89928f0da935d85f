"""``evaluation=nested``: the outer folds, their scores, and resuming between them."""

import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score, root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from hybjax.cli.assessment.pooling import pool_classifiers
from hybjax.cli.io.dataset import LoadedDataset, load_dataset
from hybjax.cli.io.result import get_saved_options
from hybjax.cli.jobs import CommandJob
from hybjax.cli.jobs import search as search_job
from hybjax.cli.jobs.plan import SearchPlan, make_plan
from hybjax.cli.main import main
from hybjax.cli.options import CommandOptions, DataOptions

COMMAND = ("data.path=table.csv", "data.target=y", "estimator=ridge", "n_jobs=1")
COMMAND += ("explain=false", "output=out")


@pytest.fixture(scope="module")
def nested_result(tmp_path_factory, default_result_directory):
    """The output directory of a search of the shared table, with no ``evaluation``."""
    directory = tmp_path_factory.mktemp("nested")
    shutil.copy(default_result_directory.parent / "table.csv", directory)
    with chdir(directory):
        main(COMMAND)
    return directory / "out"


def list_folds(options, data):
    plan = make_plan(options, data)
    return [plan, *plan.list_later_folds()]


def make_dataset(y, task="regression", **columns):
    X = pd.DataFrame({"x": np.sin(np.arange(len(y)))})
    return LoadedDataset("", [], task, X, pd.Series(y), **columns)


def compute_pooled_rmse(saved):
    """Refit each outer fold's model with scikit-learn, and score all test rows."""
    options, actual, predicted = get_saved_options(saved), [], []
    options.data.path = saved["source"]
    plans = list_folds(options, load_dataset(options.data))
    for plan, fold in zip(plans, saved["folds"], strict=True):
        model = make_pipeline(StandardScaler(), Ridge(**fold["params"]))
        model.fit(plan.train.X[fold["features"]], plan.train.y)
        predicted.extend(model.predict(plan.test.X[fold["features"]]))
        actual.extend(plan.test.y)
    return root_mean_squared_error(actual, predicted)


def test_a_small_table_is_scored_in_outer_folds(nested_result, read_result):
    saved = read_result(nested_result)
    assert (saved["evaluation"], saved["features"]) == ("nested", ["a", "b", "c"])
    assert (saved["rows"]["train"], saved["rows"]["test"]) == (96, 96)
    assert -saved["score"] == pytest.approx(compute_pooled_rmse(saved))
    frequencies = pd.read_csv(nested_result / "columns.csv", index_col="column")
    for name, frequency in frequencies["selection_frequency"].items():
        assert frequency == np.mean([name in f["features"] for f in saved["folds"]])
    page = (nested_result / "report.html").read_text(encoding="utf-8")
    assert "96 held-out rows in 4 outer folds" in page
    assert page.count("4 of 4") == 3
    assert not list(nested_result.glob("*.npz"))


def test_the_first_outer_fold_is_the_hold_out(
    nested_result, default_result_directory, read_result
):
    first = read_result(nested_result)["folds"][0]
    holdout = read_result(default_result_directory)
    assert (first["score"], first["front"]) == (holdout["score"], holdout["front"])


def test_choose_scores_another_size_in_each_outer_fold(
    run_command, nested_result, read_result
):
    run_command(f"choose={nested_result}", "n_features=2", "explain=false", "output=a")
    saved = read_result("a")
    assert [len(each["features"]) for each in (saved, *saved["folds"])] == [2] * 5
    assert -saved["score"] == pytest.approx(compute_pooled_rmse(saved))
    run_command("choose=a", "explain=false", "output=b")
    assert read_result("b")["score"] == pytest.approx(saved["score"])
    assert not saved["warnings"] + read_result("b")["warnings"]


def test_a_small_result_of_format_2_stays_a_hold_out(run_command, read_result):
    stored = Path(__file__).parents[1] / "stored" / "format-2"
    data = f"data.path={stored / 'table.csv'}"
    run_command(f"choose={stored / 'linear'}", data, "explain=false", "output=out")
    saved = read_result()
    assert (saved["format"], saved["config"]["evaluation"]) == (3, "holdout")
    assert saved["score"] == pytest.approx(read_result(stored / "linear")["score"])


@pytest.mark.parametrize(
    ("row_count", "options", "explicit_options", "expected"),
    [
        (999, {}, set(), True),
        (1000, {}, set(), False),
        (1000, {"evaluation": "nested"}, set(), True),
        (96, {"test_size": 0.3}, set(), False),
        (96, {}, {"test_size"}, False),
        (96, {"time_series": True}, set(), False),
    ],
)
def test_the_default_evaluation(row_count, options, explicit_options, expected):
    job = CommandJob(CommandOptions(**options), Path(), explicit_options, [])
    plan = make_plan(job.options, make_dataset(np.arange(row_count) / 2))
    assert search_job._is_nested(job, plan) == expected


@pytest.mark.parametrize("test_size", [0.1, 0.25, 0.6])
def test_outer_folds_test_each_row_once_and_keep_groups_apart(test_size):
    data = make_dataset(np.arange(200) / 2, groups=np.arange(200) // 3)
    plans = list_folds(CommandOptions(test_size=test_size), data)
    assert len(plans) == {0.1: 10, 0.25: 4, 0.6: 2}[test_size]
    assert sorted(np.concatenate([plan.split[1] for plan in plans])) == [*range(200)]
    for plan in plans:
        assert not set(plan.train.groups) & set(plan.test.groups)
        assert len(plan.train.y) + len(plan.test.y) == 200


def test_outer_folds_are_stratified_and_test_no_lone_label():
    data = make_dataset(["a"] * 80 + ["b"] * 8 + ["c"], "classification")
    for plan in list_folds(CommandOptions(), data):
        assert plan.test.y.value_counts().to_dict() == {"a": 20, "b": 2}


def test_outer_folds_keep_time_order_and_whole_periods():
    data = make_dataset(np.arange(210) / 2, times=np.arange(210.0) // 7)
    plans = list_folds(CommandOptions(DataOptions(time="t")), data)
    tested = np.concatenate([plan.split[1] for plan in plans[::-1]])
    assert tested.tolist() == list(range(tested[0], 210))
    assert all(plan.train.times.max() < plan.test.times.min() for plan in plans)


def test_differences_between_the_folds_priors_do_not_reach_the_auc():
    X, y = pd.DataFrame({"x": range(4)}), np.array([0, 0, 0, 1, 0, 1, 1, 1])
    folds = [(DummyClassifier().fit(X, each), X) for each in (y[4:], y[:4])]
    pooled = pool_classifiers(folds, np.array([0, 1]))
    assert roc_auc_score(y, pooled.probabilities[:, 1]) == 0.25
    assert roc_auc_score(y, pooled.decisions) == 0.5


def raise_in_search(monkeypatch, search_index, error):
    """Make the search ``search_index`` of a command raise ``error``."""
    calls, make_search = [], SearchPlan.make_selection_search

    def make_or_raise(plan):
        calls.append(plan)
        if len(calls) > search_index:
            raise error
        return make_search(plan)

    monkeypatch.setattr(SearchPlan, "make_selection_search", make_or_raise)


def test_ctrl_c_in_a_later_fold_gives_the_hold_out_result_and_resumes(
    run_command, input_table, read_result, nested_result, monkeypatch
):
    expected = read_result(nested_result)
    with monkeypatch.context() as patch:
        raise_in_search(patch, 2, KeyboardInterrupt)
        with pytest.raises(SystemExit, match="130"):
            run_command(*COMMAND)
    saved = read_result()
    assert (saved["evaluation"], saved["stop_reason"]) == ("holdout", "interrupted")
    assert saved["score"] == expected["folds"][0]["score"]
    assert len(list(Path("out").glob("checkpoint*.npz"))) == 2
    run_command(*COMMAND)
    assert "resuming" in run_command.printed.err
    for key in ("score", "front", "folds"):
        assert read_result()[key] == expected[key]
    assert not list(Path("out").glob("*.npz"))


def test_the_time_limit_covers_all_searches(run_search, monkeypatch):
    clock = iter([0, 1e9])
    monkeypatch.setattr(search_job, "monotonic", lambda: next(clock))
    saved = run_search("evaluation=nested", "time_limit=1e6")
    assert (saved["evaluation"], saved["stop_reason"]) == ("holdout", "time_limit")


def test_the_default_falls_back_if_an_outer_fold_fails(
    run_command, input_table, read_result, monkeypatch
):
    raise_in_search(monkeypatch, 1, ValueError("Too few groups."))
    run_command(*COMMAND)
    assert read_result()["evaluation"] == "holdout"
    assert "an outer fold failed: Too few groups" in run_command.printed.err
