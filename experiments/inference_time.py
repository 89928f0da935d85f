"""The CPU seconds of explain and confirm_features, beside those of the fit.

python experiments/inference_time.py [TABLE.parquet ...]

Each file has the class label last. Without files, a small and a large table are drawn.
"""

import sys
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from hybjax import ParsimoniousClassifier

SHAPES = [(333, 130), (50_000, 20)]


def iter_tables(paths: list[str]) -> Iterator[tuple[Any, Any]]:
    for path in paths:
        table = pd.read_parquet(path).drop(columns="is_test", errors="ignore")
        yield table.iloc[:, :-1], table.iloc[:, -1]
    for shape in [] if paths else SHAPES:
        random = np.random.default_rng(0)
        X = random.standard_normal(shape)
        signal = 0.7 * X[:, :6].sum(1) + X[:, 6] * X[:, 7] - 2
        yield X, signal > random.logistic(size=len(X))


def measure_seconds(function: Callable[..., Any], *arguments: Any) -> float:
    started = time.process_time()
    function(*arguments)
    return round(time.process_time() - started, 1)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for X, y in iter_tables(sys.argv[1:]):
        search = ParsimoniousClassifier(random_state=0, n_jobs=1)
        tuned = ParsimoniousClassifier(
            random_state=0, n_jobs=1, decision_threshold={"min_recall": 0.8}
        )
        calls = {
            "first fit": tuned.fit,
            "fit": search.fit,
            "explain": search.explain,
            "first confirm_features": tuned.confirm_features,
            "confirm_features": search.confirm_features,
        }
        seconds = {name: measure_seconds(call, X, y) for name, call in calls.items()}
        print(X.shape, search.support_.sum(), search.ensemble_weights_, seconds)
