"""scikit-learn's Poisson, gamma and Tweedie regressions.

They minimise half of the weighted mean deviance, plus ``alpha |w|² / 2``.
"""

from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np
from scipy.stats import loguniform
from sklearn.linear_model import GammaRegressor, PoissonRegressor, TweedieRegressor

from hybjax.metrics import deviance
from hybjax.models import array_ops, importance, row_space
from hybjax.models.arrays import Hypers
from hybjax.models.base import Family, Fit, Fold, Unsupported, register, require_setting
from hybjax.models.glm.newton import ByRow, Derivatives, NewtonFamily, minimise_loss
from hybjax.space import Params

MAX_CHOLESKY_COLUMNS = 1000  # of a refit: beyond it, forming the Hessian is too slow


@register
@dataclass(frozen=True)
class TweedieFamily(NewtonFamily):
    intercept: bool
    power: float
    has_log_link: bool

    estimator: ClassVar[type] = TweedieRegressor
    default_power: ClassVar[float] = 0  # for an estimator without that parameter

    @classmethod
    def read(cls, settings: Params) -> Family:
        require_setting(settings, "l1_ratio", 0)
        power = settings.get("power", cls.default_power)
        if not (isinstance(power, Real) and (power == 0 or float(power) >= 1)):
            raise Unsupported(f"power={power!r} has no JAX solver")
        require_setting(
            settings, "link", "auto", "log", *(() if power else ("identity",))
        )
        has_log_link = bool(power) or settings["link"] == "log"
        return cls(bool(settings["fit_intercept"]), float(power), has_log_link)

    @classmethod
    def space(cls, settings: Params, mass: float) -> Params:
        """Return a range that ignores ``mass``, since the loss is a weighted mean."""
        return {"alpha": loguniform(1e-6, 1e4)}

    @property
    def ignores_shifts(self) -> bool:
        return self.intercept

    def _differentiate(self, y: Any, mean: Any) -> tuple[Any, Any]:
        if self.has_log_link:
            return deviance.differentiate_deviance(y, mean, self.power)
        return mean - y, 1 + 0 * mean

    def fit(self, fold: Fold, hypers: Hypers) -> Fit:
        (alpha,), weight = hypers, fold.weight / fold.weight.sum()
        xp, is_train = array_ops.get_namespace(weight), weight > 0
        y, mean_y = xp.where(is_train, fold.y[:, 0], 1), weight @ fold.y[:, 0]
        curvature = self._differentiate(mean_y, mean_y)[1]
        X = row_space.reduce_width(fold.X, alpha / (curvature * weight.max()))
        X = xp.column_stack([X, xp.full(len(X), float(self.intercept))])
        columns = array_ops.copy_transpose(X)

        def predict(raw: ByRow) -> ByRow:
            return xp.exp(raw) if self.has_log_link else raw

        def differentiate(raw: ByRow) -> Derivatives:
            mean = predict(xp.where(is_train, raw, 0))
            gradient, curvature = self._differentiate(y, mean)
            loss = weight @ deviance.compute_row_deviances(y, mean, self.power) / 2
            hessian = columns * (weight * curvature) @ X
            return Derivatives(loss, weight * gradient, hessian)

        is_intercept = xp.arange(len(columns)) == len(columns) - 1
        baseline = xp.log(mean_y) if self.has_log_link else mean_y
        penalty, start = alpha * ~is_intercept, xp.where(is_intercept, baseline, 0)
        coefficients = minimise_loss(differentiate, X, penalty, start)
        return Fit(
            predict(X @ coefficients)[:, None], xp.square(coefficients[:-1]).sum()
        )

    def saliency(self, fold: Fold, fit: Fit, hypers: Hypers) -> np.ndarray:
        """Return the importances of the weighted least squares solved by ``fit``."""
        X, y, weight = map(np.asarray, fold[:3])
        mean = np.asarray(fit.prediction)[:, 0]
        gradient, curvature = self._differentiate(y[:, 0], mean)
        response = (np.log(mean) if self.has_log_link else mean) - gradient / curvature
        weight = weight * curvature / weight.sum()
        return importance.compute_least_squares_importance(
            X, response[:, None], weight, float(hypers[0]), self.intercept
        )

    @classmethod
    def refit_settings(cls, X: Any, n_classes: int) -> Params:
        solver = "newton-cholesky" if X.shape[1] <= MAX_CHOLESKY_COLUMNS else "lbfgs"
        return {"solver": solver, "tol": 1e-10, "max_iter": 1000}


@register
@dataclass(frozen=True)
class PoissonFamily(TweedieFamily):
    estimator, default_power = PoissonRegressor, 1


@register
@dataclass(frozen=True)
class GammaFamily(TweedieFamily):
    estimator, default_power = GammaRegressor, 2
