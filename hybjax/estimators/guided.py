"""``GuidedSearchCV``, and what it shares with the parsimonious estimators."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from hybjax.estimators.base import BaseSearch
from hybjax.estimators.interface import validators
from hybjax.estimators.interface.docstrings import fill_docstring
from hybjax.estimators.meta import EstimatorSearch
from hybjax.keys import stored_as
from hybjax.problem import Problem
from hybjax.search.guided.search import GuidedOutcome, GuidedSettings, search_estimator
from hybjax.search.runtime.context import SearchContext
from hybjax.search.runtime.front import SearchOutcome


@dataclass(eq=False, repr=False, kw_only=True)
class BaseGuidedSearch(BaseSearch):
    """What ``GuidedSearchCV`` and the parsimonious estimators share."""

    max_iter: int = 40
    patience: int | None = 10
    slack: float = 0.02

    _rules: ClassVar = BaseSearch._rules | {"slack": validators.require_number(0, 1)}

    def _record_folds(self, result: GuidedOutcome) -> SearchOutcome:
        self._frequencies = result.frequencies
        return result.outcome

    def _compute_stability(self) -> tuple[str, np.ndarray]:
        if not hasattr(self, "_frequencies"):  # restored from a front, with no folds
            return super()._compute_stability()
        _, fractions = min(
            self._frequencies, key=lambda pair: (pair[0] != self.support_).sum()
        )
        return "fraction of folds that kept it", fractions


@stored_as("GuidedSearchCV")
@fill_docstring
@dataclass(eq=False, repr=False, kw_only=True)
class GuidedSearchCV(BaseGuidedSearch, EstimatorSearch):
    """Find a small model of your estimator, with a score that holds on new rows.

    Each fold ranks and drops columns on its own training rows, so the held-out score is
    that of the whole procedure. The smallest size that gives up at most ``slack`` of
    the best loss is chosen, and ``best_score_`` allows for that choice too. Where the
    subset proves to matter, a swarm refines it.

    Parameters
    ----------
    {parameters}

    Attributes
    ----------
    {attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> search = GuidedSearchCV(Ridge(), random_state=0).fit(X, y)
    >>> "bmi" in search.get_feature_names_out()
    True
    """

    _rules: ClassVar = EstimatorSearch._rules | BaseGuidedSearch._rules

    def _solve(self, problem: Problem, context: SearchContext) -> SearchOutcome:
        settings = GuidedSettings(self.slack, self._get_swarm_settings())
        return self._record_folds(search_estimator(problem, context, settings))
