"""A search's candidates by input column: ``front_`` and ``cv_results_``."""

from collections.abc import Iterable, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hybjax.data.constraints import FeatureGroups
from hybjax.families import ModelFamily
from hybjax.search.runtime.front import FoldScores, FrontEntry, rank_by_presence
from hybjax.space import Params


class ResultCandidate(NamedTuple):
    """A front entry with a mask over input columns, not over feature groups."""

    support: np.ndarray
    params: Params
    family: ModelFamily
    score: float
    cost: float
    by_fold: FoldScores | None = None

    @classmethod
    def from_entry(
        cls, entry: FrontEntry, features: FeatureGroups
    ) -> "ResultCandidate":
        """Return ``entry``, with its mask over ``features`` expanded to columns."""
        support = features.support(entry.mask)
        return cls(
            support, entry.params, entry.family, entry.score, entry.cost, entry.by_fold
        )

    @property
    def n_features(self) -> int:
        return int(self.support.sum())

    @property
    def key(self) -> tuple:
        """A key that is equal for candidates that are the same model."""
        return self.family.name, self.support.tobytes(), repr(self.params)


def make_front_table(
    front: Sequence[ResultCandidate], chosen: int, names: np.ndarray
) -> pd.DataFrame:
    """Return ``front_``, with row ``chosen`` marked. ``names`` labels the columns."""
    table = {
        "n_features": [row.n_features for row in front],
        "score": [row.score for row in front],
        "features": [tuple(names[row.support]) for row in front],
        "params": [row.params for row in front],
        "chosen": np.arange(len(front)) == chosen,
        "cost": [row.cost for row in front],
    }
    if front[0].family.name is not None:
        table["family"] = [row.family.name for row in front]
    return pd.DataFrame(table)


def _make_parameter_column(
    tried: Sequence[ResultCandidate], name: str
) -> np.ma.MaskedArray:
    """Return the values of parameter ``name``, masked where a candidate lacks it."""
    rows = [index for index, row in enumerate(tried) if name in row.params]
    values = [tried[index].params[name] for index in rows]
    is_numeric = all(isinstance(value, Real) for value in values)
    dtype = np.array(values).dtype if is_numeric else np.dtype(object)
    column = np.ma.masked_all(len(tried), dtype)
    column[rows] = np.fromiter(values, dtype, len(values))
    return column


def make_cv_results(
    tried: Sequence[ResultCandidate], names: np.ndarray
) -> dict[str, Any]:
    """Return ``cv_results_`` in ``GridSearchCV``'s layout. Unscored splits are NaN."""
    scored = [() if row.by_fold is None else row.by_fold for row in tried]
    by_fold = np.full((len(tried), max(map(len, scored))), np.nan)
    means, deviations = np.array([[row.score, np.nan] for row in tried]).T
    for index, scores in enumerate(scored):
        if len(scores):
            by_fold[index, : len(scores)] = scores
            means[index], deviations[index] = np.mean(scores), np.std(scores)
    ranks = pd.Series(means).rank(method="min", ascending=False, na_option="bottom")
    parameters = sorted({name for row in tried for name in row.params})
    features = (tuple(names[row.support]) for row in tried)
    results: dict[str, Any] = {
        "n_features": np.array([row.n_features for row in tried]),
        "features": np.fromiter(features, object, len(tried)),
        "cost": np.array([row.cost for row in tried]),
        "params": [row.params for row in tried],
        **{f"param_{name}": _make_parameter_column(tried, name) for name in parameters},
        **{f"split{k}_test_score": scores for k, scores in enumerate(by_fold.T)},
        "mean_test_score": means,
        "std_test_score": deviations,
        "rank_test_score": ranks.to_numpy(np.int32),
    }
    if tried[0].family.name is not None:
        results["family"] = np.array([row.family.name for row in tried], object)
    return results


def find_row(
    front: Sequence[ResultCandidate], n_features: int | None, cost: float | None
) -> int:
    """Return the index of the best candidate with ``n_features``, within ``cost``."""
    rows = [n for n, row in enumerate(front) if n_features in (None, row.n_features)]
    if not rows:
        sizes = sorted({row.n_features for row in front})
        raise ValueError(
            f"front_ has no row with n_features={n_features!r}. It has {sizes}."
        )
    cheapest = min(front[index].cost for index in rows)
    if cost is not None and not cheapest <= cost:
        raise ValueError(
            f"front_ has no row within cost={cost!r}. The cheapest costs {cheapest:g}."
        )
    rows = [index for index in rows if cost is None or front[index].cost <= cost]
    return max(rows, key=lambda index: front[index].score)


def order_by_presence(front: Sequence[ResultCandidate]) -> np.ndarray:
    """Return a sort key by column, lowest best, for a search with no ranking."""
    scores = np.array([row.score for row in front], float)
    return rank_by_presence(scores, np.array([row.support for row in front]))


def list_candidates(
    tried: Iterable[FrontEntry],
    features: FeatureGroups,
    front: Sequence[ResultCandidate],
) -> list[ResultCandidate]:
    """Return the candidates of ``cv_results_``: ``tried``, then ``front``."""
    candidates = [ResultCandidate.from_entry(entry, features) for entry in tried]
    known = {row.key for row in candidates}
    return candidates + [row for row in front if row.key not in known]


def compute_ranking(order: np.ndarray, support: np.ndarray) -> np.ndarray:
    """Return 1 for ``support``, and 2, 3, ... by ``order``. Ties share a rank."""
    ranks = np.ones(len(support), int)
    ranks[~support] = 2 + np.unique(order[~support], return_inverse=True)[1]
    return ranks
