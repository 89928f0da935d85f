"""Data and splits for the benchmarks.

The reference implementation's environment imports this, so it must not import hybjax.
"""

import resource
import time
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

RESULTS = Path(__file__).parent / "results"


def load_dataset(directory, name):
    """Return X, y and whether y holds classes, for the data set ``name``.

    ``directory`` holds ``name``.csv.gz and a manifest.csv with each data set's task.
    """
    table = pd.read_csv(Path(directory) / f"{name}.csv.gz")
    task = pd.read_csv(Path(directory) / "manifest.csv", index_col="name").loc[
        name, "task"
    ]
    return (
        table.iloc[:, :-1].to_numpy(float),
        table.iloc[:, -1].to_numpy(),
        task != "regression",
    )


def split_dataset(X, y, has_classes, train_count, seed):
    """Return X, y, X_test and y_test, with ``train_count`` training rows.

    They are standardised on the training rows, whose constant columns are dropped.
    """
    X, X_test, y, y_test = train_test_split(
        X,
        y,
        train_size=train_count,
        random_state=seed,
        stratify=y if has_classes else None,
    )
    is_varying = np.ptp(X, axis=0) > 0
    X, X_test = (
        (part[:, is_varying] - X.mean(0)[is_varying]) / X.std(0)[is_varying]
        for part in (X, X_test)
    )
    if not has_classes:
        y, y_test = ((part - y.mean()) / y.std() for part in (y, y_test))
    return X, y, X_test, y_test


def make_papers_model(has_classes):
    """Return the papers' estimator and its scorer's name."""
    if has_classes:
        return LogisticRegression(), "neg_log_loss"
    return KernelRidge(kernel="rbf"), "neg_root_mean_squared_error"


def make_synthetic(n_rows, n_columns, n_classes=0):
    """Return X, y and whether y holds classes, as ``load`` does.

    Ten columns are informative, and two of them interact. ``n_classes=0`` is a
    regression.
    """
    random = np.random.default_rng(0)
    X = random.standard_normal((n_rows, n_columns))
    signal = (
        X[:, :10] @ random.standard_normal((min(n_columns, 10), max(n_classes, 1))) / 2
    )
    signal[:, 0] += X[:, 0] * X[:, 1]
    signal += 0.7 * random.standard_normal(signal.shape)
    return (
        X,
        signal.argmax(1) if n_classes else signal[:, 0] / signal.std(),
        n_classes > 0,
    )


def start_workers(n_jobs):
    """Start ``n_jobs`` joblib workers, so that a timing excludes their start-up."""
    joblib.Parallel(n_jobs)(joblib.delayed(KernelRidge)() for _ in range(10 * n_jobs))


def measure_call(function, *arguments):
    """Return the dict ``function(*arguments)``, with its times and peak memory."""
    start_time, cpu_start_time = time.perf_counter(), time.process_time()
    result = function(*arguments)
    result |= {
        "seconds": time.perf_counter() - start_time,
        "cpu_seconds": time.process_time() - cpu_start_time,
    }
    return result | {
        "peak_mib": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    }


def compute_geometric_mean(values):
    """Return the geometric mean of ``values`` along the first axis."""
    return np.exp(np.log(values).mean(axis=0))


def save_result(table, name):
    """Write the frame ``table`` to results/``name``.csv."""
    RESULTS.mkdir(exist_ok=True)
    table.to_csv(RESULTS / f"{name}.csv", index=False, float_format="%.4g")
