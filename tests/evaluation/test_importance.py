import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

from hybjax.evaluation.dispatch import make_fitness
from hybjax.evaluation.task import CrossValidationTask


def compute_importance(estimator, X, y, scoring="r2"):
    rows, width = np.arange(len(y)), X.shape[1]
    task = CrossValidationTask(
        estimator, X, y, [(rows[:-10], rows[-10:])], scoring, np.arange(width)
    )
    fitness = make_fitness(task, [{}], "jax", None)
    masks = np.ones((1, width), bool)
    ((_, importances),) = fitness.iter_importance(masks, [{}], np.zeros(1, int))
    return importances[0]


def compute_objective(X, y):
    model = Ridge().fit(X, y)
    return ((model.predict(X) - y) ** 2).sum() + (model.coef_**2).sum()


@pytest.mark.parametrize("shape", [(60, 6), (30, 520)])
def test_ridges_lowest_importance_is_the_objectives_increase_without_that_column(shape):
    random = np.random.default_rng(0)
    X, y = random.standard_normal(shape), random.standard_normal(shape[0])
    actual = compute_importance(Ridge(), X, y)
    X, y = X[:-10], y[:-10]
    without = [compute_objective(np.delete(X, j, 1), y) for j in range(shape[1])]
    assert actual.argmin() == np.argmin(without)
    assert actual.min() == pytest.approx(
        min(without) - compute_objective(X, y), rel=1e-3
    )


def test_a_logistic_models_lowest_importance_is_its_wald_statistic(table):
    X, y = table[0].to_numpy(), table[1] > 0
    model = LogisticRegression(tol=1e-10).fit(X[:-10], y[:-10])
    design = np.column_stack([X[:-10], np.ones(86)])
    curvature = model.predict_proba(X[:-10]).prod(1)
    hessian = design.T * curvature @ design + np.diag([1.0] * 6 + [0])
    wald = model.coef_[0] ** 2 / np.diag(np.linalg.inv(hessian))[:6]
    actual = compute_importance(model, X, y, "neg_log_loss")
    assert actual.argmin() == wald.argmin()
    assert actual.min() == pytest.approx(wald.min(), rel=1e-3)


def test_one_of_two_duplicate_columns_ranks_first(table):
    X = table[0].to_numpy().copy()
    X[:, 5] = X[:, 0]
    actual = compute_importance(Ridge(), X, table[1])
    assert actual.argmax() in (0, 5)
    assert min(actual[[0, 5]]) < actual[2]


def test_the_test_rows_have_no_effect(table):
    X, y = table[0].to_numpy().copy(), table[1].copy()
    actual = compute_importance(Ridge(), X, y)
    X[-10:], y[-10:] = 50, 100
    assert compute_importance(Ridge(), X, y) == pytest.approx(actual)
