"""Locking an output directory, and replacing several of its files atomically.

Users keep their own files there, so the directory itself cannot be swapped. The new
files are written to ``.hybjax-swap/new``. Each name then temporarily becomes a symbolic
link through ``.hybjax-swap/current``, which points to the old files and is switched to
the new ones by one rename. Finally, the files replace the links. If the process is
killed at any step, a reader sees either all old files or all new ones.
"""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

_LOCK, _SWAP = ".hybjax-lock", ".hybjax-swap"


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create and lock ``directory``. Remove it on exit if it is new and empty."""
    created = [path for path in (directory, *directory.parents) if not path.exists()]
    if directory.is_file():
        raise ValueError(f"output must be a directory, and {directory} is a file.")
    directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory / _LOCK)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise ValueError(
            f"Another hybjax command is writing to {directory}. Wait for it to end, or "
            "set another output."
        ) from None
    try:
        _commit_current_files(directory)
        yield
    finally:
        with suppress(OSError):  # Windows removes the file on release
            (directory / _LOCK).unlink()
        lock.release()
        with suppress(OSError):
            for path in created:
                path.rmdir()


def get_current_path(directory: Path, name: str) -> Path:
    """Return the committed file ``name`` in ``directory``, even after a crash.

    Without symbolic links, an interrupted replacement leaves it in the swap directory.
    """
    pending = directory / _SWAP / "current" / name
    return pending if pending.exists() else directory / name


def _commit_current_files(directory: Path) -> None:
    """Move the current files, old or new, into ``directory``, and clean up."""
    swap = directory / _SWAP
    if not swap.exists():
        return
    for path in sorted((swap / "current").glob("*")):
        path.replace(directory / path.name)
    for path in directory.iterdir():
        if path.is_symlink() and path.readlink().parts[:1] == (_SWAP,):
            path.unlink()
    shutil.rmtree(swap)


def _replace_with_symlink(path: Path, target: Path, swap: Path) -> None:
    (swap / "link").symlink_to(target)
    (swap / "link").replace(path)


def _link_old_files(directory: Path, names: Sequence[str]) -> None:
    swap = directory / _SWAP
    (swap / "old").mkdir()
    for name in names:
        if (directory / name).exists():
            os.link((directory / name).resolve(), swap / "old" / name)
    _replace_with_symlink(swap / "current", Path("old"), swap)
    for name in names:
        _replace_with_symlink(directory / name, Path(_SWAP, "current", name), swap)


@contextmanager
def replace_files(directory: Path) -> Iterator[Path]:
    """Yield a staging directory, whose files replace those in ``directory`` on exit.

    The caller must hold the lock of ``directory``.
    """
    swap = directory / _SWAP
    new = swap / "new"
    new.mkdir(parents=True)
    try:
        yield new
        try:
            _link_old_files(directory, sorted(path.name for path in new.iterdir()))
        except OSError:
            if (swap / "current").exists():
                raise
            # This file system has no links. Readers use ``get_current_path``.
            new.rename(swap / "current")
        else:
            _replace_with_symlink(swap / "current", Path("new"), swap)
    finally:
        _commit_current_files(directory)
