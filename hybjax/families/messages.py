"""The values that a search and a model family exchange.

A *split* is a pair of training and test rows. Elimination keeps one subset of feature
groups for each split, and one more for all rows, which the user gets.
"""

import math
from collections.abc import Generator, Mapping, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int, UInt32

from hybjax.data.columns import ColumnMetadata
from hybjax.evaluation.executors import Executor
from hybjax.families.presets import PRESETS, Preset
from hybjax.problem import Problem
from hybjax.problem.training_data import TrainingData
from hybjax.space import Params, Space

# Numeric arrays, NumPy's or JAX's. They stay where they are unless a checkpoint is set.
State = Mapping[str, Any]
SplitMasks = Bool[np.ndarray, "splits groups"]
SplitValues = Float[np.ndarray, "splits groups"]


class Resources(NamedTuple):
    """Where fits run, and the user's ``backend``, ``n_jobs`` and ``preset``."""

    executor: Executor
    backend: str = "auto"
    n_jobs: int | None = None
    preset: Preset = PRESETS["default"]


class Fidelity(Enum):
    """How exact a fit has to be."""

    LOW = auto()  # the subset is unlikely to win, so a coarser model will do
    HIGH = auto()
    FIXED = auto()  # the parameters are a finished search's, and nothing is tuned


class FitBatch(NamedTuple):
    """Candidates to fit, each on every split or on one split of its own.

    Attributes
    ----------
    masks : array of shape (candidates, splits, groups) or (candidates, 1, groups)
        The feature groups that each fit may use. ``problem.features.support`` turns a
        mask into one over the columns.
    params : list of dict
        Each candidate's hyperparameters.
    key : array of shape (2,)
        A key for ``jax.random``, or a seed for NumPy. It is equal in all batches.
    split_indices : array of shape (candidates,), or None for every split
        The index ``len(problem.splits)`` stands for training on all rows.
    warm_start : State or None
        From the best fit of the previous, larger subsets.
    fidelity : Fidelity
    needs_predictions : bool
        Whether scores alone would not be enough.
    """

    masks: Bool[np.ndarray, "candidates splits groups"]
    params: Sequence[Params]
    key: UInt32[np.ndarray, " 2"]
    split_indices: Int[np.ndarray, " candidates"] | None = None
    warm_start: State | None = None
    fidelity: Fidelity = Fidelity.HIGH
    needs_predictions: bool = False

    def list_fits(self, index: int, split_count: int) -> list[tuple[int, np.ndarray]]:
        """Return the split index and the mask of each fit of candidate ``index``."""
        masks = self.masks[index]
        if self.split_indices is not None:
            return [(int(self.split_indices[index]), masks[0])]
        return list(enumerate(np.broadcast_to(masks, (split_count, masks.shape[1]))))

    def take(self, indices: Sequence[int]) -> "FitBatch":
        """Return the candidates at ``indices``."""
        own = self.split_indices
        return self._replace(
            masks=self.masks[indices],
            params=[self.params[index] for index in indices],
            split_indices=None if own is None else own[indices],
        )


class FitResult(NamedTuple):
    """One fitted candidate. It needs ``predictions`` or ``scores``.

    Attributes
    ----------
    predictions : list of arrays of shape (test rows, *target.prediction_shape)
        For each split that was fitted. They are scored if ``scores`` is None.
    state : State or None
        The next fit's warm start, and the input of ``compute_importance``.
    scores : array of shape (splits,)
        NaN where a fit failed, for the reason ``error``.
    complexity : float
        Breaks a swarm's ties between subsets of equal size.
    """

    predictions: Sequence[np.ndarray] | None = None
    state: State | None = None
    scores: Float[np.ndarray, " splits"] | None = None
    complexity: float = 0.0
    error: str | None = None


class Importance(NamedTuple):
    """The importance of each feature group, from each split's training rows alone.

    Attributes
    ----------
    values : array of shape (splits, groups)
        NaN where a fit failed. A further row is of all rows, and a single row serves
        every split.
    is_shared : bool
        Whether correlated columns have divided their importance among them.
    state : State or None
        Replaces the current state.
    error : str or None
        The cause of any NaN.
    """

    values: SplitValues
    is_shared: bool = True
    state: State | None = None
    error: str | None = None


class Proposal(NamedTuple):
    """Hyperparameters to try on the current subsets."""

    params: Sequence[Params]
    value_indices: Int[np.ndarray, "trials params"] | None = None  # in the space
    warm_start: State | None = None  # the current state by default


class Trial(NamedTuple):
    """The result of one proposed setting. A failed or skipped fit scores NaN."""

    params: Params
    scores: Float[np.ndarray, " splits"]
    fidelity: Fidelity
    value_indices: Int[np.ndarray, " params"] | None = None
    predictions: Sequence[np.ndarray] | None = None
    state: State | None = None

    @property
    def score(self) -> float:
        """The mean of ``scores``, or minus infinity if any is missing."""
        return float(self.scores.mean()) if np.isfinite(self.scores).all() else -np.inf


class TuningStep(NamedTuple):
    """One size of an elimination path."""

    problem: Problem
    space: Space
    masks: SplitMasks  # the last one is of all rows
    fidelity: Fidelity
    history: Sequence[Trial]  # the best trial of each size so far, without its arrays


# Yields proposals, receives their trials, and returns the eligible ones, best first.
Tuning = Generator[Proposal, list[Trial], list[Trial]]


class RefitTask(NamedTuple):
    """A chosen model, to be fitted on all of ``rows``."""

    rows: TrainingData
    columns: ColumnMetadata  # with the ranges of ``rows``
    support: Bool[np.ndarray, " columns"]
    params: Params
    seed: int
    resources: Resources


class FamilyTraits(NamedTuple):
    """How a family behaves on one problem.

    Attributes
    ----------
    backend, backend_reason, platform : str
        For ``backend_`` and ``backend_reason_``, and "cpu" or "gpu".
    has_importance : bool
        Whether it has ``compute_importance``. If not, the learned kernel ranks for it.
    max_groups : float
        Above this many feature groups, a faster family eliminates on its behalf.
    rerank_fraction : float
        Groups are ranked again when their count has fallen to this fraction.
    is_cheap : bool
        Whether its fits are so quick that it is never retired.
    is_costly : bool
        Whether its fits are so slow that it skips the sizes that will not be chosen.
    """

    backend: str = "custom"
    backend_reason: str | None = None
    platform: str = "cpu"
    has_importance: bool = True
    max_groups: float = math.inf
    rerank_fraction: float = 1.0
    is_cheap: bool = False
    is_costly: bool = False
