import shutil
from pathlib import Path

import pandas as pd
import pytest
import sklearn_genetic
from sklearn.linear_model import Ridge

from hybjax.estimators.registry import make_search
from hybjax.studies.comparison import (
    DataSet,
    Protocol,
    compare_methods,
    compute_p_values,
)

STORED = Path(__file__).parent / "stored" / "comparison"  # written by hybjax 0.1.0


def run_hyb(X, y, max_iter, output, n_splits=1):
    return compare_methods(
        {"d": DataSet(X, y, False)},
        {"hyb": {"name": "hyb", "max_iter": max_iter}},
        Protocol(Ridge(), None, None),
        n_splits,
        output=output,
    )


def test_the_p_value_of_separated_samples_is_the_exact_one():
    methods = ["a"] * 5 + ["b"] * 5
    runs = pd.DataFrame(
        {"data": "d", "method": methods, "test_error": range(10), "n_features": 3}
    )
    assert compute_p_values(runs).iloc[0, 3:].tolist() == pytest.approx([2 / 252, 1])


def test_stored_runs_are_not_reused_for_other_data_or_settings(table, tmp_path):
    X, y = table
    first = run_hyb(X, y, 2, tmp_path).iloc[0]
    assert first["test_error"] == pytest.approx(0.08, abs=0.03)
    assert first["n_iter"] == 2
    assert run_hyb(X, y, 3, tmp_path)["n_iter"].item() == 3
    assert run_hyb(X, y[::-1], 2, tmp_path)["test_error"].item() > 0.8


def test_released_parts_load_unchanged_and_warn_when_used(table, tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    stored = pd.read_parquet(STORED / "parts")
    with pytest.warns(UserWarning, match="1 of the 2 runs .* other random streams"):
        runs = run_hyb(*table, 2, tmp_path, n_splits=2)
    pd.testing.assert_frame_equal(runs.iloc[:1], stored, check_dtype=False)
    assert runs["test_error"].max() < 0.12


def test_the_three_steps_take_the_papers_settings_in_any_version(table, monkeypatch):
    received = {}

    class SearchCreated(Exception):
        pass

    def make_newer_search(
        model, crossover_probability=0.8, diversity_control=True, **options
    ):
        received.update(options, crossing=crossover_probability, new=diversity_control)
        raise SearchCreated

    monkeypatch.setattr(sklearn_genetic, "GASearchCV", make_newer_search)
    with pytest.raises(SearchCreated):
        make_search("three_step", Ridge(), tuner="ga").fit(*table)
    assert (received["crossing"], received["mutation_probability"]) == (0.2, 0.8)
    assert not received["new"]
    assert "population_initializer" not in received  # which this version does not name
