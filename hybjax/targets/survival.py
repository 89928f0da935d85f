"""Right-censored survival times, under Cox's partial likelihood.

A checked ``y`` is one *signed time* for each row: the time of an event, or minus the
time of censoring. A prediction is a *risk*, the logarithm of a hazard ratio.
"""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from hybjax.data import inputs
from hybjax.data.names import TableWarning
from hybjax.metrics import SURVIVAL_METRICS, score_predictions
from hybjax.metrics.survival import make_risk_sets
from hybjax.targets.linear_model import ByRow, LinearLossModel, Loss, LossTerms
from hybjax.targets.loss import LossTarget

ZERO_TIME = np.finfo(float).tiny  # stands for a time of 0, so that it has a sign

_EXPECTED_FORMAT = (
    "a frame with the columns 'event' and 'time', or a structured array of two fields "
    "as in scikit-survival: the event, and then the time"
)
_POINTER = (
    "For censored survival times, use hybjax.ParsimoniousSurvivalAnalysis, or "
    "data.event in the command."
)


def _is_binary(column: pd.Series) -> bool:
    return bool(column.dropna().isin([0, 1]).all())


def _list_columns(y: Any) -> list[pd.Series]:
    """Return the columns of a frame, a structured array or a 2-D array."""
    y = y.to_pandas() if hasattr(y, "to_pandas") else y
    if not isinstance(y, pd.DataFrame):
        y = np.asarray(y)
        if y.ndim != (1 if y.dtype.names else 2):
            return []
    return [column for _, column in pd.DataFrame(y).infer_objects().items()]


def _find_event_and_time(y: Any) -> tuple[pd.Series, pd.Series]:
    """Return the two columns, found by name, or else by which one is binary."""
    columns = _list_columns(y)
    by_name = {column.name: column for column in columns}
    if by_name.keys() >= {"event", "time"}:
        return by_name["event"], by_name["time"]
    if len(columns) != 2:
        raise ValueError(
            f"y must be {_EXPECTED_FORMAT}. It has {len(columns) or 1} column(s)."
        )
    first, second = columns
    if first.name == "time" or second.name == "event":
        return second, first
    if first.name == "event" or second.name == "time":
        return first, second
    is_swapped = _is_binary(second) and not _is_binary(first)
    return (second, first) if is_swapped else (first, second)


def encode_survival(y: Any, weight: np.ndarray | None = None) -> np.ndarray:
    """Return the user's events and times ``y`` as signed times, of shape (rows,).

    Rows of zero ``weight`` are not checked.
    """
    event, time = _find_event_and_time(y)
    if weight is not None:
        inputs.check_length("Each column of y", time.to_numpy(), len(weight))
    text = (
        f"{inputs.name_column(event, 'The event')} is not binary in {{rows}}. It must "
        "be 1 or True for an event, and 0 or False for a censored time."
    )
    inputs.reject_rows(~event.isin([0, 1]).to_numpy(), weight, text)
    subject = inputs.name_column(time, "The time")
    values = inputs.convert_to_numbers(time, subject)
    text = f"{subject} is missing or infinite in {{rows}}."
    inputs.reject_rows(~np.isfinite(values), weight, text)
    inputs.reject_rows(values < 0, weight, f"{subject} is negative in {{rows}}.")
    return np.where(event.isin([1]), 1, -1) * np.fmax(values, ZERO_TIME)


def decode_survival(signed_time: np.ndarray) -> np.ndarray:
    """Return ``signed_time`` as a structured array with ``event`` and ``time``."""
    y = np.empty(len(signed_time), [("event", bool), ("time", float)])
    y["event"] = signed_time > 0
    y["time"] = np.where(abs(signed_time) > ZERO_TIME, abs(signed_time), 0)
    return y


def point_to_survival(y: Any) -> None:
    """Reject a structured ``y``, and warn of two columns that look like survival."""
    if getattr(getattr(y, "dtype", None), "names", None):
        raise ValueError(f"y is a structured array, not a numeric target. {_POINTER}")
    if getattr(y, "shape", ())[1:] != (2,) or not (columns := _list_columns(y)):
        return
    others = [column for column in columns if not _is_binary(column)]
    if len(others) == 1 and others[0].dtype.kind in "iuf" and others[0].min() >= 0:
        warnings.warn(
            "The two columns of y look like an event and a time, and this estimator "
            f"treats them as separate targets. {_POINTER}",
            TableWarning,
            stacklevel=2,
        )


@dataclass(frozen=True)
class _DecodingScorer:
    """The user's own ``scorer``, which receives ``y`` as a structured array."""

    scorer: Any

    perfect_score = None  # unknown, since a risk has no exact value

    def __call__(self, model: Any, X: Any, y: Any, **weights: Any) -> float:
        return self.scorer(model, X, decode_survival(y), **weights)

    def __str__(self) -> str:
        return str(self.scorer)


@dataclass(frozen=True)
class Survival(LossTarget):
    """Times with an event indicator, under proportional hazards."""

    def check_values(
        self, y: Any, row_count: int, weight: np.ndarray | None
    ) -> np.ndarray:
        signed_time = inputs.check_length("y", encode_survival(y, weight), row_count)
        if not ((signed_time > 0) & (weight is None or weight > 0)).any():
            subject = inputs.name_column(_find_event_and_time(y)[0], "The event")
            raise ValueError(
                f"{subject} is 0 or False in every row: there are no events to fit."
            )
        return signed_time

    def make_loss(self, y: np.ndarray, weight: np.ndarray) -> Loss:
        """A row's value is its term of the likelihood, at Breslow's baseline hazard."""
        sets = make_risk_sets(y, weight)
        inverse = np.argsort(sets.order)
        log_weight = np.log(np.where(sets.events > 0, sets.weight, 1))

        def compute_terms(raw: ByRow) -> LossTerms:
            risk = raw[sets.order]
            hazards = sets.compute_hazards(risk)
            expected = hazards.expected_events
            log_sum = np.log(hazards.risk_sum[sets.last_tied]) + hazards.shift
            gradient = expected - sets.events
            values = sets.events * (log_sum - risk - log_weight) + gradient
            return LossTerms(values[inverse], gradient[inverse], expected[inverse])

        return compute_terms

    def fit_baseline(self, y: np.ndarray, weight: np.ndarray) -> float:
        return 0.0  # every constant has the same partial likelihood

    def compute_working_response(
        self, y: np.ndarray, weight: np.ndarray
    ) -> tuple[ByRow, ByRow]:
        """Return martingale residuals: events less those that no-skill expects.

        Newton's step would divide by the expected events, which are near zero early on.
        """
        gradient = self.make_loss(y, weight)(np.zeros(len(y))).gradient
        return -gradient / weight, weight

    def resolve_scoring(self, scoring: Any) -> Any:
        if callable(scoring):
            return _DecodingScorer(scoring)
        if scoring not in (None, *SURVIVAL_METRICS):
            raise ValueError(
                f"scoring must be one of {SURVIVAL_METRICS} or a callable for survival "
                f"times, not {scoring!r}."
            )
        return scoring or "neg_cox_loss"

    def get_strata(self, y: np.ndarray) -> np.ndarray:
        """Return 0 for an event and 1 for a censored row, since there may be none."""
        return (y < 0).astype(int)

    def get_unscorable_reason(self, y: np.ndarray) -> str | None:
        if (y > 0).any() and abs(y).max() > y[y > 0].min():
            return None
        return "that have no event before their last time"

    def compute_score_unit(self, y: np.ndarray, scoring: Any) -> float:
        return 1.0

    def make_linear_estimator(self) -> "CoxRegression":
        return CoxRegression()


class CoxRegression(LinearLossModel):
    """Cox's linear model, with Breslow's method for ties and an L2 penalty.

    It minimises the negative log partial likelihood plus ``alpha |coef_|² / 2``.
    ``exp(coef_)`` are the hazard ratios, and ``predict`` returns a risk.
    """

    target = Survival()

    def __init__(self, alpha: float = 1.0) -> None:
        self.alpha = alpha

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit ``y``: events and times as the search takes them, or signed times."""
        return super().fit(X, _read_signed_time(y), sample_weight)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return Harrell's C."""
        weight, y = inputs.check_weight(sample_weight, len(y)), _read_signed_time(y)
        return score_predictions("concordance_index", self.predict(X), y, None, weight)


def _read_signed_time(y: Any) -> np.ndarray:
    is_signed = isinstance(y, np.ndarray) and y.ndim == 1 and y.dtype.kind == "f"
    return y if is_signed else encode_survival(y)


def fit_baseline_hazard(
    signed_time: np.ndarray, risk: np.ndarray, weight: np.ndarray | None
) -> dict[str, list[float]]:
    """Return Breslow's ``cumulative_hazard`` of a risk of 0, at each event ``time``."""
    sets = make_risk_sets(signed_time, np.ones(len(risk)) if weight is None else weight)
    hazards = sets.compute_hazards(risk[sets.order])
    rows = np.flatnonzero(sets.tied_events)[::-1]
    cumulative = hazards.cumulative[rows] * np.exp(-hazards.shift)
    time = decode_survival(signed_time[sets.order][rows])["time"]
    return {"time": time.tolist(), "cumulative_hazard": cumulative.tolist()}


def compute_survival_curves(
    baseline_hazard: dict[str, list[float]], risk: np.ndarray, times: Any
) -> np.ndarray:
    """Return the probability of surviving past each of ``times``: (rows, times)."""
    times = np.atleast_1d(inputs.convert_to_numbers(times, "times"))
    if times.ndim > 1 or not (times >= 0).all():
        raise ValueError("times must be a number or a 1-D array of numbers, 0 or more.")
    indices = np.searchsorted(baseline_hazard["time"], times, side="right")
    cumulative = np.array([0, *baseline_hazard["cumulative_hazard"]])[indices]
    with np.errstate(divide="ignore", over="ignore"):  # the limits 1 and 0 are right
        return np.exp(-np.exp(risk[:, None] + np.log(cumulative)))
