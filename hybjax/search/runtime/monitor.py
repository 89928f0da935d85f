"""The history, progress bar, checkpoint saves and stop conditions of a search."""

import math
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from tqdm.auto import tqdm

from hybjax.checkpoint import ScoreCache

Callback = Callable[[dict[str, Any]], bool | None]

MIN_FORECAST_SECONDS = 60  # a longer search prints a forecast
RATE_WINDOW = 5  # iterations from which the rate is estimated
MAX_COMPILE_SECONDS = 8  # of the first iterations, that may be compilation


@dataclass
class _StageTimer:
    """The iteration rate of a stage, from its first result: after compilation."""

    remaining_count: int  # iterations
    later_work: float  # of an iteration to come, over that of those so far
    timestamps: list[float] = field(default_factory=list)

    def advance(self) -> None:
        self.remaining_count -= 1
        self.timestamps.append(time.monotonic())

    def estimate_seconds_left(self) -> float:
        """Return the time of all remaining iterations, or 0 with too few timings.

        Any iteration may include compilation, so the fastest recent one is used.
        """
        now = time.monotonic()
        timestamps = self.timestamps = self.timestamps or [now]
        if len(timestamps) <= RATE_WINDOW and now - timestamps[0] < MAX_COMPILE_SECONDS:
            return 0.0
        recent = (
            timestamps[-RATE_WINDOW - 1 :]
            if len(timestamps) > 1
            else [timestamps[0], now]
        )
        min_seconds = min(end - start for start, end in pairwise(recent))
        return min_seconds * self.remaining_count * self.later_work


class Monitor:
    """Records iterations, saves ``cache`` and decides when a search must stop.

    ``time_limit`` is in seconds. Each of ``callbacks`` receives every new row of the
    history, and returns True to stop. ``verbose`` shows a progress bar.
    """

    def __init__(
        self,
        cache: ScoreCache,
        time_limit: float | None = None,
        callbacks: Sequence[Callback] | Callback | None = None,
        verbose: int = 0,
    ) -> None:
        self.history: list[dict[str, Any]] = []
        self.stop_reason: str | None = None  # set when the search has to end early
        self.advice = "Set time_limit to stop it sooner, with the best so far."
        self.cache, self._verbose = cache, verbose
        self._callbacks = [callbacks] if callable(callbacks) else callbacks or []
        self._start_time = time.monotonic()
        self._time_limit = math.inf if time_limit is None else time_limit
        self._timer: _StageTimer | None = None
        self._has_forecast = False

    @property
    def is_replaying(self) -> bool:
        """Whether the next iteration is in the checkpoint."""
        return len(self.history) < self.cache.replay_count

    @property
    def is_out_of_time(self) -> bool:
        return not self.is_replaying and self.should_stop()

    def show_progress(self) -> None:
        """Show a progress bar with an estimate, in a terminal or a notebook."""
        self._verbose = (
            self._verbose or sys.stderr.isatty() or "ipykernel" in sys.modules
        )

    def should_stop(self) -> bool:
        """Return True if no more fits may start. Cached scores are still read."""
        if self._timer is not None:
            self.forecast(self._timer.estimate_seconds_left())
        is_expired = time.monotonic() - self._start_time >= self._time_limit
        if is_expired and self.stop_reason is None:
            self.stop_reason = "time_limit"
        return self.stop_reason is not None

    def forecast(self, seconds_left: float) -> None:
        """Print one forecast if ``seconds_left`` is long, whatever ``verbose`` is."""
        seconds = min(seconds_left, self._time_limit)
        if seconds > MIN_FORECAST_SECONDS and not self._has_forecast:
            self._has_forecast = True
            message = f"this search may take {_format_duration(seconds)}. {self.advice}"
            tqdm.write(f"hybjax: {message}", file=sys.stderr)

    @contextmanager
    def stop_on_interrupt(self) -> Iterator[None]:
        """Make a first Ctrl-C stop the search, and a second raise its exception."""

        def handle_interrupt(*_: Any) -> None:
            if self._timer is None or self.stop_reason == "interrupted":
                raise KeyboardInterrupt
            self.stop_reason = "interrupted"

        is_main = threading.current_thread() is threading.main_thread()
        if not is_main or signal.getsignal(signal.SIGINT) != signal.default_int_handler:
            yield
            return
        signal.signal(signal.SIGINT, handle_interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)

    @contextmanager
    def track_stage(
        self, name: str, total: int, later_work: float = 1
    ) -> Iterator[Callable[..., bool]]:
        """Track a loop, called ``name``, of at most ``total`` iterations.

        The context yields a function that records one, and returns True to continue.
        ``later_work`` is the expected cost of a later iteration, relative to the first.
        """
        timer = self._timer = _StageTimer(total, later_work)
        progress_bar = tqdm(
            total=total, desc=name, disable=not self._verbose, leave=False
        )

        def record(**row: Any) -> bool:
            was_replayed = self.is_replaying
            self.history.append({"iteration": len(self.history), "stage": name, **row})
            timer.advance()
            if self._verbose:
                postfix = {"score": row["best_score"], "features": row["n_features"]}
                progress_bar.set_postfix(postfix, refresh=False)
                progress_bar.update()
            if not was_replayed:
                self._between_iterations()
            return self.stop_reason is None

        try:
            yield record
        except KeyboardInterrupt:  # from a worker process, or pressed again
            if not self.history:
                raise
            self.stop_reason = "interrupted"
        finally:
            progress_bar.close()
            timer.remaining_count = 0
            self.cache.save(len(self.history))

    def _between_iterations(self) -> None:
        self.cache.save(len(self.history), only_if_due=True)
        requests = [callback(dict(self.history[-1])) for callback in self._callbacks]
        if self.stop_reason is None and any(requests):
            self.stop_reason = "callback"
        self.should_stop()


def _format_duration(seconds: float) -> str:
    minutes = math.ceil(seconds / 60)
    return f"{minutes} minutes" if minutes < 120 else f"{round(minutes / 60)} hours"
