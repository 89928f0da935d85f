"""Lookup by scorer name: its positive class, its deviance and its loss."""

from dataclasses import dataclass
from typing import Any

import sklearn
from sklearn import metrics

from hybjax.keys import stored_as
from hybjax.metrics.deviance import DEFAULT_POWER
from hybjax.metrics.formulas import METRICS

POSITIVE_CLASS_SCORERS = {
    "f1": (metrics.f1_score, "predict"),
    "precision": (metrics.precision_score, "predict"),
    "recall": (metrics.recall_score, "predict"),
    "jaccard": (metrics.jaccard_score, "predict"),
    "average_precision": (
        metrics.average_precision_score,
        ("decision_function", "predict_proba"),
    ),
}


@stored_as("_PositiveLabel", "name", "label")
@dataclass(frozen=True)
class _PositiveLabel:
    name: str
    label: Any

    def __call__(self, model: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        function, method = POSITIVE_CLASS_SCORERS[self.name]
        scorer = metrics.make_scorer(
            function, response_method=method, pos_label=self.label
        )
        with sklearn.config_context(enable_metadata_routing=False):
            return scorer(model, X, y, sample_weight=sample_weight)

    def __str__(self) -> str:
        return self.name


def with_positive(name: str, label: Any) -> Any:
    """Return the scorer ``name``, with ``label`` instead of 1 as the positive class."""
    if name not in POSITIVE_CLASS_SCORERS:
        raise ValueError(
            f"scoring={name!r} has no positive label. These have one: "
            f"{', '.join(POSITIVE_CLASS_SCORERS)}."
        )
    return _PositiveLabel(name, label)


@stored_as("DevianceScorer", "power")
@dataclass(frozen=True)
class DevianceScorer:
    """The negated mean Tweedie deviance of this ``power``, as a scorer."""

    power: float

    def __call__(self, model: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        return -metrics.mean_tweedie_deviance(
            y, model.predict(X), sample_weight=sample_weight, power=self.power
        )

    def __str__(self) -> str:
        distribution = {1.0: "poisson", 2.0: "gamma"}.get(self.power, "tweedie")
        return f"neg_mean_{distribution}_deviance"


def find_deviance_scorer(scoring: Any) -> DevianceScorer | None:
    """Return the equivalent of ``scoring``, if it is a deviance of power 1 or more.

    scikit-learn has no name for Tweedie's, so its ``make_scorer`` is recognised too.
    """
    if isinstance(scoring, DevianceScorer):
        return scoring
    if isinstance(scoring, str):
        scorers = map(DevianceScorer, (1.0, DEFAULT_POWER, 2.0))
        return next((scorer for scorer in scorers if str(scorer) == scoring), None)
    if getattr(scoring, "_score_func", None) is not metrics.mean_tweedie_deviance:
        return None
    power = scoring._kwargs.get("power", 0)
    is_loss = scoring._sign == -1 and scoring._kwargs.keys() == {"power"}
    return DevianceScorer(float(power)) if is_loss and power >= 1 else None


def get_scorer_name(scoring: Any) -> str | None:
    """Return the scikit-learn name of ``scoring``, or None for a custom scorer."""
    is_named = isinstance(scoring, str | _PositiveLabel | DevianceScorer)
    return str(scoring) if is_named else None


def get_tuning_scorer(scoring: Any) -> Any:
    """Return the scorer that chooses a decision threshold for ``scoring``.

    Precision and recall alone are highest at an extreme threshold, so F1 chooses.
    """
    if get_scorer_name(scoring) not in ("precision", "recall"):
        return scoring
    return "f1" if isinstance(scoring, str) else _PositiveLabel("f1", scoring.label)


def get_positive_index(scoring: Any, labels: list) -> int:
    """Return the index in ``labels`` of the class that ``scoring`` is about."""
    label = scoring.label if isinstance(scoring, _PositiveLabel) else 1
    if label not in labels:
        raise ValueError(
            f"scoring={str(scoring)!r} is about one class, and pos_label={label!r} is "
            f"not a valid label: y has {labels}. Name the positive one, as in "
            f"scoring=hybjax.metrics.with_positive({str(scoring)!r}, {labels[0]!r})."
        )
    return labels.index(label)


def get_best_value(name: str) -> float:
    """Return 0 for a scikit-learn scorer ``name`` that is a negated loss, else 1."""
    return 0.0 if name.startswith("neg_") else 1.0


def convert_score_to_loss(scoring: Any, score: Any) -> Any:
    """Convert the ``score`` of a named scorer to a loss, which is 0 at best."""
    return get_best_value(str(scoring)) - score


def get_loss_name(scoring: Any) -> str:
    """Return the display name of the loss of ``scoring``."""
    name = get_scorer_name(scoring)
    if name is None:
        return "loss"
    words = name.removeprefix("neg_").replace("_", " ")
    title = METRICS[name].title if name in METRICS else words
    return f"1 - {title}" if get_best_value(name) else title
