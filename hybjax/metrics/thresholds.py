"""The forms of ``decision_threshold``, and the threshold that each one chooses."""

from collections.abc import Callable, Mapping
from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer_names

from hybjax.metrics.names import POSITIVE_CLASS_SCORERS, get_scorer_name, with_positive
from hybjax.metrics.predictions import Classes, needs_threshold
from hybjax.validation import check_number

UNREACHABLE = 1.0  # the threshold of a precision that no held-out rows reach
MIN_PROBABILITY = 1e-6  # keeps a logit finite, and one wrong row from dominating a fit
COST_KEYS = ("false_negative_cost", "false_positive_cost")
ACCEPTED_FORMS = (
    "a probability, a scorer of predicted labels such as 'f1', {'min_recall': 0.8}, "
    "{'min_precision': 0.8} or {'false_negative_cost': 10, 'false_positive_cost': 1}"
)


class HeldOutRows(NamedTuple):
    """Out-of-fold probabilities of the positive class, with their true labels."""

    probability: Float[np.ndarray, " rows"]
    is_positive: Bool[np.ndarray, " rows"]
    weight: Float[np.ndarray, " rows"]


class ThresholdRule(NamedTuple):
    """A checked ``decision_threshold``. It has one of the last three fields."""

    positive_index: int = 1  # in the sorted classes
    probability: float | None = None
    scoring: Any = None  # which the threshold maximises
    choose: Callable[[HeldOutRows], float] | None = None

    def convert(self, threshold: float) -> float:
        """Convert a threshold of the positive class to the second's, or back."""
        # Rounded, so that converting twice returns the user's number exactly.
        return threshold if self.positive_index else round(1 - threshold, 15)


def _count_by_threshold(rows: HeldOutRows) -> tuple[np.ndarray, ...]:
    """Return descending thresholds, and the weight of true and of all positives.

    Each threshold lies halfway between two probabilities, so that no row ties with it.
    """
    negated, inverse = np.unique(-rows.probability, return_inverse=True)
    thresholds = np.append(-(negated[:-1] + negated[1:]) / 2, 0)
    true_positives = np.bincount(inverse, rows.weight * rows.is_positive).cumsum()
    return thresholds, true_positives, np.bincount(inverse, rows.weight).cumsum()


def _reach_recall(min_recall: float, rows: HeldOutRows) -> float:
    """Return the highest threshold that reaches the recall with one more missed row.

    As in conformal prediction, that row makes the recall hold on average on new rows.
    """
    thresholds, true_positives, _ = _count_by_threshold(rows)
    total = true_positives[-1]
    required = min(min_recall * (total + total / max(rows.is_positive.sum(), 1)), total)
    return float(thresholds[np.searchsorted(true_positives, required)])


def _reach_precision(min_precision: float, rows: HeldOutRows) -> float:
    """Return the lowest threshold that reaches the precision with one more false row.

    That row allows for stopping at a threshold whose precision is high through noise.
    """
    thresholds, true_positives, predicted = _count_by_threshold(rows)
    is_reached = true_positives >= min_precision * (predicted + rows.weight.mean())
    return float(thresholds[is_reached].min(initial=UNREACHABLE))


def _minimise_cost(break_even: float, rows: HeldOutRows) -> float:
    """Return the threshold at which a row is positive with probability ``break_even``.

    A logistic calibration of all rows locates it with less noise than the minimum of
    the observed cost does.
    """
    if rows.is_positive.all() or not rows.is_positive.any():
        return break_even
    logits = logit(rows.probability.clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY))
    calibration = LogisticRegression().fit(
        logits[:, None], rows.is_positive, rows.weight / rows.weight.mean()
    )
    slope, intercept = calibration.coef_.item(), calibration.intercept_.item()
    if slope <= 0:
        return break_even
    return float(expit((logit(break_even) - intercept) / slope))


def depends_on_threshold(scoring: Any, classes: Classes) -> bool:
    """Return True if ``scoring`` compares predicted labels of two ``classes``."""
    is_accuracy = get_scorer_name(scoring) in ("accuracy", "f1_micro")
    return is_accuracy or needs_threshold(scoring, classes)


def _parse_mapping(
    options: dict[str, Any], rule: ThresholdRule
) -> ThresholdRule | None:
    """Return ``rule`` completed by ``options``, or None if their keys fit no form."""

    def get_number(key: str, high: float, closed: Any) -> float:
        name = f"decision_threshold[{key!r}]"
        check_number(name, options[key], 0, high, closed=closed)
        return float(options[key])

    if options.keys() == {"probability"}:
        return rule._replace(probability=get_number("probability", 1, "both"))
    if options.keys() == {"min_recall"}:
        choose = partial(_reach_recall, get_number("min_recall", 1, "right"))
    elif options.keys() == {"min_precision"}:
        choose = partial(_reach_precision, get_number("min_precision", 1, "neither"))
    elif options.keys() == set(COST_KEYS):
        missed, false_alarm = (get_number(key, np.inf, "neither") for key in COST_KEYS)
        choose = partial(_minimise_cost, false_alarm / (false_alarm + missed))
    else:
        return None
    return rule._replace(choose=choose)


def find_positive_index(setting: Any, scoring: Any, classes: np.ndarray) -> int:
    """Return the index of the label that ``setting`` or ``scoring`` names, or else 1.

    ``setting`` is a ``decision_threshold``, and ``classes`` has two labels.
    """
    labels = classes.tolist()
    default = 1 if scoring in list(POSITIVE_CLASS_SCORERS) else labels[1]
    label = getattr(setting, "label", getattr(scoring, "label", default))
    if isinstance(setting, Mapping):
        label = setting.get("pos_label", label)
    if label not in labels:
        raise ValueError(
            f"decision_threshold has the positive label {label!r}, but y has {labels}."
        )
    return labels.index(label)


def parse_threshold(setting: Any, scoring: Any, classes: np.ndarray) -> ThresholdRule:
    """Return the rule of ``decision_threshold=setting``, or raise a ``ValueError``.

    ``scoring`` is the search's scorer, which may name the positive one of ``classes``.
    """
    if len(classes) != 2:
        raise ValueError(
            f"decision_threshold is for two classes, and y has {len(classes)}. To "
            "favour a class, give its rows a higher sample_weight."
        )
    rule = ThresholdRule(find_positive_index(setting, scoring, classes))
    if isinstance(setting, Real) and not isinstance(setting, bool):
        check_number("decision_threshold", setting, 0, 1, closed="both")
        return rule._replace(probability=float(setting))
    if isinstance(setting, Mapping):
        options = {key: value for key, value in setting.items() if key != "pos_label"}
        if (parsed := _parse_mapping(options, rule)) is not None:
            return parsed
    elif callable(setting) or (
        isinstance(setting, str) and setting in get_scorer_names()
    ):
        scorer = setting
        if isinstance(setting, str) and setting in POSITIVE_CLASS_SCORERS:
            scorer = with_positive(setting, classes.tolist()[rule.positive_index])
        if depends_on_threshold(scorer, classes):
            return rule._replace(scoring=scorer)
    raise ValueError(f"decision_threshold must be {ACCEPTED_FORMS}, not {setting!r}.")
