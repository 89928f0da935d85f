import numpy as np
import pytest
from sklearn.linear_model import Ridge

from hybjax import ParsimonySearchCV

pytestmark = pytest.mark.grid


def test_constraints_hold_in_every_model(table, make, backend):
    options = {
        "force_features": ["f"],
        "feature_groups": [["a", 4]],
        "max_features": 4,
        "backend": backend,
    }
    search = make(Ridge(), **options).fit(*table)
    assert np.isfinite(search.history_["best_score"][0])
    for features in search.front_["features"]:
        assert "f" in features
        assert ("a" in features) == ("e" in features)
        assert len(features) <= 4
    assert search.get_feature_names_out().tolist() == ["a", "b", "e", "f"]


@pytest.mark.parametrize("method", ["hyb", "pso", "ga"])
def test_every_scored_candidate_meets_them(table, method):
    seen = []

    def scorer(model, X, y):
        seen.append(set(getattr(X, "columns", "f")))
        return model.score(X, y)

    options = {
        "force_features": [-1],
        "feature_groups": [["a", "e"]],
        "max_features": 4,
        "preprocess": False,
    }
    ParsimonySearchCV(
        Ridge(), method=method, scoring=scorer, cv=2, max_iter=4, **options
    ).fit(*table)
    assert len(seen) > 30
    assert all(
        "f" in kept and ("a" in kept) == ("e" in kept) and len(kept) <= 4
        for kept in seen
    )


def test_a_small_max_features_on_many_columns(make_small):
    X = np.random.default_rng(0).standard_normal((60, 500))
    search = make_small(Ridge(), max_features=5).fit(X, X[:, 400])
    assert np.isfinite(search.history_["best_score"][0])
    assert search.front_["n_features"].max() <= 5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"force_features": ["aa"]}, "'aa', which is not a column.*'a'"),
        ({"force_features": [6]}, "the index 6"),
        (
            {
                "force_features": ["a"],
                "feature_groups": [["a", "b"]],
                "max_features": 1,
            },
            "counting their groups",
        ),
        ({"feature_groups": [["a", "b"], ["b", "c"]]}, "'b' in two groups"),
        ({"feature_groups": ["a", "b"]}, "list of non-empty lists"),
        (
            {"feature_groups": [list("abc"), list("def")], "max_features": 2},
            "larger than max_features",
        ),
        ({"max_features": 0}, "max_features"),
        ({"min_features": 7}, "only 6 columns"),
        ({"min_features": 3, "max_features": 2}, "min_features=3 and max_features=2"),
        ({"min_features": 3, "max_cost": 2.5}, "min_features=3 and max_cost=2.5"),
        ({"feature_costs": {"a": -1}}, "'a' the cost -1"),
        ({"feature_costs": {"aa": 1}}, "'aa', which is not a column"),
        ({"max_cost": 0.5}, "the cheapest costs 1"),
        ({"force_features": ["a"], "max_cost": 0.5}, "force_features costs 1"),
    ],
)
def test_conflicting_constraints_raise_with_the_cause(table, options, message):
    with pytest.raises(ValueError, match=message):
        ParsimonySearchCV(Ridge(), **options).fit(*table)


@pytest.fixture
def costed_table(table):
    """``d`` is a cheap near duplicate of the high-cost ``a``."""
    X, y = table
    return X.assign(d=X["a"] + 0.01 * X["d"]), y, {"a": 50, "b": 2, "d": 0.5}


def test_a_cheap_substitute_replaces_a_high_cost_column_within_a_budget(
    costed_table, make
):
    X, y, costs = costed_table
    search = make(Ridge(), feature_costs=costs, max_cost=3.5).fit(X, y)
    assert search.get_feature_names_out().tolist() == ["b", "c", "d"]
    assert search.best_score_ == pytest.approx(-0.3, abs=0.1)
    front = search.front_
    total_costs = [
        sum(costs.get(name, 1) for name in kept) for kept in front["features"]
    ]
    assert front["cost"].tolist() == total_costs == sorted(total_costs)
    assert max(total_costs) <= 3.5


def test_with_no_budget_the_cheaper_of_two_correlated_columns_is_kept(
    costed_table, make
):
    X, y, costs = costed_table
    search = make(Ridge(), feature_costs=costs)
    kept = search.fit(X, y).get_feature_names_out()
    assert "d" in kept
    assert "a" not in kept


def test_choose_takes_the_best_row_within_a_cost(costed_table):
    X, y, costs = costed_table
    search = ParsimonySearchCV(Ridge(), feature_costs=costs, max_cost=4.0, max_iter=8)
    front = search.set_params(random_state=0).fit(X, y).front_
    assert front["score"].is_monotonic_increasing
    for chosen in (search.choose(X=X, y=y, cost=3), search.choose(X, y, cost=3)):
        assert chosen.best_score_ == front["score"][front["cost"] <= 3].max()
    assert search.front_ is front
    with pytest.raises(ValueError, match=r"no row within cost=0\.1"):
        search.choose(X=X, y=y, cost=0.1)


def test_min_features_holds_in_every_model(table, make):
    search = make(Ridge(), min_features=5).fit(*table)
    assert search.cv_results_["n_features"].min() >= 5
    assert search.support_[:3].all()
