"""The papers' baseline: tune, select features with sklearn-genetic-opt, tune again."""

import inspect
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.preprocessing import StandardScaler

from hybjax.estimators.interface import validators
from hybjax.estimators.interface.docstrings import fill_docstring
from hybjax.estimators.meta import EstimatorSearch
from hybjax.keys import stored_as
from hybjax.problem import Problem
from hybjax.search.evaluator import Evaluator
from hybjax.search.runtime.context import SearchContext
from hybjax.search.runtime.front import FrontEntry, SearchOutcome
from hybjax.search.tuning import tune_subsets
from hybjax.space import Hyperparameter, Params

# The papers took the package's defaults, which in its version 0.10 were these.
PAPERS_SETTINGS = {
    "algorithm": "eaMuPlusLambda",
    "crossover_probability": 0.2,
    "mutation_probability": 0.8,
    "tournament_size": 3,
    "elitism": True,
}
# These disable what later versions enable, if the installed version has them.
LATER_SETTINGS = {"population_initializer": "random", "diversity_control": False}


def _import_sklearn_genetic() -> Any:
    """Return the optional package, or raise an error that says how to install it."""
    try:
        import sklearn_genetic
    except ImportError:
        raise ValueError(
            "The three-step baseline needs sklearn-genetic-opt: install the extra "
            "'baselines'."
        ) from None
    return sklearn_genetic


def _convert_dimension(dimension: Hyperparameter) -> Any:
    """Return the hyperparameter ``dimension`` as a dimension of sklearn-genetic-opt."""
    space = _import_sklearn_genetic().space
    low, high = dimension.values[0], dimension.values[-1]
    if not dimension.numeric:
        return space.Categorical(dimension.values)
    if isinstance(low, int):
        return space.Integer(low, high)
    # A uniform distribution of positive numbers has its median above half its maximum.
    is_skewed = low > 0 and np.median(dimension.values) < high / 4
    distribution = "log-uniform" if is_skewed else "uniform"
    return space.Continuous(low, high, distribution=distribution)


@contextmanager
def _seed_global_generators(seed: int) -> Iterator[None]:
    """Seed both global generators, which sklearn-genetic-opt uses, until exit."""
    states = random.getstate(), np.random.get_state()  # noqa: NPY002
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])  # noqa: NPY002


@stored_as("ThreeStepSearchCV")
@fill_docstring
@dataclass(eq=False, repr=False, kw_only=True)
class ThreeStepSearchCV(EstimatorSearch):
    """Tune on all features, select features by a genetic algorithm, and tune again.

    ``n_particles`` and ``max_iter`` are the algorithm's population and generations.

    Parameters
    ----------
    {parameters}
    tuner : {"bo", "ga"}, default="bo"
        Bayesian optimisation, or the genetic algorithm.
    n_trials : int, default=250
        Trials of Bayesian optimisation.

    Attributes
    ----------
    {attributes}
    """

    tuner: str = "bo"
    n_trials: int = 250

    _rules: ClassVar = EstimatorSearch._rules | {
        "tuner": validators.require_one_of("bo", "ga"),
        "n_trials": validators.require_integer(1),
    }

    def _fit_genetic_search(
        self,
        evaluator: Evaluator,
        search_class: type,
        params: Params,
        X: Any,
        **options: Any,
    ) -> Any:
        """Fit ``search_class`` on ``X``, around the estimator with ``params``."""
        task = evaluator.data.task
        model = clone(task.estimator).set_params(**params)
        if task.standardise:
            model = TransformedTargetRegressor(model, transformer=StandardScaler())
        parameters = inspect.signature(search_class).parameters
        later_settings = {
            name: value for name, value in LATER_SETTINGS.items() if name in parameters
        }
        search = search_class(
            model,
            cv=task.splits,
            scoring=task.scoring,
            population_size=self.n_particles,
            generations=self.max_iter,
            n_jobs=self.n_jobs,
            verbose=False,
            **PAPERS_SETTINGS | later_settings | options,
        )
        with _seed_global_generators(evaluator.problem.seed):
            return search.fit(X, task.y)

    def _evolve_value_indices(
        self, evaluator: Evaluator, mask: np.ndarray
    ) -> list[int]:
        task, dimensions = evaluator.data.task, evaluator.space.dimensions
        prefix = "regressor__" if task.standardise else ""
        grid = {
            prefix + dimension.name: _convert_dimension(dimension)
            for dimension in dimensions
        }
        X = task.X[:, mask[task.group_index]]
        search = self._fit_genetic_search(
            evaluator, _import_sklearn_genetic().GASearchCV, {}, X, param_grid=grid
        )
        best = search.best_params_
        return [
            dimension.find_value_index(best[prefix + dimension.name])
            for dimension in dimensions
        ]

    def _tune_hyperparameters(
        self, evaluator: Evaluator, mask: np.ndarray
    ) -> FrontEntry:
        context, front, masks = evaluator.context, evaluator.make_front(), mask[None]
        if self.tuner == "bo" or not evaluator.space.dimensions:
            tune_subsets(evaluator, masks, front, self.n_trials)
            return evaluator.get_best(front)
        value_indices = np.array([self._evolve_value_indices(evaluator, mask)])
        fold_scores, complexity = evaluator.score_candidates(
            masks, value_indices, finish=True
        )
        front.add_batch(
            fold_scores.mean(1), complexity, masks, value_indices, fold_scores
        )
        with context.monitor.track_stage("tune", 1) as record:
            record(**front.get_progress())
        return evaluator.get_best(front)

    def _solve(self, problem: Problem, context: SearchContext) -> SearchOutcome:
        selector = _import_sklearn_genetic().GAFeatureSelectionCV
        evaluator = Evaluator(problem, context)
        task = evaluator.data.task
        all_features_entry = self._tune_hyperparameters(
            evaluator, np.ones(task.group_count, bool)
        )
        selected = self._fit_genetic_search(
            evaluator, selector, all_features_entry.params, task.X
        ).support_
        selected_entry = self._tune_hyperparameters(
            evaluator, np.bincount(task.group_index, selected) > 0
        )
        front = evaluator.make_front()
        front.put(selected_entry)
        return SearchOutcome(front, selected_entry, traits={None: evaluator.traits})
