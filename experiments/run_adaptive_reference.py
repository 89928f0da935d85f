"""One whole hybparsimony search for adaptive.py, in its own environment."""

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
from threadpoolctl import threadpool_limits


def run_search(job):
    algorithm = dict(check_algorithm(job["model"], job["classes"]))
    for name, value in job["fixed"].items():
        algorithm[name] = {"value": value, "type": Population.CONSTANT}
    for name, bounds in job["ranges"].items():
        algorithm[name] = {"range": tuple(bounds), "type": Population.INTEGER}
    model = hybparsimony.HYBparsimony(
        scoring=job["scoring"],
        maxiter=job["max_iter"],
        early_stop=35,
        rerank_error=0.001,
        seed_ini=job["seed"] + 1,
        n_jobs=job["n_jobs"],
        npart=15,
        algorithm=algorithm,
    )
    data = np.load(job["data"])
    model.fit(data["X"], data["y"])
    return {"score": model.best_score, "n_iter": len(model.bestSolList)}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    job = json.loads(sys.argv[1])
    start_workers(job["n_jobs"])
    with threadpool_limits(1), contextlib.redirect_stdout(io.StringIO()):
        result = measure_call(run_search, job)
    print(json.dumps(result))
