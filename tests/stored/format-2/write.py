"""Write the files of format 2 in this directory. Run it with hybjax at 5aacc31."""

from contextlib import chdir
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

import hybjax
from hybjax.cli.main import main
from hybjax.studies.comparison import DataSet, Protocol, compare_methods

ROW_COUNT = 96
SWARM_SEARCHES = {
    "hyb": ("ParsimonySearchCV", {"max_iter": 6}),
    "adaptive": ("ParsimonySearchCV", {"max_iter": 6, "method": "adaptive"}),
    "guided": ("GuidedSearchCV", {}),
    "consensus": ("ConsensusSearchCV", {"max_iter": 3, "n_runs": 3, "n_trials": 2}),
}
CHECKPOINTS = [*SWARM_SEARCHES, "regressor", "regressor-outlier", "classifier"]
FAMILIES = ["linear", "kernel", "trees"]
FBETA_GRID = {
    "n_features": [8],
    "n_relevant": [2],
    "beta": [1.0],
    "n_particles": [5],
    "max_iter": 4,
    "methods": ["hyb"],
}
COMMAND = ["data.path=table.csv", "data.target=y", "explain=false", "progress=false"]


def make_table():
    """Six numeric columns and a categorical one. y depends on a, b and region."""
    values = np.sin(np.arange(ROW_COUNT * 6).reshape(ROW_COUNT, 6) ** 2 % 1009)
    X = pd.DataFrame(values.round(4), columns=list("abcdef"))
    X["region"] = np.array(["north", "south", "west"])[
        np.arange(ROW_COUNT) ** 2 % 7 % 3
    ]
    noise = np.cos(np.arange(ROW_COUNT) ** 2 % 101) / 3
    y = 3 * X["a"] - 2 * X["b"] + 2 * (X["region"] == "south") + noise
    return X, y.round(4).to_numpy(copy=True)


def make_search(name, **options):
    """Return the search whose checkpoint is ``name``.npz, with its X and y."""
    X, y = make_table()
    options["random_state"] = 0
    if name == "classifier":
        return hybjax.ParsimoniousClassifier(**options), X, y > np.median(y)
    if name.startswith("regressor"):
        y[5] = 999 if name.endswith("outlier") else y[5]
        return hybjax.ParsimoniousRegressor(**options), X, y
    class_name, settings = SWARM_SEARCHES[name]
    search = getattr(hybjax, class_name)(Ridge(), **settings, **options)
    return search, X.drop(columns="region"), y


def run_fbeta_study(n_seeds, output):
    return hybjax.fbeta_study(**FBETA_GRID, n_seeds=n_seeds, output=output)


def run_comparison(n_splits, output):
    X, y = make_table()
    return compare_methods(
        {"table": DataSet(X.drop(columns="region"), y, False)},
        {"hyb": {"name": "hyb", "max_iter": 2}},
        Protocol(Ridge(), None, None),
        n_splits,
        output=output,
    )


def write_files():
    for name in CHECKPOINTS:
        search, X, y = make_search(
            name, checkpoint=f"{name}.npz", callbacks=lambda row: row["iteration"] == 1
        )
        search.fit(X, y)
    run_fbeta_study(2, "fbeta")
    run_comparison(1, "comparison")
    X, y = make_table()
    X.assign(y=y).to_csv("table.csv", index=False)
    # A relative source keeps this machine's directories out of the results.
    with mock.patch.object(Path, "resolve", lambda path, strict=False: path):
        main([*COMMAND, "time_limit=1e-6", "output=unfinished"])
        for family in FAMILIES:
            main([*COMMAND, f"families={family}", f"output={family}"])
            main([f"predict={family}", "data.path=table.csv", f"output={family}"])
    for name in ("report.html", "columns.csv"):
        for path in Path().glob(f"*/{name}"):
            path.unlink()


if __name__ == "__main__":
    with chdir(Path(__file__).parent):
        write_files()
