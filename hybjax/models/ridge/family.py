"""Ridge regression by the normal equations: ``(Xᵀ W X + alpha I) w = Xᵀ W y``."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.linear_model import Ridge

from hybjax.models import array_ops, importance, row_space, selection
from hybjax.models.arrays import DeviceData, Hypers
from hybjax.models.base import (
    Family,
    Fit,
    Fold,
    Shape,
    Solver,
    make_alpha_distribution,
    read_positive,
    register,
    require_setting,
)
from hybjax.models.ridge.grams import GramSolver, add_gram_matrices
from hybjax.space import Params

# Columns whose standard deviations differ by this ratio lose six digits in products.
MAX_SCALE_RATIO = 1e3


@register
@dataclass(frozen=True)
class RidgeFamily(Family):
    intercept: bool
    dual_norm: bool = False  # kernel ridge measures its complexity on the duals

    estimator = Ridge
    traced = ("alpha",)
    has_saliency = has_traced_importance = runs_eagerly = True

    @classmethod
    def read(cls, settings: Params) -> Family:
        require_setting(settings, "positive", False)
        return cls(bool(settings["fit_intercept"]))

    @classmethod
    def space(cls, settings: Params, mass: float) -> Params:
        return {"alpha": make_alpha_distribution(mass)}

    def hypers(self, settings: Params) -> tuple[float, ...]:
        return (read_positive(settings, "alpha"),)

    def fit(self, fold: Fold, hypers: Hypers) -> Fit:
        (alpha,), weight = hypers, fold.weight
        X = row_space.reduce_width(fold.X, alpha / weight.max())
        fraction = self.intercept * weight / weight.sum()
        X, mean = X - fraction @ X, fraction @ fold.y
        root = weight[:, None] ** 0.5
        scaled = X * root
        columns = array_ops.copy_transpose(scaled)
        right = columns @ (root * (fold.y - mean))
        coefficients = array_ops.solve(columns @ scaled, alpha, right)
        prediction = X @ coefficients + mean
        dual = weight[:, None] * (fold.y - prediction) / alpha
        return Fit(prediction, ((dual if self.dual_norm else coefficients) ** 2).sum())

    @property
    def ignores_shifts(self) -> bool:
        return self.intercept

    def shortcuts(self, shape: Shape, n_selected: int) -> tuple[Solver, ...]:
        if shape.n_outputs > 1:
            return ()
        widths = selection.select_linear_widths(shape, n_selected)
        return (GramSolver(widths, self.intercept, self.dual_norm),)

    def extend(self, data: DeviceData) -> DeviceData:
        return add_gram_matrices(data)

    def saliency(self, fold: Fold, fit: Fit, hypers: Hypers) -> np.ndarray:
        X, y, weight, count, _ = fold
        return importance.compute_least_squares_importance(
            X, y, weight, hypers[0], self.intercept, count
        )

    @classmethod
    def refit_settings(cls, X: Any, n_classes: int) -> Params:
        # Products of rows lose a small column beside a large one. An SVD does not, but
        # takes several times as long.
        if X.shape[1] <= X.shape[0] / 2:  # so every fold has more rows than columns
            return {"solver": "auto"}
        deviations = np.asarray(X, float).std(0)
        min_deviation = deviations.min(initial=np.inf, where=deviations > 0)
        return {
            "solver": "svd"
            if deviations.max() > MAX_SCALE_RATIO * min_deviation
            else "auto"
        }
