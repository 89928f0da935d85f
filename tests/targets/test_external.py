"""A target that is defined outside the package takes part in every search."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

from hybjax import ParsimoniousEstimator
from hybjax.targets import LossTarget, LossTerms


class Interval(LossTarget):
    """A value with unit normal noise, known to lie between the two columns of y."""

    def make_loss(self, y, weight):
        def compute_terms(raw):
            low, high = y.T - raw
            sign = np.where(low > 0, -1, 1)  # the lower tail keeps its digits
            ends = special.log_ndtr(np.sort(sign * np.array([low, high]), axis=0))
            log_mass = ends[1] + np.log1p(-np.exp(ends[0] - ends[1]))
            slopes = np.exp(-np.square([high, low]) / 2 - log_mass) / np.sqrt(2 * np.pi)
            return LossTerms(
                -weight * log_mass, weight * (slopes[0] - slopes[1]), weight
            )

        return compute_terms


class IntervalSearch(ParsimoniousEstimator):
    def make_target(self, y):
        return Interval()


RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.normal(size=(600, 6)), columns=list("abcdef"))
MEAN = 20 + 2 * X["a"] - X["b"] + 0.7 * X["c"]
Y = np.floor(MEAN + RANDOM.normal(size=600)).to_numpy()[:, None] + [0, 1]


@pytest.fixture(scope="module")
def fitted():
    return IntervalSearch(random_state=0).fit(X, Y)


def test_the_default_search_finds_the_maximum_likelihood_model(fitted):
    assert fitted.get_feature_names_out().tolist() == ["a", "b", "c"]
    table = np.column_stack([np.ones(600), X[["a", "b", "c"]]])

    def compute_loss(coefficients):
        bounds = special.ndtr(Y - (table @ coefficients)[:, None])
        return -np.log(np.diff(bounds)).mean()

    expected = optimize.minimize(compute_loss, [20, 2, -1, 1])
    assert np.abs(fitted.predict(X) - table @ expected.x).mean() < 0.1
    assert fitted.score(X, Y) == pytest.approx(-expected.fun, abs=0.02)
    assert fitted.best_score_ == pytest.approx(-expected.fun, abs=0.03)


@pytest.mark.parametrize("family", ["linear", "kernel", "trees"])
def test_each_family_saves_a_model_without_the_target(family):
    search = IntervalSearch(families=family, ensemble=False, random_state=0)
    saved = pickle.dumps(search.fit(X, Y).best_estimator_)
    assert b"hybjax" not in saved
    assert b"Interval" not in saved
    assert np.abs(pickle.loads(saved).predict(X) - MEAN).mean() < 0.5


def test_a_swarm_refines_its_subset():
    search = IntervalSearch(
        families="linear", max_features=2, max_iter=2, random_state=0
    )
    assert (search.fit(X, Y).history_["stage"] == "swarm").sum() == 2
    assert search.get_feature_names_out().tolist() == ["a", "b"]


def test_explain_measures_its_loss(fitted):
    table = fitted.explain(X, Y).loc[["a", "b", "c"]]
    assert table["direction"].tolist() == [1, -1, 1]
    # Half of the variance that is lost, over that of the noise and the rounding.
    expected = np.square([2, 1, 0.7]) / 2 / (1 + 1 / 12)
    assert table["loss_increase"].to_numpy() == pytest.approx(expected, rel=0.3)


def test_it_resumes(tmp_path):
    search = IntervalSearch(families="linear", random_state=0)
    expected = search.fit(X, Y).front_
    search.set_params(checkpoint=tmp_path / "search.npz")
    search.set_params(callbacks=lambda row: row["iteration"] == 2).fit(X, Y)
    assert search.stop_reason_ == "callback"
    search.set_params(callbacks=None).fit(X, Y)
    pd.testing.assert_frame_equal(search.front_, expected)


def test_make_target_must_return_a_target(monkeypatch):
    monkeypatch.setattr(IntervalSearch, "make_target", lambda self, y: Interval)
    with pytest.raises(TypeError, match=r"IntervalSearch\.make_target must return"):
        IntervalSearch().fit(X, Y)
