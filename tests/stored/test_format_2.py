"""Files that the release at 5aacc31 wrote. They open, resume and refit."""

import json
import runpy
import shutil
from pathlib import Path

import pandas as pd
import pytest
import sklearn

from hybjax.checkpoint import CacheNamespace, ScoreCache
from hybjax.cli.main import main

STORED = Path(__file__).parent / "format-2"
WRITER = runpy.run_path(str(STORED / "write.py"))


@pytest.fixture(autouse=True)
def stored_copy(tmp_path, monkeypatch):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def read_result(directory):
    return json.loads(Path(directory, "result.json").read_text())


def read_predictions(directory):
    return pd.read_csv(Path(directory, "predictions.csv"))["prediction"].to_numpy()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", WRITER["CHECKPOINTS"])
def test_a_resumed_checkpoint_gives_the_result_of_a_fresh_search(name):
    resumed, X, y = WRITER["make_search"](name, checkpoint=f"{name}.npz")
    expected = WRITER["make_search"](name)[0].fit(X, y)
    resumed.fit(X, y)
    assert resumed.front_["features"].tolist() == expected.front_["features"].tolist()
    assert resumed.front_["score"].tolist() == pytest.approx(
        expected.front_["score"].tolist(), rel=1e-4
    )
    assert resumed.n_iter_ == expected.n_iter_


@pytest.mark.parametrize("name", ["hyb", "guided", "regressor", "regressor-outlier"])
def test_a_checkpoint_of_other_data_is_rejected_and_unchanged(name):
    search, X, y = WRITER["make_search"](name, checkpoint=f"{name}.npz")
    with pytest.raises(ValueError, match="other data or settings"):
        search.fit(X, y[::-1])
    assert Path(f"{name}.npz").read_bytes() == (STORED / f"{name}.npz").read_bytes()


@pytest.mark.parametrize("name", WRITER["SWARM_SEARCHES"])
def test_stored_scores_are_used(name, monkeypatch):
    used, restore = [], CacheNamespace._verify_entries

    def record_result(page, recorded, *arguments):
        still_apply = restore(page, recorded, *arguments)
        used.extend([still_apply] * len(recorded))
        return still_apply

    monkeypatch.setattr(CacheNamespace, "_verify_entries", record_result)
    search, X, y = WRITER["make_search"](name, checkpoint=f"{name}.npz")
    stored_count = len(ScoreCache(search.checkpoint).saved)
    search.fit(X, y)
    assert all(used)
    assert len(used) > stored_count / 2


def test_the_command_resumes_an_unfinished_search(capsys):
    main([*WRITER["COMMAND"], "output=unfinished"])
    assert "resuming the search" in capsys.readouterr().err
    result = read_result("unfinished")
    assert result["stop_reason"] == "finished"
    assert result["features"] == ["a", "b", "region"]


@pytest.mark.parametrize("family", WRITER["FAMILIES"])
def test_a_stored_model_predicts_as_it_did(family):
    if read_result(family)["versions"]["scikit-learn"] != sklearn.__version__:
        pytest.skip("the stored pickle is bound to another scikit-learn")
    main([f"predict={family}", "data.path=table.csv", "output=new"])
    assert read_predictions("new") == pytest.approx(read_predictions(family))


@pytest.mark.parametrize("family", WRITER["FAMILIES"])
def test_a_refit_from_a_stored_result_gives_the_stored_model(family):
    main([f"choose={family}", "explain=false", "output=new"])
    main(["predict=new", "data.path=table.csv", "output=new"])
    assert read_result("new")["score"] == pytest.approx(read_result(family)["score"])
    assert read_predictions("new") == pytest.approx(read_predictions(family), abs=1e-6)


@pytest.mark.filterwarnings("error")
def test_an_fbeta_study_reuses_its_stored_part():
    stored = pd.read_parquet("fbeta/parts")
    runs = WRITER["run_fbeta_study"](3, "fbeta")
    pd.testing.assert_frame_equal(runs[:2], stored[runs.columns], check_dtype=False)
    assert len(pd.read_parquet("fbeta/parts")) == len(runs) == 3


def test_a_comparison_reuses_its_stored_part():
    stored = pd.read_parquet("comparison/parts")
    runs = WRITER["run_comparison"](2, "comparison")
    pd.testing.assert_frame_equal(runs[:1], stored[runs.columns], check_dtype=False)
    assert len(pd.read_parquet("comparison/parts")) == len(runs) == 2
