"""Scorers: their formulas, and the best value, loss and unit of any of them."""

from hybjax.metrics.formulas import METRICS, SURVIVAL_METRICS, Metric, Response
from hybjax.metrics.names import (
    POSITIVE_CLASS_SCORERS,
    DevianceScorer,
    convert_score_to_loss,
    find_deviance_scorer,
    get_loss_name,
    get_tuning_scorer,
    with_positive,
)
from hybjax.metrics.outputs import find_metric, get_output_type
from hybjax.metrics.predictions import (
    call_scorer,
    compute_perfect_score,
    compute_score_unit,
    convert_to_loss,
    needs_positive,
    needs_threshold,
    needs_varied_target,
    score_predictions,
)

__all__ = [
    "METRICS",
    "POSITIVE_CLASS_SCORERS",
    "SURVIVAL_METRICS",
    "DevianceScorer",
    "Metric",
    "Response",
    "call_scorer",
    "compute_perfect_score",
    "compute_score_unit",
    "convert_score_to_loss",
    "convert_to_loss",
    "find_deviance_scorer",
    "find_metric",
    "get_loss_name",
    "get_output_type",
    "get_tuning_scorer",
    "needs_positive",
    "needs_threshold",
    "needs_varied_target",
    "score_predictions",
    "with_positive",
]
