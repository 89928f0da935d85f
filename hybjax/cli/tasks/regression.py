"""The task of predicting a real value, which is also the base of the other tasks."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

import hybjax
from hybjax import explain
from hybjax.cli.assessment.last_value import find_last_values
from hybjax.cli.assessment.pooling import FoldInputs, StoredRegressor
from hybjax.cli.io.dataset import LoadedDataset
from hybjax.cli.io.result import Result
from hybjax.cli.io.roles import Roles, list_numeric_roles
from hybjax.cli.io.target import read_numbers
from hybjax.cli.options import CommandOptions
from hybjax.data.parsing import Notation
from hybjax.estimators.base import BaseSearch


@dataclass(frozen=True)
class CommandTask:
    """A regression under ``options``. ``data`` is always a table of labelled rows.

    A *stored model* holds its predictions of such rows: see ``assessment.pooling``.
    """

    options: CommandOptions

    # Only the guided search compares families. The others get the papers' models.
    swarm_estimator: ClassVar = {
        "_target_": "sklearn.kernel_ridge.KernelRidge",
        "kernel": "rbf",
    }
    coefficient_type: ClassVar = "coefficient"  # or the ratio that is its exponential

    def make_default_search(self, data: LoadedDataset) -> BaseSearch:
        """Return the unfitted search that chooses among the model families."""
        return hybjax.ParsimoniousRegressor()

    def list_label_columns(self, target_name: str) -> list[str]:
        """Return ``[target_name]`` if a file's target must be read as written."""
        return []

    def list_numeric_columns(self, roles: Roles) -> list[str]:
        """Return the names of the columns of ``roles`` that hold numbers."""
        return [*list_numeric_roles(roles), roles["target"]]

    def read_new_target(
        self, column: pd.Series, notation: Notation, result: Result, model: Any
    ) -> pd.Series:
        """Parse a new file's target ``column`` for ``model``, saved with ``result``."""
        return read_numbers(column, notation)

    def check_rows(self, data: LoadedDataset) -> None:
        """Raise if the target has an invalid value, with its row in the file."""

    def get_fit_arguments(self, data: LoadedDataset) -> dict[str, Any]:
        """Return the keyword arguments of a search's ``fit`` and similar methods."""
        metadata = {"groups": data.split_groups, "sample_weight": data.weight}
        return {"X": data.X, "y": data.y, **metadata}

    def encode_rows(self, data: LoadedDataset) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the target and the weights as a scorer takes them, each (rows,)."""
        return data.y.to_numpy(), data.weight

    def get_strata(self, data: LoadedDataset) -> np.ndarray | None:
        """Return the labels whose fractions a split preserves, if any."""
        return None

    def get_magnitudes(self, data: LoadedDataset) -> np.ndarray | None:
        """Return the target if it can have outliers."""
        return data.y.to_numpy()

    def get_positive_label(self, data: LoadedDataset) -> Any:
        """Return the class whose probability is reported, if there are two."""
        if self.options.data.positive is not None:
            raise ValueError("data.positive is for a target of two classes.")
        if self.options.decision_threshold is not None:
            raise ValueError("decision_threshold is for a target of two classes.")

    def resolve_scoring(self, name: str | None, positive: Any) -> Any:
        """Return the scorer ``name``, for the class ``positive`` if it is about one."""
        return name

    def get_held_out_scoring(self, scoring: Any) -> Any:
        """Return the scorer that compares the models of a search by ``scoring``."""
        return scoring

    def fit_no_skill(self, data: LoadedDataset, scoring: Any) -> Any:
        """Return the fitted model that predicts the same for every row."""
        y, weight = self.encode_rows(data)
        return explain.no_skill(y, False, weight)

    def pool_predictions(self, folds: FoldInputs, y: Any) -> Any:
        """Return the stored model of ``folds``. ``y`` holds every class, if any."""
        return StoredRegressor(np.concatenate([model.predict(X) for model, X in folds]))

    def _find_last_values(self, values: np.ndarray, data: LoadedDataset) -> np.ndarray:
        times = np.arange(len(values)) if data.times is None else data.times
        weight = self.encode_rows(data)[1]
        assert data.groups is not None
        weight = np.ones(len(values)) if weight is None else weight
        return find_last_values(values, data.groups, times, weight)

    def predict_last_values(
        self, data: LoadedDataset, test: np.ndarray, no_skill: Any
    ) -> Any:
        """Return the stored model that repeats each group's previous value, if any.

        It predicts the row indices ``test`` of the panel ``data``. A group's first time
        gets the prediction of the stored model ``no_skill``.
        """
        values = self.encode_rows(data)[0].astype(float)[:, None]
        last = self._find_last_values(values, data)[test, 0]
        return StoredRegressor(np.where(np.isnan(last), no_skill.values, last))

    def compute_metrics(
        self, model: Any, X: Any, y: np.ndarray, weight: np.ndarray | None
    ) -> dict[str, float]:
        """Return the usual metrics of ``model`` on encoded rows, by title."""
        return explain.quoted_metrics(model, X, y, sample_weight=weight)

    def diagnose_predictions(
        self, model: Any, data: LoadedDataset, positive: Any
    ) -> Result:
        """Return a result's further entries on the stored ``model`` of ``data``."""
        return {}

    def list_outputs(self, estimator: Any, positive: Any) -> list[Any] | None:
        """Return a label for each raw score, or None unless ``estimator`` is linear."""
        inner = getattr(estimator, "regressor_", estimator)
        return [None] if hasattr(inner, "coef_") else None

    def compute_raw_scores(self, estimator: Any, X: Any, positive: Any) -> np.ndarray:
        """Return the linear ``estimator``'s scores before its link: (rows, outputs)."""
        return estimator.predict(X)[:, None]

    def predict_table(
        self, model: Any, X: pd.DataFrame, exposure: pd.Series | None
    ) -> pd.DataFrame:
        """Return the columns of ``predictions.csv``."""
        return pd.DataFrame({"prediction": model.predict(X)})

    def describe_prediction(self, result: Result) -> str:
        """Return the name of the quantity that the model of ``result`` predicts."""
        return f"the predicted {result['target']}"

    def describe_coefficients(self, result: Result) -> str:
        """Return the start of a sentence on what a displayed coefficient is."""
        return f"The change in {self.describe_prediction(result)}"
