"""Paper 2's synthetic fitness: how well a mask matches the relevant features."""

from typing import Any

Numbers = Any  # in NumPy, pandas or JAX


def compute_fbeta(
    true_positives: Numbers, n_selected: Numbers, n_relevant: Numbers, beta: Numbers
) -> Numbers:
    """Return equation 2 from counts, so that it is defined with no true positives."""
    return (1 + beta**2) * true_positives / (beta**2 * n_relevant + n_selected)
