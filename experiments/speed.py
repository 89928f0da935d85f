"""hybjax beside hybparsimony 0.0.5, on the same cores, data and folds.

    python experiments/speed.py DATA_DIRECTORY --peer VENV/bin/python [--parts ...]

Every measurement runs alone, in a new process. docs/speed.md has the method and the
current figures.
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from common import (
    RESULTS,
    compute_geometric_mean,
    load_dataset,
    make_papers_model,
    make_synthetic,
    save_result,
    split_dataset,
)

CORES = joblib.cpu_count()
# (set, training rows, iterations). A synthetic set is (columns, classes).
CANDIDATES = [
    ("tecator", 120, 60), ("housing", 253, 60), ((4000, 0), 100, 20),
    ((10, 0), 500, 30), ("crime", 997, 25), ("ames", 1000, 25), ("blog", 1000, 25),
    ("pol", 2000, 6), ("bank", 5000, 1), ("sonar", 104, 60), ((4000, 2), 100, 20),
    ("jasmine", 1492, 40), ("scene", 1200, 40), ("spambase", 4500, 25),
    ((10, 4), 300, 50), ("dna", 1593, 20), ((100, 8), 5000, 10),
]  # fmt: skip
FIRST_FIT = ["crime", "pol", "bank", "jasmine", "spambase", "waveform", "dna"]
FALLBACK = [
    ("SVC", "sonar", 104, 20), ("SVC", "spambase", 1000, 6),
    ("DecisionTreeRegressor", "housing", 253, 20),
    ("KNeighborsClassifier", "sonar", 104, 20), ("MLPRegressor", "housing", 253, 4),
]  # fmt: skip
ANSWER = [
    ("housing", 253), ("tecator", 120), ("colon", 31), ("jasmine", 1000),
    ("crime", 997),
]  # fmt: skip
SCALING = [(300, 50, 15), (3000, 50, 15), (300, 500, 15), (300, 50, 150)]
# Two of these slow NumPy, and the others would load executables from earlier runs.
UNSET_VARIABLES = (
    "OPENBLAS_CORETYPE",
    "OPENBLAS_L2_SIZE",
    "JAX_COMPILATION_CACHE_DIR",
    "HYBJAX_CACHE_DIR",
)


def run_script(python, script, job, **environment):
    environment |= {
        name: os.environ[name] for name in os.environ if name not in UNSET_VARIABLES
    }
    command = [python, str(Path(__file__).with_name(script)), json.dumps(job)]
    return json.loads(subprocess.check_output(command, env=environment))


def read_recorded_row(part, description):
    """Return the saved row of ``part`` for the case in ``description``."""
    table = pd.read_csv(RESULTS / f"speed_{part}.csv")
    keys = ["model", "set", "rows"]
    return table.set_index(keys).loc[[tuple(description[key] for key in keys)]].iloc[0]


class Benchmark:
    """Each public method yields the rows of one table."""

    def __init__(self, args, temporary_directory):
        self.args, self.temporary_directory = args, Path(temporary_directory)

    def _select_cases(self, cases, name_index=0):
        sets = self.args.sets
        return [case for case in cases if not sets or case[name_index] in sets]

    def _make_job(self, source, rows, iterations, **changes):
        if isinstance(source, tuple):
            X, y, has_classes = make_synthetic(rows, *source)
        else:
            X, y, has_classes = load_dataset(self.args.data, source)
            X, y, _, _ = split_dataset(X, y, has_classes, rows, seed=0)
        np.savez(self.temporary_directory / "data.npz", X=X, y=y)
        estimator, scoring = make_papers_model(has_classes)
        job = {
            "kind": "search",
            "method": "hyb",
            "data": str(self.temporary_directory / "data.npz"),
            "classes": bool(has_classes),
            "algorithm": type(estimator).__name__,
            "scoring": scoring,
            "n_particles": 15,
            "n_jobs": None,
            "max_iter": iterations,
            "patience": iterations,
            "seed": 1,
            "seeds": [0, 1],
            **changes,
        }
        return job, {
            "model": job["algorithm"],
            "set": source if isinstance(source, str) else "synthetic",
            "rows": rows,
            "columns": X.shape[1],
            "classes": len(np.unique(y)) * has_classes,
        }

    def _make_cache_directory(self):
        return tempfile.mkdtemp(dir=self.temporary_directory)

    def _run_hybjax(self, job, cache=None):
        cache = cache or self._make_cache_directory()
        return run_script(sys.executable, "run_hybjax.py", job, HYBJAX_CACHE_DIR=cache)

    def _find_fastest_setting(self, job):
        """Return hybparsimony's fastest jobs and BLAS threads, by short runs."""
        rows = len(np.load(job["data"])["y"])
        short_run = {"max_iter": 1 if rows > 500 else 3}
        short_run |= {"n_particles": 4} if rows >= 2000 else {}
        return min(
            ["1x1", f"1x{CORES}", f"{CORES}x1"],
            key=lambda setting: self._run_reference(job | short_run, setting)[
                "seconds"
            ],
        )

    def _run_reference(self, job, setting):
        n_jobs, threads = map(int, setting.split("x"))
        job = job | {"n_jobs": n_jobs, "threads": threads}
        return run_script(self.args.peer, "run_reference.py", job)

    def _measure_reference(self, part, job, description):
        """Return the columns that describe hybparsimony's run."""
        if part in self.args.recorded_peer:
            return read_recorded_row(part, description).filter(like="peer_").to_dict()
        setting = self._find_fastest_setting(job)
        run = self._run_reference(job, setting)
        times = {
            "peer_s": run["seconds"],
            "peer_ms": compute_ms_per_candidate(run, job),
        }
        return {"peer_jobs_x_threads": setting} | times

    def _compare_packages(self, part, job, description):
        row, (cold, warm) = (
            description | self._measure_reference(part, job, description),
            self._run_hybjax(job),
        )
        return row | {
            "iterations": warm["n_iter"],
            "ms": compute_ms_per_candidate(warm, job),
            "speedup": row["peer_ms"] / compute_ms_per_candidate(warm, job),
            "cold_s": cold["seconds"],
            "warm_s": warm["seconds"],
            "mib": warm["peak_mib"],
        }

    def _time_guided_search(self, job):
        """Return the times with an empty cache, with a filled one, and when warm."""
        job, cache = job | {"method": "guided"}, self._make_cache_directory()
        empty, warm = (run["seconds"] for run in self._run_hybjax(job, cache))
        (filled,) = self._run_hybjax(job | {"seeds": [0]}, cache)
        return {"empty_s": empty, "filled_s": filled["seconds"], "warm_s": warm}

    def candidates(self):
        for case in self._select_cases(CANDIDATES):
            yield self._compare_packages("candidates", *self._make_job(*case))

    def answer(self):
        for name, rows in self._select_cases(ANSWER):
            job, description = self._make_job(name, rows, 250, patience=35)
            row = (
                description
                | self._measure_reference("answer", job, description)
                | self._time_guided_search(job)
            )
            yield row | {
                f"speedup_{state}": row["peer_s"] / row[f"{state}_s"]
                for state in ("empty", "filled", "warm")
            }

    def first_fit(self):
        for name, rows in self._select_cases((name, 1000) for name in FIRST_FIT):
            job, description = self._make_job(name, rows, 0, method="guided")
            first, second = (run["seconds"] for run in self._run_hybjax(job))
            times = {"first_s": first, "second_s": second, "ratio": first / second}
            yield description | times

    def shapes(self):
        job = {"kind": "shapes", "n_jobs": None, "seeds": [0], "count": 300}
        yield from self._run_hybjax(job)[0]["rows"]

    def fallback(self):
        for algorithm, *case in self._select_cases(FALLBACK, 1):
            job, description = self._make_job(*case, algorithm=algorithm, n_jobs=CORES)
            job |= {"scoring": "accuracy"} if job["classes"] else {}
            yield self._compare_packages("fallback", job, description)

    def scaling(self):
        for n_classes, (rows, columns, particles) in itertools.product((0, 2), SCALING):
            job, description = self._make_job(
                (columns, n_classes), rows, 5, n_particles=particles
            )
            warm = self._run_hybjax(job)[1]
            measures = {"warm_s": warm["seconds"], "mib": warm["peak_mib"]}
            yield description | {"particles": particles} | measures

    def fbeta(self):
        relevant = [5, 45, 85, 125]
        job = {"kind": "fbeta", "n_features": 150, "n_relevant": relevant, "beta": 1.34}
        reference = self._run_reference(job | {"n_seeds": 16}, "1x1")
        hybjax_runs = self._run_hybjax(
            job | {"n_jobs": None, "n_seeds": 1000, "seeds": [0, 1000]}
        )
        for name, run in {"hybparsimony": reference, "hybjax": hybjax_runs[1]}.items():
            scores = zip(relevant, run["fbeta"], strict=True)
            yield {
                "package": name,
                "iterations_per_cpu_s": run["n_iter"] / run["cpu_seconds"],
                **{f"fbeta_{count}": score for count, score in scores},
            }


def compute_ms_per_candidate(run, job):
    return 1000 * run["seconds"] / run["n_iter"] / job["n_particles"]


def main():
    parts = [name for name in vars(Benchmark) if not name.startswith("_")]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("data")
    parser.add_argument("--peer", help="a Python with hybparsimony==0.0.5 and pandas<3")
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--sets", nargs="+", help="only these sets, and save nothing")
    parser.add_argument(
        "--recorded-peer",
        nargs="+",
        default=[],
        choices=["candidates", "answer", "fallback"],
        help="take hybparsimony's times in these parts from the saved tables",
    )
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        for part in args.parts:
            table = pd.DataFrame(getattr(Benchmark(args, temporary_directory), part)())
            print(f"\n{part}\n{table.to_string(index=False, float_format='%.3g')}")
            for name, values in table.filter(regex="^speedup|^ratio").items():
                spread = f"from {values.min():.1f} to {values.max():.1f}"
                mean = compute_geometric_mean(values)
                print(f"{name}: geometric mean {mean:.1f}, {spread}")
            sys.stdout.flush()
            if not args.sets:
                save_result(table, f"speed_{part}")


if __name__ == "__main__":
    main()
