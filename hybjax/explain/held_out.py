"""Comparison of fitted models on held-out rows."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float

from hybjax.evaluation.fallback.fitting import make_row_scorer, score_model
from hybjax.explain.intervals import compute_jackknife_margin
from hybjax.explain.jackknife import assign_blocks
from hybjax.metrics import METRICS, compute_perfect_score, convert_to_loss, find_metric
from hybjax.targets import (
    Classification,
    EstimatorTarget,
    Regression,
    Target,
    get_target_class,
)

# By the ``classifier`` argument of ``no_skill``.
_TARGET_CLASSES: dict[bool, type[EstimatorTarget]] = {
    True: Classification,
    False: Regression,
}


class GainFraction(NamedTuple):
    """A fraction and its 90% interval, which is NaN if the gain may be zero."""

    fraction: float
    low: float
    high: float


def no_skill(
    y: Any, classifier: bool, sample_weight: Any = None, *, scoring: Any = None
) -> Any:
    """Return the fitted model that knows only the target's mean or class fractions.

    Of two classes it predicts the more frequent one, unless ``scoring`` is higher for
    always predicting the other, as F1 is for a rare positive class.
    """
    X, labels = np.zeros((len(y), 1)), np.asarray(y)
    target = _TARGET_CLASSES[bool(classifier)].from_values(labels)
    models = target.fit_constant_models(y, weight := _convert_weight(sample_weight))
    if scoring is None or len(models) == 1:
        return models[0]
    return max(
        models,
        key=lambda candidate: score_model(candidate, scoring, X, labels, weight),
    )


def _convert_weight(sample_weight: Any) -> np.ndarray | None:
    return None if sample_weight is None else np.asarray(sample_weight, float)


def _make_target(models: Sequence[Any], y: Any) -> Target:
    return get_target_class(models[0]).from_models(models, y)


def _compute_jackknife_scores(
    models: Sequence[Any],
    X: Any,
    y: Any,
    scoring: Any,
    groups: Any = None,
    sample_weight: Any = None,
    time_series: bool = False,
    seed: int = 0,
) -> Float[np.ndarray, "models 1+blocks"]:
    """Return each model's score on all rows, and then without each block of rows."""
    y, weight = np.asarray(y), _convert_weight(sample_weight)
    y = y.ravel() if y.shape[1:] == (1,) else y
    classes = _make_target(models, y).classes
    rows = np.arange(len(y)) if weight is None else np.flatnonzero(weight > 0)
    # Only a score that needs every class is stratified: that would hide from the
    # others how much the class fractions vary.
    metric = find_metric(scoring, classes)
    stratify = metric is not None and metric.response == "decision"
    strata = y if stratify else None
    block = assign_blocks(len(y), groups, time_series, seed, strata)[rows]
    parts = [rows[block != index] for index in np.unique(block) if np.ptp(block)]
    scorers = [
        make_row_scorer(model, scoring, X, y, weight, classes) for model in models
    ]
    return np.array([[score(part) for part in [rows, *parts]] for score in scorers])


def compare(
    models: Mapping[str, Any],
    X: Any,
    y: Any,
    scoring: Any,
    *,
    groups: Any = None,
    sample_weight: Any = None,
    time_series: bool = False,
    seed: int = 0,
) -> pd.DataFrame:
    """Return each model's held-out loss, and its paired difference from the first's.

    The intervals are of 90%, by a jackknife over blocks of rows.

    Parameters
    ----------
    models : dict
        Fitted models or searches, by name.
    X, y : table and target
        Rows that the models were not fitted on.
    scoring : str or callable
        A scikit-learn scorer, such as a search's ``scoring_``.
    groups, sample_weight : array of shape (n_samples,), optional
        Rows of one group count as one observation in the intervals.
    time_series : bool, default=False
        The rows are in time order, so neighbouring errors may be correlated. Without
        ``groups``, the blocks are then consecutive rows.
    seed : int, default=0
        Assigns the rows to blocks.

    Returns
    -------
    DataFrame
        By name: ``score``; ``loss``, with ``loss_low`` and ``loss_high``; and
        ``difference``, which is the loss less the first model's, with ``low`` and
        ``high``. An interval that the rows are too few for is NaN.
    """
    fitted = list(models.values())
    scores = _compute_jackknife_scores(
        fitted, X, y, scoring, groups, sample_weight, time_series, seed
    )
    classes = _make_target(fitted, y).classes
    losses = convert_to_loss(scores[:, 0], compute_perfect_score(scoring, classes))
    differences = scores[0] - scores
    margin = compute_jackknife_margin(scores[:, 1:])
    paired = compute_jackknife_margin(differences[:, 1:])
    table = {
        "score": scores[:, 0],
        "loss": losses,
        "loss_low": np.maximum(losses - margin, np.minimum(losses, 0)),
        "loss_high": losses + margin,
        "difference": differences[:, 0],
        "low": differences[:, 0] - paired,
        "high": differences[:, 0] + paired,
    }
    return pd.DataFrame(table, index=list(models))


def estimate_gain_given_up(
    selected: Any,
    reference: Any,
    baseline: Any,
    X: Any,
    y: Any,
    scoring: Any,
    **options: Any,
) -> GainFraction | None:
    """Return the fraction of ``reference``'s gain over ``baseline`` that is given up.

    It is 0 if ``selected`` scores as ``reference`` does, and 1 if as ``baseline`` does.
    The result is None if there is no gain. ``options`` are those of ``compare``.
    """
    models = [reference, selected, baseline]
    scores = _compute_jackknife_scores(models, X, y, scoring, **options)
    lost, gain = scores[0] - scores[1:]
    if not gain[0] > 0:
        return None
    fraction = float(lost[0] / gain[0])
    # Fieller's interval: the r for which lost - r * gain is within its margin of zero.
    left_out = np.array([lost, gain, lost - gain])[:, 1:]
    lost_square, gain_square, rest_square = compute_jackknife_margin(left_out) ** 2
    quadratic = gain[0] ** 2 - gain_square
    if not quadratic > 0:
        return GainFraction(fraction, np.nan, np.nan)
    centre = (
        lost[0] * gain[0] - (lost_square + gain_square - rest_square) / 2
    ) / quadratic
    radius = np.sqrt(max(centre**2 - (lost[0] ** 2 - lost_square) / quadratic, 0))
    return GainFraction(fraction, float(centre - radius), float(centre + radius))


def compute_named_metrics(
    scorers: Iterable[Any], model: Any, X: Any, y: np.ndarray, weight: np.ndarray | None
) -> dict[str, float]:
    """Return the finite values of ``scorers`` for ``model`` on X, y, by their titles.

    Each scorer is one of ``METRICS``. ``weight`` has shape (rows,), or is None.
    """
    metrics = {}
    for scorer in scorers:
        definition = METRICS[str(scorer)]
        if np.isfinite(score := score_model(model, scorer, X, y, weight)):
            metrics[definition.title] = -score if definition.is_loss else score
    return metrics


def quoted_metrics(
    model: Any, X: Any, y: Any, sample_weight: Any = None
) -> dict[str, float]:
    """Return R², RMSE and MAE, or AUC, accuracy and log loss, of ``model`` on X, y.

    A metric that is undefined for this model or these rows is omitted.
    """
    y, weight = np.asarray(y), _convert_weight(sample_weight)
    scorers = _make_target([model], y).list_reported_scorers(model)
    return compute_named_metrics(scorers, model, X, y, weight)
