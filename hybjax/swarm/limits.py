"""Keep every position feasible, so that no constraint needs a penalty.

``enforce_limits`` also runs on the host: given NumPy arrays, it computes in NumPy.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpy.typing import ArrayLike, DTypeLike

from hybjax.swarm import sampling
from hybjax.swarm.mutation import switch_genes
from hybjax.swarm.state import SELECTION_THRESHOLD, Genes, Limits, Seed, Swarm

PerGene = Any  # an array of shape (..., feature genes), in NumPy or JAX

# Clipping leaves many genes at exactly 1. Without this much jitter in their priority,
# a maximum would favour early columns.
JITTER = 1e-3
# A sum of costs may exceed max_cost by this many epsilons, so that 0.1 + 0.2 fits 0.3.
COST_EPSILONS = 8


def count_features(limits: Limits | None, masks: PerGene) -> Int[Array, "..."]:
    """Return the feature count of each of ``masks``, of shape (..., genes)."""
    sizes = masks if limits is None else masks * limits.sizes
    return sizes.sum(-1, dtype=np.int32)


def compute_cost(
    limits: Limits | None, masks: PerGene, dtype: DTypeLike
) -> Float[Array, "..."] | None:
    """Return the cost of each of ``masks`` as ``dtype``, or None without costs."""
    if limits is None or limits.costs is None:
        return None
    return (masks * limits.costs).sum(-1).astype(dtype)


def _has_maximum(limits: Limits) -> bool:
    return limits.max_features is not None or limits.max_cost is not None


class _PriorityOrder:
    """Each row's genes from the highest priority to the lowest."""

    def __init__(self, priority: PerGene) -> None:
        self.xp: Any = jnp if isinstance(priority, jax.Array) else np
        self.order = self.xp.argsort(-priority, axis=-1, stable=True)
        self.rank = self.xp.argsort(self.order, axis=-1)

    def accumulate(self, values: PerGene) -> PerGene:
        """Return the cumulative sum of ``values`` in priority order, by gene."""
        cumulative = self.xp.take_along_axis(values, self.order, axis=-1).cumsum(-1)
        return self.xp.take_along_axis(cumulative, self.rank, axis=-1)


def _sum_genes(values: PerGene) -> PerGene:
    return values.sum(-1, keepdims=True)


def _is_within_maxima(
    limits: Limits, masks: PerGene, summation: Any = _sum_genes
) -> PerGene:
    """Return True where the ``summation`` of sizes and costs meets both maxima."""
    is_within: Any = True
    if limits.max_features is not None:
        is_within &= summation(masks * limits.sizes) <= limits.max_features
    if limits.max_cost is not None:
        total_cost = summation(masks * limits.costs)
        rounding = COST_EPSILONS * np.finfo(total_cost.dtype).eps
        is_within &= total_cost <= limits.max_cost * (1 + rounding)
    return is_within


def is_feasible(limits: Limits | None, masks: PerGene) -> PerGene:
    """Return True for each of ``masks`` whose size and cost meet ``limits``."""
    if limits is None:
        return masks.any(-1)
    min_count = 1 if limits.min_features is None else limits.min_features
    meets_minimum = _sum_genes(masks * limits.sizes) >= min_count
    return (meets_minimum & _is_within_maxima(limits, masks))[..., 0]


def _fill_to_minimum(
    limits: Limits, masks: PerGene, available: PerGene, ordering: _PriorityOrder
) -> PerGene:
    """Add ``available`` genes to ``masks`` by priority, up to ``min_features``."""
    added_sizes = (available & ~masks) * limits.sizes
    before = (
        _sum_genes(masks * limits.sizes)
        + ordering.accumulate(added_sizes)
        - added_sizes
    )
    return masks | (available & (before < limits.min_features))


def _meet_both_bounds(
    limits: Limits, masks: PerGene, ordering: _PriorityOrder
) -> PerGene:
    """Replace low-priority genes by the reserve's until the maxima are met too.

    Keeping only the forced genes gives a part of the reserve, which is feasible. From
    there a bisection extends the prefix of ``ordering`` that is kept.
    """
    reserve = ordering.xp.broadcast_to(limits.reserve, masks.shape)
    forced = False if limits.forced is None else limits.forced

    def keep_prefix(prefix_length: PerGene) -> PerGene:
        kept = (masks & (ordering.rank < prefix_length)) | forced
        return _fill_to_minimum(limits, kept, reserve, ordering)

    prefix_length = 0
    for power in reversed(range(masks.shape[-1].bit_length())):
        longer = prefix_length + 2**power
        prefix_length = ordering.xp.where(
            _is_within_maxima(limits, keep_prefix(longer)), longer, prefix_length
        )
    return ordering.xp.where(
        _is_within_maxima(limits, masks), masks, keep_prefix(prefix_length)
    )


def enforce_limits(limits: Limits, masks: PerGene, priority: PerGene) -> PerGene:
    """Return ``masks``, changed where necessary to meet ``limits``.

    ``masks`` and ``priority`` have shape (..., feature genes). Genes are added from the
    highest priority down, and dropped from the lowest up.
    """
    if limits.forced is not None:
        xp: Any = jnp if isinstance(priority, jax.Array) else np
        masks = masks | limits.forced
        priority = xp.where(limits.forced, np.inf, priority)
    if limits.min_features is None and not _has_maximum(limits):
        return masks
    ordering = _PriorityOrder(priority)
    if limits.min_features is None:
        return masks & _is_within_maxima(limits, masks, ordering.accumulate)
    masks = _fill_to_minimum(limits, masks, ~masks, ordering)
    return _meet_both_bounds(limits, masks, ordering) if _has_maximum(limits) else masks


def repair_position(swarm: Swarm, seed: Seed, position: Genes) -> Genes:
    """Enforce the limits on ``position``, and add a random feature to empty masks."""
    ties_seed, empty_seed = sampling.split_seed(seed, 2)
    params, genes = position[:, : swarm.n_params], position[:, swarm.n_params :]
    if swarm.limits is not None:
        priority = genes + JITTER * sampling.uniform(ties_seed, genes.shape)
        genes = switch_genes(
            genes, enforce_limits(swarm.limits, genes >= SELECTION_THRESHOLD, priority)
        )
    drawn = sampling.draw_integers(empty_seed, (swarm.n_particles,), swarm.n_features)
    added_index = jnp.where(genes.max(1) < SELECTION_THRESHOLD, drawn, -1)
    is_added = added_index[:, None] == jnp.arange(swarm.n_features, dtype=jnp.int32)
    return jnp.concatenate(
        [params, jnp.where(is_added, genes + SELECTION_THRESHOLD, genes)], axis=1
    )


def _find_cheapest_mask(limits: Limits, min_features: int) -> np.ndarray | None:
    """Return the cheapest mask with the forced genes and a valid size, or None."""
    sizes = limits.sizes  # the weights of a knapsack problem
    gene_costs = sizes if limits.costs is None else limits.costs
    mask = np.zeros(len(sizes), bool) if limits.forced is None else limits.forced.copy()
    forced_count = int(sizes[mask].sum())
    min_count = max(min_features - forced_count, 0)
    max_count = min_count + int(sizes.max()) - 1  # a larger subset has a redundant gene
    if limits.max_features is not None:
        max_count = min(max_count, limits.max_features - forced_count)
    if max_count < min_count:
        return None

    min_costs = np.full(max_count + 1, np.inf)  # of adding exactly this many features
    min_costs[0] = 0
    improved = {}  # for each gene, the counts whose cost it lowered
    for gene in np.flatnonzero(~mask & (sizes <= max_count)):
        with_gene = np.full(max_count + 1, np.inf)
        with_gene[sizes[gene] :] = min_costs[: -sizes[gene]] + gene_costs[gene]
        improved[gene] = with_gene < min_costs
        min_costs = np.minimum(min_costs, with_gene)

    remaining = min_count + int(min_costs[min_count:].argmin())
    if np.isinf(min_costs[remaining]):
        return None
    for gene in reversed(improved):
        if improved[gene][remaining]:
            mask[gene] = True
            remaining -= sizes[gene]
    return mask


def make_limits(
    sizes: ArrayLike,
    forced: ArrayLike | None = None,
    *,
    max_features: int | None = None,
    min_features: int | None = None,
    costs: ArrayLike | None = None,
    max_cost: float | None = None,
) -> Limits | None:
    """Return constraints for a ``Swarm``, or None if these constrain nothing.

    Leave out of the swarm any gene that does not fit the maxima with the forced ones.

    Parameters
    ----------
    sizes : array of shape (genes,)
        The feature count of each gene.
    forced : boolean array of shape (genes,), optional
        The genes that are in every candidate.
    max_features, min_features : int, optional
        The range of a candidate's number of features.
    costs : array of shape (genes,), optional
        With costs, the simpler of two candidates is the cheaper.
    max_cost : float, optional
        The maximum cost of a candidate.

    Raises
    ------
    ValueError
        If no subset meets all of them.
    """
    if max_cost is not None and costs is None:
        raise ValueError("max_cost needs the features' costs. Give them, or remove it.")
    limits = Limits(
        sizes=np.asarray(sizes, np.int32),
        forced=None
        if forced is None or not np.any(forced)
        else np.asarray(forced, bool),
        max_features=max_features,
        min_features=min_features if min_features and min_features > 1 else None,
        costs=None if costs is None else np.asarray(costs, float),
        max_cost=max_cost,
    )
    if (limits.sizes == 1).all() and all(value is None for value in limits[1:]):
        return None

    reserve = _find_cheapest_mask(limits, min_features or 1)
    if reserve is None or not np.all(_is_within_maxima(limits, reserve)):
        bounds = {
            "min_features": min_features,
            "max_features": max_features,
            "max_cost": max_cost,
        }
        descriptions = [
            f"{name}={limit}" for name, limit in bounds.items() if limit is not None
        ]
        raise ValueError(
            f"No subset of the {limits.sizes.sum()} usable features meets "
            f"{' and '.join(descriptions)}, with forced features in and groups whole. "
            "Loosen one of these."
        )
    needs_reserve = limits.min_features is not None and _has_maximum(limits)
    return limits._replace(reserve=reserve) if needs_reserve else limits
