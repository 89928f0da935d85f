"""The logistic regressions that JAX supports, and the choice of their solvers."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.stats import loguniform
from sklearn.linear_model import LogisticRegression
from sklearn.utils.class_weight import compute_class_weight

from hybjax.models import array_ops, importance, selection
from hybjax.models.arrays import DeviceData, Hypers
from hybjax.models.base import (
    Family,
    Fit,
    Fold,
    Shape,
    Solver,
    Unsupported,
    make_c_distribution,
    read_positive,
    register,
    require_setting,
)
from hybjax.models.logistic import newton
from hybjax.models.logistic.descent import MAX_HESSIAN_SIDE, DescentSolver
from hybjax.models.logistic.shared_products import SharedProductsSolver
from hybjax.space import Params

TYPICAL_STEP_COUNT = 7  # of Newton's method
ROW_WORK = 600  # a row's exponentials in one step, for each class, as multiplications
# From these rows and values, a CPU's time goes to products, which float32 halves.
MIN_FLOAT32_ROWS, MIN_FLOAT32_VALUES = 500, 30_000
# Bounds on any logit's error. A log loss moves by at most twice as much as the logits.
# A discontinuous score needs the order of rows whose logits nearly tie.
SMOOTH_TOLERANCE, ORDER_TOLERANCE = 5e-5, 1e-6
MIN_CURVATURE = 1e-9  # keeps a working response finite where a probability is 0 or 1


@register
@dataclass(frozen=True)
class LogisticFamily(Family):
    intercept: bool
    class_weight: str | tuple[tuple[Any, float], ...] | None

    estimator = LogisticRegression
    traced = ("C", "alpha")  # C is deprecated, for alpha = 1 / C
    has_saliency = has_traced_importance = runs_eagerly = True

    @classmethod
    def read(cls, settings: Params) -> Family:
        require_setting(settings, "l1_ratio", 0)
        require_setting(settings, "dual", False, "deprecated")
        if settings["solver"] == "liblinear":
            raise Unsupported("solver='liblinear' penalises the intercept")
        requested = settings["class_weight"]
        if isinstance(requested, dict) and all(
            value > 0 for value in requested.values()
        ):
            requested = tuple(requested.items())
        else:
            require_setting(settings, "class_weight", None, "balanced")
        return cls(bool(settings["fit_intercept"]), requested)

    @classmethod
    def space(cls, settings: Params, mass: float) -> Params:
        if _takes_alpha(settings):
            return {"alpha": loguniform(1e-3 * mass, 1e5 * mass)}
        return {"C": make_c_distribution(mass)}

    def hypers(self, settings: Params) -> tuple[float, ...]:
        if _takes_alpha(settings):
            return (read_positive(settings, "alpha"),)
        if settings["alpha"] != 1:  # the other back end knows which was set last
            raise Unsupported("both alpha and the deprecated C are set")
        return (1 / read_positive(settings, "C"),)

    def fit(self, fold: Fold, hypers: Hypers) -> Fit:
        return newton.fit_by_newton(fold, hypers[0], self.intercept)

    @property
    def ignores_shifts(self) -> bool:
        return self.intercept

    def class_factors(
        self, classes: np.ndarray, codes: np.ndarray, weight: np.ndarray
    ) -> np.ndarray:
        if isinstance(self.class_weight, tuple):
            by_label = dict(self.class_weight)
            return compute_class_weight(by_label, classes=classes, y=classes)
        factors = np.ones(len(classes))
        if self.class_weight == "balanced":
            totals = np.bincount(codes, weight, len(classes))
            factors[totals > 0] = totals[totals > 0].mean() / totals[totals > 0]
        return factors

    def work(self, shape: Shape, width: int) -> float:
        side = _compute_hessian_side(shape, width)
        by_row = 2 * side**2 + ROW_WORK * shape.n_outputs
        reduction_work = super().work(shape, width) * (width > shape.n_rows)
        return reduction_work + TYPICAL_STEP_COUNT * (shape.n_rows * by_row + side**3)

    def n_bytes(self, shape: Shape, width: int) -> int:
        side = _compute_hessian_side(shape, width)
        by_row = 3 * width + 2 * side + shape.n_outputs * (2 * shape.n_outputs + 32)
        return 8 * (shape.n_rows * by_row + 4 * side**2)

    def shortcuts(self, shape: Shape, n_selected: int) -> tuple[Solver, ...]:
        widths = selection.select_linear_widths(shape, n_selected)
        value_count = shape.n_rows * min(widths[-1], shape.n_rows)
        is_large = (
            shape.n_rows >= MIN_FLOAT32_ROWS and value_count >= MIN_FLOAT32_VALUES
        )
        # A discontinuous score needs the rows' order. Many rows average errors out.
        tolerance = 1e-8 if not shape.smooth else 3e-5 if is_large else 1e-5
        float64_solver = DescentSolver(
            widths, self.intercept, shape.n_outputs, tolerance, is_large
        )
        float32_solvers = (
            (replace(float64_solver, dtype="float32"),)
            if is_large and shape.smooth
            else ()
        )
        if not shape.batched:
            return (*float32_solvers, float64_solver)
        # Newton's method comes next in any case, but is too slow for a large Hessian.
        is_hessian_large = _compute_hessian_side(shape, widths[-1]) > MAX_HESSIAN_SIDE
        fallback = (float64_solver,) if is_hessian_large else ()
        if shape.slow_float64:
            return fallback or float32_solvers
        if shape.n_columns > shape.n_rows:
            return fallback
        width = selection.choose_batch_width(shape, n_selected)
        bound = SMOOTH_TOLERANCE if shape.smooth else ORDER_TOLERANCE
        return SharedProductsSolver(
            width, self.intercept, shape.n_outputs, bound
        ), *fallback

    def extend(self, data: DeviceData) -> DeviceData:
        rounded: Any = np.asarray(data.columns, np.float32)
        return data._replace(rounded=rounded)

    def saliency(self, fold: Fold, fit: Fit, hypers: Hypers) -> np.ndarray:
        """Return the importances of the weighted least squares solved by ``fit``.

        Each row has one curvature for all classes: their mean.
        """
        X, labels, weight, column_count, _ = fold
        xp, is_present = array_ops.get_namespace(X), labels.any(0)
        class_count = is_present.sum()
        logits = xp.where(is_present, fit.prediction, newton.ABSENT_LOGIT)
        probability = xp.exp(logits - logits.max(1, keepdims=True))
        probability /= probability.sum(1, keepdims=True)
        variance = (probability * (1 - probability)).sum(1)
        curvature = (variance / xp.maximum(class_count - 1, 1)).clip(MIN_CURVATURE)
        centred = logits - logits.mean(1, keepdims=True, where=is_present)
        response = (centred + (labels - probability) / curvature[:, None]) * is_present
        alpha = hypers[0] * (1 + (class_count == 2))  # as in ``newton``
        values = importance.compute_least_squares_importance(
            X, response, weight * curvature, alpha, self.intercept, column_count
        )
        return xp.where(class_count > 1, values, 0)

    @classmethod
    def refit_settings(cls, X: Any, n_classes: int) -> Params:
        # scikit-learn is slow to form a multinomial Hessian, and its conjugate
        # gradients need scaled columns.
        is_scaled = n_classes > 2 and np.square(np.asarray(X, float)).mean(0).max() <= 2
        is_small = X.shape[1] * n_classes <= (300 if is_scaled else 1000)
        solver = "newton-cholesky" if is_small else "newton-cg"
        return {"solver": solver, "tol": 1e-10, "max_iter": 1000}


def _takes_alpha(settings: Params) -> bool:
    return str(settings.get("C", "deprecated")) == "deprecated"


def _compute_hessian_side(shape: Shape, width: int) -> int:
    return (min(width, shape.n_rows) + 1) * (shape.n_outputs - 1)
