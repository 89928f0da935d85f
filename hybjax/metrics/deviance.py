"""The Tweedie deviance, whose ``power`` is 1 for Poisson and 2 for gamma."""

import numpy as np

from hybjax.metrics.arrays import Rows, compute_mean, get_namespace

DEFAULT_POWER = 1.5  # midway between the two, and LightGBM's default


def is_in_domain(y: Rows, power: float) -> Rows:
    """Return a mask of the values that the distribution of this ``power`` has."""
    return y > 0 if power >= 2 else (y >= 0) | (power == 0)


def compute_row_deviances(y: Rows, mean: Rows, power: float) -> Rows:
    """Return the deviance of each row, or NaN where it is undefined."""
    xp = get_namespace(y, mean)
    if power == 0:
        return (y - mean) ** 2
    if power == 1:
        half = y * xp.log(xp.where(y > 0, y, mean) / mean) - y + mean
    elif power == 2:
        half = xp.log(mean / y) + y / mean - 1
    else:
        first, second = 1 - power, 2 - power
        half = y**second / (first * second) - y * mean**first / first
        half += mean**second / second
    return xp.where(is_in_domain(y, power) & (mean > 0), 2 * half, np.nan)


def compute_mean_deviance(
    y: Rows, mean: Rows, weight: Rows, power: float = DEFAULT_POWER
) -> Rows:
    """Return the weighted mean deviance. All three arrays have shape (rows,)."""
    return compute_mean(compute_row_deviances(y, mean, power), weight)


def differentiate_deviance(y: Rows, mean: Rows, power: float) -> tuple[Rows, Rows]:
    """Return the gradient and the curvature of half the deviance in ``log(mean)``.

    The deviance is convex for a ``power`` from 1 to 2. For others the curvature is its
    expectation, which is positive.
    """
    factor = mean ** (1 - power)
    blend = (2 - power) * mean + (power - 1) * y if 1 <= power <= 2 else mean
    return factor * (mean - y), factor * blend
