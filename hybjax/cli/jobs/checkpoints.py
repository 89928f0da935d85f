"""The checkpoints of a search job. A nested evaluation has one for each search."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from hybjax.checkpoint import ScoreCache
from hybjax.cli.io.result import (
    CHECKPOINT,
    FILES,
    RESULT,
    UNFINISHED,
    check_overwrite,
    read_result,
)
from hybjax.cli.jobs import CommandJob
from hybjax.cli.terminal import print_notice

_FIRST_PERIOD_FORMAT = 3  # earlier checkpoints' folds could divide a period


class Checkpoints:
    """The checkpoint files in the output directory of ``job``."""

    def __init__(self, job: CommandJob) -> None:
        self._job, self._is_resuming = job, False
        self._first = job.output / CHECKPOINT
        self._backup = job.output / f".{CHECKPOINT}.old"

    def get_path(self, search_index: int) -> Path | None:
        """Return the checkpoint of a search, where 0 is the hold-out split's."""
        if not self._job.options.checkpoint:
            return None
        suffix = f"-{search_index}" if search_index else ""
        return self._first.with_stem(self._first.stem + suffix)

    def _remove_later_files(self) -> None:
        for path in self._job.output.glob(f"{self._first.stem}-*{self._first.suffix}"):
            if path.stem.partition("-")[2].isdigit():
                path.unlink()

    def discard_previous(self) -> None:
        """Remove the checkpoints of an earlier command, unless this one resumes it."""
        if not self._is_resuming:
            self._remove_later_files()
            self._backup.unlink(missing_ok=True)

    def discard_row_folds(self) -> None:
        """Remove a checkpoint whose folds did not keep equal times together."""
        if ScoreCache(self._first).header["format"] < _FIRST_PERIOD_FORMAT:
            self._first.unlink()
            self._job.warn(
                f"The checkpoint {self._first} is of a release whose folds divided "
                "rows with equal data.time. The search starts again."
            )

    def remove_all(self) -> None:
        """Remove the checkpoints of a finished job."""
        self._remove_later_files()
        self._first.unlink(missing_ok=True)

    def _resolve_backup(self) -> None:
        """Restore the backup, unless a new checkpoint has replaced it."""
        if self._backup.exists() and self._first.exists():
            self.discard_previous()
        elif self._backup.exists():
            self._backup.replace(self._first)

    def _can_resume(self) -> bool:
        options, directory = self._job.options, self._job.output
        if options.overwrite or not options.checkpoint or not self._first.exists():
            return False
        has_result = (directory / RESULT).exists()
        return not has_result or read_result(directory)["stop_reason"] in UNFINISHED

    @contextmanager
    def manage_files(self) -> Iterator[Self]:
        """Resume or start afresh. A user error restores the files' previous state.

        Unless the job resumes, an existing checkpoint is kept as a backup until a new
        one is written.
        """
        output = self._job.output
        self._resolve_backup()  # after a kill
        self._is_resuming = self._can_resume()
        if self._is_resuming:
            print_notice(
                f"resuming the search in {output} (overwrite=true starts afresh)"
            )
        else:
            check_overwrite(output, (*FILES, CHECKPOINT), self._job.options)
            if self._first.exists():
                self._first.replace(self._backup)
        try:
            yield self
        except (ValueError, MemoryError):
            if not self._is_resuming:
                self._first.unlink(missing_ok=True)
                if not self._backup.exists():
                    self._remove_later_files()
            raise
        else:
            if self._backup.exists():
                self.discard_previous()
        finally:
            self._resolve_backup()
