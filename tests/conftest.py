import gc
import multiprocessing
import os
import runpy
import signal
import tempfile
import zlib
from collections import defaultdict
from functools import partial

# Libraries read these on import. The tables are tiny, so compiling is most of the work,
# and BLAS threads would spin on cores that other workers need.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")

import numpy as np
import pandas as pd
import pytest
from hypothesis import settings

import hybjax

settings.register_profile(
    "quick", max_examples=25, deadline=None, derandomize=True, database=None
)
settings.load_profile("quick")

GRID_STRIDE = 3  # keeps the default run within CI's time limit on two cores


def pytest_configure(config):
    """One cache of executables for the run, which its workers and subprocesses inherit.

    A cache that the caller has set for JAX is used instead: it outlives edits.
    """
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        os.environ.setdefault("HYBJAX_CACHE_DIR", "off")
    else:
        cache = tempfile.TemporaryDirectory(prefix="hybjax-tests-")
        config.add_cleanup(cache.cleanup)
        os.environ.setdefault("HYBJAX_CACHE_DIR", cache.name)
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    os.environ["MPLBACKEND"] = "agg"
    gc.disable()  # until the test modules are imported


def pytest_addoption(parser):
    parser.addoption("--all-cases", action="store_true", help="run every marked case")


def pytest_collection_modifyitems(config, items):
    """By default, skip tests marked slow, and keep a third of each marked grid."""
    if config.getoption("--all-cases"):
        return
    grids, omitted = defaultdict(list), set()
    for item in items:
        if item.get_closest_marker("slow"):
            omitted.add(item)
        elif item.get_closest_marker("grid"):
            grids[item.path, item.originalname].append(item)
    for (_, name), cases in grids.items():
        # The offset varies by test, so that no family or executor is always omitted.
        offset = zlib.crc32(name.encode()) % min(len(cases), GRID_STRIDE)
        omitted |= set(cases) - set(cases[offset::GRID_STRIDE])
    config.hook.pytest_deselected(items=list(omitted))
    items[:] = [item for item in items if item not in omitted]


def pytest_collection_finish():
    """Exempt the imported modules from garbage collection, and collect less often."""
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()


@pytest.fixture(autouse=True, scope="session")
def restore_sigint_handler():
    """A shell starts its background jobs with SIGINT ignored."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@pytest.fixture
def table():
    """Six columns, of which a, b and c make the target. Tests share executables."""
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.standard_normal((96, 6)), columns=list("abcdef"))
    return X, (
        3 * X["a"] - 2 * X["b"] + 1.5 * X["c"] + 0.3 * random.standard_normal(96)
    ).to_numpy()


@pytest.fixture(params=["threads", "vectorised"])
def schedule(request, monkeypatch):
    """Both executors. With a GPU, "threads" leaves these small jobs on the CPU."""
    monkeypatch.setenv("HYBJAX_VECTORISE", str(int(request.param == "vectorised")))


@pytest.fixture
def quick_compilation(monkeypatch):
    """Compile without optimization, even under ``JAX_DISABLE_MOST_OPTIMIZATIONS=0``."""
    from hybjax.evaluation.executors import disk, programs

    if not disk.is_unoptimised():  # otherwise, share the other tests' executables
        level = programs.QUICK
        monkeypatch.setattr(programs, "get_optimization_level", lambda _: level)


@pytest.fixture
def optimized_compilation(monkeypatch):
    """For tests whose executables take longer to run than to compile."""
    from hybjax.evaluation.executors import disk

    monkeypatch.setattr(disk, "is_unoptimised", lambda: False)


@pytest.fixture
def coarse_padding(monkeypatch):
    """Pad small tables to one shape, for tests that fit many and check no scores."""
    from hybjax.evaluation import folds

    monkeypatch.setattr(folds, "pad_count", lambda count, *_: -(-count // 208) * 208)
    monkeypatch.setattr(folds, "pad_column_count", lambda count: count | 15)


PRELOADED_MODULES = ["jax.numpy", "pandas", "sklearn.kernel_ridge", "sklearn.ensemble"]


@pytest.fixture
def run_script(tmp_path_factory):
    """Return a function that runs Python source in a new process.

    The process forks from a server that has imported ``PRELOADED_MODULES``, which saves
    three seconds. It has neither imported hybjax nor started a JAX back end. It has the
    caller's environment variables, but JAX has read its own: use ``jax.config.update``.
    The function asserts ``exit_code``, and returns the standard output.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED_MODULES)

    def run(source, exit_code=0):
        directory = tmp_path_factory.mktemp("script")
        script, output = directory / "script.py", directory / "stdout"
        script.write_text(
            "import gc, os, sys; gc.freeze(); os.environ.clear()\n"
            f"os.environ.update({dict(os.environ)!r})\n"
            f"sys.stdout = open({str(output)!r}, 'w')\n{source}"
        )
        process = context.Process(target=runpy.run_path, args=[str(script)])
        process.start()
        try:
            process.join()
        finally:
            process.kill()  # in case of a timeout
        assert process.exitcode == exit_code
        return output.read_text()

    return run


# A swarm takes two seconds to compile for each number of particles, feature groups,
# hyperparameters, folds and runs, and for each set of constraints. So tests keep to
# six columns, five folds, three runs, and 15 or 4 particles wherever they can.
SHORT = {
    "parsimony": ("ParsimonySearchCV", {"max_iter": 8}),
    "guided": ("GuidedSearchCV", {}),
    "consensus": ("ConsensusSearchCV", {"max_iter": 6, "n_runs": 3, "n_trials": 12}),
}


@pytest.fixture(params=SHORT)
def make(request):
    """Each of the three searches, kept short."""
    name, options = SHORT[request.param]
    return partial(getattr(hybjax, name), random_state=0, **options)


@pytest.fixture
def make_small(make):
    """``make`` with a tenth of the candidates, for fits through scikit-learn."""
    options = {"ConsensusSearchCV": {"n_trials": 2}, "GuidedSearchCV": {"cv": 2}}
    options = options.get(make.func.__name__, {})
    return partial(make, n_particles=4, max_iter=3, **options)


@pytest.fixture(params=["jax", "sklearn"])
def backend(request):
    return request.param
