"""Blocks of rows, and a cross-validated score without each block in turn."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from hybjax.data.splits import Split

BLOCK_COUNT = 30  # with more, the t quantile would hardly be any smaller

RowScorer = Callable[[np.ndarray, np.ndarray], float]  # of row indices and predictions


def assign_blocks(
    row_count: int,
    groups: Any,
    time_series: bool,
    seed: int,
    strata: np.ndarray | None = None,
    block_count: int = BLOCK_COUNT,
) -> Int[np.ndarray, " rows"]:
    """Return each row's block: whole groups, consecutive rows, or a random sample.

    ``groups`` and ``strata`` have shape (row_count,), or are None. Only a random sample
    is stratified.
    """
    random = np.random.default_rng(seed)
    if groups is not None:
        units = pd.factorize(np.asarray(groups))[0]
        return random.permutation(units.max() + 1)[units] % block_count
    if time_series:
        return np.arange(row_count) * block_count // row_count
    order = random.permutation(row_count)
    if strata is not None:
        order = order[np.argsort(strata[order], kind="stable")]
    return order.argsort() % block_count


class SplitJackknife:
    """Blocks of the test rows of ``splits``. Rows of one of ``groups`` share a block.

    A block lies within one split, so leaving it out rescores that split alone, and any
    repeat that tests the same rows.
    """

    def __init__(
        self, splits: Sequence[Split], groups: Any, time_series: bool, seed: int
    ) -> None:
        self._tests = [test for _, test in splits]
        tested = np.unique(np.concatenate(self._tests))
        block, self._block_count = np.full(tested.max() + 1, -1), 0
        for test in self._tests:
            if not len(rows := test[block[test] < 0]):
                continue
            count = max(round(BLOCK_COUNT * len(rows) / len(tested)), 1)
            units = None if groups is None else groups[rows]
            blocks = assign_blocks(len(rows), units, time_series, seed, None, count)
            block[rows] = self._block_count + pd.factorize(blocks)[0]
            self._block_count = block.max() + 1
        self._blocks = [block[test] for test in self._tests]

    def compute_scores(
        self, score_rows: RowScorer, predictions: Sequence[np.ndarray]
    ) -> Float[np.ndarray, " 1+blocks"]:
        """Return the splits' mean score on all rows, and then without each block.

        A split counts by the fraction of its rows that remains, and not at all where
        its score is undefined without the block.
        """
        scores, fractions = np.ones((2, len(self._tests), 1 + self._block_count))
        for index, (test, blocks) in enumerate(
            zip(self._tests, self._blocks, strict=True)
        ):
            scores[index] = score_rows(test, predictions[index])
            for block in np.unique(blocks):
                kept, score = blocks != block, np.nan
                if kept.any():
                    with suppress(ValueError):  # as for one class, under some scorers
                        score = score_rows(test[kept], predictions[index][kept])
                is_defined = np.isfinite(score)
                scores[index, 1 + block] = score if is_defined else 0
                fractions[index, 1 + block] = is_defined * kept.mean()
        with np.errstate(invalid="ignore"):
            return (scores * fractions).sum(0) / fractions.sum(0)
