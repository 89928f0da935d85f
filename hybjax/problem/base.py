"""The immutable input of every search: data, constraints, splits and a scorer."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from hybjax import metrics
from hybjax.data.columns import ColumnMetadata, take_rows
from hybjax.data.constraints import FeatureGroups, Masks
from hybjax.data.splits import Split, Splitter, make_splitter
from hybjax.keys import describe_value
from hybjax.metrics.thresholds import ThresholdRule
from hybjax.problem.model import ModelSpec
from hybjax.problem.training_data import TrainingData
from hybjax.swarm import Limits, make_limits
from hybjax.swarm.limits import enforce_limits
from hybjax.targets import Target
from hybjax.warning_filters import suppress_warnings

DEFAULT_TOLERANCE = 1e-3  # the papers' value, on a standardised target


@dataclass(frozen=True)
class Problem:
    """Row indices refer to ``rows``, and masks to ``features``."""

    rows: TrainingData
    columns: ColumnMetadata
    features: FeatureGroups
    splitter: Splitter
    scoring: Any
    requested_tolerance: float | None = None  # the user's ``tolerance``
    model: ModelSpec | None = None  # the user's estimator, if the search has one
    label: str = ""  # separates a derived problem's scores in the checkpoint
    fixed_splits: Sequence[Split] | None = None
    unsampled_row_count: int | None = None  # the final model's, if ``rows`` is a sample
    decision_threshold: ThresholdRule | None = None  # the user's, for two classes

    @property
    def seed(self) -> int:
        return self.splitter.seed

    @property
    def target(self) -> Target:
        return self.rows.target

    @cached_property
    def train_count(self) -> int:
        """The most training rows of any split."""
        return max(len(train) for train, _ in self.splits)

    @property
    def row_ratio(self) -> float:
        """The final model's rows, over ``train_count``."""
        return (self.unsampled_row_count or len(self.rows.y)) / self.train_count

    @cached_property
    def unit(self) -> float:
        """The size of a score, relative to one on a standardised target."""
        y = self.rows.y[self.splitter.rows]
        return self.target.compute_score_unit(y, self.scoring)

    @cached_property
    def tolerance(self) -> float:
        """A difference in score that never matters."""
        if self.requested_tolerance is not None:
            return self.requested_tolerance * self.unit
        scale = self.target.compute_tolerance_scale(
            self.unit, lambda: self.no_skill_loss
        )
        return DEFAULT_TOLERANCE * scale

    def predict_mean(self, train: np.ndarray, row_count: int) -> np.ndarray:
        """Return the best constant prediction of ``train``, ``row_count`` times."""
        weight = None if self.rows.weight is None else self.rows.weight[train]
        mean = self.target.predict_baseline(self.rows.y[train], weight)
        return np.full((row_count, *np.shape(mean)), mean)

    def score_mean(self, train: np.ndarray, test: np.ndarray) -> float:
        """Return the no-skill model's score, or NaN if the scorer cannot give one."""
        with suppress_warnings():
            try:
                return self.score_predictions(test, self.predict_mean(train, len(test)))
            except Exception:  # a scorer that inspects the model may raise anything
                return np.nan

    @cached_property
    def no_skill_loss(self) -> float:
        """The no-skill model's loss on all rows, or NaN."""
        return self.loss(self.score_mean(self.splitter.rows, self.splitter.rows))

    @cached_property
    def perfect_score(self) -> float | None:
        """The score of exact predictions, if the scorer can say."""
        return metrics.compute_perfect_score(self.scoring, self.target.classes)

    def loss(self, score: Any) -> Any:
        """Convert ``score`` to a loss, which is 0 for perfect predictions."""
        return metrics.convert_to_loss(score, self.perfect_score)

    def score_predictions(self, rows: np.ndarray, predicted: np.ndarray) -> float:
        """Score ``predicted`` for ``rows``: values, or probabilities by class."""
        X, y, weight, *_ = self.rows
        needs_table = not isinstance(self.scoring, str)
        return metrics.score_predictions(
            self.scoring,
            predicted,
            y[rows],
            self.target.classes,
            None if weight is None else weight[rows],
            take_rows(X, rows) if needs_table else None,
        )

    @cached_property
    def _needs_varied_target(self) -> bool:
        return metrics.needs_varied_target(self.scoring, self.target.classes)

    def _get_unscorable_reason(self, test: np.ndarray) -> str | None:
        y = self.rows.y[test]
        if self._needs_varied_target and (y == y[0]).all():
            return "that all have the same target"
        return self.target.get_unscorable_reason(y)

    def filter_scorable(self, splits: Sequence[Split], name: str = "cv") -> list[Split]:
        """Return the ``splits`` on which the score is defined, and warn of others."""
        reasons = [self._get_unscorable_reason(test) for _, test in splits]
        if (reason := next(filter(None, reasons), None)) is None:
            return list(splits)
        kept = [split for split, why in zip(splits, reasons, strict=True) if not why]
        cause = f"scoring={self.scoring!s} means nothing on test rows {reason}"
        if not kept:
            other = ", or a scorer of single rows, such as the default"
            raise ValueError(
                f"{cause}, as they do in every split of {name}. Use more test rows"
                f"{other if self._needs_varied_target else ''}."
            )
        fraction = f"{len(splits) - len(kept)} of {len(splits)} splits of {name}"
        warnings.warn(f"{fraction} are left out: {cause}.", stacklevel=2)
        return kept

    def folds(self, repeats: int = 1) -> list[Split]:
        return self.filter_scorable(self.splitter.folds(repeats))

    @cached_property
    def splits(self) -> list[Split]:
        """The folds that ``cv`` gives, unless ``fixed_splits`` replaces them."""
        return self.folds() if self.fixed_splits is None else list(self.fixed_splits)

    def _make_limits(self, groups: np.ndarray | slice) -> Limits | None:
        features = self.features
        has_costs = features.has_custom_costs or features.max_cost is not None
        return make_limits(
            features.sizes[groups],
            features.forced[groups],
            max_features=features.max_features,
            min_features=features.min_features,
            costs=features.costs[groups] if has_costs else None,
            max_cost=features.max_cost,
        )

    @cached_property
    def limits(self) -> Limits | None:
        """The constraints as a swarm takes them. Raises an error if they conflict."""
        return self._make_limits(slice(None))

    def find_feasible_groups(self, groups: np.ndarray) -> np.ndarray:
        """Return those of ``groups`` that hold a feasible subset, or an empty array."""
        try:
            limits = self._make_limits(groups)
        except ValueError:
            return groups[:0]
        return (
            groups
            if limits is None or limits.reserve is None
            else groups[limits.reserve]
        )

    def enforce_limits(self, masks: Masks, priority: np.ndarray) -> Masks:
        """Return ``masks`` changed to meet the constraints, guided by ``priority``."""
        return (
            masks
            if self.limits is None
            else enforce_limits(self.limits, masks, priority)
        )

    def with_splits(self, splits: Sequence[Split]) -> "Problem":
        return replace(self, fixed_splits=splits)

    def sample(self, rows: np.ndarray) -> "Problem":
        """Return the same problem on these row indices, which are ascending."""
        part = self.rows.take(rows)
        splitter = make_splitter(
            self.splitter.cv if self.splitter.is_builtin else self.splitter.folds(),
            part.X,
            part.y,
            part.groups,
            self.splitter.stratify,
            self.seed,
            part.kept,
            self.target.get_strata(part.y),
        )
        label = self.label + describe_value(rows)
        return replace(
            self,
            rows=part,
            splitter=splitter,
            label=label,
            fixed_splits=None,
            unsampled_row_count=self.unsampled_row_count or len(self.rows.y),
        )
