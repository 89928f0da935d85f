"""Particle motion: paper 1's equations 1 and 2, and the state that they need."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from hybjax.swarm import ranking, sampling
from hybjax.swarm.state import Genes, Scalar, Seed, SortKey, State, Swarm

N_NEIGHBOURS = 3  # the papers' K

Neighbours = Int[Array, "particles neighbours"]


class Particles(NamedTuple):
    """The memory of PSO and HYB."""

    velocity: Genes
    top_score: Float[Array, " particles"]  # each particle's best by score alone
    best: Genes  # each particle's parsimonious best
    best_merit: SortKey
    neighbours: Neighbours


def draw_neighbours(seed: Seed, n_particles: int) -> Neighbours:
    """Return each particle's index, then those of up to three distinct others."""
    n_others = n_particles - 1
    draws = sampling.uniform(seed, (min(N_NEIGHBOURS, n_others), n_particles))
    # A Lehmer code: each offset is drawn among those left, and then steps over the
    # ones that were taken before it.
    offsets: list[Array] = []
    for n_taken in reversed(range(len(draws))):
        earlier = (draws[n_taken] * (n_others - n_taken)).astype(jnp.int32)
        offsets = [offset + (offset >= earlier) for offset in offsets] + [earlier]
    index = jnp.arange(n_particles, dtype=jnp.int32)
    others = [(index + 1 + offset) % n_particles for offset in offsets]
    return jnp.stack([index, *others], axis=1)


def update_particle_bests(swarm: Swarm, state: State) -> Particles:
    """Update each particle's best by score alone, and its parsimonious best."""
    particles: Particles = state.memory
    new, old = state.sort_key, particles.best_merit
    top_score = jnp.maximum(particles.top_score, new.score)
    is_clearly_better = new.score > old.score + swarm.tolerance
    is_near_top = new.score >= top_score - swarm.tolerance
    is_new_best = is_clearly_better | (is_near_top & ranking.is_simpler(new, old))
    return particles._replace(
        top_score=top_score,
        best=jnp.where(is_new_best[:, None], state.position, particles.best),
        best_merit=new.where(is_new_best, old),
    )


def get_local_best(particles: Particles) -> Genes:
    """Return the best of each neighbourhood's parsimonious bests."""
    best_neighbour = ranking.find_best_index(
        particles.best_merit.take(particles.neighbours)
    )
    index = jnp.take_along_axis(particles.neighbours, best_neighbour[:, None], axis=1)
    return particles.best[index[:, 0]]


def move_particles(
    seed: Seed,
    position: Genes,
    particles: Particles,
    inertia: Scalar,
    acceleration: Scalar,
) -> tuple[Genes, Genes]:
    """Return the next ``position`` and velocity, which is clipped to [-1, 1]."""
    r1, r2 = sampling.draw_uniform_pair(seed, position.shape)
    attraction = r1 * (particles.best - position) + r2 * (
        get_local_best(particles) - position
    )
    momentum = jnp.float32(inertia) * particles.velocity
    velocity = jnp.clip(momentum + jnp.float32(acceleration) * attraction, -1, 1)
    return position + velocity, velocity


def stop_at_bounds(swarm: Swarm, position: Genes, velocity: Genes) -> Genes:
    """Return ``velocity``, zeroed for hyperparameters outside [0, 1]."""
    if not swarm.n_params:
        return velocity
    is_outside = (position < 0) | (position > 1)
    return jnp.where(is_outside & ~swarm.is_feature, 0, velocity)
