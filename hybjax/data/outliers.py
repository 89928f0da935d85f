"""Outliers: the few values that lie far beyond all the others, such as 999 or 1e9.

They are detected by the empty interval that separates them from the other values, not
by their distance from the centre, so a heavy tail has none. An outlier may be an error
or a real value. It is never removed: it is named, and its leverage is bounded.
"""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from hybjax.data.names import TableWarning, format_truncated_list

# The empty interval, in widths of the inlier range: 20 deviations of normal data.
OUTLIER_DISTANCE = 3
# More values than these on one side are a separate population.
MAX_OUTLIER_COUNT, MAX_OUTLIER_FRACTION = 3, 0.02
# Each outlier requires this many values that differ from the median, so that the rare
# value of a binary column is not an outlier.
INLIERS_PER_OUTLIER = 10


def _find_last_inlier(ascending: np.ndarray, max_count: int) -> float:
    """Return the value below the first wide interval among the last ``max_count``."""
    tail = ascending[-max_count - 1 :]
    widths = tail[:-1] - ascending[max_count]
    is_wide = (np.diff(tail) > OUTLIER_DISTANCE * widths) & (widths > 0)
    return float(tail[is_wide.argmax()] if is_wide.any() else tail[-1])


def find_inlier_range(values: Float[np.ndarray, " rows"]) -> tuple[float, float]:
    """Return the minimum and the maximum of the ``values`` that are not outliers."""
    ascending = np.sort(values[~np.isnan(values)]).astype(float)
    varied_count = int((ascending != ascending[len(ascending) // 2]).sum())
    max_count = max(MAX_OUTLIER_COUNT, int(MAX_OUTLIER_FRACTION * len(ascending)))
    max_count = min(max_count, varied_count // INLIERS_PER_OUTLIER)
    low = -_find_last_inlier(-ascending[::-1], max_count)
    return low, _find_last_inlier(ascending, max_count)


def find_outlier_rows(y: np.ndarray) -> Bool[np.ndarray, " rows"]:
    """Return a mask of the rows with an outlier in any column of ``y``."""
    targets = y.reshape(len(y), -1)
    low, high = np.transpose([find_inlier_range(target) for target in targets.T])
    return ((targets < low) | (targets > high)).any(1)


def has_extreme_target(row_indices: np.ndarray, y: np.ndarray) -> bool:
    """Return True if ``y[row_indices]`` is outside the range of the other rows."""
    others = np.delete(y, row_indices, axis=0)
    is_outside = (y[row_indices] < others.min(0)) | (y[row_indices] > others.max(0))
    return bool(is_outside.all(0).any())


def may_have_outliers(
    quartiles: Float[np.ndarray, "2 columns"], low: np.ndarray, high: np.ndarray
) -> Bool[np.ndarray, " columns"]:
    """Return False for the columns whose extremes are close to their quartiles.

    ``low`` and ``high`` are each column's minimum and maximum, of shape (columns,).
    """
    finite = np.isfinite(low) & np.isfinite(high)
    lower, upper = np.where(finite, quartiles, 0)
    distance = np.maximum(high - upper, lower - low)
    return finite & (low < high) & ~(distance <= OUTLIER_DISTANCE * (upper - lower))


def _describe_outliers(subject: str, value: Any, row_indices: np.ndarray) -> str:
    shown = f"{value:g}" if isinstance(value, float | np.floating) else str(value)
    more = f" (and {len(row_indices) - 1} more)" if len(row_indices) > 1 else ""
    return f"{subject} has {shown} in row {row_indices[0]}{more}"


def warn_of_outliers(
    X: Any,
    names: np.ndarray,
    outlier_rows: Mapping[int, np.ndarray],
    y: np.ndarray | None,
    kept: np.ndarray | None = None,
) -> None:
    """Warn of outliers in ``X`` and ``y``, the rows ``kept`` of the user's table.

    ``outlier_rows`` has the row indices of each column's outliers, by column index.
    """
    original = np.arange(X.shape[0]) if kept is None else np.flatnonzero(kept)
    reports = []
    for target in () if y is None else y.reshape(len(y), -1).T:
        rows = np.flatnonzero(find_outlier_rows(target))
        if len(rows):
            value = target[rows[0]]
            reports.append(_describe_outliers("the target y", value, original[rows]))
    for index, rows in sorted(outlier_rows.items()):
        value = getattr(X, "iat", X)[rows[0], index]
        subject = f"column {names[index]!r}"
        reports.append(_describe_outliers(subject, value, original[rows]))
    if reports:
        listed = format_truncated_list(reports, "; ")
        warnings.warn(
            f"Outliers, far beyond all other values: {listed}. Rows "
            "count from 0. These rows stay in the fit and in the score. If the values "
            "are errors or codes for missing values, correct them and fit again.",
            TableWarning,
            stacklevel=3,
        )
