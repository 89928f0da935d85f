"""``init``, ``ask`` and ``tell``: the one step behind every search and study."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, PRNGKeyArray

from hybjax.swarm import limits, ranking, sampling
from hybjax.swarm.state import Candidates, Genes, SortKey, State, Swarm


@contextmanager
def use_numpy_promotion() -> Iterator[None]:
    """Broadcast and promote as NumPy does, whatever the user has configured in JAX."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


@use_numpy_promotion()
def init(swarm: Swarm, key: PRNGKeyArray, start: Genes | None = None) -> State:
    """Return the initial state of a run.

    Parameters
    ----------
    swarm : Swarm
        The run's settings.
    key : array
        Any JAX key, typed or raw. Different keys give independent runs.
    start : array of shape (particles, genes), optional
        The first positions. By default the method draws them.

    Returns
    -------
    State

    Examples
    --------
    >>> swarm = Swarm(Hyb(), n_features=20, max_iter=50)
    >>> state = init(swarm, jax.random.key(0))
    >>> while not state.done:
    ...     state = tell(swarm, state, fitness(ask(swarm, state).masks))
    """
    # Stored checkpoints replay these streams, so each keeps its index.
    seeds = sampling.split_seed(sampling.convert_key_to_seed(key), 6)
    run_seed, repair_seed = seeds[0], seeds[4]
    method_seeds = seeds[np.array([1, 2, 3, 5])]
    if start is not None:
        start = jnp.asarray(start, jnp.float32)
        if start.shape != swarm.shape:
            raise ValueError(f"start must have shape {swarm.shape}, not {start.shape}.")
    position, memory = swarm.method.start(swarm, method_seeds, start)
    position = limits.repair_position(swarm, repair_seed, position.astype(jnp.float32))
    return State(
        seed=run_seed,
        iteration=jnp.int32(0),
        stall_count=jnp.int32(0),
        done=jnp.bool(False),
        position=position,
        sort_key=ranking.make_unscored_key(swarm, (swarm.n_particles,)),
        is_elite=jnp.zeros(swarm.n_particles, bool),
        best=position[0],
        best_merit=ranking.make_unscored_key(swarm, ()),
        memory=memory,
    )


@use_numpy_promotion()
def ask(swarm: Swarm, state: State, *, best: bool = False) -> Candidates:
    """Return the candidates to score next.

    Parameters
    ----------
    swarm : Swarm
        The run's settings.
    state : State
        From ``init`` or ``tell``.
    best : bool, default=False
        Return the best candidate so far instead, without the particle axis.

    Returns
    -------
    Candidates
        ``params`` in [0, 1], of shape (particles, hyperparameters), and boolean
        ``masks`` of shape (particles, features).
    """
    return swarm.decode(state.best if best else state.position)


def _make_sort_key(
    swarm: Swarm, state: State, score: ArrayLike, complexity: ArrayLike
) -> SortKey:
    """Return the sort key of the positions. A non-finite ``score`` ranks last."""
    dtype = state.sort_key.score.dtype
    score = jnp.asarray(score, dtype)
    if score.shape != (swarm.n_particles,):
        raise ValueError(
            f"tell needs one score for each of {swarm.n_particles} particles, "
            f"not an array of shape {score.shape}."
        )
    masks = ask(swarm, state).masks
    complexity = jnp.where(jnp.isnan(complexity), jnp.inf, complexity)
    scored = SortKey(
        score=jnp.where(jnp.isfinite(score), score, -jnp.inf),
        n_features=limits.count_features(swarm.limits, masks),
        model_complexity=complexity.astype(dtype),
        cost=limits.compute_cost(swarm.limits, masks, dtype),
    )
    return state.sort_key.where(state.is_elite, scored)


@use_numpy_promotion()
def tell(
    swarm: Swarm,
    state: State,
    score: Float[Array, " particles"],
    internal: ArrayLike = 0.0,
) -> State:
    """Take the candidates' scores, and make the next swarm.

    Parameters
    ----------
    swarm : Swarm
        The run's settings.
    state : State
        The state whose candidates were scored.
    score : array of shape (particles,)
        Higher is better. One that is not finite ranks last.
    internal : array of shape (particles,), default=0.0
        The model complexities, which break ties between equally large subsets.

    Returns
    -------
    State
    """
    state = state._replace(sort_key=_make_sort_key(swarm, state, score, internal))
    order = ranking.rank_particles(state.sort_key, swarm.tolerance)
    state = ranking.update_best(swarm, state, leader_index=order[0])

    seed = sampling.derive_seed(state.seed, state.iteration)
    method_seed, repair_seed = sampling.split_seed(seed, 2)
    state = swarm.method.advance(swarm, method_seed, state, order)
    position = jnp.clip(state.position, 0, 1).astype(jnp.float32)

    iteration = state.iteration + ~state.done
    has_ended = (iteration >= swarm.max_iter) | (state.stall_count >= swarm.patience)
    return state._replace(
        position=limits.repair_position(swarm, repair_seed, position),
        iteration=iteration,
        done=state.done | has_ended,
    )
