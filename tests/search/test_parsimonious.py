import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.gaussian_process.kernels import Matern
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import TimeSeriesSplit, cross_val_predict
from sklearn.utils.estimator_checks import check_estimator

from hybjax import ParsimoniousClassifier, ParsimoniousRegressor
from hybjax.families.kernel import batch, refit, ridge
from hybjax.families.kernel import family as kernel_family
from hybjax.families.presets import PRESETS, Preset
from hybjax.families.trees import boosting, library
from hybjax.search.guided import sampling
from hybjax.search.guided import search as guided

pytestmark = pytest.mark.grid

N = 300  # training rows: the fewest that get three folds
FAMILIES = ["linear", "kernel", "trees"]
RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.standard_normal((2300, 6)), columns=list("abcdef"))
NOISE = 0.2 * RANDOM.standard_normal(2300)
SIGNALS = {
    "linear": 2 * X["a"] - X["b"],
    "kernel": np.sin(2 * X["a"]) + X["a"] * X["b"] / 2,
    "trees": 3.0 * (X["a"] > 0.3) + 2.0 * (np.floor(X["b"]) % 2),
}
Y = {family: (signal + NOISE).to_numpy() for family, signal in SIGNALS.items()}


def fit_regressor(X, y, sample_weight=None, **options):
    model = ParsimoniousRegressor(random_state=0, **options)
    return model.fit(X[:N], y[:N], sample_weight=sample_weight)


def compute_error(model, X, y):
    return root_mean_squared_error(y[N:], model.predict(X[N:]))


def get_kept_columns(model):
    return model.get_feature_names_out().tolist()


@pytest.fixture(scope="module")
def fitted():
    return {family: fit_regressor(X, y) for family, y in Y.items()}


@pytest.mark.parametrize("family", FAMILIES)
def test_it_finds_the_family_and_the_columns_and_its_score_holds(fitted, family):
    model = fitted[family]
    assert (model.family_, get_kept_columns(model)) == (family, ["a", "b"])
    assert compute_error(model, X, Y[family]) == pytest.approx(
        -model.best_score_, rel=0.25
    )
    row = model.front_[model.front_["chosen"]].iloc[0]
    assert (row["family"], row["score"]) == (family, model.best_score_)


def test_each_row_of_the_front_is_the_best_family_of_its_size(fitted):
    model = fitted["kernel"]
    tried = pd.DataFrame(model.cv_results_).groupby("n_features")["mean_test_score"]
    front = model.front_.set_index("n_features")
    assert front.index.tolist() == [1, 2, 3, 4, 5, 6]
    order = np.argsort(tried.max().to_numpy())
    assert (np.diff(front["score"].to_numpy()[order]) >= 0).all()


@pytest.mark.parametrize("family", FAMILIES)
def test_a_row_is_refitted_from_its_json_alone(fitted, family):
    model = fitted[family]
    front = json.loads(json.dumps(model.front_.to_dict("records")))
    again = ParsimoniousRegressor(random_state=0)
    again.restore(front, model.front_["chosen"].argmax(), X[:N], Y[family][:N])
    assert again.predict(X) == pytest.approx(model.predict(X))


DIAGONAL = (np.sin(1.5 * (X["a"] + X["b"] - X["c"])) + NOISE / 2).to_numpy()


@pytest.fixture(scope="module")
def mixed():
    return fit_regressor(X, DIAGONAL)


def test_a_target_that_varies_along_a_diagonal_gets_a_kernel_with_a_learned_metric(
    mixed,
):
    assert (mixed.family_, get_kept_columns(mixed)) == ("kernel", ["a", "b", "c"])
    front = json.loads(json.dumps(mixed.front_.to_dict("records")))
    chosen = mixed.front_["chosen"].argmax()

    def restored_error():
        again = ParsimoniousRegressor().restore(front, chosen, X[:N], DIAGONAL[:N])
        return compute_error(again, X, DIAGONAL)

    assert restored_error() == pytest.approx(compute_error(mixed, X, DIAGONAL))
    assert restored_error() == pytest.approx(-mixed.best_score_, rel=0.25)
    front[chosen]["params"]["mixing_steps"] = 0
    assert restored_error() > 1.3 * compute_error(mixed, X, DIAGONAL)


def test_each_column_of_a_mixture_is_explained_as_needed(mixed):
    table = mixed.explain(X[:N], DIAGONAL[:N])
    without_one = DIAGONAL.std() + mixed.best_score_  # next to nothing is left to learn
    increases = table["loss_increase"].dropna().to_numpy()
    assert increases == pytest.approx(np.full(3, without_one), rel=0.35)


@pytest.mark.parametrize(("factor", "offset"), [(1, 1e9), (1e-12, 0), (1e30, 0)])
def test_trees_learn_the_same_of_a_target_in_any_units(factor, offset):
    y = factor * Y["trees"] + offset
    model, plain = (fit_regressor(X, own, families="trees") for own in (y, Y["trees"]))
    assert get_kept_columns(model) == ["a", "b"]
    assert compute_error(model, X, y) / factor == pytest.approx(
        compute_error(plain, X, Y["trees"]), rel=0.05
    )
    assert model.best_score_ / factor == pytest.approx(plain.best_score_, rel=0.05)


def test_trees_multiply_where_a_positive_targets_effects_do():
    steps = (X.iloc[:, :5] > 0).sum(axis=1).to_numpy()
    y = 1e5 * 2.0**steps * np.exp(NOISE / 10)
    model, shifted = (fit_regressor(X, own, families="trees") for own in (y, y - 2e5))
    assert model.best_estimator_[-1].objective == "tweedie"
    assert compute_error(model, X, y) < 0.7 * compute_error(shifted, X, y - 2e5)


def test_a_fold_with_no_positive_target_is_supported():
    y = np.maximum(Y["trees"], 0) * (np.arange(2300) >= N / 2)
    model = fit_regressor(X, y, families="trees", cv=TimeSeriesSplit(3))
    assert compute_error(model, X, y) < y[N:].std() + y[N:].mean() / 2


def messy_classes(n_classes):
    """Text and a skewed column with NaN, which are predictive, and a date."""
    table = pd.DataFrame(
        {
            "town": np.array(["York", "Hull", "Bath"])[
                np.digitize(X["a"], [-0.5, 0.5])
            ],
            "income": np.exp(2 * X["b"]).mask(X["c"] > 2),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(X["d"], "D"),
        }
    )
    level = np.where(table["town"] == "Hull", 2, -1) + 1.5 * X["b"] + 3 * NOISE
    return table, pd.qcut(level, n_classes, labels=list("xyz"[:n_classes])).to_numpy(
        str
    )


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("family", ["kernel", "trees"])
def test_probabilities_are_calibrated_on_a_messy_table(family, n_classes):
    table, y = messy_classes(n_classes)
    model = ParsimoniousClassifier(families=family, random_state=0).fit(
        table[:N], y[:N]
    )
    probabilities = model.predict_proba(table[N:])
    assert get_kept_columns(model) == ["town", "income"]
    assert log_loss(y[N:], probabilities) == pytest.approx(-model.best_score_, rel=0.25)
    accuracy = model.score(table[N:], y[N:])
    assert accuracy > 0.75
    assert probabilities.max(1).mean() == pytest.approx(accuracy, abs=0.05)


def test_score_follows_the_scoring():
    model = fit_regressor(
        X, Y["linear"], families="linear", scoring="neg_mean_squared_error"
    )
    assert model.score(X[N:], Y["linear"][N:]) == pytest.approx(-0.04, rel=0.1)


def test_saved_models_load_without_hybjax_or_jax(fitted, mixed, tmp_path):
    table, y = messy_classes(3)
    classifier = ParsimoniousClassifier(families="kernel").fit(table[:N], y[:N])
    cases = [(model, X[:9]) for model in [*fitted.values(), mixed]]
    cases.append((classifier, table[:9]))
    saved = [
        (model.best_estimator_, rows, model.predict(rows)) for model, rows in cases
    ]
    (tmp_path / "models").write_bytes(pickle.dumps(saved))
    script = """import pickle, sys
sys.modules["hybjax"] = sys.modules["jax"] = None
for model, rows, expected in pickle.load(open("models", "rb")):
    assert (model.predict(rows) == expected).all()"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("value", [999, 1e9])
def test_an_outlier_in_a_feature_is_named_and_has_bounded_influence(
    fitted, family, value
):
    table, y = X.copy(), Y[family]
    table.loc[5, "a"] = value
    with pytest.warns(UserWarning, match="column 'a' has .* in row 5"):
        model = fit_regressor(table, y, families=family)
    assert {"a", "b"} <= set(get_kept_columns(model))
    assert compute_error(model, X, y) < 1.25 * compute_error(fitted[family], X, y)
    refitted = fitted[family].choose(X=table[:N], y=y[:N])
    assert compute_error(refitted, X, y) < 1.25 * compute_error(fitted[family], X, y)


@pytest.mark.parametrize("family", FAMILIES)
def test_weights_count_by_their_ratios(family):
    y = Y[family] + 5 * (np.arange(2300) % 3 == 0) * (np.arange(2300) < N)
    weight = np.where(np.arange(N) % 3 == 0, 1e-4, 1)
    tiny, plain = (fit_regressor(X, y, s * weight, families=family) for s in (1e-9, 1))
    assert abs(np.mean(plain.predict(X[N:]) - y[N:])) < 0.15
    assert compute_error(tiny, X, y) == pytest.approx(
        compute_error(plain, X, y), rel=0.05
    )


@pytest.mark.parametrize("family", ["kernel", "trees"])
def test_constraints_hold_in_every_row(family):
    table = X.assign(f=X["a"] + NOISE / 10)  # a cheap stand-in
    limits = {"feature_costs": {"a": 50}, "max_cost": 52, "force_features": ["e"]}
    model = fit_regressor(table, Y[family], families=family, min_features=2, **limits)
    assert get_kept_columns(model) == ["b", "e", "f"]
    assert model.front_["cost"].max() <= 52
    assert model.front_["n_features"].min() == 2


def test_a_checkpoint_is_resumed_with_no_fit(fitted, tmp_path, monkeypatch):
    options = {"checkpoint": tmp_path / "run.npz"}
    stopped = fit_regressor(
        X, Y["kernel"], callbacks=lambda row: row["iteration"] == 1, **options
    )
    assert (stopped.stop_reason_, stopped.front_["n_features"].min()) == ("callback", 5)
    fit_regressor(X, Y["kernel"], **options)
    monkeypatch.delattr(batch.KernelBatch, "step")
    monkeypatch.delattr(boosting.Booster, "add_rounds")
    pd.testing.assert_frame_equal(
        fit_regressor(X, Y["kernel"], **options).front_, fitted["kernel"].front_
    )


def test_with_no_time_it_still_gives_a_model_within_the_limit():
    model = fit_regressor(X, Y["kernel"], time_limit=0, max_features=3)
    assert model.stop_reason_ == "time_limit"
    assert {"a", "b"} <= set(get_kept_columns(model))
    assert len(get_kept_columns(model)) <= 3


def test_the_result_does_not_depend_on_the_number_of_threads(fitted):
    alone = fit_regressor(X, Y["trees"], n_jobs=1)
    pd.testing.assert_frame_equal(alone.front_, fitted["trees"].front_)


def test_a_tall_table_is_searched_on_a_sample_and_fitted_on_landmarks(monkeypatch):
    monkeypatch.setattr(sampling, "MAX_ROWS", 1500)
    monkeypatch.setitem(PRESETS, "default", Preset(held_out_rows=500))
    monkeypatch.setattr(batch, "MAX_SAMPLE", 256)
    monkeypatch.setattr(kernel_family, "LOW_FIDELITY_LANDMARKS", 100)
    monkeypatch.setattr(refit, "EVALUATION_LANDMARKS", 100)
    monkeypatch.setattr(refit, "FINAL_LANDMARKS", 200)
    model = ParsimoniousRegressor(random_state=0).fit(X[:2000], Y["kernel"][:2000])
    assert (model.family_, get_kept_columns(model)) == ("kernel", ["a", "b"])
    assert "split2_test_score" not in model.cv_results_
    assert len(model.best_estimator_["kernel"].components_) == 200
    assert root_mean_squared_error(Y["kernel"][2000:], model.predict(X[2000:])) < 0.25


def test_several_targets_share_one_subset():
    y = np.column_stack([Y["kernel"], X["c"] ** 2 + NOISE])
    with pytest.warns(UserWarning, match="LightGBM takes one target"):
        model = fit_regressor(X, y)
    assert get_kept_columns(model) == ["a", "b", "c"]
    assert compute_error(model, X, y) < 0.4


def test_a_sparse_table_gives_a_model_of_sparse_or_dense_rows():
    values = X.to_numpy() * (X.abs() > 0.3).to_numpy()
    model = fit_regressor(
        sparse.csr_array(values), Y["kernel"], families=["kernel", "trees"]
    )
    assert get_kept_columns(model) == ["x0", "x1"]
    assert model.predict(sparse.csr_array(values)) == pytest.approx(
        model.predict(values)
    )


def test_without_openmp_the_trees_are_left_out(monkeypatch):
    monkeypatch.setitem(sys.modules, "lightgbm", None)
    with pytest.warns(UserWarning, match="libgomp1"):
        assert fit_regressor(X, Y["trees"]).family_ == "kernel"
    with pytest.raises(ValueError, match="libgomp1"):
        fit_regressor(X, Y["trees"], families="trees")
    assert not library.is_lightgbm(object())


@pytest.mark.parametrize("families", ["forest", [], ["linear", "forest"], 3])
def test_an_unknown_family_is_rejected(families):
    with pytest.raises(ValueError, match="families must be some of"):
        fit_regressor(X, Y["linear"], families=families)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", [ParsimoniousClassifier, ParsimoniousRegressor])
def test_check_estimator(kind):
    reason = "Repeating a row changes the folds, and weighting it does not."
    impossible = {
        f"check_sample_weight_equivalence_on_{layout}_data": reason
        for layout in ("dense", "sparse")
    }
    # The linear family is checked as the guided search of ridge and logistic.
    model = kind(cv=2, n_jobs=1, families=("kernel", "trees"))
    results = check_estimator(model, expected_failed_checks=impossible, on_fail=None)
    failed = [result for result in results if result["status"] == "failed"]
    assert not {result["check_name"]: result["exception"] for result in failed}


def test_on_pure_noise_it_claims_no_skill():
    """Neither the choice of family nor the credit for more rows may suggest any."""
    claimed = []
    for seed in range(6):
        y = np.random.default_rng(100 + seed).standard_normal(N)
        claimed.append(-fit_regressor(X, y).best_score_ / y.std())
    assert np.mean(claimed) > 0.995


def test_the_credit_for_more_rows_is_that_of_least_squares(monkeypatch):
    """With p columns and n rows, the excess squared error is p / (n - p - 1)."""
    tables = np.random.default_rng(0).standard_normal((6, N, 31))
    options = {"families": "linear", "scoring": "neg_mean_squared_error"}

    def scores():
        return [
            fit_regressor(t[:, 1:], t.sum(1), **options).best_score_ for t in tables
        ]

    credited = scores()
    monkeypatch.setattr(guided, "estimate_gain_from_all_rows", lambda *_: 0)
    expected = (1 + 30 / (N - 31)) / (1 + 30 / (2 / 3 * N - 31))
    assert np.mean(credited) / np.mean(scores()) == pytest.approx(expected, abs=0.02)


STEEP_AND_WAVY = (3 * X["a"] + 2 * np.sin(2 * X["b"]) + NOISE).to_numpy()


def test_a_family_that_was_behind_is_evaluated_when_the_best_loss_rises():
    front = fit_regressor(X, STEEP_AND_WAVY).front_
    assert list(front["features"][0]) == ["a"]


def test_under_a_limit_the_kernel_keeps_the_strong_column_over_the_high_frequency_one():
    model = fit_regressor(X, STEEP_AND_WAVY, families="kernel", max_features=1)
    assert get_kept_columns(model) == ["a"]


def test_leave_one_out_error_is_that_of_refits():
    points, y = X.to_numpy()[:20], Y["kernel"][:20, None]
    y, gram = y - y.mean(), Matern(np.sqrt(3), nu=1.5)(points)
    model = KernelRidge(alpha=0.1, kernel="precomputed")
    expected = np.mean((cross_val_predict(model, gram, y, cv=20) - y) ** 2)
    found = ridge.compute_leave_one_out_error(points, y, np.ones(20), 0.1)
    assert found == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore")
def test_a_scorer_that_rejects_some_models_leaves_the_others():
    counts, scoring = 0.5 + 20.0 * (X["a"] > 1), "neg_mean_poisson_deviance"
    model = fit_regressor(X, counts, scoring=scoring)
    assert (model.family_, get_kept_columns(model)) == ("trees", ["a"])
    with pytest.raises(ValueError, match="could be scored"):
        fit_regressor(X, -counts, scoring=scoring, families="kernel")


@pytest.mark.parametrize("family", FAMILIES)
def test_a_path_finds_a_feasible_subset_between_a_minimum_and_a_maximum(family):
    """The two best columns cost too much together, once a third is added."""
    limits = {"feature_costs": {"a": 5, "b": 5}, "max_cost": 7, "min_features": 3}
    model = fit_regressor(X, Y["linear"], families=family, **limits)
    assert (len(get_kept_columns(model)), get_kept_columns(model)[0]) == (3, "a")
    assert model.front_["cost"].max() <= 7


def test_a_path_finds_the_one_size_that_groups_allow():
    limits = {"feature_groups": [["a", "c"], ["b", "d"]], "max_features": 3}
    model = fit_regressor(X, Y["linear"], families="linear", min_features=3, **limits)
    assert (len(get_kept_columns(model)), get_kept_columns(model)[:2]) == (
        3,
        ["a", "c"],
    )


def test_backend_says_what_scored_the_candidates(fitted):
    model = fitted["linear"]
    assert model.backend_ == "mixed"
    assert "LightGBM" in model.backend_reason_
    assert "runs in NumPy" in model.backend_reason_
    backends = [
        fit_regressor(X, Y["linear"], families=name).backend_ for name in FAMILIES
    ]
    assert backends == ["jax", "mixed", "sklearn"]
