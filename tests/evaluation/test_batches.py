"""The accelerators' executor, which runs here on whatever device JAX has."""

import json
from dataclasses import replace
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, cross_val_score

from hybjax import (
    ConsensusSearchCV,
    GuidedSearchCV,
    ParsimonySearchCV,
    score_candidates,
)
from hybjax.evaluation.dispatch import make_fitness
from hybjax.evaluation.executors import (
    base,
    batches,
    choose_executor,
    devices,
    programs,
)
from hybjax.evaluation.executors.batches import BatchExecutor, ShardedVmap
from hybjax.evaluation.executors.threads import ThreadExecutor
from hybjax.evaluation.executors.workers import WorkerPool
from hybjax.evaluation.scoring import CandidateScorer
from hybjax.evaluation.task import CrossValidationTask

pytestmark = pytest.mark.grid

RBF = KernelRidge(kernel="rbf")
MODELS = [(RBF, 0), (Ridge(), 0), (LogisticRegression(), 2), (LogisticRegression(), 3)]
MAX_ITER = 7
MASKS = np.tri(6, dtype=bool)


@pytest.fixture(autouse=True)
def calls(monkeypatch, quick_compilation):
    """The function and arguments of every call that fits models."""
    recorded, call = [], programs.call

    def spy(function, *arguments):
        if isinstance(function, ShardedVmap):
            recorded.append((function, *arguments))
        return call(function, *arguments)

    monkeypatch.setenv("HYBJAX_VECTORISE", "1")
    monkeypatch.setattr(programs, "call", spy)
    return recorded


def make_target(y, n_classes):
    return np.argsort(np.argsort(y)) * n_classes // len(y) if n_classes else y


def list_fitness_executables(calls):
    """Return one of the ``calls`` for each executable that scores candidates."""
    return {
        programs._make_signature(function, arguments): (function, *arguments)
        for function, *arguments in calls
        if isinstance(function.function, CandidateScorer)
    }.values()


def assert_lowers_for_cuda(function, *arguments):
    with jax.enable_x64():
        traced = jax.jit(function).trace(*arguments)
        text = traced.lower(lowering_platforms=("cuda",)).as_text()
    assert "lapack_" not in text
    assert "callback" not in text


def fit_mean_scores(search, X, y):
    return search.fit(X, y).history_["mean_score"].tolist()


@pytest.mark.parametrize(("estimator", "n_classes"), MODELS[::3])
def test_a_swarm_needs_one_executable_and_one_call_for_each_iteration(
    table, calls, monkeypatch, estimator, n_classes
):
    X, y = table[0], make_target(table[1], n_classes)
    search = ParsimonySearchCV(estimator, max_iter=MAX_ITER, random_state=0)
    in_batches = fit_mean_scores(search, X, y)
    assert (len(list_fitness_executables(calls)), len(calls)) == (1, MAX_ITER)
    assert_lowers_for_cuda(*calls[0])
    monkeypatch.setenv("HYBJAX_VECTORISE", "0")
    assert in_batches == pytest.approx(fit_mean_scores(search, X, y), abs=1e-6)


@pytest.mark.parametrize(("estimator", "n_classes"), MODELS[:3])
@pytest.mark.slow
def test_a_guided_search_needs_three_executables_at_most(
    table, calls, estimator, n_classes
):
    search = GuidedSearchCV(estimator, random_state=0)
    search.fit(table[0], make_target(table[1], n_classes))
    assert search.get_feature_names_out().tolist() == ["a", "b", "c"]
    assert 1 <= len(list_fitness_executables(calls)) <= 3
    for call in list_fitness_executables(calls):
        assert_lowers_for_cuda(*call)


def test_pruning_synchronizes_once_for_a_size_and_once_for_a_ranking(
    table, monkeypatch
):
    synchronizations, run = [], BatchExecutor.run

    def spy(*arguments, **options):
        synchronizations.append(arguments[1])
        return run(*arguments, **options)

    monkeypatch.setattr(BatchExecutor, "run", spy)
    search = GuidedSearchCV(Ridge(), random_state=0).fit(*table)
    n_rankings = 3  # at 6 columns, then at 3 and at 1
    assert (
        len(search.front_) <= len(synchronizations) <= len(search.front_) + n_rankings
    )


def test_a_consensus_needs_three_executables_and_stops_where_the_host_would(
    table, calls, monkeypatch
):
    search = ConsensusSearchCV(
        Ridge(), n_runs=3, n_trials=2, patience=3, random_state=0
    )
    search.set_params(callbacks=lambda row: row["iteration"] == MAX_ITER)
    in_batches = search.fit(*table).feature_probabilities_
    assert len(list_fitness_executables(calls)) <= 3
    monkeypatch.setenv("HYBJAX_VECTORISE", "0")
    assert in_batches == pytest.approx(search.fit(*table).feature_probabilities_)


def test_a_fit_that_fails_on_the_device_falls_back_as_on_the_host(table, monkeypatch):
    X, y = table[0].assign(f=table[0]["f"] * 1e7), table[1]
    search = ParsimonySearchCV(RBF, max_iter=3, preprocess=False, random_state=0)
    in_batches = fit_mean_scores(search, X, y)
    assert in_batches == pytest.approx(
        fit_mean_scores(search.set_params(backend="sklearn"), X, y)
    )


@pytest.mark.parametrize(
    ("before", "after"),
    [("1", "1"), ("1", "0"), ("0", "1")],
    ids=["device", "to host", "from host"],
)
def test_a_search_resumes_without_scoring_anything_again(
    table, calls, monkeypatch, tmp_path, before, after
):
    search = ParsimonySearchCV(RBF, max_iter=MAX_ITER, random_state=0)
    expected = fit_mean_scores(search, *table)
    monkeypatch.setenv("HYBJAX_VECTORISE", before)
    search.set_params(checkpoint=tmp_path / "c.npz")
    search.set_params(callbacks=lambda row: row["iteration"] == 3).fit(*table)
    monkeypatch.setenv("HYBJAX_VECTORISE", after)
    calls.clear()
    resumed = fit_mean_scores(search.set_params(callbacks=None), *table)
    assert resumed == pytest.approx(expected, abs=1e-9)
    assert len(calls) == (MAX_ITER - 4 if after == "1" else 0)


def test_a_batch_that_does_not_fit_is_split(table, calls, monkeypatch):
    expected = score_candidates(RBF, *table, MASKS, [{}] * 6, devices=1)
    free_bytes = batches.WORKSPACE_BYTES + 1_500_000
    monkeypatch.setattr(base, "get_free_bytes", lambda device: free_bytes)
    calls.clear()
    assert score_candidates(RBF, *table, MASKS, [{}] * 6, devices=1) == pytest.approx(
        expected
    )
    assert [len(call[2].index) for call in calls] == [2, 2, 2]


@pytest.mark.parametrize("error_type", [jax.errors.JaxRuntimeError, ValueError])
@pytest.mark.parametrize("max_batch_size", [2, 0])
def test_a_batch_that_runs_out_of_memory_is_halved(
    table, monkeypatch, max_batch_size, error_type
):
    search = ParsimonySearchCV(RBF, max_iter=MAX_ITER, devices=1, random_state=0)
    expected, call = fit_mean_scores(search, *table), programs.call

    def call_with_memory_limit(function, *arguments):
        is_batch = (
            isinstance(function, ShardedVmap)
            and len(arguments[1].index) > max_batch_size
        )
        if is_batch:
            raise error_type("RESOURCE_EXHAUSTED: Out of memory")
        return call(function, *arguments)

    monkeypatch.setattr(programs, "call", call_with_memory_limit)
    if max_batch_size:
        assert fit_mean_scores(search, *table) == pytest.approx(expected)
    else:
        with pytest.raises(MemoryError, match="fewer rows"):
            search.fit(*table)


def allocate(size):
    return jax.numpy.sort(size * jax.numpy.arange(2**45))[size]


def test_a_real_allocation_failure_is_recognised_and_other_errors_are_not():
    with jax.enable_x64(), pytest.raises(Exception, match="emory") as failure:
        jax.device_get(programs.call(allocate, 1))
    assert devices.is_out_of_memory(failure.value)
    assert not devices.is_out_of_memory(ValueError("INVALID_ARGUMENT: wrong shape"))


def test_free_memory_is_the_allocators_limit_less_its_use():
    stats = {"bytes_limit": 60, "bytes_in_use": 10}
    assert devices.get_free_bytes(SimpleNamespace(memory_stats=lambda: stats)) == 50


@pytest.mark.parametrize(
    ("version", "capability", "expected"),
    [
        ("PJRT C API\ncuda 13000", "9.0", False),  # H100
        ("PJRT C API\ncuda 13000", "8.0", False),  # A100
        ("PJRT C API\ncuda 13000", "8.9", True),  # RTX 4090
        ("PJRT C API\nrocm 70000", "gfx942", False),  # MI300X
    ],
)
def test_float64_speed_follows_from_the_compute_capability(
    version, capability, expected
):
    client = SimpleNamespace(platform_version=version)
    gpu = SimpleNamespace(platform="gpu", client=client, compute_capability=capability)
    assert devices.has_slow_float64(gpu) == expected


def test_work_moves_from_the_cpu_to_the_accelerator_once_it_is_large(table, calls):
    X, y = table[0].to_numpy(), table[1]
    task = CrossValidationTask(
        Ridge(), X, y, list(KFold(5).split(X)), "r2", np.arange(6)
    )
    batch_work = 6 * 5 * 2 * 96 * 7 * 7  # candidates, folds, and a Gram matrix
    workers, min_work = WorkerPool(1), 10 * batch_work
    host = ThreadExecutor([devices.get_cpu_device()], workers)
    accelerator = BatchExecutor(jax.devices()[:1], workers, host, min_work=min_work)
    fitness = make_fitness(task, [{}], "jax", 1, accelerator)
    expected = cross_val_score(Ridge(), X, y)
    for n_batches, call_count in [(9, 0), (10, 1), (1, 2)]:
        fitness.expect(MASKS, all_folds=True, n_batches=n_batches)
        assert fitness.evaluate(MASKS, [{}] * 6).by_fold[-1] == pytest.approx(expected)
        assert len(calls) == call_count
        assert fitness.batched == (call_count > 0)


def test_the_batch_size_does_not_depend_on_which_scores_are_cached(table, calls):
    X, y = table[0].to_numpy(), table[1]
    task = CrossValidationTask(RBF, X, y, list(KFold(5).split(X)), "r2", np.arange(6))
    fitness = make_fitness(task, [{}], "jax", 1, choose_executor(1, devices=1))
    fitness.expect(np.ones((16, 6), bool), all_folds=True, n_batches=1)
    fitness.evaluate(MASKS[:1], [{}])
    assert len(calls[0][2].index) == 16
    # Ridge has one solver for all folds and for one, and each has its own batch size.
    fitness = make_fitness(replace(task, estimator=Ridge()), [{}], "jax", 1)
    for count, folds in [(8, np.zeros(1, int)), (24, None)]:
        fitness.expect(np.ones((count, 6), bool), folds is None, n_batches=1)
        fitness.evaluate(MASKS[:1], [{}], folds)
        assert len(calls[-1][2].index) == count


@pytest.mark.parametrize(("estimator", "n_classes"), MODELS)
@pytest.mark.slow
def test_the_memory_estimate_covers_what_xla_allocates(
    calls, monkeypatch, estimator, n_classes
):
    estimates, run = [], BatchExecutor.run

    def spy(*arguments, **options):
        estimates.append(options["bytes_each"])
        return run(*arguments, **options)

    monkeypatch.setattr(BatchExecutor, "run", spy)
    X = np.random.default_rng(0).standard_normal((400, 60))
    y, masks = make_target(X[:, 0], n_classes), np.ones((1, 60), bool)
    score_candidates(estimator, X, y, masks, [{}], devices=1)
    function, *arguments = calls[0]
    with jax.enable_x64():
        analysis = programs.get_executable(function, *arguments).memory_analysis()
    estimate = estimates[0] * len(arguments[1].index)
    workspace = batches.WORKSPACE_BYTES if jax.default_backend() == "gpu" else 0
    assert estimate / 5 <= analysis.temp_size_in_bytes <= estimate + workspace


MULTI_DEVICE_SCRIPT = """
import json, os
import jax
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)
import numpy as np
from sklearn.linear_model import Ridge
from hybjax import ConsensusSearchCV
from hybjax.evaluation.executors import programs

call, used = programs.call, set()

def record_devices(*arguments):
    results = call(*arguments)
    for leaf in jax.tree.leaves([arguments[1:], results]):
        used.update(device.id for device in getattr(leaf, "devices", set)())
    return results

programs.call = record_devices
X = np.random.default_rng(0).standard_normal((96, 6))
search = ConsensusSearchCV(Ridge(), n_runs=3, n_trials=2, max_iter=9, random_state=0)
os.environ["HYBJAX_VECTORISE"] = "0"
for devices in ([1], [3, 2], [3, 2]):
    used.clear()
    if devices == [3, 2]:
        programs._slots.clear()  # so the last fit loads its executables from disk
    search.set_params(devices=devices).fit(X, X[:, 0] + X[:, 1] ** 3)
    result = [*search.feature_probabilities_, *search.front_["score"]]
    print(json.dumps([sorted(used), result]))
"""


@pytest.mark.slow
def test_only_the_requested_devices_are_used_and_give_the_result_of_one(run_script):
    output = run_script(MULTI_DEVICE_SCRIPT)
    used, results = zip(*map(json.loads, output.splitlines()), strict=True)
    assert used == ([1], [2, 3], [2, 3])
    assert results[1] == pytest.approx(results[0], abs=1e-9)
    assert results[2] == results[1]
