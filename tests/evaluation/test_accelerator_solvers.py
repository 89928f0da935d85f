"""The accelerators' solvers, each alone, against its family's reference solver.

``test_accuracy`` compares the whole chain of solvers with scikit-learn.
"""

from dataclasses import replace

import jax
import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, RepeatedKFold

from hybjax.evaluation.dispatch import make_fitness
from hybjax.evaluation.engine import Engine
from hybjax.evaluation.executors import base, programs
from hybjax.evaluation.jax_fitness import JaxFitness
from hybjax.evaluation.task import CrossValidationTask
from hybjax.models.logistic import shared_products

pytestmark = [pytest.mark.grid, pytest.mark.usefixtures("quick_compilation")]

ROW_COUNT, COLUMN_COUNT = 300, 20
ALPHAS = [{"alpha": alpha} for alpha in (1e-3, 1e-1, 10, 1e5)]


@pytest.fixture(autouse=True)
def use_batches_without_fallback(monkeypatch):
    monkeypatch.setenv("HYBJAX_VECTORISE", "1")
    monkeypatch.setattr(base, "has_slow_float64", lambda device: False)
    monkeypatch.delattr(JaxFitness, "_fallback")


def make_task(estimator, X, y, splitter=None, weight=None):
    splits = list((splitter or KFold(5)).split(X))
    is_logistic = isinstance(estimator, LogisticRegression)
    scoring = "neg_log_loss" if is_logistic else "neg_root_mean_squared_error"
    return CrossValidationTask(
        estimator, X, y, splits, scoring, np.arange(X.shape[1]), weight
    )


def make_classes(class_count, noise=1.0, row_count=ROW_COUNT):
    random = np.random.default_rng(class_count)
    X = random.standard_normal((row_count, COLUMN_COUNT))
    logits = X[:, :4] @ random.standard_normal((4, class_count))
    return X, (logits + noise * random.standard_normal(logits.shape)).argmax(1)


def evaluate_with(chain_index, task, params, folds=None):
    """Return the solver at ``chain_index`` in the chain, and its scores alone."""
    solvers, get_chain = set(), Engine._select_chain

    def get_single_solver(*arguments):
        solvers.add(solver := get_chain(*arguments)[chain_index])
        return (solver,)

    masks = np.random.default_rng(1).random((len(params), task.X.shape[1])) < 0.8
    masks[:, :8] = True
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Engine, "_select_chain", get_single_solver)
        scores = make_fitness(task, params, "jax", 1).evaluate(masks, params, folds)
    return solvers.pop(), scores


def assert_matches_reference(task, params, folds=None):
    solver, actual = evaluate_with(0, task, params, folds)
    reference, expected = evaluate_with(-1, task, params, folds)
    assert type(solver) is not type(reference)
    assert actual.by_fold == pytest.approx(expected.by_fold, abs=1e-5)
    assert actual.complexity == pytest.approx(expected.complexity, rel=1e-3)
    return solver


@pytest.mark.parametrize("class_count", [2, 5])
@pytest.mark.parametrize(
    "case", ["weights", "separable", "collinear", "rare flags", "scales", "rare class"]
)
@pytest.mark.slow
def test_logistic_regression_converges_on_ill_conditioned_tables(class_count, case):
    X, y = make_classes(class_count, noise=case != "separable")
    weight = np.linspace(0.1, 5, ROW_COUNT) if case == "weights" else None
    if case == "collinear":
        X[:, 4:] = X[:, :1] + 1e-3 * X[:, 4:]
        X[:, 5] = X[:, 0]
    if case == "rare flags":  # flat directions, as differences of columns
        X[:, 5:8] = X[:, 4:5] + (np.arange(ROW_COUNT)[:, None] // 2 == [3, 40, 99])
    if case == "scales":
        X *= np.geomspace(1e-2, 1e2, COLUMN_COUNT)
    if case == "rare class":  # absent from the first fold's training rows
        y[y == 0], y[:3] = 1, 0
    task = make_task(LogisticRegression(), X, y, weight=weight)
    solver = assert_matches_reference(task, ALPHAS)
    assert isinstance(solver, shared_products.SharedProductsSolver)


def test_logistic_regression_on_one_split_each_and_without_an_intercept():
    X, y = make_classes(3)
    task = make_task(LogisticRegression(fit_intercept=False), X + 1, y)
    assert_matches_reference(task, ALPHAS, folds=np.arange(len(ALPHAS)))


def test_an_unconverged_logistic_fit_gives_nan(monkeypatch):
    monkeypatch.setattr(shared_products, "MAX_ROUNDS", 1)
    monkeypatch.setattr(programs, "_slots", type(programs._slots)())
    monkeypatch.setenv("HYBJAX_CACHE_DIR", "off")
    task = make_task(LogisticRegression(), *make_classes(2, noise=0))
    fitness = make_fitness(task, ALPHAS, "jax", 1)
    monkeypatch.setattr(Engine, "_select_chain", lambda self, *_: solvers)
    solvers = (shared_products.SharedProductsSolver(23, True, 2, 5e-5),)
    masks = np.ones((2, COLUMN_COUNT), bool)
    ((rows, _, _, result),) = fitness._run(masks, ALPHAS[::3], None)
    is_failed = np.isnan(result.scores).all(1)
    assert is_failed[rows.argsort()].tolist() == [True, False]


@pytest.mark.parametrize(
    ("splitter", "is_ordered"),
    [
        (KFold(5, shuffle=True, random_state=0), True),
        (RepeatedKFold(n_splits=3, n_repeats=2, random_state=0), False),
    ],
    ids=["partition", "repeated"],
)
def test_kernel_ridge_by_tiles(splitter, is_ordered):
    X = np.random.default_rng(0).standard_normal((317, COLUMN_COUNT))
    y, weight = 5 + np.sin(X[:, 0]) + X[:, 1] * X[:, 2], np.linspace(0.5, 2, len(X))
    params = [alpha | {"gamma": gamma} for alpha in ALPHAS for gamma in (1e-4, 0.1)]
    task = make_task(KernelRidge(kernel="rbf"), X, y, splitter, weight)
    solver = assert_matches_reference(replace(task, standardise=True), params)
    assert (solver.is_tiled, solver.is_ordered) == (True, is_ordered)


@pytest.mark.parametrize(("row_count", "count"), [(96, 2), (ROW_COUNT, 40)])
def test_a_batch_is_one_transfer_each_way_whatever_its_size(
    row_count, count, monkeypatch
):
    task = make_task(LogisticRegression(), *make_classes(2, row_count=row_count))
    masks, params = np.ones((count, COLUMN_COUNT), bool), [{}] * count
    fitness, transfers = make_fitness(task, params, "jax", 1), []
    fitness.evaluate(masks, params)
    for name in ("device_put", "device_get"):

        def record(arrays, *arguments, transfer=getattr(jax, name)):  # noqa: B008
            transfers.append(sum(leaf.size for leaf in jax.tree.leaves(arrays)))
            return transfer(arrays, *arguments)

        monkeypatch.setattr(jax, name, record)
    fitness.evaluate(masks, params)
    batch_size = -(-count // 8) * 8
    # Out go 23 column indices and alpha. Back come five scores and five complexities.
    assert transfers == [24 * batch_size, 10 * batch_size]
