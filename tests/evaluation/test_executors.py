"""Threads, compiled executables, the cache on disk, and the process's limits."""

import json
import multiprocessing
import pickle
import shutil
import threading
import warnings
import zlib
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import psutil
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from threadpoolctl import threadpool_info, threadpool_limits

import hybjax
from hybjax import ParsimonySearchCV, score_candidates
from hybjax.evaluation import engine, memory
from hybjax.evaluation.executors import choose_executor, disk, one_blas_thread, programs
from hybjax.evaluation.executors.devices import get_cpu_device

MASKS, PARAMS = np.tri(6, dtype=bool), [{"alpha": 0.1}] * 6
on_linux = pytest.mark.skipif(not psutil.LINUX, reason="reads Linux's /proc")


def scaled_sum(shared, item):
    return shared * item.sum()


def score_ridge(table):
    return score_candidates(Ridge(), *table, MASKS, PARAMS)


@pytest.fixture
def compiled(monkeypatch, cache):
    """The functions compiled from here on, with an empty cache."""
    functions, compile_ = [], programs._compile
    monkeypatch.setattr(programs, "_slots", OrderedDict())

    def record_function(signature, *arguments):
        functions.append(signature.function)
        return compile_(signature, *arguments)

    monkeypatch.setattr(programs, "_compile", record_function)
    return functions


@pytest.fixture
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("HYBJAX_CACHE_DIR", str(tmp_path))
    return tmp_path


def test_nested_tasks_use_the_same_workers_without_deadlock():
    each, threads = choose_executor(2).each, set()

    def square(number):
        threads.add(threading.get_ident())
        return 1 // number if number < 1 else number**2

    def square_range(start):
        return each(square, range(start, start + 20))

    assert each(square_range, range(1, 7)) == [
        [n**2 for n in range(s, s + 20)] for s in range(1, 7)
    ]
    assert len(threads) <= 2
    with pytest.raises(ZeroDivisionError):
        each(square_range, [1, 0, 2])


def test_a_map_of_any_length_keeps_its_order(schedule):
    executor = choose_executor(2)
    for count in (1, 5, 41):
        batch = np.arange(3.0 * count).reshape(count, 3)
        actual = executor.map(scaled_sum, np.float64(0.1), batch)
        assert actual.tolist() == (0.1 * batch.sum(1)).tolist()


@pytest.mark.parametrize("n_jobs", [1, 3])
def test_n_jobs_is_the_number_of_workers(table, monkeypatch, n_jobs):
    threads, solve = set(), engine.Engine._solve
    barrier = threading.Barrier(n_jobs, timeout=60)

    def spy(*arguments):
        threads.add(barrier.wait() and threading.get_ident())
        return solve(*arguments)

    monkeypatch.setenv("HYBJAX_VECTORISE", "0")
    monkeypatch.setattr(engine.Engine, "_solve", spy)
    score_candidates(Ridge(), *table, MASKS, PARAMS, n_jobs=n_jobs)
    assert len(threads) == n_jobs


@pytest.mark.parametrize("options", [{"n_jobs": 0}, {"devices": 99}, {"devices": []}])
def test_impossible_workers_and_devices_are_rejected(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        choose_executor(**options)


def test_nearby_shapes_and_other_folds_share_one_executable(
    table, compiled, monkeypatch
):
    monkeypatch.setenv("HYBJAX_VECTORISE", "0")  # a GPU's has a fixed batch size
    X, y = table
    score_ridge(table)
    score_candidates(Ridge(), X.iloc[:93, :5], y[:93], MASKS[:, :5], PARAMS, cv=4)
    assert len(compiled) == 1


def test_a_specialized_solver_is_compiled_once_the_work_exceeds_its_cost(
    table, compiled, monkeypatch
):
    monkeypatch.setenv("HYBJAX_VECTORISE", "0")
    work_of_a_batch = 6 * 5 * 2 * 96 * 7 * 7
    for rate, name in [
        (5, "ReferenceSolver"),
        (3, "GramSolver"),
    ]:  # it takes 0.25 s to compile
        monkeypatch.setattr(engine, "OPERATIONS_PER_SECOND", rate * work_of_a_batch)
        score_ridge(table)
        used = type(compiled[-1].function.solver).__name__
        assert used == name


@on_linux
def test_executables_and_their_memory_maps_are_bounded(monkeypatch, compiled):
    monkeypatch.setattr(programs, "MAX_EXECUTABLES", 4)
    n_maps = []
    for length in range(2, 26):
        with jax.default_device(get_cpu_device()):
            programs.call(scaled_sum, 2.0, np.ones(length))
        n_maps.append(len(Path("/proc/self/maps").read_text().splitlines()))
    assert len(programs._slots) == 4
    assert n_maps[-1] - n_maps[7] < 16  # an executable holds at least three


def test_the_result_is_the_same_from_an_empty_full_or_corrupt_cache(
    table, cache, compiled
):
    expected = score_ridge(table)
    (file,) = cache.iterdir()
    _, *trees = pickle.loads(zlib.decompress(file.read_bytes()))
    for corrupt, n_compiled in [
        (None, 1),
        (lambda data: data[:99], 2),
        (lambda _: zlib.compress(b"a valid checksum, and no pickle"), 3),
        (lambda _: zlib.compress(pickle.dumps((pickle.dumps(None), *trees))), 4),
        (None, 4),
    ]:
        if corrupt:
            file.write_bytes(corrupt(file.read_bytes()))
        programs._slots.clear()
        with warnings.catch_warnings(action="error"):
            assert (score_ridge(table) == expected).all()
        assert len(compiled) == n_compiled


NEW_PROCESS_SCRIPT = """
import numpy as np
from sklearn.linear_model import Ridge
from hybjax import score_candidates
from hybjax.evaluation.executors import programs

programs._compile = None
X = np.random.default_rng(0).standard_normal((96, 6))
print(score_candidates(Ridge(), X, X[:, 0] ** 3, np.ones((1, 6)), [{}]).tolist())
"""


def test_a_new_process_runs_stored_executables_without_compiling(
    cache, compiled, run_script
):
    X = np.random.default_rng(0).standard_normal((96, 6))
    expected = score_candidates(Ridge(), X, X[:, 0] ** 3, np.ones((1, 6)), [{}])
    output = run_script(NEW_PROCESS_SCRIPT)
    assert json.loads(output) == expected.tolist()


UPGRADE_SCRIPT = """
import time
import numpy as np, psutil
from pathlib import Path
from sklearn.linear_model import Ridge
import hybjax.metrics.formulas as formulas

def upgrade():
    path = Path(formulas.__file__)
    assert path.is_relative_to(sys.path[0])  # the copy, and not the checkout
    path.write_text(path.read_text().replace("-value if", "-2 * value if"))

started = time.time()  # a process's recorded start can be a second early
psutil.Process.create_time = lambda self: started
time.sleep(0.02)  # and a file's change time a clock tick
if upgrade_time == "between imports":
    upgrade()
from hybjax import score_candidates
if upgrade_time == "after imports":
    upgrade()
X = np.random.default_rng(0).standard_normal((96, 6))
print(score_candidates(Ridge(), X, X[:, 0] ** 3, np.ones((1, 6)), [{}])[0, 0])
"""


@pytest.mark.parametrize("upgrade_time", ["between imports", "after imports"])
@pytest.mark.slow
def test_an_upgrade_under_a_live_process_stores_no_stale_code(
    cache, upgrade_time, run_script
):
    site = cache / "site"
    shutil.copytree(Path(hybjax.__file__).parent, site / "hybjax")

    def score_with_upgrade(upgrade_time):
        setup = f"import sys; sys.path.insert(0, {str(site)!r})\n"
        setup += f"upgrade_time = {upgrade_time!r}"
        return float(run_script(setup + UPGRADE_SCRIPT))

    old_score = score_with_upgrade(upgrade_time)
    assert score_with_upgrade("never") == pytest.approx(2 * old_score)
    assert len(list(cache.glob(f"*{disk.SUFFIX}"))) == 1


def test_an_executable_in_jaxs_own_cache_is_still_stored_whole(cache, run_script):
    compiling = NEW_PROCESS_SCRIPT.replace("programs._compile = None", "")
    script = f"""import jax
jax.config.update("jax_compilation_cache_dir", {str(cache / "jax")!r})
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
{compiling}
import os, pathlib
for is_deleted in (True, False):
    programs._slots.clear()
    for path in pathlib.Path(os.environ["HYBJAX_CACHE_DIR"]).glob("*.program"):
        is_deleted and path.unlink()
    print(score_candidates(Ridge(), X, X[:, 0] ** 3, np.ones((1, 6)), [{{}}]).tolist())
"""
    first, recompiled, loaded = run_script(script).splitlines()
    assert any((cache / "jax").iterdir())
    assert first == recompiled == loaded


def test_the_cache_drops_the_oldest_executables(table, cache, compiled, monkeypatch):
    old = cache / f"old{disk.SUFFIX}"
    old.write_bytes(bytes(2**20))
    (cache / "notes.txt").write_text("not ours")
    monkeypatch.setattr(disk, "MAX_BYTES", 2**20)
    score_ridge(table)
    assert sorted(file.suffix for file in cache.iterdir()) == [disk.SUFFIX, ".txt"]
    assert not old.exists()


def test_the_cache_needs_no_setup_and_can_be_off_or_unwritable(
    table, tmp_path, monkeypatch, compiled
):
    monkeypatch.delenv("HYBJAX_CACHE_DIR", raising=False)
    assert disk.get_cache_directory().parts[-2:] == ("hybjax", "programs") or (
        disk.get_cache_directory().parent == Path(jax.config.jax_compilation_cache_dir)
    )
    monkeypatch.setenv("HYBJAX_CACHE_DIR", "off")
    assert disk.get_cache_directory() is None
    (tmp_path / "file").touch()
    monkeypatch.setenv("HYBJAX_CACHE_DIR", str(tmp_path / "file" / "programs"))
    assert np.isfinite(score_ridge(table)).all()


def test_code_from_outside_is_not_cached_since_it_may_change(cache, compiled):
    programs.call(scaled_sum, 2.0, np.ones(3))
    assert compiled
    assert not list(cache.iterdir())


def list_blas_thread_counts():
    return [
        info["num_threads"] for info in threadpool_info() if "blas" in info.values()
    ]


def test_limits_that_overlap_leave_blas_as_it_was(table):
    first, second = one_blas_thread(), one_blas_thread()
    with threadpool_limits(2, "blas"):
        before = list_blas_thread_counts()
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert set(list_blas_thread_counts()) == {1}
        second.__exit__(None, None, None)

        def fit(seed):
            return ParsimonySearchCV(Ridge(), max_iter=8, random_state=seed).fit(*table)

        with ThreadPoolExecutor(4) as pool:
            scores = [search.best_score_ for search in pool.map(fit, [0, 1, 2, 0])]
        assert list_blas_thread_counts() == before
    assert scores[0] == scores[3]


@on_linux
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fit_after_a_fork_names_the_remedy(table):
    score_ridge(table)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pending_result = pool.apply_async(score_ridge, [table])
        with pytest.raises(RuntimeError, match="spawn"):
            pending_result.get(timeout=30)


@pytest.mark.parametrize(
    ("line", "directory", "files"),
    [
        ("0::/slurm/job/step", "slurm/job", memory.CGROUP_FILES[""]),
        ("4:memory:/docker/unseen", "memory", memory.CGROUP_FILES["memory"]),
    ],
    ids=["version 2, on a parent", "version 1, in a container"],
)
def test_a_control_groups_limit_counts(tmp_path, monkeypatch, line, directory, files):
    (tmp_path / "own").write_text(f"3:cpu:/\n{line}\n")
    (tmp_path / directory).mkdir(parents=True)
    (tmp_path / directory / files[0]).write_text("90000000\n")
    (tmp_path / directory / files[1]).write_text("50000000\n")
    (tmp_path / directory / "memory.stat").write_text(f"anon 7\n{files[2]} 1000\n")
    (tmp_path / "memory.max").write_text("max\n")
    monkeypatch.setattr(memory, "PROCESS_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    assert memory.get_free_host_bytes() == 40_001_000
    X = np.random.default_rng(0).random((3000, 6))
    with pytest.raises(MemoryError, match="fewer rows"):
        score_candidates(
            KernelRidge(kernel="rbf"), X, X[:, 0], MASKS, PARAMS, backend="sklearn"
        )


@on_linux
def test_a_limit_on_the_address_space_counts():
    process = psutil.Process()
    before = process.rlimit(psutil.RLIMIT_AS)
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + 2**28, before[1]))
    try:
        free = memory.get_free_host_bytes()
    finally:
        process.rlimit(psutil.RLIMIT_AS, before)
    assert free == pytest.approx(2**28, rel=0.3)
