"""Boosting of all folds in lockstep, with early stopping on their mean test loss."""

import copy
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from hybjax.families.trees import library
from hybjax.families.trees.custom_objective import CustomObjective
from hybjax.space import Params
from hybjax.targets import LossTarget, Target
from hybjax.targets.loss import CUSTOM_OBJECTIVE

FIRST_ROUNDS = 4
# The loss is evaluated when the rounds have grown by this fraction.
EVALUATION_INTERVAL = 0.2
PATIENCE = 2  # evaluations without a gain
MIN_GAIN = 3e-3  # of the loss
MIN_INITIAL_GAIN = 2e-3  # of the first loss, for a loss that tends to zero
# Most of a partial likelihood or of a rare count's deviance is noise that no model
# removes. So those two fractions are of at most this many times the gain over no skill.
MAX_GAIN_MULTIPLE = 5
MIN_PROBABILITY = 1e-15  # as in LightGBM's own log loss
MAX_SEED = np.iinfo(np.int32).max

# The same model on any number of cores, and no log output.
REPRODUCIBLE = {"deterministic": True, "force_col_wise": True, "verbose": -1}
_NOT_FOR_TRAINING = ("class_weight", "importance_type", "n_jobs")
# The keywords beyond an estimator's signature that are known not to affect the rounds.
# Others can be an alias of the rounds or the rate, or another type of boosting.
_SAFE_KEYWORDS = {
    *REPRODUCIBLE,
    *("verbosity", "metric", "max_bin", "extra_trees", "path_smooth", "max_delta_step"),
    *("cat_l2", "cat_smooth", "max_cat_threshold", "min_data_per_group"),
    *("monotone_constraints", "interaction_constraints", "feature_contri"),
    *("alpha", "tweedie_variance_power", "is_unbalance", "scale_pos_weight"),
}


class BoostingData(NamedTuple):
    """The training rows or the test rows of a booster."""

    X: Any
    y: np.ndarray  # values, or class indices
    weight: np.ndarray | None


class Evaluation(NamedTuple):
    """A booster's loss and predictions on its test rows."""

    loss: float  # of the training objective
    prediction: np.ndarray  # values, or each class's probability


_this_thread = threading.local()


def _silence_this_thread() -> None:
    """LightGBM keeps its log level by thread, and sets it only as it reads settings."""
    if not hasattr(_this_thread, "is_silent"):
        # Any settings that it reads also set the number of threads, for all boosters.
        settings = {"verbose": -1, "num_threads": 1}
        library.import_lightgbm().Dataset(np.zeros((1, 1)), params=settings).construct()
        _this_thread.is_silent = True


class Booster:
    """One LightGBM model in training, on one thread."""

    no_skill_loss = np.inf  # on the test rows, where it is measured

    def __init__(
        self, settings: Params, train: BoostingData, test: BoostingData
    ) -> None:
        lightgbm = library.import_lightgbm()
        data = lightgbm.Dataset(train.X, train.y, weight=train.weight, params=settings)
        self._model = lightgbm.Booster(settings, data)
        self._n_rows = len(train.y) + len(test.y)
        self._is_binary = settings["objective"] == "binary"
        held_out = data.create_valid(test.X, test.y, test.weight, params=settings)
        self._model.add_valid(held_out, "held out")
        self._differentiate: Callable | None = None

    def add_rounds(self, rounds: int) -> None:
        _silence_this_thread()
        # Under column sampling, a round that finds no split does not end the training.
        for _ in range(rounds):
            self._model.update(fobj=self._differentiate)

    def _read_test_rows(self) -> tuple[list, np.ndarray]:
        """Return LightGBM's own metrics and its predictions, on the test rows."""
        predictions = []

        def capture_predictions(values: np.ndarray, _: Any) -> list:
            predictions.append(values.copy())
            return []

        return self._model.eval_valid(capture_predictions), predictions[0]

    def evaluate(self) -> Evaluation:
        """Return the loss and the predictions on the test rows."""
        metrics, values = self._read_test_rows()
        loss = metrics[0][2]
        if self._is_binary:
            values = np.column_stack([1 - values, values])
        if values.ndim > 1:
            # Add one pseudo-row of each class. Without them, folds that have no errors
            # would keep boosting towards probabilities of 0 and 1.
            loss -= np.log(values.clip(MIN_PROBABILITY)).mean(0).sum() / self._n_rows
        return Evaluation(loss, values)

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Return values, or each class's probability, for the rows of ``X``."""
        values = self._model.predict(X, num_threads=1)
        return np.column_stack([1 - values, values]) if self._is_binary else values

    def get_split_gains(self, rounds: int) -> np.ndarray:
        """Return each column's total split gain in the first ``rounds``."""
        return self._model.feature_importance("gain", iteration=rounds)


class LossBooster(Booster):
    """A booster whose ``target`` measures the loss, and may supply the gradients."""

    def __init__(
        self,
        target: LossTarget,
        settings: Params,
        train: BoostingData,
        test: BoostingData,
    ) -> None:
        self._target, self._test, self._offset = target, test, 0.0
        baseline = target.predict_baseline(train.y, train.weight)
        self.no_skill_loss = self._compute_loss(np.full(len(test.y), baseline))
        settings = settings | {"metric": "None"}
        if settings["objective"] != CUSTOM_OBJECTIVE:
            super().__init__(settings, train, test)
            return
        unlabelled = (part._replace(y=np.zeros(len(part.y))) for part in (train, test))
        super().__init__(settings, *unlabelled)
        objective = CustomObjective(target, train.y, train.weight)
        self._offset = objective.baseline
        self._differentiate = lambda scores, _: objective.differentiate(scores)

    def _compute_loss(self, predictions: np.ndarray) -> float:
        _, y, weight = self._test
        with np.errstate(divide="ignore", invalid="ignore"):  # for a prediction of 0
            losses = self._target.compute_row_losses(y, predictions)
        return float(np.average(losses[:, 0], weights=weight))

    def evaluate(self) -> Evaluation:
        predictions = self._offset + self._read_test_rows()[1]
        return Evaluation(self._compute_loss(predictions), predictions)

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self._offset + super().predict(X)


def make_training_settings(estimator: Any, target: Target) -> Params:
    """Return the parameters of ``estimator`` for LightGBM's training API."""
    settings = target.get_lightgbm_objective()
    for name, value in estimator.get_params().items():
        if value is not None and name not in _NOT_FOR_TRAINING:
            settings[name] = value
    # As LightGBM's estimators do, draw a seed from a generator, here from a copy.
    match copy.deepcopy(settings.get("random_state")):
        case np.random.RandomState() as random:
            settings["random_state"] = random.randint(MAX_SEED)
        case np.random.Generator() as random:
            settings["random_state"] = int(random.integers(MAX_SEED))
    return REPRODUCIBLE | settings | {"num_threads": 1, "metric": ""}


def can_boost(estimator: Any, target: Target) -> bool:
    """Return True if a ``Booster`` trains the same model as ``estimator``."""
    default = type(estimator)()
    keywords = estimator.get_params().keys() - default.get_params().keys()
    objective = estimator.objective
    is_default = objective in (None, target.get_lightgbm_objective()["objective"])
    return (
        estimator.boosting_type == "gbdt"
        and keywords <= _SAFE_KEYWORDS
        and (is_default or (target.is_least_squares and not callable(objective)))
    )


def _schedule_evaluations(max_rounds: int) -> Iterator[tuple[int, int]]:
    """Yield the rounds to add before each evaluation, and the running total."""
    total = 0
    while total < max_rounds:
        increment = min(
            max(round(EVALUATION_INTERVAL * total), FIRST_ROUNDS), max_rounds - total
        )
        total += increment
        yield increment, total


def train_boosters(
    boosters: Sequence[Booster], max_rounds: int, map_function: Callable
) -> tuple[int, list[np.ndarray]]:
    """Return the round count of least mean loss, and the predictions at it.

    ``map_function`` maps a function over ``boosters``. Each prediction is of that
    booster's test rows.
    """
    best: tuple[int, list[np.ndarray]] | None = None
    best_loss, min_gain, stale_count = np.inf, 0.0, 0
    no_skill_loss = float(np.mean([booster.no_skill_loss for booster in boosters]))
    for increment, total in _schedule_evaluations(max_rounds):

        def advance(booster: Booster, rounds: int = increment) -> Evaluation:
            booster.add_rounds(rounds)
            return booster.evaluate()

        losses, predictions = zip(*map_function(advance, boosters), strict=True)
        loss = float(np.mean(losses))
        scale = min(abs(loss), MAX_GAIN_MULTIPLE * max(no_skill_loss - loss, 0))
        min_gain = min_gain or MIN_INITIAL_GAIN * scale
        has_gained = best_loss - loss > max(MIN_GAIN * scale, min_gain)
        stale_count = 0 if has_gained else stale_count + 1
        if best is None or loss < best_loss:
            best, best_loss = (total, list(predictions)), loss
        if stale_count == PATIENCE:
            break
    assert best is not None
    return best
