"""A comparison's runs: each method on each split of each data set."""

import itertools
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.model_selection import train_test_split
from tqdm.auto import tqdm

from hybjax.estimators.base import BaseSearch
from hybjax.estimators.consensus import ConsensusSearchCV
from hybjax.estimators.parsimonious import ParsimoniousClassifier, ParsimoniousRegressor
from hybjax.estimators.registry import make_search
from hybjax.evaluation.executors import Devices
from hybjax.keys import compute_digest, describe_value, stored_as
from hybjax.studies.parts import PartStore, Shard, select_shard
from hybjax.targets import Classification, Regression, get_target_class

PARSIMONIOUS = "parsimonious"
_PARSIMONIOUS_CLASSES = {
    Regression: ParsimoniousRegressor,
    Classification: ParsimoniousClassifier,
}
KEY = ["data", "method", "split", "settings"]
CURVES = ["best_score", "n_features", "mean_features", "diversity", "state_changes"]

SearchArguments = Mapping[str, Any]  # the arguments of ``make_search``


class TrainTestSplit(NamedTuple):
    X: pd.DataFrame
    X_test: pd.DataFrame
    y: np.ndarray
    y_test: np.ndarray


@stored_as("DataSet", "X", "y", classes="has_classes")
@dataclass(frozen=True)
class DataSet:
    """Features ``X`` of shape (n_samples, n_features), and the target ``y``."""

    X: pd.DataFrame
    y: np.ndarray
    has_classes: bool


@stored_as("Protocol", "regressor", "classifier", "train_rows", "multiclass_scoring")
@dataclass(frozen=True)
class Protocol:
    """The estimators and the split that all methods share."""

    regressor: Any
    classifier: Any
    train_rows: int | None  # at most this many, and at most half of the set
    multiclass_scoring: str = "f1_macro"

    def get_estimator_and_scoring(self, data: DataSet) -> tuple[Any, str]:
        """Return the estimator and the scorer's name for ``data``."""
        if not data.has_classes:
            return self.regressor, "neg_root_mean_squared_error"
        is_binary = len(np.unique(data.y)) == 2
        return self.classifier, "neg_log_loss" if is_binary else self.multiclass_scoring

    def split_rows(self, data: DataSet, seed: int) -> TrainTestSplit:
        """Split ``data`` with ``seed``. Standardise a regression target."""
        size = min(len(data.y) // 2, self.train_rows or len(data.y))
        can_stratify = data.has_classes and pd.Series(data.y).value_counts().min() > 1
        X, X_test, y, y_test = train_test_split(
            data.X,
            data.y,
            train_size=size,
            random_state=seed,
            stratify=data.y if can_stratify else None,
        )
        if data.has_classes:
            return TrainTestSplit(X, X_test, y, y_test)
        mean, scale = y.mean(), y.std()
        return TrainTestSplit(X, X_test, (y - mean) / scale, (y_test - mean) / scale)


def _convert_to_error(score: Any, scoring: str) -> Any:
    """Return ``score`` as a loss: negated for a neg_ scorer, and else 1 - score."""
    return -score if scoring.startswith("neg_") else 1 - score


def _evaluate_thresholds(
    search: ConsensusSearchCV, data_split: TrainTestSplit
) -> dict[str, Any]:
    """Return each threshold's test error, and the optimistic minimum of paper 2."""
    sizes = search.thresholds_["n_features"]
    test_scores = {
        size: search.choose(size, data_split.X, data_split.y).score(
            data_split.X_test, data_split.y_test
        )
        for size in sizes.unique()
    }
    errors = _convert_to_error(sizes.map(test_scores), search.scoring)
    return {
        "error_picked_on_test": errors.min(),
        "features_picked_on_test": sizes[errors.idxmin()],
        "thresholds": search.thresholds_["threshold"].tolist(),
        "threshold_features": sizes.tolist(),
        "threshold_errors": errors.tolist(),
    }


def _make_method(estimator: Any, name: str, **options: Any) -> BaseSearch:
    """Return the search ``name``. The parsimonious one reads only the target's type."""
    if name != PARSIMONIOUS:
        return make_search(name, estimator, **options)
    return _PARSIMONIOUS_CLASSES[get_target_class(estimator)]().set_params(**options)


def execute_run(
    protocol: Protocol, data: DataSet, options: SearchArguments, seed: int
) -> dict[str, Any]:
    """Fit the search in ``options`` on split ``seed`` of ``data``; return its row."""
    estimator, scoring = protocol.get_estimator_and_scoring(data)
    data_split = protocol.split_rows(data, seed)
    search = _make_method(estimator, scoring=scoring, random_state=seed, **options)
    start_time = time.perf_counter()
    search.fit(data_split.X, data_split.y)
    result = {
        "scoring": scoring,
        "seconds": time.perf_counter() - start_time,
        "cv_error": _convert_to_error(search.best_score_, scoring),
        "test_error": _convert_to_error(
            search.score(data_split.X_test, data_split.y_test), scoring
        ),
        "n_features": int(search.support_.sum()),
        "n_iter": search.n_iter_,
    }
    history = search.history_.reindex(columns=CURVES).astype(float)
    history["best_score"] = _convert_to_error(history["best_score"], scoring)
    result |= {f"curve_{name}": history[name].tolist() for name in CURVES}
    if isinstance(search, ConsensusSearchCV):
        result |= _evaluate_thresholds(search, data_split)
    return result


def _plan_runs(
    datasets: Mapping[str, DataSet],
    methods: Mapping[str, SearchArguments],
    protocol: Protocol,
    seeds: range,
) -> pd.DataFrame:
    """List the runs split by split, so that an interrupted comparison is balanced."""
    descriptions = {
        name: describe_value([data, protocol]) for name, data in datasets.items()
    }
    runs = []
    for seed, name, label in itertools.product(seeds, datasets, methods):
        settings = descriptions[name] + describe_value(methods[label])
        runs.append((name, label, seed, compute_digest(settings.encode()).hex()))
    return pd.DataFrame(runs, columns=KEY)


def compare_methods(
    datasets: Mapping[str, DataSet],
    methods: Mapping[str, SearchArguments],
    protocol: Protocol,
    n_splits: int,
    *,
    first_seed: int = 0,
    output: str | Path | None = None,
    shard: Shard = (0, 1),
    n_jobs: int | None = None,
    devices: Devices = None,
    verbose: int = 0,
) -> pd.DataFrame:
    """Return a row for each of ``datasets``, ``methods`` and ``n_splits`` splits.

    ``datasets`` maps a name to its data, and ``methods`` maps a label to the arguments
    of ``make_search``. ``protocol`` has the estimators and the training size. The
    keyword arguments are as in ``fbeta_study``.
    """
    for options in methods.values():  # reject an invalid option before any run
        _make_method(protocol.regressor, **options)
    seeds = range(first_seed, first_seed + n_splits)
    plan = select_shard(_plan_runs(datasets, methods, protocol, seeds), shard)
    store = PartStore(output, KEY)
    pending = store.find_pending(plan).to_dict("records")

    completed_count = len(plan) - len(pending)
    progress_bar = tqdm(
        pending,
        total=len(plan),
        initial=completed_count,
        unit="run",
        disable=not verbose,
    )
    for run in progress_bar:
        options = {"n_jobs": n_jobs, "devices": devices, **methods[run["method"]]}
        result = execute_run(protocol, datasets[run["data"]], options, run["split"])
        store.add(pd.DataFrame([run | result]))
    return store.get_rows(plan)
