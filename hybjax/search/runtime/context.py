"""The resources and the mutable state of one call of ``fit``."""

from dataclasses import dataclass, field

from hybjax.checkpoint import ScoreCache
from hybjax.evaluation.dispatch import report_failures
from hybjax.evaluation.executors import Executor
from hybjax.families import Resources
from hybjax.search.runtime.monitor import Monitor


@dataclass
class FailureLog:
    """How many of one family's candidates were scored, repeats included, and failed."""

    scored_count: int = 0
    failed_count: int = 0
    error: str | None = None  # the first cause


@dataclass(frozen=True)
class SearchContext:
    """Where candidates are fitted, and what records their scores and failures."""

    monitor: Monitor
    resources: Resources
    failures: dict[str | None, FailureLog] = field(default_factory=dict)  # by family

    @property
    def cache(self) -> ScoreCache:
        return self.monitor.cache

    @property
    def executor(self) -> Executor:
        return self.resources.executor

    def report_failures(self, *, fatal: bool = False) -> None:
        """Warn of failed candidates. Raise if all failed, or if ``fatal``."""
        logs = self.failures.values()
        failed_count = sum(log.failed_count for log in logs)
        scored_count = failed_count if fatal else sum(log.scored_count for log in logs)
        if fatal or failed_count:
            error = next((log.error for log in logs if log.error), None)
            report_failures(failed_count, scored_count, error)
