"""The base of the estimators whose target is defined by a ``Target``."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from hybjax.data import inputs
from hybjax.estimators.parsimonious.base import BaseParsimonious
from hybjax.evaluation.fallback.fitting import score_model
from hybjax.problem import Problem
from hybjax.problem.training_data import TrainingData
from hybjax.targets import Target, read_target


@dataclass(eq=False, repr=False, kw_only=True)
class ParsimoniousEstimator(BaseParsimonious):
    """The default search for any target. A subclass defines ``make_target``.

    The parameters and the attributes are those of ``ParsimoniousRegressor``.
    """

    @abstractmethod
    def make_target(self, y: Any) -> Target | None:
        """Return the ``hybjax.targets.Target`` of the user's unchecked ``y``.

        None selects classes or real values, by the estimator's scikit-learn tags.
        """

    def _make_problem(
        self,
        rows: TrainingData,
        seed: int,
        cv: Any,
        among: np.ndarray | bool = True,
        **constraints: Any,
    ) -> Problem:
        problem = super()._make_problem(rows, seed, cv, among, **constraints)
        return replace(problem, scoring=rows.target.resolve_scoring(self.scoring))

    def _score_rows(self, scoring: Any, X: Any, y: Any, sample_weight: Any) -> float:
        check_is_fitted(self)
        inputs.check_alignment(X, y=y, sample_weight=sample_weight)
        row_count = self._check_table(X, reset=False).shape[0]
        weight = inputs.check_weight(sample_weight, row_count)
        target, y = read_target(self, y, row_count, weight)
        return score_model(self, target.resolve_scoring(scoring), X, y, weight)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the score by ``scoring``, or by the target's default scorer."""
        return self._score_rows(self.scoring, X, y, sample_weight)
