"""Panels: whole periods in every split, known or new groups, and the last value."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, root_mean_squared_error

from hybjax.cli.assessment.last_value import find_last_values
from hybjax.cli.assessment.pooling import StoredClassifier
from hybjax.cli.io.dataset import load_dataset
from hybjax.cli.jobs.plan import make_plan
from hybjax.cli.options import CommandOptions, DataOptions
from hybjax.cli.splitting import PeriodSplit

PANEL = ("data.time=t", "data.group=store", "backend=sklearn", "cv=2")


@pytest.fixture
def panel_table(input_table):
    """Write eight stores at twelve times, in a random order, and return them."""
    rows = np.arange(96)
    table = input_table[["a", "b"]].assign(store=rows % 8, t=rows // 8)
    table["y"] = table["store"] ** 2 % 5 + 0.3 * table["a"]
    table.sample(frac=1, random_state=0).to_csv("table.csv", index=False)
    return table


def plan_panel(**options):
    data = DataOptions(path="table.csv", target="y", time="t", group="store", **options)
    return make_plan(CommandOptions(data), load_dataset(data))


@pytest.mark.parametrize("sizes", [[7] * 9, [1, 30, 2, 2, 15], [5, 5]])
def test_folds_test_on_later_whole_periods(sizes):
    times = np.repeat(np.arange(len(sizes)), sizes)
    X, splitter = pd.DataFrame(index=range(len(times))), PeriodSplit(times, 3)
    for rows in (X, X[3:]):  # a search also splits a part of its rows
        splits = list(splitter.split(rows))
        assert 1 <= len(splits) == splitter.get_n_splits(rows) <= 3
        for train, test in splits:
            assert times[rows.index[train]].max() < times[rows.index[test]].min()
        assert splits[-1][1][-1] == len(rows) - 1


def test_one_period_cannot_be_split():
    with pytest.raises(ValueError, match=r"same data\.time"):
        list(PeriodSplit(np.zeros(9), 2).split(pd.DataFrame(index=range(9))))


@pytest.mark.parametrize("test_groups", ["known", "new"])
def test_the_choice_of_groups_holds_in_the_hold_out(panel_table, test_groups):
    plan = plan_panel(test_groups=test_groups)
    train, test, is_known = plan.train, plan.test, test_groups == "known"
    assert (train.X["t"].max(), test.X["t"].min()) == (8, 9)
    assert len(set(train.groups) & set(test.groups)) == 8 * is_known
    assert ("store" in train.X, plan.fit_arguments["groups"] is None) == (is_known,) * 2


def test_known_groups_are_compared_with_their_last_values(
    run_command, run_search, panel_table, monkeypatch
):
    sizes, split = set(), PeriodSplit.split

    def record_splits(splitter, X, *arguments):
        for train, test in split(splitter, X, *arguments):
            assert X["t"].iloc[train].max() < X["t"].iloc[test].min()
            sizes.add(len(X))
            yield train, test

    monkeypatch.setattr(PeriodSplit, "split", record_splits)
    saved = run_search(*PANEL, "data.test_groups=known", "explain=true")
    assert sizes >= {72, 96}  # the search's rows, and those that are explained
    assert (saved["features"], saved["rows"]["unused"]) == (["a", "store"], 0)
    expected = root_mean_squared_error(panel_table["y"][72:], panel_table["y"][64:-8])
    assert saved["held_out"]["last_value"]["loss"] == pytest.approx(expected)
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert "lower than with each group&#39;s last value" in page
    assert "last value" in run_command.printed.out


def test_the_last_value_is_of_the_previous_time_and_averages_ties():
    groups, times = np.array(list("aabaab")), np.array([0, 0, 1, 3, 3, 2])
    values, weight = np.arange(6.0)[:, None], np.array([1, 3, 1, 1, 1, 1.0])
    last = find_last_values(values, groups, times, weight)[:, 0]
    np.testing.assert_array_equal(last, [np.nan, np.nan, np.nan, 0.75, 0.75, 2])


def test_the_last_class_has_probabilities_from_earlier_transitions(panel_table):
    labels = np.where(panel_table["store"] < 4, "x", "y")
    labels[-1] = "x"
    panel_table.assign(y=labels).to_csv("table.csv", index=False)
    plan = plan_panel(test_groups="known")
    no_skill = StoredClassifier(
        np.array(["x", "y"]), labels[:24], np.full((24, 2), 0.5)
    )
    model = plan.task.predict_last_values(plan.data, plan.split[1], no_skill)
    assert accuracy_score(plan.test.y, model.labels) == 23 / 24
    assert model.probabilities.max(1) == pytest.approx(33 / 34)  # of 32 transitions


def test_a_released_checkpoint_with_divided_periods_starts_again(
    run_search, panel_table
):
    Path("out").mkdir()
    shutil.copy(
        Path(__file__).parents[1] / "stored/format-2/unfinished/checkpoint.npz", "out"
    )
    saved = run_search(*PANEL, "time_limit=0", "baseline_trials=0")
    assert any("The search starts again" in text for text in saved["warnings"])
