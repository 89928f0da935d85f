"""Counts and amounts: a positive mean with a log link, under a Tweedie deviance."""

from dataclasses import dataclass
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
import pandas as pd
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import GammaRegressor, PoissonRegressor, TweedieRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from hybjax.data import inputs
from hybjax.data.column_types import compose_functions
from hybjax.metrics import DevianceScorer, deviance, find_deviance_scorer
from hybjax.space import Params
from hybjax.targets.base import Outputs, Target, normalise_weight
from hybjax.targets.linear_model import ByRow, Loss, LossTerms
from hybjax.targets.loss import LossTarget, WorkingResponse

MIN_MEAN = 1e-30  # keeps the logarithm finite where all training targets are zero
# Of a softplus, which then follows a fitted ratio down to about a quarter of the mean.
SHARPNESS = 4.0

# From a fitted ratio to the mean, less 1, to its logarithm.
_convert_to_logarithm = compose_functions(
    partial(np.add, 1),
    partial(np.multiply, SHARPNESS),
    partial(np.logaddexp, 0),
    partial(np.multiply, 1 / np.logaddexp(0, SHARPNESS)),
    partial(np.maximum, MIN_MEAN),
    np.log,
)


class RelativeRates(WorkingResponse):
    """The ``LeastSquaresEncoding`` of ``y`` over its mean.

    A fitted ratio can be negative, so a softplus precedes the logarithm.
    """

    def _convert_to_raw(self, step: ByRow) -> ByRow:
        return _convert_to_logarithm(step)

    def make_linear_model(
        self, coefficients: Outputs, intercept: np.ndarray, params: Params
    ) -> Pipeline:
        compute_log_ratio = compose_functions(
            methodcaller("dot", self._scale * np.asarray(coefficients, float)),
            partial(np.add, self._scale * float(intercept[0])),
            _convert_to_logarithm,
        )
        baseline = self._fit_baseline(slice(None)) + params["shift"]
        model = self._target.make_fitted_model(np.array([params["slope"]]), baseline)
        step = FunctionTransformer(compute_log_ratio).set_output(transform="default")
        return Pipeline([("log_ratio", step), ("model", model)])


@dataclass(frozen=True)
class Tweedie(LossTarget):
    """A target whose variance is proportional to its mean to this ``power``.

    The power is 1 for counts (Poisson), 2 for positive amounts (gamma), and between
    them for amounts with exact zeros. ``is_rate`` says that y is per unit of exposure.
    """

    power: float
    is_rate: bool = False

    @property
    def loss_name(self) -> str:
        """The value of ``loss=``, which is also LightGBM's name of the objective."""
        return {1.0: "poisson", 2.0: "gamma"}.get(self.power, "tweedie")

    def check_domain(
        self, y: Any, row_count: int, weight: np.ndarray | None
    ) -> np.ndarray:
        """Return ``y`` as floats, or raise for a value that the loss does not allow."""
        subject, loss = (
            inputs.name_column(y, "The target y"),
            f"loss={self.loss_name!r}",
        )
        y = inputs.check_values(y, row_count, weight, f"A model with {loss}")
        if y.ndim > 1:
            raise ValueError(f"{loss} takes one target, and y has {y.shape[1]}.")
        text = f"{subject} is negative in {{rows}}, which {loss} does not allow."
        inputs.reject_rows(y < 0, weight, text)
        text = (
            f"{subject} is zero in {{rows}}, which {loss} does not allow. Use "
            "loss='tweedie' for amounts with zeros."
        )
        inputs.reject_rows(~deviance.is_in_domain(y, self.power), weight, text)
        return y

    def check_values(
        self, y: Any, row_count: int, weight: np.ndarray | None
    ) -> np.ndarray:
        values = self.check_domain(y, row_count, weight)
        count = np.count_nonzero(values * (weight is None or weight > 0))
        if count < 2:
            raise ValueError(
                f"{inputs.name_column(y, 'The target y')} is zero in every row"
                f"{' but one' * count}. Cross-validation needs two positive rows."
            )
        return values

    def convert_to_rates(
        self, y: Any, exposure: Any, weight: Any, row_count: int
    ) -> tuple[pd.Series, np.ndarray]:
        """Return ``y / exposure`` and ``weight * exposure``, of shape (row_count,).

        For counts this is the same model as an offset of ``log(exposure)``. A row with
        no exposure and a target of zero gets a weight of zero.
        """
        inputs.require_target(y)
        weight = inputs.check_weight(weight, row_count)
        values = self.check_domain(y, row_count, weight)
        subject = inputs.name_column(exposure, "exposure")
        exposure = check_exposure(exposure, row_count, weight)
        text = (
            f"{subject} is zero in {{rows}}, where {inputs.name_column(y, 'y')} is "
            "positive. Correct the exposure, or drop these rows."
        )
        inputs.reject_rows((exposure == 0) & (values > 0), weight, text)
        rates = values / np.where(exposure > 0, exposure, 1)
        weight = exposure if weight is None else np.where(weight, weight * exposure, 0)
        if not weight.any():
            raise ValueError(f"{subject} is zero in every row.")
        return pd.Series(rates, name=getattr(y, "name", None)), weight

    def make_loss(self, y: np.ndarray, weight: np.ndarray) -> Loss:
        def compute_terms(raw: ByRow) -> LossTerms:
            mean = np.exp(raw)
            values = deviance.compute_row_deviances(y, mean, self.power) / 2
            gradient, curvature = deviance.differentiate_deviance(y, mean, self.power)
            return LossTerms(weight * values, weight * gradient, weight * curvature)

        return compute_terms

    def fit_baseline(self, y: np.ndarray, weight: np.ndarray) -> float:
        return float(np.log(max(np.average(y, weights=weight), MIN_MEAN)))

    def compute_working_response(
        self, y: np.ndarray, weight: np.ndarray
    ) -> tuple[ByRow, ByRow]:
        """Return the logarithm of ``y`` or, if it has zeros, its ratio to the mean.

        No other transform of a rate with zeros is unbiased at every exposure.
        """
        mean = np.exp(self.fit_baseline(y, weight))
        return np.log(y) if y.all() else y / mean, weight

    def encode_least_squares(
        self, y: np.ndarray, weight: np.ndarray | None
    ) -> WorkingResponse:
        encoding = WorkingResponse if y.all() else RelativeRates
        return encoding(self, y, normalise_weight(weight, len(y)))

    def apply_inverse_link(self, raw: Any) -> Any:
        return np.exp(raw)

    def make_fitted_model(self, coefficients: np.ndarray, intercept: float) -> Any:
        model = self.make_linear_estimator().fit([[0]], [1])  # which sets its link
        model.coef_, model.intercept_ = coefficients, intercept
        model.n_features_in_ = len(coefficients)
        return model

    def resolve_scoring(self, scoring: Any) -> Any:
        own = DevianceScorer(self.power)
        if scoring is None or scoring == str(own):
            return own
        return find_deviance_scorer(scoring) or Target.resolve_scoring(self, scoring)

    def encode_outputs(self, y: np.ndarray) -> np.ndarray:
        return y

    def get_strata(self, y: np.ndarray) -> np.ndarray | None:
        """Return 0 for a positive row and 1 for a zero, so rare claims are spread."""
        return (y == 0).astype(int) if self.power < 2 else None

    def get_magnitudes(self, y: np.ndarray) -> np.ndarray | None:
        """A short exposure makes a rate extreme, and its weight small to match."""
        return None if self.is_rate else y

    def compute_row_losses(self, y: np.ndarray, predictions: np.ndarray) -> Outputs:
        return deviance.compute_row_deviances(y, predictions, self.power)[:, None]

    def estimate_dispersion(self, y: np.ndarray, weight: np.ndarray | None) -> float:
        """Return Pearson's estimate, for the model that predicts the mean."""
        weight = np.ones(len(y)) if weight is None else weight
        mean = np.average(y, weights=weight)
        variance = np.mean(weight * (y - mean) ** 2) or weight.mean() * mean**2
        return float(variance / mean**self.power)

    def compute_penalty_unit(self, y: np.ndarray, weight: np.ndarray | None) -> float:
        """scikit-learn adds its penalty to the mean deviance, and not to the sum."""
        total_weight = len(y) if weight is None else weight.sum()
        return self.estimate_dispersion(y, weight) / total_weight

    def make_linear_estimator(self) -> Any:
        if self.loss_name == "tweedie":
            return TweedieRegressor(power=self.power, link="log")
        return PoissonRegressor() if self.power == 1 else GammaRegressor()

    def make_baseline_estimator(self) -> DummyRegressor:
        return DummyRegressor()

    def get_lightgbm_objective(self) -> Params:
        if self.loss_name == "tweedie":
            return {"objective": "tweedie", "tweedie_variance_power": self.power}
        return {"objective": self.loss_name}


def check_exposure(
    exposure: Any, row_count: int, weight: np.ndarray | None = None
) -> np.ndarray:
    """Return ``exposure``, a number or an array, as floats of shape (row_count,)."""
    subject = inputs.name_column(exposure, "exposure")
    values = inputs.convert_to_numbers(exposure, subject)
    if not values.ndim:
        values = np.full(row_count, values)
    inputs.check_length(subject, values, row_count)
    text = f"{subject} is negative, missing or infinite in {{rows}}."
    inputs.reject_rows(~np.isfinite(values) | (values < 0), weight, text)
    return values
