"""Feature groups: the units of selection, with the user's costs and limits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from hybjax.data.names import make_unknown_column_error

Masks = Bool[np.ndarray, "*candidates groups"]

COST_DIGITS = 12  # significant digits, so that 0.1 + 0.2 fits a budget of 0.3


@dataclass(frozen=True)
class FeatureGroups:
    """The feature groups of a search. An ungrouped column is a group of one."""

    # Of each input column; -1 if it is excluded.
    group_index: Int[np.ndarray, " columns"]
    sizes: Int[np.ndarray, " groups"]
    # Equal to the sizes, unless feature_costs is set.
    costs: Float[np.ndarray, " groups"]
    forced: Bool[np.ndarray, " groups"]
    has_custom_costs: bool = False
    max_features: int | None = None
    min_features: int | None = None
    max_cost: float | None = None

    def support(self, mask: Masks) -> Bool[np.ndarray, "*candidates columns"]:
        """Expand a ``mask`` over groups to a mask over input columns."""
        return mask[..., self.group_index] & (self.group_index >= 0)

    def count(self, masks: Masks) -> Int[np.ndarray, "*candidates"]:
        """Return the number of input columns that each of ``masks`` keeps."""
        return masks @ self.sizes

    def cost(self, masks: Masks) -> Float[np.ndarray, "*candidates"]:
        """Return the total cost of each of ``masks``."""
        return _round_costs((masks * self.costs).sum(-1))

    def allows(self, masks: Masks) -> Bool[np.ndarray, "*candidates"]:
        """Return True for each of ``masks`` that meets every constraint."""
        counts = self.count(masks)
        allowed = masks[..., self.forced].all(-1) & (counts >= (self.min_features or 1))
        if self.max_features is not None:
            allowed &= counts <= self.max_features
        if self.max_cost is not None:
            allowed &= self.cost(masks) <= self.max_cost
        return allowed


def _round_costs(costs: Any) -> np.ndarray:
    costs = np.asarray(costs, float)
    if (costs == np.rint(costs)).all():
        return costs
    return np.char.mod(f"%.{COST_DIGITS}g", costs).astype(float)


def resolve_column_indices(option: str, columns: Any, names: np.ndarray) -> list[int]:
    """Return the indices in ``names`` of ``columns``, given as labels or indices.

    An integer is an index unless it is a label. Errors name the parameter ``option``.
    """
    if not pd.api.types.is_list_like(columns):
        columns = [columns]
    by_label = {name: index for index, name in enumerate(names)}
    indices = []
    for column in columns:
        if isinstance(column, bool | np.bool_) or not pd.api.types.is_hashable(column):
            raise make_unknown_column_error(option, column, names)
        if column in by_label:
            indices.append(by_label[column])
        elif not isinstance(column, Integral):
            raise make_unknown_column_error(option, column, names)
        elif -len(names) <= int(column) < len(names):
            indices.append(int(column) % len(names))
        else:
            raise ValueError(
                f"{option} names the index {column}, but X has {len(names)} columns."
            )
    return indices


def _find_group_leaders(
    groups: Sequence | Mapping | None, names: np.ndarray
) -> np.ndarray:
    """Return, for each column, the index of the first column of its group."""
    leader, grouped = np.arange(len(names)), np.zeros(len(names), bool)
    if groups is None:
        return leader
    for group in groups.values() if isinstance(groups, Mapping) else groups:
        if not pd.api.types.is_list_like(group) or not len(group):
            raise ValueError(
                "feature_groups must be a list of non-empty lists of columns, but "
                f"holds {group!r}."
            )
        members = np.array(resolve_column_indices("feature_groups", group, names))
        if grouped[members].any():
            shared = names[members[grouped[members]][0]]
            raise ValueError(
                f"feature_groups has column {shared!r} in two groups. Merge them "
                "into one."
            )
        leader[members], grouped[members] = members.min(), True
    return leader


def resolve_column_costs(costs: Any, names: np.ndarray) -> np.ndarray:
    """Return the cost of each column in ``names``. One not in ``costs`` costs 1."""
    by_column = np.ones(len(names))
    requested = {} if costs is None else dict(costs)
    for column, cost in requested.items():
        if not isinstance(cost, Real) or not 0 <= float(cost) < np.inf:
            raise ValueError(
                f"feature_costs gives column {column!r} the cost {cost!r}. A cost is "
                "a finite number, 0 or more."
            )
    indices = resolve_column_indices("feature_costs", list(requested), names)
    by_column[indices] = list(requested.values())
    return by_column


def _find_within_limit(
    amounts: np.ndarray, forced: np.ndarray, option: str, limit: float | None
) -> np.ndarray:
    """Return a mask of the groups that fit in ``limit`` with the forced ones."""
    if limit is None:
        return np.ones(len(amounts), bool)
    forced_total = float(_round_costs(amounts[forced].sum()))
    if forced_total > limit:
        template = "keeps {:g} columns" if option == "max_features" else "costs {:g}"
        raise ValueError(
            f"force_features {template.format(forced_total)}, counting their groups, "
            f"which is more than {option}={limit}."
        )
    return forced | (_round_costs(amounts + forced_total) <= limit)


def make_feature_groups(
    names: np.ndarray,
    is_usable: np.ndarray,
    *,
    force_features: Any = None,
    feature_groups: Any = None,
    feature_costs: Any = None,
    max_features: int | None = None,
    min_features: int | None = None,
    max_cost: float | None = None,
) -> FeatureGroups:
    """Return the groups that are usable or forced, and fit within the limits.

    ``names`` and the mask ``is_usable`` have shape (columns,). The keywords are the
    estimators' parameters. Constraints that leave no group raise ``ValueError``.
    """
    leader, count = _find_group_leaders(feature_groups, names), len(names)
    sizes = np.bincount(leader, minlength=count)
    costs = np.bincount(leader, resolve_column_costs(feature_costs, names), count)
    forced = np.zeros(count, bool)
    if force_features is not None:
        indices = resolve_column_indices("force_features", force_features, names)
        forced[leader[indices]] = True

    searched = forced | (np.bincount(leader, is_usable, count) > 0)
    if not searched.any():
        raise ValueError(
            "Every column of X is constant or an identifier, so there is nothing to "
            "select."
        )
    searched &= _find_within_limit(sizes, forced, "max_features", max_features)
    if not searched.any():
        raise ValueError(
            f"Every group in feature_groups is larger than max_features={max_features}."
        )
    cheapest = costs[searched].min()
    searched &= _find_within_limit(costs, forced, "max_cost", max_cost)
    if not searched.any():
        raise ValueError(
            f"No column fits max_cost={max_cost}: the cheapest costs {cheapest:g}."
        )
    if min_features is not None and sizes[searched].sum() < min_features:
        raise ValueError(
            f"min_features={min_features}, but only {sizes[searched].sum()} columns "
            "can be kept: the others are constant, identifiers, or over a limit."
        )
    return FeatureGroups(
        group_index=np.where(searched, np.cumsum(searched) - 1, -1)[leader],
        sizes=sizes[searched].astype(np.int32),
        costs=costs[searched],
        forced=forced[searched],
        has_custom_costs=feature_costs is not None,
        max_features=max_features,
        min_features=min_features,
        max_cost=max_cost,
    )
