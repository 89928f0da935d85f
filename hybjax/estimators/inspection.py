"""The column diagnostics of a fitted search: ``explain`` and ``confirm_features``."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import PredefinedSplit, TimeSeriesSplit
from sklearn.utils.validation import check_is_fitted

from hybjax.checkpoint import ScoreCache
from hybjax.estimators.fitted import FittedSearch
from hybjax.estimators.interface import explaining, labels
from hybjax.estimators.interface.tables import ResultCandidate
from hybjax.explain import effects, importance
from hybjax.explain.sampling import encode_target
from hybjax.families import ModelFamily, Resources, get_family
from hybjax.problem import Problem
from hybjax.problem.model import use_default_config
from hybjax.problem.training_data import TrainingData
from hybjax.search.confirmation import confirm_columns
from hybjax.search.runtime.context import SearchContext
from hybjax.search.runtime.monitor import Monitor
from hybjax.validation import check_number
from hybjax.warning_filters import keep_filters, suppress_warnings


class InspectableSearch(FittedSearch):
    """A fitted search that refits its model, on any rows, to measure its columns."""

    feature_groups: Sequence[Sequence] | None
    family_: str
    front_: pd.DataFrame
    ranking_: np.ndarray
    _chosen: ResultCandidate
    _order: np.ndarray  # a sort key by column, infinite for one that was not searched
    _seed: int
    _row_count: int
    _is_forward: bool

    @abstractmethod
    def _check_training_data(
        self,
        X: Any,
        y: Any,
        groups: Any,
        weight: Any,
        fit_params: dict[str, Any],
        *,
        reset: bool,
    ) -> TrainingData: ...

    @abstractmethod
    def _make_problem(
        self,
        rows: TrainingData,
        seed: int,
        cv: Any,
        among: np.ndarray | bool = True,
        **constraints: Any,
    ) -> Problem: ...

    @abstractmethod
    def _make_resources(self) -> Resources: ...

    @abstractmethod
    def _get_search_cv(self, rows: TrainingData) -> Any: ...

    @abstractmethod
    def _compute_stability(self) -> tuple[str, np.ndarray]: ...

    def _get_cv_for_rows(self, rows: TrainingData) -> Any:
        """Return ``cv``, or a default if it is exhausted or indexes another table."""
        cv = self._get_search_cv(rows)
        is_listed = isinstance(cv, Iterable | PredefinedSplit)
        is_stale = isinstance(cv, Iterator) or len(rows.kept) != self._row_count
        if is_listed and is_stale:
            return TimeSeriesSplit() if self._is_forward else None
        return cv

    def _make_refit_problem(
        self, rows: TrainingData, support: np.ndarray, among: np.ndarray | bool = False
    ) -> Problem:
        """Return a problem on ``rows`` with the columns ``support`` and ``among``.

        It has no limits or costs. Its ``features.forced`` is the mask of ``support``.
        """
        with suppress_warnings():  # fit has issued the splitter's warnings
            return self._make_problem(
                rows,
                self._seed,
                self._get_cv_for_rows(rows),
                among=among | (not support.any()),
                force_features=self._names[support],
                feature_groups=self.feature_groups,
            )

    def _make_context(self) -> SearchContext:
        """Return a context for fits outside a search: no checkpoint or time limit."""
        return SearchContext(Monitor(ScoreCache(None)), self._make_resources())

    def _describe_selection(self) -> importance.SelectionSummary:
        """Return how selective the search was, for the intervals of ``explain``."""
        # Only a guided search has selected without each fold's test rows.
        has_folds = hasattr(self, "_frequencies")
        frequency = self._compute_stability()[1] if has_folds else self.support_
        return importance.SelectionSummary(self.support_.mean(), frequency)

    def _get_confirming_family(self) -> ModelFamily:
        """Return the chosen family or, if no column is kept, that of the best model.

        Of an ensemble it is the heaviest family.
        """
        if self._chosen.family.name is None:
            return self._chosen.family
        if self.support_.any():
            return get_family(self.family_)
        front = self.front_[self.front_["n_features"] > 0]
        names = front.sort_values("score", ascending=False, kind="stable")["family"]
        return get_family(next(iter(names), "linear"))

    @keep_filters()
    def explain(
        self,
        X: Any,
        y: Any,
        *,
        groups: Any = None,
        sample_weight: Any = None,
        **fit_params: Any,
    ) -> pd.DataFrame:
        """Return each column's contribution to the model, cross-validated on X, y.

        It warns of columns that leak the target or follow the row order.

        Parameters
        ----------
        X, y, groups, sample_weight, **fit_params
            As in ``fit``. They may be other rows.

        Returns
        -------
        DataFrame
            By input column: ``kept``; ``rank``, as in ``ranking_``;
            ``loss_increase``, the rise in the loss when a kept column is removed
            and the model refitted, with the 90% interval ``low`` to ``high``,
            which allows for the column having been selected on these rows;
            ``direction``, 1 or -1 where predictions rise or fall with the column and
            0 otherwise; and ``stands_in_for``, the kept column that a dropped one
            could replace at little loss.
        """
        check_is_fitted(self)
        rows = self._check_training_data(
            X, y, groups, sample_weight, fit_params, reset=False
        )
        support, names = self.support_, self._names
        if not support.any():
            return explaining.describe_no_columns(self.ranking_, names)
        target = encode_target(rows.target, rows.y)
        searched = np.isfinite(self._order)
        swaps = importance.find_substitutes(rows.X, target, support, searched)
        with use_default_config():
            among = np.isin(np.arange(len(names)), list(swaps))
            problem = self._make_refit_problem(rows, support, among)
            explaining.warn_of_concerns(self, problem)
            table = explaining.measure_importance(
                problem,
                self._make_context(),
                self._chosen,
                self.best_estimator_,
                swaps,
                self._describe_selection(),
            )
            signs = effects.compute_directions(
                self.best_estimator_, rows.X, np.flatnonzero(support).tolist()
            )
        replaced = [
            None if index < 0 else names[index] for index in table.pop("replaces")
        ]
        table.insert(0, "kept", support)
        table.insert(1, "rank", self.ranking_)
        table = table.assign(
            direction=signs, stands_in_for=pd.Series(replaced, dtype=object)
        )
        return table.set_axis(labels.make_index(names))

    @keep_filters()
    def confirm_features(
        self,
        X: Any,
        y: Any,
        fdr: float = 0.1,
        *,
        groups: Any = None,
        sample_weight: Any = None,
        **fit_params: Any,
    ) -> pd.DataFrame:
        """Test whether each column adds information about y beyond all other columns.

        The rows may be those that were searched: columns are selected again inside each
        split, and tested on its held-out rows. Time order is kept if ``cv`` keeps it.

        Parameters
        ----------
        X, y, groups, sample_weight, **fit_params
            As in ``fit``. They may be other rows.
        fdr : float, default=0.1
            The false discovery rate: the expected fraction of the confirmed groups that
            add nothing.

        Returns
        -------
        DataFrame
            By input column: ``p_value``; ``q_value``, the lowest ``fdr`` that confirms
            it; ``confirmed``; and ``group``, a number that near-duplicates share, as do
            the columns of one of ``feature_groups``. A group is tested as a whole.
        """
        check_is_fitted(self)
        check_number("fdr", fdr, 0, 1, closed="neither")
        rows = self._check_training_data(
            X, y, groups, sample_weight, fit_params, reset=False
        )
        # The inner selections would repeat the warnings of fit.
        with use_default_config(), suppress_warnings():
            problem = self._make_refit_problem(rows, np.zeros_like(self.support_))
            family = self._get_confirming_family()
            result = confirm_columns(problem, self._make_context(), family)
        table = pd.DataFrame(result._asdict(), labels.make_index(self._names))
        table.insert(2, "confirmed", result.q_value <= fdr)
        return table
