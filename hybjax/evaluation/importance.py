"""The executable that fits a candidate on its own split and ranks its columns."""

from dataclasses import dataclass

import jax.numpy as jnp

from hybjax.evaluation.executors.base import take_items
from hybjax.evaluation.scoring import CandidateBatch, CandidateResult, CandidateScorer
from hybjax.metrics.outputs import encode_columns
from hybjax.models.arrays import DeviceData
from hybjax.models.base import Family, Fit, Fold


class RankedCandidates(CandidateBatch):
    """Candidates whose columns' importances are requested."""

    __slots__ = ()


@dataclass(frozen=True)
class ScoreAndRank(CandidateScorer):
    """Scores a candidate, and returns its columns' importances as ``prediction``.

    No array with one value per row then leaves the device. ``family`` must set
    ``has_traced_importance``, so that its ``saliency`` accepts padded JAX arrays.
    """

    family: Family

    def __call__(self, data: DeviceData, candidate: CandidateBatch) -> CandidateResult:
        result = super().__call__(data, candidate)
        split, index = take_items(data.folds, candidate.fold), candidate.index
        is_train = split.train_weight[:, None] > 0
        y = encode_columns(data.target, self.metric.n_classes) - split.offset
        fold = Fold(
            X=data.gather_columns(index).T,
            y=jnp.where(is_train, y, 0),
            weight=split.train_weight,
            n_selected=data.count_selected(index),
            n_train=len(y),
        )
        fit = Fit(jnp.where(is_train, result.prediction, 0))
        importance = self.family.saliency(fold, fit, candidate.hypers)
        padding = len(data.columns) - len(index)  # equal lengths for all solvers
        return result._replace(prediction=jnp.pad(importance, (0, padding)))
