"""Times each feature, in Python and from the command, at two sizes.

python experiments/features.py
"""

import os
import subprocess
import sys
import tempfile
import time

import numpy as np
import pandas as pd
from common import make_synthetic, save_result
from sklearn.linear_model import Ridge

from hybjax import (
    ConsensusSearchCV,
    GuidedSearchCV,
    ParsimoniousClassifier,
    ParsimoniousRegressor,
    ParsimonySearchCV,
    score_candidates,
)


def run_command(*options):
    arguments = [sys.executable, "-m", "hybjax", "data.path=table.csv", *options]
    subprocess.run(arguments, check=True, capture_output=True)


def make_operations(n_rows):
    X, y, _ = make_synthetic(n_rows, 40)
    X = pd.DataFrame(X).add_prefix("x").assign(text=np.resize(list("abcde"), n_rows))
    X.assign(y=y).to_csv("table.csv", index=False)
    short_run = {"max_iter": 30, "random_state": 0}
    limits = {"force_features": ["text"], "feature_groups": [[0, 1]], "max_features": 8}
    costs = {"feature_costs": {"x0": 20, "x1": 5}, "max_cost": 30}
    masks, two_targets = np.tri(40, dtype=bool), np.column_stack([y, X["x20"] + y])
    model = ParsimoniousRegressor(random_state=0)

    def fit(search, target=y):
        return lambda: search.fit(X, target)

    return {
        "regressor": fit(model),
        "explain": lambda: model.explain(X, y),
        "choose": lambda: model.choose(3, X, y),
        "predict": lambda: model.predict(X),
        "regressor with costs": fit(ParsimoniousRegressor(random_state=0, **costs)),
        "classifier": fit(ParsimoniousClassifier(random_state=0), y > 0),
        "guided ridge": fit(GuidedSearchCV(Ridge(), random_state=0)),
        "guided ridge, two targets": fit(
            GuidedSearchCV(Ridge(), random_state=0), two_targets
        ),
        "HYB": fit(ParsimonySearchCV(Ridge(), **short_run)),
        "HYB with constraints": fit(ParsimonySearchCV(Ridge(), **short_run, **limits)),
        "resuming HYB": fit(
            ParsimonySearchCV(Ridge(), **short_run, checkpoint=f"{n_rows}.npz")
        ),
        "adaptive": fit(ParsimonySearchCV(Ridge(), method="adaptive", **short_run)),
        "consensus": fit(
            ConsensusSearchCV(Ridge(), n_runs=5, n_trials=20, **short_run)
        ),
        "score_candidates": lambda: score_candidates(
            Ridge(), X.iloc[:, :40], y, masks, [{}] * 40
        ),
        "command: search and report": lambda: run_command(
            "data.target=y", "overwrite=true", "output=out"
        ),
        "command: choose": lambda: run_command(
            "choose=out", "n_features=3", "overwrite=true", "output=other"
        ),
        "command: predict": lambda: run_command(
            "predict=out", "overwrite=true", "output=out"
        ),
    }


def time_second_call(function):
    function()
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        times = {
            f"{n}_rows": {
                name: time_second_call(f) for name, f in make_operations(n).items()
            }
            for n in (2000, 20_000)
        }
    table = pd.DataFrame(times).rename_axis("feature").reset_index()
    print(table.to_string(index=False, float_format="%.3f"))
    save_result(table, "speed_features")
