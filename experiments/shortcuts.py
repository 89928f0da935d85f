"""The speed-up of each fast path: a warm HYB search with it, and without it.

python experiments/shortcuts.py DATA_DIRECTORY [--paths NAME ...]
"""

import argparse
import warnings
from contextlib import nullcontext
from dataclasses import replace
from functools import cache
from unittest.mock import patch

import jax
import pandas as pd
from common import (
    load_dataset,
    make_papers_model,
    make_synthetic,
    measure_call,
    save_result,
    split_dataset,
)
from sklearn.linear_model import Ridge

from hybjax import ParsimonySearchCV
from hybjax.evaluation.executors import programs
from hybjax.models import linalg, panels
from hybjax.models.kernel_ridge import KernelRidgeFamily
from hybjax.models.kernel_ridge.iterative import IterativeSolver
from hybjax.models.kernel_ridge.shared_factor import SharedFactorSolver
from hybjax.models.logistic import LogisticFamily
from hybjax.models.logistic.descent import rounds
from hybjax.models.ridge import RidgeFamily

N_ITERATIONS = 6


def patch_solvers(family, change):
    """Return a patch that applies ``change`` to each solver. None removes one."""
    original = family.shortcuts

    def list_solvers(*arguments):
        return tuple(filter(None, map(change, original(*arguments))))

    return patch.object(family, "shortcuts", list_solvers)


def remove_solvers(family, is_removed):
    return patch_solvers(family, lambda solver: None if is_removed(solver) else solver)


# How each is disabled, and its cases: a set or (columns, classes), and its rows.
PATHS = {
    "ridge: Gram matrices": (
        remove_solvers(RidgeFamily, lambda _: True),
        [("crime", 997)],
    ),
    "rbf: one factorisation": (
        remove_solvers(
            KernelRidgeFamily, lambda solver: isinstance(solver, SharedFactorSolver)
        ),
        [("tecator", 120), ("housing", 253)],
    ),
    "rbf: conjugate gradients": (
        remove_solvers(
            KernelRidgeFamily, lambda solver: isinstance(solver, IterativeSolver)
        ),
        [("crime", 997)],
    ),
    "logistic: descent": (
        remove_solvers(LogisticFamily, lambda _: True),
        [("sonar", 104), ("spambase", 4500)],
    ),
    "logistic: float32": (
        remove_solvers(LogisticFamily, lambda solver: solver.dtype == "float32"),
        [("spambase", 4500)],
    ),
    "logistic: sampled Hessians": (
        patch_solvers(LogisticFamily, lambda solver: replace(solver, sample=False)),
        [((100, 8), 5000)],
    ),
    "logistic: pooled start": (
        patch.object(
            rounds, "_start_from_pooled_fit", lambda task, start, run: run(task, start)
        ),
        [((100, 8), 5000)],
    ),
    "Cholesky by panels": (
        patch.multiple(
            panels,
            compute_inverse_factor=linalg.compute_inverse_factor,
            solve=linalg.solve,
        ),
        [("tecator", 120), ("housing", 253)],
    ),
}


def measure_ms_per_candidate(directory, source, n_rows, is_ridge, ablation):
    """Return the time of a candidate in the faster of two warm searches."""
    if isinstance(source, tuple):
        X, y, has_classes = make_synthetic(n_rows, *source)
    else:
        X, y, has_classes = load_dataset(directory, source)
        X, y, _, _ = split_dataset(X, y, has_classes, n_rows, seed=0)
    estimator = Ridge() if is_ridge else make_papers_model(has_classes)[0]
    # A long search is announced, so that every specialized solver is compiled.
    search = ParsimonySearchCV(estimator, preprocess=False, random_state=0)
    search.set_params(callbacks=lambda row: row["iteration"] + 1 == N_ITERATIONS)
    programs._slots.clear()
    with ablation:
        runs = [measure_call(lambda: {"fit": search.fit(X, y)}) for _ in range(3)]
    seconds = min(run["seconds"] for run in runs[1:])
    return 1000 * seconds / N_ITERATIONS / search.n_particles


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--paths", nargs="+", choices=PATHS, help="and save nothing")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    jax.config.update("jax_enable_compilation_cache", False)
    original = cache(
        lambda *case: measure_ms_per_candidate(args.data, *case, nullcontext())
    )
    rows = []
    for name in args.paths or PATHS:
        ablation, cases = PATHS[name]
        for source, n_rows in cases:
            case = source, n_rows, name.startswith("ridge")
            ms_with = original(*case)
            ms_without = measure_ms_per_candidate(args.data, *case, ablation)
            row = {"path": name, "set": source, "rows": n_rows, "ms": ms_with}
            rows.append(row | {"ms_without": ms_without, "gain": ms_without / ms_with})
            print(*rows[-1].values(), flush=True)
    if not args.paths:
        save_result(pd.DataFrame(rows), "speed_shortcuts")


if __name__ == "__main__":
    main()
