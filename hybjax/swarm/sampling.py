"""Random draws.

A swarm step needs several draws per gene and little else, so the generator sets its
speed. Draws are a keyed integer hash of the gene's index, which XLA vectorises and
fuses into their consumer. Like ``jax.random`` it is counter-based: a run's draws depend
on its own seed alone, however runs are batched.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from hybjax.swarm.state import Genes, Scalar, Seed, Seeds

RANK_DECAY = 0.75  # the papers' nonlinear rank selection
MAX_PAIRS = 2**22  # up to here, comparing all pairs is quicker than XLA's CPU sort


def _mix_bits(x: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
    """Apply MurmurHash3's finaliser, a bijection with full avalanche."""
    x = (x ^ (x >> 16)) * np.uint32(0x85EBCA6B)
    x = (x ^ (x >> 13)) * np.uint32(0xC2B2AE35)
    return x ^ (x >> 16)


def _hash_counter(seed: Seed, counter: UInt32[Array, "..."]) -> UInt32[Array, "..."]:
    return _mix_bits(_mix_bits(counter + seed[0]) ^ seed[1])


def convert_key_to_seed(key: PRNGKeyArray) -> Seed:
    """Return the seed for a JAX ``key`` of any implementation, typed or raw.

    A seed's first word is added to the counter, so seeds whose first words are close
    would share draws. Here the key's leading words are scrambled into both words.
    Zeros scramble to zero, which leaves the key ``(0, n)`` as it is.
    """
    key = jnp.asarray(key)
    is_typed = jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key)
    words = jax.random.key_data(key) if is_typed else key
    if words.ndim != 1 or words.dtype != jnp.uint32:
        raise ValueError(
            "key must be one JAX key, such as jax.random.key(0), not an array of "
            f"{key.dtype} with shape {key.shape}. For many runs, use jax.vmap."
        )
    *leading, last = words
    scrambled = jnp.uint32(0)
    for word in leading:
        scrambled = _mix_bits(scrambled + word)
    return jnp.stack([scrambled, last ^ _mix_bits(scrambled)])


def derive_seed(seed: Seed, index: Scalar) -> Seed:
    """Return the seed of the independent stream ``index`` of ``seed``."""
    words = np.arange(1, 3, dtype=np.uint32)
    return _hash_counter(seed, 2 * jnp.asarray(index, jnp.uint32) + words)


def split_seed(seed: Seed, count: int) -> Seeds:
    """Return the seeds of the first ``count`` streams, of shape (count, 2)."""
    return _draw_bits(seed, (count, 2))


def _draw_bits(seed: Seed, shape: tuple[int, ...]) -> UInt32[Array, "..."]:
    counter = 1 + jnp.arange(math.prod(shape), dtype=jnp.uint32)
    return _hash_counter(seed, counter.reshape(shape))


def _convert_to_fraction(bits: UInt32[Array, "..."], width: int) -> Float[Array, "..."]:
    return bits.astype(jnp.int32).astype(jnp.float32) * 2.0**-width


def uniform(seed: Seed, shape: tuple[int, ...]) -> Float[Array, "..."]:
    """Return float32 draws in [0, 1) of ``shape``, which depend on ``seed`` alone."""
    return _convert_to_fraction(_draw_bits(seed, shape) >> 8, 24)


def draw_uniform_pair(
    seed: Seed, shape: tuple[int, ...]
) -> tuple[Float[Array, "..."], Float[Array, "..."]]:
    """Return two arrays of 16-bit draws in [0, 1) of ``shape``, from one hash."""
    bits = _draw_bits(seed, shape)
    return _convert_to_fraction(bits >> 16, 16), _convert_to_fraction(bits & 0xFFFF, 16)


def draw_integers(seed: Seed, shape: tuple[int, ...], stop: int) -> Int[Array, "..."]:
    """Return int32 draws in [0, ``stop``) of ``shape``."""
    return (_draw_bits(seed, shape) % stop).astype(jnp.int32)


def draw_permutations(seed: Seed, shape: tuple[int, int]) -> Int[Array, "rows columns"]:
    """Return an independent permutation of the row indices in each column."""
    bits = _draw_bits(seed, shape)  # all distinct, because the hash is a bijection
    if shape[0] ** 2 * shape[1] > MAX_PAIRS:
        return jnp.argsort(bits, axis=0).astype(jnp.int32)
    return (bits[:, None] < bits).sum(0, dtype=jnp.int32)


def draw_latin_hypercube(seed: Seed, shape: tuple[int, int]) -> Genes:
    """Return columns with one value in each of ``shape[0]`` equal slices of [0, 1]."""
    slice_seed, offset_seed = split_seed(seed, 2)
    slices = draw_permutations(slice_seed, shape).astype(jnp.float32)
    return (slices + uniform(offset_seed, shape)) / shape[0]


def draw_parent_ranks(
    seed: Seed, shape: tuple[int, ...], n_particles: int
) -> Int[Array, "..."]:
    """Draw ranks r below ``n_particles``, in proportion to ``RANK_DECAY**r``."""
    weights = RANK_DECAY ** np.arange(n_particles)
    bounds = (np.cumsum(weights) / weights.sum()).astype(np.float32)[:-1]
    return (uniform(seed, shape)[..., None] >= bounds).sum(-1, dtype=jnp.int32)
