"""The held-out predictions of several folds' models, as one scikit-learn model.

Such a model takes a column of row indices as ``X``, so any scorer can score any part of
the pooled rows.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import rankdata
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from hybjax.targets import Classification

# Each fold's fitted model, and the rows that it predicts.
type FoldInputs = Sequence[tuple[Any, pd.DataFrame]]


def make_row_indices(row_count: int) -> np.ndarray:
    """Return the ``X`` of a stored model, of shape (row_count, 1)."""
    return np.arange(row_count)[:, None]


class StoredRegressor(RegressorMixin, BaseEstimator):
    """It predicts the elements of ``values`` at the row indices in ``X``."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.values[X[:, 0]]


def _has_output(name: str) -> Callable[[Any], bool]:
    return lambda model: getattr(model, name) is not None


class StoredClassifier(ClassifierMixin, BaseEstimator):
    """It predicts stored labels, and probabilities and decisions unless they are None.

    ``probabilities`` has shape (rows, classes).
    """

    def __init__(
        self,
        classes: np.ndarray,
        labels: np.ndarray,
        probabilities: np.ndarray | None = None,
        decisions: np.ndarray | None = None,
    ) -> None:
        self.classes, self.labels = classes, labels
        self.probabilities, self.decisions = probabilities, decisions

    @property
    def classes_(self) -> np.ndarray:
        return self.classes

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.labels[X[:, 0]]

    @available_if(_has_output("probabilities"))
    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        assert self.probabilities is not None
        return self.probabilities[X[:, 0]]

    @available_if(_has_output("decisions"))
    def decision_function(self, X: np.ndarray) -> np.ndarray:
        assert self.decisions is not None
        return self.decisions[X[:, 0]]


def _rank_rows(model: Any, X: pd.DataFrame, target: Classification) -> np.ndarray:
    """Return each row's rank, from 0 to 1, by its score for the second of two classes.

    Folds' models differ in their intercepts and scales. Pooled ranks leave that out of
    an AUC, which is then 0.5 with no skill.
    """
    if hasattr(model, "decision_function"):
        scores = model.decision_function(X)
    else:
        scores = target.predict_rows(model, X)[:, 1]
    return (rankdata(scores) - 0.5) / len(scores)


def pool_classifiers(folds: FoldInputs, classes: np.ndarray) -> StoredClassifier:
    """Return the concatenated predictions of ``folds``, over the sorted ``classes``."""
    target = Classification(classes)
    labels = np.concatenate([model.predict(X) for model, X in folds])
    probabilities = decisions = None
    if all(hasattr(model, "predict_proba") for model, _ in folds):
        probabilities = np.concatenate([target.predict_rows(*fold) for fold in folds])
    if len(classes) == 2:
        decisions = np.concatenate([_rank_rows(*fold, target) for fold in folds])
    return StoredClassifier(classes, labels, probabilities, decisions)
