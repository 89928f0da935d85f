"""Mutation operators."""

import jax.numpy as jnp
from jaxtyping import Array, Bool

from hybjax.swarm import sampling
from hybjax.swarm.state import SELECTION_THRESHOLD, Genes, Scalar, Seed, Swarm


def switch_genes(genes: Genes, mask: Bool[Array, "..."]) -> Genes:
    """Move ``genes`` by 0.5 where needed, so that they decode to ``mask``."""
    # The minimum also deselects a gene at 1.
    lowered = jnp.minimum(genes - SELECTION_THRESHOLD, SELECTION_THRESHOLD - 1e-6)
    return jnp.where(
        mask == (genes >= SELECTION_THRESHOLD),
        genes,
        jnp.where(mask, genes + SELECTION_THRESHOLD, lowered),
    )


def redraw_genes(
    swarm: Swarm,
    seed: Seed,
    position: Genes,
    is_exempt: Bool[Array, " particles"],
    fraction: Scalar,
    on_probability: Scalar,
) -> Genes:
    """Redraw a ``fraction`` of the genes in ``position``, except in exempt particles.

    A redrawn feature is selected with ``on_probability``.
    """
    draws, value = sampling.draw_uniform_pair(seed, position.shape)
    n_mutating = jnp.maximum((~is_exempt).sum(), 1).astype(jnp.float32)
    rate = jnp.minimum(jnp.float32(fraction) * len(is_exempt) / n_mutating, 1)
    # Where it is under the rate, draws / rate is uniform again, and decides the side.
    feature = SELECTION_THRESHOLD * (
        value + (draws < rate * jnp.float32(on_probability))
    )
    drawn = jnp.where(swarm.is_feature, feature, value) if swarm.n_params else feature
    return jnp.where((draws < rate) & ~is_exempt[:, None], drawn, position)


def flip_genes(swarm: Swarm, seed: Seed, position: Genes) -> Genes:
    """Flip each feature with probability 1 / features, as the first PSO does."""
    drawn = sampling.uniform(seed, position.shape) < 1 / swarm.n_features
    flipped = switch_genes(jnp.clip(position, 0, 1), position < SELECTION_THRESHOLD)
    return jnp.where(drawn & swarm.is_feature, flipped, position)
