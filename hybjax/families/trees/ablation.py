"""Drop-column ranking: the increase in loss of a refit without each column.

It is the only ranking that detects that a suburb adds nothing to a latitude and a
longitude. A column's increase seldom falls as others are dropped, so only the smallest
are measured again at each step (Minoux's lazy greedy method). A whole path then costs
about three fits per column.
"""

import heapq
from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float

Mask = Bool[np.ndarray, " groups"]

BATCH_SIZE = 2  # increases that are measured again in parallel


class Ablation:
    def __init__(
        self,
        losses: Callable[[list[Mask]], np.ndarray],
        forced: Mask,
        increase: np.ndarray | None = None,
    ) -> None:
        self._losses, self._forced = losses, forced
        # When last measured.
        self.increase = (
            np.full(len(forced), -np.inf) if increase is None else increase.copy()
        )

    def _measure_increases(self, mask: Mask, groups: list[int]) -> None:
        subsets = [mask & (np.arange(len(mask)) != group) for group in groups]
        full_loss, *reduced_losses = self._losses([mask, *subsets])
        self.increase[groups] = np.array(reduced_losses) - full_loss

    def _find_least_important(self, mask: Mask) -> int:
        free = np.flatnonzero(mask & ~self._forced).tolist()
        measured = [group for group in free if self.increase[group] == -np.inf]
        self._measure_increases(mask, measured)
        while True:
            smallest = heapq.nsmallest(BATCH_SIZE, free, key=self.increase.item)
            if smallest[0] in measured:
                return smallest[0]
            stale = [group for group in smallest if group not in measured]
            self._measure_increases(mask, stale)
            measured += stale

    def compute_importance(
        self, mask: Mask, n_dropped: int
    ) -> Float[np.ndarray, " groups"]:
        """Return ranks from 1 up: the next ``n_dropped`` of ``mask``, then the rest."""
        remaining, order = mask.copy(), []
        for _ in range(min(n_dropped, (mask & ~self._forced).sum(), mask.sum() - 1)):
            order.append(self._find_least_important(remaining))
            remaining[order[-1]] = False
        order += sorted(np.flatnonzero(remaining), key=self.increase.item)
        importance = np.zeros(len(mask))
        importance[order] = 1 + np.arange(len(order))
        return importance
