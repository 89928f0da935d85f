"""The choice of preprocessing for a scikit-learn estimator.

Text is encoded, and missing values are imputed for an estimator that rejects them. Only
the estimators that are listed here get scaled columns.
"""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from sklearn import (
    calibration,
    compose,
    discriminant_analysis,
    ensemble,
    gaussian_process,
    kernel_ridge,
    linear_model,
    model_selection,
    multiclass,
    multioutput,
    naive_bayes,
    neighbors,
    neural_network,
    svm,
    tree,
)
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags

from hybjax.data.columns import describe_columns
from hybjax.data.preparation.members import (
    is_linear,
    iter_descendants,
    list_defining_packages,
    list_final_models,
)
from hybjax.data.preparation.remapping import check_settings
from hybjax.data.preparation.settings import HISTOGRAM_BOOSTING, has_native_categories
from hybjax.data.preparation.table import Preparation
from hybjax.space import get_final_step

# Kernels and distances that take any real numbers, and weigh columns by their spread.
_KERNELS = ("linear", "rbf", "laplacian", "poly", "polynomial", "sigmoid", "cosine")
_DISTANCES = (
    *("minkowski", "euclidean", "sqeuclidean", "nan_euclidean", "l2"),
    *("manhattan", "cityblock", "l1", "chebyshev"),
)

# Splits depend on the order of a column's values alone.
_TREES = (
    tree.BaseDecisionTree,
    ensemble.RandomForestClassifier,
    ensemble.RandomForestRegressor,
    ensemble.ExtraTreesClassifier,
    ensemble.ExtraTreesRegressor,
    ensemble.GradientBoostingClassifier,
    ensemble.GradientBoostingRegressor,
    *HISTOGRAM_BOOSTING,
)

# These pass every column to their models, in order and with its missing values.
_TRANSPARENT_WRAPPERS = (
    calibration.CalibratedClassifierCV,
    compose.TransformedTargetRegressor,
    ensemble.VotingClassifier,
    ensemble.VotingRegressor,
    model_selection.FixedThresholdClassifier,
    model_selection.GridSearchCV,
    model_selection.RandomizedSearchCV,
    model_selection.TunedThresholdClassifierCV,
    multiclass.OneVsRestClassifier,
    multioutput.MultiOutputRegressor,
)

# These reject names with characters such as "<" or ",", which categories often have.
_BOOSTING_LIBRARIES = {"lightgbm", "xgboost"}


def _needs_scaling(model: Any) -> bool:
    """Return True if a penalty, kernel or distance assumes columns of equal scale."""
    match model:
        case linear_model.RANSACRegressor():
            return False
        case (
            kernel_ridge.KernelRidge()
            | svm.SVC()
            | svm.SVR()
            | svm.NuSVC()
            | svm.NuSVR()
        ):
            return model.kernel in _KERNELS
        case neighbors.KNeighborsClassifier() | neighbors.KNeighborsRegressor():
            return model.metric in _DISTANCES and not model.metric_params
        case (
            gaussian_process.GaussianProcessClassifier()
            | gaussian_process.GaussianProcessRegressor()
        ):
            return model.kernel is None  # another has length scales in the user's units
        case (
            neural_network.MLPClassifier()
            | neural_network.MLPRegressor()
            | neighbors.NearestCentroid()
            | naive_bayes.GaussianNB()
            | discriminant_analysis.QuadraticDiscriminantAnalysis()
        ):
            return True
    # Centring would give a model without an intercept one after all.
    return is_linear(model) and getattr(model, "fit_intercept", True)


def _is_scale_invariant(model: Any) -> bool:
    return isinstance(model, _TREES) or bool(
        list_defining_packages(model) & _BOOSTING_LIBRARIES
    )


def _scales_columns(estimator: Any, is_requested: bool) -> bool:
    """``is_requested`` is True if the user asks to preprocess even for a pipeline."""
    if not is_requested and any(
        isinstance(part, Pipeline) for part in iter_descendants(estimator)
    ):
        return False  # its steps come first, and may need the user's units
    models = [
        model
        for model in list_final_models(estimator)
        if not _is_scale_invariant(model)
    ]
    return bool(models) and all(map(_needs_scaling, models))


def _scales_target(estimator: Any) -> bool:
    """Return True for a regressor with no intercept, or settings in target units."""
    _, estimator = get_final_step(estimator)
    return (
        _needs_scaling(estimator)
        and not isinstance(estimator, neighbors.KNeighborsRegressor)
        and not isinstance(estimator, linear_model.TweedieRegressor)  # has a link
        and not get_tags(estimator).target_tags.positive_only
        and getattr(estimator, "loss", None) != "poisson"
    )


def _accepts_codes(estimator: Any) -> bool:
    return all(
        isinstance(part, _TRANSPARENT_WRAPPERS) or has_native_categories(part)
        for part in iter_descendants(estimator)
    )


def _may_read_names(estimator: Any) -> bool:
    """Return True if code other than a scikit-learn model receives the table."""
    parts = list(iter_descendants(estimator))
    if any(list_defining_packages(part) & _BOOSTING_LIBRARIES for part in parts):
        return False
    return any(
        isinstance(part, Pipeline) or not type(part).__module__.startswith("sklearn.")
        for part in parts
    )


def _list_variants(estimator: Any, distributions: Any) -> list[Any]:
    """Return ``estimator`` with each listed choice, such as each searched kernel."""
    branches = distributions if isinstance(distributions, Sequence) else [distributions]
    known, variants = estimator.get_params(), [estimator]
    for branch in branches:
        for name, choices in branch.items() if isinstance(branch, Mapping) else ():
            if name not in known or not isinstance(choices, list | tuple | np.ndarray):
                continue
            for choice in choices:
                if isinstance(choice, bool) or not isinstance(choice, Real):
                    variants.append(clone(estimator).set_params(**{name: choice}))
    return variants


def should_preprocess(estimator: Any, preprocess: str | bool) -> bool:
    """Resolve ``preprocess``: "auto" is False if ``estimator`` prepares columns."""
    if preprocess != "auto":
        return bool(preprocess)
    return not isinstance(estimator, Pipeline) and not any(
        isinstance(part, compose.ColumnTransformer)
        for part in iter_descendants(estimator)
    )


def choose_preparation(
    estimator: Any,
    X: Any,
    names: np.ndarray,
    preprocess: str | bool = "auto",
    distributions: Any = None,
    *,
    can_scale_target: bool = False,
) -> Preparation:
    """Return the preparation of ``X`` that suits ``estimator``.

    It is valid for every choice in ``distributions``. ``names`` has shape (columns,).
    ``can_scale_target`` says that the target is fitted by least squares, and so may be
    standardised.
    """
    is_preprocessed = should_preprocess(estimator, preprocess)
    columns = describe_columns(X, names, infer_types=is_preprocessed)
    check_settings(estimator, names)
    is_frame = isinstance(X, pd.DataFrame)
    if not is_preprocessed:
        return Preparation(columns, passthrough=True, named=is_frame)
    variants = _list_variants(estimator, distributions)
    if all(map(_accepts_codes, variants)):
        models = [model for variant in variants for model in list_final_models(variant)]
        bins = [m.max_bins for m in models if isinstance(m, HISTOGRAM_BOOSTING)]
        return Preparation(columns, codes=True, max_codes=min(bins, default=None))
    is_requested = preprocess != "auto"
    return Preparation(
        columns,
        impute=not all(get_tags(variant).input_tags.allow_nan for variant in variants),
        accepts_sparse=all(get_tags(variant).input_tags.sparse for variant in variants),
        scale=all(_scales_columns(variant, is_requested) for variant in variants),
        scale_target=can_scale_target and all(map(_scales_target, variants)),
        named=is_frame and _may_read_names(estimator),
    )
