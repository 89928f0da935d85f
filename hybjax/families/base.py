"""The protocol between the searches and a type of model."""

import math
from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping
from typing import ClassVar

import numpy as np
from sklearn.pipeline import Pipeline

from hybjax.families import pattern_search
from hybjax.families.messages import (
    FamilyTraits,
    FitBatch,
    FitResult,
    Importance,
    RefitTask,
    Resources,
    SplitMasks,
    SplitValues,
    State,
    Trial,
    Tuning,
    TuningStep,
)
from hybjax.models import Unsupported
from hybjax.problem import Problem
from hybjax.space import Params, Space

# Results by candidate index, in parts and in any order. A part may be empty.
FitResults = Generator[Mapping[int, FitResult], None, None]

MAX_DENSE_VALUES = 10**8  # of a sparse table that a family makes dense: 0.8 GB


def require_dense_table(problem: Problem, name: str) -> None:
    """Raise ``Unsupported`` if the family ``name`` cannot make the table dense."""
    if problem.columns.is_sparse and math.prod(problem.rows.X.shape) > MAX_DENSE_VALUES:
        raise Unsupported(
            f"The {name} takes sparse tables of up to {MAX_DENSE_VALUES:,} values."
        )


class ModelFamily[Data](ABC):
    """A type of model. A subclass needs three methods, and the rest have defaults.

    A family sees no cache, clock or estimator, and its results depend on its arguments
    alone. A fitted search keeps the instance, so it must pickle.

    Attributes
    ----------
    name : str or None
        Its name in ``families=`` and ``family_``. None for the user's own estimator.
    is_stateless : bool
        Whether each split is fitted alone and returns no state. Such fits are cached
        one by one, so that elimination and a swarm share them.
    """

    name: str | None
    is_stateless: ClassVar[bool] = False

    def check_support(self, problem: Problem) -> None:  # noqa: B027
        """Raise ``hybjax.models.Unsupported`` with the reason, if there is one."""

    @abstractmethod
    def prepare_data(self, problem: Problem, resources: Resources) -> Data:
        """Return what all fits of ``problem`` share, such as a table on a device."""

    @abstractmethod
    def fit_batch(self, data: Data, batch: FitBatch) -> FitResults:
        """Fit the candidates of ``batch``, and yield their results as they finish.

        A search that is told to stop closes the generator.
        """

    @abstractmethod
    def refit_estimator(self, task: RefitTask) -> Pipeline:
        """Return a fitted pipeline that takes all columns, with its model last."""

    def get_traits(self, data: Data) -> FamilyTraits:
        """Return how the family behaves on ``data``."""
        is_defined = type(self).compute_importance is not ModelFamily.compute_importance
        return FamilyTraits(has_importance=is_defined)

    def compute_importance(
        self, data: Data, batch: FitBatch, drop_count: int
    ) -> Importance | None:
        """Rank the feature groups, before about ``drop_count`` of them are dropped.

        ``batch`` has a candidate for each split and one for all rows, with the best
        parameters so far. Its ``warm_start`` is the current state. None keeps the last
        ranking.
        """
        raise NotImplementedError

    def adapt_state(
        self,
        data: Data,
        state: State | None,
        masks: SplitMasks,
        importance_ratio: SplitValues,
    ) -> State | None:
        """Return ``state`` as a warm start for the smaller subsets ``masks``.

        ``importance_ratio`` is each group's importance after inheriting from the
        dropped groups, over its importance before. Both have a last row for all rows.
        """
        return state

    def make_space(self, data: Data) -> Space:
        """Return the hyperparameters that swarms and the default tuning search."""
        return Space({})

    def list_start_points(self, data: Data, step: TuningStep) -> np.ndarray:
        """Return the value indices, (settings, params), at which tuning starts."""
        if step.history and step.history[-1].value_indices is not None:
            return step.history[-1].value_indices[None]
        return pattern_search.sample_space(step.space, step.problem.seed)

    def propose_params(self, data: Data, step: TuningStep) -> Tuning:
        """Tune the hyperparameters of one size. The default is a pattern search."""
        return pattern_search.tune_step(step, self.list_start_points(data, step))

    def fine_tune(self, data: Data, step: TuningStep, best: Trial) -> Tuning | None:
        """Return further tuning of a finalist, whose best trial so far is ``best``."""
        return None

    def propose_members(
        self, data: Data, step: TuningStep, best: Trial
    ) -> Tuning | None:
        """Return variants of ``best`` that may join an ensemble beside it."""
        return None

    def get_final_params(self, data: Data, trial: Trial) -> Params:
        """Return the plain values from which ``refit_estimator`` rebuilds ``trial``."""
        return trial.params

    def specialize(self, data: Data) -> "ModelFamily[Data]":
        """Return the family whose refit matches the fits of ``data``."""
        return self

    def expect_elimination(self, data: Data) -> None:  # noqa: B027
        """Start any compilation that subsets of every size will need."""

    def expect_batches(self, data: Data, batch: FitBatch, count: int) -> None:  # noqa: B027
        """Choose solvers for up to ``count`` batches with the masks of ``batch``."""
