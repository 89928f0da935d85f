"""``evaluate=``, and the drift warnings that it shares with ``predict=``."""

import json
import shutil
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn import metrics
from sklearn.calibration import calibration_curve

from hybjax.cli.assessment.drift import find_drift, summarize_columns
from hybjax.storage import convert_to_json

STORED = Path(__file__).parents[1] / "stored"


@pytest.fixture
def run_evaluation(run_command):
    """Score the result in ``directory`` on a frame, and return ``evaluation.json``."""

    def write_and_run(directory, table, *arguments):
        table.to_csv("new.csv", index=False)
        output = "output=scored", "overwrite=true"
        run_command(f"evaluate={directory}", "data.path=new.csv", *output, *arguments)
        return json.loads(Path("scored/evaluation.json").read_text(encoding="utf-8"))

    return write_and_run


def draw_rows(row_count=300):
    random = np.random.default_rng(5)
    X = pd.DataFrame(random.standard_normal((row_count, 6)), columns=list("abcdef"))
    return X.assign(y=X @ [3, -2, 1.5, 0, 0, 0] + random.normal(0, 0.3, row_count))


def test_new_rows_are_scored_beside_the_reported_interval(
    run_command, run_evaluation, default_result_directory, read_result
):
    table = draw_rows()
    model = joblib.load(default_result_directory / "model.joblib")
    predicted = model.predict(table.drop(columns="y"))
    new = table[["c", "y", "a", "b"]].assign(y=table["y"].mask(table.index < 3))
    evaluation = run_evaluation(default_result_directory, new)
    selected, saved = evaluation["held_out"]["selected"], evaluation["reported"]
    rmse = metrics.root_mean_squared_error(table["y"][3:], predicted[3:])
    assert selected["loss_low"] < selected["loss"] == pytest.approx(rmse)
    assert saved["score"] == read_result(default_result_directory)["score"]
    assert (evaluation["change"], evaluation["warnings"]) == ("consistent", [])
    assert evaluation["rows"] == {"test": 297, "without_target": 3}
    printed = " ".join(run_command.printed.out.split())
    assert (
        f"reported {saved['loss']:.3f} (90% interval: {saved['loss_low']:.3f}"
        in printed
    )


def test_a_column_in_other_units_is_named(
    run_command, run_evaluation, default_result_directory
):
    table = draw_rows().assign(b=lambda table: 30 * table["b"], f=100)
    evaluation = run_evaluation(default_result_directory, table)
    assert (list(evaluation["drift"]), evaluation["change"]) == (["b"], "worse")
    run_command(f"predict={default_result_directory}", "data.path=new.csv")
    assert run_command.printed.err.count("has left its training distribution") == 1
    assert "Column 'b' has left" in run_command.printed.err


def test_weights_and_a_renamed_target(run_evaluation, default_result_directory):
    table = draw_rows().assign(w=np.arange(300) % 3)
    model = joblib.load(default_result_directory / "model.joblib")
    expected = metrics.root_mean_squared_error(
        table["y"], model.predict(table[list("abcdef")]), sample_weight=table["w"]
    )
    renamed = table.rename(columns={"y": "outcome"})
    with pytest.raises(SystemExit, match=r"data\.target names 'y', which is not"):
        run_evaluation(default_result_directory, renamed)
    options = "data.target=outcome", "data.weight=w"
    evaluation = run_evaluation(default_result_directory, renamed, *options)
    assert evaluation["held_out"]["selected"]["loss"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("value", "message"),
    [(np.nan, "'y' is missing in every row"), (np.inf, "'y' is infinite in rows 0")],
)
def test_an_unusable_target_is_named(
    run_evaluation, default_result_directory, value, message
):
    with pytest.raises(SystemExit, match=message):
        run_evaluation(default_result_directory, draw_rows().assign(y=value))


def test_classes_get_scikit_learns_metrics(run_evaluation, classifier_result):
    table = draw_rows()
    table["y"] = np.where(table["y"] > 0, "fraud", "ok")
    model, X = joblib.load(classifier_result / "model.joblib"), table[list("abcdef")]
    evaluation, predicted = run_evaluation(classifier_result, table), model.predict(X)
    classes, selected = evaluation["classes"], evaluation["held_out"]["selected"]
    assert selected["score"] == pytest.approx(
        metrics.f1_score(table["y"], predicted, pos_label="fraud")
    )
    assert selected["metrics"]["AUC"] == pytest.approx(
        metrics.roc_auc_score(table["y"], model.predict_proba(X)[:, 1])
    )
    expected = metrics.precision_recall_fscore_support(table["y"], predicted)[:3]
    for key, values in zip(("precision", "recall", "f1"), expected, strict=True):
        assert classes[key] == pytest.approx(values)
    confusion = metrics.confusion_matrix(table["y"], predicted)
    assert classes["confusion"] == confusion.tolist()
    observed, mean_probability = calibration_curve(
        table["y"] == "fraud",
        model.predict_proba(X)[:, 0],
        n_bins=10,
        strategy="quantile",
    )
    assert classes["calibration"]["observed"] == pytest.approx(observed)
    assert classes["calibration"]["predicted"] == pytest.approx(mean_probability)

    one_class = run_evaluation(classifier_result, table[table["y"] == "ok"])
    assert one_class["classes"]["recall"][0] is None
    table.loc[7, "y"] = "Fraud"
    with pytest.raises(SystemExit, match="'y' is 'Fraud' in rows 7, but the model's"):
        run_evaluation(classifier_result, table)


@pytest.mark.parametrize(
    ("directory", "table"),
    [("result-1", "result-1/table.csv"), ("format-2/linear", "format-2/table.csv")],
)
def test_results_of_earlier_formats_are_scored(
    run_evaluation, read_result, directory, table
):
    shutil.copytree(STORED / directory, "old")
    if read_result("old")["versions"]["scikit-learn"] != sklearn.__version__:
        pytest.skip("the stored pickle is of another scikit-learn")
    evaluation = run_evaluation("old", pd.read_csv(STORED / table))
    assert evaluation["reported"]["score"] == read_result("old")["score"]
    held_out = evaluation["held_out"]
    assert held_out["selected"]["loss"] < held_out["no_skill"]["loss"] / 2
    assert "drift is not checked" in evaluation["warnings"][-1]


def draw_columns(random, row_count):
    return pd.DataFrame(
        {
            "tenure": random.integers(0, 73, row_count).astype(float),
            "flag": random.random(row_count) < 0.1,
            "plan": random.choice(
                ["basic", "plus", None], row_count, p=[0.6, 0.3, 0.1]
            ),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(range(row_count), "D"),
        }
    )


def summarize_training_rows(row_count):
    training = draw_columns(np.random.default_rng(0), row_count)
    return json.loads(json.dumps(convert_to_json(summarize_columns(training))))


@pytest.mark.parametrize("row_count", [1, 10, 2000])
def test_rows_like_training_rarely_warn(row_count):
    summaries, random = summarize_training_rows(300), np.random.default_rng(1)
    files = (draw_columns(random, row_count) for _ in range(40))
    assert sum(bool(find_drift(summaries, X)) for X in files) <= 1


@pytest.mark.parametrize(
    ("name", "change", "row_count", "expected"),
    [
        ("tenure", lambda x: 30 * x + 100, 3, "100% of its values are above 72"),
        ("tenure", lambda x: x / 12, 50, "Its median is"),
        ("tenure", lambda x: x - 100, 50, "are below 0"),
        ("tenure", lambda x: x.mask(x > 36), 200, "are missing, against 0%"),
        ("flag", lambda x: ~x, 50, "are above 0"),
        ("plan", lambda x: x.str.upper(), 50, "are rare or new categories"),
        ("plan", lambda x: "plus", 50, "100% of its values are 'plus'"),
    ],
)
def test_a_changed_column_is_described(name, change, row_count, expected):
    X = draw_columns(np.random.default_rng(2), row_count)
    drift = find_drift(
        summarize_training_rows(500), X.assign(**{name: change(X[name])})
    )
    assert list(drift) == [name]
    assert expected in drift[name]
