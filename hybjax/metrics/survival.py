"""Cox's partial likelihood and Harrell's C, on NumPy's arrays or on JAX's.

The target is a *signed time*: the time of an event, or minus the time of censoring.
A *risk* is a log hazard ratio. Ties are handled by Breslow's method, under which a
weight of 2 is the same as a repeated row.
"""

from typing import NamedTuple

import numpy as np

from hybjax.metrics.arrays import Array, Rows, get_namespace

# Keeps the logarithm and the square of an empty risk set's reciprocal finite.
MIN_RISK_SUM = 1e-150


class Hazards(NamedTuple):
    """Breslow's estimates for given risks, in the row order of a ``RiskSets``."""

    loss: Array  # the negative log partial likelihood
    # Each row's weight times exp(risk - shift), and its sum up to that row.
    weighted_ratio: Rows
    risk_sum: Rows
    cumulative: Rows  # the cumulative hazard of a risk of ``shift``, at the row's time
    shift: Array

    @property
    def expected_events(self) -> Rows:
        return self.weighted_ratio * self.cumulative


class RiskSets(NamedTuple):
    """Rows from the latest time to the earliest, so that every risk set is a prefix."""

    order: Rows  # the original index of each row
    weight: Rows
    events: Rows  # the weight of a row with an event, and otherwise 0
    tied_events: Rows  # the sum of ``events`` at a time, on the last row of that time
    last_tied: Rows  # the index of the last row with the same time

    def compute_hazards(self, risk: Rows) -> Hazards:
        """Return the estimates in O(rows). ``risk`` is in the order of these rows."""
        xp = get_namespace(risk, self.weight)
        shift = xp.where(self.weight > 0, risk, -np.inf).max()
        risk = xp.where(self.weight > 0, risk - shift, 0)
        weighted_ratio = self.weight * xp.exp(risk)
        risk_sum = xp.maximum(weighted_ratio.cumsum(), MIN_RISK_SUM)
        cumulative = (self.tied_events / risk_sum)[::-1].cumsum()[::-1]
        loss = self.tied_events @ xp.log(risk_sum) - self.events @ risk
        return Hazards(loss, weighted_ratio, risk_sum, cumulative, shift)


def make_risk_sets(signed_time: Rows, weight: Rows) -> RiskSets:
    """Sort the rows once. Those of ``weight`` zero are in no risk set."""
    xp = get_namespace(signed_time, weight)
    order = xp.argsort(-abs(signed_time), stable=True)
    signed_time, weight = signed_time[order], weight[order]
    key, events = -abs(signed_time), xp.where(signed_time > 0, weight, 0)
    last_tied = xp.searchsorted(key, key, side="right") - 1
    if xp is np:
        tied_events = np.bincount(last_tied, events, len(key))
    else:
        tied_events = xp.zeros_like(events).at[last_tied].add(events)
    return RiskSets(order, weight, events, tied_events, last_tied)


def compute_partial_loss(signed_time: Rows, risk: Rows, weight: Rows) -> Array:
    """Return the negative log partial likelihood per event, or NaN without events.

    An event's own weight is in its numerator, so the result is never negative and does
    not depend on the unit of ``weight``.
    """
    xp, sets = get_namespace(signed_time, weight), make_risk_sets(signed_time, weight)
    loss = sets.compute_hazards(risk.ravel()[sets.order]).loss
    event_term = sets.events @ xp.log(xp.where(sets.events > 0, sets.weight, 1))
    return (loss - event_term) / sets.events.sum()


def compute_concordance(signed_time: Rows, risk: Rows, weight: Rows) -> Array:
    """Return Harrell's C in O(rows log² rows), or NaN if no pair is comparable.

    An event is compared with later rows, and with rows censored at its time. A pair
    weighs the product of its weights, and a tie in ``risk`` counts half.
    """
    xp, count = get_namespace(signed_time, risk, weight), len(signed_time)
    order = xp.lexsort((signed_time > 0, -abs(signed_time)))
    signed_time, risk, weight = signed_time[order], risk.ravel()[order], weight[order]
    is_event, indices = signed_time > 0, xp.arange(count)
    # In this order, an event is compared with all rows before the first of its ties.
    is_first = xp.concatenate([xp.ones(1, bool), signed_time[1:] != signed_time[:-1]])
    stop = xp.where(is_event, xp.maximum.accumulate(xp.where(is_first, indices, 0)), 0)
    rank = xp.searchsorted(xp.sort(risk), risk).astype(int)
    concordant = xp.zeros(count)
    # Each set bit of ``stop`` represents one aligned block of those rows.
    for bit in range(count.bit_length()):
        keys = (indices >> bit) * count + rank
        by_key = xp.argsort(keys)
        cumulative = xp.pad(weight[by_key].cumsum(), (1, 0))
        start = ((stop >> bit) - 1) * count
        bounds = xp.stack([start, start + rank, start + rank + 1])
        before, below, up_to = cumulative[xp.searchsorted(keys[by_key], bounds)]
        concordant += (stop >> bit & 1) * ((below + up_to) / 2 - before)
    return weight @ concordant / (weight @ xp.pad(weight.cumsum(), (1, 0))[stop])
