"""What is predicted. Each type of target is one module, behind ``Target``."""

from typing import Any

import numpy as np

from hybjax.data import inputs
from hybjax.metrics.outputs import ClassOutputs, ValueOutputs, get_output_class
from hybjax.targets.base import EstimatorTarget, LeastSquaresEncoding, Target
from hybjax.targets.classification import Classification
from hybjax.targets.linear_model import Loss, LossTerms
from hybjax.targets.loss import LossTarget
from hybjax.targets.regression import Regression
from hybjax.targets.survival import CoxRegression, Survival, point_to_survival
from hybjax.targets.tweedie import Tweedie

__all__ = [
    "Classification",
    "CoxRegression",
    "EstimatorTarget",
    "LeastSquaresEncoding",
    "Loss",
    "LossTarget",
    "LossTerms",
    "Regression",
    "Survival",
    "Target",
    "Tweedie",
    "find_classes",
    "get_target_class",
    "infer_target",
    "make_target",
    "read_target",
]


_TARGET_CLASSES: dict[type, type[EstimatorTarget]] = {
    ClassOutputs: Classification,
    ValueOutputs: Regression,
}


def get_target_class(estimator: Any) -> type[EstimatorTarget]:
    """Return the type of target that the scikit-learn ``estimator`` predicts."""
    return _TARGET_CLASSES[get_output_class(estimator)]


def make_target(estimator: Any, y: np.ndarray) -> Target:
    """Return the target that the scikit-learn ``estimator`` makes of the checked y."""
    return get_target_class(estimator).from_values(y)


def infer_target(y: np.ndarray) -> Target:
    """Return the target of ``y`` by its values alone, where there is no estimator."""
    has_labels = y.ndim == 1 and inputs.infer_target_type(y) == "classes"
    return (Classification if has_labels else Regression).from_values(y)


def read_target(
    estimator: Any, y: Any, row_count: int, weight: np.ndarray | None
) -> tuple[Target, np.ndarray]:
    """Return the target of ``estimator``, and the user's ``y`` as a checked array.

    ``estimator.make_target(y)`` decides. If that is absent or returns None, the target
    is classes or real values, by scikit-learn's tags.
    """
    inputs.require_target(y)
    target = estimator.make_target(y) if hasattr(estimator, "make_target") else None
    if target is None:
        point_to_survival(y)
        target_class = get_target_class(estimator)
        y = target_class.check_estimator_values(estimator, y, row_count, weight)
        return target_class.from_values(y), y
    if not isinstance(target, Target):
        raise TypeError(
            f"{type(estimator).__name__}.make_target must return a "
            f"hybjax.targets.Target instance, not {target!r}."
        )
    return target, target.check_values(y, row_count, weight)


def find_classes(
    model: Any, y: np.ndarray, known: np.ndarray | None = None
) -> np.ndarray | None:
    """Return the ``known`` classes, or else those of a fitted classifier and ``y``."""
    if known is not None:
        return known
    return get_target_class(model).from_models([model], y).classes
