import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hybjax.search.guided.choosing.rule import SizeCandidate, SizeRule

ONE_REPEAT = np.zeros(5, int)


def make_curve(losses, family=0):
    """From the most columns down."""
    return [
        SizeCandidate(family, len(losses) - number, np.full((1, 5), loss))
        for number, loss in enumerate(losses)
    ]


def test_the_rule_takes_the_smallest_size_within_the_slack():
    options = make_curve([1.0, 1.0, 1.0, 1.015, 1.03, 2.0])
    chosen = [
        SizeRule(slack, 0, ONE_REPEAT).choose(options)[0] for slack in (0, 0.02, 0.05)
    ]
    assert chosen == [2, 3, 4]
    assert SizeRule(0.02, 0, ONE_REPEAT).estimate_bias(options) == 0


@pytest.mark.parametrize(("simple_loss", "family"), [(1.01, 0), (1.05, 1)])
def test_the_simpler_family_wins_within_the_slack(simple_loss, family):
    options = make_curve([simple_loss] * 3 + [2], 0) + make_curve([1, 1, 1, 2], 1)
    chosen = options[SizeRule(0.02, 0, ONE_REPEAT).choose(options)[0]]
    assert (chosen.family, chosen.cost) == (family, 2)


@given(seed=st.integers(0, 1000), scale=st.sampled_from([1e-6, 1e6]))
def test_the_choice_does_not_depend_on_the_losss_units(seed, scale):
    random, rule = np.random.default_rng(seed), SizeRule(0.02, 0, ONE_REPEAT)
    options = [
        SizeCandidate(n % 2, n // 2, random.gamma(50, size=(3, 5))) for n in range(12)
    ]
    scaled = [option._replace(losses=scale * option.losses) for option in options]
    assert rule.choose(scaled) == rule.choose(options)
    assert rule.estimate_bias(scaled) == pytest.approx(
        scale * rule.estimate_bias(options)
    )


@pytest.mark.parametrize("n_families", [1, 5])
def test_the_rule_corrects_the_selection_bias_of_the_best_of_many(n_families):
    random, rule = np.random.default_rng(0), SizeRule(0, 0, ONE_REPEAT)
    shape = (50 // n_families, 5)
    draws = [
        [
            SizeCandidate(family, 1, -random.normal(-10, 1, shape))
            for family in range(n_families)
        ]
        for _ in range(100)
    ]
    best = np.mean([min(o.losses.mean(1).min() for o in options) for options in draws])
    assert best < 9.2
    optimism = np.mean([rule.estimate_bias(options) for options in draws])
    assert best + optimism == pytest.approx(10, abs=0.2)


def test_another_family_is_a_finalist_at_its_own_choice_if_it_is_near():
    options = (
        make_curve([1, 1, 2], 0)
        + make_curve([1.1, 1.5, 2], 1)
        + make_curve([1.3, 1.3, 1.3], 2)
    )
    assert SizeRule(0.02, 0, ONE_REPEAT).list_finalists(options, 0.15) == [1, 3]


@pytest.mark.parametrize(("no_skill_loss", "expected"), [(10, 3), (1.3, 2), (1.05, 1)])
def test_the_margin_is_a_small_fraction_of_the_gain(no_skill_loss, expected):
    options = make_curve([1, 1, 1.01, 1.019, 1.05])
    rule = SizeRule(0.02, None, ONE_REPEAT, np.full(5, no_skill_loss), max_smoothing=0)
    assert rule.choose(options)[0] == expected


def test_a_given_tolerance_is_absolute_and_the_default_is_relative():
    options, no_skill_losses = make_curve([0.012, 0.012, 0.0128]), np.full(5, 0.0144)
    chosen = [
        SizeRule(0.02, tolerance, ONE_REPEAT, no_skill_losses).choose(options)[0]
        for tolerance in (None, 1e-3)
    ]
    assert chosen == [1, 2]
