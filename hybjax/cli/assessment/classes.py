"""A classifier's confusion matrix, precision, recall and calibration."""

from typing import Any

import numpy as np

from hybjax.cli.assessment.pooling import StoredClassifier

MAX_BINS = 10  # deciles, as is usual
MIN_BIN_ROWS = 20  # an observed fraction then has a standard error of at most 0.11


def _divide_counts(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator > 0, denominator, np.nan)


def _measure_calibration(
    probability: np.ndarray, is_true: np.ndarray, weight: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the mean ``predicted`` and ``observed`` values in bins of equal size."""
    bin_count = np.clip(len(probability) // MIN_BIN_ROWS, 2, MAX_BINS)
    edges = np.quantile(probability, np.arange(1, bin_count) / bin_count)
    bins = np.unique(np.searchsorted(edges, probability), return_inverse=True)[1]
    total = np.bincount(bins, weight)
    return {
        "predicted": np.bincount(bins, weight * probability) / total,
        "observed": np.bincount(bins, weight * is_true) / total,
        "rows": np.bincount(bins),
    }


def measure_classes(
    model: StoredClassifier, y: np.ndarray, weight: np.ndarray | None, positive: Any
) -> dict[str, Any]:
    """Return the ``classes`` entry of a result, for the rows that ``model`` stores.

    The confusion matrix has a row for each true class, and sums ``weight``. Calibration
    is of the label ``positive`` or, if that is None, of the most probable class.
    """
    classes = model.classes_
    weight = np.ones(len(y)) if weight is None else weight
    actual, predicted = (np.searchsorted(classes, each) for each in (y, model.labels))
    confusion = np.zeros((len(classes), len(classes)))
    np.add.at(confusion, (actual, predicted), weight)
    correct, support, output = confusion.diagonal(), confusion.sum(1), confusion.sum(0)
    calibration = None
    if (probabilities := model.probabilities) is not None:
        index = probabilities.argmax(1)
        if positive is not None:
            index = np.full(len(y), classes.tolist().index(positive))
        probability = probabilities[np.arange(len(y)), index]
        calibration = _measure_calibration(probability, actual == index, weight)
    return {
        "labels": classes,
        "confusion": confusion,
        "precision": _divide_counts(correct, output),
        "recall": _divide_counts(correct, support),
        "f1": _divide_counts(2 * correct, output + support),
        "calibration": calibration,
    }
