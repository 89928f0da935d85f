"""HYB-, PSO- and GA-PARSIMONY as published, composed of the same operators."""

# ruff: noqa: RUF009  (``make_numeric_field`` returns a dataclass field)

import math
from dataclasses import dataclass, field, replace
from typing import Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hybjax.keys import stored_as
from hybjax.swarm import crossover, motion, mutation, ranking, sampling
from hybjax.swarm.motion import Particles
from hybjax.swarm.state import (
    Genes,
    Order,
    Scalar,
    Seed,
    Seeds,
    State,
    Swarm,
    make_numeric_field,
)

_MUTATION_FIELDS = "pmutation", "feat_mut_thres", "feat_thres"
_MOTION_FIELDS = "not_muted", "acceleration", "inertia_start", "inertia_end"

# The papers' mutation mostly drops features. To refine a good subset, a particle
# redraws about two genes, and adds features nearly as often as it drops them.
LOCAL_REDRAWS = 2
LOCAL_ON_PROBABILITY = 0.4


@dataclass(frozen=True, kw_only=True)
class _MutationMethod:
    """The base of all three methods: initial positions, and mutation."""

    pmutation: Scalar = make_numeric_field(0.1, maximum=1)
    feat_mut_thres: Scalar = make_numeric_field(0.1, maximum=1)
    feat_thres: Scalar = make_numeric_field(0.9, maximum=1)

    def local(self, n_features: int) -> Self:
        """Return the variant for local search. It keeps non-default settings."""
        defaults = type(self)()
        local = {
            "pmutation": min(LOCAL_REDRAWS / n_features, defaults.pmutation),
            "feat_mut_thres": LOCAL_ON_PROBABILITY,
        }
        unchanged = [n for n in local if getattr(self, n) == getattr(defaults, n)]
        return replace(self, **{name: local[name] for name in unchanged})

    def _draw_initial_positions(self, swarm: Swarm, seeds: Seeds) -> Genes:
        """Return a Latin hypercube with most features on."""
        position_seed, _, features_seed, _ = seeds
        position = sampling.draw_latin_hypercube(position_seed, swarm.shape)
        mask = sampling.uniform(features_seed, swarm.shape) < self.feat_thres
        return jnp.where(
            swarm.is_feature, mutation.switch_genes(position, mask), position
        )

    def _mutate(
        self, swarm: Swarm, seed: Seed, position: Genes, is_exempt: Array
    ) -> Genes:
        return mutation.redraw_genes(
            swarm, seed, position, is_exempt, self.pmutation, self.feat_mut_thres
        )


@dataclass(frozen=True, kw_only=True)
class _ParticleMethod(_MutationMethod):
    """The base of PSO and HYB: particles with velocities."""

    not_muted: Scalar = make_numeric_field(3)
    acceleration: Scalar = make_numeric_field(0.5 + math.log(2))
    inertia_start: Scalar = make_numeric_field(0.9)
    inertia_end: Scalar = make_numeric_field(0.4)

    def start(
        self, swarm: Swarm, seeds: Seeds, given: Genes | None
    ) -> tuple[Genes, Particles]:
        """Aim the velocities at a second hypercube. At ``given``, they are zero."""
        _, target_seed, _, neighbours_seed = seeds
        if given is None:
            position = self._draw_initial_positions(swarm, seeds)
            target = sampling.draw_latin_hypercube(target_seed, swarm.shape)
            velocity = (target - position) / 2
        else:
            position, velocity = given, jnp.zeros_like(given)
        unscored = ranking.make_unscored_key(swarm, (swarm.n_particles,))
        return position, Particles(
            velocity=velocity,
            top_score=unscored.score,
            best=position,
            best_merit=unscored,
            neighbours=motion.draw_neighbours(neighbours_seed, swarm.n_particles),
        )

    def _move(self, swarm: Swarm, seed: Seed, state: State) -> tuple[Genes, Particles]:
        neighbours_seed, motion_seed = sampling.split_seed(seed, 2)
        particles = motion.update_particle_bests(swarm, state)
        redrawn = motion.draw_neighbours(neighbours_seed, swarm.n_particles)
        neighbours = jnp.where(state.stall_count > 0, redrawn, particles.neighbours)
        particles = particles._replace(neighbours=neighbours)

        inertia_range = self.inertia_end - self.inertia_start
        inertia = self.inertia_start + inertia_range * (
            state.iteration / swarm.max_iter
        )
        position, velocity = motion.move_particles(
            motion_seed, state.position, particles, inertia, self.acceleration
        )
        return position, particles._replace(velocity=velocity)

    @staticmethod
    def _store_motion(
        swarm: Swarm, state: State, position: Genes, particles: Particles
    ) -> State:
        velocity = motion.stop_at_bounds(swarm, position, particles.velocity)
        memory = particles._replace(velocity=velocity)
        return state._replace(position=position, memory=memory)


@stored_as("Pso", *_MUTATION_FIELDS, *_MOTION_FIELDS, "original")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class Pso(_ParticleMethod):
    """PSO-PARSIMONY: particles move towards their own and their neighbours' bests.

    Parameters
    ----------
    original : bool, default=False
        The first PSO-PARSIMONY, in which only features mutate, each flipping with
        probability 1 / features.
    pmutation, feat_mut_thres, feat_thres, not_muted : float
        Mutation and the start, as in ``Hyb``.
    acceleration, inertia_start, inertia_end : float
        Motion, as in ``Hyb``.
    """

    original: bool = field(default=False, metadata={"static": True, "maximum": 1})

    def advance(self, swarm: Swarm, seed: Seed, state: State, order: Order) -> State:
        motion_seed, mutation_seed = sampling.split_seed(seed, 2)
        position, particles = self._move(swarm, motion_seed, state)
        if self.original:
            position = mutation.flip_genes(swarm, mutation_seed, position)
        else:
            is_exempt = ranking.compute_ranks(order) < self.not_muted
            position = self._mutate(swarm, mutation_seed, position, is_exempt)
        return self._store_motion(swarm, state, position, particles)


@stored_as("Hyb", *_MUTATION_FIELDS, *_MOTION_FIELDS, "gamma", "pcrossover")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class Hyb(_ParticleMethod):
    """HYB-PARSIMONY: PSO in which children replace the worst particles.

    Parameters
    ----------
    gamma : float, default=0.5
        Children replace the worst ``max(0.8 * exp(-gamma * t), 0.1)`` of the swarm at
        iteration t.
    pcrossover : float or list of float, optional
        That fraction as a constant, or for each iteration (the last one repeats).
    pmutation : float, default=0.1
        The fraction of the swarm's genes that is redrawn in an iteration.
    feat_mut_thres : float, default=0.1
        The probability that a redrawn feature goes on.
    feat_thres : float, default=0.9
        The probability that a feature starts on.
    not_muted : int, default=3
        The number of top-ranked particles that do not mutate.
    acceleration : float, default=0.5 + ln 2
        The attraction towards a particle's own best and its neighbourhood's.
    inertia_start, inertia_end : float, default=0.9 and 0.4
        Inertia falls linearly between these over ``max_iter``.
    """

    gamma: Scalar = make_numeric_field(0.5)
    pcrossover: Scalar | None = make_numeric_field(None, maximum=1)

    def compute_crossover_fraction(self, iteration: Scalar) -> Float[Array, ""]:
        """Return the fraction of the swarm that children replace at ``iteration``."""
        if self.pcrossover is None:
            return crossover.compute_decaying_fraction(self.gamma, iteration)
        fractions = jnp.atleast_1d(jnp.asarray(self.pcrossover))
        return jnp.take(fractions, iteration, mode="clip")

    def advance(self, swarm: Swarm, seed: Seed, state: State, order: Order) -> State:
        motion_seed, mutation_seed, parents_seed, genes_seed = sampling.split_seed(
            seed, 4
        )
        n_particles, ranks = swarm.n_particles, ranking.compute_ranks(order)
        n_children = crossover.count_children(
            self.compute_crossover_fraction(state.iteration), n_particles
        )
        is_replaced = ranks >= n_particles - n_children
        mother, father = order[
            sampling.draw_parent_ranks(parents_seed, (2, n_particles), n_particles)
        ]
        draws = sampling.uniform(genes_seed, swarm.shape)

        def replace_with_children(before: Genes, moved: Genes) -> Genes:
            children = crossover.cross_parents(
                swarm, before[mother], before[father], draws
            )
            return jnp.where(is_replaced[:, None], children, moved)

        moved, particles = self._move(swarm, motion_seed, state)
        position = replace_with_children(state.position, moved)
        velocity = replace_with_children(state.memory.velocity, particles.velocity)
        position = self._mutate(swarm, mutation_seed, position, ranks < self.not_muted)
        return self._store_motion(
            swarm, state, position, particles._replace(velocity=velocity)
        )


@stored_as("Ga", *_MUTATION_FIELDS, "elitism", "pcrossover")
@jax.tree_util.register_dataclass
@dataclass(frozen=True, kw_only=True)
class Ga(_MutationMethod):
    """GA-PARSIMONY: an elite passes unchanged, and the rest are bred in pairs.

    Parameters
    ----------
    elitism : float, default=0.2
        The fraction of the swarm that passes unchanged, with its scores.
    pcrossover : float, default=0.8
        The probability that a pair of parents, drawn by rank, is crossed.
    pmutation, feat_mut_thres, feat_thres : float
        Mutation and the start, as in ``Hyb``.
    """

    elitism: Scalar = make_numeric_field(0.2, maximum=1)
    pcrossover: Scalar = make_numeric_field(0.8, maximum=1)

    def start(
        self, swarm: Swarm, seeds: Seeds, given: Genes | None
    ) -> tuple[Genes, None]:
        if given is None:
            return self._draw_initial_positions(swarm, seeds), None
        return given, None

    def advance(self, swarm: Swarm, seed: Seed, state: State, order: Order) -> State:
        mutation_seed, parents_seed, pairs_seed, genes_seed = sampling.split_seed(
            seed, 4
        )
        n_particles = swarm.n_particles
        n_elite = jnp.maximum(1, jnp.round(self.elitism * n_particles)).astype(
            jnp.int32
        )
        child_index = ranking.compute_ranks(order) - n_elite
        is_elite = child_index < 0
        pair, parent_index = child_index // 2, child_index % 2

        parents = order[
            sampling.draw_parent_ranks(parents_seed, (n_particles, 2), n_particles)
        ]
        parent = state.position[parents[pair, parent_index]]
        mate = state.position[parents[pair, 1 - parent_index]]
        draws = sampling.uniform(genes_seed, swarm.shape)[pair]
        is_crossed = (
            sampling.uniform(pairs_seed, (n_particles, 1))[pair] < self.pcrossover
        )
        child = jnp.where(
            is_crossed, crossover.cross_parents(swarm, parent, mate, draws), parent
        )

        position = jnp.where(is_elite[:, None], state.position, child)
        position = self._mutate(swarm, mutation_seed, position, is_elite)
        return state._replace(position=position, is_elite=is_elite)
