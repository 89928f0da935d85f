"""The score that models are fitted by, the one that selects, and the reported one.

They are the user's scorer on the user's target, with two exceptions. A scorer that
depends on a postprocessing step cannot tune the model before that step, so a surrogate
does. Several targets are standardised, so that their units do not weight them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hybjax.data.splits import Split
from hybjax.evaluation.fallback.fitting import TargetScale
from hybjax.metrics import find_metric
from hybjax.problem import Problem
from hybjax.search.guided.postprocessing import (
    Postprocessor,
    choose_postprocessor,
    tune_postprocessor,
)
from hybjax.search.guided.trials import Trials


@dataclass(frozen=True)
class SearchObjective:
    """A problem, with at most one of the two exceptions."""

    problem: Problem
    postprocessor: Postprocessor | None = None
    target_scale: TargetScale | None = None

    @property
    def splits(self) -> Sequence[Split]:
        return self.problem.splits

    @cached_property
    def fitting_problem(self) -> Problem:
        """The problem on which models are tuned and columns are ranked."""
        problem = self.problem
        if (step := self.postprocessor) is not None and step.changes_score(problem):
            scoring = step.surrogate_scoring
            return replace(problem, scoring=scoring, label=problem.label + scoring)
        if self.target_scale is not None:
            rows = problem.rows._replace(
                y=self.target_scale.standardise(problem.rows.y)
            )
            return replace(problem, rows=rows, label=problem.label + "standardised")
        return problem

    @property
    def selection_problem(self) -> Problem:
        """The problem whose scores the size rule compares."""
        step = self.postprocessor
        return (
            self.fitting_problem
            if step is None or step.selects_by_surrogate
            else self.problem
        )

    def rescore(self, trials: Trials) -> tuple[Trials, np.ndarray]:
        """Return ``trials`` with selection scores, and each split's reported score.

        ``trials`` has the scores of ``fitting_problem``.
        """
        if (step := self.postprocessor) is not None:
            scores, value = tune_postprocessor(
                step, self.problem, self.splits, trials.predict()
            )
            if scores is None:
                scores = trials.scores[0]
            elif not step.selects_by_surrogate:
                trials = trials._replace(scores=scores[None])
            return trials._replace(params=trials.params | {step.name: value}), scores
        if (scale := self.target_scale) is None:
            return trials, trials.scores[0]
        pairs = zip(self.splits, trials.predict(), strict=True)
        score = self.problem.score_predictions
        return trials, np.array(
            [score(test, scale.unstandardise(p)) for (_, test), p in pairs]
        )


def make_objective(problem: Problem) -> SearchObjective:
    """Return the objective of a search that may change what its models predict."""
    y = problem.rows.y
    metric = find_metric(problem.scoring, problem.target.classes)
    is_standard = y.ndim > 1 and metric is not None
    scale = TargetScale.from_values(y) if is_standard else None
    return SearchObjective(problem, choose_postprocessor(problem), scale)
