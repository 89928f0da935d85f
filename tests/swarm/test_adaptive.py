from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.stats import loguniform
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RationalQuadratic
from sklearn.linear_model import Ridge

from hybjax import (
    Adaptive,
    ConsensusSearchCV,
    ParsimonySearchCV,
    Swarm,
    ask,
    init,
    tell,
)
from hybjax.evaluation.executors import programs
from hybjax.swarm import Candidates, make_limits
from hybjax.swarm.adaptive import method, surrogate, window

pytestmark = pytest.mark.grid

RELEVANT = np.arange(40) % 5 == 0
SWARM = {"n_features": 40, "blended": (True, False), "max_iter": 40}
call_init, call_tell = partial(programs.call, init), partial(programs.call, tell)
optimized = pytest.mark.usefixtures("optimized_compilation")  # SWARM runs many times


def compute_fitness(candidates):
    """Highest at RELEVANT, with a number at 0.3 and the second of five choices."""
    params, masks = map(np.asarray, candidates)
    wrong_choice = np.floor(params[..., 1] * 5) != 1
    return (
        -(masks != RELEVANT).sum(-1) - 20 * (params[..., 0] - 0.3) ** 2 - wrong_choice
    )


def run_swarm(swarm, score=compute_fitness, seed=0, given=None):
    """Return the best candidate, and all proposed masks."""
    state, proposed = call_init(swarm, jax.random.key(seed), given), []
    while not (state := jax.device_get(state)).done:
        assert np.isfinite(state.position).all()
        proposed.append(ask(swarm, state).masks)
        state = call_tell(swarm, state, score(ask(swarm, state)).astype("f"))
    return jax.device_get(ask(swarm, state, best=True)), np.concatenate(proposed)


@pytest.mark.parametrize("seed", range(3))
@optimized
def test_it_finds_the_features_a_number_and_a_choice(seed):
    best, _ = run_swarm(Swarm(Adaptive(), **SWARM), seed=seed)
    assert (best.masks == RELEVANT).all()
    assert best.params[0] == pytest.approx(0.3, abs=0.01)
    assert 0.2 <= best.params[1] < 0.4


@optimized
def test_the_unit_of_the_scores_does_not_matter():
    def list_proposals(unit):
        swarm = Swarm(Adaptive(), **SWARM | {"max_iter": 5}, tolerance=0.125 * unit)
        return run_swarm(swarm, lambda candidates: unit * compute_fitness(candidates))[
            1
        ]

    assert (list_proposals(2.0**-60) == list_proposals(1.0)).all()
    assert (list_proposals(2.0**60) == list_proposals(1.0)).all()


@optimized
def test_failed_and_extremely_bad_fits_do_not_mislead_it():
    def score_with_failures(candidates):
        masks = np.asarray(candidates.masks)
        scores = np.where(masks[:, 1], np.nan, compute_fitness(candidates))
        return np.where(masks[:, 2], -1e30, scores)

    assert (
        run_swarm(Swarm(Adaptive(), **SWARM), score_with_failures)[0].masks == RELEVANT
    ).all()


@optimized
def test_it_keeps_exploring_when_every_fit_fails():
    _, proposed = run_swarm(Swarm(Adaptive(), **SWARM), lambda _: np.full(15, np.nan))
    assert len(np.unique(proposed, axis=0)) > 0.8 * len(proposed)


@optimized
def test_equal_scores_lead_to_one_feature():
    assert (
        run_swarm(Swarm(Adaptive(), **SWARM), lambda _: np.ones(15))[0].masks.sum() == 1
    )


@pytest.mark.slow
def test_it_finds_the_best_subset_within_limits_and_prefers_the_cheap_duplicate():
    costs = np.ones(40)
    costs[0] = 2  # feature 1 is as good, and either fits the budget
    forced = np.arange(40) == 39
    limits = make_limits(np.ones(40), forced, min_features=4, costs=costs, max_cost=7)
    values = np.where(np.arange(40) < 25, RELEVANT * 1.0, 0) - 0.01

    def score(candidates):
        masks = np.asarray(candidates.masks)
        return masks[:, 2:] @ values[2:] + masks[:, :2].any(1)

    best, proposed = run_swarm(Swarm(Adaptive(), **SWARM, limits=limits), score)
    assert np.flatnonzero(best.masks).tolist() == [1, 5, 10, 15, 20, 39]
    assert proposed[:, 39].all()
    assert (proposed.sum(1) >= 4).all()
    assert (proposed @ costs <= 7).all()


def test_the_regression_is_scikit_learns_gaussian_process():
    random = np.random.default_rng(0)
    points, queries = random.normal(0, 0.1, (2, 30, 50)).astype("f")
    targets, is_used = random.normal(size=30).astype("f"), np.arange(30) % 6 > 0
    training_distances, query_distances = (
        cdist(points, other, "sqeuclidean").astype("f") for other in (points, queries)
    )

    @jax.jit
    def predict():
        model = surrogate.fit_surrogate(training_distances, targets, is_used)
        return model.predict(surrogate.evaluate_kernel(query_distances), 1.0)

    kernel = RationalQuadratic(length_scale=0.5**0.5, alpha=1)
    reference = GaussianProcessRegressor(kernel, alpha=surrogate.NOISE, optimizer=None)
    reference.fit(points[is_used], targets[is_used])
    mean, deviation = reference.predict(queries, return_std=True)
    prior_deviation = np.sqrt(targets[is_used] @ reference.alpha_ / is_used.sum())
    np.testing.assert_allclose(
        predict(), [mean / prior_deviation, deviation], atol=1e-4
    )


def test_the_evidence_for_a_flip_is_the_regressions_own():
    random = np.random.default_rng(0)
    masks, targets = random.random((30, 8)) < 0.5, random.normal(size=30).astype("f")
    known = Candidates(np.zeros((30, 0), "f"), masks)

    @jax.jit
    def compute_evidence():
        distances = method.LengthScales(known.params[0], 0.1).compute_squared_distances(
            known, known
        )
        model = surrogate.fit_surrogate(distances, targets, jnp.ones(30, bool))
        return method.compute_flip_evidence(
            model, distances[:, :1], masks != masks[0], 0.1
        )

    kernel = RationalQuadratic(length_scale=5**0.5, alpha=1)
    reference = GaussianProcessRegressor(kernel, alpha=surrogate.NOISE, optimizer=None)
    reference.fit(masks, targets)
    neighbours = np.vstack([masks[0], masks[0] ^ np.eye(8, dtype=bool)])
    mean, covariance = reference.predict(neighbours, return_cov=True)
    variance = covariance.diagonal()[1:] + covariance[0, 0] - 2 * covariance[0, 1:]
    variance *= targets @ reference.alpha_ / 30
    expected = (mean[1:] - mean[0]) / np.sqrt(variance)
    np.testing.assert_allclose(compute_evidence(), expected, atol=1e-3)


add_candidates = jax.jit(window.add_candidates)


@given(st.integers(0, 2**31), st.integers(1, 20))
def test_the_window_holds_the_latest_and_the_best(seed, n_iterations):
    fitnesses = np.random.default_rng(seed).normal(size=(n_iterations, 15)).astype("f")
    history = window.make_empty_window(Swarm(Adaptive(), n_features=1, blended=(True,)))
    for iteration, fitness in enumerate(fitnesses):
        candidates = Candidates(fitness[:, None], fitness[:, None] > 0)
        history = add_candidates(history, candidates, fitness, iteration)
    params, _, fitness, added_at = jax.device_get(history)
    stored = fitness[added_at >= 0]
    assert len(stored) == min(fitnesses.size, window.ROW_COUNT)
    assert (params[added_at >= 0, 0] == stored).all()
    assert np.isin(fitnesses[-7:], stored).all()
    assert np.isin(np.sort(fitnesses, None)[-window.N_ELITE :], stored).all()


def test_a_search_resumes_to_the_result_of_an_uninterrupted_one(table, tmp_path):
    def fit_search(**options):
        space = {"alpha": loguniform(1e-3, 1e3), "fit_intercept": [False, True]}
        options |= {"method": "adaptive", "max_iter": 8, "random_state": 0}
        return ParsimonySearchCV(Ridge(), space, n_jobs=1, **options).fit(*table)

    uninterrupted = fit_search()
    path = tmp_path / "checkpoint.npz"
    assert fit_search(checkpoint=path, callbacks=lambda row: True).n_iter_ == 1
    resumed = fit_search(checkpoint=path)
    assert resumed.history_["top_score"].equals(uninterrupted.history_["top_score"])
    assert resumed.best_params_ == uninterrupted.best_params_
    assert uninterrupted.best_score_ > uninterrupted.history_["top_score"][0]


def test_runs_vmap_as_the_consensus_needs(table):
    options = {"n_runs": 3, "max_iter": 6, "n_trials": 10, "random_state": 0}
    search = ConsensusSearchCV(Ridge(), method=Adaptive(), **options).fit(*table)
    assert search.stability_[["a", "b", "c"]].min() > 0.8
    assert search.stability_[["d", "e", "f"]].mean() < 0.6
    assert search.support_[:3].all()


def test_it_refines_a_given_start_by_a_swap():
    near = np.tile(RELEVANT, (15, 1)) ^ (np.arange(40) < 2)
    given = np.hstack([np.full((15, 2), 0.3), near])
    swarm = Swarm(Adaptive().local(40), **SWARM | {"max_iter": 10})
    best, proposed = run_swarm(swarm, given=given)
    assert (proposed[:15] == near).all()
    assert (best.masks == RELEVANT).all()
    assert (proposed != RELEVANT).sum(1).mean() < 5  # a random mask is wrong in 20
