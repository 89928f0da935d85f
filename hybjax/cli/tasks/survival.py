"""The task of ranking rows by the risk of an event, from right-censored times."""

from typing import Any, ClassVar

import numpy as np
import pandas as pd

import hybjax
from hybjax import explain
from hybjax.cli.assessment.pooling import FoldInputs, StoredRegressor
from hybjax.cli.assessment.risk_groups import measure_risk_groups
from hybjax.cli.io.dataset import LoadedDataset
from hybjax.cli.io.result import Result
from hybjax.cli.tasks.regression import CommandTask
from hybjax.estimators.base import BaseSearch
from hybjax.evaluation.fallback.fitting import score_model
from hybjax.explain.held_out import compute_named_metrics
from hybjax.targets.survival import compute_survival_curves, encode_survival

_CONCORDANCE = "concordance_index"
PREDICTED_QUANTILES = (0.25, 0.5, 0.75)  # of the event times: the curve is known there


def _get_events(data: LoadedDataset) -> pd.Series:
    assert data.events is not None
    return data.events


class SurvivalTask(CommandTask):
    """The task of a target of times, with an event flag in ``data.event``."""

    coefficient_type: ClassVar = "hazard ratio"

    def make_default_search(self, data: LoadedDataset) -> BaseSearch:
        return hybjax.ParsimoniousSurvivalAnalysis()

    def check_rows(self, data: LoadedDataset) -> None:
        events = _get_events(data)
        columns = [data.expand_to_file(column) for column in (events, data.y)]
        encode_survival(pd.concat(columns, axis=1), data.is_used)
        if not events.any():
            raise ValueError(
                f"The event (column {events.name!r}) is 0 or false in every row: there "
                "are no events."
            )

    def get_fit_arguments(self, data: LoadedDataset) -> dict[str, Any]:
        y = pd.DataFrame({"event": _get_events(data), "time": data.y})
        return super().get_fit_arguments(data) | {"y": y}

    def encode_rows(self, data: LoadedDataset) -> tuple[np.ndarray, np.ndarray | None]:
        return encode_survival(self.get_fit_arguments(data)["y"]), data.weight

    def get_strata(self, data: LoadedDataset) -> np.ndarray:
        return _get_events(data).to_numpy(int)

    def get_magnitudes(self, data: LoadedDataset) -> None:
        return None

    def get_held_out_scoring(self, scoring: Any) -> str:
        """A partial likelihood depends on the row count, so files differ in it."""
        return _CONCORDANCE

    def fit_no_skill(self, data: LoadedDataset, scoring: Any) -> Any:
        return explain.no_skill(np.zeros(len(data.y)), False)

    def pool_predictions(self, folds: FoldInputs, y: Any) -> StoredRegressor:
        """A risk is defined up to a constant, so each fold's risks are centred."""
        risks = [model.predict(X) for model, X in folds]
        return StoredRegressor(np.concatenate([risk - risk.mean() for risk in risks]))

    def predict_last_values(
        self, data: LoadedDataset, test: np.ndarray, no_skill: Any
    ) -> None:
        return None  # a censored time is not a value to repeat

    def compute_metrics(
        self, model: Any, X: Any, y: np.ndarray, weight: np.ndarray | None
    ) -> dict[str, float]:
        """The gain in log partial likelihood is per event, and over no skill."""
        likelihood, no_skill = (
            score_model(each, "neg_cox_loss", X, y, weight)
            for each in (model, StoredRegressor(np.zeros(len(y))))
        )
        metrics = compute_named_metrics([_CONCORDANCE], model, X, y, weight)
        return metrics | {"log-likelihood gain": likelihood - no_skill}

    def diagnose_predictions(
        self, model: Any, data: LoadedDataset, positive: Any
    ) -> Result:
        time, event = data.y.to_numpy(float), _get_events(data).to_numpy(bool)
        groups = measure_risk_groups(model.values, time, event, data.weight)
        return {"risk_groups": groups}

    def predict_table(
        self, model: Any, X: pd.DataFrame, exposure: pd.Series | None
    ) -> pd.DataFrame:
        risk, hazard = model.predict(X), model.baseline_hazard_
        times = np.unique(
            np.quantile(hazard["time"], PREDICTED_QUANTILES, method="lower")
        )
        names = [f"survival_{time:.12g}" for time in times]
        curves = pd.DataFrame(
            compute_survival_curves(hazard, risk, times), columns=names
        )
        return pd.DataFrame({"risk": risk}).join(curves)

    def describe_prediction(self, result: Result) -> str:
        return "the risk (the logarithm of the hazard ratio)"

    def describe_coefficients(self, result: Result) -> str:
        return "The factor on the hazard of the event"
