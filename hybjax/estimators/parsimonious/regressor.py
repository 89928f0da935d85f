"""The regressor that needs no settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.metrics import d2_tweedie_score, make_scorer
from sklearn.utils import Tags

from hybjax.data import inputs
from hybjax.estimators.base import BaseSearch
from hybjax.estimators.interface import validators
from hybjax.estimators.interface.docstrings import fill_docstring
from hybjax.estimators.parsimonious.estimator import ParsimoniousEstimator
from hybjax.evaluation.fallback.fitting import score_model
from hybjax.keys import stored_as
from hybjax.metrics.deviance import DEFAULT_POWER
from hybjax.problem.training_data import TrainingData
from hybjax.targets.tweedie import Tweedie, check_exposure
from hybjax.warning_filters import keep_filters

LOSSES = ("squared_error", "poisson", "gamma", "tweedie")


@stored_as("ParsimoniousRegressor")
@fill_docstring
@dataclass(eq=False, repr=False, kw_only=True)
class ParsimoniousRegressor(RegressorMixin, ParsimoniousEstimator):
    """A small and accurate regression on any table, with no settings.

    It prunes a linear model, a kernel that learns a length scale for each column, and
    LightGBM's trees, inside each fold. It returns the fewest columns whose loss is
    within ``slack`` of the best, in the simplest family that is.

    Parameters
    ----------
    loss : {"squared_error", "poisson", "gamma", "tweedie"}, default="squared_error"
        "poisson" is for counts, "gamma" for positive amounts, and "tweedie" for amounts
        with exact zeros. With these three, every family has a log link, predictions are
        positive, and the default scorer is the deviance.
    tweedie_power : float, default=1.5
        For ``loss="tweedie"``, the variance is proportional to the mean to this power,
        which lies between 1 and 2.
    families : sequence of str, default=("linear", "kernel", "trees")
        The model families to choose among: these, "network", or a registered one.
    cv : int, splitter or list of splits, default=None
        None is three folds for 300 to 9,999 rows, and otherwise five. Numbered folds
        are shuffled with the seed, stratify classes and keep ``groups`` apart.
    {parameters}

    Attributes
    ----------
    ensemble_weights_ : dict
        Each family's weight in the chosen model. ``family_`` is the heaviest.
    family_ : str
        The model family that was chosen. ``front_`` has each row's. "no_skill" keeps
        no column, and is chosen where no model beats it by more than chance.
    {attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> model = ParsimoniousRegressor(random_state=0).fit(X, y)
    >>> "bmi" in model.get_feature_names_out()
    True
    """

    loss: str = "squared_error"
    tweedie_power: float = DEFAULT_POWER

    _rules: ClassVar = ParsimoniousEstimator._rules | {
        "loss": validators.require_one_of(*LOSSES),
        "tweedie_power": validators.require_number(1, 2, closed="neither"),
    }

    def make_target(self, y: Any) -> Tweedie | None:
        """Return the target of ``loss``, or None for the squared error."""
        powers = {"poisson": 1, "gamma": 2, "tweedie": self.tweedie_power}
        return Tweedie(float(powers[self.loss])) if self.loss in powers else None

    def _get_exposure_target(self) -> Tweedie:
        validators.check_parameters(self, self._rules)
        if (target := self.make_target(None)) is None:
            raise ValueError(
                f"exposure needs one of loss={LOSSES[1:]}, not loss={self.loss!r}."
            )
        return target

    def _apply_exposure(
        self, X: Any, y: Any, weight: Any, exposure: Any
    ) -> tuple[Any, Any]:
        """Return the rates and the weights that represent ``y`` with ``exposure``."""
        if exposure is None:
            return y, weight
        inputs.check_alignment(X, y=y, sample_weight=weight, exposure=exposure)
        target = self._get_exposure_target()
        row_count = inputs.convert_to_table(X).shape[0]
        rates, weight = target.convert_to_rates(y, exposure, weight, row_count)
        if isinstance(X, pd.DataFrame):
            rates.index = X.index
        return rates, weight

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
        """``fit_params`` may have ``exposure``, so ``explain`` and others take it."""
        others = dict(fit_params)
        exposure = others.pop("exposure", None)
        y, weight = self._apply_exposure(X, y, weight, exposure)
        rows = super()._check_training_data(X, y, groups, weight, others, reset=reset)
        if exposure is None:
            return rows
        return rows._replace(target=replace(self._get_exposure_target(), is_rate=True))

    @keep_filters()
    def fit(
        self,
        X: Any,
        y: Any,
        *,
        groups: Any = None,
        sample_weight: Any = None,
        exposure: Any = None,
    ) -> Self:
        """Search, then fit the chosen model on all rows.

        After Ctrl-C the search is fitted with the best so far, and then the
        ``KeyboardInterrupt`` is re-raised.

        Parameters
        ----------
        X : frame, array or sparse matrix of shape (n_samples, n_features)
            Numbers, text, categories and dates, with or without missing values.
        y : array of shape (n_samples,) or (n_samples, n_targets)
            Only the squared error takes several targets.
        groups : array of shape (n_samples,), optional
            Rows of one group stay on one side of every split.
        sample_weight : array of shape (n_samples,), optional
            Weights of the rows in fits and scores. Rows of weight zero are dropped.
        exposure : array of shape (n_samples,), optional
            The time or the size over which ``y`` accumulated, such as years insured.
            The model is then of ``y / exposure``, weighted by ``exposure``. ``choose``,
            ``explain`` and ``score`` take the same argument.
        """
        params = {"exposure": exposure}
        return self._fit(
            self._check_training_data(X, y, groups, sample_weight, params, reset=True)
        )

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
        exposure: Any = None,
    ) -> Self:
        """Set the fitted state from row ``chosen`` of a saved ``front``.

        ``front`` has the rows of a ``front_`` as dicts. The rest is as in ``fit``.
        """
        params = {"exposure": exposure}
        rows = self._check_training_data(
            X, y, groups, sample_weight, params, reset=True
        )
        return self._restore_front(front, chosen, rows)

    def predict(self, X: Any, exposure: Any = None) -> np.ndarray:
        """Return the expected ``y`` of each row of ``X``, at this ``exposure``.

        The default is an exposure of 1. So after a fit with ``exposure`` it is a rate,
        which is also what ``best_estimator_`` predicts.
        """
        if exposure is None:
            return super().predict(X)
        self._get_exposure_target()
        inputs.check_alignment(X, exposure=exposure)
        rates = super().predict(X)
        return rates * check_exposure(exposure, len(rates))

    def score(
        self, X: Any, y: Any, sample_weight: Any = None, exposure: Any = None
    ) -> float:
        """Return the score by ``scoring``, or the fraction of ``loss`` explained.

        That is R² for the squared error, and D² for a deviance.
        """
        y, weight = self._apply_exposure(X, y, sample_weight, exposure)
        if (target := self.make_target(y)) is None:
            return BaseSearch.score(self, X, y, weight)
        inputs.check_alignment(X, y=y, sample_weight=weight)
        row_count = inputs.convert_to_table(X).shape[0]
        weight = inputs.check_weight(weight, row_count)
        scoring = self.scoring or make_scorer(d2_tweedie_score, power=target.power)
        y = target.check_domain(y, row_count, weight)
        return score_model(self, target.resolve_scoring(scoring), X, y, weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss != "squared_error"
        return tags
