"""Runs hybparsimony 0.0.5 in its own environment: JSON in, measurements out."""

import contextlib
import io
import json
import sys
import warnings

import hybparsimony
import numpy as np
from common import measure_call, start_workers
from hybparsimony import Population
from hybparsimony.util.models import check_algorithm
from sklearn.linear_model import Ridge
from threadpoolctl import threadpool_limits


def run_search(job):
    data = np.load(job["data"])
    model = hybparsimony.HYBparsimony(
        algorithm=job["algorithm"],
        scoring=job["scoring"],
        maxiter=job["max_iter"],
        early_stop=job["patience"],
        rerank_error=0.001,
        seed_ini=job["seed"] + 1,
        n_jobs=job["n_jobs"],
        npart=job["n_particles"],
    )
    # Its SVC asks for probabilities and its MLP runs far longer. Both get
    # scikit-learn's defaults, as hybjax's do.
    model.algorithm = dict(check_algorithm(job["algorithm"], job["classes"]))
    for name in ("probability", "n_iter_no_change", "tol", "max_iter"):
        model.algorithm.pop(name, None)
    model.fit(data["X"], data["y"])
    return {"n_iter": len(model.bestSolList)}


def run_fbeta_study(job):
    """Run on the synthetic fitness. hybparsimony requires one hyperparameter."""
    n_iter, scores, beta, n_features = 0, {}, job["beta"], job["n_features"]
    algorithm = {
        "estimator": Ridge,
        "complexity": len,
        "unused": {"range": (0, 1), "type": Population.FLOAT},
    }
    for n_relevant in job["n_relevant"]:
        for seed in range(job["n_seeds"]):
            relevant = np.random.default_rng(seed).permutation(n_features) < n_relevant

            def fitness(particle, relevant=relevant, **_):
                mask = np.asarray(particle.columns)
                score = (
                    (1 + beta**2)
                    * (mask & relevant).sum()
                    / (beta**2 * relevant.sum() + mask.sum())
                )
                return np.array([score, mask.sum()]), None

            model = hybparsimony.HYBparsimony(
                fitness,
                algorithm=algorithm,
                maxiter=300,
                early_stop=35,
                seed_ini=seed + 1,
            )
            model.fit(np.zeros((4, n_features)), np.arange(4.0) / 3)
            n_iter += len(model.bestSolList)
            scores.setdefault(n_relevant, []).append(model.best_score)
    return {"n_iter": n_iter, "fbeta": [np.mean(values) for values in scores.values()]}


def prepare_job(job):
    """Return the function for ``job``, after starting joblib's workers."""
    warnings.simplefilter("ignore")
    threadpool_limits(job["threads"])
    start_workers(job["n_jobs"])
    return {"search": run_search, "fbeta": run_fbeta_study}[job["kind"]]


if __name__ == "__main__":
    job = json.loads(sys.argv[1])
    with contextlib.redirect_stdout(io.StringIO()):
        result = measure_call(prepare_job(job), job)
    print(json.dumps(result))
