"""One or several real values for each row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.linear_model import Ridge

from hybjax.data.inputs import Split
from hybjax.space import Params
from hybjax.targets.base import EstimatorTarget, Outputs, normalise_weight


class StandardisedValues:
    """The ``LeastSquaresEncoding`` of a regression."""

    def __init__(self, y: np.ndarray, weight: np.ndarray | None) -> None:
        self._shape, values = y.shape[1:], y.reshape(len(y), -1).astype(float)
        self._mean, deviation = values.mean(0), values.std(0)
        self._scale = np.where(deviation > 0, deviation, 1.0)
        self.values = (values - self._mean) / self._scale
        self.weight = normalise_weight(weight, len(y))

    def _decode_values(self, values: np.ndarray) -> np.ndarray:
        return (values * self._scale + self._mean).reshape(-1, *self._shape)

    def reduce_outputs(self, values: Outputs) -> Outputs:
        return values

    def restore_outputs(self, values: Outputs) -> Outputs:
        return values

    def decode_splits(
        self, splits: Sequence[Split], fitted: Sequence[Outputs]
    ) -> tuple[list[np.ndarray], Params]:
        return list(map(self._decode_values, fitted)), {}

    def make_linear_model(
        self, coefficients: Outputs, intercept: np.ndarray, params: Params
    ) -> Ridge:
        model = Ridge(alpha=params.get("alpha", 0.0))  # of a clone's refit
        model.coef_ = (coefficients * self._scale).T.reshape(*self._shape, -1)
        model.intercept_ = self._decode_values(intercept)[0]
        model.n_features_in_ = len(coefficients)
        return model


@dataclass(frozen=True)
class Regression(EstimatorTarget):
    """Values of this ``shape`` by row, under a squared error."""

    shape: tuple[int, ...] = ()

    is_least_squares = True
    loss_resolution = 1e-6  # an error is real down to the solvers' rounding

    @classmethod
    def from_values(cls, y: np.ndarray) -> Self:
        return cls(np.shape(y)[1:])

    @property
    def prediction_shape(self) -> tuple[int, ...]:
        return self.shape

    def encode_least_squares(
        self, y: np.ndarray, weight: np.ndarray | None
    ) -> StandardisedValues:
        return StandardisedValues(y, weight)

    def get_magnitudes(self, y: np.ndarray) -> np.ndarray:
        return y

    def compute_row_losses(self, y: np.ndarray, predictions: np.ndarray) -> Outputs:
        return np.square(predictions - y).reshape(len(y), -1)

    def make_linear_estimator(self) -> Ridge:
        return Ridge()

    def get_lightgbm_objective(self) -> Params:
        return {"objective": "regression"}
