import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from hybjax.swarm import (
    Hyb,
    SortKey,
    Swarm,
    crossover,
    init,
    motion,
    mutation,
    ranking,
    sampling,
)

SEED = jnp.array([1, 2], jnp.uint32)
SWARM = Swarm(Hyb(), n_features=2000, n_particles=20, blended=(True, False))


def make_sort_key(score, size, complexity=0.0):
    measures = np.array(score, "f"), np.array(size, "i"), np.array(complexity, "f")
    return SortKey(*map(jnp.asarray, np.broadcast_arrays(*measures)))


def call_jitted(function, *arguments):
    """Compile one executable, which is faster than one for each operation."""
    return jax.device_get(jax.jit(lambda: function(*arguments))())


def test_draws_are_uniform_and_independent_across_streams_and_neighbours():
    def draw_stream(stream):
        return sampling.uniform(sampling.derive_seed(SEED, stream), (100_000,))

    first, second = call_jitted(draw_stream, 0), call_jitted(draw_stream, 1)
    halves = call_jitted(sampling.draw_uniform_pair, SEED, (100_000,))
    assert stats.kstest(first, "uniform").pvalue > 0.01
    for a, b in [(first, second), (first[1:], first[:-1]), halves]:
        assert stats.chisquare(np.histogram2d(a, b, 16)[0].ravel()).pvalue > 0.001


@pytest.mark.parametrize("shape", [(15, 40), (300, 60)])
def test_a_latin_hypercube_has_one_point_in_each_slice(shape):
    points = np.sort(call_jitted(sampling.draw_latin_hypercube, SEED, shape), axis=0)
    slices = points * shape[0] - np.arange(shape[0])[:, None]
    assert -1e-4 < slices.min() < slices.max() < 1 + 1e-4


def test_the_start_has_nine_features_in_ten_on():
    state = jax.device_get(jax.jit(init)(SWARM, SEED))
    assert (state.position[:, 2:] >= 0.5).mean() == pytest.approx(0.9, abs=0.01)
    second = np.sort(state.position + 2 * state.memory.velocity, axis=0)  # hypercube
    assert np.abs(second - (np.arange(20)[:, None] + 0.5) / 20).max() <= 0.026


def test_parents_are_drawn_by_nonlinear_rank():
    weights = 0.25 * 0.75 ** np.arange(8)
    ranks = call_jitted(sampling.draw_parent_ranks, SEED, (200_000,), 8)
    fractions = np.bincount(ranks) / 200_000
    assert fractions == pytest.approx(weights / weights.sum(), abs=0.004)


jitted_rank, jitted_first = (
    jax.jit(ranking.rank_particles),
    jax.jit(ranking.find_best_index),
)
scores = st.sampled_from([-np.inf, 0, 1, 2, 3, 4, 5])


@given(
    st.lists(
        st.tuples(scores, st.integers(1, 4), st.integers(0, 2)), min_size=8, max_size=8
    ),
    st.integers(0, 3),
)
def test_ranking_follows_its_definition(rows, tolerance):
    remaining = sorted(range(8), key=lambda i: (-rows[i][0], rows[i][1:]))
    expected = [remaining.pop(0)]
    while remaining:
        near = [i for i in remaining if rows[i][0] >= rows[remaining[0]][0] - tolerance]
        expected.append(min(near, key=lambda i: rows[i][1:]))
        remaining.remove(expected[-1])
    candidates = make_sort_key(*zip(*rows, strict=True))
    assert jitted_rank(candidates, tolerance).tolist() == expected
    assert jitted_first(candidates) == expected[0]


def test_the_parsimonious_best_trades_score_for_size_only_near_the_top():
    swarm = Swarm(Hyb(), n_features=9, n_particles=5, tolerance=0.1)
    state = jax.jit(init)(swarm, SEED)
    particles = state.memory._replace(
        top_score=jnp.full(5, 1.05),
        best_merit=make_sort_key([1.0] * 5, 5),
        best=jnp.zeros((5, 9)),
    )
    scored = make_sort_key([1.2, 1.06, 0.97, 0.93, 1.0], [9, 9, 4, 4, 5])
    state = state._replace(sort_key=scored, memory=particles)
    after = call_jitted(motion.update_particle_bests, swarm, state)
    assert after.best.any(1).tolist() == [True, False, True, False, False]
    assert after.top_score.tolist() == pytest.approx([1.2, 1.06, 1.05, 1.05, 1.05])


@pytest.mark.parametrize("size", [2, 4, 9])
def test_a_neighbourhood_is_the_particle_and_distinct_others_equally_likely(size):
    draw = jax.vmap(lambda seed: motion.draw_neighbours(seed, size))
    drawn = call_jitted(lambda: draw(sampling.split_seed(SEED, 3000)))
    assert (drawn[..., 0] == np.arange(size)).all()
    assert (np.diff(np.sort(drawn), axis=-1) > 0).all()
    fractions = np.bincount(drawn[:, 0, 1:].ravel())[1:] / 3000
    assert fractions == pytest.approx(min(3 / (size - 1), 1), abs=0.03)


def test_motion_follows_equations_1_and_2():
    index = np.arange(20)
    start = jnp.full(SWARM.shape, 0.5)
    particles = motion.Particles(
        top_score=None,
        velocity=jnp.full(SWARM.shape, 0.1),
        best=jnp.full(SWARM.shape, 0.6).at[7].set(0.1),
        best_merit=make_sort_key(index == 7, 1),
        neighbours=jnp.stack([index, np.full(20, 7)], 1),
    )
    move = jax.jit(motion.move_particles)
    position, velocity = jax.device_get(move(SEED, start, particles, 0.9, 1.2))
    mean, deviation = 0.9 * 0.1 + 1.2 * (0.1 - 0.4) / 2, 1.2 * np.hypot(0.1, 0.4)
    assert velocity[:7].mean() == pytest.approx(mean, abs=0.005)
    assert velocity[:7].std() == pytest.approx(deviation / 12**0.5, abs=0.005)
    np.testing.assert_allclose(position, 0.5 + velocity)
    assert np.asarray(move(SEED, start, particles, 100.0, 0.0)[1]).max() == 1


def test_only_a_clipped_hyperparameter_stops():
    swarm = Swarm(Hyb(), n_features=1, blended=(True, True))
    position = jnp.array([[1.2, 0.5, -0.3]])
    velocity = call_jitted(motion.stop_at_bounds, swarm, position, jnp.ones((1, 3)))
    assert velocity.tolist() == [[0, 1, 1]]


def test_crossover_blends_numbers_and_swaps_the_rest():
    shape = (2000, 3)
    swarm = Swarm(Hyb(), n_features=1, blended=(True, False))
    draws = call_jitted(sampling.uniform, SEED, shape)
    child = call_jitted(
        crossover.cross_parents, swarm, np.zeros(shape), np.ones(shape), draws
    )
    assert stats.kstest(child[:, 0], stats.uniform(-0.1, 1.2).cdf).pvalue > 0.01
    assert set(child[:, 1:].ravel()) == {0, 1}
    assert child[:, 1:].mean() == pytest.approx(0.5, abs=0.03)


def test_the_fraction_of_children_follows_equation_3():
    def list_child_counts(method, n_particles, n_iterations):
        count = jax.vmap(
            lambda t: crossover.count_children(
                method.compute_crossover_fraction(t), n_particles
            )
        )
        return call_jitted(count, np.arange(n_iterations)).tolist()

    assert list_child_counts(Hyb(), 15, 6) == [12, 7, 4, 2, 1, 1]
    assert list_child_counts(Hyb(pcrossover=[0.7, 0.01, 0]), 10, 4) == [7, 1, 0, 0]


def redraw_genes(swarm, is_exempt, fraction):
    """Return mutated positions, in which 2 marks a gene that did not mutate."""
    return jax.device_get(
        jax.jit(mutation.redraw_genes)(
            swarm, SEED, np.full(swarm.shape, 2.0), is_exempt, fraction, 0.1
        )
    )


def test_mutation_redraws_its_fraction_mostly_off_and_exempts_the_top():
    after = redraw_genes(SWARM, np.arange(20) < 3, 0.1)
    features = after[:, 2:][after[:, 2:] != 2]
    assert (after[:3] == 2).all()
    assert (after != 2).mean() == pytest.approx(0.1, abs=0.005)
    assert (features >= 0.5).mean() == pytest.approx(0.1, abs=0.02)
    off = features[features < 0.5]
    assert stats.kstest(off, stats.uniform(0, 0.5).cdf).pvalue > 0.01


def test_mutation_redraws_hyperparameters_uniformly():
    swarm = Swarm(Hyb(), n_features=1, n_particles=4000, blended=(True,))
    after = redraw_genes(swarm, np.zeros(4000, bool), 1.0)
    assert stats.kstest(after[:, 0], "uniform").pvalue > 0.01


def test_the_original_mutation_flips_one_feature_a_particle():
    swarm = Swarm(Hyb(), n_features=50, n_particles=2000, blended=(True,))
    after = jax.device_get(
        jax.jit(mutation.flip_genes)(swarm, SEED, np.ones(swarm.shape))
    )
    assert (after[:, 0] == 1).all()
    assert (after < 0.5).sum(1).mean() == pytest.approx(1, abs=0.07)
