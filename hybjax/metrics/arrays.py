"""Array helpers with which one formula runs on both NumPy and JAX arrays."""

from typing import Any

import numpy as np

Array = Any  # NumPy's or JAX's
Rows = Array  # of shape (rows,); values of several targets are (targets, rows)


def get_namespace(*arrays: Array) -> Any:
    """Return ``jax.numpy`` if any of ``arrays`` is a JAX array, or else NumPy."""
    for array in arrays:
        if not isinstance(array, np.ndarray | np.generic):
            return array.__array_namespace__()
    return np


def compute_mean(values: Array, weight: Array) -> Array:
    """Return the mean over the last axis. Values of ``weight`` zero may be NaN."""
    weighted = get_namespace(values, weight).where(weight > 0, values * weight, 0)
    return weighted.sum(-1) / weight.sum()
