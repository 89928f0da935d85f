"""The protocol through which searches and model families use a target."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Protocol, Self

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from sklearn.dummy import DummyRegressor

from hybjax import metrics
from hybjax.data import inputs
from hybjax.data.inputs import Split
from hybjax.space import Params

Outputs = Float[np.ndarray, "rows outputs"]
# Of the absolute errors, so that a few data entry errors are ignored.
ERROR_QUANTILE = 0.9


class LeastSquaresEncoding(Protocol):
    """The target of some rows, for a model that minimises a squared error."""

    values: Outputs
    weight: Float[np.ndarray, " rows"]  # with a mean of 1, or less for noisy values

    def reduce_outputs(self, values: Outputs) -> Outputs:
        """Return ``values`` without an output that the others determine."""

    def restore_outputs(self, values: Outputs) -> Outputs:
        """Invert ``reduce_outputs``."""

    def decode_splits(
        self, splits: Sequence[Split], fitted: Sequence[Outputs]
    ) -> tuple[list[np.ndarray], Params]:
        """Return predictions, and the parameters that ``make_linear_model`` needs.

        ``fitted`` has the fitted ``values`` of each split's test rows. No split's
        predictions depend on its own test targets, if there are other splits.
        """

    def make_linear_model(
        self, coefficients: Outputs, intercept: np.ndarray, params: Params
    ) -> Any:
        """Return a fitted scikit-learn model that decodes ``X @ coefficients``.

        ``coefficients`` has shape (features, outputs), and ``intercept`` is the mean
        of ``values``.
        """


class Target(ABC):
    """A type of target. A *prediction* is a row's values or class probabilities.

    The defaults suit one real prediction for each row. To define a target by its loss
    alone, subclass ``LossTarget``. A target holds no rows, and must pickle.

    Attributes
    ----------
    classes : array or None
        The sorted labels that a scorer compares.
    is_least_squares : bool
        Whether the usual loss is a squared error, so that a linear fit is one solve.
    loss_resolution : float
        The fraction of the gain over no skill below which losses are equal.
    lightgbm_class_name : str
        The name of LightGBM's estimator for this target.
    """

    classes: np.ndarray | None = None
    is_least_squares = False
    loss_resolution = 1e-3  # a likelihood falls without limit as a model grows certain
    lightgbm_class_name = "LGBMRegressor"

    @property
    def labels(self) -> np.ndarray:
        """The sorted labels that a model can predict. A numeric target has none."""
        return np.empty(0)

    @property
    def has_labels(self) -> bool:
        """Whether the strata are the user's classes."""
        return len(self.labels) > 0

    @property
    def prediction_shape(self) -> tuple[int, ...]:
        """The shape of one row's prediction."""
        return ()

    @property
    def degrees_of_freedom(self) -> int:
        """The number of independent values in one row's prediction."""
        return math.prod(self.prediction_shape)

    @property
    def raw_score_count(self) -> int:
        """The number of functions that a linear model or a booster fits jointly."""
        return 1

    @abstractmethod
    def encode_least_squares(
        self, y: np.ndarray, weight: np.ndarray | None
    ) -> LeastSquaresEncoding:
        """Return ``y`` and its row weights as a least-squares problem."""

    @abstractmethod
    def compute_row_losses(self, y: np.ndarray, predictions: np.ndarray) -> Outputs:
        """Return the usual loss of each row, for each output alone."""

    @abstractmethod
    def make_linear_estimator(self) -> Any:
        """Return an unfitted linear estimator whose L2 penalty is ``alpha``."""

    @abstractmethod
    def get_lightgbm_objective(self) -> Params:
        """Return the parameters that name LightGBM's training objective."""

    def check_values(
        self, y: Any, row_count: int, weight: np.ndarray | None
    ) -> np.ndarray:
        """Return the user's ``y`` as the array that the other methods take.

        It has ``row_count`` rows. Those of zero ``weight`` are dropped afterwards, and
        need not be valid. Invalid values raise a ``ValueError``.
        """
        return inputs.check_values(y, row_count, weight, type(self).__name__)

    def resolve_scoring(self, scoring: Any) -> Any:
        """Return the scorer to search by, given the user's ``scoring`` or None.

        Only the target of an estimator's ``make_target`` method is asked.
        """
        return inputs.resolve_scoring(self.make_baseline_estimator(), scoring)

    def encode_values(self, y: np.ndarray) -> np.ndarray:
        """Return ``y`` as numbers of the same shape: values, or class indices."""
        return np.asarray(y, float)

    def encode_outputs(self, y: np.ndarray) -> np.ndarray:
        """Return what good predictions of ``y`` correlate with, in their shape.

        These are exact predictions, where ``y`` has any.
        """
        return self.encode_values(y)

    def weight_classes(
        self, encoded: np.ndarray, weight: np.ndarray, compute_factors: Callable
    ) -> np.ndarray:
        """Return ``weight`` times each row's class factor, if there are classes.

        ``encoded`` is from ``encode_values``. See ``Family.class_factors``.
        """
        return weight

    def get_strata(self, y: np.ndarray) -> Int[np.ndarray, " rows"] | None:
        """Return the index by which splits and samples are stratified, or None."""
        return None

    def get_magnitudes(self, y: np.ndarray) -> np.ndarray | None:
        """Return ``y`` if it has units, and so can have outliers, or else None."""
        return None

    def get_unscorable_reason(self, y: np.ndarray) -> str | None:
        """Return why no scorer applies to test rows ``y``, as "that have no event"."""
        return None

    def is_degenerate(self, y: np.ndarray) -> bool:
        """Return True if estimators reject the training targets ``y`` as constant."""
        return False

    def predict_baseline(self, y: np.ndarray, weight: np.ndarray | None) -> Any:
        """Return the best constant prediction of ``y``."""
        return np.average(self.encode_outputs(y), 0, weight)

    def predict_rows(self, model: Any, X: Any) -> np.ndarray:
        """Return a fitted scikit-learn model's predictions of the rows of ``X``."""
        return np.asarray(model.predict(X), float).reshape(-1, *self.prediction_shape)

    def predict_smoothly(self, model: Any, X: Any) -> np.ndarray:
        """Return ``predict_rows``, or a smooth substitute for a model of labels."""
        return self.predict_rows(model, X)

    def get_ranking_scoring(self, scoring: Any) -> Any:
        """Return the scorer of permutation importance, which any rows have."""
        return "neg_mean_squared_error" if scoring == "r2" else scoring

    def can_hide_output(self, y: np.ndarray, scoring: Any, min_gain: float) -> bool:
        """Return True if one of several outputs may have a gain below ``min_gain``."""
        return self.degrees_of_freedom > 1

    def compute_score_unit(self, y: np.ndarray, scoring: Any) -> float:
        """Return the size of a score, relative to one on a standardised target."""
        return metrics.compute_score_unit(scoring, y)

    def compute_tolerance_scale(
        self, unit: float, get_no_skill_loss: Callable[[], float]
    ) -> float:
        """Return the factor of the default tolerance."""
        return unit

    def estimate_dispersion(self, y: np.ndarray, weight: np.ndarray | None) -> float:
        """Return the unit of the weighted sum of losses, which scales a penalty."""
        return 1.0 if weight is None else float(weight.mean())

    def compute_penalty_unit(self, y: np.ndarray, weight: np.ndarray | None) -> float:
        """Return the dispersion, in the units of the linear estimator's ``alpha``."""
        return self.estimate_dispersion(y, weight)

    def is_smooth(self, scoring: Any) -> bool:
        """Return True if a small change in predictions changes the score slightly."""
        return True

    def make_baseline_estimator(self) -> Any:
        """Return an unfitted scikit-learn estimator of ``predict_baseline``."""
        return DummyRegressor()

    def fit_constant_models(self, y: Any, weight: Any) -> list[Any]:
        """Return the fitted no-skill models that a scorer may prefer, the usual first.

        ``y`` and ``weight``, which may be None, have one element for each row.
        """
        X = np.zeros((len(y), 1))
        return [self.make_baseline_estimator().fit(X, y, sample_weight=weight)]

    def list_reported_scorers(self, model: Any) -> list[str]:
        """Return the names of the scorers that a report shows for ``model``."""
        return ["r2", "neg_root_mean_squared_error", "neg_mean_absolute_error"]

    def compute_relative_error(self, actual: np.ndarray, errors: np.ndarray) -> float:
        """Return a robust size of ``errors``, relative to a constant prediction's.

        ``actual`` is one column of ``encode_values``, and ``errors`` are deviations
        from it. Both have shape (rows,). The result is infinite if ``actual`` varies
        too little for a comparison.
        """
        spread = np.quantile(np.abs(actual - np.median(actual)), ERROR_QUANTILE)
        error = np.quantile(np.abs(errors), ERROR_QUANTILE)
        return float(error / spread) if spread else np.inf

    def export_model(self, model: Any) -> Any:
        """Return the fitted ``model`` in classes that load without hybjax."""
        return model


class EstimatorTarget(Target):
    """A target that a scikit-learn estimator's tags identify: see ``get_target_class``.

    The class methods and these attributes need no training data.

    Attributes
    ----------
    score_method_scoring : str
        The scorer that scikit-learn's ``score`` method computes.
    prediction_methods : tuple of str
        The prediction methods of every model that a model family refits.
    """

    score_method_scoring: ClassVar[str] = "r2"
    prediction_methods: ClassVar[tuple[str, ...]] = ("predict",)

    @classmethod
    @abstractmethod
    def from_values(cls, y: np.ndarray) -> Self:
        """Return the target of the checked ``y``, whose first axis is the rows."""

    @classmethod
    def from_models(cls, models: Sequence[Any], y: np.ndarray) -> Self:
        """Return a target that covers ``y`` and the outputs of fitted ``models``."""
        return cls.from_values(y)

    @classmethod
    def check_estimator_values(
        cls, estimator: Any, y: Any, row_count: int, weight: np.ndarray | None
    ) -> np.ndarray:
        """Return ``y`` as ``check_values`` does. An error may name ``estimator``."""
        return inputs.check_values(y, row_count, weight, type(estimator).__name__)

    @classmethod
    def tabulate_predictions(cls, model: Any, X: Any) -> pd.DataFrame:
        """Return the fitted ``model``'s numeric outputs for ``X``, in named columns."""
        predicted = np.reshape(model.predict(X), (X.shape[0], -1))
        names = ["prediction"] if predicted.shape[1] == 1 else None
        return pd.DataFrame(predicted, columns=names)


def normalise_weight(weight: np.ndarray | None, row_count: int) -> np.ndarray:
    """Return ``weight`` with a mean of 1, or ``row_count`` ones for None."""
    return np.ones(row_count) if weight is None else weight / weight.mean()
