"""A target that is defined by its loss alone, in every model family."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression

from hybjax.data.splits import Split, list_calibration_splits
from hybjax.space import Params
from hybjax.targets.base import Outputs, Target, normalise_weight
from hybjax.targets.linear_model import (
    ByRow,
    LinearLossModel,
    Loss,
    minimise_linear_loss,
)

CUSTOM_OBJECTIVE = "custom"  # LightGBM's name for gradients that the caller supplies
CALIBRATION_TOLERANCE = 1e-4  # of a raw score, which then changes a loss by 1e-8
# The mean weight of a working response, which is mostly noise. A kernel's penalty is
# relative to it, and converges sooner from too high a start than from too low a one.
MEAN_PRECISION = 1 / 30
MIN_SLOPE = 1e-3  # fitted values that are worse than chance are shrunk, never negated


class LossTarget(Target):
    """One *raw score* for each row, fitted by a loss. A subclass needs ``make_loss``.

    The prediction is the raw score, and the default scorer is the negated mean loss.
    Override ``check_values`` for a ``y`` that is not plain numbers, and ``get_strata``
    to stratify the folds.
    """

    @abstractmethod
    def make_loss(self, y: np.ndarray, weight: np.ndarray) -> Loss:
        """Return the function from these rows' raw scores to their ``LossTerms``.

        ``y`` has a row for each element of ``weight``. The loss may couple the rows.
        """

    def fit_baseline(self, y: np.ndarray, weight: np.ndarray) -> float:
        """Return the constant raw score of least loss."""
        no_columns, zeros = np.empty((len(y), 0)), np.zeros(len(y))
        return minimise_linear_loss(self.make_loss(y, weight), no_columns, 0, zeros)[1]

    def compute_working_response(
        self, y: np.ndarray, weight: np.ndarray
    ) -> tuple[ByRow, ByRow]:
        """Return values and weights whose local weighted mean follows the raw score.

        The default is Newton's step from the baseline.
        """
        baseline = np.full(len(y), self.fit_baseline(y, weight))
        _, gradient, curvature = self.make_loss(y, weight)(baseline)
        return -gradient / curvature, curvature

    def apply_inverse_link(self, raw: Any) -> Any:
        """Return the predictions at the ``raw`` scores."""
        return raw

    def make_fitted_model(self, coefficients: np.ndarray, intercept: float) -> Any:
        """Return a scikit-learn model of the raw score ``X @ coefficients + b``."""
        model = LinearRegression()
        model.coef_, model.intercept_ = coefficients, intercept
        model.n_features_in_ = len(coefficients)
        return model

    def resolve_scoring(self, scoring: Any) -> Any:
        return LossScorer(self) if scoring is None else super().resolve_scoring(scoring)

    def encode_outputs(self, y: np.ndarray) -> np.ndarray:
        values, weight = self.compute_working_response(y, np.ones(len(y)))
        return values * weight

    def encode_least_squares(
        self, y: np.ndarray, weight: np.ndarray | None
    ) -> "WorkingResponse":
        return WorkingResponse(self, y, normalise_weight(weight, len(y)))

    def predict_baseline(self, y: np.ndarray, weight: np.ndarray | None) -> Any:
        baseline = self.fit_baseline(y, normalise_weight(weight, len(y)))
        return self.apply_inverse_link(baseline)

    def compute_row_losses(self, y: np.ndarray, predictions: np.ndarray) -> Outputs:
        return self.make_loss(y, np.ones(len(y)))(predictions).values[:, None]

    def compute_score_unit(self, y: np.ndarray, scoring: Any) -> float:
        """Under the default scorer, this is the no-skill loss."""
        if scoring != self.resolve_scoring(None):
            return super().compute_score_unit(y, scoring)
        baseline = np.full(len(y), self.predict_baseline(y, None))
        return float(self.compute_row_losses(y, baseline).mean()) or 1.0

    def make_linear_estimator(self) -> Any:
        return LinearLossModel(self)

    def make_baseline_estimator(self) -> Any:
        return LinearLossModel(self)

    def export_model(self, model: Any) -> Any:
        if not isinstance(model, LinearLossModel):
            return model
        if not len(model.coef_):
            return DummyRegressor().fit(np.empty((1, 0)), [model.intercept_])
        return self.make_fitted_model(model.coef_, model.intercept_)

    def get_lightgbm_objective(self) -> Params:
        return {"objective": CUSTOM_OBJECTIVE}


@dataclass(frozen=True)
class LossScorer:
    """The negated weighted mean of the loss of ``target``, as a scorer."""

    target: LossTarget

    perfect_score = 0.0

    def __call__(self, model: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        loss = self.target.make_loss(y, normalise_weight(sample_weight, len(y)))
        return -float(loss(self.target.predict_rows(model, X)).values.mean())

    def __str__(self) -> str:
        return f"neg_{type(self.target).__name__.lower()}_loss"


class WorkingResponse:
    """The ``LeastSquaresEncoding`` of a ``LossTarget``.

    The raw score is ``baseline + shift + slope * (fitted - mean)``. The last two
    parameters are fitted to held-out rows under the target's own loss.
    """

    def __init__(self, target: LossTarget, y: np.ndarray, weight: np.ndarray) -> None:
        self._target, self._y, self._row_weight = target, y, weight
        values, working_weight = target.compute_working_response(y, weight)
        self.weight = MEAN_PRECISION * normalise_weight(working_weight, len(y))
        values = values - np.average(values, weights=self.weight)
        self._scale = np.sqrt(np.average(values**2, weights=self.weight)) or 1.0
        self.values = (values / self._scale)[:, None]

    def reduce_outputs(self, values: Outputs) -> Outputs:
        return values

    def restore_outputs(self, values: Outputs) -> Outputs:
        return values

    def _fit_baseline(self, rows: np.ndarray | slice) -> float:
        return self._target.fit_baseline(self._y[rows], self._row_weight[rows])

    def _convert_to_raw(self, step: ByRow) -> ByRow:
        """Return a ``step`` in the working response on the scale of the raw score."""
        return step

    def decode_splits(
        self, splits: Sequence[Split], fitted: Sequence[Outputs]
    ) -> tuple[list[np.ndarray], Params]:
        """A split's raw scores are calibrated on the other splits of its repeat."""
        baselines, steps = [], []
        for (train, test), values in zip(splits, fitted, strict=True):
            mean = np.average(self.values[train, 0], weights=self.weight[train])
            step = self._scale * (np.asarray(values[:, 0], float) - mean)
            steps.append(self._convert_to_raw(step))
            baselines.append(np.full(len(test), self._fit_baseline(train)))

        def calibrate_on(selected: np.ndarray) -> tuple[float, float]:
            rows = np.concatenate([splits[index][1] for index in selected])
            (slope,), shift = minimise_linear_loss(
                self._target.make_loss(self._y[rows], self._row_weight[rows]),
                np.concatenate([steps[index] for index in selected])[:, None],
                0,
                np.concatenate([baselines[index] for index in selected]),
                CALIBRATION_TOLERANCE,
            )
            return (float(slope), shift) if slope > MIN_SLOPE else (MIN_SLOPE, 0.0)

        predictions = []
        for index, others in enumerate(list_calibration_splits(splits)):
            slope, shift = calibrate_on(others)
            raw = baselines[index] + shift + slope * steps[index]
            predictions.append(self._target.apply_inverse_link(raw))
        slope, shift = calibrate_on(np.arange(len(splits)))
        return predictions, {"slope": slope, "shift": shift}

    def make_linear_model(
        self, coefficients: Outputs, intercept: np.ndarray, params: Params
    ) -> Any:
        factor = params["slope"] * self._scale
        baseline = self._fit_baseline(slice(None)) + params["shift"]
        return self._target.make_fitted_model(
            factor * np.asarray(coefficients[:, 0], float),
            baseline + factor * float(intercept[0]),
        )
