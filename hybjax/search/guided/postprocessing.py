"""A last step of a model: a decision threshold, or a positive minimum.

Its one parameter is chosen on out-of-fold predictions, and is stored in a model's
``params`` under the step's name.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Protocol

import numpy as np
from scipy.special import expit, logit
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.preprocessing import FunctionTransformer

from hybjax import metrics
from hybjax.data.splits import Split, compute_repeat_indices
from hybjax.families import ModelFamily
from hybjax.metrics.thresholds import HeldOutRows, ThresholdRule, depends_on_threshold
from hybjax.problem import Problem
from hybjax.search.guided.choosing.rule import smooth_curve
from hybjax.space import Params
from hybjax.targets import Target

# With calibrated probabilities, the best threshold of F1 and of balanced accuracy lies
# between the base rate and 0.5. The grid extends beyond both, in logits.
THRESHOLD_STEP, THRESHOLD_EXTENSION = 0.25, 2
MINIMUM_FRACTIONS = np.geomspace(1e-3, 0.5, 10)  # of the target's mean: factors of two

Predictions = Sequence[np.ndarray]  # of each split's test rows
Tuner = Callable[[np.ndarray], float]  # from split indices to the best value on them


class Postprocessor(Protocol):
    name: ClassVar[str]
    surrogate_scoring: ClassVar[str]  # scores the predictions that it receives
    selects_by_surrogate: ClassVar[bool]  # where the user's score is too noisy for that

    def changes_score(self, problem: Problem) -> bool:
        """Return True if the problem's score depends on this step."""

    def make_tuner(
        self, problem: Problem, splits: Sequence[Split], predictions: Predictions
    ) -> Tuner:
        """Return a function that chooses the parameter on some of ``splits``."""

    def apply(self, predictions: np.ndarray, value: float) -> np.ndarray:
        """Return predicted values or probabilities after this step."""

    def wrap_model(self, model: Any, value: float) -> Any:
        """Return the fitted ``model`` with this step, in scikit-learn's classes."""


def _find_best(scores: np.ndarray) -> int:
    """Return the index of the highest smoothed score, or the middle of a plateau."""
    curve = np.nan_to_num(smooth_curve(scores), nan=-np.inf)
    best = np.flatnonzero(curve == curve.max())
    return int(best[len(best) // 2])


def _score_rows(problem: Problem, rows: np.ndarray, predicted: np.ndarray) -> float:
    try:
        return problem.score_predictions(rows, predicted)
    except ValueError:  # the scorer rejects these predictions
        return np.nan


def _make_grid_tuner(
    step: Postprocessor,
    values: np.ndarray,
    problem: Problem,
    splits: Sequence[Split],
    predictions: Predictions,
) -> Tuner:
    """Return the tuner that maximises the problem's score over ``values``."""
    grid = np.array(
        [
            [_score_rows(problem, test, step.apply(predicted, v)) for v in values]
            for (_, test), predicted in zip(splits, predictions, strict=True)
        ]
    )
    return lambda indices: float(values[_find_best(grid[indices].mean(0))])


class Threshold:
    """The second of two classes is predicted from this probability."""

    name: ClassVar = "threshold"
    surrogate_scoring: ClassVar = "neg_log_loss"
    selects_by_surrogate: ClassVar = True  # good probabilities serve every threshold

    def changes_score(self, problem: Problem) -> bool:
        return depends_on_threshold(problem.scoring, problem.target.classes)

    def make_tuner(
        self, problem: Problem, splits: Sequence[Split], predictions: Predictions
    ) -> Tuner:
        rule = problem.decision_threshold or ThresholdRule(scoring=problem.scoring)
        if rule.scoring is not None:
            problem = replace(problem, scoring=metrics.get_tuning_scorer(rule.scoring))
            values = self._list_values(problem)
            return _make_grid_tuner(self, values, problem, splits, predictions)
        y, weight, positive = problem.rows.y, problem.rows.weight, rule.positive_index

        def choose_value(indices: np.ndarray) -> float:
            if rule.choose is None:
                assert rule.probability is not None
                return rule.convert(rule.probability)
            rows = np.concatenate([splits[index][1] for index in indices])
            held_out = HeldOutRows(
                np.concatenate([predictions[index][:, positive] for index in indices]),
                problem.target.encode_values(y[rows]) == positive,
                np.ones(len(rows)) if weight is None else weight[rows],
            )
            return rule.convert(rule.choose(held_out))

        return choose_value

    def _list_values(self, problem: Problem) -> np.ndarray:
        rate = problem.predict_mean(problem.splitter.rows, 1)[0, 1]
        low, high = np.sort([logit(rate), 0])
        ends = np.array([low - THRESHOLD_EXTENSION, high + THRESHOLD_EXTENSION])
        first, last = np.rint(ends / THRESHOLD_STEP)
        return expit(THRESHOLD_STEP * np.arange(first, last + 1))

    def apply(self, predictions: np.ndarray, value: float) -> np.ndarray:
        return np.eye(2)[(predictions[:, 1] >= value).astype(int)]

    def wrap_model(self, model: Any, value: float) -> Any:
        wrapper = FixedThresholdClassifier(
            model,
            threshold=value,
            pos_label=model.classes_[1],
            response_method="predict_proba",
        )
        wrapper.estimator_ = model
        return wrapper


class Minimum:
    """No prediction is below this value, so that a deviance or a logarithm exists."""

    name: ClassVar = "min_prediction"
    surrogate_scoring: ClassVar = "neg_root_mean_squared_error"
    selects_by_surrogate: ClassVar = False

    def changes_score(self, problem: Problem) -> bool:
        return True

    def make_tuner(
        self, problem: Problem, splits: Sequence[Split], predictions: Predictions
    ) -> Tuner:
        values = MINIMUM_FRACTIONS * np.abs(problem.rows.y).mean(0).min()
        return _make_grid_tuner(self, values, problem, splits, predictions)

    def apply(self, predictions: np.ndarray, value: float) -> np.ndarray:
        return np.maximum(predictions, value)

    def wrap_model(self, model: Any, value: float) -> Any:
        bound = FunctionTransformer(
            inverse_func=partial(np.maximum, value), check_inverse=False
        )
        wrapper = TransformedTargetRegressor(
            model, transformer=bound, check_inverse=False
        )
        # The state of a fit, in which a single target has one dimension.
        wrapper.regressor_, wrapper.transformer_ = model, bound
        wrapper._training_dim = 1
        return wrapper


POSTPROCESSORS: tuple[Postprocessor, ...] = Threshold(), Minimum()


def choose_postprocessor(problem: Problem) -> Postprocessor | None:
    """Return the step that the user requested or that the scorer needs, if any."""
    is_requested = problem.decision_threshold is not None
    if is_requested or metrics.needs_threshold(problem.scoring, problem.target.classes):
        return Threshold()
    return (
        Minimum()
        if metrics.needs_positive(problem.scoring, problem.target.classes)
        else None
    )


def tune_postprocessor(
    step: Postprocessor,
    problem: Problem,
    splits: Sequence[Split],
    predictions: Predictions,
) -> tuple[np.ndarray | None, float]:
    """Return each split's score after ``step``, and the value for the final model.

    A split is scored at the value that is best on the other splits of its repeat. The
    scores are None if ``step`` does not change them.
    """
    choose_value = step.make_tuner(problem, splits, predictions)
    indices, repeats = np.arange(len(splits)), compute_repeat_indices(splits)
    if not step.changes_score(problem):
        return None, choose_value(indices)
    scores = []
    for index, (_, test) in enumerate(splits):
        others = indices[(repeats == repeats[index]) & (indices != index)]
        value = choose_value(others if len(others) else indices)
        scores.append(_score_rows(problem, test, step.apply(predictions[index], value)))
    return np.array(scores), choose_value(indices)


@dataclass(frozen=True)
class PostprocessedScorer:
    """The scorer ``scoring``, applied after ``step`` at ``value``."""

    scoring: Any
    target: Target
    step: Postprocessor
    value: float

    def __call__(self, model: Any, X: Any, y: Any, sample_weight: Any = None) -> float:
        predicted = self.step.apply(self.target.predict_rows(model, X), self.value)
        return metrics.score_predictions(
            self.scoring, predicted, y, self.target.classes, sample_weight, X
        )


def split_params(
    family: ModelFamily, params: Params
) -> tuple[Postprocessor | None, Params]:
    """Return the step that ``params`` names, and the model's own parameters.

    The parameters of a user's estimator are all its own.
    """
    steps = [step for step in POSTPROCESSORS if family.name and step.name in params]
    names = [step.name for step in steps]
    own = {name: value for name, value in params.items() if name not in names}
    return next(iter(steps), None), own
