"""A reference solver in NumPy, for jobs that would not repay its compilation."""

from dataclasses import dataclass

import numpy as np

from hybjax.evaluation.executors.base import take_items
from hybjax.evaluation.scoring import (
    CandidateBatch,
    CandidateResult,
    ReferenceSolver,
    make_fold,
)
from hybjax.metrics import Metric
from hybjax.models.arrays import DeviceData

# Python adds up to a millisecond to a fit, and a compilation takes a second or two.
MAX_EAGER_FITS = 1500
# The operations of a fit from which threads gain more than they lose in exchanging the
# interpreter lock.
MIN_THREADED_WORK = 1e8


@dataclass(frozen=True)
class EagerSolver(ReferenceSolver):
    """Fits exactly the selected columns. The family must set ``runs_eagerly``."""

    def _score_candidate(
        self, data: DeviceData, metric: Metric, candidate: CandidateBatch
    ) -> CandidateResult:
        split = take_items(data.folds, candidate.fold)
        index = candidate.index[: data.count_selected(candidate.index)]
        fold = make_fold(data, split, index, self.n_classes, self.n_train)
        prediction, complexity = self._restore_units(
            split, self.family.fit(fold, candidate.hypers)
        )
        score = metric.score_fold(
            data.target[split.test], prediction[split.test], split.test_weight
        )
        return CandidateResult(np.reshape(score, 1), complexity, prediction)

    def score_batch(
        self, data: DeviceData, metric: Metric, batch: CandidateBatch
    ) -> CandidateResult:
        """Return the results of ``batch``, whose candidates have one fold each.

        ``data`` holds NumPy arrays.
        """
        with np.errstate(all="ignore"):  # a failed fit gives NaN, as compiled ones do
            results = [
                self._score_candidate(data, metric, CandidateBatch(*candidate))
                for candidate in zip(*batch, strict=True)
            ]
        return CandidateResult._make(map(np.stack, zip(*results, strict=True)))
