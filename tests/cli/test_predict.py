"""``predict=`` and ``choose=``: the jobs that open a saved result."""

import json
import shutil
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

FORMAT_1 = Path(__file__).parents[1] / "stored" / "result-1"


def read_predictions(directory):
    return pd.read_csv(Path(directory, "predictions.csv"), dtype={"id": str})


def edit_result(directory, **changes):
    path = Path(directory, "result.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.fixture
def saved_table(run_command, explained_result):
    """A copy of the shared search in ``out``, and the table that it searched."""
    shutil.copytree(explained_result, "out")
    shutil.copy(explained_result.parent / "table.csv", "table.csv")
    return pd.read_csv("table.csv", dtype={"id": str})


def test_predictions_carry_the_columns_of_data_keep(
    run_command, saved_table, read_result
):
    assert "id" not in read_result()["columns"]
    saved_table[["id", *read_result()["features"][::-1]]].to_csv(
        "new.csv", index=False, sep=";"
    )
    run_command("predict=out", "data.path=new.csv", "output=out")
    expected = joblib.load("out/model.joblib").predict(saved_table[list("abcdef")])
    assert read_predictions("out")["id"].tolist() == saved_table["id"].tolist()
    assert read_predictions("out")["prediction"].tolist() == pytest.approx(expected)
    run_command("predict=out", "data.path=table.csv", "data.keep=[y,d]", "output=other")
    assert list(read_predictions("other")) == ["y", "d", "prediction"]
    saved_table.drop(columns="c").to_csv("new.csv", index=False)
    with pytest.raises(SystemExit, match="'c', which is not a column"):
        run_command("predict=out", "data.path=new.csv")


def test_a_column_that_is_infinite_or_empty_is_named(run_command, saved_table):
    saved_table.assign(b=np.inf).to_csv("new.csv", index=False)
    with pytest.raises(SystemExit, match="'b' is infinite in rows 0"):
        run_command("predict=out", "data.path=new.csv")
    run_command("predict=out", "data.path=new.csv", "data.missing=inf")
    assert (
        "'b', which the model uses, has only missing values" in run_command.printed.err
    )


def test_the_saved_file_format_is_the_default(run_command, run_search, input_table):
    input_table = input_table.assign(
        a=10 + input_table["a"].round(3), day=pd.Timestamp("2024-02-20")
    )
    input_table["day"] += pd.to_timedelta((3 * input_table["c"]).round(), "D")
    layout = {"sep": ";", "decimal": ",", "date_format": "%d/%m/%Y", "index": False}
    input_table.drop(columns="c").to_csv("table.csv", **layout)
    assert "day" in run_search("data.decimal=comma")["features"]
    new = input_table.head(2).assign(a=[10.472, 9.125], day=pd.Timestamp("2024-03-01"))
    new.to_csv("new.csv", **layout)
    run_command("predict=out", "data.path=new.csv", "output=out")
    model = joblib.load("out/model.joblib")
    expected = model.predict(new.drop(columns=["c", "y"]))
    assert read_predictions("out")["prediction"].tolist() == pytest.approx(expected)


def test_classes_are_predicted_with_probabilities_and_stay_text(
    run_command, run_search, input_table
):
    labels = np.where(input_table["y"] > 0, "=up", "down")
    frame = input_table.assign(y=labels, c=np.where(input_table["c"] > 0, "007", "x"))
    frame.to_csv("table.csv", index=False)
    run_search(
        "estimator=logistic_regression",
        "force_features=[0,1,2]",
        "backend=sklearn",
        "cv=2",
    )
    new = frame[frame["c"] == "007"].drop(columns="y")
    new.to_csv("new.csv", index=False)
    run_command("predict=out", "data.path=new.csv", "output=out")
    expected = joblib.load("out/model.joblib").predict_proba(new)[:, 1]
    assert set(read_predictions("out")["prediction"]) == {"'=up", "down"}
    assert read_predictions("out")["probability_down"].tolist() == pytest.approx(
        expected
    )
    new.assign(c="X").to_csv("new.csv", index=False)
    run_command("predict=out", "data.path=new.csv", "output=other")
    assert "'c' has 'X'" in run_command.printed.err


@pytest.mark.parametrize("has_digest", [True, False])
def test_a_truncated_model_is_one_line_and_can_be_refitted(
    run_command, saved_table, has_digest
):
    model, X = Path("out/model.joblib"), saved_table[list("abcdef")]
    expected = joblib.load(model).predict(X)
    model.write_bytes(model.read_bytes()[:700])
    if not has_digest:
        edit_result("out", model_sha256=None)
    with pytest.raises(SystemExit, match=r"corrupt.*hybjax choose=out"):
        run_command("predict=out", "data.path=table.csv")
    run_command("choose=out", "output=out", "overwrite=true", "explain=false")
    assert joblib.load(model).predict(X) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"versions": {"scikit-learn": "0.1"}}, r"saved by scikit-learn 0\.1"),
        ({"format": 99}, "newer hybjax"),
        ({"front": None}, "corrupt"),
    ],
)
def test_a_result_that_cannot_be_used_names_the_cause(
    run_command, saved_table, changes, message
):
    edit_result("out", **changes)
    with pytest.raises(SystemExit, match=message):
        run_command("predict=out", "data.path=table.csv")


def test_choose_refits_another_row_and_measures_it(
    run_command, saved_table, read_result
):
    run_command("choose=out", "n_features=2", "data.path=table.csv", "output=two")
    old, new = read_result(), read_result("two")
    (row,) = (row for row in old["front"] if row["n_features"] == 2)
    assert (new["features"], new["params"]) == (row["features"], row["params"])
    assert [each["score"] for each in new["front"]] == [
        r["score"] for r in old["front"]
    ]
    assert new["score"] < 3 * old["score"] < 0
    assert new["all_features"]["score"] == pytest.approx(old["all_features"]["score"])
    assert not new["warnings"][len(old["warnings"]) :]
    X = saved_table[row["features"]]
    ridge = make_pipeline(StandardScaler(), Ridge(**row["params"])).fit(
        X, saved_table["y"]
    )
    run_command("predict=two", "data.path=table.csv", "output=two")
    assert read_predictions("two")["prediction"].tolist() == pytest.approx(
        ridge.predict(X)
    )
    with pytest.raises(SystemExit, match=r"n_features=9.*\[1, 2, 3"):
        run_command("choose=out", "n_features=9")


def test_choose_warns_when_the_search_may_have_seen_the_held_out_rows(
    run_command, saved_table
):
    saved_table[::-1].to_csv("other.csv", index=False)
    run_command("choose=out", "data.path=other.csv", "explain=false")
    assert "may not be those that the search held out" in run_command.printed.err


def test_a_result_of_format_1_predicts_as_it_did(run_command, read_result):
    shutil.copytree(FORMAT_1, "old")
    if read_result("old")["versions"]["scikit-learn"] != sklearn.__version__:
        pytest.skip("the stored pickle is of another scikit-learn")
    run_command("predict=old", "data.path=old/table.csv", "output=new")
    pd.testing.assert_frame_equal(read_predictions("new"), read_predictions("old"))


def test_any_row_of_a_result_of_format_1_can_be_chosen(run_command, read_result):
    shutil.copytree(FORMAT_1, "old")
    old, data = read_result("old"), "data.path=old/table.csv"
    run_command("choose=old", data, "output=same", "explain=false")
    assert read_result("same")["score"] == pytest.approx(old["score"], rel=1e-4)
    run_command("predict=same", data, "output=same")
    expected = read_predictions("old")["prediction"].tolist()
    assert read_predictions("same")["prediction"].tolist() == pytest.approx(
        expected, 1e-4
    )
    run_command("choose=old", "n_features=2", data, "output=two", "explain=false")
    assert read_result("two")["features"] == old["front"][1]["features"]


def test_choose_reads_the_example_data_of_the_search(run_command, read_result):
    arguments = ("estimator=logistic_regression", "space={C:[1]}", "explain=false")
    arguments += ("evaluation=holdout", "backend=sklearn", "n_jobs=1", "cv=2")
    run_command("data=wine", "output=w", *arguments)
    run_command("choose=w", "n_features=3", "output=w3", "explain=false")
    (row,) = (row for row in read_result("w")["front"] if row["n_features"] == 3)
    assert read_result("w3")["features"] == row["features"]
    assert read_result("w3")["config"]["data"] == read_result("w")["config"]["data"]
    with pytest.raises(SystemExit, match="data=diabetes is not the data of that"):
        run_command("choose=w", "data=diabetes")


def test_choose_and_predict_inherit_every_saved_option(
    run_command, run_search, input_table, read_result
):
    rows = np.arange(96)
    table = input_table.assign(id=rows + 500, t=rows[::-1], g=rows // 2, w=1 + rows % 3)
    table = table.assign(f=rows % 3, e=input_table["e"].mask(rows == 5, -999))
    text = "Title é\n" + table.to_csv(sep=":", decimal=",", index=False)
    Path("table.csv").write_text(text, encoding="cp1252")
    saved = run_search(
        *("data.sep=:", "data.decimal=comma", "data.thousands=space", "seed=3"),
        *("data.encoding=cp1252", "data.skip_rows=1", "data.header=true", "cv=2"),
        "backend=sklearn",
        *("data.missing=-999", "data.keep=7", "data.time=t", "data.group=g"),
        *("data.weight=w", "data.categories=f", "data.drop=d", "test_size=0.3"),
        "scoring=neg_mean_absolute_error",
    )
    run_command("choose=out", "output=again", "explain=false", "n_jobs=1")
    refitted = read_result("again")
    assert refitted["config"] == saved["config"] | {
        "output": "again",
        "checkpoint": False,
    } | {"data": saved["config"]["data"] | {"path": saved["source"]}}
    assert (refitted["score"], refitted["rows"]) == (
        pytest.approx(saved["score"]),
        saved["rows"],
    )
    run_command("predict=again", "data.path=table.csv", "output=again")
    assert read_predictions("again")["id"].astype(int).tolist() == table["id"].tolist()
    assert read_predictions("again")["prediction"].corr(input_table["y"]) > 0.99


@pytest.mark.parametrize("writer", ["csv", "parquet", "excel"])
def test_a_row_of_missing_values_keeps_predictions_aligned(
    run_command, saved_table, writer
):
    new = (
        saved_table[list("abcdef")]
        .head(5)
        .mask(pd.Series([True, False, True, False, False]))
    )
    path = f"new.{writer.replace('excel', 'xlsx')}"
    getattr(new, f"to_{writer}")(path, index=False)
    run_command("predict=out", f"data.path={path}", "output=out")
    expected = joblib.load("out/model.joblib").predict(new)
    assert read_predictions("out")["prediction"].tolist() == pytest.approx(expected)
