"""Input with two readings is an error that names the option, and no value is lost."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from hybjax.cli.io.dataset import load_dataset
from hybjax.cli.jobs.plan import make_plan
from hybjax.cli.options import CommandOptions, DataOptions

SKLEARN = ("backend=sklearn", "cv=2")  # which compiles nothing for a new shape


@pytest.fixture
def load_columns(tmp_path):
    def write_and_load(columns, separator=",", task=None, time_series=False, **options):
        row_count = len(next(iter(columns.values())))
        table = pd.DataFrame({"y": np.arange(row_count) ** 2 + 40, **columns})
        table.to_csv(tmp_path / "t.csv", sep=separator, index=False)
        data = DataOptions(path=str(tmp_path / "t.csv"), target="y", **options)
        return load_dataset(data, task, time_series=time_series)

    return write_and_load


@pytest.mark.parametrize(
    ("separator", "written", "expected"),
    [
        (";", ["940", "1.050"], [940, 1050]),
        (",", ["940", "1.234"], [940, 1234]),
        (";", ["2.300", "15.125"], [2300, 15125]),
        ("\t", ["-1.050", "NA", "12"], [-1050, 12]),
        (";", ["940", "1.050.000"], [940, 1_050_000]),
        (";", ["9,5", "1.050"], [9.5, 1050]),
    ],
)
def test_a_point_that_may_group_thousands_names_the_option(
    load_columns, separator, written, expected
):
    with pytest.raises(ValueError, match=r"'x'.*data\.thousands"):
        load_columns({"x": written}, separator)
    X = load_columns({"x": written}, separator, thousands="point").X
    assert X["x"].dropna().tolist() == expected


@pytest.mark.parametrize("written", [["940", "1,050"], ["1,050", "2,125"]])
def test_a_comma_in_a_number_is_never_guessed(load_columns, written):
    with pytest.raises(ValueError, match=r"data\.decimal.*data\.thousands"):
        load_columns({"x": written}, ";")


@pytest.mark.parametrize("role", ["target", "weight"])
def test_the_target_and_the_weights_are_checked_too(load_columns, role):
    name, options = ("y", {}) if role == "target" else ("w", {"weight": "w"})
    with pytest.raises(ValueError, match=rf"'{name}'.*data\.thousands=point"):
        load_columns({"x": ["0.5", "1.5"], name: ["940", "1.050"]}, **options)


@pytest.mark.parametrize(
    ("separator", "columns", "options"),
    [
        (",", {"x": ["1.050", "2.125", "0"]}, {}),
        (";", {"x": ["1.050", "0.125"]}, {}),
        (";", {"x": ["1940", "1.050"]}, {}),
        (";", {"x": ["3", "1.125"], "other": ["0.5", "7"]}, {}),
        (";", {"x": ["940", "1.050"]}, {"decimal": "point"}),
        (";", {"x": ["940", "1.050"]}, {"thousands": "space"}),
        (";", {"x": ["1", "2"], "code": ["940", "1.050"]}, {"categories": "code"}),
        (";", {"x": ["1", "2"], "code": ["940", "1.050"]}, {"drop": "code"}),
    ],
)
def test_decimal_points_are_read_as_decimal_separators(
    load_columns, separator, columns, options
):
    X = load_columns(columns, separator, **options).X
    assert X["x"].tolist() == list(map(float, columns["x"]))


def test_only_text_cells_of_a_spreadsheet_are_ambiguous(tmp_path):
    options = DataOptions(path=str(tmp_path / "t.xlsx"), target="y")
    pd.DataFrame({"x": [940, 1.125], "y": [1, 2]}).to_excel(options.path, index=False)
    assert load_dataset(options).X["x"].tolist() == [940, 1.125]
    pd.DataFrame({"x": [940, "1.050"], "y": [1, 2]}).to_excel(options.path, index=False)
    with pytest.raises(ValueError, match=r"data\.thousands"):
        load_dataset(options)


def test_new_rows_are_checked_with_the_evidence_of_training(
    run_command, existing_result
):
    Path("new.csv").write_text("a;b;c\n1.125;2.250;3.375\n")
    assert "Wrote 1 predictions" in run_command("predict=out", "data.path=new.csv")
    Path("new.csv").write_text("a;b;c\n940;1;2\n1.050;1;2\n")
    with pytest.raises(SystemExit, match=r"'a'.*data\.thousands"):
        run_command("predict=out", "data.path=new.csv")


@pytest.mark.parametrize(
    "labels",
    [
        *([token, "EU", "APAC"] for token in ("NA", "N/A", "n.a.", "null", "nan", "?")),
        ["None", "1", "2"],
        ["none", "true", "false"],
    ],
    ids=lambda labels: labels[0],
)
def test_a_class_that_looks_missing_is_an_error(load_columns, labels):
    columns = {"x": range(6), "y": labels * 2}
    message = r"in 2 of 6 rows.*data\.categories.*data\.missing="
    with pytest.raises(ValueError, match=message):
        load_columns(columns, task="classification")
    assert load_columns(columns, categories="y").y.tolist() == labels * 2
    data = load_columns(columns, task="classification", missing=labels[0])
    assert (len(data.y), data.missing_target_count) == (4, 2)


@pytest.mark.parametrize(
    "labels",
    [["NA", "0", "1"], ["NA", "1.5", "2.5"], ["#N/A", "a", "b"], ["", "a", "b"]],
)
def test_an_unambiguous_missing_target_is_counted(load_columns, labels):
    data = load_columns({"x": range(6), "y": labels * 2})
    assert (data.y.nunique(), data.missing_target_count) == (2, 2)


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (["NA", "EU", "APAC"], ["NA", "EU", "APAC"]),
        (["N/A", "yes", ""], ["N/A", "yes", None]),
        (["N/A", "yes", "?"], ["N/A", "yes", "?"]),
        (["NA", "red", "blue"], [None, "red", "blue"]),
        (["NA", "M", "F"], [None, "M", "F"]),
        (["NA", "7", ""], [None, 7, None]),
    ],
)
def test_distinct_values_of_a_text_feature_stay_distinct(
    load_columns, written, expected
):
    column = load_columns({"x": written, "z": [1, 2, 3]}).X["x"].astype(object)
    assert column.where(column.notna(), None).tolist() == expected


def test_data_missing_makes_a_token_missing_in_a_feature(load_columns):
    X = load_columns({"x": ["NA", "EU", "APAC"]}, missing="NA").X
    assert X["x"].isna().tolist() == [True, False, False]


def test_predict_reads_na_as_the_search_did(run_command, run_search, input_table):
    region = np.resize(["NA", "EU", ""], 96)
    y = np.resize([10, 20, 30], 96) + 0.1 * input_table["a"]
    input_table.assign(region=region, y=y).to_csv("table.csv", index=False)
    assert run_search("max_features=1", *SKLEARN)["literal_tokens"] == {
        "region": ["NA"]
    }
    Path("new.csv").write_text("region,id\nNA,a\n,b\n")
    run_command("predict=out", "data.path=new.csv", "output=out")
    predictions = pd.read_csv("out/predictions.csv")["prediction"]
    assert predictions.tolist() == pytest.approx([10, 30], abs=0.5)


def test_a_result_without_literal_tokens_keeps_its_rows(
    run_command, run_search, input_table, read_result
):
    labels = np.where(input_table["y"] > 0, "up", "down")
    labels[:8] = "NA"
    input_table.assign(y=labels).to_csv("table.csv", index=False)
    saved = run_search("estimator=logistic_regression", "data.missing=NA", *SKLEARN)
    saved["config"]["data"]["missing"] = []
    del saved["literal_tokens"], saved["has_decimal_points"]
    Path("out/result.json").write_text(json.dumps(saved | {"format": 2}))
    run_command("choose=out", "output=again", "explain=false")
    assert read_result("again")["rows"]["without_target"] == 8
    assert read_result("again")["score"] == pytest.approx(saved["score"])


YEARS = np.tile(np.arange(2001, 2011), 4)
DATES = [f"{year}-06-30" for year in YEARS]


@pytest.mark.parametrize(
    ("columns", "options", "count"),
    [
        ({"day": DATES}, {}, 3),
        ({"day": DATES, "x": range(40)}, {"drop": "day"}, 3),
        ({"day": sorted(DATES, reverse=True)}, {}, 9),
        ({"Year": YEARS}, {}, 3),
        ({"day": DATES, "exported": ["2024-01-01"] * 40}, {}, 3),
    ],
)
def test_time_series_rejects_times_that_run_backwards(
    load_columns, columns, options, count
):
    name = next(iter(columns))
    with pytest.raises(ValueError, match=rf"backwards at {count} .*data\.time={name}"):
        load_columns(columns, time_series=True, **options)
    data = load_columns(columns, time_series=True, time="row_order", **options)
    assert data.times is None


@pytest.mark.parametrize(
    "columns", [{"day": sorted(DATES), "born": DATES}, {"month": YEARS - 2000}]
)
def test_time_series_accepts_rows_that_may_be_in_order(load_columns, columns):
    assert len(load_columns(columns, time_series=True).y) == 40


def test_data_time_holds_out_the_latest_whole_periods(load_columns):
    data = load_columns({"day": DATES, "x": range(40)}, time="day")
    plan = make_plan(CommandOptions(DataOptions(time="day")), data)
    assert plan.train.X["day"].is_monotonic_increasing
    assert sorted(plan.test.X["day"].dt.year) == sorted([2008, 2009, 2010] * 4)
    assert plan.test.y.tolist() == (plan.test.X["x"] ** 2 + 40).tolist()


@pytest.mark.parametrize(
    ("times", "message"),
    [(["1", "", "3"], "missing in rows? 1"), (["x", "y", "z"], "neither dates nor")],
)
def test_data_time_needs_a_time_in_every_row(load_columns, times, message):
    with pytest.raises(ValueError, match=message):
        load_columns({"t": times}, time="t")


def test_a_class_spelt_in_two_ways_is_an_error(load_columns):
    columns = {"x": range(6), "y": ["yes", "Yes", "no"] * 2}
    with pytest.raises(ValueError, match=r"both 'yes' and 'Yes'.*data\.categories"):
        load_columns(columns)
    assert load_columns(columns, categories="y").y.tolist() == columns["y"]
    with pytest.warns(UserWarning, match="'unit' has both 'mW' and 'MW'"):
        X = load_columns({"unit": ["mW", "MW"]}).X
    assert X["unit"].tolist() == ["mW", "MW"]
