"""``AllFeaturesSearchCV``: the baseline for a feature selection."""

from dataclasses import dataclass
from typing import ClassVar

from hybjax.estimators.interface import validators
from hybjax.estimators.interface.docstrings import fill_docstring
from hybjax.estimators.meta import EstimatorSearch
from hybjax.keys import stored_as
from hybjax.problem import Problem
from hybjax.search.evaluator import Evaluator
from hybjax.search.runtime.context import SearchContext
from hybjax.search.runtime.front import SearchOutcome
from hybjax.search.tuning import tune_all_features


@stored_as("AllFeaturesSearchCV")
@fill_docstring
@dataclass(eq=False, repr=False, kw_only=True)
class AllFeaturesSearchCV(EstimatorSearch):
    """Tune the hyperparameters with every column kept: the papers' BO baseline.

    Parameters
    ----------
    {parameters}
    n_trials : int, default=120
        Trials of Bayesian optimisation.

    Attributes
    ----------
    {attributes}
    """

    n_trials: int = 120

    _rules: ClassVar = EstimatorSearch._rules | {
        "n_trials": validators.require_integer(1)
    }

    def _solve(self, problem: Problem, context: SearchContext) -> SearchOutcome:
        return tune_all_features(Evaluator(problem, context), self.n_trials)
