import numpy as np
import pytest
from sklearn import ensemble, linear_model, neighbors, neural_network, svm, tree
from sklearn.base import is_classifier
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import FitFailedWarning
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import KFold, cross_val_score
from sklearn.preprocessing import StandardScaler

from hybjax import Hyb, ParsimonySearchCV
from hybjax.evaluation.fallback.complexity import compute_model_complexity
from hybjax.search.runtime.swarm_loop import compute_diversity

pytestmark = pytest.mark.grid


@pytest.mark.parametrize(
    "method", ["hyb", "pso", "ga", Hyb(pcrossover=[0.8, 0.2])], ids=str
)
def test_it_keeps_the_columns_that_matter(table, method):
    search = ParsimonySearchCV(linear_model.Ridge(), method=method, random_state=0).fit(
        *table
    )
    assert {"a", "b", "c"} <= set(search.get_feature_names_out()) < set("abcdef")
    assert search.score(*table) > 0.98
    assert (search.backend_, search.stop_reason_) == ("jax", "patience")


def test_best_score_is_scikit_learns_cross_validation_in_the_users_units(
    table, backend
):
    X, y = table[0] * 7 + 3, table[1] * 100 + 5000
    search = ParsimonySearchCV(
        KernelRidge(kernel="rbf"),
        n_particles=4,
        max_iter=3,
        backend=backend,
        random_state=4,
    ).fit(X, y)
    model = TransformedTargetRegressor(
        KernelRidge(kernel="rbf", **search.best_params_), transformer=StandardScaler()
    )
    scaled = StandardScaler().fit_transform(X)[:, search.support_]
    folds = KFold(5, shuffle=True, random_state=4)
    expected = cross_val_score(
        model, scaled, y, cv=folds, scoring="neg_root_mean_squared_error"
    ).mean()
    assert search.best_score_ == pytest.approx(expected, rel=1e-4)
    assert search.predict(X) == pytest.approx(model.fit(scaled, y).predict(scaled))


def test_history_and_front_agree_with_the_result(table):
    search = ParsimonySearchCV(linear_model.Ridge(), max_iter=8, random_state=0).fit(
        *table
    )
    history, front = search.history_, search.front_
    assert len(history) == search.n_iter_ == 8
    assert history["best_score"].tolist() == history["top_score"].cummax().tolist()
    assert history["state_changes"][0] == 0 < history["state_changes"][1]
    assert front["score"].max() == history["best_score"].iloc[-1] == search.best_score_
    assert front["features"].map(len).tolist() == front["n_features"].tolist()


def test_diversity_is_the_papers():
    assert compute_diversity(
        np.array([[[1, 1, 0, 0], [0, 0, 1, 1], [1, 1, 0, 0]]], bool)
    ) == pytest.approx(4 * 2 / 9)


def test_the_refit_converges_whatever_the_estimator_says(table):
    X, y = table[0], table[1] > 0
    search = ParsimonySearchCV(
        linear_model.LogisticRegression(max_iter=1),
        {},
        n_particles=4,
        max_iter=2,
        random_state=0,
    ).fit(X, y)
    exact = linear_model.LogisticRegression(tol=1e-10).fit(
        StandardScaler().fit_transform(search.transform(X)), y
    )
    assert search.best_estimator_[-1].coef_ == pytest.approx(exact.coef_, abs=1e-5)


BUILT_IN = [
    (linear_model.Ridge(), lambda m: (m.coef_**2).sum()),
    (linear_model.Lasso(), lambda m: (m.coef_**2).sum()),
    (linear_model.LogisticRegression(), lambda m: (m.coef_**2).sum()),
    (KernelRidge(kernel="rbf"), lambda m: (m.dual_coef_**2).sum()),
    *[
        (model_class(), lambda m: len(m.support_vectors_))
        for model_class in (svm.SVR, svm.SVC)
    ],
    *[
        (
            model_class(solver="lbfgs", max_iter=5),
            lambda m: (m.coefs_[0] ** 2).sum() + (m.coefs_[1] ** 2).sum(),
        )
        for model_class in (neural_network.MLPRegressor, neural_network.MLPClassifier)
    ],
    *[
        (model_class(), lambda m: 1 / m.n_neighbors)
        for model_class in (
            neighbors.KNeighborsRegressor,
            neighbors.KNeighborsClassifier,
        )
    ],
    *[
        (model_class(), lambda m: m.get_n_leaves())
        for model_class in (tree.DecisionTreeRegressor, tree.DecisionTreeClassifier)
    ],
    *[
        (model_class(), lambda m: np.mean([member.get_n_leaves() for member in m]))
        for model_class in (
            ensemble.RandomForestRegressor,
            ensemble.RandomForestClassifier,
        )
    ],
]


@pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning",
    "error::sklearn.exceptions.FitFailedWarning",
)
@pytest.mark.parametrize(
    ("estimator", "complexity"), BUILT_IN, ids=[type(e).__name__ for e, _ in BUILT_IN]
)
def test_the_built_in_spaces_and_complexities(table, estimator, complexity):
    X, y = table[0], table[1] > 0 if is_classifier(estimator) else table[1]
    search = ParsimonySearchCV(
        estimator, cv=2, n_particles=2, max_iter=1, backend="sklearn", random_state=0
    ).fit(X, y)
    model = getattr(
        search.best_estimator_[-1], "regressor_", search.best_estimator_[-1]
    )
    assert search.best_params_
    assert search.best_params_.items() <= model.get_params().items()
    assert compute_model_complexity(model) == pytest.approx(complexity(model))


@pytest.mark.parametrize("sign", [1, -1])
def test_a_users_complexity_breaks_ties(table, sign):
    options = {
        "complexity": lambda model: sign * model.max_depth,
        "n_particles": 4,
        "max_iter": 2,
        "random_state": 0,
    }
    search = ParsimonySearchCV(
        tree.DecisionTreeRegressor(), {"max_depth": [50, 60]}, **options
    )
    assert search.fit(table[0][["a"]], table[1]).best_params_ == {
        "max_depth": 50 if sign > 0 else 60
    }


def test_no_candidate_is_scored_twice(table):
    seen = []

    def scorer(model, X, y):
        if hasattr(model, "n_neighbors"):  # the no-skill model is no candidate
            seen.append((model.n_neighbors, np.asarray(X).tobytes()))
        return model.score(X, y)

    search = ParsimonySearchCV(
        neighbors.KNeighborsClassifier(),
        {"n_neighbors": [1, 3]},
        scoring=scorer,
        max_iter=10,
    )
    search.fit(table[0][["a", "b"]], table[1] > 0)
    assert 0 < len(seen) == len(set(seen)) <= 3 * 2 * 5


def test_failed_candidates_rank_last_and_total_failure_shows_the_cause(
    table, make_small
):
    with pytest.warns(FitFailedWarning, match="max_depth"):
        search = make_small(
            tree.DecisionTreeRegressor(), {"max_depth": [-1, 2, 4]}
        ).fit(*table)
    assert search.best_params_["max_depth"] > 0
    with pytest.raises(ValueError, match=r"All .* failed.*max_depth"):
        make_small(tree.DecisionTreeRegressor(), {"max_depth": [-1]}).fit(*table)
