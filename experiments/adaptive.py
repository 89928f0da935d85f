"""The adaptive swarm beside HYB and hybparsimony.

python experiments/adaptive.py DATA_DIRECTORY PART [--peer PYTHON] [--seeds 3] [--save]

candidates  its loss after a quarter of the candidates that HYB scores
slow        its wall time to hybparsimony's final loss, where JAX cannot solve the fits
step        the CPU time of a step, beside that of scoring its particles
refine      which of the two refines the guided search better
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import jax
import joblib
import numpy as np
import pandas as pd
from common import (
    compute_geometric_mean,
    load_dataset,
    make_papers_model,
    make_synthetic,
    measure_call,
    save_result,
    split_dataset,
    start_workers,
)
from scipy.stats import randint
from sklearn.ensemble import RandomForestRegressor
from sklearn.model_selection import check_cv
from sklearn.neural_network import MLPRegressor
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from hybjax import Adaptive, GuidedSearchCV, ParsimonySearchCV, Swarm, init, tell
from hybjax.evaluation.executors import programs

SETS = [
    *("bodyfat", "colon", "concrete", "crime", "housing"),
    *("jasmine", "no2", "sonar", "spambase", "tecator"),
]
REFINED_SETS = ["puma", "pol", "cpu", "ailerons"]
CORES = joblib.cpu_count()
RMSE = "neg_root_mean_squared_error"

# By hybparsimony's names: the estimator, its set and scoring, what is fixed on that
# side to match, and ranges that are narrowed on both sides to keep the run short.
SLOW_MODELS = {
    "SVC": (SVC(), "sonar", "balanced_accuracy", {"probability": False}, {}),
    "MLPRegressor": (
        MLPRegressor(activation="logistic", solver="lbfgs", random_state=0),
        "housing",
        RMSE,
        {"max_iter": 200, "tol": 1e-4, "random_state": 0},
        {},
    ),
    "RandomForestRegressor": (
        RandomForestRegressor(n_estimators=10, random_state=0),
        "housing",
        RMSE,
        {"n_estimators": 10, "random_state": 0},
        {"max_depth": (2, 20), "min_samples_split": (2, 25)},
    ),
}


def log_row(row):
    print(json.dumps(row, default=float), file=sys.stderr, flush=True)
    return row


def load_split(directory, name, seed, max_rows=1000):
    X, y, has_classes = load_dataset(directory, name)
    return *split_dataset(
        X, y, has_classes, min(len(y) // 2, max_rows), seed
    ), has_classes


def make_swarm_search(estimator, y, has_classes, seed, **options):
    """Return a search on hybparsimony's unshuffled folds."""
    folds = check_cv(5, y, classifier=has_classes)
    options = {"preprocess": False, "n_jobs": 1, "random_state": seed} | options
    return ParsimonySearchCV(estimator, cv=folds, **options)


def compare_at_quarter_budget(directory, name, seed):
    X, y, X_test, y_test, has_classes = load_split(directory, name, seed)
    estimator, scoring = make_papers_model(has_classes)

    def run(**options):
        search = make_swarm_search(
            estimator, y, has_classes, seed, scoring=scoring, **options
        )
        search.fit(X, y)
        test_loss = -search.score(X_test, y_test)
        return search, np.array([-search.best_score_, search.support_.sum(), test_loss])

    hyb, hyb_metrics = run()
    quarter = hyb.n_iter_ // 4
    _, adaptive_metrics = run(method="adaptive", max_iter=quarter)
    hyb_early = hyb.history_["best_score"][quarter - 1] / hyb.best_score_
    cv_loss, size_ratio, test_loss = adaptive_metrics / hyb_metrics
    row = {
        "name": name,
        "columns": X.shape[1],
        "hyb_iterations": hyb.n_iter_,
        "hyb_kept": hyb_metrics[1],
        "hyb_at_a_quarter/hyb": hyb_early,
        "cv_loss/hyb": cv_loss,
        "kept/hyb": size_ratio,
        "test_loss/hyb": test_loss,
    }
    return log_row(row)


def compare_candidate_counts(args):
    runs = [
        compare_at_quarter_budget(args.data, n, s)
        for n in SETS
        for s in range(args.seeds)
    ]
    runs = pd.DataFrame(runs).set_index("name")
    table = runs.groupby("name").apply(compute_geometric_mean)
    table.loc["all"] = compute_geometric_mean(runs)
    table.loc["all but colon"] = compute_geometric_mean(runs.drop("colon"))
    return table.reset_index()


def run_reference(python, X, y, **job):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "data.npz"
        np.savez(path, X=X, y=y)
        script = Path(__file__).with_name("run_adaptive_reference.py")
        command = [python, script, json.dumps(job | {"data": str(path)})]
        process = subprocess.run(command, stdout=subprocess.PIPE, check=True)
    return json.loads(process.stdout)


def time_slow_model(args, model, seed):
    estimator, name, scoring, fixed, ranges = SLOW_MODELS[model]
    X, y, _, _, has_classes = load_split(args.data, name, seed, max_rows=150)
    job = {"model": model, "scoring": scoring, "fixed": fixed, "ranges": ranges}
    run = partial(run_reference, args.peer, X, y, classes=has_classes, seed=seed, **job)
    n_jobs = min((1, CORES), key=lambda n: run(n_jobs=n, max_iter=3)["seconds"])
    reference = run(n_jobs=n_jobs, max_iter=250)
    space = {name: randint(low, high + 1) for name, (low, high) in ranges.items()}

    def fit_adaptive(**options):
        options |= {
            "scoring": scoring,
            "param_distributions": space or None,
            "n_jobs": CORES,
        }
        search = make_swarm_search(
            estimator, y, has_classes, seed, method="adaptive", **options
        )
        return {"score": search.fit(X, y).best_score_, "n_iter": search.n_iter_}

    def has_reached_reference(row):
        return row["best_score"] >= reference["score"] - 1e-9

    start_workers(CORES)
    programs._slots.clear()  # so that every run pays for its compilation
    result = measure_call(lambda: fit_adaptive(callbacks=[has_reached_reference]))
    row = {
        "model": model,
        "set": name,
        "seed": seed,
        "peer_score": reference["score"],
        "score": result["score"],
        "peer_iterations": reference["n_iter"],
        "iterations": result["n_iter"],
        "peer_jobs": n_jobs,
        "peer_s": reference["seconds"],
        "seconds": result["seconds"],
        "speedup": reference["seconds"] / result["seconds"],
    }
    if not has_reached_reference({"best_score": result["score"]}):
        row["speedup"] = np.nan
    return log_row(row)


def time_slow_models(args):
    jax.config.update("jax_enable_compilation_cache", False)
    seeds = range(args.seeds)
    return pd.DataFrame(
        time_slow_model(args, model, seed) for seed in seeds for model in SLOW_MODELS
    )


def time_step(_, n_steps=20):
    """Return the median CPU times of a swarm step and of the rest of an iteration."""
    X, y, has_classes = make_synthetic(100, 4000, n_classes=2)
    swarm = Swarm(Adaptive(), n_features=X.shape[1], blended=(True,))
    state, steps, iterations = init(swarm, jax.random.key(0)), [], []
    for scores in np.random.default_rng(0).random((n_steps, swarm.n_particles)):
        state = jax.block_until_ready(programs.call(tell, swarm, state, scores))
        steps.append(time.process_time())

    search = make_swarm_search(
        make_papers_model(has_classes)[0], y, has_classes, 0, method="adaptive"
    )
    callbacks = [lambda _: iterations.append(time.process_time())]
    search.set_params(max_iter=n_steps, callbacks=callbacks).fit(X, y)
    step_ms, iteration_ms = 1000 * np.median(np.diff([steps, iterations]), axis=1)
    return pd.DataFrame([{"step_ms": step_ms, "scoring_ms": iteration_ms - step_ms}])


def compare_refinements(directory, name, seed):
    """Yield a row for each method. ``max_features`` makes the search use a swarm."""
    X, y, X_test, y_test, has_classes = load_split(directory, name, seed, max_rows=400)
    estimator, scoring = make_papers_model(has_classes)
    for method in ("hyb", "adaptive"):
        search = GuidedSearchCV(estimator, scoring=scoring, method=method, n_jobs=1)
        search.set_params(max_features=10, random_state=seed).fit(X, y)
        row = {
            "name": name,
            "seed": seed,
            "method": method,
            "iterations": (search.history_["stage"] == "swarm").sum(),
            "kept": search.support_.sum(),
            "reported_loss": -search.best_score_,
            "test_loss": -search.score(X_test, y_test),
        }
        yield log_row(row)


def compare_all_refinements(args):
    pairs = [(name, seed) for name in REFINED_SETS for seed in range(args.seeds)]
    return pd.DataFrame(
        row for pair in pairs for row in compare_refinements(args.data, *pair)
    )


def main():
    parts = {
        "candidates": compare_candidate_counts,
        "slow": time_slow_models,
        "step": time_step,
        "refine": compare_all_refinements,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data")
    parser.add_argument("part", choices=parts)
    parser.add_argument("--peer", help="the Python of hybparsimony's environment")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--save", action="store_true", help="to experiments/results")
    args = parser.parse_args()
    if args.part == "slow" and not args.peer:
        parser.error("slow needs --peer")
    with threadpool_limits(1):
        table = parts[args.part](args)
    print(table.to_string(index=False, float_format="%.3f"))
    if args.save:
        save_result(table, f"adaptive_{args.part}")


if __name__ == "__main__":
    main()
