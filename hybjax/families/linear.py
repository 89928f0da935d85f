"""The target's linear model with an L2 penalty, on standardised columns."""

import math
from dataclasses import dataclass

import numpy as np

from hybjax.data.columns import ColumnMetadata
from hybjax.data.outliers import OUTLIER_DISTANCE
from hybjax.data.preparation import make_numeric_preparation
from hybjax.families.estimator import EstimatorData, EstimatorFamily
from hybjax.families.messages import FamilyTraits, Tuning, TuningStep
from hybjax.families.pattern_search import make_proposal, sort_trials
from hybjax.problem.model import ModelSpec, clone_with_seed
from hybjax.targets import Target

INITIAL_PENALTY = 30  # on standardised columns: the middle of what tables tend to need
MAX_CHEAP_WORK = 5e8  # multiplications of a Gram matrix that takes about 10 ms
MAX_UNKNOWNS = 400  # of an iteratively fitted linear model that is quick to fit


def _is_costly(data: EstimatorData) -> bool:
    return data.resources.preset.has_many_classes(data.problem.target)


def _is_cheap(data: EstimatorData) -> bool:
    """Return True for quick fits, which are often the best of the smallest sizes."""
    shape = data.task.X.shape
    return math.prod(shape) * min(shape) <= MAX_CHEAP_WORK and not _is_costly(data)


@dataclass(frozen=True)
class LinearFamily(EstimatorFamily):
    name: str = "linear"

    def make_model(
        self, target: Target, columns: ColumnMetadata, seed: int
    ) -> ModelSpec:
        preparation = make_numeric_preparation(
            columns,
            accepts_sparse=True,
            clip_margin=OUTLIER_DISTANCE,
            flag_outliers=True,
            scale_target=target.is_least_squares,
        )
        estimator = clone_with_seed(target.make_linear_estimator(), seed)
        return ModelSpec(estimator, preparation)

    def get_traits(self, data: EstimatorData) -> FamilyTraits:
        rows, target = data.problem.rows, data.problem.target
        # Newton's system has a row for each class and each column, or row if fewer.
        max_groups = MAX_UNKNOWNS / target.raw_score_count
        if target.is_least_squares or len(rows.y) <= max_groups:
            max_groups = math.inf
        traits = super().get_traits(data)
        return traits._replace(
            max_groups=max_groups, is_cheap=_is_cheap(data), is_costly=_is_costly(data)
        )

    def propose_params(self, data: EstimatorData, step: TuningStep) -> Tuning:
        if step.history or _is_cheap(data):
            return (yield from super().propose_params(data, step))
        # One fit shows whether the family is competitive, and later sizes tune it.
        start = self.list_start_points(data, step)
        return sort_trials((yield make_proposal(step.space, start)))

    def list_start_points(self, data: EstimatorData, step: TuningStep) -> np.ndarray:
        """Tuning starts from a strong penalty, since weak ones take longest to fit."""
        if step.history:
            return super().list_start_points(data, step)
        rows = step.problem.rows
        alpha = INITIAL_PENALTY * rows.target.compute_penalty_unit(rows.y, rows.weight)
        (penalty,) = step.space.dimensions
        return np.array([[penalty.find_value_index(alpha)]])
