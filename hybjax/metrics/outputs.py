"""The two types of output that a scorer reads: values, and class probabilities.

The factories at the end of this module are the only code that tells them apart. They
are below ``targets/`` because the validation of a scorer needs them.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logit
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier

from hybjax.metrics.formulas import METRICS, ClassMetric, Metric, Response
from hybjax.metrics.names import (
    POSITIVE_CLASS_SCORERS,
    find_deviance_scorer,
    get_positive_index,
    get_scorer_name,
)

type Classes = np.ndarray | None  # the sorted labels, or None for values

EPSILON = np.finfo(float).eps
PROBE_TARGET = np.array([1.0, 2.0, 4.0, 8.0])  # positive, as some scorers need


class _FixedPredictor(BaseEstimator):
    """A model that returns fixed ``predictions`` for any input."""

    def __init__(self, predictions: np.ndarray, classes: Any = None) -> None:
        self.predictions, self.classes = predictions, classes

    def fit(self, X: Any, y: Any) -> "_FixedPredictor":
        return self


class _FixedRegressor(RegressorMixin, _FixedPredictor):
    def predict(self, X: Any) -> np.ndarray:
        return self.predictions


class FixedClassifier(ClassifierMixin, _FixedPredictor):
    """It predicts labels, and has no probabilities."""

    @property
    def classes_(self) -> np.ndarray:
        return self.classes

    def predict(self, X: Any) -> np.ndarray:
        return self.classes[self.predictions.argmax(1)]


class _FixedProbabilityClassifier(FixedClassifier):
    def predict_proba(self, X: Any) -> np.ndarray:
        return self.predictions

    def decision_function(self, X: Any) -> np.ndarray:
        logits = logit(self.predictions.clip(EPSILON, 1 - EPSILON))
        return logits[:, 1] if len(self.classes) == 2 else logits


class ValueOutputs:
    """Real values. Arrays that a ``Metric`` reads have their rows last."""

    class_count = 0
    probe_target = PROBE_TARGET  # a short target, to test a scorer's properties
    constant_targets = PROBE_TARGET[:1, None]

    @staticmethod
    def get_default_scoring(estimator: Any) -> str:
        """Return the scorer by which a search of ``estimator`` ranks by default."""
        return "neg_root_mean_squared_error"

    def find_metric(self, scoring: object) -> Metric | None:
        """Return the formula of ``scoring``, or None if scikit-learn must score it."""
        if (deviance := find_deviance_scorer(scoring)) is not None:
            return Metric(str(deviance), power=deviance.power)
        name = get_scorer_name(scoring)
        if name is None or name not in METRICS:
            return None
        if METRICS[name].response != "value":
            raise ValueError(
                f"scoring={name!r} is for classifiers, and the estimator is not one."
            )
        return Metric(name)

    def encode_target(self, y: np.ndarray) -> np.ndarray:
        """Return ``y`` as a metric reads it."""
        return np.asarray(y, float).T

    def predict_exactly(self, y: np.ndarray) -> np.ndarray:
        """Return the predictions that have no error on ``y``, with rows first."""
        return y

    def convert_predictions(self, predicted: np.ndarray, response: Response) -> Any:
        """Return ``predicted``, whose rows are first, as a metric reads it."""
        return predicted.reshape(len(predicted), -1).T

    def predict_response(self, model: Any, X: Any, response: Response) -> Any:
        """Return the fitted ``model``'s predictions of ``X`` as a metric reads them."""
        return self.convert_predictions(np.asarray(model.predict(X), float), response)

    def make_fixed_model(self, predicted: np.ndarray, y: np.ndarray) -> Any:
        """Return a scikit-learn model that predicts ``predicted`` for any input."""
        is_like_target = predicted.size == y.size
        return _FixedRegressor(
            predicted.reshape(y.shape) if is_like_target else predicted
        )


@dataclass(frozen=True, eq=False)
class ClassOutputs:
    """The probabilities of ``classes``. The methods are those of ``ValueOutputs``."""

    classes: np.ndarray

    @property
    def class_count(self) -> int:
        return len(self.classes)

    @property
    def probe_target(self) -> np.ndarray:
        return np.tile(self.classes, 2)

    @property
    def constant_targets(self) -> np.ndarray:
        return self.classes[:, None]

    @staticmethod
    def get_default_scoring(estimator: Any) -> str:
        has_probabilities = hasattr(estimator, "predict_proba")
        return "neg_log_loss" if has_probabilities else "balanced_accuracy"

    def find_metric(self, scoring: object) -> Metric | None:
        name, count = get_scorer_name(scoring), self.class_count
        if count > 2 and name in ("f1", "roc_auc"):
            other = "f1_macro" if name == "f1" else "roc_auc_ovr"
            raise ValueError(
                f"scoring={name!r} is for two classes, and y has {count}. "
                f"Use {other!r}."
            )
        positive = 0
        if count == 2 and name in POSITIVE_CLASS_SCORERS:
            positive = get_positive_index(scoring, self.classes.tolist())
        if name is None or name not in METRICS or METRICS[name].response == "value":
            return None
        return ClassMetric(name, count, positive)

    def encode_target(self, y: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.classes, y)

    def predict_exactly(self, y: np.ndarray) -> np.ndarray:
        return y[:, None] == self.classes

    def convert_predictions(self, predicted: np.ndarray, response: Response) -> Any:
        if response == "label":
            return np.where(np.isnan(predicted).any(1), np.nan, predicted.argmax(1))
        return predicted[:, 1] if response == "decision" else predicted.T

    def predict_response(self, model: Any, X: Any, response: Response) -> Any:
        """A class that ``model`` was not trained on has a probability of 0."""
        if response == "label":
            return self.encode_target(model.predict(X))
        if response == "decision" and hasattr(model, "decision_function"):
            return model.decision_function(X)
        probability = np.zeros((self.class_count, X.shape[0]))
        probability[self.encode_target(model.classes_)] = model.predict_proba(X).T
        return probability[1] if response == "decision" else probability

    def make_fixed_model(self, predicted: np.ndarray, y: np.ndarray) -> Any:
        return _FixedProbabilityClassifier(predicted, self.classes)


def get_output_class(estimator: Any) -> type[ValueOutputs] | type[ClassOutputs]:
    """Return the type of output of the scikit-learn ``estimator``, by its tags."""
    return ClassOutputs if is_classifier(estimator) else ValueOutputs


def get_output_type(classes: Classes) -> ValueOutputs | ClassOutputs:
    """Return the outputs for the sorted labels ``classes``, or values for None."""
    return ValueOutputs() if classes is None else ClassOutputs(classes)


def encode_columns(target: Any, n_classes: int) -> Any:
    """Return class indices as one-hot columns, or values (0 classes) as columns."""
    columns = target.reshape(len(target), -1)
    return (columns == np.arange(n_classes)).astype(float) if n_classes else columns


def find_metric(scoring: object, classes: Classes) -> Metric | None:
    """Return the formula of ``scoring`` for a target of these ``classes``, if any.

    Raises an error for a named scorer that cannot score such a target at all.
    """
    return get_output_type(classes).find_metric(scoring)
