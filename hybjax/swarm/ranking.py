"""Parsimonious ranking, and the run's best."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from hybjax.swarm.state import Order, Scalar, SortKey, State, Swarm

_MAX_INT32 = jnp.iinfo(jnp.int32).max  # above any number of features


def make_unscored_key(swarm: Swarm, shape: tuple[int, ...]) -> SortKey:
    """Return a sort key of ``shape`` that ranks after every candidate's."""
    worst = jnp.full(shape, jnp.inf, float)
    has_costs = swarm.limits is not None and swarm.limits.costs is not None
    return SortKey(
        score=-worst,
        n_features=jnp.full(shape, _MAX_INT32 - 1, jnp.int32),
        model_complexity=worst,
        cost=worst if has_costs else None,
    )


def is_simpler(a: SortKey, b: SortKey) -> Bool[Array, "..."]:
    """Return True where ``a.complexity`` is lexicographically below that of ``b``."""
    *leading, (left, right) = zip(a.complexity, b.complexity, strict=True)
    result = left < right
    for left, right in reversed(leading):
        result = (left < right) | ((left == right) & result)
    return result


def is_better(a: SortKey, b: SortKey) -> Bool[Array, "..."]:
    """Return True where ``a`` has the higher score, or ties and is simpler."""
    return (a.score > b.score) | ((a.score == b.score) & is_simpler(a, b))


def find_best_index(sort_key: SortKey) -> Int[Array, "..."]:
    """Return the index of the best entry along the last axis of ``sort_key``."""
    is_dominated = is_better(
        sort_key.take((..., None)), sort_key.take((..., None, slice(None)))
    )
    return jnp.argmin(is_dominated.any(-2), axis=-1)


def rank_particles(sort_key: SortKey, tolerance: Scalar) -> Order:
    """Return the indices of ``sort_key``, of shape (particles,), best first.

    The highest score ranks first. Each later rank goes to the simplest candidate whose
    score is within ``tolerance`` of the highest that is still unranked.
    """
    count = len(sort_key.score)
    index = jnp.arange(count, dtype=jnp.int32)
    a, b = sort_key.take((..., None)), sort_key.take(None)
    is_ahead = (a.score > b.score) | ((a.score == b.score) & (index[:, None] < index))
    n_simpler = (is_simpler(a, b) | (~is_simpler(b, a) & is_ahead)).sum(
        0, dtype=jnp.int32
    )

    def rank_next(is_ranked: Array, margin: Array) -> tuple[Array, Array]:
        top_score = jnp.where(is_ranked, -jnp.inf, sort_key.score).max()
        is_eligible = ~is_ranked & (sort_key.score >= top_score - margin)
        is_next = n_simpler == jnp.where(is_eligible, n_simpler, count).min()
        return is_ranked | is_next, jnp.where(is_next, index, 0).max()

    margins = jnp.where(index > 0, tolerance, 0)
    return jax.lax.scan(rank_next, jnp.zeros(count, bool), margins)[1]


def compute_ranks(order: Order) -> Int[Array, " particles"]:
    """Return each particle's rank: the inverse of the permutation ``order``."""
    index = jnp.arange(len(order), dtype=jnp.int32)
    return jnp.where(order[:, None] == index, index[:, None], 0).max(0)


def update_best(swarm: Swarm, state: State, leader_index: Int[Array, ""]) -> State:
    """Update ``best`` and ``stall_count`` from the particle at ``leader_index``."""
    sort_key = state.sort_key.take(leader_index)
    is_new_best = is_better(sort_key, state.best_merit) & ~state.done
    has_improved = sort_key.score > state.best_merit.score + swarm.min_gain
    return state._replace(
        stall_count=jnp.where(has_improved, 0, state.stall_count + 1),
        best=jnp.where(is_new_best, state.position[leader_index], state.best),
        best_merit=sort_key.where(is_new_best, state.best_merit),
    )
