import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from hybjax.cli.jobs import comparison, fbeta
from hybjax.cli.options import DataOptions
from hybjax.studies.comparison import runs

pytestmark = pytest.mark.grid

PRESETS = [
    *(f"paper1_table{number}" for number in range(1, 5)),
    *(f"paper2_table{number}" for number in range(1, 6)),
]


@pytest.fixture
def disable_figures(monkeypatch):
    """Return a function after whose call the jobs render no figures."""

    def patch_jobs():
        for job in (comparison, fbeta):
            monkeypatch.setattr(job, "save_figure", lambda *_: None)

    return patch_jobs


@pytest.mark.slow
def test_shards_of_the_fbeta_study_merge_into_the_unsharded_table(
    run_command, disable_figures
):
    arguments = ["experiment=fbeta_quick", "experiment.methods=[ga,hyb]"]
    arguments += ["experiment.max_iter=20", "n_jobs=1"]
    run_command(*arguments, "output=unsharded", "devices=1")
    figures = sorted(path.name for path in Path("unsharded").glob("*.png"))
    assert figures == [f"figure{number}.png" for number in range(1, 6)]
    record = json.loads(Path("unsharded/run.json").read_text())[0]
    assert {"config", "seed", "versions", "device"} <= set(record)

    disable_figures()
    shards = ["experiment.n_shards=3", "experiment.shard=0,1,2"]
    run_command("--multirun", *arguments, *shards, "output=shards")
    run_command(*arguments, "output=shards")
    assert not Path("shards/parts").exists()  # nothing was left to run
    merged = pd.read_parquet("shards/runs.parquet")
    assert merged.equals(pd.read_parquet("unsharded/runs.parquet"))


# With one table and one swarm size, the comparisons share their executables.
SIZES = {
    "data": "data",
    "sets": "[mine]",
    "n_splits": 1,
    "n_particles": 4,
    "max_iter": 2,
}
COMPARISON_ARGUMENTS = [
    "experiment=comparison_quick",
    *(f"experiment.{name}={value}" for name, value in SIZES.items()),
    "output=out",
    "n_jobs=1",
]


def write_data_set(X, y):
    Path("data").mkdir()
    X.assign(y=y).to_csv("data/mine.csv.gz", index=False)


def test_a_comparison_loads_built_in_sets():
    settings = {"data": None, "sets": ["diabetes", "wine"], "classification": None}
    datasets = comparison._load_datasets(settings, DataOptions()).values()
    assert [(data.X.shape[1], data.has_classes) for data in datasets] == [
        (10, False),
        (13, True),
    ]


@pytest.mark.slow
def test_the_quick_comparison_runs_every_search_on_classes(run_command, table):
    is_up = table[0]["a"] > 0
    write_data_set(table[0].add(2.0 * is_up, axis=0), np.where(is_up, "up", "down"))
    searches = ["hyb", "guided", "consensus", "all_features", "three_step"]
    run_command(
        *COMPARISON_ARGUMENTS,
        f"experiment.methods=[{','.join(searches)}]",
        *(f"+experiment.definitions.{name}.backend=sklearn" for name in searches),
    )
    errors = pd.read_csv("out/summary.csv")["test_error"]
    assert len(errors) == 5
    assert errors.max() < 0.25
    assert Path("out/mine.png").exists()


@pytest.mark.slow
def test_the_quick_comparison_runs_every_method_and_resumes(
    run_command, table, monkeypatch, disable_figures
):
    disable_figures()
    write_data_set(*table)
    run_command(*COMPARISON_ARGUMENTS)
    summary = pd.read_csv("out/summary.csv").set_index("method")
    assert len(summary) == 9
    assert summary["test_error"].max() < 0.85  # predicting the mean gives about 1
    assert summary.loc["all_features", "n_features"] == 6
    assert len(pd.read_csv("out/significance.csv")) == 36

    next(Path("out/parts").iterdir()).unlink()
    calls, execute_run = [], runs.execute_run
    monkeypatch.setattr(
        runs, "execute_run", lambda *a: calls.append(a) or execute_run(*a)
    )
    run_command(*COMPARISON_ARGUMENTS)
    assert len(calls) == 1
    resumed_errors = pd.read_csv("out/summary.csv")["test_error"]
    assert resumed_errors.tolist() == pytest.approx(summary["test_error"].tolist())


@pytest.fixture(scope="module")
def shared_output(tmp_path_factory):
    """One output directory for all presets, so that they reuse identical runs."""
    return tmp_path_factory.mktemp("presets")


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.slow
def test_each_preset_learns_at_a_tiny_size(
    run_command, table, preset, shared_output, disable_figures
):
    disable_figures()
    write_data_set(*table)
    sizes = SIZES | {"n_trials": 12, "definitions.hyb.gamma": "[0.1,0.5]"}
    for name in ("consensus", "consensus_pso"):
        sizes |= {f"definitions.{name}.n_runs": 3, f"definitions.{name}.n_trials": 10}
    if preset in PRESETS[:3]:  # their MLP
        sizes |= {"regressor.max_iter": 20, "definitions.network.families": "linear"}
    run_command(
        f"experiment={preset}",
        *(f"experiment.{name}={value}" for name, value in sizes.items()),
        f"output={shared_output}",
        "n_jobs=1",
    )
    summary = pd.read_csv(shared_output / "summary.csv")
    assert len(summary) >= 2
    assert summary["test_error"].between(0, 0.6).all()  # predicting the mean gives 1
