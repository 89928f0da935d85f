from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from hybjax import Ga, Hyb, Pso, Swarm, ask, init, tell
from hybjax.evaluation.executors import programs
from hybjax.swarm import METHODS, Method, as_method, sampling

pytestmark = pytest.mark.grid

RELEVANT = np.arange(12) % 3 == 0
call_init, call_tell = partial(programs.call, init), partial(programs.call, tell)


def compute_fitness(candidates):
    return (
        -(candidates.masks != RELEVANT).sum(-1) - (candidates.params[..., 0] - 0.3) ** 2
    )


def make_swarm(method, **options):
    return Swarm(method, n_features=12, blended=(True,), **{"max_iter": 100} | options)


@programs.set_optimization_level(programs.QUICK)
def run_in_one_loop(swarm, key):
    return jax.lax.while_loop(
        lambda s: ~s.done,
        lambda s: tell(swarm, s, compute_fitness(ask(swarm, s))),
        init(swarm, key),
    )


def run_swarm(swarm, key):
    state = jax.device_get(call_init(swarm, key))
    while not state.done:
        state = jax.device_get(
            call_tell(swarm, state, compute_fitness(ask(swarm, state)))
        )
    return state


@pytest.mark.parametrize(
    "method",
    [Hyb(), Pso(), Pso(original=True), Ga()],
    ids=["hyb", "pso", "original", "ga"],
)
def test_each_method_finds_a_known_optimum_and_repeats_itself(method):
    swarm = make_swarm(method)
    first, repeated, other = (
        run_swarm(swarm, jax.random.key(seed)) for seed in (0, 0, 1)
    )
    best = ask(swarm, first, best=True)
    assert (best.masks == RELEVANT).all()
    assert best.params[0] == pytest.approx(0.3, abs=0.05)
    assert (first.position == repeated.position).all()
    assert (first.position != other.position).any()


def test_runs_vmap_over_seeds_and_settings():
    gammas, keys = jnp.array([0.01, 1.0]), jax.random.split(jax.random.key(0), 2)

    def run_with_gamma(gamma, key):
        return run_in_one_loop(make_swarm(Hyb(gamma=gamma), max_iter=8), key)

    batch = programs.call(jax.vmap(run_with_gamma), gammas, keys)
    for row in range(2):
        alone = run_swarm(
            make_swarm(Hyb(gamma=float(gammas[row])), max_iter=8), keys[row]
        )
        np.testing.assert_allclose(batch.position[row], alone.position, atol=1e-5)


def test_patience_stops_a_run_whose_result_then_stays():
    swarm = make_swarm(Hyb(), patience=4)
    state = call_init(swarm, jax.random.key(0))
    while not state.done:
        state = call_tell(swarm, state, jnp.zeros(15))
    later = call_tell(swarm, state, jnp.ones(15))
    assert state.iteration == later.iteration == 5
    assert later.best_merit.score == 0


def test_failed_scores_rank_last_and_ties_go_to_the_simpler():
    swarm = make_swarm(Hyb())
    state = call_init(swarm, jax.random.key(0))
    sizes = ask(swarm, state).masks.sum(1)
    after = call_tell(
        swarm, state, jnp.full(15, -5.0).at[0].set(jnp.nan).at[1].set(jnp.inf)
    )
    assert (after.best_merit.score, after.best_merit.n_features) == (
        -5,
        sizes[2:].min(),
    )


def test_neighbourhoods_are_redrawn_only_without_improvement():
    swarm = make_swarm(Hyb())
    state = call_tell(swarm, call_init(swarm, jax.random.key(0)), jnp.zeros(15))
    before = state.memory.neighbours
    assert (call_tell(swarm, state, jnp.ones(15)).memory.neighbours == before).all()
    assert (call_tell(swarm, state, jnp.zeros(15)).memory.neighbours != before).any()


def test_children_replace_the_worst_with_their_parents_velocities():
    swarm = make_swarm(
        Hyb(pcrossover=0.4, pmutation=0.0, inertia_start=0.0, acceleration=0.0)
    )
    state = call_init(swarm, jax.random.key(0))
    after = call_tell(swarm, state, -jnp.arange(15.0))
    state, after = jax.device_get((state, after))
    moved = (after.position != state.position).any(1)
    assert moved.tolist() == [False] * 9 + [True] * 6
    parent = (after.position[9:, None, 1:] == state.position[:, 1:]).argmax(1)
    inherited = np.take_along_axis(state.memory.velocity[:, 1:], parent, 0)
    assert (after.memory.velocity[9:, 1:] == inherited).all()


def test_the_elite_of_a_ga_passes_unchanged_and_keeps_its_scores():
    swarm = make_swarm(Ga())
    state = call_init(swarm, jax.random.key(0))
    after = call_tell(swarm, state, jnp.arange(15.0))
    assert np.flatnonzero(after.is_elite).tolist() == [12, 13, 14]
    assert (after.position[12:] == state.position[12:]).all()
    assert call_tell(swarm, after, jnp.zeros(15)).sort_key.score[12:].tolist() == [
        12,
        13,
        14,
    ]


@pytest.mark.parametrize(
    "method", ["swarm", Hyb(gamma=-1), Ga(pcrossover=2), Pso(pmutation="x")]
)
def test_invalid_settings_are_rejected(method):
    with pytest.raises(ValueError, match="must be"):
        as_method(method)


@pytest.mark.parametrize("implementation", ["threefry2x32", "rbg", "unsafe_rbg"])
def test_keys_of_every_implementation_start_a_run(implementation):
    keys = [jax.random.key(seed, impl=implementation) for seed in (0, 0, 1)]
    first, repeated, other = (
        sampling.convert_key_to_seed(key).tolist() for key in keys
    )
    assert first == repeated != other
    assert sampling.convert_key_to_seed(jax.random.key_data(keys[0])).tolist() == first
    with jax.default_prng_impl(implementation):
        state = jax.eval_shape(init, make_swarm(Hyb()), jax.random.PRNGKey(0))
    assert state.position.shape == (15, 13)


def test_neighbouring_keys_share_no_stream():
    def split_streams(key):
        return sampling.split_seed(sampling.convert_key_to_seed(key), 6)

    keys = np.column_stack([np.arange(25), np.full(25, 7)]).astype(np.uint32)
    words = np.asarray(jax.jit(jax.vmap(split_streams))(keys))
    assert len(np.unique(words)) == words.size


def test_refining_keeps_the_users_own_settings():
    assert Hyb().local(100) == Hyb(pmutation=0.02, feat_mut_thres=0.4)
    assert Hyb(pmutation=0.3).local(100) == Hyb(pmutation=0.3, feat_mut_thres=0.4)
    assert as_method("hyb").local(100) == Hyb().local(100)


def test_a_method_from_outside_the_package_runs_by_name(monkeypatch):
    @jax.tree_util.register_dataclass
    @dataclass(frozen=True)
    class RandomSearch(Method):
        def start(self, swarm, seeds, given):
            return sampling.uniform(seeds[0], swarm.shape), None

        def advance(self, swarm, seed, state, order):
            return state._replace(position=sampling.uniform(seed, swarm.shape))

    monkeypatch.setitem(METHODS, "random", RandomSearch)
    swarm = make_swarm(as_method("random"), max_iter=3000, patience=3000)
    state = programs.call(run_in_one_loop, swarm, jax.random.key(0))
    assert (ask(swarm, state, best=True).masks == RELEVANT).all()
