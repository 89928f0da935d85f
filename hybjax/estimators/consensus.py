"""``ConsensusSearchCV``: the estimator of paper 2's strategy for small, wide data."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from scipy import sparse

from hybjax.data import inputs
from hybjax.data.columns import ColumnMetadata
from hybjax.data.preparation.arguments import is_per_row
from hybjax.estimators.interface import validators
from hybjax.estimators.interface.docstrings import fill_docstring
from hybjax.estimators.meta import EstimatorSearch
from hybjax.keys import stored_as
from hybjax.problem import Problem
from hybjax.problem.model import ModelSpec
from hybjax.problem.training_data import TrainingData
from hybjax.search.consensus import ConsensusSettings, search_by_consensus
from hybjax.search.evaluator import Evaluator
from hybjax.search.runtime.context import SearchContext
from hybjax.search.runtime.front import SearchOutcome
from hybjax.targets import read_target
from hybjax.warning_filters import keep_filters


def _stack_rows(top: Any, bottom: Any) -> Any:
    if isinstance(top, pd.DataFrame):
        bottom = pd.DataFrame(bottom).set_axis(top.columns, axis=1)
        stacked = pd.concat([top, bottom], ignore_index=True)
        return stacked.astype(dict.fromkeys(top.select_dtypes("category"), "category"))
    if sparse.issparse(top):
        return sparse.vstack([top, bottom], "csr")
    return np.concatenate([top, bottom])


@stored_as("ConsensusSearchCV")
@fill_docstring
@dataclass(eq=False, repr=False, kw_only=True)
class ConsensusSearchCV(EstimatorSearch):
    """Average the best particles of many swarms, and keep the features they agree on.

    Each run is validated on a separate hold-out. Each threshold's subset is tuned by
    Bayesian optimisation, and scored on validation rows that neither step saw: those
    given to ``fit``, or else a fraction that is set aside. ``best_score_`` is the score
    on those rows.

    Parameters
    ----------
    {parameters}
    n_runs : int, default=25
        The swarms to average.
    n_trials : int, default=120
        Trials of Bayesian optimisation for each subset.
    threshold : float, default=None
        The minimum mean particle position of a kept column. None takes the threshold
        with the best validation score.
    validation_fraction : float, default=0.2
        The fraction of the rows that is set aside, unless ``fit`` is given ``X_val``.

    Attributes
    ----------
    {attributes}
    feature_probabilities_ : ndarray of shape (n_features_in_,)
        Each column's mean particle position over the runs.
    threshold_ : float
        The threshold that gives the chosen subset.
    thresholds_ : DataFrame
        Each ``threshold``'s ``n_features``, validation ``score`` and ``cv_score``.
    """

    max_iter: int = 200
    n_runs: int = 25
    n_trials: int = 120
    threshold: float | None = None
    validation_fraction: float = 0.2

    _rules: ClassVar = EstimatorSearch._rules | {
        "n_runs": validators.require_integer(1),
        "n_trials": validators.require_integer(1),
        "threshold": validators.allow_none(
            validators.require_number(0, 1, closed="both")
        ),
        "validation_fraction": validators.require_number(0, 1, closed="neither"),
    }

    @keep_filters()
    def fit(
        self,
        X: Any,
        y: Any,
        *,
        groups: Any = None,
        sample_weight: Any = None,
        X_val: Any = None,
        y_val: Any = None,
        **fit_params: Any,
    ) -> Self:
        """Search, then fit the chosen model on all rows, the validation rows included.

        Parameters
        ----------
        X, y, groups, sample_weight, **fit_params
            As in ``ParsimonySearchCV.fit``.
        X_val, y_val : table and target, optional
            The rows on which the threshold is chosen.
        """
        rows = self._check_training_data(
            X, y, groups, sample_weight, fit_params, reset=True
        )
        if X_val is None and y_val is None:
            return self._fit(rows)
        if X_val is None or y_val is None:
            raise ValueError("X_val and y_val must be given together.")
        return self._fit(
            self._append_validation_rows(
                rows, self._check_table(X_val, reset=False), y_val
            )
        )

    def _append_validation_rows(
        self, rows: TrainingData, X_val: Any, y_val: Any
    ) -> TrainingData:
        for name, value in rows.fit_params.items():
            if is_per_row(name, value, len(rows.y)):
                raise ValueError(
                    f"{name} has no values for the rows of X_val, which the refit "
                    "includes. Pass all rows as X, and set validation_fraction."
                )
        count = X_val.shape[0]
        y_val = np.reshape(np.asarray(y_val), (-1, *rows.y.shape[1:]))
        inputs.check_length("y_val", np.arange(len(y_val)), count)
        y, weight = np.concatenate([rows.y, y_val]), rows.weight
        if weight is not None:
            weight = np.append(weight, np.full(count, weight.mean()))
        groups = rows.groups
        if (
            groups is not None
        ):  # these rows are never split, so their label is arbitrary
            groups = np.append(groups, np.repeat(groups[-1:], count))
        target, y = read_target(self.estimator, y, len(y), None)
        return rows._replace(
            groups=groups,
            X=_stack_rows(rows.X, X_val),
            y=y,
            target=target,
            weight=weight,
            kept=np.append(rows.kept, np.ones(count, bool)),
            validation_count=count,
        )

    def _make_model(self, rows: TrainingData, seed: int) -> ModelSpec:
        model = super()._make_model(rows, seed)
        return model._replace(held_out_fraction=self.validation_fraction)

    def _solve(self, problem: Problem, context: SearchContext) -> SearchOutcome:
        settings = ConsensusSettings(
            self._get_swarm_settings(),
            self.n_runs,
            self.n_trials,
            self.threshold,
            self.validation_fraction,
        )
        consensus = search_by_consensus(Evaluator(problem, context), settings)
        self.feature_probabilities_ = consensus.probabilities
        self.thresholds_ = consensus.thresholds
        return consensus.outcome

    def _refit_candidate(
        self, index: int, rows: TrainingData, columns: ColumnMetadata
    ) -> None:
        super()._refit_candidate(index, rows, columns)
        if not hasattr(self, "thresholds_"):  # restored from a saved front
            return
        sizes = self.thresholds_["n_features"]
        nearest = sizes[sizes >= self.support_.sum()].min()
        thresholds = self.thresholds_["threshold"][sizes == nearest].tolist()
        is_fixed = self.threshold in thresholds
        self.threshold_ = self.threshold if is_fixed else thresholds[-1]

    def _compute_stability(self) -> tuple[str, np.ndarray]:
        if not hasattr(self, "feature_probabilities_"):
            return super()._compute_stability()
        return "mean particle position over the runs", self.feature_probabilities_
