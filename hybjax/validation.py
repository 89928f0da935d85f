"""The one range check of numeric parameters."""

import math
from numbers import Integral, Real
from typing import Any, Literal

from sklearn.utils import check_scalar

Closed = Literal["left", "right", "both", "neither"]


def check_number(
    name: str,
    value: Any,
    low: float,
    high: float = math.inf,
    *,
    integer: bool = False,
    closed: Closed = "left",
) -> None:
    """Raise a ``ValueError`` that names ``name`` unless ``value`` is in the interval.

    ``closed`` says which of ``low`` and ``high`` are allowed. NaN is in no interval.
    """
    try:
        check_scalar(
            value,
            name,
            Integral if integer else Real,
            min_val=low,
            max_val=high,
            include_boundaries=closed,
        )
        is_valid = not math.isnan(value)
    except (TypeError, ValueError):
        is_valid = False
    if not is_valid:
        start = "[" if closed in ("left", "both") else "("
        end = "]" if closed in ("right", "both") else ")"
        expected = f"a number in {start}{low:g}, {high:g}{end}"
        if integer and high == math.inf:
            expected = f"a whole number of at least {low:g}"
        raise ValueError(f"{name} must be {expected}, not {value!r}.")
