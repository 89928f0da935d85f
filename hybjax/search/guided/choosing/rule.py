"""The size rule: which size and family to choose, and what loss to expect of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

SMOOTHING = (0.25, 0.5, 0.25)  # the minimum of a noisy curve is biased downwards
# Multiples of `slack` that are fractions of the gain over the no-skill model. The first
# binds where a model removes under a third of the loss, so most of the loss is noise.
# The second bounds the exceptions: a standard error, and the loss of a single output.
GAIN_SLACK, MAX_GAIN_SLACK = 2, 5


class SizeCandidate(NamedTuple):
    """One size of one family. A family's candidates are listed in order of cost."""

    family: int  # lower is simpler
    cost: float
    losses: Float[np.ndarray, "trials folds"]


def smooth_curve(values: np.ndarray) -> np.ndarray:
    """Return ``values``, of shape (sizes,), convolved with ``SMOOTHING``."""
    return np.convolve(np.pad(values, 1, "edge"), SMOOTHING, "valid")


@dataclass(frozen=True)
class SizeRule:
    """Chooses the cheapest candidate whose loss is within a margin of the best."""

    slack: float  # the fraction of the best loss that a smaller model may add
    tolerance: float | None  # a difference that never matters; None is relative
    repeats: Int[np.ndarray, " folds"]  # which shuffle each fold belongs to
    no_skill_losses: Float[np.ndarray, " folds"] | None = None  # None if unknown
    max_error: float = 0.0  # up to which a standard error widens the margin
    max_smoothing: float = 1.5  # margins that smoothing may add: a sharp dip is real
    resolution: float = 0.0  # the default tolerance, as a fraction of the gain

    @property
    def _n_folds(self) -> int:
        """The number of folds in one repeat."""
        return int(np.bincount(self.repeats).max())

    def compute_gain(self, loss: float) -> float:
        """Return the no-skill loss less ``loss``, or ``loss`` if that is unknown."""
        if self.no_skill_losses is None:
            return abs(loss)
        return max(self.no_skill_losses.mean() - loss, 0)

    def compute_margin(self, loss: float) -> float:
        """Return how much a smaller model may add to ``loss``."""
        gain = self.compute_gain(loss)
        min_margin = (
            self.resolution * gain if self.tolerance is None else self.tolerance
        )
        return max(self.slack * min(abs(loss), GAIN_SLACK * gain), min_margin)

    def _estimate_minimum(self, means: np.ndarray) -> float:
        """Return the lowest loss of one family's curve, with its noise smoothed."""
        limit = means.min() + self.max_smoothing * self.compute_margin(means.min())
        return min(smooth_curve(means).min(), limit)

    def list_acceptable(self, candidates: Sequence[SizeCandidate]) -> list[int]:
        """Return the candidates within the margin, cheapest and simplest first."""
        by_fold = np.array([o.losses[o.losses.mean(1).argmin()] for o in candidates])
        means, families = by_fold.mean(1), np.array([o.family for o in candidates])
        best = min(self._estimate_minimum(means[families == f]) for f in set(families))
        differences = by_fold - by_fold[means.argmin()]
        errors = differences.std(1) / np.sqrt(max(self._n_folds - 1, 1))
        limit = min(
            self.max_error, MAX_GAIN_SLACK * self.slack * self.compute_gain(best)
        )
        margins = np.maximum(self.compute_margin(best), np.minimum(errors, limit))
        acceptable = np.flatnonzero(means <= best + margins).tolist()
        return sorted(
            acceptable, key=lambda n: (candidates[n].cost, candidates[n].family)
        )

    def choose(self, candidates: Sequence[SizeCandidate]) -> tuple[int, int]:
        """Return the indices of the first acceptable candidate and its best trial."""
        chosen = self.list_acceptable(candidates)[0]
        return chosen, int(candidates[chosen].losses.mean(1).argmin())

    def list_finalists(
        self, candidates: Sequence[SizeCandidate], allowance: float
    ) -> list[int]:
        """Return the choice, and each other family's that could displace it.

        Fine-tuning lowers a loss by up to ``allowance``. A costlier candidate then has
        to beat the choice by more than the margin.
        """
        chosen, _ = self.choose(candidates)
        losses = [candidate.losses.mean(1).min() for candidate in candidates]
        indices = [chosen]
        for family in {candidate.family for candidate in candidates} - {
            candidates[chosen].family
        }:
            members = [
                n
                for n, candidate in enumerate(candidates)
                if candidate.family == family
            ]
            indices.append(members[self.choose([candidates[n] for n in members])[0]])
        limit, margin = losses[chosen] + allowance, self.compute_margin(losses[chosen])
        cost = candidates[chosen].cost
        return [
            index
            for index in indices
            if losses[index] + margin * (candidates[index].cost > cost) <= limit
        ]

    def _cross_validate(self, candidates: Sequence[SizeCandidate]) -> float:
        """Return the loss of the choice made without each fold, on that fold.

        Other repeats hold the same rows, so they are left out too.
        """
        losses, baseline = [], self.no_skill_losses
        for fold, repeat in enumerate(self.repeats):
            others = self.repeats == repeat
            others[fold] = False
            if not others.any():  # a hold-out that overlaps the rest
                others = np.arange(len(others)) != fold
            rest = [
                candidate._replace(losses=candidate.losses[:, others])
                for candidate in candidates
            ]
            rest_baseline = None if baseline is None else baseline[others]
            chosen, trial = replace(self, no_skill_losses=rest_baseline).choose(rest)
            losses.append(candidates[chosen].losses[trial, fold])
        return float(np.mean(losses))

    def _shrink(self, candidates: Sequence[SizeCandidate], chosen: np.ndarray) -> float:
        """Return the ``chosen`` loss, shrunk to all trials' mean (James-Stein).

        Folds train on each other's test rows, so a chance pattern helps several at once
        and survives leaving one out. On pure noise that doubles the variance of a mean,
        less so with repeats. Losses are compared on a logarithmic scale, so that the
        noise of far worse trials does not count as the chosen one's.
        """
        loss = float(chosen.mean())
        scale = abs(loss) / 2 or 1  # asinh is linear below it, and takes any sign
        losses = np.arcsinh(np.concatenate([o.losses for o in candidates]) / scale)
        means, n_repeats = losses.mean(1), len(self.repeats) / self._n_folds
        if not means.var() or not loss:
            return loss
        fold_effects = np.median(losses - means[:, None], axis=0)
        variance = np.median((losses - fold_effects).var(1, ddof=1))
        noise = (1 + 1 / n_repeats) * variance / self._n_folds
        chosen_mean = np.arcsinh(chosen / scale).mean()
        shift = (means.mean() - chosen_mean) * min(noise / means.var(), 1)
        return float(scale * np.sinh(np.arcsinh(loss / scale) + shift))

    def estimate_bias(self, candidates: Sequence[SizeCandidate]) -> float:
        """Return the selection bias of the loss chosen among ``candidates``."""
        if len(self.repeats) < 2:
            return 0.0
        chosen, trial = self.choose(candidates)
        losses = candidates[chosen].losses[trial]
        estimates = self._cross_validate(candidates), self._shrink(candidates, losses)
        return max(max(estimates) - float(losses.mean()), 0)
