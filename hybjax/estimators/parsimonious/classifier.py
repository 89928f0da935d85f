"""The classifier that needs no settings."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from sklearn.base import ClassifierMixin

from hybjax.data.columns import ColumnMetadata
from hybjax.estimators.base import BaseSearch
from hybjax.estimators.interface.docstrings import fill_docstring
from hybjax.estimators.interface.tables import list_candidates
from hybjax.estimators.parsimonious.base import BaseParsimonious
from hybjax.keys import stored_as
from hybjax.metrics.thresholds import (
    UNREACHABLE,
    ThresholdRule,
    find_positive_index,
    parse_threshold,
)
from hybjax.problem import Problem
from hybjax.problem.model import use_default_config
from hybjax.problem.training_data import TrainingData
from hybjax.search.guided.postprocessing import Threshold, tune_postprocessor
from hybjax.search.refit import predict_held_out


@stored_as("ParsimoniousClassifier")
@fill_docstring
@dataclass(eq=False, repr=False, kw_only=True)
class ParsimoniousClassifier(ClassifierMixin, BaseParsimonious):
    """A small and accurate classifier of any table, with no settings.

    It prunes a logistic model, a kernel that learns a length scale for each column, and
    LightGBM's trees, inside each fold. It returns the fewest columns whose loss is
    within ``slack`` of the best, in the simplest family that is.

    Parameters
    ----------
    families : sequence of str, default=("linear", "kernel", "trees")
        The model families to choose among: these, "network", or a registered one.
    cv : int, splitter or list of splits, default=None
        None is three folds for 300 to 9,999 rows, and otherwise five. Numbered folds
        are shuffled with the seed, stratify classes and keep ``groups`` apart.
    decision_threshold : float, str, scorer or dict, default=None
        For two classes: the probability from which the positive one is predicted. It
        is a number, or is tuned on out-of-fold predictions for a scorer such as "f1",
        for ``{"min_recall": 0.8}``, for ``{"min_precision": 0.8}``, or for
        ``{"false_negative_cost": 10, "false_positive_cost": 1}``. None tunes it for a
        ``scoring`` such as F1, and otherwise predicts the more probable class. The
        positive class is a dict's ``"pos_label"``, the label of ``with_positive``, or
        else ``classes_[1]``.
    {parameters}

    Attributes
    ----------
    ensemble_weights_ : dict
        Each family's weight in the chosen model. ``family_`` is the heaviest.
    family_ : str
        The model family that was chosen. ``front_`` has each row's. "no_skill" keeps
        no column, and is chosen where no model beats it by more than chance.
    decision_threshold_ : float or None
        The positive class's threshold in ``best_estimator_``. None for more classes.
    {attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True, as_frame=True)
    >>> model = ParsimoniousClassifier(random_state=0).fit(X, y)
    >>> model.predict_proba(X).shape
    (178, 3)
    """

    decision_threshold: Any = None

    score = BaseSearch.score  # by ``scoring``, which the mixin's would ignore

    def _make_problem(self, rows: TrainingData, *args: Any, **options: Any) -> Problem:
        problem = super()._make_problem(rows, *args, **options)
        if (setting := self.decision_threshold) is None:
            return problem
        rule = parse_threshold(setting, problem.scoring, rows.target.labels)
        return replace(problem, decision_threshold=rule)

    def _add_threshold(self, index: int, rows: TrainingData) -> None:
        """Tune the threshold of row ``index`` of the front, which has none.

        Such a row is a swarm's refinement, or was saved with other settings.
        """
        row = self._front[index]
        with use_default_config():
            problem = self._make_refit_problem(rows, row.support)
            masks, context = problem.features.forced[None], self._make_context()
            (predictions,) = predict_held_out(
                problem, context, row.family, masks, row.params
            )
        _, value = tune_postprocessor(Threshold(), problem, problem.splits, predictions)
        self._front = self._front.copy()  # a copy from ``choose`` shares the list
        self._front[index] = row._replace(params=row.params | {Threshold.name: value})
        tried, features, _ = self._list_candidates.args
        self._list_candidates = partial(list_candidates, tried, features, self._front)

    def _refit_candidate(
        self, index: int, rows: TrainingData, columns: ColumnMetadata
    ) -> None:
        setting, classes = self.decision_threshold, rows.target.labels
        if setting is not None and Threshold.name not in self._front[index].params:
            self._add_threshold(index, rows)
        self.decision_threshold_: float | None = None
        if len(classes) == 2:
            rule = ThresholdRule(find_positive_index(setting, self.scoring_, classes))
            value = self._front[index].params.get(Threshold.name, 0.5)
            self.decision_threshold_ = rule.convert(value)
        super()._refit_candidate(index, rows, columns)

    def _describe_class_remedy(self) -> str:
        setting, threshold = self.decision_threshold, self.decision_threshold_
        if threshold is None:
            return super()._describe_class_remedy()
        if setting is None:
            return (
                f"The threshold is a probability of {threshold:.3g}. Set "
                "decision_threshold, for example to 'f1' or {'min_recall': 0.8}."
            )
        has_precision = isinstance(setting, Mapping) and "min_precision" in setting
        if has_precision and threshold == UNREACHABLE:
            return (
                f"No threshold reaches decision_threshold={setting!r} on held-out "
                "rows. Lower min_precision."
            )
        return f"decision_threshold={setting!r} gives the threshold {threshold:.3g}."
