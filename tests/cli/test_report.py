"""The report's content and order, and its escaping of the user's text."""

import html
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from hybjax.cli.assessment.coefficients import measure_coefficients
from hybjax.cli.report.charts import Axis, make_size_axis
from hybjax.cli.report.formatting import (
    format_number,
    format_percent,
    format_ratio,
    format_tick,
)
from hybjax.cli.report.page import render_html
from hybjax.cli.report.summary import render_summary

SKLEARN = ("backend=sklearn", "cv=2")  # which compiles nothing for a new shape
FINITE = st.floats(-1e12, 1e12).filter(lambda value: abs(value) > 1e-7)


def extract_text(markup):
    without_tags = re.sub(r"<style>.*?</style>|<[^>]*>", " ", markup, flags=re.DOTALL)
    return " ".join(html.unescape(without_tags).split())


def read_page(directory="out"):
    return Path(directory, "report.html").read_text(encoding="utf-8")


def test_numbers_are_formatted_with_three_significant_digits():
    values = [397130.4, 55.718, 0.031249, 99.96, 0, 1.2e-5]
    expected = ["397,130", "55.7", "0.0312", "100", "0", "0.0000120"]
    assert list(map(format_number, values)) == expected
    assert list(map(format_tick, [1.5e6, 4e5, 1950, 0.1 + 0.2])) == [
        "1.5M",
        "400k",
        "1950",
        "0.3",
    ]
    assert [format_percent(fraction, signed=True) for fraction in (0.5, -1e-9)] == [
        "+50%",
        "0.0%",
    ]


@given(FINITE)
def test_a_written_number_is_within_half_a_percent(value):
    written = format_number(value).replace(",", "").replace("\N{MINUS SIGN}", "-")
    assert float(written) == pytest.approx(value, rel=5.1e-3)


@given(st.lists(FINITE, min_size=1), st.lists(st.integers(0, 5000), min_size=1))
def test_values_and_ticks_lie_inside_their_charts(values, sizes):
    for axis, shown in (
        (Axis.from_values(values), values),
        (make_size_axis(sizes), sizes),
    ):
        coordinates = [
            *map(axis.locate_value, shown),
            *(coordinate for coordinate, _ in axis.compute_ticks()),
        ]
        assert all(0 <= coordinate <= 100 for coordinate in coordinates)
        assert 1 <= len(axis.compute_ticks()) <= 6


def test_the_report_has_its_sections_in_order(explained_result, read_result):
    saved, text = (
        read_result(explained_result),
        extract_text(read_page(explained_result)),
    )
    assert re.findall("<h2>(.*?)</h2>", read_page(explained_result))[:5] == [
        "Selected columns",
        "Held-out performance",
        "Feature importance",
        "Substitute features",
        "Loss by number of columns",
    ]
    assert "3 of 6 columns predict y" in text
    assert f"the RMSE is {format_number(-saved['score'])}" in text
    assert "R²" in text
    assert "b ▼" in text
    assert "c ▲" in text
    assert re.search("Could be replaced by (a f|f a) ", text)
    assert "hybjax choose=out n_features=2" in text
    assert not re.search(r"\de[-+]\d|\bnan\b|None", text)
    assert not re.search(r"<script|\b(src|href)=", read_page(explained_result))


def test_the_reported_numbers_are_correct(explained_result, read_result):
    saved, table = (
        read_result(explained_result),
        pd.read_csv(explained_result.parent / "table.csv"),
    )
    held_out = saved["held_out"]
    assert held_out["selected"]["loss"] == pytest.approx(0.3, rel=0.4)
    assert held_out["no_skill"]["loss"] == pytest.approx(table["y"].std(), rel=0.3)
    (curve,) = saved["effects"]["b"]["predictions"].values()
    slope = np.polyfit(saved["effects"]["b"]["values"], curve, 1)[0]
    assert slope == pytest.approx(-2, rel=0.1)
    slopes = {row["column"]: row["values"][0] for row in saved["coefficients"]["rows"]}
    assert slopes["b"] == pytest.approx(slope)
    columns = pd.read_csv(explained_result / "columns.csv")
    assert sorted(columns["column"][:3]) == saved["features"]


def test_effects_refer_to_the_positive_class(classifier_result, read_result):
    curve = read_result(classifier_result)["effects"]["a"]["predictions"]["fraud"]
    assert curve[0] < 0.2 < 0.8 < curve[-1]
    assert "a ▲" in extract_text(read_page(classifier_result))
    assert "the probability that y is fraud" in extract_text(
        read_page(classifier_result)
    )


def test_f1_is_shown_as_itself_beside_the_errors_by_class(
    classifier_result, read_result
):
    saved, page = read_result(classifier_result), read_page(classifier_result)
    gain = saved["score"] - saved["held_out"]["no_skill"]["score"]
    for output in (page, render_summary(saved, classifier_result)):
        text = extract_text(output)
        assert f"F1 is {format_number(saved['score'])}. It is {gain:.3f} higher" in text
        assert "1 - F1" not in text
    assert re.findall("<h3>(.*?)</h3>", page)[:5] == [
        "Confirmed columns",
        "Precision and recall",
        "Confusion matrix",
        "Calibration",
        "Odds ratios",
    ]
    assert np.sum(saved["classes"]["confusion"]) == 24


def test_odds_ratios_are_per_unit_for_the_positive_class(
    classifier_result, read_result
):
    saved = read_result(classifier_result)
    table = pd.read_csv(classifier_result.parent / "table.csv")
    X = table[saved["features"]]
    model = LogisticRegression(**saved["params"], tol=1e-8)
    model.fit(StandardScaler().fit_transform(X), table["y"] == "fraud")
    expected = dict(zip(X, model.coef_[0] / X.std(ddof=0), strict=True))
    rows = saved["coefficients"]["rows"]
    assert {row["column"]: row["values"][0] for row in rows} == pytest.approx(
        expected, rel=1e-2
    )
    ratio = format_number(np.exp(rows[0]["values"][0]))
    assert f" {ratio} " in extract_text(read_page(classifier_result))


def test_coefficients_compare_categories_and_omit_nonlinear_columns():
    X = pd.DataFrame({"n": range(9), "cubed": range(9), "c": list("ppqqqqrrr")})
    X["day"] = pd.date_range("2020", periods=9)

    def compute_raw_scores(X):
        offsets = X["c"].map({"p": 1, "q": 3, "r": 7}).astype(float)
        return (2 * X["n"] + X["cubed"] ** 3 + offsets).to_numpy()[:, None]

    for table in (X, X.astype({"c": "category"})):
        rows = measure_coefficients(compute_raw_scores, table, list(X))
        assert [(r["category"], r["reference"], *r["values"]) for r in rows] == [
            (None, None, 2),
            ("r", "q", 4),
            ("p", "q", -2),
        ]


def test_confirmed_columns_are_reported_with_their_duplicates(
    run_command, explained_result, read_result
):
    run_command(f"choose={explained_result}", "fdr=0.1", "explain=false", "output=out")
    columns = pd.read_csv("out/columns.csv", index_col="column")
    assert columns.index[columns["confirmed"]].tolist() == list("abcf")
    assert columns.loc["a", "group"] == columns.loc["f", "group"]
    assert re.search(r"Confirmed [abcf, ]{10} \(fdr=0.1\)", run_command.printed.out)
    text = extract_text(read_page())
    assert "10%, 4 columns are confirmed, of which the model keeps 3." in text
    assert "a, f yes yes" in text


def test_a_coefficients_standard_deviation_ignores_an_outlier():
    X = pd.DataFrame({"x": [*np.linspace(0, 1, 99), 1e6]})
    (row,) = measure_coefficients(pd.DataFrame.to_numpy, X, ["x"])
    assert row["sd"] == pytest.approx(X["x"][:-1].std(ddof=0))


def test_an_ensemble_is_named_and_refitted(
    run_command, input_table, explained_result, read_result
):
    saved = read_result(explained_result)
    members = [
        {"family": "linear", "weight": 0.75, "params": {"alpha": 1}},
        {"family": "no_skill", "weight": 0.25, "params": {}},
    ]
    row = {"family": "linear", "params": {"ensemble": members}, "chosen": True}
    saved |= {"front": [saved["front"][2] | row], "all_features": None}
    saved["config"]["estimator"] = {}
    Path("result.json").write_text(json.dumps(saved))
    run_command("choose=.", "explain=false", "output=out")
    assert read_result()["ensemble_weights"] == {"linear": 0.75, "no_skill": 0.25}
    assert read_result()["estimator"]["class"].endswith("VotingRegressor")
    assert read_result()["coefficients"] is None
    for output in (run_command.printed.out, read_page()):
        assert "an ensemble of linear (75%) and no_skill (25%)" in output


def test_the_summary_says_what_ran_where(explained_result, read_result):
    saved = read_result(explained_result)
    assert list(saved["platform"]) == ["estimator"]
    saved["platform"] = {"linear": "gpu", "kernel": "gpu", "trees": "cpu"}
    summary = render_summary(saved | {"device": "H100"}, explained_result)
    assert "(linear, kernel on H100; trees on cpu)" in summary


def test_a_ratio_near_one_keeps_its_digits():
    ratios = [format_ratio(np.log(ratio)) for ratio in (1.00042, 0.9712, 2.5, 1)]
    assert ratios == ["1.00042", "0.971", "2.50", "1.00"]


@pytest.mark.parametrize(
    ("row_count", "interval", "headline", "expected"),
    [
        (
            84,
            (-0.02, 0.2),
            "Inconclusive: 3 of 6",
            "20% lower to 2.0% higher), which is",
        ),
        (84, (None, None), "Inconclusive: 3 of 6", "for an interval), which is incon"),
        (9, (-0.005, 0.005), "Inconclusive: 3 of 6", "0.5% higher), which is incon"),
        (900, (-0.005, 0.005), "Nothing beats the no-skill", "0.5% higher). "),
        (84, (-0.3, -0.1), "Nothing beats the no-skill", "10% higher to 30% higher). "),
        (84, (0.2, 1.5), "3 of 6 columns predict y", "100% lower to 20% lower). "),
        (84, (0.1, 0.3), "3 of 6 columns predict y", "30% lower to 10% lower). "),
    ],
)
def test_the_verdict_depends_on_the_interval(
    explained_result, read_result, row_count, interval, headline, expected
):
    saved, (low, high) = read_result(explained_result), interval
    saved["rows"]["test"] = row_count
    del saved["held_out"]["all_features"]
    saved["held_out"]["no_skill"] |= {"loss": 1, "low": low, "high": high}
    for output in (
        render_summary(saved, explained_result),
        render_html(saved, explained_result),
    ):
        assert headline in extract_text(output)
        assert expected in extract_text(output)


def test_on_few_rows_of_noise_no_skill_is_claimed(run_command, run_search, input_table):
    noise = np.random.default_rng(1).standard_normal(96)
    input_table.assign(y=noise).to_csv("table.csv", index=False)
    run_search("explain=true")
    for output in (run_command.printed.out, read_page()):
        assert re.search("Nothing beats the no-skill model|Inconclusive: ", output)


def test_the_gain_kept_is_reported(run_command, run_search):
    saved = run_search("max_features=2")
    selected, all_features, no_skill = (
        saved["held_out"][name]["loss"]
        for name in ("selected", "all_features", "no_skill")
    )
    expected = (selected - all_features) / (no_skill - all_features)
    fraction, low, high = saved["gain_given_up"].values()
    assert 0 < low < fraction == pytest.approx(expected)
    sentence = (
        f"keeps {format_percent(1 - expected)} of the all-columns model's gain "
        "over no skill "
        f"(90% interval: {format_percent(1 - high)} to {format_percent(1 - low)})"
    )
    assert sentence in extract_text(run_command.printed.out)
    assert sentence in extract_text(read_page())


def test_the_report_uses_the_positive_class_of_the_scorer(run_search, input_table):
    input_table.assign(y=np.where(input_table["y"] > 0, 1, 2)).to_csv(
        "table.csv", index=False
    )
    saved = run_search(
        "estimator=logistic_regression", "scoring=f1", "explain=true", *SKLEARN
    )
    curve = saved["effects"]["a"]["predictions"]["1"]
    assert (saved["positive"], curve[0] < curve[-1]) == (1, True)


def test_a_front_from_zero_to_thousands_has_a_log_axis():
    axis = make_size_axis([0, 1, 2, 10, 100, 5000])
    assert axis.locate_value(0) < axis.locate_value(1) < axis.locate_value(2) - 5
    assert axis.compute_ticks()[:2] == [
        (axis.locate_value(0), "0"),
        (axis.locate_value(1), "1"),
    ]


def test_warnings_name_the_columns_and_the_option(run_command, run_search, input_table):
    frame = input_table.assign(
        y=input_table["a"] + input_table["b"] + input_table["c"]
    ).sort_values("a")
    frame.iloc[90, 4] = 999
    frame.to_csv("table.csv", index=False)
    run_search("explain=true")
    for shown in (run_command.printed.err, extract_text(read_page())):
        assert re.search(r"'data.drop=\[[abc],[abc],[abc]\]'", shown)
        assert "time_series=true" in shown
        assert (
            shown.count("has 999 in row") == shown.count("'e' has 999 in row 90") == 1
        )


def test_user_text_is_escaped(run_command, run_search, input_table):
    names = {"a": "=1+1", "b": "<script>$x^$", "c": '{{7*7}}"\x1b[2J', "y": "<b>y"}
    frame = input_table.assign(b=np.where(input_table["b"] > 0, "<i>", "</svg>"))
    frame.rename(columns=names).to_csv("table.csv", index=False)
    run_search("explain=true", *SKLEARN, "data.target=<b>y", "output=o; rm x")
    written = read_page("o; rm x")
    assert not re.search("<(script|i|b)>", written)
    assert written.count("<svg") == written.count("</svg>")
    for text in (*names.values(), "<i>", "hybjax 'predict=o; rm x'"):
        assert text in extract_text(written)
    assert "\x1b" not in run_command.printed.out
    assert "'=1+1" in pd.read_csv("o; rm x/columns.csv")["column"].tolist()


def test_the_page_of_a_wide_table_stays_short(explained_result, read_result):
    saved = read_result(explained_result)
    dropped = next(row for row in saved["explanation"] if not row["kept"])
    names = [f"gene_{index}" for index in range(5000)]
    saved["columns"] |= dict.fromkeys(names, "number")
    saved["explanation"] += [dropped | {"column": name} for name in names]
    saved["front"].append(saved["front"][-1] | {"n_features": 5006, "features": names})
    assert len(render_html(saved, explained_result)) < 1.5 * len(
        read_page(explained_result)
    )
