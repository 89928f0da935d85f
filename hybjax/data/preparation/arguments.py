"""The arguments of an estimator's ``fit``: weights, values by row, and tables."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
import sklearn
from sklearn import compose, model_selection, multiclass
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import has_fit_parameter

from hybjax.data.columns import take_columns, take_rows
from hybjax.data.inputs import convert_to_table
from hybjax.data.preparation.layout import Layout
from hybjax.data.preparation.members import iter_descendants
from hybjax.data.preparation.settings import SETTINGS, remap_setting

FitParams = dict[str, Any]

_PAIRS = "eval_set"  # of a table and its target
_TABLES = ("eval_X", "X_val")
_TARGETS = ("eval_y", "y_val")

# These pass weights on under scikit-learn's metadata routing only.
_ROUTERS = (
    multiclass.OneVsOneClassifier,
    multiclass.OneVsRestClassifier,
    multiclass.OutputCodeClassifier,
)


def _strip_steps(name: str) -> str:
    """Return the argument ``name`` without its pipeline step prefixes."""
    return name.rpartition("__")[2]


def _map_value(function: Callable, value: Any) -> Any:
    """Apply ``function`` to ``value`` or, as LightGBM allows, to a tuple of them."""
    return tuple(map(function, value)) if isinstance(value, tuple) else function(value)


def _map_validation(params: FitParams, on_X: Callable, on_y: Callable) -> FitParams:
    mapped = dict(params)
    for name, value in params.items():
        if value is None:
            continue
        if _strip_steps(name) == _PAIRS:
            pairs = [value] if isinstance(value, tuple) else value
            mapped[name] = [(on_X(X), on_y(y)) for X, y in pairs]
        elif _strip_steps(name) in _TABLES:
            mapped[name] = _map_value(on_X, value)
        elif _strip_steps(name) in _TARGETS:
            mapped[name] = _map_value(on_y, value)
    return mapped


def map_tables(params: FitParams, function: Callable) -> FitParams:
    """Return ``params`` with ``function`` applied to each validation table."""
    return _map_validation(params, lambda X: function(convert_to_table(X)), lambda y: y)


def map_targets(params: FitParams, function: Callable) -> FitParams:
    """Return ``params`` with ``function`` applied to each validation target."""
    return _map_validation(params, lambda X: X, lambda y: function(np.asarray(y)))


def select_argument_columns(params: FitParams, kept: np.ndarray) -> FitParams:
    """Return ``params`` with validation tables reduced to the ``kept`` columns."""
    return map_tables(params, lambda X: take_columns(X, kept))


def remap_arguments(params: FitParams, layout: Layout) -> FitParams:
    """Return ``params`` with per-column arguments remapped to ``layout``."""
    return {
        name: remap_setting(_strip_steps(name), value, layout)
        for name, value in params.items()
    }


def is_per_row(name: str, value: Any, row_count: int) -> bool:
    """Return True if the fit argument ``name`` has one ``value`` for each row."""
    name = _strip_steps(name)
    if name.startswith("eval_") or name.endswith("_val") or name in SETTINGS:
        return False
    if isinstance(value, list | tuple):
        return len(value) == row_count
    return getattr(value, "shape", ())[:1] == (row_count,)


def select_argument_rows(
    params: FitParams, rows: np.ndarray, row_count: int
) -> FitParams:
    """Return ``params`` with per-row arguments indexed by ``rows``."""
    return {
        name: take_rows(value, rows) if is_per_row(name, value, row_count) else value
        for name, value in params.items()
    }


def _find_fit_target(estimator: Any) -> tuple[str, Any]:
    """Return the argument prefix of the model that ``fit`` delegates to, and it."""
    match estimator:
        case Pipeline():
            step, last = estimator.steps[-1]
            prefix, model = _find_fit_target(last)
            return f"{step}__{prefix}", model
        case compose.TransformedTargetRegressor() if estimator.regressor is not None:
            return _find_fit_target(estimator.regressor)
        case model_selection.GridSearchCV() | model_selection.RandomizedSearchCV():
            return _find_fit_target(estimator.estimator)
    return "", estimator


def check_takes_weights(estimator: Any) -> None:
    """Raise ``ValueError`` unless ``estimator.fit`` accepts ``sample_weight``."""
    model = _find_fit_target(estimator)[1]
    parameters = inspect.signature(model.fit).parameters.values()
    if not any(
        p.name == "sample_weight" or p.kind is p.VAR_KEYWORD for p in parameters
    ):
        raise ValueError(
            f"sample_weight was given, but {type(model).__name__}.fit does not take it."
        )


def _request_weights(estimator: Any) -> None:
    """Under metadata routing: models take the weights, and transformers do not."""
    for part in iter_descendants(estimator):
        if hasattr(part, "fit") and has_fit_parameter(part, "sample_weight"):
            part.set_fit_request(sample_weight=hasattr(part, "predict"))


def fit_model(
    model: Any, X: Any, y: np.ndarray, weight: np.ndarray | None, params: FitParams
) -> None:
    """Fit ``model``. ``weight`` and unprefixed ``params`` go to its last step."""
    routed = False
    if weight is not None:
        params = {"sample_weight": weight} | params
        routed = any(isinstance(part, _ROUTERS) for part in iter_descendants(model))
    prefix = "" if routed else _find_fit_target(model)[0]
    params = {name if "__" in name else prefix + name: params[name] for name in params}
    with sklearn.config_context(enable_metadata_routing=routed):
        if routed:
            _request_weights(model)
        model.fit(X, y, **params)
