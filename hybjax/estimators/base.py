"""What all searches share: parameters, ``fit``, and the fitted attributes."""

import copy
from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from hybjax.checkpoint import ScoreCache
from hybjax.data import inputs
from hybjax.data.columns import ColumnMetadata, describe_columns
from hybjax.data.constraints import (
    make_feature_groups,
    resolve_column_costs,
    resolve_column_indices,
)
from hybjax.data.splits import make_splitter
from hybjax.estimators.inspection import InspectableSearch
from hybjax.estimators.interface import (
    checkpointing,
    labels,
    routing,
    tables,
    validators,
)
from hybjax.estimators.interface.table_warnings import warn_of_table
from hybjax.estimators.interface.tables import ResultCandidate
from hybjax.estimators.interface.unpredicted import warn_of_unpredicted_classes
from hybjax.evaluation.executors import Devices, choose_executor
from hybjax.families import FamilyTraits, ModelFamily, RefitTask, Resources
from hybjax.families.estimator import EstimatorFamily
from hybjax.metrics import find_metric
from hybjax.problem import Problem
from hybjax.problem.model import ModelSpec, use_default_config
from hybjax.problem.training_data import TrainingData, make_training_data
from hybjax.search.evaluator import Evaluator
from hybjax.search.refit import refit_model
from hybjax.search.runtime.context import SearchContext
from hybjax.search.runtime.front import SearchOutcome
from hybjax.search.runtime.monitor import Callback, Monitor
from hybjax.search.swarm_search import SwarmSettings
from hybjax.swarm import Method, as_method
from hybjax.warning_filters import keep_filters


def _describe_backend(traits: Collection[FamilyTraits]) -> tuple[str, str | None]:
    """Return ``backend_`` and ``backend_reason_``, for all that scored candidates."""
    backends = {family.backend for family in traits}
    reason = "; ".join(filter(None, (family.backend_reason for family in traits)))
    return backends.pop() if len(backends) == 1 else "mixed", reason or None


@dataclass(eq=False, repr=False, kw_only=True)
class BaseSearch(InspectableSearch):
    """The base of all searches. A subclass defines ``_solve``.

    It is a dataclass, so ``__init__`` only stores its arguments, as scikit-learn needs.
    """

    method: str | Method = "hyb"
    scoring: Any = None
    cv: Any = 5
    n_particles: int = 15
    max_iter: int = 250
    patience: int | None = 35
    tolerance: float | None = None
    backend: str = "auto"
    force_features: Sequence | None = None
    feature_groups: Sequence[Sequence] | None = None
    max_features: int | None = None
    min_features: int | None = None
    feature_costs: Mapping[Any, float] | None = None
    max_cost: float | None = None
    time_limit: float | None = None
    checkpoint: str | Path | None = None
    callbacks: Sequence[Callback] | Callback | None = None
    n_jobs: int | None = None
    devices: Devices = None
    random_state: Any = None
    verbose: int = 0

    __metadata_request__fit: ClassVar[dict] = {"groups": True, "sample_weight": True}
    __metadata_request__score: ClassVar[dict] = {"sample_weight": True}

    _rules: ClassVar[dict[str, validators.ParameterRule]] = validators.COMMON

    @abstractmethod
    def _solve(self, problem: Problem, context: SearchContext) -> SearchOutcome: ...

    def _make_model(self, rows: TrainingData, seed: int) -> ModelSpec | None:
        """Return the user's estimator and its preparation, if the search takes one."""
        return None

    def _get_family(self, problem: Problem, name: str | None) -> ModelFamily:
        """Return the family of a saved row of ``front_``, whose family is ``name``."""
        return EstimatorFamily(problem.model)

    def _get_search_cv(self, rows: TrainingData) -> Any:
        return self.cv

    def _get_swarm_settings(self) -> SwarmSettings:
        patience = self.max_iter if self.patience is None else self.patience
        counts = map(int, (self.n_particles, self.max_iter, patience))
        return SwarmSettings(as_method(self.method), *counts)

    def _compute_stability(self) -> tuple[str, np.ndarray]:
        """Return the name and the values, of shape (columns,), of ``stability_``."""
        supports = [row.support for row in self._front]
        return "fraction of the front's models that keep it", np.mean(supports, axis=0)

    @keep_filters()
    def fit(
        self, X: Any, y: Any, *, groups: Any = None, sample_weight: Any = None
    ) -> Self:
        """Search, then fit the chosen model on all rows.

        After Ctrl-C the search is fitted with the best so far, and then the
        ``KeyboardInterrupt`` is re-raised.

        Parameters
        ----------
        X : frame, array or sparse matrix of shape (n_samples, n_features)
            Numbers, text, categories and dates, with or without missing values.
        y : array of shape (n_samples,) or (n_samples, n_targets)
            Classes, or the values of one or several regression targets.
        groups : array of shape (n_samples,), optional
            Rows of one group stay on one side of every split.
        sample_weight : array of shape (n_samples,), optional
            Weights of the rows in fits and scores. Rows of weight zero are dropped.
        """
        return self._fit(
            self._check_training_data(X, y, groups, sample_weight, {}, reset=True)
        )

    def _check_training_data(
        self,
        X: Any,
        y: Any,
        groups: Any,
        weight: Any,
        fit_params: dict[str, Any],
        *,
        reset: bool,
    ) -> TrainingData:
        """Validate the parameters and the data. ``reset`` clears the fitted state."""
        validators.check_parameters(self, self._rules)
        as_method(self.method)
        if reset:  # so that a failed fit leaves no attributes of an earlier one
            for name in [name for name in vars(self) if name.endswith("_")]:
                delattr(self, name)
        model, X = getattr(self, "estimator", self), self._check_table(X, reset=reset)
        inputs.check_alignment(X, y=y, groups=groups, sample_weight=weight)
        fit_params = routing.resolve_fit_params(self, fit_params)
        return make_training_data(model, X, y, groups, weight, fit_params)

    def _make_resources(self) -> Resources:
        executor = choose_executor(self.n_jobs, self.devices)
        return Resources(executor, self.backend, self.n_jobs)

    def _make_problem(
        self,
        rows: TrainingData,
        seed: int,
        cv: Any,
        among: np.ndarray | bool = True,
        **constraints: Any,
    ) -> Problem:
        """Return the problem of selecting from the columns of the mask ``among``."""
        model, target = self._make_model(rows, seed), rows.target
        if model is None:
            magnitudes = target.get_magnitudes(rows.y)
            columns = describe_columns(rows.X, self._names, magnitudes)
            is_informative = columns.is_informative
        else:
            columns, is_informative = (
                model.preparation.columns,
                model.preparation.is_informative,
            )
        stratify = (strata := target.get_strata(rows.y)) is not None
        splitter = make_splitter(
            cv, rows.X, rows.y, rows.groups, stratify, seed, rows.kept, strata
        )
        if rows.validation_count:
            splitter = splitter.within(splitter.rows[: -rows.validation_count])
        # In time order a counter is a trend, and a table of counters has nothing else.
        if splitter.is_forward or not is_informative.any():
            is_informative = is_informative | columns.is_row_counter
        estimator = self if model is None else model.estimator
        features = make_feature_groups(
            self._names, is_informative & among, **constraints
        )
        scoring = inputs.resolve_scoring(estimator, self.scoring)
        find_metric(scoring, target.classes)  # rejects a scorer for another target
        return Problem(
            rows, columns, features, splitter, scoring, self.tolerance, model
        )

    def _fit(self, rows: TrainingData) -> Self:
        cache = ScoreCache(self.checkpoint)
        monitor = Monitor(cache, self.time_limit, self.callbacks, self.verbose)
        seed = checkpointing.choose_seed(self.random_state, cache)
        constraints = {name: getattr(self, name) for name in validators.CONSTRAINTS}
        cv = self._get_search_cv(rows)
        with use_default_config():
            problem = self._make_problem(rows, seed, cv, **constraints)
            context = SearchContext(monitor, self._make_resources())
            _ = problem.limits  # conflicting constraints are rejected before any fit
            warn_of_table(problem)
            if self.checkpoint is not None:
                checkpointing.bind_checkpoint(self, problem, cache)
            with monitor.stop_on_interrupt():
                outcome = self._solve(problem, context)
        cache.save(len(monitor.history))
        context.report_failures()
        chosen = self._record_outcome(problem, context, outcome)
        self._refit_candidate(chosen, rows, problem.columns)
        if self.stop_reason_ == "interrupted":
            raise KeyboardInterrupt
        return self

    def _record_problem(self, problem: Problem) -> None:
        """Record what later problems, possibly on other rows, inherit from this one."""
        self._seed, self.scoring_ = problem.seed, problem.scoring
        self._columns, self._row_count = problem.columns, len(problem.rows.kept)
        self._is_forward = problem.splitter.is_forward

    def _record_outcome(
        self, problem: Problem, context: SearchContext, outcome: SearchOutcome
    ) -> int:
        """Set the attributes common to the whole front, and return the chosen index."""
        features, monitor = problem.features, context.monitor
        front = outcome.front.list_rows(outcome.chosen)
        self._front = [ResultCandidate.from_entry(entry, features) for entry in front]
        self._list_candidates = partial(
            tables.list_candidates, outcome.tried, features, self._front
        )
        if outcome.ranking is None:
            order = tables.order_by_presence(self._front)
        else:
            order = np.asarray(outcome.ranking, float)[features.group_index]
        self._order = np.where(features.group_index >= 0, order, np.inf)
        self.backend_, self.backend_reason_ = _describe_backend(outcome.traits.values())
        self.platform_ = {
            name or "estimator": traits.platform
            for name, traits in outcome.traits.items()
        }
        self._record_problem(problem)
        self.history_ = pd.DataFrame(monitor.history)
        self.n_iter_ = len(monitor.history)
        self.stop_reason_ = monitor.stop_reason or outcome.stop_reason
        return [entry is outcome.chosen for entry in front].index(True)

    def _refit_candidate(
        self, index: int, rows: TrainingData, columns: ColumnMetadata
    ) -> None:
        """Fit candidate ``index`` of the front on ``rows``, as ``best_estimator_``."""
        row = self._chosen = self._front[index]
        self.front_ = tables.make_front_table(self._front, index, self._names)
        self.support_, self.best_params_ = row.support, row.params
        self.best_score_ = float(row.score)
        self.ranking_ = tables.compute_ranking(self._order, row.support)
        if row.family.name is not None:
            self.family_ = row.family.name
        resources = self._make_resources()
        task = RefitTask(rows, columns, row.support, row.params, self._seed, resources)
        with use_default_config():
            model = refit_model(row.family, task)
        self.best_estimator_ = labels.prepend_label_step(model, self._names)
        if row.support.any():  # otherwise NoSkillWarning has described the predictions
            warn_of_unpredicted_classes(
                self.best_estimator_, rows, self._describe_class_remedy()
            )

    def _describe_class_remedy(self) -> str:
        """Return the advice for a model that never predicts one of the classes."""
        return "Use predict_proba, or give the class a higher sample_weight."

    @property
    def cv_results_(self) -> dict[str, Any]:
        check_is_fitted(self)
        return tables.make_cv_results(self._list_candidates(), self._names)

    @property
    def best_index_(self) -> int:
        check_is_fitted(self)
        return [row.key for row in self._list_candidates()].index(self._chosen.key)

    @property
    def stability_(self) -> pd.Series:
        check_is_fitted(self)
        name, values = self._compute_stability()
        return pd.Series(values, index=labels.make_index(self._names), name=name)

    @keep_filters()
    def choose(
        self,
        n_features: Any = None,
        X: Any = None,
        y: Any = None,
        *,
        cost: float | None = None,
        groups: Any = None,
        sample_weight: Any = None,
        **fit_params: Any,
    ) -> Self:
        """Return a fitted copy with another row of ``front_``, without a new search.

        With neither ``n_features`` nor ``cost``, the chosen row is refitted.

        Parameters
        ----------
        n_features : int, optional
            The row with this many columns; the best, if costs give several.
        X, y : table and target
            The rows to fit the model on.
        cost : float, optional
            The best row that costs no more than this: ``choose(X=X, y=y, cost=20)``.
        groups, sample_weight, **fit_params
            As in ``fit``.
        """
        check_is_fitted(self)
        if y is None and np.ndim(n_features) == 2:  # choose(X, y, cost=...)
            n_features, X, y = None, n_features, X
        index = int(self.front_["chosen"].argmax())
        if n_features is not None or cost is not None:
            index = tables.find_row(self._front, n_features, cost)
        rows = self._check_training_data(
            X, y, groups, sample_weight, fit_params, reset=False
        )
        chosen = copy.copy(self)
        values = rows.target.get_magnitudes(rows.y)
        chosen._refit_candidate(
            index, rows, self._columns.remeasure_ranges(rows.X, values)
        )
        return chosen

    @keep_filters()
    def restore(
        self,
        front: Sequence[Mapping[str, Any]],
        chosen: int,
        X: Any,
        y: Any,
        *,
        groups: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Set the fitted state from a saved ``front``, with no search.

        Parameters
        ----------
        front : list of dicts
            The rows of a ``front_``: ``features``, ``params``, ``score`` and, where
            the search chose among families, ``family``.
        chosen : int
            The index of the row to fit.
        X, y, groups, sample_weight
            As in ``fit``.
        """
        rows = self._check_training_data(X, y, groups, sample_weight, {}, reset=True)
        return self._restore_front(front, chosen, rows)

    def _restore_front(
        self, front: Sequence[Mapping[str, Any]], chosen: int, rows: TrainingData
    ) -> Self:
        monitor = Monitor(ScoreCache(None))
        seed = checkpointing.choose_seed(self.random_state, monitor.cache)
        supports = np.zeros((len(front), len(self._names)), bool)
        for support, row in zip(supports, front, strict=True):
            features = list(row["features"])
            support[resolve_column_indices("front", features, self._names)] = True
        with use_default_config():
            context = SearchContext(monitor, self._make_resources())
            problem = self._make_problem(
                rows,
                seed,
                self.cv,
                among=supports[chosen] | ~supports[chosen].any(),
                force_features=self._names[supports[chosen]],
            )
            families = {}
            for name in {row.get("family") for row in front}:
                family = self._get_family(problem, name)
                families[name] = Evaluator(problem, context, family).fitted_family
        costs = resolve_column_costs(self.feature_costs, self._names)
        self._front = [
            ResultCandidate(
                support,
                dict(row["params"]),
                families[row.get("family")],
                row["score"],
                row.get("cost", float(costs[support].sum())),
            )
            for support, row in zip(supports, front, strict=True)
        ]
        self._list_candidates = partial(
            tables.list_candidates, (), problem.features, self._front
        )
        self._order = tables.order_by_presence(self._front)
        self._record_problem(problem)
        self.history_, self.n_iter_, self.stop_reason_ = pd.DataFrame(), 0, "finished"
        self._refit_candidate(chosen, rows, problem.columns)
        return self
