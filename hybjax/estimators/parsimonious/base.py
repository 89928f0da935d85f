"""The base of the estimators that need no settings: a search among model families."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from hybjax.estimators.guided import BaseGuidedSearch
from hybjax.estimators.interface import validators
from hybjax.families import ModelFamily, Resources, get_family, list_family_names
from hybjax.families.ensemble import EnsembleFamily, sum_weights
from hybjax.families.presets import PRESETS
from hybjax.families.registry import DEFAULT_FAMILIES
from hybjax.problem import Problem
from hybjax.problem.training_data import TrainingData
from hybjax.search.guided.families import search_families
from hybjax.search.guided.sampling import FEW_ROWS
from hybjax.search.runtime.context import SearchContext
from hybjax.search.runtime.front import SearchOutcome

TALL_ROWS = 10_000  # from this row count, a search tests on only two of five folds


@dataclass(eq=False, repr=False, kw_only=True)
class BaseParsimonious(BaseGuidedSearch):
    """A guided search that selects the model family as well as the columns."""

    families: str | Sequence[str] = DEFAULT_FAMILIES
    cv: Any = None
    ensemble: bool = True
    slack: float = 0.01
    preset: str = "default"

    _rules: ClassVar = BaseGuidedSearch._rules | {
        "preset": validators.require_one_of(*PRESETS),
        "ensemble": validators.require_one_of(True, False),
    }

    def _make_resources(self) -> Resources:
        return super()._make_resources()._replace(preset=PRESETS[self.preset])

    def _get_search_cv(self, rows: TrainingData) -> Any:
        """Return ``cv``, or the preset's fold count for a table of medium height.

        A short table cannot spare larger folds, and a tall one uses only two of five.
        """
        is_medium = FEW_ROWS <= len(rows.y) < TALL_ROWS
        if self.cv is None and is_medium:
            return PRESETS[self.preset].medium_fold_count
        return self.cv

    def _solve(self, problem: Problem, context: SearchContext) -> SearchOutcome:
        requested, known = self.families, tuple(list_family_names())
        names: Any = (
            [requested]
            if isinstance(requested, str) or not np.iterable(requested)
            else requested
        )
        if not len(names) or any(name not in known for name in names):
            raise ValueError(f"families must be some of {known}, not {requested!r}.")
        swarm, preset = self._get_swarm_settings(), context.resources.preset
        if preset.shows_progress:
            context.monitor.show_progress()
        extra = preset.extra_members if tuple(names) == DEFAULT_FAMILIES else ()
        return self._record_folds(
            search_families(
                problem,
                context,
                names,
                self.slack,
                swarm,
                ensemble=self.ensemble,
                extra_members=extra,
            )
        )

    def _get_family(self, problem: Problem, name: str | None) -> ModelFamily:
        return EnsembleFamily(name or "linear", [get_family("linear")])

    @property
    def ensemble_weights_(self) -> dict[str, float]:
        check_is_fitted(self)
        return sum_weights(self.family_, self.best_params_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags
