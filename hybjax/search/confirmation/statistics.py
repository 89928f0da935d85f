"""P-values from held-out rows, which may be dependent within *units* such as groups."""

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse
from scipy.special import betaincc, chdtrc, stdtr

from hybjax.search.confirmation.encoding import whiten

# A residual with less of its column's variance is the error of the normal scores: the
# other columns determine the column.
MIN_RESIDUAL_VARIANCE = 0.01
MIN_BLOCKS = 6  # of a series. With fewer, even a strong effect has no small p-value
MAX_DEGREES = 256  # of one test, whose covariance matrix is then quick to invert
ROUNDING = 1e-8  # of the mean variance of several outputs, which may sum to zero

Units = Int[np.ndarray, " rows"]  # numbered from 0, with no gaps


def _sum_by_unit(values: np.ndarray, units: Units) -> np.ndarray:
    if units.max() + 1 == len(units):
        return values
    rows = np.arange(len(units))
    return sparse.csr_array((np.ones(len(units)), (units, rows))) @ values


def count_series_blocks(series: Float[np.ndarray, "rows outputs"]) -> int:
    """Return into how many nearly independent blocks the centred ``series`` divides.

    That is Lazarus, Lewis, Stock and Watson's (2018) rule for any series, or fewer
    where Andrews's (1991) bandwidth for the observed autocorrelation is longer.
    """
    row_count, total = len(series), np.square(series).sum()
    autocorrelation = (series[1:] * series[:-1]).sum() / total if total else 0
    persistence = 2 * max(autocorrelation, 0) / (1 - autocorrelation**2)
    bandwidth = 1.1447 * (persistence**2 * row_count) ** (1 / 3)
    count = min(0.4 * row_count ** (2 / 3), row_count / max(bandwidth, 1))
    return max(round(count), MIN_BLOCKS)


def count_effective_rows(
    values: Float[np.ndarray, "rows outputs"], units: Units
) -> float:
    """Return how many independent rows would give as precise a mean of ``values``."""
    centred = values - values.mean(0)
    sums = _sum_by_unit(centred, units)
    design_effect = np.square(sums).sum() / max(np.square(centred).sum(), ROUNDING)
    return float(max(len(units) / max(design_effect, 1), len(sums)))


def compute_covariance_p_value(
    column_residual: Float[np.ndarray, "rows components"],
    target_residual: Float[np.ndarray, "rows outputs"],
    weight: np.ndarray,
    units: Units,
    variance_factor: float = 1,
) -> float:
    """Return the p-value of zero covariance between two centred residuals.

    This is the generalised covariance measure. Its bias is the product of the errors of
    the two regressions, so that one good regression suffices. ``variance_factor``
    allows for the degrees of freedom that were fitted to ``target_residual``.
    """
    scale = np.square(target_residual).mean()
    outputs = whiten(target_residual, ROUNDING * scale)
    components = whiten(column_residual.astype(float), MIN_RESIDUAL_VARIANCE)
    components = components[:, : max(MAX_DEGREES // max(outputs.shape[1], 1), 1)]
    products = weight[:, None, None] * components[:, :, None] * outputs[:, None]
    sums = _sum_by_unit(products.reshape(len(units), -1), units)
    unit_count, degrees = sums.shape
    if not 0 < degrees < unit_count:
        return 1.0
    # Hotelling's test of the units' sums allows for any variances.
    total = sums.sum(0) / np.sqrt(variance_factor)
    explained = total @ np.linalg.pinv(sums.T @ sums, hermitian=True) @ total
    fraction = min(explained / unit_count, 1)
    robust = betaincc(degrees / 2, (unit_count - degrees) / 2, fraction)
    # It underestimates one where a rare category and a rare class never meet. The
    # variance of independent residuals does not depend on their having met.
    independent = chdtrc(degrees, total @ total / (weight @ weight))
    return float(max(robust, independent))


def compute_gain_p_value(
    gains: Float[np.ndarray, "rows copies"], units: Units, variance_factor: float
) -> float:
    """Return the one-sided p-value that the first copy's ``gains`` have a mean of zero.

    Under the null hypothesis a row's copies are exchangeable, and they sum to zero. The
    variance of the total is ``variance_factor`` times the sum of the units' variances.
    """
    sums = _sum_by_unit(gains[:, 0], units)
    total, count = sums.sum(), len(sums)
    if count < 2 or not total > 0:
        return 1.0
    observed = np.square(sums - sums.mean()).sum() * count / (count - 1)
    variance = max(observed, np.square(gains[:, 1:]).mean(1).sum())
    return float(stdtr(count - 1, -total / np.sqrt(variance_factor * variance)))
