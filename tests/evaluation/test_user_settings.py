"""Fits under the user's JAX options, and with parameters that sklearn deprecates."""

import warnings

import jax
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from hybjax import Hyb, ParsimonySearchCV, Swarm, ask, init, score_candidates, tell

UNDER_STRICT_OPTIONS = """
import os
import jax
import numpy as np
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
import hybjax

X = np.random.default_rng(0).standard_normal((96, 6))
y = X[:, 0] + X[:, 1] ** 3
options = {"max_iter": 3, "n_particles": 4, "random_state": 0}

def fit_searches(backend):
    os.environ["HYBJAX_VECTORISE"] = "1"
    # An exponent beyond the solver's range gives NaN, and then the fallback.
    space = {"gamma": [0.1, 1e12]}
    rbf = hybjax.ParsimonySearchCV(KernelRidge(kernel="rbf"), space, **options)
    rbf.set_params(backend=backend).fit(X, y)
    os.environ["HYBJAX_VECTORISE"] = "0"
    consensus = hybjax.ConsensusSearchCV(Ridge(), n_runs=2, n_trials=2, **options)
    consensus.set_params(backend=backend).fit(X, y)
    return rbf.best_score_, consensus.best_score_

strict = {
    "jax_numpy_rank_promotion": "raise",
    "jax_numpy_dtype_promotion": "strict",
    "jax_default_matmul_precision": "bfloat16",
    "jax_debug_nans": True,
    "jax_debug_infs": True,
    "jax_disable_jit": True,
    "jax_transfer_guard": "disallow_explicit",
    "jax_enable_x64": True,
}
for name, value in strict.items():
    jax.config.update(name, value)
with jax.set_mesh(jax.make_mesh((1,), ("model",))):
    np.testing.assert_allclose(fit_searches("jax"), fit_searches("sklearn"), rtol=1e-6)
    kernel = hybjax.ParsimoniousRegressor(families=("kernel",), random_state=0)
    assert kernel.fit(X, y).support_.tolist() == [True] * 2 + [False] * 4
assert {name: jax.config.values[name] for name in strict} == strict
"""


@pytest.mark.slow
def test_the_users_jax_options_change_no_result_and_stay_set(run_script, monkeypatch):
    monkeypatch.setenv("HYBJAX_CACHE_DIR", "off")
    run_script(UNDER_STRICT_OPTIONS)


def test_ask_and_tell_work_under_strict_promotion_rules():
    def run_step(key, scores):
        swarm = Swarm(Hyb(), n_features=5, n_particles=4)
        return ask(swarm, tell(swarm, init(swarm, key), scores)).masks

    arguments = jax.random.key(0), np.arange(4, dtype=np.float32)
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        actual = jax.jit(run_step)(*arguments)
    np.testing.assert_array_equal(actual, jax.jit(run_step)(*arguments))


@pytest.mark.parametrize(
    ("estimator", "space", "expected_params"),
    [
        (LogisticRegression(), {"C": [0.25]}, {"C": 0.25}),
        (LogisticRegression(C=0.25), {}, {}),
        (LogisticRegression(alpha=9), {"C": [0.25]}, {"C": 0.25}),
        (LogisticRegression(C=9), {"alpha": [4]}, {"alpha": 4}),
        (
            make_pipeline(StandardScaler(), LogisticRegression()),
            {"logisticregression__C": [0.25]},
            {"logisticregression__C": 0.25},
        ),
    ],
    ids=["searched", "fixed", "over alpha", "under alpha", "nested"],
)
def test_c_is_reported_as_given_and_fitted_as_alpha(
    table, estimator, space, expected_params
):
    X, y = table[0], table[1] > 0
    search = ParsimonySearchCV(
        estimator, space, n_particles=4, max_iter=2, random_state=0
    )
    with warnings.catch_warnings(action="error", category=FutureWarning):
        refitted = clone(search.fit(X, y).best_estimator_).fit(X, y)
    assert search.best_params_ == expected_params
    params = refitted.get_params()
    assert [params[name] for name in params if name.endswith("__alpha")] == [4]
    assert [params[name] for name in params if name.endswith("__C")] == ["deprecated"]
    assert refitted.predict_proba(X) == pytest.approx(search.predict_proba(X), abs=1e-6)


def test_a_searched_alpha_overrides_the_estimators_c(table):
    X, y = table[0], table[1] > 0
    estimator = LogisticRegression(C=9, tol=1e-10)
    actual = score_candidates(estimator, X, y, np.ones((1, 6)), [{"alpha": 4}])
    reference = LogisticRegression(alpha=4, tol=1e-10)
    expected = cross_val_score(reference, X, y, scoring="neg_log_loss")
    assert actual[0] == pytest.approx(expected, abs=1e-6)
