"""The final model, made of scikit-learn's classes alone."""

import math
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import sklearn
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from hybjax.data.preparation import Preparation, arguments
from hybjax.data.preparation.remapping import ColumnSample, remap_settings
from hybjax.evaluation.fallback.backend import limit_blas_threads
from hybjax.evaluation.fallback.fitting import TargetScale, clone_with_params
from hybjax.evaluation.task import Complexity
from hybjax.models import refit_settings
from hybjax.problem.training_data import TrainingData
from hybjax.space import Distributions, Params
from hybjax.warning_filters import suppress_warnings


class ModelSpec(NamedTuple):
    """An estimator, what it receives, and what is searched of it."""

    estimator: Any
    preparation: Preparation
    distributions: Distributions | None = None
    complexity: Complexity | None = None
    held_out_fraction: float = 0  # of a split's training rows, that a search withholds


def use_default_config() -> Any:
    """Return a context with scikit-learn's default routing and output settings."""
    return sklearn.config_context(
        enable_metadata_routing=False, transform_output="default"
    )


def clone_with_seed(estimator: Any, seed: int) -> Any:
    """Return a clone of ``estimator`` with each unset ``random_state`` as ``seed``."""
    unseeded = [
        name
        for name, value in estimator.get_params().items()
        if name.rpartition("__")[2] == "random_state" and value is None
    ]
    return clone(estimator).set_params(**dict.fromkeys(unseeded, seed))


def fit_pipeline(
    estimator: Any,
    preparation: Preparation,
    support: np.ndarray,
    params: Params,
    rows: TrainingData,
    *,
    converge: bool = False,
) -> Pipeline:
    """Fit ``estimator`` with ``params`` on the ``support`` columns of ``rows``.

    The pipeline takes all input columns.

    ``converge`` says that the JAX back end scored the exact optimum, so that this fit
    has to reach it too.
    """
    X, y, weight, fit_params = rows.X, rows.y, rows.weight, rows.fit_params
    with ExitStack() as stack:
        stack.enter_context(use_default_config())
        prepared = replace(preparation, exact=converge).prepare(X, support, fit_params)
        stack.enter_context(limit_blas_threads(estimator, prepared.X))
        if converge:
            n_classes = math.prod(rows.target.prediction_shape)
            params = params | refit_settings(estimator, prepared.X, n_classes)
            # The user chose neither the solver nor its tolerance.
            stack.enter_context(suppress_warnings())
        model = clone_with_params(estimator, params)
        remap_settings(model, prepared.layout, ColumnSample(prepared.X, y, slice(None)))
        fit_params = arguments.remap_arguments(prepared.fit_params, prepared.layout)
        if preparation.scale_target:
            fit_params = arguments.map_targets(
                fit_params, TargetScale.from_values(y).standardise
            )
            model = TransformedTargetRegressor(
                model, transformer=StandardScaler(), check_inverse=False
            )
        arguments.fit_model(model, prepared.X, y, weight, fit_params)
    model = rows.target.export_model(model)
    return Pipeline([("prepare", prepared.transformer), ("model", model)])
