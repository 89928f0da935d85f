"""The survival analysis that needs no settings."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from hybjax.data.columns import ColumnMetadata
from hybjax.estimators.interface.docstrings import fill_docstring
from hybjax.estimators.parsimonious.estimator import ParsimoniousEstimator
from hybjax.keys import stored_as
from hybjax.problem.training_data import TrainingData
from hybjax.targets import Survival
from hybjax.targets.survival import compute_survival_curves, fit_baseline_hazard
from hybjax.warning_filters import suppress_warnings


@stored_as("ParsimoniousSurvivalAnalysis")
@fill_docstring
@dataclass(eq=False, repr=False, kw_only=True)
class ParsimoniousSurvivalAnalysis(ParsimoniousEstimator):
    """A small and accurate model of right-censored times, with no settings.

    It prunes a Cox model, a kernel and LightGBM's trees, inside each fold. All three
    assume proportional hazards, and are compared by held-out partial likelihood.

    ``y`` is a frame with the columns ``event`` and ``time``, or a structured array as
    in scikit-survival: the event, and then the time. ``predict`` returns a risk, the
    logarithm of a hazard ratio, so a higher value means an earlier event.

    Parameters
    ----------
    families : sequence of str, default=("linear", "kernel", "trees")
        The model families to choose among: these, "network", or a registered one.
    cv : int, splitter or list of splits, default=None
        None is three folds for 300 to 9,999 rows, and otherwise five. Numbered folds
        are shuffled with the seed, stratify events and keep ``groups`` apart.
    scoring : {"neg_cox_loss", "concordance_index"} or callable, default=None
        None searches by the log partial likelihood per event, "neg_cox_loss". A
        callable receives ``y`` as a structured array with ``event`` and ``time``.
    {parameters}

    Attributes
    ----------
    ensemble_weights_ : dict
        Each family's weight in the chosen model. ``family_`` is the heaviest.
    family_ : str
        The model family that was chosen. For "linear", ``best_estimator_[-1].coef_``
        has the log hazard ratios of the standardised columns.
    baseline_hazard_ : dict of two lists
        Breslow's ``cumulative_hazard`` of a risk of 0, at each event ``time``. It is
        also an attribute of ``best_estimator_``, so it is saved with the model.
    {attributes}

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> random = np.random.default_rng(0)
    >>> X = pd.DataFrame(random.normal(size=(300, 4)), columns=list("abcd"))
    >>> time = random.exponential(np.exp(-X["a"]))
    >>> y = pd.DataFrame({"event": time < 2, "time": np.minimum(time, 2)})
    >>> model = ParsimoniousSurvivalAnalysis(families="linear", random_state=0)
    >>> model.fit(X, y).predict_survival_function(X, times=[0.5, 1]).shape
    (300, 2)
    """

    def make_target(self, y: Any) -> Survival:
        """Return the target of censored times."""
        return Survival()

    def _refit_candidate(
        self, index: int, rows: TrainingData, columns: ColumnMetadata
    ) -> None:
        super()._refit_candidate(index, rows, columns)
        with suppress_warnings():  # fit has issued the warnings about the table
            risk = self.predict(rows.X)
        self.baseline_hazard_ = fit_baseline_hazard(rows.y, risk, rows.weight)
        self.best_estimator_.baseline_hazard_ = self.baseline_hazard_

    def predict_survival_function(self, X: Any, times: Any = None) -> np.ndarray:
        """Return each row's probability of having no event up to each of ``times``.

        Parameters
        ----------
        X : table with all of the input columns
        times : array of shape (n_times,), optional
            By default the event times of ``baseline_hazard_``. A curve is constant
            after the last of them.

        Returns
        -------
        array of shape (n_samples, n_times)
        """
        check_is_fitted(self)
        times = self.baseline_hazard_["time"] if times is None else times
        return compute_survival_curves(self.baseline_hazard_, self.predict(X), times)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the score by ``scoring``, or Harrell's C where that is None."""
        scoring = self.scoring or "concordance_index"
        return self._score_rows(scoring, X, y, sample_weight)
