import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier, LGBMRegressor
from sklearn.model_selection import KFold, cross_val_score

from hybjax import GuidedSearchCV
from hybjax.families.presets import Preset
from hybjax.families.trees import space
from hybjax.families.trees.boosting import (
    Booster,
    BoostingData,
    can_boost,
    make_training_settings,
    train_boosters,
)
from hybjax.search.guided.sampling import make_enough_splits
from hybjax.targets import Classification, Regression, make_target


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_a_booster_is_lightgbms_estimator(table, n_classes):
    X, y = table[0].to_numpy(), table[1]
    model = LGBMRegressor(n_estimators=12, verbose=-1, n_jobs=1)
    if n_classes:
        y = pd.qcut(y, n_classes, labels=False)
        model = LGBMClassifier(**model.get_params())
    weight = np.linspace(0.5, 2, 96)
    rows = BoostingData(X, y, weight)
    booster = Booster(make_training_settings(model, make_target(model, y)), rows, rows)
    booster.add_rounds(12)
    model.fit(X, y, sample_weight=weight)
    expected = model.predict_proba(X) if n_classes else model.predict(X)
    assert booster.evaluate().prediction == pytest.approx(expected)


@pytest.mark.parametrize(
    "random_state", [1, np.random.RandomState(1), np.random.default_rng(1)]
)
def test_a_booster_goes_on_after_an_empty_tree_with_any_seed(table, random_state):
    X, y = table[0].to_numpy(), table[1]
    settings = {"colsample_bytree": 0.2, "reg_alpha": 50, "random_state": random_state}
    model = LGBMRegressor(n_estimators=40, verbose=-1, n_jobs=1, **settings)
    rows = BoostingData(X, y, None)
    booster = Booster(make_training_settings(model, Regression()), rows, rows)
    booster.add_rounds(40)
    assert 5 < model.fit(X, y).booster_.num_trees() < 40
    assert booster.evaluate().prediction == pytest.approx(model.predict(X))


def test_folds_stop_together_near_their_least_mean_loss():
    random = np.random.default_rng(0)
    X = random.standard_normal((300, 4))
    y = X[:, 0] + random.standard_normal(300)
    settings = make_training_settings(LGBMRegressor(), Regression())

    def boosters():
        return [
            Booster(
                settings,
                BoostingData(X[train], y[train], None),
                BoostingData(X[test], y[test], None),
            )
            for train, test in KFold(3).split(X)
        ]

    curve, stepwise = [], boosters()
    for _ in range(100):
        for booster in stepwise:
            booster.add_rounds(1)
        curve.append(np.mean([booster.evaluate().loss for booster in stepwise]))
    rounds, predictions = train_boosters(boosters(), 1000, map)
    errors = np.concatenate(predictions) - y
    assert np.mean(errors**2) == pytest.approx(curve[rounds - 1])
    assert curve[rounds - 1] < 1.01 * min(curve) < 0.95 * curve[-1]


def test_folds_that_have_no_errors_stop_before_probabilities_saturate():
    """Laplace's rule of succession leaves a doubt of about one row in all of them."""
    y = np.arange(200) % 2
    half = BoostingData(y[:100, None].astype(float), y[:100], None)
    settings = make_training_settings(LGBMClassifier(), Classification(np.arange(2)))
    _, (probabilities,) = train_boosters([Booster(settings, half, half)], 1000, map)
    assert 1 / 400 < probabilities.min() < 1 / 100


def test_the_guided_search_tunes_lightgbm_but_keeps_what_the_user_set(table):
    X, y = table
    signs = [-1, 0, 0, 0, 0, 0]  # against the truth, so that it shows
    estimator = LGBMRegressor(monotone_constraints=signs[::-1], num_leaves=5)
    search = GuidedSearchCV(estimator, random_state=0).fit(X.iloc[:, ::-1], y)
    model = search.best_estimator_[-1]
    assert type(model) is LGBMRegressor
    assert model.num_leaves == 5
    assert {"b", "c"} <= set(search.get_feature_names_out())
    assert (
        search.predict(X.assign(a=2).iloc[:, ::-1])
        <= search.predict(X.assign(a=-2).iloc[:, ::-1])
    ).all()
    assert "n_estimators" in search.best_params_


def test_text_goes_in_as_categories_and_a_missing_value_is_informative():
    random = np.random.default_rng(0)
    town, is_gap = random.integers(12, size=400), random.random(400) < 0.3
    X = pd.DataFrame(
        {
            "street": random.integers(90, size=400).astype(str).astype(object) + "a",
            "town": [f"t{number}" for number in town],
            "age": np.where(is_gap, np.nan, random.random(400)),
            "noise": random.random(400),
        }
    )
    y = 2.0 * (town % 2) + 2 * is_gap + 0.2 * random.standard_normal(400)
    search = GuidedSearchCV(LGBMRegressor(), random_state=0).fit(X, y)
    assert search.get_feature_names_out().tolist() == ["town", "age"]
    scoring = "neg_root_mean_squared_error"
    refitted = cross_val_score(search.best_estimator_, X, y, scoring=scoring).mean()
    assert search.best_score_ == pytest.approx(refitted, rel=0.1)
    assert refitted > -0.25


def test_with_unused_rows_a_district_is_dropped_before_the_coordinates(
    monkeypatch, capfd
):
    """Its gain is the greatest, yet a refit without it loses nothing."""
    monkeypatch.setattr(space, "FEW_ROWS", 1000)
    monkeypatch.setattr(
        "hybjax.search.guided.search.make_enough_splits",
        lambda problem, _: make_enough_splits(problem, Preset(held_out_rows=1000)),
    )
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.random((3000, 3)), columns=["north", "east", "size"])
    X["district"] = (X["north"] > 0.5).map({True: "N", False: "S"})
    X["district"] += (X["east"] > 0.5).map({True: "E", False: "W"})
    y = 4 * (X["district"] == "NE") + 3 * X["north"] + 3 * X["east"] + X["size"]
    y += 0.1 * random.standard_normal(3000)
    front = GuidedSearchCV(LGBMRegressor(), random_state=0).fit(X, y).front_
    assert front.set_index("n_features")["features"][2] == ("north", "east")
    assert not capfd.readouterr().out


@pytest.mark.parametrize(
    ("estimator", "expected"),
    [
        (LGBMRegressor(objective="quantile", alpha=0.9, verbose=-1), True),
        (LGBMRegressor(num_iterations=20), False),
        (LGBMRegressor(linear_tree=True), False),
        (LGBMRegressor(boosting="dart"), False),
        (LGBMClassifier(objective="binary"), True),
        (LGBMClassifier(objective="cross_entropy"), False),
    ],
)
def test_only_known_settings_are_boosted_in_step(estimator, expected):
    classes = np.arange(2) if isinstance(estimator, LGBMClassifier) else None
    assert can_boost(estimator, make_target(estimator, np.asarray(classes))) is expected
