"""A bounded history: the latest candidates, and the best of the earlier ones."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from hybjax.swarm.state import Candidates, Swarm

# The regression's time grows with the square of this. Twice as many rows found no
# better subsets of real tables, since old candidates lie far from the leader.
ROW_COUNT = 128
MIN_ITERATIONS = 3  # that the window of a large swarm holds
N_ELITE = 16  # the best rows, which are never evicted


class Window(NamedTuple):
    """The memory of ``Adaptive``."""

    params: Float[Array, "rows params"]
    masks: Bool[Array, "rows features"]
    fitness: Float[Array, " rows"]  # higher is better; -inf if failed or not filled
    added_at: Int[Array, " rows"]  # the iteration; -1 if not yet filled

    @property
    def is_filled(self) -> Bool[Array, " rows"]:
        return self.added_at >= 0


def compute_ranks(values: Float[Array, " rows"]) -> Int[Array, " rows"]:
    """Return the descending rank of each of ``values``. Earlier rows win ties."""
    is_earlier = jnp.tri(len(values), k=-1, dtype=bool)
    column = values[:, None]
    return ((values > column) | ((values == column) & is_earlier)).sum(
        1, dtype=jnp.int32
    )


def make_empty_window(swarm: Swarm) -> Window:
    """Return a window for ``swarm``'s shape, with no row filled."""
    rows = max(ROW_COUNT, MIN_ITERATIONS * swarm.n_particles)
    return Window(
        params=jnp.zeros((rows, swarm.n_params), jnp.float32),
        masks=jnp.zeros((rows, swarm.n_features), bool),
        fitness=jnp.full(rows, -jnp.inf, float),
        added_at=jnp.full(rows, -1, jnp.int32),
    )


def add_candidates(
    window: Window,
    candidates: Candidates,
    fitness: Float[Array, " particles"],
    iteration: Int[Array, ""],
) -> Window:
    """Return ``window`` with ``candidates`` replacing its oldest non-elite rows."""
    is_elite = (compute_ranks(window.fitness) < N_ELITE) & jnp.isfinite(window.fitness)
    eviction_rank = compute_ranks(-jnp.where(is_elite, iteration, window.added_at))
    added = Window(*candidates, fitness, jnp.full(len(fitness), iteration))

    def replace(old: Array, new: Array) -> Array:
        is_evicted = jnp.expand_dims(eviction_rank < len(new), range(1, old.ndim))
        return jnp.where(is_evicted, new[jnp.minimum(eviction_rank, len(new) - 1)], old)

    return jax.tree.map(replace, window, added)
