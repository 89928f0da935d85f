"""What data scientists use instead: Lasso, best subsets, and LightGBM with a selector.

Each function takes a training table and returns the kept columns and a fitted model of
them. They need ``pip install abess boruta``.
"""

import lightgbm
import numpy as np
from scipy.special import expit
from sklearn.feature_selection import RFECV
from sklearn.linear_model import LassoCV, LogisticRegressionCV

TALL = 10_000  # rows


def _boosting(X, is_classification, n_jobs, **settings):
    kind = lightgbm.LGBMClassifier if is_classification else lightgbm.LGBMRegressor
    leaf_rows = min(20, len(X) // 20)
    return kind(min_child_samples=leaf_rows, n_jobs=n_jobs, verbose=-1, **settings)


def _make_ranker(X, is_classification, n_jobs):
    quick = {"n_estimators": 50, "num_leaves": 15, "max_bin": 63}
    return _boosting(X, is_classification, n_jobs, importance_type="gain", **quick)


def fit_tuned_trees(X, y, is_classification, n_jobs):
    """LightGBM, with its leaves and rounds chosen by cross-validation."""
    is_tall = len(X) > TALL
    classes, labels = np.unique(y, return_inverse=True)
    task = {"objective": "regression"}
    if is_classification:
        many = {"objective": "multiclass", "num_class": len(classes)}
        task = many if len(classes) > 2 else {"objective": "binary"}
    tried = []
    for leaves in (15, 63) if is_tall else (4, 24):
        settings = {
            "learning_rate": 0.08,
            "colsample_bytree": 0.7,
            "num_leaves": leaves,
        }
        common = {"min_child_samples": min(20, len(X) // 20), "verbose": -1}
        curves = lightgbm.cv(
            task | settings | common | {"n_jobs": n_jobs},
            lightgbm.Dataset(X, labels if is_classification else y),
            num_boost_round=2000,
            nfold=3 if is_tall else 5,
            stratified=is_classification,
            callbacks=[lightgbm.early_stopping(25, verbose=False)],
        )
        losses = next(iter(curves.values()))
        tried.append((losses[-1], settings | {"n_estimators": len(losses)}))
    _, best = min(tried, key=lambda pair: pair[0])
    return _boosting(X, is_classification, n_jobs, **best).fit(X, y)


def all_trees(X, y, is_classification, n_jobs):
    return np.ones(X.shape[1], bool), fit_tuned_trees(X, y, is_classification, n_jobs)


def select_by_rfecv(X, y, is_classification, n_jobs, n_processes=1):
    scoring = "neg_log_loss" if is_classification else "neg_root_mean_squared_error"
    ranker = _make_ranker(X, is_classification, n_jobs // n_processes)
    selector = RFECV(ranker, step=0.1, cv=5, scoring=scoring, n_jobs=n_processes)
    return selector.fit(X, y).support_


def rfecv_trees(X, y, is_classification, n_jobs, n_processes=1):
    kept = select_by_rfecv(X, y, is_classification, n_jobs, n_processes)
    return kept, fit_tuned_trees(X[:, kept], y, is_classification, n_jobs)


def boruta_trees(X, y, is_classification, n_jobs):
    from boruta import BorutaPy

    ranker = _make_ranker(X, is_classification, n_jobs)
    boruta = BorutaPy(ranker, n_estimators=50, max_iter=40, random_state=0).fit(X, y)
    kept = boruta.support_ | boruta.support_weak_
    kept = kept if kept.any() else boruta.ranking_ == boruta.ranking_.min()
    return kept, fit_tuned_trees(X[:, kept], y, is_classification, n_jobs)


def _used(model, n_columns):
    """A linear model is given all columns, and ignores those whose weight is zero."""
    weights = np.atleast_2d(model.coef_)
    weights = weights if weights.shape[1] == n_columns else weights.T
    return (weights != 0).any(0), model


def lasso(X, y, is_classification, n_jobs):
    model = LassoCV(cv=5)
    if is_classification:
        model = LogisticRegressionCV(
            Cs=np.logspace(-2.5, 1.5, 8),
            l1_ratios=[1],
            solver="liblinear" if len(np.unique(y)) == 2 else "saga",
            scoring="neg_log_loss",
            tol=1e-3,
            random_state=0,
        )
    return _used(model.fit(X, y), X.shape[1])


def best_subset(X, y, is_classification, n_jobs):
    import abess

    kind = abess.LinearRegression
    if is_classification:
        y = np.unique(y, return_inverse=True)[1]
        kind = abess.MultinomialRegression if y.max() > 1 else abess.LogisticRegression
    largest = min(100, X.shape[1], len(X) // 2)
    sizes = np.unique(np.geomspace(1, largest, 12).round().astype(int))
    model = kind(support_size=sizes, cv=5).fit(X, y)
    if kind is abess.LogisticRegression:  # whose own probabilities can overflow
        model.predict_proba = lambda new: expit(
            np.outer(new @ model.coef_ + model.intercept_, [-1, 1])
        )
    return _used(model, X.shape[1])


SELECTING = [lasso, best_subset, rfecv_trees, boruta_trees]
RIVALS = {rival.__name__: rival for rival in [*SELECTING, all_trees]}
