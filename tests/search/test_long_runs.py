import os
import pickle
import signal
import time
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.stats import loguniform
from sklearn.linear_model import Ridge

from hybjax import Hyb, ParsimonySearchCV
from hybjax.checkpoint import ScoreCache
from hybjax.evaluation.jax_fitness import JaxFitness
from hybjax.search.runtime import monitor

pytestmark = pytest.mark.grid


def assert_same(found, expected):
    assert found.history_.equals(expected.history_)
    assert found.front_.equals(expected.front_)


def stop_after(count):
    return lambda row: row["iteration"] + 1 == count


def test_a_stopped_search_resumes_to_the_uninterrupted_result(
    table, make_small, backend, tmp_path
):
    make = partial(make_small, max_iter=6)
    uninterrupted = make(Ridge(), backend=backend).fit(*table)
    for stop in (2, 5):
        options = {
            "checkpoint": tmp_path / f"run{stop}",
            "callbacks": [stop_after(stop)],
        }
        stopped = make(Ridge(), backend=backend, **options).fit(*table)
        assert stopped.stop_reason_ == "callback"
        assert_same(
            make(Ridge(), backend=backend, **options).fit(*table), uninterrupted
        )


def test_a_finished_checkpoint_needs_no_fit_and_keeps_an_unseeded_searchs_seed(
    table, make, tmp_path, monkeypatch
):
    search = make(Ridge(), checkpoint=tmp_path / "run", random_state=None)
    first = search.fit(*table).front_
    monkeypatch.delattr(JaxFitness, "_run")
    assert search.fit(*table).front_.equals(first)


def test_a_process_killed_while_writing_resumes(
    table, tmp_path, monkeypatch, run_script
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "table").write_bytes(pickle.dumps(table))
    code = """
import os, pickle, signal, sys, numpy
from sklearn.linear_model import Ridge
from hybjax import ParsimonySearchCV
from hybjax import checkpoint
def die(file, **arrays):
    file.write(b"half"); file.flush(); os.kill(os.getpid(), signal.SIGKILL)
def arm(row):
    if row["iteration"] == 3: numpy.savez = die
checkpoint.SAVE_RATIO = 0
search = ParsimonySearchCV(Ridge(), max_iter=10, random_state=0)
search.set_params(checkpoint="run", callbacks=[arm])
search.fit(*pickle.load(open("table", "rb")))
"""
    run_script(code, exit_code=-signal.SIGKILL)
    seen = []
    resumed = ParsimonySearchCV(
        Ridge(),
        max_iter=10,
        random_state=0,
        checkpoint=tmp_path / "run",
        callbacks=seen.append,
    )
    assert_same(
        resumed.fit(*table),
        ParsimonySearchCV(Ridge(), max_iter=10, random_state=0).fit(*table),
    )
    assert seen[0]["iteration"] == 4


def test_a_checkpoint_of_format_1_still_resumes(tmp_path):
    (tmp_path / "run").write_bytes(
        (Path(__file__).parents[1] / "stored" / "checkpoint-1.npz").read_bytes()
    )
    X, seen = np.arange(120).reshape(40, 3) ** 2 % 17, []
    search = ParsimonySearchCV(
        Ridge(),
        max_iter=6,
        random_state=0,
        checkpoint=tmp_path / "run",
        callbacks=seen.append,
    )
    uninterrupted = ParsimonySearchCV(Ridge(), max_iter=6, random_state=0).fit(
        X, X[:, 0] + np.arange(40) % 3
    )
    assert search.fit(X, X[:, 0] + np.arange(40) % 3).best_score_ == pytest.approx(
        uninterrupted.best_score_
    )
    assert seen[0]["iteration"] == 3


@pytest.mark.parametrize(
    "change",
    [
        {"max_iter": 3},
        {"method": Hyb(gamma=0.1)},
        {"estimator": Ridge(fit_intercept=False)},
        {"cv": 4},
        {"random_state": 1},
        {"param_distributions": {"alpha": [1]}},
        {"X": 2},
        {"y": 2},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_checkpoint_of_another_search_is_rejected_and_kept(table, tmp_path, change):
    search = ParsimonySearchCV(
        Ridge(), max_iter=2, random_state=0, checkpoint=tmp_path / "run"
    ).fit(*table)
    saved = (tmp_path / "run").read_bytes()
    search.set_params(
        **{name: value for name, value in change.items() if name not in "Xy"}
    )
    with pytest.raises(
        ValueError, match=f"other data or settings: .*{next(iter(change))}"
    ):
        search.fit(table[0] * change.get("X", 1), table[1] * change.get("y", 1))
    assert (tmp_path / "run").read_bytes() == saved


def test_a_foreign_or_newer_file_is_rejected(table, tmp_path):
    np.savez(tmp_path / "newer.npz", header='{"format": 99}')
    np.savez(tmp_path / "pickled.npz", header=np.array({}, object))
    (tmp_path / "notes").write_text("mine")
    for name, message in {
        "newer.npz": "newer",
        "pickled.npz": "not a hybjax",
        "notes": "not a hybjax",
    }.items():
        with pytest.raises(ValueError, match=message):
            ParsimonySearchCV(Ridge(), checkpoint=tmp_path / name).fit(*table)


def test_a_time_limit_returns_the_best_so_far(table, make, backend):
    search = make(Ridge(), time_limit=0, backend=backend).fit(*table)
    assert search.stop_reason_ == "time_limit"
    assert search.n_iter_ <= 2
    assert search.score(*table) > 0


def test_ctrl_c_leaves_a_fitted_search_and_a_checkpoint(table, make, tmp_path):
    def interrupt(row):
        if row["iteration"] == 2:
            os.kill(os.getpid(), signal.SIGINT)

    search = make(Ridge(), callbacks=[interrupt], checkpoint=tmp_path / "run")
    with pytest.raises(KeyboardInterrupt):
        search.fit(*table)
    assert search.stop_reason_ == "interrupted"
    assert search.score(*table) > 0
    assert_same(search.fit(*table), make(Ridge()).fit(*table))


class Counting(Ridge):
    """Its 30th fit presses Ctrl-C, or takes an hour by the monitor's clock."""

    n_fits, at_thirty = 0, None

    def fit(self, X, y):
        Counting.n_fits += 1
        if Counting.n_fits == 30:
            Counting.at_thirty()
        return super().fit(X, y)


@pytest.mark.parametrize("reason", ["time_limit", "interrupted"])
def test_a_stop_takes_effect_within_an_iteration(table, make, monkeypatch, reason):
    def take_an_hour():
        clock = SimpleNamespace(monotonic=lambda: time.monotonic() + 3600)
        monkeypatch.setattr(monitor, "time", clock)

    def send_sigint():
        os.kill(os.getpid(), signal.SIGINT)

    timed = reason == "time_limit"
    monkeypatch.setattr(Counting, "n_fits", 0)
    monkeypatch.setattr(Counting, "at_thirty", take_an_hour if timed else send_sigint)
    search = make(Counting(), {"alpha": loguniform(0.01, 1)}, time_limit=600)
    with nullcontext() if timed else pytest.raises(KeyboardInterrupt):
        search.fit(*table)
    assert search.stop_reason_ == reason
    assert search.score(*table) > 0.3
    assert Counting.n_fits <= 30 + 8  # a consensus still tunes and validates one subset
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_long_search_says_so_once(capsys):
    search_monitor = monitor.Monitor(ScoreCache(None))
    for seconds in (30, 600, 900):
        search_monitor.forecast(seconds)
    (line,) = capsys.readouterr().err.splitlines()
    assert "10 minutes" in line
    assert "time_limit" in line


@pytest.mark.parametrize(("fit_seconds", "is_long"), [(0.01, False), (1, True)])
def test_the_forecast_goes_by_the_fits_and_not_by_compilation(
    monkeypatch, capsys, fit_seconds, is_long
):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(monitor, "time", clock)
    search_monitor = monitor.Monitor(ScoreCache(None))
    with search_monitor.track_stage("swarm", 250) as record:
        clock.now += 20
        for _ in range(15):
            clock.now += fit_seconds
            search_monitor.should_stop()
        assert bool(capsys.readouterr().err) == is_long
        record()
    assert not capsys.readouterr().err


def test_verbose_shows_a_progress_bar(table, capsys):
    ParsimonySearchCV(Ridge(), max_iter=3, verbose=1).fit(*table)
    assert "swarm" in capsys.readouterr().err
