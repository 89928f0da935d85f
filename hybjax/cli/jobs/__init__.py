"""The command's jobs. Each job's module defines ``run_job(job)``."""

import time
from dataclasses import dataclass, field
from pathlib import Path

from hybjax.cli.options import CommandOptions
from hybjax.cli.terminal import print_warning_once


@dataclass(frozen=True)
class CommandJob:
    """One invocation of a job: its options, output directory and warnings."""

    options: CommandOptions
    output: Path
    explicit_options: set[str]  # the names of the options that the user set
    warnings: list[str]  # those shown so far, for the report
    start_time: float = field(default_factory=time.perf_counter)

    def warn(self, text: str) -> None:
        """Print the warning ``text`` once, and record it for the report."""
        print_warning_once(text, self.warnings)
