"""Drop-column importance of the kept columns, and their substitute features."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from hybjax.data.constraints import FeatureGroups, Masks
from hybjax.explain.intervals import CONFIDENCE_LEVEL
from hybjax.explain.sampling import sample_table

MIN_CORRELATION = 0.7  # of ranks, for a refit: it explains half of the variance
MAX_SWAPS = 24  # of the most correlated, which keeps the cost below a search's
# A substitute loses at most this fraction of the kept column's importance, or else this
# fraction of the model's loss, which is the default slack.
MAX_IMPORTANCE_FRACTION, MAX_LOSS_FRACTION = 0.25, 0.02

PARAMETER_MARGIN = 2.7  # the 90% quantile of a chi-squared with one degree of freedom
# The lower bound of a selection frequency, for a kept column that no fold selected.
MIN_FREQUENCY = 0.25

Support = Bool[np.ndarray, " columns"]


class CrossValidation(NamedTuple):
    """The scores of subsets on the same rows, and replicates for their variance."""

    scores: Float[np.ndarray, " candidates"]
    replicates: Float[np.ndarray, "candidates replicates"]
    # From differences of ``replicates`` and a confidence level, to half-widths.
    compute_margin: Callable[..., np.ndarray]
    train_count: int  # of one split


class SelectionSummary(NamedTuple):
    """How the kept columns were chosen, which makes their importance look larger."""

    kept_fraction: float  # of the input columns
    # The fraction of the folds that chose each column without seeing their test rows.
    frequency: Float[np.ndarray, " columns"]


def find_substitutes(
    X: Any, target: np.ndarray, support: Support, among: Support
) -> dict[int, int]:
    """Map dropped columns in ``among`` to their most correlated one in ``support``.

    ``target`` has shape (rows, targets), and orders the categories of text columns.
    """
    sample = sample_table(X)
    ranks = sample.compute_ranks(target[sample.rows, 0])
    kept, dropped = np.flatnonzero(support), np.flatnonzero(among & ~support)
    correlations = np.abs(ranks[:, dropped].T @ ranks[:, kept])
    nearest = correlations.max(1)
    first = np.argsort(-nearest, kind="stable")[:MAX_SWAPS]
    return {
        int(dropped[row]): int(kept[correlations[row].argmax()])
        for row in first
        if nearest[row] >= MIN_CORRELATION
    }


def _compute_margins(
    result: CrossValidation, loss: float, kept_fraction: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and upper margins of each later subset's loss over the first's.

    Selection inflates an importance. So the lower margin has Benjamini and Yekutieli's
    (2005) level, at which the rate of misses holds among the selected columns.
    """
    differences = result.replicates[0] - result.replicates[1:]
    # Fitting one more parameter changes a loss by about this much, and by a random
    # amount that test rows do not show, since all splits share training rows.
    fitting_noise = PARAMETER_MARGIN * abs(loss) / result.train_count
    lower, upper = (
        np.hypot(
            result.compute_margin(differences, confidence=confidence), fitting_noise
        )
        for confidence in (1 - (1 - CONFIDENCE_LEVEL) * kept_fraction, CONFIDENCE_LEVEL)
    )
    return lower, upper


def measure_importance(
    cross_validate: Callable[[Masks], CrossValidation],
    features: FeatureGroups,
    support: Support,
    swaps: dict[int, int],
    loss: Callable[[float], float],
    selection: SelectionSummary,
) -> pd.DataFrame:
    """Return ``loss_increase``, ``low``, ``high`` and ``replaces`` by column.

    ``swaps`` maps a dropped column to one in ``support``. ``replaces`` is that index if
    the swap loses little, or else -1. All refits are one ``cross_validate`` batch.
    """
    group_index = features.group_index
    identity = np.eye(len(features.sizes), dtype=bool)
    chosen = identity[group_index[support]].any(0)
    kept = np.flatnonzero(chosen)
    swaps = {new: old for new, old in swaps.items() if group_index[new] >= 0}
    new, old = np.array(list(swaps.items()), int).reshape(-1, 2).T
    removed = chosen & ~identity[kept]
    swapped = chosen & ~identity[group_index[old]] | identity[group_index[new]]
    result = cross_validate(np.vstack([chosen, removed, swapped]))
    increases, model_loss = result.scores[0] - result.scores[1:], loss(result.scores[0])
    margins = _compute_margins(result, model_loss, selection.kept_fraction)

    by_group = np.full((3, len(chosen)), np.nan)
    by_group[:, kept] = np.array([increases, *margins])[:, : len(kept)]
    increase, lower, upper = np.where(support, by_group[:, group_index], np.nan)
    # Columns that were chosen together fit each other's noise. So a fold's test rows
    # count only if the fold chose the column, or a substitute, without them.
    frequency = selection.frequency + np.bincount(
        old, selection.frequency[new], len(support)
    )
    lower /= np.sqrt(frequency.clip(MIN_FREQUENCY, 1))
    max_increase = np.maximum(
        MAX_IMPORTANCE_FRACTION * increase[old], MAX_LOSS_FRACTION * model_loss
    )
    replaces = np.full(len(support), -1)
    replaces[new] = np.where(increases[len(kept) :] <= max_increase, old, -1)
    return pd.DataFrame(
        {
            "loss_increase": increase,
            "low": increase - lower,
            "high": increase + upper,
            "replaces": replaces,
        }
    )
