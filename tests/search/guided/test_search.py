import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.neighbors import KNeighborsRegressor

from hybjax import GuidedSearchCV, ParsimonySearchCV

pytestmark = pytest.mark.grid


@pytest.mark.parametrize(
    "estimator", [Ridge(), KernelRidge(kernel="rbf"), KNeighborsRegressor()], ids=str
)
def test_it_keeps_exactly_the_columns_that_matter_in_every_fold(table, estimator):
    search = GuidedSearchCV(estimator, random_state=0).fit(*table)
    assert search.get_feature_names_out().tolist() == ["a", "b", "c"]
    assert search.stability_.tolist() == pytest.approx([1, 1, 1, 0, 0, 0], abs=0.1)


@pytest.mark.parametrize(
    ("estimator", "scoring", "no_skill_score"),
    [
        (LogisticRegression(), "accuracy", 0.5),
        (LogisticRegression(), "roc_auc", 0.5),
        (LogisticRegression(), "neg_log_loss", -np.log(2)),
        (KernelRidge(kernel="rbf"), "neg_mean_squared_error", -0.25),
    ],
)
@pytest.mark.slow
def test_on_pure_noise_its_score_is_no_better_than_chance(
    estimator, scoring, no_skill_score
):
    y, scores = np.arange(48) % 2, []
    for seed in range(12):
        X = np.random.default_rng(seed).standard_normal((48, 39))
        scores.append(
            GuidedSearchCV(estimator, scoring=scoring, random_state=seed)
            .fit(X, y)
            .best_score_
        )
    overfitted = (
        ParsimonySearchCV(estimator, scoring=scoring, max_iter=40, random_state=0)
        .fit(X, y)
        .best_score_
    )
    assert (
        np.mean(scores)
        < no_skill_score + 3 * np.std(scores) / np.sqrt(len(scores))
        < overfitted
    )


@pytest.mark.usefixtures("optimized_compilation")
@pytest.mark.slow
def test_with_enough_rows_a_swarm_refines_it_and_the_score_holds():
    random = np.random.default_rng(0)
    X = random.standard_normal((3320, 12))
    y = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + 0.3 * random.standard_normal(3320)
    search = GuidedSearchCV(
        KernelRidge(kernel="rbf"), scoring="neg_mean_absolute_error", random_state=0
    ).fit(X[:320], y[:320])
    assert search.history_["stage"].unique().tolist() == ["prune", "swarm"]
    assert search.get_support(indices=True).tolist() == [0, 1, 2]
    assert search.score(X[320:], y[320:]) == pytest.approx(search.best_score_, rel=0.12)


def test_any_row_of_the_front_can_be_chosen(table, make):
    search = make(Ridge()).fit(*table)
    before, row = (
        search.predict(table[0]),
        search.front_[~search.front_["chosen"]].iloc[0],
    )
    other = search.choose(row["n_features"], *table)
    assert (tuple(other.get_feature_names_out()), other.best_score_) == (
        row["features"],
        row["score"],
    )
    assert other.best_estimator_[-1].n_features_in_ == row["n_features"]
    assert (search.predict(table[0]) == before).all()
    with pytest.raises(ValueError, match="no row"):
        search.choose(99, *table)


@pytest.mark.parametrize("noise", [0, 0.01])
@pytest.mark.parametrize(
    "estimator", [Ridge(), KernelRidge(kernel="rbf"), KNeighborsRegressor()], ids=str
)
def test_it_keeps_one_of_any_set_of_duplicates(table, estimator, noise):
    X, _ = table
    y = 3 * X["a"] + 1.5 * X["b"] + 0.3 * X["f"]
    X = X.assign(c=X["a"] + noise * X["c"], f=-2 * X["a"] + noise * X["d"])
    names = GuidedSearchCV(estimator, random_state=0).fit(X, y).get_feature_names_out()
    assert len(names) == 2
    assert "b" in names


def test_a_model_that_cannot_rank_is_an_error_not_a_ranking_by_position(table):
    with pytest.raises(ValueError, match="n_neighbors"):
        GuidedSearchCV(KNeighborsRegressor(), {"n_neighbors": [500]}).fit(*table)
