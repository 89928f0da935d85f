"""Number formatting for the report."""

import math

_DIGITS = 3  # significant digits: no held-out score is more precise
_FIXED_POINT_RANGE = 1e-7, 1e15  # beyond it, zeros are harder to count than an exponent
_SUFFIXES = {"bn": 1e9, "M": 1e6, "k": 1e3}
_MAX_LOG_RATIO = 700  # the exponential of a little more overflows
_MIN_PROBABILITY = 0.001  # further in the tail, a test's approximations fail
_MINUS = "\N{MINUS SIGN}"


def format_number(
    value: float | None, reference: float | None = None, *, signed: bool = False
) -> str:
    """Format ``value`` as 397,130, 55.7 or 0.0312, and None as a dash.

    ``reference`` sets the number of decimals, so that values can be compared.
    ``signed`` adds a plus sign to a positive value.
    """
    if value is None:
        return "\N{EN DASH}"
    magnitude = float(f"{abs(reference or float(value)):.{_DIGITS}g}")
    if magnitude == 0:
        return "0"
    style = f".{_DIGITS}g"
    if _FIXED_POINT_RANGE[0] <= magnitude < _FIXED_POINT_RANGE[1]:
        style = f",.{max(_DIGITS - 1 - math.floor(math.log10(magnitude)), 0)}f"
    return format(float(value), f"{'+' * signed}z{style}").replace("-", _MINUS)


def format_metric(value: float | None, name: str) -> str:
    """Format ``value`` of the metric ``name``. R², often near 0, gets 3 decimals."""
    if name != "R²" or value is None or abs(value) >= 1:
        return format_number(value)
    return format_number(value, reference=0.1)


def format_exact(value: float) -> str:
    """Format ``value``, a count or a cost, with all of its digits."""
    return f"{value:,.12g}"


def format_tick(value: float) -> str:
    """Format ``value`` as 1.5M or 0.25. Four digits get no suffix, as in a year."""
    for suffix, unit in _SUFFIXES.items():
        if abs(value) >= max(unit, 1e4):
            return format_tick(value / unit) + suffix
    return f"{value:.6g}".replace("-", _MINUS)


def format_percent(fraction: float, *, signed: bool = False) -> str:
    """Format ``fraction`` as a percentage, with a plus sign if ``signed``."""
    magnitude = abs(100 * fraction)
    text = f"{magnitude:.1f}%" if magnitude < 10 else f"{magnitude:,.0f}%"
    if text == "0.0%":
        return text
    return (_MINUS if fraction < 0 else "+" * signed) + text


def format_ratio(log_ratio: float) -> str:
    """Format the exponential of ``log_ratio``, with the digits that tell it from 1."""
    ratio = math.exp(min(log_ratio, _MAX_LOG_RATIO))
    is_near_one = 0 < abs(ratio - 1) < 0.1
    return format_number(ratio, max(abs(ratio - 1), 1e-7) * 10 if is_near_one else None)


def format_probability(value: float | None) -> str:
    """Format a p-value or a q-value, with three decimals."""
    is_tiny = value is not None and value < _MIN_PROBABILITY
    return f"<{_MIN_PROBABILITY}" if is_tiny else format_number(value, reference=0.1)


def format_count(count: int, noun: str) -> str:
    """Return ``count`` followed by ``noun``, in the plural unless it is 1."""
    return f"{count:,} {noun}{'s' * (count != 1)}"
