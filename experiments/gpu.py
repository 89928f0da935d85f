"""All GPU tests and benchmarks, in ten minutes at most.

    python experiments/gpu.py                      # tests, then benchmarks
    python experiments/gpu.py --only "hyb-*" tests # some of them
    python experiments/gpu.py --data DIRECTORY     # with real tables too
    python experiments/gpu.py --small              # the same code at a size for a CPU

Each benchmark runs alone in a new process, with the disk cache off. So its first call
includes compilation and the loading of CUDA's libraries, but not imports. The repeated
time is that of the second call or, beside PyTorch, the median of the next five. That
comparison runs where PyTorch is installed.
"""

import argparse
import contextlib
import importlib.util
import itertools
import os
import signal
import statistics
import subprocess
import sys
import time
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

import jax
import numpy as np
from common import load_dataset, make_papers_model, make_synthetic, split_dataset
from sklearn.model_selection import KFold

import hybjax
from hybjax.evaluation.dispatch import make_fitness
from hybjax.evaluation.executors import choose_executor
from hybjax.evaluation.task import CrossValidationTask

TOTAL_TIMEOUT, TEST_TIMEOUT = 570, 240  # seconds
INTERRUPT_TIMEOUT = 10  # seconds for pytest to report what it has
BATCH_REPEATS = 5
TESTS = [
    *("tests/evaluation", "tests/models", "tests/swarm"),
    *("tests/search/test_long_runs.py", "tests/studies/test_fbeta.py"),
]
REAL_TABLES = {"spambase": 1000, "madelon": 1300, "california": 15_000}  # training rows
SMALL_SHAPE = 96, 12


def time_calls(label, function, repeats=1):
    """Print the first and the repeated time. Return the result and the latter."""
    seconds = []
    for _ in range(1 + repeats):
        started = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - started)
    repeated = statistics.median(seconds[1:])
    print(f"{label:<56} first {seconds[0]:6.2f} s, then {repeated:8.4f} s", flush=True)
    return result, repeated


def make_table(args, n_rows, n_columns, n_classes=0):
    return make_synthetic(
        *(SMALL_SHAPE if args.small else (n_rows, n_columns)), n_classes
    )


def describe_job(estimator, X):
    return f"{type(estimator).__name__}, {X.shape[0]} x {X.shape[1]}"


def make_batch(args, shape, count):
    """Return the GPU's scorer for a table, and random masks and settings."""
    X, y, is_classification = make_table(args, *shape)
    estimator, scoring = make_papers_model(is_classification)
    task = CrossValidationTask(
        estimator, X, y, list(KFold(5).split(X)), scoring, np.arange(len(X.T))
    )
    random = np.random.default_rng(0)
    params = [
        {"alpha": 1 / first} if is_classification else {"alpha": first, "gamma": second}
        for first, second in 10 ** random.uniform(-4, [1, -1], (count, 2))
    ]
    masks = random.random((count, X.shape[1])) < 0.4
    masks[:, 0] |= ~masks.any(1)
    executor = choose_executor(devices=1)  # or one small batch would stay on the CPU
    return make_fitness(task, params, "jax", None, executor), masks, params


def time_batch(args, shape, count, repeats=1):
    fitness, masks, params = make_batch(args, shape, count)
    task = fitness.task
    label = f"{describe_job(task.estimator, task.X)}, {count} candidates"
    scores, seconds = time_calls(
        label, lambda: fitness.evaluate(masks, params).by_fold, repeats
    )
    assert np.isfinite(scores).all()
    return task, masks, params, scores, seconds


def compare_with_pytorch(args):
    if not importlib.util.find_spec("torch"):
        print("PyTorch is not installed.")
        return
    import torch_loop

    for shape, count in itertools.product([(2000, 124, 0), (2000, 280, 2)], (15, 256)):
        task, masks, params, scores, seconds = time_batch(
            args, shape, count, BATCH_REPEATS
        )
        score = torch_loop.scorer(task.X, task.y, task.splits, task.classes is not None)
        expected, torch_seconds = time_calls(
            "    PyTorch", partial(score, masks, params), BATCH_REPEATS
        )
        speedup, error = torch_seconds / seconds, np.abs(scores - expected).max()
        print(f"    {speedup:.2f} times as fast, {error:.1e} apart")


def time_hyb(args, *shape):
    X, y, is_classification = make_table(args, *shape)
    search = hybjax.ParsimonySearchCV(
        make_papers_model(is_classification)[0],
        max_iter=8 if args.small else 200,
        patience=None,
        random_state=0,
    )
    time_calls(f"HYB, {describe_job(search.estimator, X)}", lambda: search.fit(X, y))


def time_default(args, table, **options):
    """``table`` is a synthetic table's shape, or a name in ``REAL_TABLES``."""
    if table in REAL_TABLES:
        X, y, is_classification = load_dataset(args.data, table)
        X, y, _, _ = split_dataset(X, y, is_classification, REAL_TABLES[table], seed=0)
    else:
        X, y, is_classification = make_table(args, *table)
    name = "ParsimoniousClassifier" if is_classification else "ParsimoniousRegressor"
    search = getattr(hybjax, name)(random_state=0, **options)
    time_calls(f"{args.case}: {X.shape[0]} x {X.shape[1]}", lambda: search.fit(X, y))


def time_fbeta(args):
    n_seeds = 20 if args.small else 16_000
    grid = {"n_particles": [20], "n_features": [250], "n_relevant": [45, 125]}
    grid["beta"] = [1.34]
    time_calls(
        f"Fbeta study, {2 * n_seeds} runs of 20 x 250",
        partial(hybjax.fbeta_study, methods=["hyb"], n_seeds=n_seeds, **grid),
    )


# In order of priority. A name that ends in "-cpu" runs on two cores, without the GPU.
CASES = {
    "pytorch": compare_with_pytorch,
    "hyb-kernel-ridge": lambda args: time_hyb(args, 2000, 124, 0),
    "hyb-logistic": lambda args: time_hyb(args, 2000, 280, 2),
    "large-kernel-ridge": partial(time_batch, shape=(20_000, 32, 0), count=15),
    "large-logistic": partial(time_batch, shape=(1_000_000, 200, 2), count=15),
    "large-multiclass": partial(time_batch, shape=(5000, 100, 8), count=15),
    "fbeta": time_fbeta,
    "kernel": partial(time_default, table=(10_000, 500), families=("kernel",)),
    "kernel-classes": partial(
        time_default, table=(10_000, 16, 26), families=("kernel",)
    ),
    **{
        f"default-{name}{suffix}": partial(time_default, table=table)
        for name, table in [("wide", (10_000, 500)), *((n, n) for n in REAL_TABLES)]
        for suffix in ("", "-cpu")
    },
    "default-tall": partial(time_default, table=(1_000_000, 100)),
}


def run_python(arguments, environment, timeout, prefix=()):
    """Return True if the command succeeds within ``timeout`` seconds."""
    with subprocess.Popen(
        [*prefix, sys.executable, *arguments],
        env=os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"} | environment,
    ) as process:
        try:
            return process.wait(timeout) == 0
        except subprocess.TimeoutExpired:
            print(f"Timed out after {timeout:.0f} s: {arguments}", flush=True)
            process.send_signal(signal.SIGINT)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(INTERRUPT_TIMEOUT)
            process.kill()
            return False


def run_tests(timeout):
    """Run them with every job on the GPU, however small."""
    paths = [str(Path(__file__).parents[1] / path) for path in TESTS]
    options = ["--all-cases", "-q", "--tb=short", "-n", "auto", "--maxprocesses", "16"]
    command = ["-m", "pytest", *options, "-k", "not threads", *paths]
    return run_python(command, {"HYBJAX_VECTORISE": "1"}, min(timeout, TEST_TIMEOUT))


def run_case(name, args, timeout):
    environment, prefix = {"HYBJAX_CACHE_DIR": "off"}, []
    if name.endswith("-cpu"):
        environment["JAX_PLATFORMS"] = "cpu"
        first, second, *_ = sorted(os.sched_getaffinity(0))
        prefix = ["taskset", "-c", f"{first},{second}"]
    elif args.small:
        environment["HYBJAX_VECTORISE"] = "1"
    command = [__file__, *sys.argv[1:], "--case", name]
    return run_python(command, environment, timeout, prefix)


def parse_arguments():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--data", help="a directory with manifest.csv and its tables")
    parser.add_argument(
        "--only",
        nargs="+",
        default=["*"],
        metavar="PATTERN",
        help=f"glob patterns of: tests, {', '.join(CASES)}",
    )
    parser.add_argument("--case", choices=CASES, help=argparse.SUPPRESS)
    return parser.parse_args()


def select_names(args):
    names = [
        name
        for name in ("tests", *CASES)
        if any(fnmatch(name, pattern) for pattern in args.only)
    ]
    if args.data:
        return names
    return [name for name in names if not REAL_TABLES.keys() & name.split("-")]


def main():
    args, deadline = parse_arguments(), time.monotonic() + TOTAL_TIMEOUT
    if args.case:
        device = jax.devices()[0]  # its initialisation is not timed
        if device.platform == "cpu" and not (args.small or args.case.endswith("-cpu")):
            sys.exit("JAX finds no GPU. Install the extra cuda12 or cuda13.")
        CASES[args.case](args)
        return
    failed = []
    for name in select_names(args):
        timeout = deadline - time.monotonic()
        run = run_tests if name == "tests" else partial(run_case, name, args)
        if timeout <= 0 or not run(timeout):
            failed.append(name)
    sys.exit(f"Failed or out of time: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
