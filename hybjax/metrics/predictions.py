"""Scoring of precomputed predictions, and probes of a scorer's properties."""

import math
from typing import Any

import numpy as np
import sklearn
from sklearn.metrics import check_scoring

from hybjax.metrics.formulas import METRICS
from hybjax.metrics.names import DevianceScorer, get_best_value, get_scorer_name
from hybjax.metrics.outputs import (
    PROBE_TARGET,
    Classes,
    FixedClassifier,
    get_output_type,
)
from hybjax.warning_filters import suppress_warnings


def score_predictions(
    scoring: Any,
    predicted: np.ndarray,
    y: np.ndarray,
    classes: Classes,
    weight: np.ndarray | None = None,
    X: Any = None,
) -> float:
    """Score ``predicted``: values shaped like ``y``, or (rows, classes) probabilities.

    ``weight`` has shape (rows,). Only a custom scorer receives ``X``.
    """
    predicted, outputs = np.asarray(predicted, float), get_output_type(classes)
    metric = outputs.find_metric(scoring)
    if metric is not None:
        response = outputs.convert_predictions(predicted, metric.response)
        weight = np.ones(len(y)) if weight is None else weight
        return metric.score_rows(outputs.encode_target(y), response, weight)
    if np.isnan(predicted).any():
        return np.nan
    return call_scorer(scoring, outputs.make_fixed_model(predicted, y), X, y, weight)


def call_scorer(
    scoring: Any, model: Any, X: Any, y: np.ndarray, weight: np.ndarray | None
) -> float:
    """Score ``model`` through scikit-learn, with ``weight`` whatever the routing."""
    weights = {} if weight is None else {"sample_weight": weight}
    with sklearn.config_context(enable_metadata_routing=False):
        return float(check_scoring(model, scoring)(model, X, y, **weights))


def _probe_scorer(
    scoring: Any, predictions: np.ndarray, y: np.ndarray, classes: Classes
) -> float:
    """Return the score of ``predictions`` on synthetic rows, or NaN on failure."""
    predicted = get_output_type(classes).predict_exactly(predictions)
    X = np.zeros((len(y), 1))
    with suppress_warnings():
        try:
            return score_predictions(scoring, predicted, y, classes, X=X)
        except Exception:  # a scorer that looks inside the model may raise anything
            return np.nan


def compute_perfect_score(scoring: Any, classes: Classes) -> float | None:
    """Return the score of exact predictions, or None if ``scoring`` fails on them.

    A scorer that has the attribute ``perfect_score`` is not probed.
    """
    if (name := get_scorer_name(scoring)) in METRICS:
        return get_best_value(name)
    if hasattr(scoring, "perfect_score"):
        return scoring.perfect_score
    y = get_output_type(classes).probe_target
    score = _probe_scorer(scoring, y, y, classes)
    return round(score, 12) if np.isfinite(score) else None


def convert_to_loss(score: Any, perfect: float | None) -> Any:
    """Return the distance of ``score`` from ``perfect``, so that ratios are valid.

    If ``perfect`` is None, it is taken as 1 for a score in (0, 1], and as 0 otherwise.
    """
    if perfect is not None:
        return perfect - score
    return np.where((score > 0) & (score <= 1), 1 - score, np.abs(score))[()]


def needs_varied_target(scoring: Any, classes: Classes) -> bool:
    """Return True if ``scoring`` is undefined where all rows have the same target.

    That is so where even exact predictions of such rows miss the perfect score. A
    user's own function decides for itself what to return there.
    """
    if (name := get_scorer_name(scoring)) in METRICS:
        return METRICS[name].needs_varied_target
    if name is None and not type(scoring).__module__.startswith("sklearn."):
        return False
    perfect = compute_perfect_score(scoring, classes)
    return perfect is not None and not all(
        np.isclose(_probe_scorer(scoring, y, y, classes), perfect)
        for y in get_output_type(classes).constant_targets
    )


def needs_threshold(scoring: Any, classes: Classes) -> bool:
    """Return True if the score of two classes depends on a decision threshold.

    Accuracy is the exception: calibrated probabilities maximise it at 0.5.
    """
    name, outputs = get_scorer_name(scoring), get_output_type(classes)
    if outputs.class_count != 2 or name in ("accuracy", "f1_micro"):
        return False
    if name in METRICS:
        return METRICS[name].response == "label"
    y = outputs.probe_target
    model = FixedClassifier(outputs.predict_exactly(y), classes)
    with suppress_warnings():
        try:
            return math.isfinite(call_scorer(scoring, model, np.zeros((4, 1)), y, None))
        except Exception:  # it needs probabilities, or more than predictions
            return False


def needs_positive(scoring: Any, classes: Classes) -> bool:
    """Return True if predictions need a positive minimum, as a deviance's do.

    A ``DevianceScorer`` is for models with a log link, which need none.
    """
    if isinstance(scoring, DevianceScorer) or get_output_type(classes).class_count:
        return False
    positive, negative = (
        _probe_scorer(scoring, sign * PROBE_TARGET, PROBE_TARGET, None)
        for sign in (1, -1)
    )
    return math.isfinite(positive) and not math.isfinite(negative)


def compute_score_unit(scoring: Any, y: np.ndarray) -> float:
    """Return the scale of a regression score on ``y``, relative to standardised y.

    The scorer's dimension is found by doubling a target, so users' scorers have one.
    """
    deviation = float(np.mean(y.std(axis=0)))
    best = compute_perfect_score(scoring, None) or 0.0
    once, twice = (
        best
        - _probe_scorer(
            scoring, factor * PROBE_TARGET[::-1], factor * PROBE_TARGET, None
        )
        for factor in (1, 2)
    )
    for power in (1, 2):
        if deviation and once and np.isclose(twice, once * 2**power):
            return deviation**power
    return 1.0
