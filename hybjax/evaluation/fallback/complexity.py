"""The papers' model complexity, which breaks ties between subsets of equal size."""

from typing import Any

import numpy as np
from sklearn import ensemble, kernel_ridge, neighbors, neural_network, svm, tree

from hybjax.space import get_final_step


def compute_model_complexity(fitted: Any) -> float:
    """Return the complexity of ``fitted``'s final step, or 0 for an unknown model."""
    _, model = get_final_step(fitted)
    match model:
        case kernel_ridge.KernelRidge():
            return float(np.square(model.dual_coef_).sum())
        case svm.SVC() | svm.SVR():
            return len(model.support_)
        case neural_network.MLPRegressor() | neural_network.MLPClassifier():
            return float(sum(np.square(layer).sum() for layer in model.coefs_))
        case neighbors.KNeighborsRegressor() | neighbors.KNeighborsClassifier():
            return 1 / model.n_neighbors
        case tree.DecisionTreeRegressor() | tree.DecisionTreeClassifier():
            return model.tree_.n_leaves
        case ensemble.RandomForestRegressor() | ensemble.RandomForestClassifier():
            return float(
                np.mean([member.tree_.n_leaves for member in model.estimators_])
            )
    coefficients = getattr(model, "coef_", None)
    return (
        float(np.square(coefficients).sum())
        if isinstance(coefficients, np.ndarray)
        else 0.0
    )
