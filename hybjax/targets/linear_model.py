"""A linear model of any differentiable loss, by SciPy's L-BFGS."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Float
from scipy import optimize, sparse
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import StandardScaler
from sklearn.utils.validation import check_is_fitted, validate_data

from hybjax.data import inputs
from hybjax.validation import check_number

ByRow = Float[np.ndarray, " rows"]

TOLERANCE = 1e-9  # of a gradient that is scaled to the units of the raw score
MAX_STEPS = 2000  # a fit takes 10 to 200


class LossTerms(NamedTuple):
    """A loss at given raw scores. All three arrays include the rows' weights.

    Attributes
    ----------
    values : array of shape (rows,)
        Their sum is the loss, which is never negative.
    gradient : array of shape (rows,)
        Of that sum, with respect to each row's raw score.
    curvature : array of shape (rows,)
        The second derivative, or a positive bound on it.
    """

    values: ByRow
    gradient: ByRow
    curvature: ByRow


Loss = Callable[[ByRow], LossTerms]  # of fixed rows, as a function of their raw scores


def minimise_linear_loss(
    loss: Loss, X: Any, alpha: float, offset: ByRow, tolerance: float = TOLERANCE
) -> tuple[np.ndarray, float]:
    """Minimise ``loss(offset + X @ w + b) + alpha |w|² / 2``, and return w and b.

    ``X`` is dense or sparse, and may have no columns. It is scaled internally.
    """
    curvature = loss(offset).curvature
    total, centre, scale = curvature.sum(), np.zeros(X.shape[1]), np.ones(X.shape[1])
    if not total > 0:  # the rows carry no information
        return centre, 0.0
    if X.shape[1]:
        moments = StandardScaler(with_mean=False).fit(X, sample_weight=curvature)
        scale = np.sqrt(moments.var_ + alpha / total)
        scale[moments.scale_ != np.sqrt(moments.var_)] = np.inf  # constant columns
        if not sparse.issparse(X):
            X, centre = X - moments.mean_, moments.mean_

    def compute_objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        coefficients = scaled[:-1] / scale
        values, gradient, _ = loss(offset + X @ coefficients + scaled[-1])
        by_column = (gradient @ X + alpha * coefficients) / scale
        value = values.sum() + alpha * coefficients @ coefficients / 2
        return value / total, np.append(by_column, gradient.sum()) / total

    options = {"gtol": tolerance, "ftol": 0, "maxiter": MAX_STEPS}
    with np.errstate(over="ignore", invalid="ignore"):  # the line search backs off
        result = optimize.minimize(
            compute_objective,
            np.zeros(X.shape[1] + 1),
            jac=True,
            method="L-BFGS-B",
            options=options,
        )
    if result.nit >= MAX_STEPS:
        message = f"The linear fit did not converge in {MAX_STEPS} steps. Raise alpha."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    coefficients = result.x[:-1] / scale
    return coefficients, float(result.x[-1] - centre @ coefficients)


class LinearLossModel(RegressorMixin, BaseEstimator):
    """Minimises the loss of a ``LossTarget``, plus ``alpha |coef_|² / 2``."""

    def __init__(self, target: Any, alpha: float = 1.0) -> None:
        self.target, self.alpha = target, alpha

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit the raw score. ``y`` is as ``target.check_values`` returns it."""
        check_number("alpha", self.alpha, 0)
        X = self._check_table(X, reset=True)
        weight = inputs.check_weight(sample_weight, X.shape[0])
        weight = np.ones(X.shape[0]) if weight is None else weight
        baseline = self.target.fit_baseline(y, weight)
        self.coef_, shift = minimise_linear_loss(
            self.target.make_loss(y, weight), X, self.alpha, np.full(len(y), baseline)
        )
        self.intercept_ = baseline + shift
        return self

    def _check_table(self, X: Any, *, reset: bool) -> Any:
        return validate_data(
            self,
            X,
            reset=reset,
            accept_sparse="csr",
            dtype=float,
            ensure_min_features=0,
        )

    def predict(self, X: Any) -> np.ndarray:
        """Return the raw score of each row of ``X``."""
        check_is_fitted(self)
        return self._check_table(X, reset=False) @ self.coef_ + self.intercept_
