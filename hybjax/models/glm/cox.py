"""Cox regression. After one sort, a step's sums over risk sets are cumulative sums."""

from dataclasses import dataclass

import numpy as np

from hybjax.metrics.survival import make_risk_sets
from hybjax.models import array_ops, importance, row_space
from hybjax.models.arrays import Hypers
from hybjax.models.base import Fit, Fold, register
from hybjax.models.glm.newton import ByRow, Derivatives, NewtonFamily, minimise_loss
from hybjax.targets import CoxRegression

# Keeps a working response finite for a row that is censored before the first event.
MIN_CURVATURE = 1e-12


@register
@dataclass(frozen=True)
class CoxFamily(NewtonFamily):
    estimator = CoxRegression

    @property
    def ignores_shifts(self) -> bool:
        return True

    def fit(self, fold: Fold, hypers: Hypers) -> Fit:
        (alpha,), risk_sets = hypers, make_risk_sets(fold.y[:, 0], fold.weight)
        unsorted = row_space.reduce_width(fold.X, alpha / fold.weight.max())
        X = unsorted[risk_sets.order]
        columns = array_ops.copy_transpose(X)

        def differentiate(risk: ByRow) -> Derivatives:
            hazards = risk_sets.compute_hazards(risk)
            expected = hazards.expected_events
            # The mean of each column over each risk set.
            means = (hazards.weighted_ratio[:, None] * X).cumsum(0)
            means /= hazards.risk_sum[:, None]
            hessian = columns * expected @ X - means.T * risk_sets.tied_events @ means
            return Derivatives(hazards.loss, expected - risk_sets.events, hessian)

        start = array_ops.get_namespace(X).zeros(len(columns))
        coefficients = minimise_loss(differentiate, X, start + alpha, start)
        return Fit((unsorted @ coefficients)[:, None], coefficients @ coefficients)

    def saliency(self, fold: Fold, fit: Fit, hypers: Hypers) -> np.ndarray:
        """Return the importances of the weighted least squares solved by ``fit``."""
        X, y, weight = map(np.asarray, fold[:3])
        risk = np.asarray(fit.prediction)[:, 0]
        _, gradient, curvature = CoxRegression.target.make_loss(y[:, 0], weight)(risk)
        curvature = np.maximum(curvature, MIN_CURVATURE * weight)
        response = (risk - gradient / curvature)[:, None]
        return importance.compute_least_squares_importance(
            X, response, curvature, float(hypers[0]), True
        )
