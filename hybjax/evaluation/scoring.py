"""The functions that fit and score a candidate. Equal ones share an executable."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from hybjax.evaluation.task import round_up
from hybjax.metrics import Metric
from hybjax.metrics.outputs import encode_columns
from hybjax.models.array_ops import get_namespace
from hybjax.models.arrays import DeviceData, FoldArrays, Hypers, Index
from hybjax.models.base import Family, Fit, Fold, Shape, Solver


class CandidateBatch(NamedTuple):
    """Candidates along the first axis of each field, or one without that axis."""

    index: Any  # see ``Index``
    hypers: Any
    fold: Any  # the index of its split, or None for all splits


class CandidateResult(NamedTuple):
    scores: Any  # on each fold
    complexity: Any  # of each fold's model
    prediction: Any  # on its own split, if importances need it; otherwise empty


def convert_masks_to_index(selected: np.ndarray, n_columns: int) -> np.ndarray:
    """Return the ``Index`` of each mask, of shape (candidates, ``n_columns``).

    ``selected`` is boolean, of shape (candidates, columns).
    """
    index = np.full((len(selected), n_columns), n_columns + 1, np.int32)
    index[np.arange(n_columns) < selected.sum(1)[:, None]] = selected.nonzero()[1]
    return index


def make_fold(
    data: DeviceData, split: FoldArrays, index: Index, n_classes: int, n_train: int
) -> Fold:
    """Return the columns ``index`` and the standardised target of one ``split``."""
    rows = slice(None) if split.order is None else split.order
    weight = split.train_weight[rows]
    y = (encode_columns(data.target[rows], n_classes) - split.offset) / split.scale
    return Fold(
        X=data.gather_columns(index).T[rows],
        y=get_namespace(y).where(weight[:, None] > 0, y, 0),
        weight=weight,
        n_selected=data.count_selected(index),
        n_train=n_train,
    )


@dataclass(frozen=True)
class ReferenceSolver:
    """A family's own ``fit`` as a solver of one fold."""

    family: Family
    width: int
    n_classes: int
    n_train: int  # see ``Fold``

    compile_seconds: ClassVar[float] = 0

    def n_bytes(self, shape: Shape) -> int:
        return self.family.n_bytes(shape, self.width)

    @staticmethod
    def _restore_units(split: FoldArrays, fit: Fit) -> Fit:
        """Return ``fit`` in the target's own units, as specialized solvers give it."""
        complexity = fit.internal * (split.scale**2).mean(keepdims=True)
        return Fit(fit.prediction * split.scale + split.offset, complexity.reshape(1))

    def __call__(self, data: DeviceData, index: Index, hypers: Hypers) -> Fit:
        split = jax.tree.map(lambda values: values[0], data.folds)
        fold = make_fold(data, split, index, self.n_classes, self.n_train)
        prediction, complexity = self._restore_units(
            split, self.family.fit(fold, hypers)
        )
        if split.order is not None:
            prediction = jnp.zeros_like(prediction).at[split.order].set(prediction)
        return Fit(prediction[None], complexity)


@dataclass(frozen=True)
class CandidateScorer:
    """Fits one candidate, on all folds or on its own, and scores it."""

    solver: Solver
    metric: Metric
    optimization_level: int  # see ``programs``
    keeps_prediction: bool  # for importances

    def _fit_and_score(
        self, data: DeviceData, candidate: CandidateBatch
    ) -> CandidateResult:
        prediction, complexity = self.solver(data, candidate.index, candidate.hypers)
        scores = jax.vmap(self.metric.score_fold)(
            data.target[data.folds.test],
            data.gather_test_rows(prediction),
            data.folds.test_weight,
        )
        is_kept = self.keeps_prediction and candidate.fold is not None
        return CandidateResult(
            scores, complexity, prediction[0] if is_kept else jnp.zeros(0)
        )

    def __call__(self, data: DeviceData, candidate: CandidateBatch) -> CandidateResult:
        if candidate.fold is not None:
            return self._fit_and_score(
                data.select_folds(candidate.fold[None]), candidate
            )
        count = len(data.folds.fold_index)
        if count <= self.metric.max_folds:
            return self._fit_and_score(data, candidate)
        size = int(self.metric.max_folds)
        fold_indices = np.arange(round_up(count, size)).clip(max=count - 1)
        by_group = jax.lax.map(
            lambda group: self._fit_and_score(data.select_folds(group), candidate),
            fold_indices.reshape(-1, size),
        )
        return CandidateResult(*(values.ravel()[:count] for values in by_group))


def run_folds_separately(
    run: Callable[[CandidateBatch], CandidateResult],
    batch: CandidateBatch,
    n_folds: int,
) -> CandidateResult:
    """Return the results of ``batch`` on ``n_folds`` folds, by a one-fold ``run``.

    Each pair of a candidate and a fold becomes one item. Scores and complexities have
    shape (candidates, ``n_folds``).
    """
    count = len(batch.index)
    rows, folds = np.divmod(np.arange(count * n_folds), n_folds)
    result = run(CandidateBatch(batch.index[rows], batch.hypers[rows], folds))
    scores, complexity = (values.reshape(count, n_folds) for values in result[:2])
    return CandidateResult(scores, complexity, np.zeros((count, 0)))
