"""One candidate's fits through scikit-learn.

This is what joblib's workers run, so it never imports JAX.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin, clone

from hybjax.data.columns import take_columns, take_rows
from hybjax.data.preparation import arguments
from hybjax.data.preparation.layout import Layout
from hybjax.data.preparation.remapping import ColumnSample, has_settings, remap_settings
from hybjax.evaluation.fallback.deprecations import replace_deprecated_params
from hybjax.evaluation.task import CrossValidationTask
from hybjax.metrics import call_scorer, get_output_type
from hybjax.space import Params
from hybjax.targets import find_classes


class TargetScale(NamedTuple):
    """The mean and standard deviation that standardise a regression target."""

    mean: Any
    deviation: Any

    @classmethod
    def from_values(cls, y: np.ndarray) -> "TargetScale":
        """Return the scale of ``y``, of shape (rows,) or (rows, targets)."""
        deviation = y.std(0)
        return cls(y.mean(0), np.where(deviation > 0, deviation, 1.0))

    def standardise(self, y: np.ndarray) -> np.ndarray:
        """Return ``y`` standardised."""
        return (y - self.mean) / self.deviation

    def unstandardise(self, values: np.ndarray) -> np.ndarray:
        """Return standardised ``values`` in the target's original units."""
        return values * self.deviation + self.mean


class _RescaledRegressor(RegressorMixin, BaseEstimator):
    """A model of the standardised target, predicting in the user's units."""

    def __init__(self, model: Any, scale: TargetScale) -> None:
        self.model, self.scale = model, scale

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def fit(self, X: Any, y: Any) -> "_RescaledRegressor":
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self.scale.unstandardise(self.model.predict(X))


def unwrap_model(model: Any) -> Any:
    """Return the user's estimator inside a candidate's fitted model."""
    return model.model if isinstance(model, _RescaledRegressor) else model


def clone_with_params(estimator: Any, params: Params) -> Any:
    """Return a clone with copies of ``params``, which override its own parameters."""
    model = replace_deprecated_params(clone(estimator))
    return replace_deprecated_params(model.set_params(**clone(params, safe=False)))


class CandidateModel:
    """The estimator of ``task`` with ``params``, on the columns in ``column_mask``."""

    def __init__(
        self, task: CrossValidationTask, column_mask: np.ndarray, params: Params
    ) -> None:
        self.task, self.X = task, take_columns(task.X, column_mask)
        self.group_index = task.group_index[column_mask]
        self.template = clone_with_params(task.estimator, params)
        self._has_settings = has_settings(self.template)
        self._layout = (task.layout or Layout.of(task.X)).take(column_mask)
        selected_arguments = arguments.select_argument_columns(
            task.fit_params, column_mask
        )
        self._fit_params = arguments.remap_arguments(selected_arguments, self._layout)

    def get_weight(self, rows: np.ndarray) -> np.ndarray | None:
        return None if self.task.weight is None else self.task.weight[rows]

    def fit(self, rows: np.ndarray) -> Any:
        """Return a new model, fitted on the row indices ``rows``."""
        task = self.task
        X, y = take_rows(self.X, rows), task.y[rows]
        if task.target_type.is_degenerate(y):
            return task.target_type.make_baseline_estimator().fit(X, y)
        model = clone(self.template)
        if self._has_settings or self._layout.n_codes.any():
            remap_settings(model, self._layout, ColumnSample(self.X, task.y, rows))
        fit_params = arguments.select_argument_rows(self._fit_params, rows, len(task.y))
        if not task.standardise:
            arguments.fit_model(model, X, y, self.get_weight(rows), fit_params)
            return model
        scale = TargetScale.from_values(y)
        fit_params = arguments.map_targets(fit_params, scale.standardise)
        arguments.fit_model(
            model, X, scale.standardise(y), self.get_weight(rows), fit_params
        )
        return _RescaledRegressor(model, scale)

    def score(self, model: Any, rows: np.ndarray) -> float:
        """Return the score of the fitted ``model`` on the row indices ``rows``."""
        X, y = take_rows(self.X, rows), self.task.y[rows]
        scoring, classes = self.task.scoring, self.task.classes
        return score_model(model, scoring, X, y, self.get_weight(rows), classes)


def make_row_scorer(
    model: Any,
    scoring: Any,
    X: Any,
    y: np.ndarray,
    weight: np.ndarray | None,
    classes: np.ndarray | None = None,
) -> Callable[[np.ndarray | slice], float]:
    """Return a function that scores the fitted ``model`` on any part of these rows.

    It predicts once if it can. ``classes`` are by default those of ``model`` and of
    ``y``, so the score stays finite where either lacks a class.
    """
    outputs = get_output_type(find_classes(model, y, classes))
    metric = outputs.find_metric(scoring)
    if metric is None:

        def call_on_rows(rows: np.ndarray | slice) -> float:
            row_weight = None if weight is None else weight[rows]
            return call_scorer(scoring, model, take_rows(X, rows), y[rows], row_weight)

        return call_on_rows
    response = outputs.predict_response(model, X, metric.response)
    target = outputs.encode_target(y)
    all_weight = np.ones(len(y)) if weight is None else weight
    return lambda rows: metric.score_rows(
        target[..., rows], response[..., rows], all_weight[rows]
    )


def score_model(*arguments: Any) -> float:
    """Return the score on all rows, given the ``arguments`` of ``make_row_scorer``."""
    return make_row_scorer(*arguments)(slice(None))
