"""Whether a subset gives up one output: one of several targets, or a rare class.

Such an output can be a small part of the total loss, so the size rule's margin alone
would let its only predictor go.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from jaxtyping import Float

from hybjax.families.no_skill import predict_no_skill
from hybjax.problem import Problem

RowLosses = Float[np.ndarray, "rows outputs"]
Predictions = Sequence[np.ndarray]  # of each split's test rows

MIN_Z_SCORE = 2  # of an increase over the rows, below which it may be chance


class OutputCheck:
    """Compares subsets on the held-out rows of ``problem``, one output at a time.

    An output may lose ``max_fraction`` of its gain over the no-skill model.
    """

    def __init__(self, problem: Problem, max_fraction: float) -> None:
        self._problem, self._max_fraction = problem, max_fraction
        self._rows = np.concatenate([test for _, test in problem.splits])

    def is_needed(self, margin: float) -> bool:
        """Return True if a total increase of ``margin`` can hide such a loss."""
        problem = self._problem
        min_gain = margin / self._max_fraction if self._max_fraction else np.inf
        y = problem.rows.y[self._rows]
        return problem.target.can_hide_output(y, problem.scoring, min_gain)

    def _compute_losses(self, predictions: Predictions) -> RowLosses:
        rows, target = self._problem.rows, self._problem.target
        losses = target.compute_row_losses(
            rows.y[self._rows], np.concatenate(predictions)
        )
        return losses if rows.weight is None else losses * rows.weight[self._rows, None]

    @cached_property
    def _no_skill_loss(self) -> Float[np.ndarray, " outputs"]:
        return self._compute_losses(predict_no_skill(self._problem)).mean(0)

    def loses_output(self, candidate: Predictions, reference: Predictions) -> bool:
        """Return True if ``candidate`` is clearly worse on any single output."""
        reference_losses = self._compute_losses(reference)
        gain = self._no_skill_loss - reference_losses.mean(0)
        increases = self._compute_losses(candidate) - reference_losses
        standard_error = increases.std(0) / np.sqrt(len(increases))
        allowed = np.maximum(self._max_fraction * gain, MIN_Z_SCORE * standard_error)
        return bool(((gain > 0) & (increases.mean(0) > allowed)).any())
