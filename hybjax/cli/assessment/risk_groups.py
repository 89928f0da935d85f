"""Kaplan-Meier curves of rows that are grouped by their predicted risk."""

from typing import Any

import numpy as np

GROUP_NAMES = ("low risk", "medium risk", "high risk")  # by thirds of the rows
MAX_STEPS = 100  # of one curve: a step of 1% is about two pixels of its chart


def estimate_survival(
    time: np.ndarray, event: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct values of ``time``, and the Kaplan-Meier estimate at each."""
    distinct, inverse = np.unique(time, return_inverse=True)
    at_risk = np.bincount(inverse, weight)[::-1].cumsum()[::-1]
    return distinct, np.cumprod(1 - np.bincount(inverse, weight * event) / at_risk)


def _describe_group(
    time: np.ndarray, event: np.ndarray, weight: np.ndarray
) -> dict[str, Any]:
    times, survival = estimate_survival(time, event, weight)
    steps = np.floor(MAX_STEPS * survival)
    is_shown = np.diff(steps, prepend=MAX_STEPS) < 0
    is_shown[-1] = True  # the curve ends with the follow-up
    return {
        "rows": len(time),
        "events": int(event.sum()),
        "median": next(iter(times[survival.round(12) <= 0.5]), None),
        "time": times[is_shown],
        "survival": survival[is_shown],
    }


def measure_risk_groups(
    risk: np.ndarray, time: np.ndarray, event: np.ndarray, weight: np.ndarray | None
) -> list[dict[str, Any]]:
    """Return the curve of each third of the rows by ``risk``. All have shape (rows,).

    Rows of equal risk stay in one group, so there may be fewer groups.
    """
    weight = np.ones(len(risk)) if weight is None else weight
    bounds = np.quantile(risk, np.arange(1, len(GROUP_NAMES)) / len(GROUP_NAMES))
    indices = np.unique(np.searchsorted(bounds, risk), return_inverse=True)[1]
    names = {1: ("all rows",), 2: GROUP_NAMES[::2]}.get(indices.max() + 1, GROUP_NAMES)
    masks = (indices == index for index in range(len(names)))
    return [
        {"name": name} | _describe_group(time[mask], event[mask], weight[mask])
        for name, mask in zip(names, masks, strict=True)
    ]
