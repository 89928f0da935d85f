"""Crossover, and the fraction of the swarm that it replaces."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from hybjax.swarm.state import Genes, Scalar, Swarm

OVERSHOOT = 0.1  # how far a blend may extend beyond either parent


def cross_parents(swarm: Swarm, mother: Genes, father: Genes, draws: Genes) -> Genes:
    """Return the children of ``mother`` and ``father``, given uniform ``draws``.

    Numeric hyperparameters are blended. Other genes are copied from either parent.
    """
    child = jnp.where(draws < 0.5, mother, father)
    if not any(swarm.blended):
        return child
    blend = draws * (1 + 2 * OVERSHOOT) - OVERSHOOT
    return jnp.where(swarm.is_blended, mother + blend * (father - mother), child)


def compute_decaying_fraction(gamma: Scalar, iteration: Scalar) -> Float[Array, ""]:
    """Return paper 1's equation 3: ``max(0.8 * exp(-gamma * t), 0.1)``."""
    return jnp.maximum(0.8 * jnp.exp(-gamma * iteration), 0.1)


def count_children(fraction: Scalar, n_particles: int) -> Int[Array, ""]:
    """Return ``fraction`` of ``n_particles``: at least one, unless it is zero."""
    # The offset keeps a product such as 0.7 * 10 from rounding down to 6.
    count = jnp.floor(fraction * n_particles + 1e-4).astype(jnp.int32)
    return jnp.where(fraction > 0, jnp.maximum(count, 1), 0)
