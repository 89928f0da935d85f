"""The JAX back end against fully converged scikit-learn, on both executors."""

import itertools

import joblib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import datasets, model_selection
from sklearn.base import clone
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import get_scorer, log_loss

from hybjax import score_candidates
from hybjax.evaluation import engine
from hybjax.evaluation.executors import base
from hybjax.evaluation.jax_fitness import JaxFitness

pytestmark = [
    pytest.mark.grid,
    pytest.mark.filterwarnings("ignore"),
    pytest.mark.usefixtures("schedule", "quick_compilation"),
]

RBF = KernelRidge(kernel="rbf")
LOGISTIC = LogisticRegression(solver="newton-cholesky", tol=1e-12, max_iter=500)
ALPHAS = [{"alpha": alpha} for alpha in (1e-5, 1e-2, 1, 1e5)]
CORNERS = [
    alpha | {"gamma": gamma} for alpha in ALPHAS for gamma in (1e-5, 0.02, 1, 1e3)
]
C_VALUES = [{"C": c} for c in (1e-5, 1e-2, 1, 10, 1e3)]
SETTINGS = {KernelRidge: CORNERS, Ridge: ALPHAS, LogisticRegression: C_VALUES}
FALLBACK = JaxFitness._fallback
REFERENCE_SCORES = {}  # by a hash of the case, for its test on the second executor


def alternate_schedules(names, cases):
    """Parametrize a test by ``cases``, and run each on one executor, in turn.

    This is for cases that compile their own executables, or take long to solve.
    """
    schedules = itertools.cycle(["threads", "vectorised"])
    rows = [(*case, next(schedules)) for case in cases]
    return pytest.mark.parametrize((*names, "schedule"), rows, indirect=["schedule"])


@pytest.fixture(autouse=True)
def remove_fallback(monkeypatch):
    """Remove the fallback, whose results would hide a broken solver."""
    monkeypatch.delattr(JaxFitness, "_fallback")


@pytest.fixture
def specialized_solvers(monkeypatch):
    """Use specialized solvers at once. Return, by solver, which fits succeeded."""
    solved, solve = {}, engine.Engine._solve

    def spy(self, chain, batch, batch_size):
        result = solve(self, chain[:1], batch, batch_size)
        is_solved = ~np.isnan(result.scores).any(1)
        name = getattr(chain[0], "dtype", type(chain[0]).__name__)
        solved.setdefault(name, []).extend(is_solved)
        return result if is_solved.all() else solve(self, chain, batch, batch_size)

    monkeypatch.setattr(engine, "OPERATIONS_PER_SECOND", 0)
    monkeypatch.setattr(base, "has_slow_float64", lambda device: True)
    monkeypatch.setattr(engine.Engine, "_solve", spy)
    return solved


def make_table(n_rows, n_columns, n_classes=0):
    """Return X and y, with a duplicate column, a rare flag and a repeated row."""
    random = np.random.default_rng(n_rows)
    X = random.standard_normal((n_rows, n_columns))
    X[:, -1], X[:, -2] = X[:, 0], random.random(n_rows) < 0.03
    X[1] = X[0]
    signal = X[:, :3] @ random.standard_normal((3, max(n_classes, 1)))
    signal += 0.3 * random.standard_normal((n_rows, 1))
    signal += 0.3 * random.standard_normal(signal.shape) + np.sin(2 * X[:, :1])
    if n_classes:
        return X, signal.argmax(1)
    return X, (signal[:, 0] - signal.mean()) / signal.std()


def assert_matches_sklearn(
    estimator,
    X,
    y,
    params=None,
    cv=5,
    scoring=None,
    weight=None,
    groups=None,
    fraction=0.7,
    scorer=None,
):
    is_classifier = isinstance(estimator, LogisticRegression)
    params = params or SETTINGS[type(estimator)]
    masks = np.random.default_rng(1).random((len(params), X.shape[1])) < fraction
    masks[:, 0] = masks[-1] = True
    options = {"cv": cv, "scoring": scoring, "sample_weight": weight, "groups": groups}
    scores = score_candidates(estimator, X, y, masks, params, backend="jax", **options)
    default = "neg_log_loss" if is_classifier else "neg_root_mean_squared_error"
    scorer = scorer or get_scorer(scoring or default)

    def get_weight_arguments(rows):
        return {} if weight is None else {"sample_weight": weight[rows]}

    def compute_expected_score(mask, candidate, train, test):
        model = clone(estimator).set_params(**candidate)
        model.fit(X[train][:, mask], y[train], **get_weight_arguments(train))
        return scorer(model, X[test][:, mask], y[test], **get_weight_arguments(test))

    splitter = model_selection.check_cv(cv, y, classifier=is_classifier)
    splits = list(splitter.split(X, y, groups))
    key = joblib.hash([estimator, X, y, masks, params, splits, weight, str(scorer)])
    if key not in REFERENCE_SCORES:
        REFERENCE_SCORES[key] = [
            [compute_expected_score(mask, candidate, *split) for split in splits]
            for mask, candidate in zip(masks, params, strict=True)
        ]
    assert scores == pytest.approx(np.array(REFERENCE_SCORES[key]), abs=1e-4, rel=1e-4)


@pytest.mark.parametrize("shape", [(90, 7), (30, 70)], ids=["tall", "wide"])
@pytest.mark.parametrize(
    ("estimator", "n_classes"),
    [(RBF, 0), (KernelRidge(), 0), (Ridge(), 0), (LOGISTIC, 2), (LOGISTIC, 3)],
    ids=["rbf", "linear", "ridge", "binary", "multinomial"],
)
def test_the_corners_of_the_default_space(estimator, n_classes, shape):
    assert_matches_sklearn(estimator, *make_table(*shape, n_classes))


@pytest.mark.parametrize(
    ("estimator", "n_classes"), [(Ridge(), 0), (LOGISTIC, 2)], ids=["ridge", "logistic"]
)
def test_a_few_columns_of_a_wide_table(estimator, n_classes):
    assert_matches_sklearn(estimator, *make_table(30, 70, n_classes), fraction=0.03)


@pytest.mark.parametrize(
    ("estimator", "n_classes", "shape"),
    [
        (RBF, 0, (90, 7)),
        (Ridge(), 0, (90, 7)),
        (KernelRidge(), 0, (30, 70)),
        (LOGISTIC, 2, (30, 70)),
    ],
    ids=["rbf", "ridge", "linear", "logistic"],
)
def test_specialized_solvers_for_small_tables(
    estimator, n_classes, shape, specialized_solvers
):
    assert_matches_sklearn(
        estimator, *make_table(*shape, n_classes), weight=np.linspace(0.5, 2, shape[0])
    )
    assert all(map(all, specialized_solvers.values()))


@pytest.mark.parametrize("n_columns", [7, 130], ids=["nystrom", "taylor"])
@pytest.mark.slow
def test_conjugate_gradients_and_their_direct_fallback(n_columns, specialized_solvers):
    params = [*CORNERS[::3], {"alpha": 1e-3, "gamma": 1e-3}]
    weight = np.linspace(0.5, 2, 710)
    assert_matches_sklearn(
        RBF, *make_table(710, n_columns), params, weight=weight, fraction=0.9
    )
    assert np.mean(specialized_solvers["IterativeSolver"]) > 0.5


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_conjugate_gradients_solve_small_alphas_at_any_scale(
    scale, specialized_solvers
):
    """Their float32 part would miss the tolerance here if it held the whole kernel."""
    X, y = make_table(710, 7)
    params = [{"alpha": 1e-5, "gamma": 1e-4}, {"alpha": 1e-3, "gamma": 1e-2}]
    assert_matches_sklearn(RBF, X, scale * y, params, weight=np.linspace(0.5, 2, 710))
    assert specialized_solvers == {"IterativeSolver": [True, True]}


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.slow
def test_float32_descent_and_its_float64_fallback(n_classes, specialized_solvers):
    X, y = make_table(600, 55, n_classes)
    y[::20] = 0  # or logits pass 35, where scikit-learn's log loss is mostly rounding
    assert_matches_sklearn(LOGISTIC, X, y, [*C_VALUES, {"C": 1e5}], fraction=0.9)
    assert 3 <= sum(specialized_solvers["float32"]) < 6


@alternate_schedules(
    ["n_classes", "offset", "seed"], itertools.product([2, 3], [0, 1], range(3))
)
@pytest.mark.slow
def test_rare_flags_that_a_fold_hardly_trains_on(
    n_classes, seed, offset, specialized_solvers
):
    """Such a fold is far flatter than the Hessian that all share, and steps short.

    With ``offset=1``, a flag is the difference of two columns.
    """
    (X, y), random = make_table(600, 55, n_classes), np.random.default_rng(seed)
    y = np.where(random.random(600) < 0.4, random.permutation(y), y)
    for column in (5, 6, 7):
        flag = np.isin(np.arange(600), random.choice(600, 3, replace=False))
        X[:, column] = flag + offset * X[:, 8]
    assert_matches_sklearn(
        LOGISTIC, (X - X.mean(0)) / X.std(0), y, [{"C": 100}, {"C": 1e3}], fraction=1
    )


@alternate_schedules(["solver"], [["specialized"], ["default"], ["default"]])
def test_a_class_that_one_fold_hardly_trains_on_and_another_lacks(solver, request):
    if solver == "specialized":
        request.getfixturevalue("specialized_solvers")
    X, y = make_table(600, 55, 2)
    y[:40], y[300] = 2, 2

    def score_log_loss(model, X, y):
        probabilities = np.zeros((len(y), 3))
        probabilities[:, model.classes_] = model.predict_proba(X)
        return -log_loss(y, probabilities, labels=range(3))

    splits = list(model_selection.KFold(5).split(X))
    splits[1] = np.setdiff1d(splits[0][0], 300), splits[0][1]
    assert_matches_sklearn(
        LOGISTIC, X, y, C_VALUES[:3], splits, fraction=0.9, scorer=score_log_loss
    )


SPLITTERS = {
    "time": model_selection.TimeSeriesSplit(3),
    "groups": model_selection.GroupKFold(4),
    "leave-one-out": model_selection.LeaveOneOut(),
    "repeated": model_selection.RepeatedKFold(n_splits=3, n_repeats=6, random_state=0),
    "shuffled": model_selection.ShuffleSplit(
        3, train_size=0.5, test_size=0.2, random_state=0
    ),
    "bootstrap": [(np.r_[0:30, 0:10], np.r_[25:40])],
}
ESTIMATORS = {"rbf": RBF, "ridge": Ridge(), "logistic": LOGISTIC}


@alternate_schedules(["splitter", "family"], itertools.product(SPLITTERS, ESTIMATORS))
def test_any_splitter_with_weights(splitter, family):
    """Every pair of a splitter, a family and an executor occurs."""
    cv, estimator = SPLITTERS[splitter], ESTIMATORS[family]
    X, y = make_table(40, 7, 2 * (estimator is LOGISTIC))
    params = SETTINGS[type(estimator)][1::3][:2]
    scoring = "accuracy" if estimator is LOGISTIC else None
    weight, groups = np.linspace(0.1, 3, 40), np.arange(40) % 9
    assert_matches_sklearn(estimator, X, y, params, cv, scoring, weight, groups)


def test_many_folds_descend_in_groups(specialized_solvers):
    cv = model_selection.RepeatedKFold(n_splits=3, n_repeats=6, random_state=0)
    assert_matches_sklearn(
        LOGISTIC, *make_table(40, 7, 2), C_VALUES[1::3], cv, "accuracy"
    )


@alternate_schedules(["class_weight"], [[{0: 3.0, 2: 0.5}], ["balanced"]])
def test_class_weights_times_sample_weights(class_weight):
    weight = np.arange(90) % 4 / 2  # some are zero
    weighted = clone(LOGISTIC).set_params(class_weight=class_weight)
    assert_matches_sklearn(weighted, *make_table(90, 7, 3), weight=weight)


def test_settings_that_change_the_executable_may_vary_between_candidates():
    X, y = make_table(90, 7)
    kernels = [{"kernel": "rbf"}, {"kernel": "linear"}, {"kernel": "rbf", "alpha": 0.1}]
    assert_matches_sklearn(KernelRidge(), X + 2, y + 5, kernels)
    assert_matches_sklearn(Ridge(), X + 2, y + 5, [{"fit_intercept": False}, {}])
    variants = [{"fit_intercept": False}, {"class_weight": "balanced"}]
    assert_matches_sklearn(LOGISTIC, X + 2, y > 0, variants)


@alternate_schedules(["load"], [[datasets.load_breast_cancer], [datasets.load_wine]])
def test_columns_of_very_different_scales(load):
    assert_matches_sklearn(LOGISTIC, *load(return_X_y=True))


@pytest.mark.parametrize("shape", [(90, 7), (30, 70)], ids=["tall", "wide"])
@pytest.mark.parametrize("estimator", [Ridge(), RBF], ids=["ridge", "rbf"])
@pytest.mark.parametrize("outliers", ["one value of 1e9", "units from 1e-6 to 1e6"])
def test_outliers_lose_no_precision(shape, estimator, outliers, monkeypatch):
    monkeypatch.setattr(JaxFitness, "_fallback", FALLBACK, raising=False)
    X, y = make_table(*shape)
    if outliers == "one value of 1e9":
        X[7, 2] = 1e9
    else:
        X *= np.geomspace(1e-6, 1e6, shape[1])
    exact = Ridge(solver="svd") if isinstance(estimator, Ridge) else estimator
    assert_matches_sklearn(exact, X, y, fraction=0.9)


@alternate_schedules(
    ["scoring", "n_classes"],
    [("roc_auc", 2), ("f1", 2), ("f1_macro", 3), ("roc_auc_ovo", 3)],
)
def test_discontinuous_metrics(scoring, n_classes):
    assert_matches_sklearn(LOGISTIC, *make_table(90, 7, n_classes), scoring=scoring)


@settings(max_examples=15)
@given(st.floats(-5, 5), st.floats(-5, 3), st.sampled_from([0, 2, 3]))
def test_anywhere_in_the_default_space(log_alpha, log_other, n_classes):
    if n_classes:
        assert_matches_sklearn(
            LOGISTIC, *make_table(90, 7, n_classes), [{"C": 10**log_other}] * 2
        )
    else:
        params = {"alpha": 10**log_alpha, "gamma": 10**log_other}
        assert_matches_sklearn(RBF, *make_table(90, 7), [params] * 2)


def test_many_classes():
    X, y = make_table(300, 7)
    assert_matches_sklearn(LOGISTIC, X, np.argsort(np.argsort(y)) // 20, C_VALUES[1:4])


@pytest.mark.parametrize("fraction", [0.02, 0.4, 0.9])
def test_any_fraction_of_a_very_wide_table(fraction, specialized_solvers):
    assert_matches_sklearn(
        RBF,
        *make_table(60, 1300),
        [{"alpha": 1e-3, "gamma": 1e-3}] * 3,
        fraction=fraction,
    )
