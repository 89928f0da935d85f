from contextlib import suppress
from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import uniform

from hybjax.data.constraints import make_feature_groups
from hybjax.families import Fidelity, Trial, TuningStep, pattern_search
from hybjax.families.trees.ablation import Ablation
from hybjax.search.guided.elimination import compute_elimination_schedule
from hybjax.search.guided.redundancy import Redundancy
from hybjax.space import Space

A, B, C = np.random.default_rng(0).standard_normal((3, 200))


def make_redundancy(X, **constraints):
    names = np.arange(X.shape[1])
    return Redundancy(X, make_feature_groups(names, names >= 0, **constraints))


@given(start=st.integers(1, 100_000), least=st.integers(1, 20))
def test_a_path_is_short_and_misses_no_small_size(start, least):
    path = compute_elimination_schedule(start + least, least)
    assert (path[0], path[-1]) == (start + least, least)
    assert all(0.55 * a <= b < a or b == a - 1 for a, b in pairwise(path))
    assert set(range(least, min(start + least, 7) + 1)) <= set(path)
    assert len(path) < 35


def test_duplicates_are_found_in_any_units_and_under_any_labels():
    kind = np.where(C > 0, "yes", "no")
    X = pd.DataFrame([A, B, 7 - 3 * A, A + 1e-3 * B]).T.assign(x=kind, y=C > 0)
    assert np.flatnonzero(make_redundancy(X).find_duplicates()).tolist() == [2, 5]
    cheaper = make_redundancy(X, feature_costs={0: 5}, force_features=[5])
    assert np.flatnonzero(cheaper.find_duplicates()).tolist() == [0, 4]


def test_of_two_near_duplicates_one_is_dropped_and_the_other_inherits_its_importance():
    X = np.column_stack([A, A + 0.05 * C, B])
    dropped, importance = make_redundancy(X).eliminate(
        np.arange(3), np.array([5.0, 4, 1]), 2, shared=True
    )
    assert dropped.tolist() == [1, 2]
    assert importance[0] == pytest.approx(9, rel=0.02)


def test_a_cheap_substitute_outlasts_a_high_cost_column():
    X = np.column_stack([A, A + 0.1 * C, B])
    with_costs = make_redundancy(X, feature_costs={0: 100})
    dropped, _ = with_costs.eliminate(
        np.arange(3), np.array([9, 0.01, 1]), 2, shared=False
    )
    assert dropped.tolist() == [0, 2]


def run_pattern_search(score, space, start, history):
    target = SimpleNamespace(is_least_squares=False)
    problem = SimpleNamespace(requested_tolerance=0, tolerance=0, target=target)
    step = TuningStep(problem, space, None, Fidelity.HIGH, history)
    tuning, trials = pattern_search.tune_step(step, start), None
    with suppress(StopIteration):
        while True:
            rows = tuning.send(trials).value_indices
            pairs = zip(score(rows)[:, None], rows, strict=True)
            trials = [Trial({}, scores, step.fidelity, row) for scores, row in pairs]


def test_pattern_search_follows_a_diagonal_valley():
    space, tried = Space({"a": uniform(), "b": uniform()}), []

    def score(levels):
        a, b = space.compute_centres(levels).T
        tried.extend(zip(a, b, strict=True))
        return -100 * (a - b) ** 2 - (a + b - 1.2) ** 2

    run_pattern_search(score, space, np.array([[2048, 2048]]), history=[])
    assert (0.545, 0.545) in [tuple(np.round(point, 3)) for point in tried]


def test_pattern_search_of_one_parameter_stays_within_the_prefetched_values():
    space, start, tried = Space({"a": uniform()}), np.array([[100]]), set()

    def score(levels):
        tried.update(levels[:, 0])
        return levels[:, 0].astype(float)

    run_pattern_search(score, space, start, history=[None])
    assert max(tried) == 100 + 3 * 184
    assert tried <= set(pattern_search.list_reachable(space, start, 3)[:, 0])


def test_lazy_ablation_drops_what_measuring_every_group_each_time_would():
    """Groups 0 and 1 are substitutes, so neither matters until one is dropped."""
    asked = set()

    def losses(masks):
        asked.update(mask.tobytes() for mask in masks)
        return np.array([9 * (not any(m[:2])) + ~m @ np.arange(12) / 2 for m in masks])

    forced = np.arange(12) == 2
    importance = Ablation(losses, forced).compute_importance(np.ones(12, bool), 10)
    assert importance.argsort()[:10].tolist() == [0, *range(3, 12)]
    assert len(asked) < 3 * 12
