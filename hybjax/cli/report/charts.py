"""The axes of the page's charts, in percent of a chart's width or height.

The browser draws the charts, so they fit any screen and their labels stay text.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pandas as pd

from hybjax.cli.report.formatting import format_tick

_MAX_TICKS = 5  # their labels fit side by side on a phone
_MARGIN = 0.04  # of the range, on each side, so that no marker touches the frame
_LOG_SCALE_RATIO = 30  # from this ratio on, a linear scale compresses the small values
_ZERO_OFFSET = 4  # a log axis draws 0 this factor below the smallest positive size


def _compute_tick_values(low: float, high: float) -> list[float]:
    """Return multiples of 1, 2 or 5 times a power of ten in [``low``, ``high``]."""
    min_step = (high - low) / _MAX_TICKS
    power = 10.0 ** math.floor(math.log10(min_step))
    step = next(
        power * factor for factor in (1, 2, 5, 10) if power * factor >= min_step
    )
    multiples = range(math.ceil(low / step), math.floor(high / step) + 1)
    return [step * multiple for multiple in multiples]


@dataclass(frozen=True)
class Axis:
    """A linear axis from ``low`` to ``high``."""

    low: float
    high: float

    @classmethod
    def from_values(cls, values: Iterable[float | None]) -> "Axis":
        """Return an axis that covers ``values`` with a margin. None is ignored."""
        positions = [
            cls._transform_value(value) for value in values if value is not None
        ] or [0]
        low, high = min(positions), max(positions)
        is_flat = math.isclose(low, high)
        margin = _MARGIN * ((abs(high) or 1) if is_flat else high - low)
        return cls(low - margin, high + margin)

    @staticmethod
    def _transform_value(value: float) -> float:
        return value

    def _scale_to_percent(self, position: float) -> float:
        return round(100 * (position - self.low) / (self.high - self.low), 2)

    def locate_value(self, value: float) -> float:
        """Return the coordinate of ``value``, in percent of the axis's length."""
        return self._scale_to_percent(self._transform_value(value))

    def compute_ticks(self) -> list[tuple[float, str]]:
        """Return the coordinate and the label of each tick."""
        return [
            (self.locate_value(v), format_tick(v))
            for v in _compute_tick_values(self.low, self.high)
        ]


class CountAxis(Axis):
    """A linear axis with ticks only at integers."""

    def compute_ticks(self) -> list[tuple[float, str]]:
        return [(x, label) for x, label in super().compute_ticks() if "." not in label]


@dataclass(frozen=True)
class LogAxis(Axis):
    """An axis whose ``low`` and ``high`` are base-10 logarithms."""

    zero: float | None = None  # the value at whose position 0 is drawn, if it occurs

    @staticmethod
    def _transform_value(value: float) -> float:
        return math.log10(value)

    def locate_value(self, value: float) -> float:
        return super().locate_value(value or self.zero or value)

    def compute_ticks(self) -> list[tuple[float, str]]:
        powers = range(math.floor(self.low), math.ceil(self.high))
        values = [factor * 10.0**power for power in powers for factor in (1, 3)]
        values = [v for v in values if v >= (self.zero or 0) * _ZERO_OFFSET]
        values = [v for v in values if 0 <= self.locate_value(v) <= 100]
        values = values[:: math.ceil(len(values) / _MAX_TICKS)]
        return [
            (self.locate_value(v), format_tick(v))
            for v in [0.0] * bool(self.zero) + values
        ]


class DateAxis(Axis):
    """An axis whose ``low`` and ``high`` are POSIX timestamps."""

    @staticmethod
    def _transform_value(value: float | str) -> float:
        return pd.Timestamp(value).timestamp()

    def compute_ticks(self) -> list[tuple[float, str]]:
        seconds = [
            self.low + fraction * (self.high - self.low) for fraction in (0.2, 0.8)
        ]
        days = pd.to_datetime(seconds, unit="s").strftime("%Y-%m-%d")
        return list(zip(map(self._scale_to_percent, seconds), days, strict=True))


def make_size_axis(sizes: Sequence[float]) -> Axis:
    """Return an axis for ``sizes``, which are feature counts or costs."""
    min_positive = min((size for size in sizes if size > 0), default=math.inf)
    if max(sizes) > _LOG_SCALE_RATIO * min_positive:
        if min(sizes) > 0:
            return LogAxis.from_values(sizes)
        zero = min_positive / _ZERO_OFFSET
        axis = LogAxis.from_values([zero, max(sizes)])
        return LogAxis(axis.low, axis.high, zero)
    return (CountAxis if all(size % 1 == 0 for size in sizes) else Axis).from_values(
        sizes
    )
