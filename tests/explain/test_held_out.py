import numpy as np
import pytest
from sklearn import metrics
from sklearn.linear_model import LinearRegression, LogisticRegression

from hybjax.explain import compare, no_skill, quoted_metrics, too_few_rows
from hybjax.explain.held_out import estimate_gain_given_up

MSE = "neg_mean_squared_error"


def make_linear_model(slope):
    return LinearRegression().fit([[0], [1]], [0, slope])


def draw_sample(random, n_rows):
    X = random.standard_normal((n_rows, 1))
    return X, X[:, 0] + random.standard_normal(n_rows)


def test_paired_intervals_cover_the_truth_about_nine_times_in_ten():
    """A slope that is wrong by a half adds a quarter to the squared error."""
    random, models, covered = (
        np.random.default_rng(0),
        {"a": make_linear_model(1), "b": make_linear_model(0.5)},
        [],
    )
    for seed in range(200):
        row = compare(models, *draw_sample(random, 150), MSE, seed=seed).loc["b"]
        paired, unpaired = (
            row["low"] <= 0.25 <= row["high"],
            row["loss_low"] <= 1.25 <= row["loss_high"],
        )
        covered.append([paired, unpaired])
    assert np.mean(covered, axis=0) == pytest.approx(0.9, abs=0.05)


def test_duplicates_in_one_group_do_not_narrow_an_interval():
    X, y = draw_sample(np.random.default_rng(0), 100)
    rows, models = (
        np.repeat(np.arange(100), 9),
        {"a": make_linear_model(1), "b": make_linear_model(0)},
    )
    once = compare(models, X, y, MSE, groups=np.arange(100))
    copied = compare(models, X[rows], y[rows], MSE, groups=rows)
    assert copied.to_numpy() == pytest.approx(once.to_numpy())


def test_a_users_scorer_gives_what_its_name_does():
    X, y = draw_sample(np.random.default_rng(0), 60)
    custom_scorer = metrics.make_scorer(
        metrics.mean_squared_error, greater_is_better=False
    )
    models, weight = (
        {"a": make_linear_model(1), "b": no_skill(y, False)},
        np.arange(60) % 4,
    )
    named, custom = (
        compare(models, X, y, s, sample_weight=weight) for s in (MSE, custom_scorer)
    )
    assert custom.to_numpy() == pytest.approx(named.to_numpy())
    expected = metrics.mean_squared_error(y, X[:, 0], sample_weight=weight)
    assert named["loss"]["a"] == pytest.approx(expected)


def test_on_noise_nothing_beats_no_skill():
    random, n_wins = np.random.default_rng(0), 0
    for _ in range(20):
        X, y = random.standard_normal((300, 3)), random.integers(2, size=300)
        model = LogisticRegression().fit(X[:200], y[:200])
        models = {"selected": model, "no-skill": no_skill(y[:200], True)}
        n_wins += compare(models, X[200:], y[200:], "neg_log_loss")["low"].iloc[1] > 0
    assert n_wins <= 1


def test_quoted_metrics_are_scikit_learns():
    X, y = draw_sample(np.random.default_rng(0), 60)
    labels = np.where(y > 0, "up", "down")
    model = LogisticRegression().fit(X, labels)
    assert quoted_metrics(model, X, labels) == pytest.approx(
        {
            "AUC": metrics.roc_auc_score(labels, model.decision_function(X)),
            "accuracy": model.score(X, labels),
            "log loss": metrics.log_loss(labels, model.predict_proba(X)),
        }
    )
    assert "AUC" not in quoted_metrics(model, X[y > 0], labels[y > 0])
    assert quoted_metrics(make_linear_model(1), X, y)["R²"] == pytest.approx(
        make_linear_model(1).score(X, y)
    )


@pytest.mark.parametrize(("n_rows", "are_few"), [(1, True), (8, True), (2000, False)])
def test_too_few_held_out_rows(n_rows, are_few):
    models = {"selected": make_linear_model(1), "all-features": make_linear_model(1.02)}
    comparison = compare(models, *draw_sample(np.random.default_rng(0), n_rows), MSE)
    concern = too_few_rows(comparison, n_rows)
    assert (concern is not None) == are_few
    assert not are_few or "selected model from the all-features model" in concern.text


def test_the_interval_of_the_gain_given_up_covers_the_truth():
    """Slopes of 0.5 and 0 add 0.25 and 1 to the squared error of the true slope."""
    random, models = (
        np.random.default_rng(0),
        (make_linear_model(0.5), make_linear_model(1), make_linear_model(0)),
    )
    estimates = np.array(
        [
            estimate_gain_given_up(*models, *draw_sample(random, 150), MSE)
            for _ in range(200)
        ]
    )
    fraction, low, high = estimates.T
    assert np.median(fraction) == pytest.approx(0.25, abs=0.02)
    assert np.mean((low <= 0.25) & (high >= 0.25)) == pytest.approx(0.9, abs=0.05)


def test_a_gain_that_is_absent_or_uncertain_has_no_fraction_or_no_interval():
    X, y = draw_sample(np.random.default_rng(0), 100)
    assert (
        estimate_gain_given_up(
            make_linear_model(1), make_linear_model(-1), make_linear_model(0), X, y, MSE
        )
        is None
    )
    slope = np.polyfit(X[:, 0], y, 1)[0]
    models = (
        make_linear_model(slope - 0.05),
        make_linear_model(slope),
        make_linear_model(slope - 0.1),
    )
    fraction, low, high = estimate_gain_given_up(*models, X, y, MSE)
    assert 0 < fraction < 1
    assert np.isnan([low, high]).all()


def test_intervals_of_a_time_series_allow_for_correlated_errors():
    X, y = draw_sample(np.random.default_rng(0), 30)
    rows, models = (
        np.repeat(np.arange(30), 9),
        {"a": make_linear_model(1), "b": make_linear_model(0)},
    )
    expected = compare(models, X, y, MSE)
    repeated = compare(models, X[rows], y[rows], MSE, time_series=True)
    assert repeated.to_numpy() == pytest.approx(expected.to_numpy())


@pytest.mark.parametrize(
    ("scoring", "expected"), [("f1", 1), ("accuracy", 0), ("neg_log_loss", 0)]
)
def test_no_skill_predicts_the_constant_class_that_scores_best(scoring, expected):
    X, y = np.zeros((10, 3)), np.repeat([0, 1], [8, 2])
    model = no_skill(y, True, scoring=scoring)
    assert model.predict(X).tolist() == [expected] * 10
    assert model.predict_proba(X)[0] == pytest.approx([0.8, 0.2])
