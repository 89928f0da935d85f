"""A fitted search as scikit-learn sees it: a selector, and a model."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import sklearn
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, estimator_html_repr
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted, validate_data

from hybjax.data import inputs
from hybjax.data.categories import warn_of_unseen_values
from hybjax.data.columns import iter_row_blocks, take_columns, take_rows
from hybjax.estimators.interface import display, labels
from hybjax.evaluation.fallback.fitting import score_model
from hybjax.targets import get_target_class
from hybjax.warning_filters import keep_filters

# Predictions are made in blocks of rows, so that a kernel's matrix, or a table of
# one-hot columns, is never held for a whole large table.
BLOCK_ROWS = 8192


def _supports_method(method: str) -> Callable[[Any], bool]:
    def has_method(search: Any) -> bool:
        model = getattr(search, "best_estimator_", getattr(search, "estimator", None))
        if model is None:  # the search selects a model family
            return method in get_target_class(search).prediction_methods
        return hasattr(model, method)

    return has_method


class FittedSearch(SelectorMixin, BaseEstimator):
    """The selector and prediction methods, which delegate to the chosen model."""

    scoring: Any
    support_: np.ndarray
    best_estimator_: Pipeline
    _names: np.ndarray  # the labels of the input columns

    def _check_table(self, X: Any, *, reset: bool) -> Any:
        """Validate ``X``. Its labels are recorded if ``reset``, or else checked."""
        table = inputs.convert_to_table(X)
        if reset:
            self._names = inputs.get_column_names(X if hasattr(X, "columns") else table)
        else:
            labels.check_order(X, self._names)
        validate_data(self, table, reset=reset, skip_check_array=True)
        return table

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.support_

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "best_estimator_")

    @keep_filters()
    def _call_in_blocks(self, method: str, X: Any) -> np.ndarray:
        check_is_fitted(self)
        X = self._check_table(X, reset=False)
        warn_of_unseen_values(self.best_estimator_, X)
        predict = getattr(self.best_estimator_, method)
        if X.shape[0] <= BLOCK_ROWS:
            return predict(X)
        blocks = (
            take_rows(X, rows) for rows in iter_row_blocks(X.shape[0], BLOCK_ROWS)
        )
        return np.concatenate([predict(block) for block in blocks])

    def transform(self, X: Any) -> Any:
        """Return the selected columns of ``X``, without preprocessing."""
        support = self._get_support_mask()
        X = self._check_table(X, reset=False)
        kept = take_columns(X, np.flatnonzero(support))
        if not isinstance(kept, pd.DataFrame):
            return kept
        # The mixin's own ``transform`` takes numbers only. On a row of them, it shows
        # whether ``set_output`` has asked for frames.
        zeros = pd.DataFrame(np.zeros((1, X.shape[1])), columns=X.columns)
        as_array = isinstance(super().transform(zeros), np.ndarray)
        return kept.to_numpy() if as_array else kept

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the labels of the kept columns: a frame's, or x0, x1 and so on."""
        if input_features is None:
            support = self._get_support_mask()
            return self._names[support]
        return super().get_feature_names_out(input_features)

    def predict(self, X: Any) -> np.ndarray:
        """Return the chosen model's predictions. ``X`` has all input columns."""
        return self._call_in_blocks("predict", X)

    @available_if(_supports_method("predict_proba"))
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the chosen model's probability of each of ``classes_``."""
        return self._call_in_blocks("predict_proba", X)

    @available_if(_supports_method("predict_log_proba"))
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the logarithms of ``predict_proba``."""
        return self._call_in_blocks("predict_log_proba", X)

    @available_if(_supports_method("decision_function"))
    def decision_function(self, X: Any) -> np.ndarray:
        """Return the chosen model's decision values."""
        return self._call_in_blocks("decision_function", X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the score by ``scoring``, or R² or accuracy if that is None."""
        check_is_fitted(self)
        scoring = self.scoring or get_target_class(self).score_method_scoring
        inputs.check_alignment(X, y=y, sample_weight=sample_weight)
        y = np.asarray(y)
        y = y.ravel() if y.shape[1:] == (1,) else y
        weight = None if sample_weight is None else np.asarray(sample_weight, float)
        if isinstance(scoring, str):  # it only asks for predictions, here in blocks
            return score_model(self, scoring, X, y, weight)
        X = self._check_table(X, reset=False)
        warn_of_unseen_values(self.best_estimator_, X)
        return score_model(self.best_estimator_, scoring, X, y, weight)

    @property
    def classes_(self) -> np.ndarray:
        return self.best_estimator_.classes_

    def _repr_html_(self) -> str:
        is_fitted = self.__sklearn_is_fitted__()
        return display.render_html(self) if is_fitted else estimator_html_repr(self)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        bundle = {"text/plain": repr(self)}
        if sklearn.get_config()["display"] == "diagram":
            bundle["text/html"] = self._repr_html_()
        return bundle

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.allow_nan = True
        return tags
