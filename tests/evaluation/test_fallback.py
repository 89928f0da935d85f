"""The scikit-learn back end: its ranking, its failures, and stopping it."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from scipy import sparse
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.ensemble import RandomForestRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from threadpoolctl import threadpool_info, threadpool_limits

from hybjax import GuidedSearchCV, ParsimonySearchCV
from hybjax.evaluation.executors import one_blas_thread
from hybjax.evaluation.fallback.backend import SklearnFitness
from hybjax.evaluation.task import CrossValidationTask
from hybjax.warning_filters import suppress_warnings


def list_blas_thread_counts():
    return [i["num_threads"] for i in threadpool_info() if i["user_api"] == "blas"]


@pytest.fixture
def two_blas_threads():
    """A ``with`` block would keep other threads from changing the limit."""
    limit = threadpool_limits(2, "blas")
    assert set(list_blas_thread_counts()) == {2}
    with threadpool_limits(None):  # on exit, this thread no longer owns the limit
        pass
    yield
    with limit:  # which restores the original on exit
        pass


def make_fitness(estimator, X, y, scoring="r2", group_index=None, n_jobs=None):
    group_index = np.arange(X.shape[1]) if group_index is None else group_index
    splits = list(KFold(5).split(y))
    return SklearnFitness(
        CrossValidationTask(estimator, X, y, splits, scoring, group_index), n_jobs
    )


def compute_importance(fitness):
    masks = np.ones((1, fitness.task.group_count), bool)
    ((_, importances),) = fitness.iter_importance(masks, [{}], np.zeros(1, int))
    return importances[0]


def test_a_linear_models_columns_are_ranked_whatever_their_units(table):
    X, y = table[0] * [1e6, 1, 1, 1e-3, 1, 1], table[1]
    actual = compute_importance(make_fitness(Ridge(1e-9), X, y))
    assert actual == pytest.approx([9, 4, 2.25, 0, 0, 0], rel=0.35, abs=0.01)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix, pd.DataFrame])
def test_shuffling_finds_what_the_coefficients_give(convert):
    X = np.random.default_rng(0).standard_normal((600, 4))
    y, group_index = X @ [2, 1, 1, 0], np.array([0, 1, 1, 2])
    for model, factor in (Ridge(), 1), (make_pipeline(Ridge()), 2):
        actual = compute_importance(
            make_fitness(model, convert(X), y, group_index=group_index)
        )
        assert actual == pytest.approx(factor * np.array([4, 2, 0]), rel=0.25, abs=0.01)


@pytest.mark.parametrize(
    "estimator",
    [
        LGBMRegressor(n_estimators=30, min_child_samples=3, verbose=-1, n_jobs=1),
        RandomForestRegressor(10, random_state=0),
    ],
    ids=["split counts", "impurity"],
)
def test_a_flag_that_matters_outranks_noise_of_many_values(estimator):
    random = np.random.default_rng(0)
    X = np.c_[random.integers(2, size=600), random.random((600, 3))]
    y = 0.8 * X[:, 0] + random.standard_normal(600)
    assert estimator.fit(X, y).feature_importances_.argmin() == 0
    assert compute_importance(make_fitness(estimator, X, y)).argmax() == 0


def test_a_wide_table_is_ranked_by_gain():
    X = np.random.default_rng(0).random((200, 120))
    model = LGBMRegressor(n_estimators=10, verbose=-1, n_jobs=1)
    assert (
        compute_importance(
            make_fitness(model, X, 1.0 * (X[:, 7] > 0.5) + X[:, 9])
        ).argmax()
        == 7
    )


def test_a_sparse_table_is_ranked():
    X = sparse.random(120, 5, 0.5, "csr", np.float64, 0)
    y = X[:, 0].toarray().ravel()
    search = GuidedSearchCV(
        KernelRidge(kernel="rbf", alpha=0.1), {}, cv=2, random_state=0
    )
    assert search.fit(X, y).front_["features"][0] == ("x0",)


@pytest.mark.parametrize("model", [LogisticRegression(), SVC()], ids=str)
def test_a_rare_class_in_a_pipeline_is_ranked(table, model):
    X, y = table[0], 1 * (table[0]["a"] > 0).to_numpy()
    y[[0, 50]] = 2
    pipeline = make_pipeline(StandardScaler(), model)
    assert (
        compute_importance(make_fitness(pipeline, X, y, "balanced_accuracy")).argmax()
        == 0
    )


def test_a_ranking_never_sees_its_test_rows(table):
    X, y = table[0], table[1].copy()
    before = compute_importance(make_fitness(KernelRidge(kernel="rbf"), X, y))
    y[:20] = 100
    assert compute_importance(
        make_fitness(KernelRidge(kernel="rbf"), X, y)
    ) == pytest.approx(before)


def test_a_failed_ranking_is_nan(table):
    fitness = make_fitness(KernelRidge(), *table, scoring=lambda *_: np.nan)
    assert np.isnan(compute_importance(fitness)).all()
    assert "cannot be ranked" in fitness.error


class CountingRegressor(RegressorMixin, BaseEstimator):
    n_fits = 0

    def fit(self, X, y):
        warnings.warn("A warning of every fit.", stacklevel=1)
        CountingRegressor.n_fits += 1
        self.is_fitted_ = True
        return self

    def predict(self, X):
        return np.zeros(len(X))


@pytest.mark.filterwarnings("ignore:A warning of every fit")
def test_a_time_limit_takes_effect_within_one_fit(table, monkeypatch):
    monkeypatch.setattr(CountingRegressor, "n_fits", 0)
    search = ParsimonySearchCV(
        CountingRegressor(), {}, n_particles=4, time_limit=0, random_state=0
    )
    assert search.fit(*table).stop_reason_ == "time_limit"
    assert CountingRegressor.n_fits == 5 + 1  # one candidate's folds, and its refit


def test_workers_give_the_same_scores_and_can_be_stopped(table):
    masks, params = np.eye(6, dtype=bool), [{}] * 6
    expected = make_fitness(Ridge(), *table).evaluate(masks, params).by_fold
    fitness = make_fitness(Ridge(), *table, n_jobs=2)
    with joblib.parallel_config("threading"), warnings.catch_warnings(action="error"):
        assert np.array_equal(fitness.evaluate(masks, params).by_fold, expected)
        parts = fitness.iter_scores(masks, params, None)
        assert not len(next(parts)[0])
        parts.close()


@pytest.mark.filterwarnings("ignore:A warning of every fit")
@pytest.mark.usefixtures("two_blas_threads")
def test_fits_in_threads_restore_warning_filters_and_blas_limits(table):
    def fit(seed):
        options = {"max_iter": 2, "n_particles": 4, "n_jobs": 2, "random_state": seed}
        with joblib.parallel_config("threading"):
            ParsimonySearchCV(CountingRegressor(), {}, **options).fit(*table)

    before, threads = list(warnings.filters), list_blas_thread_counts()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(fit, range(2)))
    assert warnings.filters == before
    assert list_blas_thread_counts() == threads


def test_suppressing_warnings_affects_no_other_thread():
    with (
        warnings.catch_warnings(record=True, action="always") as caught,
        suppress_warnings(),
    ):
        warnings.warn("Suppressed.", stacklevel=1)
        other = threading.Thread(target=warnings.warn, args=["Reported."])
        other.start()
        other.join()
    assert [str(warning.message) for warning in caught] == ["Reported."]


@pytest.mark.usefixtures("two_blas_threads")
def test_a_blas_limit_is_lifted_by_whichever_thread_ends_last():
    before, first, second = (
        list_blas_thread_counts(),
        one_blas_thread(),
        one_blas_thread(),
    )
    with ThreadPoolExecutor(1) as other:
        first.__enter__()
        other.submit(second.__enter__).result()
        first.__exit__(None, None, None)
        assert set(list_blas_thread_counts()) == {1}
        other.submit(second.__exit__, None, None, None).result()
        assert list_blas_thread_counts() == before
