"""The base of the searches for an estimator that the user names."""

import copy
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

from sklearn.base import MetaEstimatorMixin
from sklearn.pipeline import Pipeline
from sklearn.utils import Tags, get_tags
from sklearn.utils.metadata_routing import MetadataRouter

from hybjax.data.preparation import choose_preparation, should_preprocess
from hybjax.estimators.base import BaseSearch
from hybjax.estimators.interface import (
    routing,
    validators,
)
from hybjax.evaluation import memory
from hybjax.problem.model import ModelSpec, clone_with_seed
from hybjax.problem.training_data import TrainingData
from hybjax.space import Distributions
from hybjax.warning_filters import keep_filters


@dataclass(eq=False, repr=False)
class EstimatorSearch(MetaEstimatorMixin, BaseSearch):
    """The base of the searches for an estimator that the user names."""

    estimator: Any
    param_distributions: Distributions | None = None
    _: KW_ONLY
    preprocess: str | bool = "auto"
    complexity: Callable[[Any], float] | None = None

    _rules: ClassVar[dict[str, validators.ParameterRule]] = (
        validators.COMMON | validators.FOR_ESTIMATOR
    )

    @keep_filters()
    def fit(
        self,
        X: Any,
        y: Any,
        *,
        groups: Any = None,
        sample_weight: Any = None,
        **fit_params: Any,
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
        **fit_params
            For the estimator's ``fit``. Values by row are sliced by fold, and tables
            such as ``eval_set`` are prepared and reduced to each subset.
        """
        rows = self._check_training_data(
            X, y, groups, sample_weight, fit_params, reset=True
        )
        return self._fit(rows)

    def _make_model(self, rows: TrainingData, seed: int) -> ModelSpec:
        memory.check_fit_memory(self.estimator, len(rows.y))
        if get_tags(self.estimator).input_tags.pairwise:
            raise ValueError(
                "A precomputed kernel or distance has no columns to select. Pass the "
                "features."
            )
        estimator = clone_with_seed(self.estimator, seed)
        space = self.param_distributions
        preparation = choose_preparation(
            estimator,
            rows.X,
            self._names,
            self.preprocess,
            space,
            can_scale_target=rows.target.is_least_squares,
        )
        return ModelSpec(estimator, preparation, space, self.complexity)

    def get_metadata_routing(self) -> MetadataRouter:
        """Return the router of metadata to the search and its estimator."""
        return routing.make_router(self)

    def __sklearn_tags__(self) -> Tags:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.estimator_type = inner.estimator_type
        tags.classifier_tags = copy.copy(inner.classifier_tags)
        tags.regressor_tags = copy.copy(inner.regressor_tags)
        if tags.classifier_tags:
            tags.classifier_tags.multi_label = False
        tags.target_tags.multi_output = (
            inner.estimator_type == "regressor" and inner.target_tags.multi_output
        )
        tags.input_tags.sparse = inner.input_tags.sparse
        # Whether a pipeline takes NaN depends on its steps, which validate it.
        tags.input_tags.allow_nan = (
            should_preprocess(self.estimator, self.preprocess)
            or inner.input_tags.allow_nan
            or isinstance(self.estimator, Pipeline)
        )
        return tags
