import itertools

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hybjax.swarm import Hyb, Limits, SortKey, Swarm, limits, make_limits, ranking

SEED = np.array([1, 2], np.uint32)
SIZES = np.array([1, 3, 1, 2, 1, 1, 3, 1])
SUBSETS = np.array(list(itertools.product([False, True], repeat=8)))[1:]
jitted_repair = jax.jit(limits.repair_position)


@given(
    st.integers(0, 2**31),
    st.integers(3, 12),
    st.sampled_from([0.0, 0.5, 1.0]),
    st.booleans(),
)
def test_repair_meets_the_limits_and_leaves_no_particle_empty(
    seed, max_features, mean_gene, force
):
    forced = np.arange(8) == (3 if force else -1)
    swarm = Swarm(Hyb(), n_features=8, limits=Limits(SIZES, forced, max_features))
    position = (
        np.random.default_rng(seed).normal(mean_gene, 0.2, swarm.shape).clip(0, 1)
    )
    position = position.astype("f")
    masks = np.asarray(jitted_repair(swarm, SEED, position)) >= 0.5
    before = position >= 0.5
    assert masks[:, forced].all()
    assert 0 < (masks @ SIZES).min() <= (masks @ SIZES).max() <= max_features
    is_feasible = (
        before[:, forced].all(1) & before.any(1) & (before @ SIZES <= max_features)
    )
    assert (masks == before)[is_feasible].all()


@settings(max_examples=300)
@given(
    st.integers(0, 2**31),
    st.none() | st.integers(1, 14),
    st.none() | st.integers(1, 14),
    st.none() | st.integers(0, 30),
)
def test_limits_are_met_whenever_some_subset_meets_them(
    seed, min_features, max_features, budget
):
    random = np.random.default_rng(seed)
    sizes, costs = random.integers(1, 4, 8), random.integers(0, 9, 8)
    forced = random.random(8) < 0.1

    def is_feasible(masks):
        size = masks @ sizes
        in_range = (size >= (min_features or 1)) & (size <= (max_features or np.inf))
        is_within_cost = masks @ costs <= (np.inf if budget is None else budget)
        return in_range & is_within_cost & masks[:, forced].all(1)

    options = {
        "min_features": min_features,
        "max_features": max_features,
        "max_cost": budget,
    }
    if not is_feasible(SUBSETS).any():
        with pytest.raises(ValueError, match="No subset"):
            make_limits(sizes, forced, costs=costs, **options)
        return
    constraints = make_limits(sizes, forced, costs=costs, **options)
    masks = limits.enforce_limits(constraints, SUBSETS, random.random(SUBSETS.shape))
    assert is_feasible(masks)[masks.any(1)].all()
    assert masks.any(1).all() or (min_features or 1) == 1
    assert (masks == SUBSETS)[is_feasible(SUBSETS)].all()


def test_a_jitted_repair_meets_a_minimum_under_a_budget():
    costs = np.array([9, 1, 5, 2, 7, 1, 8, 3.0])
    constraints = make_limits(SIZES, min_features=6, costs=costs, max_cost=11)
    swarm = Swarm(Hyb(), n_features=8, limits=constraints)
    position = np.random.default_rng(0).random(swarm.shape, "f")
    masks = np.asarray(jitted_repair(swarm, SEED, position)) >= 0.5
    assert (masks @ SIZES >= 6).all()
    assert (masks @ costs <= 11).all()
    assert len(np.unique(masks, axis=0)) > 3


def test_genes_are_added_and_dropped_by_priority():
    priority, all_selected = np.array([4.0, 1, 3, 2]), np.ones(4, bool)
    at_least = make_limits(np.ones(4), min_features=3)
    assert limits.enforce_limits(at_least, ~all_selected, priority).tolist() == [
        1,
        0,
        1,
        1,
    ]
    budget = make_limits(np.ones(4), costs=[0.1, 0.1, 0.2, 0.1], max_cost=0.3)
    assert limits.enforce_limits(budget, all_selected, priority).tolist() == [
        1,
        0,
        1,
        0,
    ]


def test_of_near_equal_candidates_the_cheaper_ranks_first():
    score, size = np.array([1, 0.99, 0.98, 0.5]), np.array([5, 1, 3, 1])
    without_costs = SortKey(score, size, np.zeros(4))
    with_costs = without_costs._replace(cost=np.array([9.0, 8, 2, 1]))
    assert jax.jit(ranking.rank_particles)(without_costs, 0.1).tolist() == [0, 1, 2, 3]
    assert jax.jit(ranking.rank_particles)(with_costs, 0.1).tolist() == [0, 2, 1, 3]


def test_nothing_to_constrain_gives_no_limits():
    assert make_limits(np.ones(3), np.zeros(3, bool), min_features=1) is None
