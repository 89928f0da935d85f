"""Least-squares class scores as probabilities.

The logits are ``sharpness * score + balance * log(prior)``, where a score is the ridge
fit to a class's indicator, less that class's prior. These two numbers are fitted to
held-out rows by Newton's method. For two classes this is Platt's scaling.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import softmax

ByClass = Float[np.ndarray, "rows classes"]

MAX_STEPS = 50
# Of a logit in one step: far from the optimum, Newton's overshoots.
MAX_LOGIT_CHANGE = 2
TOLERANCE = 1e-3  # on that change
MIN_SHARPNESS = 1e-3  # scores worse than chance are scaled down, never negated


class Calibration(NamedTuple):
    sharpness: float
    balance: float

    def predict_probabilities(self, scores: ByClass, prior: np.ndarray) -> ByClass:
        return softmax(self.sharpness * scores + self.balance * np.log(prior), axis=1)


def _smooth_labels(labels: np.ndarray, n_classes: int, n_repeats: int) -> ByClass:
    """Return Platt's targets: one pseudo-row per class keeps them below 1."""
    counts = np.bincount(labels, minlength=n_classes)[labels, None] / n_repeats
    smoothing = 1 / (counts + 2)
    is_true_class = labels[:, None] == np.arange(n_classes)
    return np.where(is_true_class, 1 - smoothing, smoothing / (n_classes - 1))


def fit_calibration(
    scores: ByClass,
    labels: Int[np.ndarray, " rows"],
    weight: Float[np.ndarray, " rows"],
    prior: Float[np.ndarray, " classes"],
    start: Calibration | None = None,
    n_repeats: int = 1,
) -> Calibration:
    """Fit ``scores`` to ``labels`` by log loss. Rows occur ``n_repeats`` times."""
    expected = _smooth_labels(labels, len(prior), n_repeats)
    terms = np.stack([scores, np.broadcast_to(np.log(prior), scores.shape)])
    no_skill = np.array([0.0, 1.0])
    values = no_skill if start is None else np.array(start)
    # Towards no skill: equal priors leave `balance` free.
    penalty = 1e-3 * weight.mean()
    for _ in range(MAX_STEPS):
        probabilities = softmax(np.tensordot(values, terms, 1), axis=1)
        centred = terms - (terms * probabilities).sum(2, keepdims=True)
        flat = centred.reshape(2, -1)
        gradient = flat @ (weight[:, None] * (probabilities - expected)).ravel()
        hessian = flat * (weight[:, None] * probabilities).ravel() @ flat.T
        step = np.linalg.solve(
            hessian + penalty * np.eye(2), gradient + penalty * (values - no_skill)
        )
        logit_change = np.abs(step @ flat).max()
        values = values - step * MAX_LOGIT_CHANGE / max(logit_change, MAX_LOGIT_CHANGE)
        if logit_change < TOLERANCE:
            break
    return Calibration(max(float(values[0]), MIN_SHARPNESS), float(values[1]))
