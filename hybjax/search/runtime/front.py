"""The best candidate at each cost, which is its size without ``feature_costs``."""

from collections.abc import Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.stats import rankdata

from hybjax.data.constraints import FeatureGroups, Masks
from hybjax.families import FamilyTraits, ModelFamily
from hybjax.space import Params, Space

Mask = Bool[np.ndarray, " groups"]
FoldScores = Float[np.ndarray, " folds"]


class FrontEntry(NamedTuple):
    score: float
    n_features: int
    cost: float
    complexity: float  # the complexity of the fitted model
    mask: Mask
    params: Params
    family: ModelFamily
    by_fold: FoldScores | None = None
    # Only for a candidate from a ``Space``.
    value_indices: Int[np.ndarray, " params"] | None = None

    @property
    def sort_key(self) -> tuple[float, ...]:
        """Higher is better: the score, with ties broken by simplicity."""
        return self.score, -self.cost, -self.n_features, -self.complexity


class Front:
    """The best scored ``FrontEntry`` at each cost, over the groups of ``features``."""

    def __init__(self, features: FeatureGroups) -> None:
        self.features = features
        self.entries: dict[float, FrontEntry] = {}  # by cost

    @property
    def sizes(self) -> np.ndarray:
        return self.features.sizes

    def make_entry(
        self,
        score: float,
        mask: Mask,
        params: Params,
        family: ModelFamily,
        by_fold: FoldScores | None = None,
    ) -> FrontEntry:
        """Return an entry for ``mask`` and ``params``, without adding it."""
        size, cost = int(self.features.count(mask)), float(self.features.cost(mask))
        return FrontEntry(
            float(score), size, cost, 0, mask.copy(), params, family, by_fold
        )

    def put(self, entry: FrontEntry) -> None:
        """Store ``entry``, replacing any entry of the same cost."""
        self.entries[entry.cost] = entry

    def add(self, entry: FrontEntry) -> None:
        """Keep the entry if it is the best so far at its cost."""
        incumbent = self.entries.get(entry.cost)
        if np.isfinite(entry.score) and (
            incumbent is None or entry.sort_key > incumbent.sort_key
        ):
            self.put(entry)

    @property
    def best(self) -> FrontEntry | None:
        return max(
            self.entries.values(), key=lambda entry: entry.sort_key, default=None
        )

    def find_cheapest(self, min_score: float) -> FrontEntry:
        """Return the cheapest entry that scores at least ``min_score``."""
        acceptable = (
            entry for entry in self.entries.values() if entry.score >= min_score
        )
        return min(acceptable, key=lambda entry: entry.cost)

    def list_rows(self, chosen: FrontEntry) -> list[FrontEntry]:
        """Return the rows of ``front_`` by ascending cost, including ``chosen``.

        Under custom costs nearly every subset has a distinct cost, so only the entries
        that beat all cheaper ones are listed.
        """
        rows, best_score = [], -np.inf
        for _, entry in sorted((self.entries | {chosen.cost: chosen}).items()):
            if (
                entry is chosen
                or entry.score > best_score
                or not self.features.has_custom_costs
            ):
                rows.append(entry)
            best_score = max(best_score, entry.score)
        return rows

    def get_progress(self) -> dict[str, float]:
        """Return the two columns of ``history_`` that every stage has."""
        best = self.best
        return {
            "best_score": best.score if best else np.nan,
            "n_features": best.n_features if best else 0,
        }


class SpaceFront(Front):
    """The front of one estimator, whose parameters are value indices of ``space``."""

    def __init__(
        self,
        features: FeatureGroups,
        space: Space,
        family: ModelFamily,
        *,
        keep_log: bool = True,
    ) -> None:
        super().__init__(features)
        self.space, self.family = space, family
        self.tried, self._keeps_log = CandidateLog(self), keep_log

    def make_entry_from_indices(
        self,
        score: float,
        mask: Mask,
        value_indices: np.ndarray,
        complexity: float = 0.0,
        by_fold: FoldScores | None = None,
    ) -> FrontEntry:
        """Return an entry for ``mask``, with the parameters at ``value_indices``."""
        entry = self.make_entry(
            score, mask, self.space.decode_params(value_indices), self.family, by_fold
        )
        return entry._replace(
            complexity=float(complexity), value_indices=value_indices.copy()
        )

    def add_batch(
        self,
        scores: np.ndarray,
        complexity: np.ndarray,
        masks: Masks,
        value_indices: np.ndarray,
        by_fold: np.ndarray | None = None,
    ) -> None:
        """Add a batch of candidates. Each argument has one row per candidate."""
        folds = [None] * len(scores) if by_fold is None else by_fold
        batch: tuple = scores, masks, value_indices, complexity, folds
        if self._keeps_log:
            self.tried.batches.append(batch)
        for row, cost in enumerate(self.features.cost(masks).tolist()):
            incumbent = self.entries.get(cost)
            if incumbent is None or scores[row] >= incumbent.score:
                self.add(
                    self.make_entry_from_indices(*(values[row] for values in batch))
                )


class CandidateLog:
    """The scored candidates of a front, in order and without duplicates.

    A swarm scores thousands, so their entries are made only on iteration.
    """

    def __init__(self, front: SpaceFront) -> None:
        self.front = front
        self.batches: list[tuple] = []

    def __iter__(self) -> Iterator[FrontEntry]:
        seen = set()
        for batch in self.batches:
            scores, masks, value_indices, *_ = batch
            canonical = self.front.space.canonicalize_indices(value_indices)
            for row in np.flatnonzero(np.isfinite(scores)):
                key = masks[row].tobytes(), canonical[row].tobytes()
                if key not in seen:
                    seen.add(key)
                    yield self.front.make_entry_from_indices(
                        *(values[row] for values in batch)
                    )

    def ranking(self) -> Float[np.ndarray, " groups"]:
        """Return ``rank_by_presence`` of all logged candidates."""
        scores, masks, *_ = zip(*self.batches, strict=True)
        return rank_by_presence(np.concatenate(scores), np.concatenate(masks))


def rank_by_presence(scores: np.ndarray, masks: Masks) -> Float[np.ndarray, " groups"]:
    """Return a sort key: lower for groups in more high-scoring, small ``masks``."""
    is_scored = np.isfinite(scores)
    ranks, masks = rankdata(scores[is_scored]), masks[is_scored]
    return -np.einsum("c,cg->g", ranks / masks.sum(1).clip(1), masks)


class SearchOutcome(NamedTuple):
    """What a search found."""

    front: Front
    chosen: FrontEntry  # its score is ``best_score_``
    stop_reason: str = "finished"
    ranking: np.ndarray | None = None  # by group, lower being better
    tried: Iterable[FrontEntry] = ()  # for ``cv_results_``, beside the front
    traits: Mapping[str | None, FamilyTraits] = MappingProxyType({})  # by family name
