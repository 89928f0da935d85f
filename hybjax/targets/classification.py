"""One of two or more labels for each row."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy.special import entr, softmax
from sklearn.dummy import DummyClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier

from hybjax import metrics
from hybjax.data import inputs
from hybjax.data.splits import Split, compute_repeat_indices, list_calibration_splits
from hybjax.space import Params
from hybjax.targets.base import EstimatorTarget, Outputs, normalise_weight
from hybjax.targets.calibration import Calibration, fit_calibration

MIN_PROBABILITY = 1e-12  # keeps a logarithm finite
# The no-skill loss of two balanced classes, by accuracy or AUC. A rare class makes
# every loss smaller, and the default tolerance shrinks in proportion.
BALANCED_LOSS = 0.5
# For each class boundary: with fewer, a column could separate the classes by accident.
MIN_BASELINE_ERRORS = 10


class OneHotLabels:
    """The ``LeastSquaresEncoding`` of classes, with calibrated probabilities."""

    def __init__(
        self, classes: np.ndarray, y: np.ndarray, weight: np.ndarray | None
    ) -> None:
        self._classes, self._labels = classes, np.searchsorted(classes, y)
        self.values = np.eye(len(classes))[self._labels]
        self.weight = normalise_weight(weight, len(y))
        self._prior = self._compute_mean(slice(None))
        self._warm_start: Calibration | None = None

    def _compute_mean(self, rows: np.ndarray | slice) -> np.ndarray:
        return self.weight[rows] @ self.values[rows] / self.weight[rows].sum()

    def reduce_outputs(self, values: Outputs) -> Outputs:
        return values[:, 1:] if len(self._classes) == 2 else values

    def restore_outputs(self, values: Outputs) -> Outputs:
        return np.hstack([1 - values, values]) if len(self._classes) == 2 else values

    def decode_splits(
        self, splits: Sequence[Split], fitted: Sequence[Outputs]
    ) -> tuple[list[np.ndarray], Params]:
        """A split's probabilities are calibrated on the other splits of its repeat."""
        indices, repeats = np.arange(len(splits)), compute_repeat_indices(splits)
        pairs = zip(splits, fitted, strict=True)
        scores = [values - self._compute_mean(train) for (train, _), values in pairs]

        def fit_on_splits(selected: np.ndarray) -> Calibration:
            rows = np.concatenate([splits[index][1] for index in selected])
            return fit_calibration(
                np.concatenate([scores[index] for index in selected]),
                self._labels[rows],
                self.weight[rows],
                self._prior,
                start=self._warm_start,
                n_repeats=len(set(repeats[selected])),
            )

        self._warm_start, probabilities = fit_on_splits(indices), []
        for index, others in enumerate(list_calibration_splits(splits)):
            calibration = fit_on_splits(others)
            probabilities.append(
                calibration.predict_probabilities(scores[index], self._prior)
            )
        return probabilities, self._warm_start._asdict()

    def make_linear_model(
        self, coefficients: Outputs, intercept: np.ndarray, params: Params
    ) -> LogisticRegression:
        slopes = params["sharpness"] * coefficients.T
        intercepts = params["balance"] * np.log(intercept)
        if len(self._classes) == 2:
            slopes, intercepts = np.diff(slopes, axis=0), np.diff(intercepts)
        model = LogisticRegression()
        model.classes_, model.n_features_in_ = self._classes, len(coefficients)
        model.coef_, model.intercept_ = slopes, intercepts
        return model


@dataclass(frozen=True, eq=False)
class Classification(EstimatorTarget):
    """One of the sorted labels ``classes`` by row, under a log loss."""

    classes: np.ndarray

    lightgbm_class_name = "LGBMClassifier"
    score_method_scoring: ClassVar[str] = "accuracy"
    prediction_methods: ClassVar[tuple[str, ...]] = ("predict", "predict_proba")

    @classmethod
    def from_values(cls, y: np.ndarray) -> Self:
        return cls(np.unique(y))

    @classmethod
    def from_models(cls, models: Sequence[Any], y: np.ndarray) -> Self:
        known = (model.classes_ for model in models)
        return cls.from_values(np.concatenate([*known, np.ravel(y)]))

    @classmethod
    def check_estimator_values(
        cls, estimator: Any, y: Any, row_count: int, weight: np.ndarray | None
    ) -> np.ndarray:
        return inputs.check_labels(y, row_count, weight)

    @classmethod
    def tabulate_predictions(cls, model: Any, X: Any) -> pd.DataFrame:
        """Return each class's probability or, of two classes, only the second's."""
        if hasattr(model, "predict_proba"):
            probabilities = model.predict_proba(X)
        else:
            probabilities = 1.0 * (model.predict(X)[:, None] == model.classes_)
        outputs = pd.DataFrame(probabilities, columns=model.classes_)
        return outputs.iloc[:, 1:] if len(model.classes_) == 2 else outputs

    @property
    def labels(self) -> np.ndarray:
        return self.classes

    @property
    def prediction_shape(self) -> tuple[int]:
        return (len(self.classes),)

    @property
    def degrees_of_freedom(self) -> int:
        return len(self.classes) - 1

    @property
    def raw_score_count(self) -> int:
        return len(self.classes) if len(self.classes) > 2 else 1

    def encode_values(self, y: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.classes, y)

    def encode_outputs(self, y: np.ndarray) -> np.ndarray:
        return np.eye(len(self.classes))[self.encode_values(y)]

    def encode_least_squares(
        self, y: np.ndarray, weight: np.ndarray | None
    ) -> OneHotLabels:
        return OneHotLabels(self.classes, y, weight)

    def weight_classes(
        self, encoded: np.ndarray, weight: np.ndarray, compute_factors: Callable
    ) -> np.ndarray:
        return weight * compute_factors(self.classes, encoded, weight)[encoded]

    def get_strata(self, y: np.ndarray) -> np.ndarray:
        return self.encode_values(y)

    def check_values(
        self, y: Any, row_count: int, weight: np.ndarray | None
    ) -> np.ndarray:
        return inputs.check_labels(y, row_count, weight)

    def is_degenerate(self, y: np.ndarray) -> bool:
        return bool((y == y[0]).all())

    def predict_rows(self, model: Any, X: Any) -> np.ndarray:
        """A class that the model lacks gets 0. Without probabilities, labels count."""
        if not hasattr(model, "predict_proba"):
            return self.encode_outputs(model.predict(X))
        return model.predict_proba(X) @ self.encode_outputs(model.classes_)

    def predict_smoothly(self, model: Any, X: Any) -> np.ndarray:
        """A model without probabilities gets the softmax of its decision values."""
        has_decisions = hasattr(model, "decision_function")
        is_complete = has_decisions and len(model.classes_) == len(self.classes)
        if is_complete and not hasattr(model, "predict_proba"):
            decision = model.decision_function(X)
            if decision.ndim == 1:
                return softmax(np.column_stack([-decision, decision]), axis=1)
            if getattr(model, "decision_function_shape", None) != "ovo":
                return softmax(decision, axis=1)
        return self.predict_rows(model, X)

    def get_ranking_scoring(self, scoring: Any) -> str:
        return "neg_brier_score"  # it changes with every probability

    def compute_row_losses(self, y: np.ndarray, predictions: np.ndarray) -> Outputs:
        """Return the log loss of each class against the others."""
        likelihood = np.where(self.encode_outputs(y), predictions, 1 - predictions)
        return -np.log(likelihood.clip(MIN_PROBABILITY))

    def can_hide_output(self, y: np.ndarray, scoring: Any, min_gain: float) -> bool:
        """Under log loss, the gain of a class is at most its entropy."""
        if len(self.classes) == 2 or scoring != "neg_log_loss":
            return False
        rarest = self.encode_outputs(y).mean(0).min()
        return bool(entr(rarest) + entr(1 - rarest) < min_gain)

    def compute_score_unit(self, y: np.ndarray, scoring: Any) -> float:
        return 1.0

    def compute_tolerance_scale(
        self, unit: float, get_no_skill_loss: Callable[[], float]
    ) -> float:
        return float(np.fmin(get_no_skill_loss() / BALANCED_LOSS, 1))

    def is_smooth(self, scoring: Any) -> bool:
        metric = metrics.find_metric(scoring, self.classes)
        return metric is not None and metric.smooth

    def make_baseline_estimator(self) -> DummyClassifier:
        return DummyClassifier()

    def fit_constant_models(self, y: Any, weight: Any) -> list[Any]:
        """Of two classes, the second model always predicts the less frequent one."""
        (majority,) = super().fit_constant_models(y, weight)
        if len(self.classes) != 2:
            return [majority]
        minority = FixedThresholdClassifier(
            FrozenEstimator(majority),
            threshold=0,
            pos_label=majority.classes_[1 - majority.class_prior_.argmax()],
            response_method="predict_proba",
        )
        return [majority, minority.fit(np.zeros((len(y), 1)), y)]

    def list_reported_scorers(self, model: Any) -> list[str]:
        is_binary = len(self.classes) == 2
        if hasattr(model, "predict_proba"):
            auc = "roc_auc" if is_binary else "roc_auc_ovr"
            return [auc, "accuracy", "neg_log_loss"]
        has_decisions = is_binary and hasattr(model, "decision_function")
        return ["roc_auc", "accuracy"] if has_decisions else ["accuracy"]

    def compute_relative_error(self, actual: np.ndarray, errors: np.ndarray) -> float:
        """Return the misclassified rows, as a fraction of the majority class's."""
        counts = np.bincount(actual.astype(int))
        baseline_errors, boundary_count = len(actual) - counts.max(), len(counts) - 1
        if baseline_errors < MIN_BASELINE_ERRORS * max(boundary_count, 1):
            return np.inf
        # Even a perfect column may misclassify one row at each class boundary.
        error_count = np.count_nonzero((actual + errors).round() != actual)
        return float((error_count - boundary_count) / baseline_errors)

    def make_linear_estimator(self) -> LogisticRegression:
        return LogisticRegression()

    def get_lightgbm_objective(self) -> Params:
        if len(self.classes) == 2:
            return {"objective": "binary"}
        return {"objective": "multiclass", "num_class": len(self.classes)}
