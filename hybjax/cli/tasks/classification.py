"""The task of predicting one of several labels."""

from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

import hybjax
from hybjax import explain
from hybjax.cli.assessment.classes import measure_classes
from hybjax.cli.assessment.pooling import (
    FoldInputs,
    StoredClassifier,
    pool_classifiers,
)
from hybjax.cli.io.dataset import LoadedDataset
from hybjax.cli.io.result import Result
from hybjax.cli.io.roles import Roles, list_numeric_roles
from hybjax.cli.io.target import read_known_labels
from hybjax.cli.tasks.regression import CommandTask
from hybjax.data.parsing import Notation
from hybjax.estimators.base import BaseSearch
from hybjax.metrics import POSITIVE_CLASS_SCORERS, with_positive
from hybjax.targets import Classification
from hybjax.validation import check_number


def _find_label(requested: str, labels: list[Any]) -> Any:
    """Return the one of ``labels`` that the text ``requested`` names."""
    for label in labels:
        is_boolean = str(label).lower() in ("true", "false")
        if requested == str(label) or (is_boolean and requested == str(label).lower()):
            return label
    raise ValueError(f"data.positive must be one of {labels}, not {requested!r}.")


class ClassificationTask(CommandTask):
    """The task of a target of class labels."""

    swarm_estimator: ClassVar = {"_target_": "sklearn.linear_model.LogisticRegression"}
    coefficient_type: ClassVar = "odds ratio"

    def make_default_search(self, data: LoadedDataset) -> BaseSearch:
        setting, label = self.options.decision_threshold, self.get_positive_label(data)
        if isinstance(setting, dict):
            setting = setting | {"pos_label": label}
        elif isinstance(setting, str) and setting in POSITIVE_CLASS_SCORERS:
            setting = with_positive(setting, label)
        elif isinstance(setting, int | float) and not isinstance(setting, bool):
            check_number("decision_threshold", setting, 0, 1, closed="both")
            setting = {"probability": setting, "pos_label": label}
        return hybjax.ParsimoniousClassifier(decision_threshold=setting)

    def list_label_columns(self, target_name: str) -> list[str]:
        return [target_name]

    def list_numeric_columns(self, roles: Roles) -> list[str]:
        return list_numeric_roles(roles)

    def read_new_target(
        self, column: pd.Series, notation: Notation, result: Result, model: Any
    ) -> pd.Series:
        tokens = result["literal_tokens"].get(result["target"], [])
        return read_known_labels(column, notation, model.classes_, tokens)

    def get_strata(self, data: LoadedDataset) -> np.ndarray:
        return data.y.to_numpy()

    def get_magnitudes(self, data: LoadedDataset) -> None:
        return None

    def get_positive_label(self, data: LoadedDataset) -> Any:
        labels, name = sorted(set(data.y.tolist())), self.options.scoring
        if len(labels) != 2:
            return super().get_positive_label(data)
        if self.options.data.positive is not None:
            return _find_label(self.options.data.positive, labels)
        if name not in POSITIVE_CLASS_SCORERS:
            return labels[1]
        if 1 not in labels:  # the label that scikit-learn scores
            raise ValueError(
                f"scoring={name} needs a positive class. Set data.positive to "
                f"{labels[0]!r} or {labels[1]!r}."
            )
        return labels[labels.index(1)]

    def resolve_scoring(self, name: str | None, positive: Any) -> Any:
        is_named = self.options.data.positive is not None and positive is not None
        if name in POSITIVE_CLASS_SCORERS and is_named:
            return with_positive(name, positive)
        return name

    def fit_no_skill(self, data: LoadedDataset, scoring: Any) -> Any:
        return explain.no_skill(data.y, True, data.weight, scoring=scoring)

    def pool_predictions(self, folds: FoldInputs, y: Any) -> StoredClassifier:
        return pool_classifiers(folds, np.unique(y))

    def predict_last_values(
        self, data: LoadedDataset, test: np.ndarray, no_skill: Any
    ) -> StoredClassifier:
        """The probabilities are the label's transition rates before the test rows."""
        classes, (y, weight) = no_skill.classes_, self.encode_rows(data)
        one_hot = Classification(classes).encode_outputs(y)
        last = self._find_last_values(one_hot, data)
        is_first, last = np.isnan(last[test, 0]), np.nan_to_num(last)
        weighted = one_hot if weight is None else one_hot * weight[:, None]
        weighted, earlier = weighted / weighted.sum(1).mean(), slice(test.min())
        # Laplace's rule keeps the log loss finite.
        transitions = last[earlier].T @ weighted[earlier] + 1
        transitions /= transitions.sum(1, keepdims=True)
        return StoredClassifier(
            classes,
            np.where(is_first, no_skill.labels, classes[last[test].argmax(1)]),
            np.where(
                is_first[:, None], no_skill.probabilities, last[test] @ transitions
            ),
        )

    def diagnose_predictions(
        self, model: Any, data: LoadedDataset, positive: Any
    ) -> Result:
        return {"classes": measure_classes(model, *self.encode_rows(data), positive)}

    def list_outputs(self, estimator: Any, positive: Any) -> list[Any] | None:
        """Of several classes, each one's odds are against the first."""
        if not isinstance(estimator, LogisticRegression):
            return None
        return estimator.classes_[1:].tolist() if positive is None else [positive]

    def compute_raw_scores(self, estimator: Any, X: Any, positive: Any) -> np.ndarray:
        logits = estimator.decision_function(X)
        if logits.ndim > 1:
            return logits[:, 1:] - logits[:, :1]
        return logits[:, None] * (1 if positive == estimator.classes_[1] else -1)

    def predict_table(
        self, model: Any, X: pd.DataFrame, exposure: pd.Series | None
    ) -> pd.DataFrame:
        table = super().predict_table(model, X, exposure)
        if not hasattr(model, "predict_proba"):
            return table
        names = [f"probability_{label}" for label in model.classes_]
        return table.join(pd.DataFrame(model.predict_proba(X), columns=names))

    def describe_prediction(self, result: Result) -> str:
        if result["positive"] is None:
            return "the probability of each class"
        return f"the probability that {result['target']} is {result['positive']}"

    def describe_coefficients(self, result: Result) -> str:
        event = f"that {result['target']} is {result['positive']}"
        if result["positive"] is None:
            event = f"of each class against {result['classes']['labels'][0]}"
        return f"The factor on the odds {event}"
