from collections import OrderedDict

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.gaussian_process.kernels import Matern
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge

from hybjax.evaluation.executors import choose_executor, programs
from hybjax.families.kernel import batch, learning, metric_learning, ridge
from hybjax.families.kernel.features import KernelFeatures
from hybjax.families.kernel.folds import predict_test_rows
from hybjax.families.kernel.table import KernelArrays, KernelTable, KernelTask
from hybjax.models.sweep import invert
from hybjax.targets.calibration import fit_calibration

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((96, 6))
Y = (np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + 0.1 * RANDOM.standard_normal(96))[
    :, None
]
WEIGHT = RANDOM.uniform(0.5, 1.5, 96)
WEIGHT /= WEIGHT.mean()
ARD_WEIGHTS = np.array([1.0, 0.5, 0.3, 0.2, 0.0, 0.1])
TRAIN, TEST = np.arange(76), np.arange(76, 96)


def make_matern(ard_weights):
    return Matern(np.sqrt(3 / np.maximum(ard_weights, 1e-300)), nu=1.5)


def make_table(values=X, targets=Y, n_jobs=None, max_landmarks=100):
    weight = np.resize(WEIGHT, len(values))
    arrays = KernelArrays(values.T, targets, weight / weight.mean())
    return KernelTable(choose_executor(n_jobs), arrays, 1, max_landmarks)


def make_task(ard_weights, alpha, train=TRAIN, **fields):
    features = np.arange(len(ard_weights))
    return KernelTask(features, np.sqrt(ard_weights), alpha, train, **fields)


def learn_metric(points, targets, alpha, step_count):
    task = make_task(np.ones(points.shape[1]), alpha, np.arange(len(points)))
    table = make_table(points, targets)
    return metric_learning.learn_metrics(table, [task], range(step_count))[0].metric


def run_steps(n_steps=1, source=range(6), values=X, targets=Y, splits=((TRAIN, TEST),)):
    none = np.zeros(6, bool)
    features = KernelFeatures(values, np.array(source), none, none, [])
    kernel_batch = batch.KernelBatch(make_table(values, targets), features, splits, 0)
    return kernel_batch.step(np.tile(ARD_WEIGHTS, (2, 1)), np.full(2, 0.1), 0, n_steps)


def predict_reference(ard_weights, alpha):
    mean = np.average(Y[TRAIN], weights=WEIGHT[TRAIN], axis=0)
    model = KernelRidge(alpha=alpha, kernel=make_matern(ard_weights))
    return mean + model.fit(X[TRAIN], Y[TRAIN] - mean, WEIGHT[TRAIN]).predict(X[TEST])


def compute_evidence_terms(ard_weights, alpha, values=X):
    """The fit and the complexity, whose sum is -2 log likelihood at the best scale."""
    y = Y[TRAIN, 0] - np.average(Y[TRAIN, 0], weights=WEIGHT[TRAIN])
    covariance = make_matern(ard_weights)(values[TRAIN]) + np.diag(
        alpha / WEIGHT[TRAIN]
    )
    fit = len(y) * np.log(y @ np.linalg.solve(covariance, y))
    return np.array([fit, np.linalg.slogdet(covariance)[1]])


@settings(max_examples=8)
@given(seed=st.integers(0, 1000), decades=st.integers(0, 6))
def test_the_sweep_inverts_as_numpy_does(seed, decades):
    rotation = np.linalg.qr(np.random.default_rng(seed).standard_normal((100, 100)))[0]
    matrix = rotation * np.logspace(-decades, 0, 100) @ rotation.T
    with jax.enable_x64():
        inverse = np.asarray(programs.call(invert, matrix))
    assert np.abs(inverse - np.linalg.inv(matrix)).max() < 1e-8 * 10**decades


def test_a_steps_prediction_is_kernel_ridges(schedule):
    assert run_steps().prediction[0, :20] == pytest.approx(
        predict_reference(ARD_WEIGHTS, 0.1)
    )


def test_a_step_follows_the_gradient_of_the_marginal_likelihood(schedule):
    """MacKay's ratio is that of the two terms' slopes, here by finite differences."""
    base, active = compute_evidence_terms(ARD_WEIGHTS, 0.1), np.flatnonzero(ARD_WEIGHTS)
    moved = [
        compute_evidence_terms(ARD_WEIGHTS * (1 + 1e-6 * row), 0.1)
        for row in np.eye(6)[active]
    ]
    fit, complexity = (np.array(moved) - base).T
    ratios = (-fit / complexity).clip(1 / 3, 3)
    common = np.clip(-fit.sum() / complexity.sum(), 1 / 2, 2)
    expected = ARD_WEIGHTS[active] * common * (ratios / common) ** (76 / (16 * 5))
    result = run_steps()
    assert result.next_ard_weights[0, active] == pytest.approx(expected, rel=0.01)
    assert result.next_ard_weights[0, 4] == 0


def test_the_penalty_takes_a_step_of_fisher_scoring(schedule, monkeypatch):
    monkeypatch.setattr(learning, "MAX_RATIO", 100)
    monkeypatch.setattr(programs, "_slots", OrderedDict())
    monkeypatch.setenv("HYBJAX_CACHE_DIR", "off")
    before, after = (
        compute_evidence_terms(ARD_WEIGHTS, alpha).sum() for alpha in (0.1, 0.1000001)
    )
    root = np.sqrt(WEIGHT[TRAIN])
    kernel = make_matern(ARD_WEIGHTS)(X[TRAIN]) * np.outer(root, root)
    information = len(TRAIN) * np.var(0.1 / (np.linalg.eigvalsh(kernel) + 0.1)) / 2
    step = (before - after) / 2e-6 / (information + learning.PRIOR_INFORMATION)
    assert run_steps().next_alpha[0] == pytest.approx(0.1 * np.exp(step), 1e-4)


def test_steps_raise_the_likelihood_and_find_the_columns_that_interact():
    result = run_steps(n_steps=4)
    after = compute_evidence_terms(
        result.next_ard_weights[0], result.next_alpha[0]
    ).sum()
    assert after < compute_evidence_terms(ARD_WEIGHTS, 0.1).sum() - 30
    assert (
        result.importance[:, :3].min(1) > 10 * result.importance[:, 3:].max(1)
    ).all()


@given(seed=st.integers(0, 1000))
def test_data_fit_and_trace_terms_are_the_likelihood_gradient_in_any_direction(seed):
    direction = np.random.default_rng(seed).standard_normal((6, 6))
    direction += direction.T
    moved = X @ (np.eye(6) + 1e-7 * direction)
    ones = np.ones(6)
    slopes = (
        compute_evidence_terms(ones, 0.1, moved) - compute_evidence_terms(ones, 0.1)
    ) / 1e-7
    data_fit, trace, _ = metric_learning.compute_gradient_terms(
        KernelArrays(X.T, Y, WEIGHT), make_task(ones, 0.1, metric=np.eye(6))
    )
    actual = -4 * (data_fit * direction).sum(), 4 * (trace * direction).sum()
    assert actual == pytest.approx(slopes, abs=1e-2)


def test_metric_learning_finds_the_relevant_direction(schedule):
    direction = np.array([1, -1, 1, 0, 0, 0]) / np.sqrt(3)
    matrix = learn_metric(X / 2, np.sin(X @ direction)[:, None], 0.01, 4)
    vectors, lengths, _ = np.linalg.svd(matrix)
    assert abs(vectors[:, 0] @ direction) > 0.99
    assert lengths[0] > 5 * lengths[1]
    assert (X @ matrix).var(0).sum() == pytest.approx(X.var(0).sum())


@pytest.mark.parametrize(("points", "y"), [(0 * X, Y), (X, 0 * Y), (X[:, [0, 0]], Y)])
def test_metric_learning_handles_constants_and_duplicates(points, y, schedule):
    assert np.isfinite(learn_metric(points, y, 1e-6, 2)).all()


def test_a_split_never_sees_its_test_rows_targets():
    corrupted = Y.copy()
    corrupted[TEST] = 100
    assert (
        run_steps(4, targets=corrupted).next_ard_weights[0]
        == run_steps(4).next_ard_weights[0]
    ).all()


def test_columns_of_one_source_move_together():
    growth = (
        run_steps(source=[0, 1, 1, 1, 2, 3]).next_ard_weights[0, 1:4] / ARD_WEIGHTS[1:4]
    )
    assert growth == pytest.approx(growth[0])


def test_float32_on_a_large_fold_stays_near_the_exact_fit():
    values = np.random.default_rng(1).standard_normal((700, 6))
    targets, split = np.sin(values[:, :1]), (np.arange(570), np.arange(570, 700))
    result = run_steps(4, values=values, targets=targets, splits=[split])
    task = make_task(result.ard_weights[0], result.alpha[0], split[0], test=split[1])
    expected = predict_test_rows(make_table(values, targets).arrays, task)
    assert result.prediction[0, :130] == pytest.approx(expected, abs=0.01)


def test_the_exact_solution_is_kernel_ridges(schedule):
    task = make_task(ARD_WEIGHTS, 0.1, test=TEST)
    (predicted,) = make_table().map(predict_test_rows, [task])
    assert predicted[:20] == pytest.approx(predict_reference(ARD_WEIGHTS, 0.1))


def test_a_landmark_fit_is_ridge_on_nystroem_features_for_every_output(schedule):
    random = np.random.default_rng(0)
    values = random.standard_normal((4400, 3))
    targets = np.sin(values) + 0.3 * random.standard_normal(values.shape)
    table, metric = make_table(values, targets), random.standard_normal((2, 2))
    tasks = [  # of different sizes, and in several blocks of rows
        make_task(np.ones(3), 0.3, np.arange(row_count), metric=metric)._replace(
            landmarks=np.arange(landmark_count), test=np.arange(row_count, 4400)
        )
        for row_count, landmark_count in [(2200, 40), (300, 25)]
    ]
    points = np.column_stack([values[:, :2] @ metric, values[:, 2]])
    for task, actual in zip(tasks, table.map(predict_test_rows, tasks), strict=True):
        nystroem = Nystroem(make_matern(np.ones(3)), n_components=len(task.landmarks))
        centres = nystroem.fit(points[task.landmarks]).components_
        features = nystroem.kernel(points, centres) @ nystroem.normalization_.T
        weight = table.arrays.weight[task.train]
        mean = np.average(targets[task.train], 0, weight)
        model = Ridge(0.3, fit_intercept=False)
        model.fit(features[task.train], targets[task.train] - mean, weight)
        expected = mean + model.predict(features[task.test])
        assert actual[: len(task.test)] == pytest.approx(expected, abs=1e-6)


def test_landmarks_come_near_the_exact_solution_on_any_number_of_threads():
    random = np.random.default_rng(0)
    points = random.standard_normal((9000, 2))
    targets = np.sin(points[:, :1]) * points[:, 1:]
    noisy, weight = targets + 0.3 * random.standard_normal((9000, 1)), np.ones(9000)
    landmarks = ridge.select_landmarks(9000, 2, 100, 0.0)
    one, two = (
        ridge.fit(points, noisy, weight, 0.3, landmarks, choose_executor(n).each)
        for n in (1, 2)
    )
    assert len(one.centres) == 100
    assert np.median(np.abs(ridge.predict(one, points) - targets)) < 0.03
    assert (one.duals == two.duals).all()


@pytest.mark.parametrize("alpha", [-5.0, np.nan])
def test_a_system_that_is_not_positive_definite_gives_nan(alpha, schedule):
    task = make_task(ARD_WEIGHTS, alpha, test=TEST)
    assert np.isnan(make_table().map(predict_test_rows, [task])).all()


def test_calibration_of_two_classes_is_a_logistic_regression():
    random = np.random.default_rng(0)
    score = random.standard_normal(4000) / 4
    labels = (random.logistic(size=4000) < 6 * score - 1).astype(int)
    prior, scores = np.bincount(labels) / 4000, np.column_stack([-score, score])
    actual = fit_calibration(
        scores, labels, np.ones(4000), prior
    ).predict_probabilities(scores, prior)
    expected = LogisticRegression(C=1e6).fit(score[:, None], labels)
    assert actual == pytest.approx(expected.predict_proba(score[:, None]), abs=0.003)


def test_calibration_recovers_the_sharpness_of_many_classes():
    random, prior = np.random.default_rng(0), np.array([0.5, 0.3, 0.2])
    scores = random.standard_normal((50_000, 3)) / 4
    labels = (5 * scores + np.log(prior) + random.gumbel(size=(50_000, 3))).argmax(1)
    calibration = fit_calibration(scores, labels, np.ones(50_000), prior)
    assert calibration == pytest.approx((5, 1), rel=0.04)


def test_scores_that_separate_the_classes_perfectly_are_not_made_certain():
    labels, prior = np.arange(20) % 2, np.full(2, 0.5)
    scores = np.eye(2)[labels] - prior
    calibration = fit_calibration(scores, labels, np.ones(20), prior)
    assert softmax(calibration.sharpness * scores, 1).max() == pytest.approx(
        11 / 12, abs=0.01
    )


@pytest.mark.parametrize(("rare_count", "expected"), [(60, 60), (500, 128), (3000, 0)])
def test_a_step_oversamples_a_class_that_it_would_miss(rare_count, expected):
    strata = (np.arange(20_000) < rare_count).astype(int)
    parts = batch._find_oversampled(np.arange(20_000), strata, 1024)
    assert sum(count for _, count in parts) == 1024
    assert sum(count for rows, count in parts if strata[rows].all()) == expected
