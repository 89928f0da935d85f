"""Checkpoints that hybjax 0.1.0 wrote, and checkpoints under code that has changed."""

import runpy
import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from hybjax import ParsimonySearchCV
from hybjax.checkpoint import CacheNamespace, ScoreCache
from hybjax.keys import describe_value

STORED = Path(__file__).parent / "stored"
WRITER = runpy.run_path(str(STORED / "write.py"))


def resume_search(case, tmp_path):
    path = shutil.copy(STORED / f"{case}.npz", tmp_path)
    return WRITER["make"](case, checkpoint=path)


def assert_same_result(found, expected):
    assert found.front_["features"].tolist() == expected.front_["features"].tolist()
    assert found.best_params_ == expected.best_params_
    assert found.best_score_ == pytest.approx(expected.best_score_, rel=1e-6)
    assert found.n_iter_ == expected.n_iter_


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", WRITER["CASES"])
def test_a_search_resumed_from_format_1_ends_as_a_fresh_one(case, tmp_path):
    search, X, y = resume_search(case, tmp_path)
    fresh = WRITER["make"](case)[0].fit(X, y)
    assert_same_result(search.fit(X, y), fresh)
    assert ScoreCache(search.checkpoint).header["format"] == 3
    assert_same_result(search.fit(X, y), fresh)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["hyb", "guided", "consensus"])
def test_the_scores_of_format_1_are_used(name, tmp_path, monkeypatch):
    fits, fit = [], Ridge.fit
    monkeypatch.setattr(Ridge, "fit", lambda *a, **k: fits.append(1) or fit(*a, **k))
    search, X, y = resume_search(f"{name}-sklearn", tmp_path)
    search.fit(X, y)
    n_resumed = len(fits)
    search.set_params(checkpoint=None).fit(X, y)
    assert n_resumed < len(fits) - n_resumed


def test_format_1_with_folds_that_split_duplicates_is_scored_again(tmp_path):
    search, X, y = resume_search("hyb-jax-copies", tmp_path)
    with pytest.warns(UserWarning, match="copies|other folds") as caught:
        search.fit(X, y)
    assert any("scored again" in str(warning.message) for warning in caught)


@pytest.mark.parametrize(
    "change", [{"cv": 4}, {"max_cost": 3}, {"max_iter": 7}], ids=str
)
def test_format_1_of_another_search_is_rejected(change, tmp_path):
    search, X, y = resume_search("hyb-jax", tmp_path)
    with pytest.raises(ValueError, match=f"settings: {next(iter(change))}"):
        search.set_params(**change).fit(X, y)


def make_closure_scorer(power):
    return lambda model, X, y: -np.mean(np.abs(model.predict(X) - y) ** power)


def make_default_scorer(given):
    def scorer(model, X, y, power=given):
        return -np.mean(np.abs(model.predict(X) - y) ** power)

    return scorer


def make_signed_scorer(number):
    def scorer(model, X, y):
        return -np.abs(model.predict(X) - y).mean()

    def mistaken(model, X, y):
        return np.abs(model.predict(X) - y).mean()

    mistaken.__qualname__ = scorer.__qualname__
    return mistaken if number == 1 else scorer


@pytest.mark.parametrize(
    "scorer", [make_closure_scorer, make_default_scorer, make_signed_scorer]
)
def test_a_changed_scorer_never_resumes_on_stale_scores(table, scorer, tmp_path):
    def fit(number, path):
        options = {"max_iter": 2, "n_particles": 4, "random_state": 0}
        search = ParsimonySearchCV(Ridge(), scoring=scorer(number), **options)
        return search.set_params(checkpoint=path).fit(*table)

    fit(1, tmp_path / "run")
    with warnings.catch_warnings(action="error"):
        assert_same_result(fit(1, tmp_path / "run"), fit(1, None))
    with pytest.warns(UserWarning, match="no longer apply"):
        assert_same_result(fit(2, tmp_path / "run"), fit(2, None))


def test_a_series_counts_in_full_and_a_set_in_any_order():
    costs = pd.Series(np.ones(200))
    assert describe_value(costs) == describe_value(costs.copy())
    assert describe_value(costs) != describe_value(costs.mask(costs.index == 100, 2))
    assert describe_value({0, 8}) == describe_value({8, 0}) != describe_value({0, 9})


def test_scores_that_do_not_repeat_themselves_are_kept(tmp_path):
    """An unseeded model differs each time, which does not show that it has changed."""
    random, cache = np.random.default_rng(0), ScoreCache(tmp_path / "run")

    def ask(cache):
        namespace = CacheNamespace(cache, "folds", has_user_code=True)
        return namespace.lookup([b"one"], lambda rows: [random.random(2) for _ in rows])

    first = ask(cache)
    cache.save(1)
    assert np.array_equal(ask(ScoreCache(tmp_path / "run")), first)
