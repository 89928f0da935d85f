"""The learned kernel and linear importances on the accelerators' executor."""

from collections import Counter

import jax
import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold

from hybjax import ParsimoniousRegressor
from hybjax.evaluation.dispatch import make_fitness
from hybjax.evaluation.executors import choose_executor, programs
from hybjax.evaluation.executors.batches import BatchExecutor
from hybjax.evaluation.executors.settings import enable_float64
from hybjax.evaluation.executors.workers import WorkerPool
from hybjax.evaluation.task import CrossValidationTask
from hybjax.families import Fidelity, FitBatch, RefitTask, Resources
from hybjax.families.kernel import KernelFamily, family, refit
from hybjax.families.kernel.table import KernelArrays, KernelTable
from hybjax.models import importance
from hybjax.models.base import Fit, Fold
from hybjax.models.logistic.family import LogisticFamily

KERNEL, KEY = KernelFamily(), np.zeros(2, np.uint32)
PARAMS = {
    "alpha": 0.05,
    "length_scale": {"x0": 1.0, "x1": 2.0, "x2": 3.0},
    "rank_length_scale": {},
    "mixing_steps": 2,
}
MASKS = np.array([[1, 1, 1, 0], [0, 1, 1, 0], [1, 0, 1, 1], [1, 1, 1, 1]], bool)

pytestmark = pytest.mark.usefixtures("quick_compilation")


class InterruptedFit(Exception):
    pass


def make_problem(row_count):
    """Return the problem that a search of two folds gives to the kernel."""
    X = np.random.default_rng(0).uniform(-2, 2, (row_count, 4))

    def interrupt(_, problem):
        raise InterruptedFit(problem)

    search = ParsimoniousRegressor(families="kernel", cv=KFold(2), random_state=0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(KernelFamily, "check_support", interrupt)
        with pytest.raises(InterruptedFit) as stop:
            search.fit(X, np.sin(X[:, 0] + X[:, 1]) * X[:, 2])
    return stop.value.args[0]


def make_resources(is_batched):
    if is_batched:
        return Resources(BatchExecutor(jax.devices()[:1], WorkerPool(2)))
    return Resources(choose_executor(1).host)


def predict_candidates(data, batch):
    parts = KERNEL.fit_batch(data, batch)
    results = {index: result for part in parts for index, result in part.items()}
    return np.array([np.hstack(results[i].predictions) for i in range(len(results))])


def run_all_stages(problem, resources, count=4):
    """Return the results of each stage of a search, with ``count`` candidates."""
    data, masks = KERNEL.prepare_data(problem, resources), np.ones((3, 4), bool)
    state = KERNEL.adapt_state(data, None, masks, 1.0 * masks)
    params = [{"learns_metric": True}, *({"scale": 1.1 + i} for i in range(count - 1))]
    trials = FitBatch(np.ones((count, 1, 4), bool), params, KEY, warm_start=state)
    subsets = np.resize(MASKS, (count, 1, 4))
    refits = FitBatch(subsets, [PARAMS] * count, KEY, fidelity=Fidelity.FIXED)
    task = RefitTask(problem.rows, problem.columns, MASKS[0], PARAMS, 0, resources)
    return {
        "importance": state["importance"],
        "trials": predict_candidates(data, trials),
        "refits": predict_candidates(data, refits),
        "final": KERNEL.refit_estimator(task).predict(problem.rows.X + 0.1),
    }


def test_every_stage_gives_the_hosts_result(monkeypatch):
    monkeypatch.setattr(refit, "FINAL_LANDMARKS", 30)
    monkeypatch.setattr(refit, "EVALUATION_LANDMARKS", 30)
    problem = make_problem(96)
    actual, expected = (run_all_stages(problem, make_resources(b)) for b in (1, 0))
    for stage, values in expected.items():
        assert actual[stage] == pytest.approx(values, abs=1e-7), stage


def test_leave_one_out_importances_are_the_hosts():
    problem, masks, results = make_problem(96), np.ones((3, 4), bool), []
    for is_batched in (True, False):
        data = KERNEL.prepare_data(problem, make_resources(is_batched))
        state = KERNEL.adapt_state(data, None, masks, 1.0 * masks)
        results.append(family._compute_error_increases(data, state))
    assert results[0] == pytest.approx(results[1], abs=1e-7)
    assert (results[0].argmin(1) == 3).all()


@pytest.fixture
def traced_calls(monkeypatch):
    """Replace executables by arrays of their outputs' shapes, and record signatures."""
    signatures = []

    def call(function, *arguments):
        signatures.append(programs._make_signature(function, arguments))
        shapes = jax.eval_shape(function, *arguments)
        return jax.tree.map(lambda like: np.ones(like.shape, like.dtype), shapes)

    monkeypatch.setattr(programs, "call", call)
    monkeypatch.setattr(programs, "prepare", lambda *arguments: None)
    monkeypatch.setattr(programs, "get_executable", lambda *arguments: None)
    return signatures


@pytest.mark.parametrize(("row_count", "count"), [(96, 2), (96, 24), (5200, 2)])
def test_transfers_grow_with_neither_rows_nor_candidates(
    row_count, count, traced_calls, monkeypatch
):
    problem, transfers = make_problem(row_count), Counter()
    for name in ("device_put", "device_get"):

        def record(arrays, *arguments, name=name, transfer=getattr(jax, name)):  # noqa: B008
            transfers["table" if isinstance(arrays, KernelArrays) else name] += 1
            return transfer(arrays, *arguments)

        monkeypatch.setattr(jax, name, record)
    monkeypatch.setattr(BatchExecutor, "prepare", lambda *_, **options: None)
    run_all_stages(problem, make_resources(True), count)
    # Two calls for the ARD steps. The trials take one metric step and one batch, and
    # the refits and the final model each two steps and one batch.
    call_count = 2 + 2 + 3 + 3
    assert len(traced_calls) == transfers["device_get"] == call_count
    assert transfers["device_put"] == call_count
    assert transfers["table"] == 3  # the search's, the refits' and the final model's


def test_a_search_starts_all_compilations_at_once(traced_calls, monkeypatch):
    prepared, problem, resources = set(), make_problem(5200), make_resources(True)

    def prepare(function, *arguments):
        prepared.add(programs._make_signature(function, arguments))

    monkeypatch.setattr(programs, "prepare", prepare)
    data = KERNEL.prepare_data(problem, resources)
    KERNEL.expect_elimination(data)
    family.prepare_executables(data)
    expected = set(prepared)
    run_all_stages(problem, resources, count=1)
    assert set(traced_calls) == expected


@pytest.mark.parametrize(
    ("row_count", "fit_count", "expected"),
    [(1000, 0, False), (1000, 1000, True), (10_000, 0, True)],
)
def test_counted_work_selects_the_device(row_count, fit_count, expected):
    host = make_resources(False).executor
    executor = BatchExecutor(jax.devices()[:1], WorkerPool(1), host, min_work=3e11)
    zeros = np.zeros((row_count, 1))
    arrays = KernelArrays(zeros.T, zeros, zeros[:, 0])
    table = KernelTable(executor, arrays, 1, fit_count=fit_count)
    assert table.executor.batched == expected


def test_ridge_importances_are_the_hosts_for_wide_and_narrow_subsets(monkeypatch):
    monkeypatch.setattr(importance, "MAX_ELIMINATED", 10)
    random = np.random.default_rng(0)
    X, y = random.standard_normal((12, 23)), random.standard_normal(12)
    masks, weight = np.arange(23) < np.array([[23], [9], [1]]), np.linspace(0.5, 2, 12)
    splits, results = list(KFold(3).split(X)), []
    task = CrossValidationTask(
        Ridge(), X, y, splits, "r2", np.arange(23), weight=weight
    )
    for is_batched in (True, False):
        fitness = make_fitness(task, [{}], "jax", 1, make_resources(is_batched)[0])
        results.append(values := np.zeros(masks.shape))
        for indices, part in fitness.iter_importance(masks, [{}] * 3, np.arange(3)):
            values[indices] = part
    assert results[0][masks].min() > 0
    assert results[0] == pytest.approx(results[1])


def test_logistic_importances_ignore_padding_and_an_absent_class():
    random, model = np.random.default_rng(0), LogisticFamily(True, None)
    X, logits = random.standard_normal((40, 5)), random.standard_normal((40, 2))
    labels, weight = np.eye(2)[(X[:, 0] > 0).astype(int)], np.linspace(0.5, 2, 40)
    expected = model.saliency(Fold(X, labels, weight, 5, 40), Fit(logits), np.ones(1))
    X, labels, logits = (np.pad(a, ((0, 8), (0, 1))) for a in (X, labels, logits))
    fold = Fold(X, labels, np.pad(weight, (0, 8)), 5, 48)
    with enable_float64():
        actual = np.array(programs.call(model.saliency, fold, Fit(logits), np.ones(1)))
    assert actual == pytest.approx([*expected, 0])
