import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_iris
from sklearn.exceptions import FitFailedWarning
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor

from hybjax import score_candidates

ALL_COLUMNS = np.ones((1, 6), bool)


class Subclass(Ridge):
    pass


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("estimator", "scoring", "reason"),
    [
        (
            LogisticRegression(l1_ratio=1, solver="saga", random_state=0),
            "accuracy",
            "l1_ratio",
        ),
        (LogisticRegression(solver="liblinear"), "neg_log_loss", "intercept"),
        (LogisticRegression(C=np.inf), "accuracy", "C=inf"),
        (KernelRidge(kernel=np.dot), "r2", "kernel"),
        (Ridge(positive=True), "r2", "positive"),
        (Subclass(), "r2", "Subclass"),
        (Ridge(), "neg_median_absolute_error", "scoring"),
        (SVC(), "roc_auc", "SVC"),
    ],
)
def test_what_jax_would_solve_differently_goes_to_scikit_learn(
    table, estimator, scoring, reason
):
    X, y = table[0].to_numpy(), table[1] > 0
    actual = score_candidates(estimator, X, y, ALL_COLUMNS, [{}], scoring=scoring)
    assert actual[0] == pytest.approx(cross_val_score(estimator, X, y, scoring=scoring))
    with pytest.raises(ValueError, match=reason):
        score_candidates(
            estimator, X, y, ALL_COLUMNS, [{}], scoring=scoring, backend="jax"
        )


def test_sparse_input_is_not_made_dense(table):
    with pytest.raises(ValueError, match="sparse"):
        score_candidates(
            Ridge(),
            sparse.csr_array(table[0]),
            table[1],
            ALL_COLUMNS,
            [{}],
            backend="jax",
        )


@pytest.mark.parametrize("backend", ["jax", "sklearn"])
def test_a_fold_that_lacks_a_class_has_a_log_loss_but_no_auc(backend):
    X, y = load_iris(return_X_y=True)
    model = LogisticRegression(solver="newton-cholesky", tol=1e-12)
    splits = [(np.r_[0:40, 100:140], np.r_[40:60]), (np.r_[0:50], np.r_[45:55])]
    actual = score_candidates(
        model, X, y, ALL_COLUMNS[:, :4], [{}], cv=splits, backend=backend
    )[0]
    probability = np.insert(
        model.fit(X[splits[0][0]], y[splits[0][0]]).predict_proba(X[40:60]),
        1,
        0,
        axis=1,
    )
    assert actual == pytest.approx(
        [-log_loss(y[40:60], probability, labels=[0, 1, 2]), np.log(2**-52) / 2],
        rel=1e-4,
    )
    one_class = [(np.r_[10:150], np.r_[0:10])]
    options = {"cv": one_class, "scoring": "roc_auc_ovr", "backend": backend}
    assert np.isnan(
        score_candidates(model, X, y, ALL_COLUMNS[:, :4], [{}], **options)
    ).all()


def test_a_system_too_ill_conditioned_for_cholesky_still_gets_scikit_learns_score(
    table,
):
    X, y = np.tile(table[0].to_numpy()[:, :3], 2) * 1e9, table[1]
    actual = score_candidates(
        Ridge(), X, y, ALL_COLUMNS, [{"alpha": 1e-5}], scoring="r2"
    )
    assert actual[0] == pytest.approx(cross_val_score(Ridge(1e-5), X, y), abs=1e-4)


def test_a_failed_candidate_is_nan_and_counted(table):
    with pytest.warns(FitFailedWarning, match=r"1 of 2.*max_depth"):
        actual = score_candidates(
            DecisionTreeRegressor(),
            *table,
            ALL_COLUMNS[[0, 0]],
            [{"max_depth": -1}, {}],
            n_jobs=2,
        )
    assert np.isnan(actual).all(1).tolist() == [True, False]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"masks": ALL_COLUMNS[:, :5]}, "shape"),
        ({"masks": ~ALL_COLUMNS}, "no feature"),
        ({"params": [{"alfa": 1}]}, "alfa"),
        ({"scoring": "rmse"}, "scoring"),
        ({"scoring": "accuracy"}, "classifiers"),
        ({"backend": "gpu"}, "backend"),
        ({"sample_weight": -np.ones(96)}, "negative"),
        ({"cv": iter([])}, "no splits"),
    ],
)
def test_bad_input_names_its_cause(table, changes, message):
    with pytest.raises(ValueError, match=message):
        score_candidates(
            Ridge(), *table, **{"masks": ALL_COLUMNS, "params": [{}]} | changes
        )


@pytest.mark.parametrize("backend", ["jax", "sklearn"])
def test_kernel_ridge_on_too_many_rows_raises_memory_error(backend):
    X = np.random.default_rng(0).random((400_000, 2))
    with pytest.raises(MemoryError, match=r"GiB.*fewer rows"):
        score_candidates(
            KernelRidge(kernel="rbf"),
            X,
            X[:, 0],
            ALL_COLUMNS[:, :2],
            [{}],
            backend=backend,
        )
