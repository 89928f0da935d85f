"""An output directory holds the complete old result or the complete new one."""

import errno
import itertools
import os
import subprocess
import sys
from pathlib import Path

import pytest

from hybjax.cli.io.output_directory import (
    get_current_path,
    lock_directory,
    replace_files,
)
from hybjax.cli.jobs import saving

NAMES = ("a", "b", "c")


def read_files(directory):
    return {path.name: path.read_bytes() for path in Path(directory).iterdir()}


def write_files(directory, text):
    with lock_directory(directory), replace_files(directory) as new:
        for name in NAMES:
            (new / name).write_text(text)


class Killed(BaseException):
    """Simulates a kill: every later file system call fails, so no cleanup runs."""


@pytest.mark.parametrize("has_links", [True, False])
def test_a_kill_at_any_step_leaves_all_old_files_or_all_new(
    tmp_path, monkeypatch, has_links
):
    def reject_symlink(*_, **__):
        raise OSError(errno.EPERM, "no links here")

    def limit_calls(function, steps):
        def call_or_kill(*arguments, **options):
            if next(steps, None) is None:
                raise Killed
            return function(*arguments, **options)

        return call_or_kill

    if not has_links:
        monkeypatch.setattr(os, "symlink", reject_symlink)
    outcomes = []
    for step_count in itertools.count():
        directory, steps = tmp_path / str(step_count), iter(range(step_count))
        write_files(directory, "old")
        (directory / "mine").write_text("mine")
        with monkeypatch.context() as patch:
            for name in ("rename", "replace", "link", "symlink", "unlink", "rmdir"):
                patch.setattr(os, name, limit_calls(getattr(os, name), steps))
            try:
                write_files(directory, "new")
                break
            except Killed:
                pass
        (outcome,) = {get_current_path(directory, name).read_bytes() for name in NAMES}
        if has_links:  # then other programs see the same
            assert {(directory / name).read_bytes() for name in NAMES} == {outcome}
        with lock_directory(directory):
            pass
        assert read_files(directory) == dict.fromkeys(NAMES, outcome) | {
            "mine": b"mine"
        }
        outcomes.append(outcome)
    assert set(outcomes) == {b"old", b"new"}


def test_an_earlier_result_is_kept_unless_overwriting_is_requested(
    run_search, read_result, existing_result
):
    with pytest.raises(SystemExit, match="overwrite=true"):
        run_search("seed=1")
    assert read_result()["seed"] == 0
    assert run_search("seed=1", "overwrite=true")["seed"] == 1


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError(errno.ENOSPC, "full")])
def test_an_error_while_overwriting_keeps_the_old_result(
    run_search, existing_result, monkeypatch, error
):
    def raise_error(*_):
        raise error

    before = read_files("out")
    monkeypatch.setattr(saving, "write_csv", raise_error)
    with pytest.raises(SystemExit):
        run_search("max_features=1", "overwrite=true", "checkpoint=false")
    assert read_files("out") == before


@pytest.mark.parametrize("invalid_option", ["scoring=nope", "space={alpha:[-1]}"])
def test_nothing_is_removed_until_the_new_run_is_valid(run_search, invalid_option):
    assert run_search("time_limit=0")["stop_reason"] == "time_limit"
    before = read_files("out")
    assert "checkpoint.npz" in before
    with pytest.raises(SystemExit, match="error"):
        run_search("overwrite=true", invalid_option)
    assert read_files("out") == before


def test_a_second_command_on_one_directory_is_rejected(run_search, monkeypatch):
    def write_page(*_):
        source = (
            "import pathlib, hybjax.cli.io.output_directory as module\n"
            "with module.lock_directory(pathlib.Path('out')): pass"
        )
        command = [sys.executable, "-c", source]
        return subprocess.run(command, capture_output=True, text=True).stderr

    with lock_directory(Path("out")), pytest.raises(SystemExit, match="Another hybjax"):
        run_search()
    monkeypatch.setattr(saving, "render_html", write_page)
    assert run_search("checkpoint=false")["target"] == "y"
    assert "Another hybjax command is writing" in Path("out/report.html").read_text()


def test_the_data_is_never_overwritten(run_search, input_table):
    input_table.to_csv("history.csv", index=False)
    with pytest.raises(SystemExit, match="is the data"):
        run_search("data.path=history.csv", "output=.", "overwrite=true")
