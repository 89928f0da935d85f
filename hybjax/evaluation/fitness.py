"""The interface of a back end, which scores candidates and ranks their columns."""

from collections.abc import Generator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from hybjax.evaluation.task import CrossValidationTask
from hybjax.space import Params

Masks = Bool[np.ndarray, "candidates groups"]
FoldIndices = Int[np.ndarray, " candidates"]
CandidateIndices = Int[np.ndarray, " part"]  # indices into the requested candidates


class Scores(NamedTuple):
    by_fold: Float[np.ndarray, "candidates folds"]  # NaN where a fit failed
    complexity: Float[np.ndarray, " candidates"]  # of the models, averaged over folds


class Fitness:
    """Scores candidates on a task.

    ``folds`` gives each candidate one split of its own, in place of all. A back end
    yields its results in parts, as they finish and in any order. Closing the generator
    cancels the rest, which is how a search stops within one fit.
    """

    backend: str
    platform = "cpu"  # or "gpu", once a job is large enough to move there
    batched = False  # see ``Executor.batched``
    has_importance = True
    reason: str | None = None  # why JAX was not used
    error: str | None = None  # the first cause of a failed fit

    def __init__(self, task: CrossValidationTask) -> None:
        self.task = task

    def iter_scores(
        self, masks: Masks, params: Sequence[Params], folds: FoldIndices | None
    ) -> Generator[tuple[CandidateIndices, Scores], None, None]:
        """Yield the candidates' indices and scores, part by part."""
        raise NotImplementedError

    def iter_importance(
        self, masks: Masks, params: Sequence[Params], folds: FoldIndices
    ) -> Generator[
        tuple[CandidateIndices, Float[np.ndarray, "part groups"]], None, None
    ]:
        """Yield each selected group's importance, from the training rows alone."""
        raise NotImplementedError

    def evaluate(
        self, masks: Masks, params: Sequence[Params], folds: FoldIndices | None = None
    ) -> Scores:
        """Return the scores of the candidates in ``masks`` and ``params``.

        ``masks`` has shape (candidates, groups). ``folds``, of shape (candidates,),
        gives each candidate one split in place of all.
        """
        n_folds = len(self.task.splits) if folds is None else 1
        by_fold, complexity = np.empty((len(masks), n_folds)), np.empty(len(masks))
        for rows, part in self.iter_scores(masks, params, folds):
            by_fold[rows], complexity[rows] = part
        return Scores(by_fold, complexity)

    def prepare(self, params: Params) -> None:
        """Announce subsets of every size, with settings such as ``params``."""

    def expect(self, masks: Masks, all_folds: bool, n_batches: int) -> None:
        """Announce up to ``n_batches`` batches with these ``masks``."""
