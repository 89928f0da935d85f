"""The common scorers for one fold, on NumPy's arrays or on JAX's.

Rows of weight zero do not count, and several targets are averaged. Where a fold lacks
a class, an AUC averages the comparisons that exist, and is NaN if none does.
To add a metric, write its function and give it a row in ``METRICS``.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from hybjax.metrics.arrays import Array, Rows, compute_mean, get_namespace
from hybjax.metrics.deviance import compute_mean_deviance
from hybjax.metrics.survival import compute_concordance, compute_partial_loss

ByClass = Array  # of shape (classes, rows)
Response = Literal["value", "label", "probability", "decision"]


def _compute_mse(y: Rows, predicted: Rows, weight: Rows) -> Array:
    return compute_mean((y - predicted) ** 2, weight)


def _compute_rmse(y: Rows, predicted: Rows, weight: Rows) -> Array:
    return get_namespace(y).sqrt(_compute_mse(y, predicted, weight))


def _compute_mae(y: Rows, predicted: Rows, weight: Rows) -> Array:
    return compute_mean(abs(y - predicted), weight)


def _compute_r2(y: Rows, predicted: Rows, weight: Rows) -> Array:
    xp = get_namespace(y)
    error = _compute_mse(y, predicted, weight)
    variance = _compute_mse(y, compute_mean(y, weight)[..., None], weight)
    # For a constant target this is scikit-learn's value. Searches leave such folds out.
    r2 = xp.where(variance > 0, 1 - error / variance, error == 0)
    return xp.where((weight > 0).sum() < 2, np.nan, r2)


def _compute_log_loss(truth: ByClass, probability: ByClass, weight: Rows) -> Array:
    xp, eps = get_namespace(truth), np.finfo(float).eps
    of_truth = xp.clip((truth * probability).sum(0), eps, 1 - eps)
    return compute_mean(-xp.log(of_truth), weight)


def _compute_brier(truth: ByClass, probability: ByClass, weight: Rows) -> Array:
    total = compute_mean(((truth - probability) ** 2).sum(0), weight)
    return total / 2 if len(truth) == 2 else total


def _compute_accuracy(truth: ByClass, chosen: ByClass, weight: Rows) -> Array:
    return compute_mean((truth * chosen).sum(0), weight)


def _compute_balanced_accuracy(truth: ByClass, chosen: ByClass, weight: Rows) -> Array:
    sizes = truth @ weight
    recalls = (truth * chosen) @ weight / sizes
    return compute_mean(recalls, sizes > 0)


def _compute_f1(
    truth: ByClass, chosen: ByClass, weight: Rows, average: int | str
) -> Array:
    """``average`` is "macro", "weighted" or the index of the positive class."""
    involved = (truth + chosen) @ weight
    true_positives = (truth * chosen) @ weight
    by_class = get_namespace(truth).where(
        involved > 0, 2 * true_positives / involved, 0
    )
    if isinstance(average, int):
        return by_class[average]
    return compute_mean(
        by_class, involved > 0 if average == "macro" else truth @ weight
    )


def _count_concordant_pairs(
    score: Rows, positive_weight: Rows, class_weights: ByClass
) -> Array:
    """Return, by class, the ``positive_weight`` that outscores one of its rows.

    This is a weighted mean over the class's rows, and a tie counts half.
    """
    xp = get_namespace(score)
    order = xp.argsort(score)
    cumulative = xp.pad(class_weights[:, order].cumsum(1), ((0, 0), (1, 0)))
    below = xp.searchsorted(score[order], score, side="left")
    up_to = xp.searchsorted(score[order], score, side="right")
    return (
        (cumulative[:, below] + cumulative[:, up_to])
        / 2
        / cumulative[:, -1:]
        @ positive_weight
    )


def _compute_auc(
    truth: ByClass, scores: ByClass, weight: Rows, *, pairs: bool, weighted: bool
) -> Array:
    xp, class_weights = get_namespace(truth), truth * weight
    size = class_weights.sum(1)
    by_class = xp.vectorize(
        partial(_count_concordant_pairs, class_weights=class_weights),
        signature="(r),(r)->(c)",
    )
    # against[a, b] is the AUC of class a's score in telling a from b.
    against = by_class(scores, class_weights) / size[:, None]
    exists = (size[:, None] * size > 0) & ~np.eye(len(size), dtype=bool)
    if pairs:
        importance = exists * (size[:, None] + size if weighted else 1)
    else:
        others = (size.sum() - size)[:, None]
        importance = xp.where(exists, size / others, 0)
        importance *= size[:, None] if weighted else 1
    return compute_mean(against.ravel(), importance.ravel())


def _compute_binary_auc(truth: ByClass, decision: Rows, weight: Rows) -> Array:
    class_weights = truth * weight
    return (
        _count_concordant_pairs(decision, class_weights[1], class_weights[:1])[0]
        / class_weights[1].sum()
    )


class MetricDefinition(NamedTuple):
    """A metric's formula: a loss, whose score is its negative, or a score up to 1."""

    title: str
    response: Response
    function: Callable[..., Array]
    is_loss: bool = False
    needs_varied_target: bool = False  # undefined if all rows have the same target
    needs_positive: bool = False  # undefined for a prediction of zero or less


def _define_deviance(title: str, **options: float) -> MetricDefinition:
    function = partial(compute_mean_deviance, **options)
    return MetricDefinition(title, "value", function, is_loss=True, needs_positive=True)


def _define_multiclass_auc(*, pairs: bool, weighted: bool) -> MetricDefinition:
    function = partial(_compute_auc, pairs=pairs, weighted=weighted)
    return MetricDefinition("AUC", "probability", function, needs_varied_target=True)


METRICS = {
    "neg_root_mean_squared_error": MetricDefinition(
        "RMSE", "value", _compute_rmse, is_loss=True
    ),
    "neg_mean_squared_error": MetricDefinition(
        "MSE", "value", _compute_mse, is_loss=True
    ),
    "neg_mean_absolute_error": MetricDefinition(
        "MAE", "value", _compute_mae, is_loss=True
    ),
    "r2": MetricDefinition("R²", "value", _compute_r2, needs_varied_target=True),
    "neg_mean_poisson_deviance": _define_deviance("Poisson deviance", power=1),
    "neg_mean_gamma_deviance": _define_deviance("gamma deviance", power=2),
    "neg_mean_tweedie_deviance": _define_deviance("Tweedie deviance"),
    "neg_cox_loss": MetricDefinition(
        "Cox loss", "value", compute_partial_loss, is_loss=True
    ),
    "concordance_index": MetricDefinition("Harrell's C", "value", compute_concordance),
    "neg_log_loss": MetricDefinition(
        "log loss", "probability", _compute_log_loss, is_loss=True
    ),
    "neg_brier_score": MetricDefinition(
        "Brier score", "probability", _compute_brier, is_loss=True
    ),
    "accuracy": MetricDefinition("accuracy", "label", _compute_accuracy),
    "balanced_accuracy": MetricDefinition(
        "balanced accuracy", "label", _compute_balanced_accuracy
    ),
    "f1": MetricDefinition("F1", "label", _compute_f1, needs_varied_target=True),
    "f1_micro": MetricDefinition("micro F1", "label", _compute_accuracy),
    "f1_macro": MetricDefinition(
        "macro F1", "label", partial(_compute_f1, average="macro")
    ),
    "f1_weighted": MetricDefinition(
        "weighted F1", "label", partial(_compute_f1, average="weighted")
    ),
    "roc_auc": MetricDefinition(
        "AUC", "decision", _compute_binary_auc, needs_varied_target=True
    ),
    "roc_auc_ovr": _define_multiclass_auc(pairs=False, weighted=False),
    "roc_auc_ovo": _define_multiclass_auc(pairs=True, weighted=False),
    "roc_auc_ovr_weighted": _define_multiclass_auc(pairs=False, weighted=True),
    "roc_auc_ovo_weighted": _define_multiclass_auc(pairs=True, weighted=True),
}


SURVIVAL_METRICS = ("neg_cox_loss", "concordance_index")  # these read signed times


@dataclass(frozen=True)
class Metric:
    """One of ``METRICS``, for real values."""

    name: str
    n_classes: int = 0
    positive: int = 0  # the class that a binary F1 is about
    power: float | None = None  # of a Tweedie deviance

    # Of the folds that a solver fits together. A least-squares fit takes equal time on
    # each, so it needs no limit.
    max_folds: ClassVar[float] = math.inf

    @property
    def response(self) -> Response:
        return METRICS[self.name].response

    @property
    def smooth(self) -> bool:
        """Whether a small error in the predictions is a small error in the score."""
        return self.response == "value" or METRICS[self.name].is_loss

    def _evaluate_formula(self, target: Array, response: Array, weight: Rows) -> Array:
        options = {} if self.power is None else {"power": self.power}
        return METRICS[self.name].function(target, response, weight, **options)

    def __call__(self, target: Array, response: Array, weight: Rows) -> Array:
        """Return the score. ``target`` holds values or class indices, rows last.

        ``response`` comes from ``convert_to_response``. ``weight`` has shape (rows,).
        """
        xp = get_namespace(target, response, weight)
        target, response, weight = map(xp.asarray, (target, response, weight))
        failed = (xp.isnan(response) & (weight > 0)).any()
        with np.errstate(divide="ignore", invalid="ignore"):  # as for absent classes
            value = self._evaluate_formula(target, response, weight).mean()
        return xp.where(failed, np.nan, -value if METRICS[self.name].is_loss else value)

    def score_rows(self, target: np.ndarray, response: Any, weight: Rows) -> float:
        """Return the score in NumPy, or raise ``ValueError`` outside its domain."""
        score, definition = float(self(target, response, weight)), METRICS[self.name]
        if (
            definition.needs_positive
            and math.isnan(score)
            and np.isfinite(response).all()
        ):
            raise ValueError(
                f"The {definition.title} needs strictly positive predictions, and a "
                "target that is not negative (for gamma, positive). The lowest are "
                f"{response.min():g} and {target.min():g}."
            )
        return score

    def convert_to_response(self, prediction: Array) -> Array:
        """Convert values or logits, (outputs, rows), to this metric's response."""
        return prediction

    def score_fold(self, target: Array, prediction: Array, weight: Rows) -> Array:
        """Return the score of a solver's ``prediction``, of shape (rows, outputs)."""
        return self(target.T, prediction.T, weight)


@dataclass(frozen=True)
class ClassMetric(Metric):
    """One of ``METRICS``, for ``n_classes`` classes."""

    max_folds: ClassVar[float] = 16  # batched folds all wait for the slowest fit

    def _encode_one_hot(self, class_indices: Rows) -> ByClass:
        return 1.0 * (class_indices == np.arange(self.n_classes)[:, None])

    def _evaluate_formula(self, target: Array, response: Array, weight: Rows) -> Array:
        if self.response == "label":
            response = self._encode_one_hot(response)
        options = {"average": self.positive} if self.name == "f1" else {}
        function = METRICS[self.name].function
        return function(self._encode_one_hot(target), response, weight, **options)

    def convert_to_response(self, prediction: Array) -> Array:
        if self.response == "decision":
            return prediction[0]
        xp = get_namespace(prediction)
        if len(prediction) == 1:  # the logit of the second class of two
            prediction = xp.concatenate([xp.zeros_like(prediction), prediction])
        if self.response == "label":
            return xp.where(xp.isnan(prediction[-1]), np.nan, prediction.argmax(0))
        odds = xp.exp(prediction - prediction.max(0))
        return odds / odds.sum(0)

    def score_fold(self, target: Array, prediction: Array, weight: Rows) -> Array:
        logits = prediction.T
        if self.n_classes == 2:
            logits = logits[1:] - logits[:1]
        return self(target, self.convert_to_response(logits), weight)
