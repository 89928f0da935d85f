"""The task of predicting a count or an amount, by a deviance and with a log link."""

from typing import Any, ClassVar

import numpy as np
import pandas as pd

import hybjax
from hybjax.cli.assessment.pooling import StoredRegressor
from hybjax.cli.io.dataset import LoadedDataset
from hybjax.cli.io.result import Result
from hybjax.cli.tasks.regression import CommandTask
from hybjax.explain.held_out import compute_named_metrics
from hybjax.targets import Tweedie
from hybjax.targets.tweedie import check_exposure


class CountTask(CommandTask):
    """With ``data.exposure``, predictions and scores are of the target per unit."""

    coefficient_type: ClassVar = "rate ratio"

    def make_default_search(self, data: Any = None) -> "hybjax.ParsimoniousRegressor":
        search = hybjax.ParsimoniousRegressor(loss=str(self.options.loss))
        if (power := self.options.tweedie_power) is not None:
            search.set_params(tweedie_power=power)
        return search

    @property
    def _target(self) -> Tweedie:
        target = self.make_default_search().make_target(None)
        assert target is not None
        return target

    def check_rows(self, data: LoadedDataset) -> None:
        y = data.expand_to_file(data.y)
        exposure = 1 if data.exposure is None else data.expand_to_file(data.exposure)
        self._target.convert_to_rates(y, exposure, data.is_used, len(y))

    def get_fit_arguments(self, data: LoadedDataset) -> dict[str, Any]:
        return super().get_fit_arguments(data) | {"exposure": data.exposure}

    def encode_rows(self, data: LoadedDataset) -> tuple[np.ndarray, np.ndarray | None]:
        if data.exposure is None:
            return super().encode_rows(data)
        rates, weight = self._target.convert_to_rates(
            data.y, data.exposure, data.weight, len(data.y)
        )
        return rates.to_numpy(), weight

    def get_magnitudes(self, data: LoadedDataset) -> np.ndarray | None:
        """A long exposure explains a large total."""
        return super().get_magnitudes(data) if data.exposure is None else None

    def resolve_scoring(self, name: str | None, positive: Any) -> Any:
        return None if name is None else self._target.resolve_scoring(name)

    def predict_last_values(
        self, data: LoadedDataset, test: np.ndarray, no_skill: Any
    ) -> StoredRegressor:
        """Predicting zero has no finite deviance, so it is the mean after zeros."""
        y, weight = self.encode_rows(data)
        is_after_zero = self._find_last_values(y[:, None], data)[:, 0] == 0
        earlier = np.flatnonzero(is_after_zero[: test.min()])
        substitute = no_skill.values
        if y[earlier].any():
            row_weight = None if weight is None else weight[earlier]
            substitute = np.average(y[earlier], weights=row_weight)
        last = super().predict_last_values(data, test, no_skill).values
        return StoredRegressor(np.where(is_after_zero[test], substitute, last))

    def compute_metrics(
        self, model: Any, X: Any, y: np.ndarray, weight: np.ndarray | None
    ) -> dict[str, float]:
        scorers = self._target.resolve_scoring(None), "neg_mean_absolute_error"
        metrics = compute_named_metrics(scorers, model, X, y, weight)
        if y.any():
            predicted, observed = np.average([model.predict(X), y], 1, weight)
            metrics["predicted/observed"] = predicted / observed
        return metrics

    def compute_raw_scores(self, estimator: Any, X: Any, positive: Any) -> np.ndarray:
        return np.log(super().compute_raw_scores(estimator, X, positive))

    def predict_table(
        self, model: Any, X: pd.DataFrame, exposure: pd.Series | None
    ) -> pd.DataFrame:
        table = super().predict_table(model, X, exposure)
        if self.options.data.exposure is None:
            return table
        table.columns = ["rate"]
        if exposure is not None:
            values = check_exposure(exposure, len(X), exposure.notna().to_numpy())
            table.insert(0, "prediction", table["rate"] * values)
        return table

    def describe_prediction(self, result: Result) -> str:
        exposure = self.options.data.exposure
        unit = "" if exposure is None else f" per unit of {exposure}"
        return super().describe_prediction(result) + unit

    def describe_coefficients(self, result: Result) -> str:
        return f"The factor on {self.describe_prediction(result)}"
