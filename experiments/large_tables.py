"""A million rows beside one LightGBM fit, and two files through the command.

python experiments/large_tables.py friedman
python experiments/large_tables.py file melbourne.csv.gz Price
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from common import measure_call
from lightgbm import LGBMRegressor
from rival_methods import fit_tuned_trees
from rivals import compute_test_loss
from sklearn.datasets import make_friedman1
from sklearn.dummy import DummyClassifier, DummyRegressor

from hybjax import ParsimoniousRegressor


def time_friedman(n_rows):
    X, y = make_friedman1(n_rows, 50, noise=1, random_state=0)
    X_test, y_test = make_friedman1(50_000, 50, noise=1, random_state=1)
    resident = psutil.Process().memory_info().rss
    search_run = measure_call(
        lambda: {"model": ParsimoniousRegressor(random_state=0).fit(X, y)}
    )
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    baseline = measure_call(lambda: {"model": LGBMRegressor(verbose=-1).fit(X, y)})
    for name, run in {"hybjax": search_run, "LightGBM": baseline}.items():
        loss = compute_test_loss(run["model"], X_test, y_test, False)
        print(f"{name}: RMSE {loss:.3f} in {run['seconds']:.1f} s")
    print(search_run["model"].family_, search_run["model"].get_feature_names_out())
    print(f"memory beside the table: {(peak - resident) / X.nbytes:.1f} times its own")


def get_held_out_split(result, X, y, is_classification):
    """The command's own split."""
    from hybjax.data.splits import make_splitter

    splitter = make_splitter(5, X, y, None, is_classification, result["seed"])
    return splitter.hold_out(result["config"]["test_size"])


def time_command(path, target):
    with tempfile.TemporaryDirectory() as scratch:
        options = [
            f"data.path={path}",
            f"data.target={target}",
            f"output={scratch}/out",
        ]
        empty_cache = os.environ | {"XDG_CACHE_HOME": scratch}
        started = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "hybjax", *options], env=empty_cache, check=True
        )
        seconds = time.perf_counter() - started
        result = json.loads(Path(scratch, "out", "result.json").read_text())

    X = pd.read_csv(path)
    y, is_classification = X.pop(target).to_numpy(), result["task"] == "classification"
    train, test = get_held_out_split(result, X, y, is_classification)
    for name, date_format in result["date_formats"].items():
        X[name] = pd.to_datetime(X[name], format=date_format).astype(np.int64)
    X = X.astype(dict.fromkeys(X.select_dtypes(exclude="number"), "category"))
    no_skill = (DummyClassifier if is_classification else DummyRegressor)().fit(
        train, y[train]
    )
    no_skill_loss = compute_test_loss(no_skill, test, y[test], is_classification)
    assert np.isclose(no_skill_loss, result["held_out"]["no_skill"]["loss"]), (
        "another split"
    )
    baseline = fit_tuned_trees(X.iloc[train], y[train], is_classification, -1)
    loss = compute_test_loss(baseline, X.iloc[test], y[test], is_classification)
    print(f"{len(result['features'])} of {X.shape[1]} columns in {seconds:.0f} s")
    print(f"loss over that of all_trees: {-result['score'] / loss:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["friedman", "file"])
    parser.add_argument("path", nargs="?")
    parser.add_argument("target", nargs="?")
    parser.add_argument("--rows", type=int, default=1_000_000)
    args = parser.parse_args()
    if args.job == "friedman":
        time_friedman(args.rows)
    else:
        time_command(args.path, args.target)
