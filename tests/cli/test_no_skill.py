"""Results whose model has no columns, or a last step that its scorer needs."""

import re
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest

AUTO = ("estimator=auto", "families=linear")


def read_report(directory):
    return " ".join(Path(directory, "report.html").read_text(encoding="utf-8").split())


def write_table(
    make_target,
):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.standard_normal((96, 6)), columns=list("abcdef"))
    table = X.assign(y=make_target(X, random))
    table.to_csv("table.csv", index=False)
    return table


def test_random_labels_give_the_no_skill_model(run_command, run_search, read_result):
    table = write_table(lambda X, random: random.choice(["no", "no", "yes"], len(X)))
    saved = run_search(*AUTO, "explain=true")
    assert (saved["features"], saved["family"], saved["cost"]) == ([], "no_skill", 0)
    assert saved["estimator"]["class"] == "sklearn.dummy.DummyClassifier"
    assert saved["held_out"]["selected"] == saved["held_out"]["no_skill"]
    for output in (run_command.printed.out, read_report("out")):
        assert "No column is kept: the no-skill model predicts y" in output
        assert not re.search(r"\bnan\b|None\b(?!\.)|no_skill", output)
    assert pd.read_csv("out/columns.csv")["kept"].tolist() == [False] * 6

    Path("new.csv").write_text("a\n7\n8\n")
    run_command("predict=out", "data.path=new.csv", "data.keep=a", "output=out")
    predictions = pd.read_csv("out/predictions.csv")
    assert predictions[["a", "prediction"]].values.tolist() == [[7, "no"], [8, "no"]]
    base_rate = (table["y"] == "yes").mean()
    assert predictions["probability_yes"].tolist() == pytest.approx([base_rate] * 2)

    run_command("choose=out", "output=same")
    assert read_result("same")["score"] == pytest.approx(saved["score"])
    assert "may not be those" not in run_command.printed.err


def test_choose_moves_to_and_from_zero_features(run_command, run_search, read_result):
    table = write_table(lambda X, random: random.standard_normal(len(X)))
    assert run_search(*AUTO)["features"] == []
    assert "hybjax choose=out n_features=1" in read_report("out")
    run_command("choose=out", "n_features=2", "output=two", "explain=false")
    assert (len(read_result("two")["features"]), read_result("two")["family"]) == (
        2,
        "linear",
    )
    run_command("choose=two", "n_features=0", "output=zero")
    run_command("predict=zero", "data.path=table.csv", "output=zero")
    predictions = pd.read_csv("zero/predictions.csv")["prediction"]
    assert predictions.tolist() == pytest.approx([table["y"].mean()] * len(table))


@pytest.mark.parametrize(
    ("other_label", "option"),
    [("clean", "scoring=f1"), ("ok", "decision_threshold={min_recall:0.8}")],
)
def test_a_tuned_threshold_is_reported_and_applied(
    run_command, run_search, read_result, other_label, option
):
    def draw_labels(X, random):
        is_fraud = X["a"] + 0.5 * random.standard_normal(len(X)) > 1
        return np.where(is_fraud, "fraud", other_label)

    write_table(draw_labels)
    saved = run_search(*AUTO, option, "data.positive=fraud", "explain=true")
    threshold = saved["decision_threshold"]
    assert threshold < 0.5
    assert saved["estimator"]["class"].endswith("LogisticRegression")
    for output in (run_command.printed.out, read_report("out")):
        assert f"predicts fraud from a probability of {threshold:#.3g}" in output
    run_command("choose=out", "output=same", "explain=false")
    assert read_result("same")["score"] == pytest.approx(saved["score"])
    run_command("predict=same", "data.path=table.csv", "output=same")
    predictions = pd.read_csv("same/predictions.csv")
    expected = predictions["probability_fraud"] >= threshold
    assert (predictions["prediction"] == "fraud").tolist() == expected.tolist()


def test_a_minimum_prediction_does_not_hide_the_estimator(run_search):
    table = write_table(lambda X, random: random.poisson(np.exp(X["a"])))
    saved = run_search(*AUTO, "task=regression", "scoring=neg_mean_poisson_deviance")
    assert saved["estimator"]["class"].endswith("Ridge")
    assert joblib.load("out/model.joblib").predict(table.drop(columns="y")).min() > 0
