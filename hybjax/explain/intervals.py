"""90% intervals, from the spread of a score over folds or over blocks of rows."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy.special import stdtrit

from hybjax.data.splits import Split, compute_repeat_indices

CONFIDENCE_LEVEL = 0.9
# Folds share training rows, so their mean varies more than their spread suggests. On
# simulated tables of 60 to 2,000 rows, ignoring that covered the truth 85 times in 100,
# and Nadeau and Bengio's factor (2.25 for five folds) 95 times. This one gives 90.
VARIANCE_INFLATION = 1.5

Margins = Float[np.ndarray, "*estimates"]


def _compute_t_quantile(degrees_of_freedom: float, confidence: float) -> float:
    return float(stdtrit(degrees_of_freedom, (1 + confidence) / 2))


def compute_fold_margin(
    by_fold: Float[np.ndarray, "*estimates folds"],
    splits: Sequence[Split],
    confidence: float = CONFIDENCE_LEVEL,
) -> Margins:
    """Return the half-width of an interval around the mean of ``by_fold``.

    Repeats in ``splits`` retest rows: they stabilize the variance, but do not reduce
    it.
    """
    n_repeats = compute_repeat_indices(splits).max() + 1
    if len(splits) < 2:
        return np.full(by_fold.shape[:-1], np.nan)
    error = by_fold.std(-1, ddof=1) * np.sqrt(
        VARIANCE_INFLATION * n_repeats / len(splits)
    )
    return _compute_t_quantile(len(splits) - 1, confidence) * error


def compute_jackknife_margin(
    left_out: Float[np.ndarray, "*estimates blocks"],
    confidence: float = CONFIDENCE_LEVEL,
) -> Margins:
    """Return the half-width from ``left_out``, the estimates without each block."""
    n_blocks = left_out.shape[-1]
    if n_blocks < 2:
        return np.full(left_out.shape[:-1], np.nan)
    error = left_out.std(-1) * np.sqrt(n_blocks - 1)
    return _compute_t_quantile(n_blocks - 1, confidence) * error
