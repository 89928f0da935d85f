"""LightGBM trained on the gradients of a loss that it has no objective for."""

from typing import Any

import numpy as np

from hybjax.targets import LossTarget
from hybjax.targets.loss import CUSTOM_OBJECTIVE


class CustomObjective:
    """The derivatives of the loss of ``y``. The trees add to the score ``baseline``."""

    def __init__(
        self, target: LossTarget, y: np.ndarray, weight: np.ndarray | None
    ) -> None:
        weight = np.ones(len(y)) if weight is None else weight
        self._loss = target.make_loss(y, weight)
        self.baseline = target.fit_baseline(y, weight)

    def differentiate(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the gradient and the curvature at the trees' summed ``scores``."""
        _, gradient, curvature = self._loss(self.baseline + scores)
        return gradient, curvature

    def make_estimator_settings(self) -> dict[str, Any]:
        """Return the parameters under which LightGBM's estimator minimises the loss."""
        return {"objective": lambda _, scores: self.differentiate(scores)}

    def detach(self, estimator: Any) -> None:
        """Make the fitted ``estimator`` predict raw scores and load without hybjax."""
        estimator.set_params(objective=CUSTOM_OBJECTIVE)
        booster = estimator.booster_
        (tree,) = booster.dump_model(num_iteration=1)["tree_info"]
        for leaf in range(tree["num_leaves"]):
            value = booster.get_leaf_output(0, leaf)
            booster.set_leaf_output(0, leaf, self.baseline + value)
