import json
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hydra._internal.hydra import Hydra

from hybjax.cli.main import main

BASE_ARGUMENTS = (
    "data.path=table.csv",
    "data.target=y",
    "estimator=ridge",
    "evaluation=holdout",
    "output=out",
    "n_jobs=1",
)


def _make_frame():
    """Return the shared ``table``, with its target as a column."""
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.standard_normal((96, 6)), columns=list("abcdef"))
    signal = 3 * X["a"] - 2 * X["b"] + 1.5 * X["c"]
    return X.assign(y=signal + 0.3 * random.standard_normal(96))


@pytest.fixture(autouse=True)
def compose_options_once(monkeypatch):
    """Hydra composes them twice, first only for ``hydra.mode``, which no test sets."""
    monkeypatch.setattr(Hydra, "get_mode", lambda *_, **__: None)


@pytest.fixture
def run_command(monkeypatch, tmp_path, capsys):
    """Run the command in a temporary directory, and return its stdout."""
    monkeypatch.chdir(tmp_path)

    def run_main(*arguments):
        capsys.readouterr()
        main(arguments)
        run_main.printed = capsys.readouterr()
        return run_main.printed.out

    return run_main


@pytest.fixture
def input_table(run_command):
    """Write ``table.csv``, and return its content."""
    frame = _make_frame()
    frame.to_csv("table.csv", index=False)
    return frame


@pytest.fixture
def read_result():
    def reject_constant(constant):
        raise AssertionError(f"{constant} is not JSON")

    def read_json(directory="out"):
        text = Path(directory, "result.json").read_text(encoding="utf-8")
        return json.loads(text, parse_constant=reject_constant)

    return read_json


@pytest.fixture
def run_search(run_command, input_table, read_result):
    """Run a short search of ``table.csv`` into ``out``, and return the result."""

    def run_and_read(*arguments):
        run_command(*BASE_ARGUMENTS, "explain=false", *arguments)
        outputs = [
            each for each in (*BASE_ARGUMENTS, *arguments) if each.startswith("output=")
        ]
        return read_result(outputs[-1].removeprefix("output="))

    return run_and_read


@pytest.fixture(scope="session")
def explained_result(tmp_path_factory):
    """The output directory of one search with explanations. Tests only read it."""
    directory = tmp_path_factory.mktemp("searched")
    frame = _make_frame()
    frame["f"] = frame["a"] + 0.05 * frame["f"]  # a substitute for a
    frame.assign(id=[f"{row:03}" for row in range(96)]).to_csv(
        directory / "table.csv", index=False
    )
    with chdir(directory):
        main([*BASE_ARGUMENTS, "data.keep=id"])
    return directory / "out"


@pytest.fixture(scope="session")
def default_result_directory(tmp_path_factory):
    """The output directory of ``run_search()`` with no arguments."""
    directory = tmp_path_factory.mktemp("default")
    _make_frame().to_csv(directory / "table.csv", index=False)
    with chdir(directory):
        main([*BASE_ARGUMENTS, "explain=false"])
    return directory / "out"


@pytest.fixture
def existing_result(run_command, default_result_directory):
    """Put the files of ``run_search()`` in ``out``, without searching again."""
    shutil.copytree(default_result_directory, "out")


@pytest.fixture(scope="session")
def classifier_result(tmp_path_factory):
    """The output directory of a search by the F1 of "fraud", the first label."""
    directory, frame = tmp_path_factory.mktemp("classes"), _make_frame()
    frame["y"] = np.where(frame["y"] > 0, "fraud", "ok")
    frame.to_csv(directory / "table.csv", index=False)
    options = ("estimator=logistic_regression", "data.positive=fraud", "scoring=f1")
    with chdir(directory):
        main([*BASE_ARGUMENTS, *options])
    return directory / "out"
