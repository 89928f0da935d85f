"""Runs hybjax in a new process: one job as JSON in, its measurements as JSON out."""

import json
import sys
import warnings

import numpy as np
import psutil
from common import make_synthetic, measure_call, start_workers
from sklearn.base import is_classifier
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import check_cv
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPRegressor
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor

from hybjax import GuidedSearchCV, ParsimonySearchCV, fbeta_study

ESTIMATORS = {  # by hybparsimony's names
    "KernelRidge": KernelRidge(kernel="rbf"),
    "LogisticRegression": LogisticRegression(),
    "SVC": SVC(),
    "DecisionTreeRegressor": DecisionTreeRegressor(),
    "KNeighborsClassifier": KNeighborsClassifier(),
    "MLPRegressor": MLPRegressor(activation="logistic", solver="lbfgs"),
}


def run_search(job, seed):
    data, estimator = np.load(job["data"]), ESTIMATORS[job["algorithm"]]
    options = {"scoring": job["scoring"], "n_jobs": job["n_jobs"], "random_state": seed}
    if job["method"] == "hyb":
        folds = check_cv(5, data["y"], classifier=is_classifier(estimator))
        options |= {name: job[name] for name in ("max_iter", "patience", "n_particles")}
        model = ParsimonySearchCV(estimator, cv=folds, preprocess=False, **options)
    else:
        model = GuidedSearchCV(estimator, **options)
    return {"n_iter": model.fit(data["X"], data["y"]).n_iter_}


def fit_many_shapes(job, seed):
    """Run guided searches of many tables, no two of which share an executable."""
    process, rows = psutil.Process(), []
    for index in range(job["count"]):
        X, y, _ = make_synthetic(48 + 16 * (index % 25), 4 + 8 * (index // 25), 2)
        GuidedSearchCV(LogisticRegression(), random_state=seed).fit(X, y)
        if (index + 1) % 50 == 0:
            n_maps = len(process.memory_maps(grouped=False))
            mib = process.memory_info().rss >> 20
            rows.append({"tables": index + 1, "memory_maps": n_maps, "mib": mib})
    return {"rows": rows}


def run_fbeta_study(job, seed):
    axes = {
        "n_features": [job["n_features"]],
        "n_relevant": job["n_relevant"],
        "beta": [job["beta"]],
    }
    runs = fbeta_study(
        methods=["hyb"],
        n_particles=[15],
        n_seeds=job["n_seeds"],
        first_seed=seed,
        **axes,
    )
    return {
        "n_iter": int(runs["n_iter"].sum()),
        "fbeta": runs.groupby("n_relevant")["fbeta"].mean().tolist(),
    }


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    warnings.simplefilter("ignore")
    start_workers(job["n_jobs"] or 1)
    function = {
        "search": run_search,
        "shapes": fit_many_shapes,
        "fbeta": run_fbeta_study,
    }[job["kind"]]
    print(json.dumps([measure_call(function, job, seed) for seed in job["seeds"]]))
