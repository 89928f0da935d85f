"""``ParsimonySearchCV``: the estimator of the papers' search."""

from hybjax.estimators.interface.docstrings import fill_docstring
from hybjax.estimators.meta import EstimatorSearch
from hybjax.keys import stored_as
from hybjax.problem import Problem
from hybjax.search.evaluator import Evaluator
from hybjax.search.runtime.context import SearchContext
from hybjax.search.runtime.front import SearchOutcome
from hybjax.search.swarm_search import search_by_swarm


@stored_as("ParsimonySearchCV")
@fill_docstring
class ParsimonySearchCV(EstimatorSearch):
    """Search features and hyperparameters together with one swarm.

    The default is HYB-PARSIMONY as published. ``best_score_`` is the search's own
    cross-validated score, as in ``GridSearchCV``. With many columns and few rows it
    is optimistic: ``GuidedSearchCV`` reports one that holds.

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
    >>> search = ParsimonySearchCV(Ridge(), random_state=0).fit(X, y)
    >>> "bmi" in search.get_feature_names_out()
    True
    """

    def _solve(self, problem: Problem, context: SearchContext) -> SearchOutcome:
        evaluator = Evaluator(problem, context)
        return search_by_swarm(evaluator, self._get_swarm_settings())
