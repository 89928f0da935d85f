"""The reference solvers in NumPy: scikit-learn's scores, with nothing compiled."""

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge
from sklearn.model_selection import KFold, cross_val_score

from hybjax import ParsimoniousClassifier, ParsimoniousRegressor
from hybjax.evaluation.dispatch import make_fitness
from hybjax.evaluation.eager import MAX_EAGER_FITS
from hybjax.evaluation.executors import programs
from hybjax.evaluation.jax_fitness import JaxFitness
from hybjax.evaluation.task import CrossValidationTask

NEWTON = {"solver": "newton-cholesky", "tol": 1e-12}
CASES = {
    "ridge": (Ridge(), "r2", lambda raw: raw[:, 0]),
    "two targets": (Ridge(), "neg_mean_absolute_error", lambda raw: raw[:, :2]),
    "poisson": (
        PoissonRegressor(**NEWTON),
        "neg_mean_poisson_deviance",
        lambda raw: np.exp(raw[:, 0] / 2).round(),
    ),
    "binary": (LogisticRegression(**NEWTON), "roc_auc", lambda raw: raw[:, 0] > 0),
    "classes": (LogisticRegression(**NEWTON), "neg_log_loss", lambda r: r.argmax(1)),
}


class CompilationError(BaseException):
    """No search handles it as a failed fit."""


@pytest.fixture(autouse=True)
def forbid_compilation(monkeypatch):
    def raise_error(*_):
        raise CompilationError

    monkeypatch.setenv("HYBJAX_VECTORISE", "0")
    monkeypatch.setattr(programs, "_get_slot", raise_error)
    monkeypatch.delattr(JaxFitness, "_fallback")


def make_task(name, column_count):
    estimator, scoring, make_target = CASES[name]
    random = np.random.default_rng(column_count)
    X = random.standard_normal((60, column_count))
    y = make_target(X[:, :3] + random.standard_normal((60, 3)))
    splits = list(KFold(3).split(X))
    return CrossValidationTask(
        estimator, X, y, splits, scoring, np.arange(column_count)
    )


@pytest.mark.parametrize("column_count", [7, 150])
@pytest.mark.parametrize("name", CASES)
def test_scores_are_scikit_learns(name, column_count):
    task, params = make_task(name, column_count), [{"alpha": 0.1}, {"alpha": 10.0}]
    masks = np.array([np.arange(column_count) % 3 != 1, np.ones(column_count, bool)])
    fitness = make_fitness(task, params, "jax", 1, may_run_eagerly=True)
    expected = [
        cross_val_score(
            clone(task.estimator).set_params(**settings),
            task.X[:, mask],
            task.y,
            cv=task.splits,
            scoring=task.scoring,
        )
        for mask, settings in zip(masks, params, strict=True)
    ]
    scores = fitness.evaluate(masks, params).by_fold
    assert scores == pytest.approx(np.array(expected), abs=1e-5)


def test_a_long_job_is_compiled():
    masks, params = np.ones((1, 7), bool), [{"alpha": 1.0}]
    fitness = make_fitness(
        make_task("ridge", 7), params, "jax", 1, may_run_eagerly=True
    )
    fitness.expect(masks, all_folds=True, n_batches=MAX_EAGER_FITS)
    with pytest.raises(CompilationError):
        fitness.evaluate(masks, params)


def test_the_default_estimators_compile_nothing_on_a_cpu(table):
    X, y = table
    regressor = ParsimoniousRegressor(random_state=0).fit(X, y)
    classifier = ParsimoniousClassifier(random_state=0).fit(X, y > 0)
    for search in (regressor, classifier):
        assert set(search.get_feature_names_out()) == {"a", "b", "c"}
