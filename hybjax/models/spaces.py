"""Built-in spaces: a family's own, or the papers' ranges for other estimators."""

from typing import Any

import numpy as np
from scipy.stats import loguniform, randint
from sklearn import ensemble, linear_model, neighbors, neural_network, svm, tree

from hybjax.models.base import FAMILIES, make_alpha_distribution, make_c_distribution
from hybjax.space import Distributions, Params, Space, check_names, get_final_step
from hybjax.targets.linear_model import LinearLossModel


def _make_default_distributions(model: Any, n_train: int, mean_weight: float) -> Params:
    split = {"min_samples_split": randint(2, 26)}
    match model:
        case linear_model.LogisticRegressionCV():
            return {}
        case LinearLossModel():  # as for a logistic regression
            return {"alpha": loguniform(1e-3 * mean_weight, 1e5 * mean_weight)}
        case linear_model.Lasso():  # its loss is a weighted mean, and not a sum
            return {"alpha": make_alpha_distribution(1)}
        case svm.SVC() | svm.SVR() if model.kernel in ("rbf", "poly", "sigmoid"):
            return {"C": make_c_distribution(mean_weight), "gamma": loguniform(1e-5, 1)}
        case svm.SVC() | svm.SVR():
            return {"C": make_c_distribution(mean_weight)}
        case neural_network.MLPRegressor() | neural_network.MLPClassifier():
            return {
                "hidden_layer_sizes": randint(1, 26),
                "alpha": make_alpha_distribution(mean_weight),
            }
        case neighbors.KNeighborsRegressor() | neighbors.KNeighborsClassifier():
            return {"n_neighbors": randint(1, min(50, n_train) + 1), "p": randint(1, 4)}
        case tree.DecisionTreeRegressor() | tree.DecisionTreeClassifier():
            return {"max_depth": randint(2, 31), **split}
        case ensemble.RandomForestRegressor() | ensemble.RandomForestClassifier():
            sizes = {"n_estimators": randint(10, 501), "max_depth": randint(2, 21)}
            return sizes | split
    families = (
        FAMILIES[base_class]
        for base_class in type(model).__mro__
        if base_class in FAMILIES
    )
    return next(
        (family.space(model.get_params(), mean_weight) for family in families), {}
    )


def make_space(
    estimator: Any,
    distributions: Distributions | None,
    n_train: int,
    weight: np.ndarray | None = None,
) -> Space:
    """Return the space of ``distributions``, or ``estimator``'s default for None.

    The default depends on the training row count ``n_train``, and on the sample weights
    ``weight``, of shape (rows,).
    """
    if distributions is None:
        prefix, model = get_final_step(estimator)
        # The ranges span ten decades, so the weights' order of magnitude is enough.
        mean_weight = 1.0 if weight is None else 10.0 ** round(np.log10(weight.mean()))
        defaults = _make_default_distributions(model, n_train, mean_weight)
        distributions = {prefix + name: defaults[name] for name in defaults}
    space = Space(distributions)
    check_names(
        estimator, {dimension.name for dimension in space.dimensions if dimension.name}
    )
    return space
