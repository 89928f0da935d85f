"""The parsimonious estimators beside Lasso, best subsets, RFECV and Boruta.

    python experiments/rivals.py DATA loss     # every method, on three splits
    python experiments/rivals.py DATA time     # beside RFECV, cold and warm
    python experiments/rivals.py DATA report   # the tables and the plot

A run replaces its own rows in experiments/results, so ``--methods`` and ``--sets`` can
redo a part.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial

import joblib
import numpy as np
import pandas as pd
from common import (
    RESULTS,
    compute_geometric_mean,
    load_dataset,
    save_result,
    split_dataset,
    start_workers,
)
from rival_methods import RIVALS, SELECTING, rfecv_trees
from sklearn.metrics import log_loss, root_mean_squared_error

DEVELOPMENT_SETS = [
    *("adult", "ames", "california", "cpu", "crime", "diamonds", "housing", "jasmine"),
    *("kin8nm", "kr_vs_kp", "madelon", "mfeat_factors", "musk", "pol", "prostate"),
    *("residential", "sonar", "spambase", "tecator", "waveform"),
]
OTHER_SETS = [
    *("ada_prior", "ailerons", "bank", "blog", "bodyfat", "colon", "concrete", "dna"),
    *("elevators", "meta", "no2", "pm10", "puma", "riboflavin", "scene", "strike"),
]
TALL = ("adult", "california", "diamonds")
KEYS = ["name", "seed", "method"]
MIN_PROBABILITY = 1e-6


def load_split(directory, name, seed):
    X, y, is_classification = load_dataset(directory, name)
    n_train = len(X) * 3 // 4 if name in TALL else min(1000, len(X) // 2)
    return *split_dataset(X, y, is_classification, n_train, seed), is_classification


def compute_test_loss(model, X, y, is_classification):
    if not is_classification:
        return root_mean_squared_error(y, model.predict(X))
    probabilities = model.predict_proba(X).clip(MIN_PROBABILITY, 1)
    return log_loss(y, probabilities / probabilities.sum(1, keepdims=True))


def fit_default(X, y, is_classification, seed):
    import hybjax

    search_class = (
        hybjax.ParsimoniousClassifier
        if is_classification
        else hybjax.ParsimoniousRegressor
    )
    return search_class(random_state=seed).fit(X, y)


def measure_method(method, data, seed, boruta_kept):
    X, y, X_test, y_test, is_classification = data
    if method != "hybjax":
        kept, model = RIVALS[method](X, y, is_classification, 1)
        inputs = X_test[:, kept] if method.endswith("trees") else X_test
        loss = compute_test_loss(model, inputs, y_test, is_classification)
        return {"kept": kept.sum(), "test_loss": loss}
    search = fit_default(X, y, is_classification, seed)
    sizes = search.front_["n_features"]
    as_small = search.choose(sizes[sizes <= boruta_kept].max(), X, y)
    return {
        "kept": search.support_.sum(),
        "test_loss": compute_test_loss(search, X_test, y_test, is_classification),
        "reported_loss": -search.best_score_,
        "loss_at_boruta_size": compute_test_loss(
            as_small, X_test, y_test, is_classification
        ),
        "family": search.family_,
    }


def read_results(name):
    path = RESULTS / f"{name}.csv"
    return pd.read_csv(path) if path.exists() else pd.DataFrame(columns=[*KEYS, "kept"])


def record_row(name, row):
    rows = pd.concat([read_results(name), pd.DataFrame([row])])
    rows = rows.drop_duplicates(KEYS, keep="last").sort_values(KEYS)
    save_result(rows.infer_objects(), name)
    print(*row.values(), flush=True)


def run_losses(directory, names, methods):
    for name in names:
        for seed in range(3):
            data = load_split(directory, name, seed)
            for method in methods:
                kept = read_results("rivals").set_index(KEYS)["kept"]
                boruta_kept = kept.get((name, seed, "boruta_trees"), np.inf)
                row = measure_method(method, data, seed, boruta_kept)
                record_row(
                    "rivals", dict(zip(KEYS, (name, seed, method), strict=True)) | row
                )


def measure_seconds(function):
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def time_default(directory, name):
    """Print the times of a first fit and a second one, imports aside."""
    import hybjax.estimators.parsimonious  # noqa: F401

    X, y, *_, is_classification = load_split(directory, name, 0)
    print(
        *(
            measure_seconds(partial(fit_default, X, y, is_classification, 0))
            for _ in range(2)
        )
    )


def run_times(directory, names):
    """RFECV gets the best of one thread, a thread a core, and a process a core."""
    n_cores = joblib.cpu_count()
    start_workers(n_cores)
    for name in names:
        X, y, *_, is_classification = load_split(directory, name, 0)
        job_counts = [(1, 1), (n_cores, 1), (n_cores, n_cores)]
        baseline = min(
            measure_seconds(partial(rfecv_trees, X, y, is_classification, *w))
            for w in job_counts
        )
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, __file__, directory, "one", "--sets", name]
            empty = os.environ | {"XDG_CACHE_HOME": cache}
            printed = subprocess.check_output(command, env=empty)
        cold, warm = map(float, printed.split())
        times = {"rfecv_trees": baseline, "hybjax_cold": cold, "hybjax_warm": warm}
        for method, value in times.items():
            row = {"name": name, "seed": 0, "method": method, "seconds": value}
            record_row("rivals_time", row)


def compute_ratios(runs):
    """For each set, the geometric means over its splits."""
    by_split = runs.assign(kept=runs["kept"].clip(lower=1)).set_index(KEYS)
    loss, kept = (by_split[column].unstack() for column in ("test_loss", "kept"))
    own = by_split.xs("hybjax", level="method")
    selecting = loss[[baseline.__name__ for baseline in SELECTING]]
    best = selecting.groupby("name").mean().idxmin(axis=1)
    best_loss = pd.Series({key: loss.loc[key, best[key[0]]] for key in loss.index})
    table = pd.DataFrame(
        {
            "kept": own["kept"],
            "loss": own["test_loss"],
            "loss/rfecv": own["test_loss"] / loss["rfecv_trees"],
            "loss/best": own["test_loss"] / best_loss.rename_axis(KEYS[:2]),
            "kept/rfecv": own["kept"] / kept["rfecv_trees"],
            "small/boruta": own["loss_at_boruta_size"] / loss["boruta_trees"],
            "loss/reported": own["test_loss"] / own["reported_loss"],
        }
    )
    table = table.groupby("name").apply(compute_geometric_mean)
    families = own["family"].groupby("name").agg(lambda f: "".join(f.str[0]))
    return table.assign(best_rival=best, families=families)


def plot_results(runs, path):
    """Each method's loss against its columns, both over those of all_trees."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.8), layout="constrained")
    panels = {"20 sets designed on": DEVELOPMENT_SETS, "16 other sets": OTHER_SETS}
    for axes, title in zip(figure.subplots(1, 2), panels, strict=True):
        values = runs[runs["name"].isin(panels[title])].set_index(KEYS)
        values = values[["kept", "test_loss"]].clip(lower={"kept": 1, "test_loss": 0})
        whole = values.xs("all_trees", level="method")
        for method, rows in values.groupby("method"):
            point = compute_geometric_mean(rows.droplevel("method") / whole)
            colour = "tab:red" if method == "hybjax" else "tab:gray"
            axes.scatter(100 * point["kept"], point["test_loss"], color=colour)
            place = 100 * point["kept"], point["test_loss"]
            axes.annotate(
                method, place, (0, 6), textcoords="offset points", ha="center"
            )
        axes.set(title=title, xlabel="columns kept, %", xscale="log", xlim=(6, 150))
        axes.set_xticks([10, 20, 50, 100], ["10", "20", "50", "100"])
        axes.margins(y=0.15)
    figure.axes[0].set_ylabel("test loss over that of all_trees")
    figure.savefig(path, dpi=100)


def print_report():
    runs = read_results("rivals")
    for names in (DEVELOPMENT_SETS, OTHER_SETS):
        table = compute_ratios(runs[runs["name"].isin(names)]).dropna()
        table.loc["all"] = compute_geometric_mean(table.select_dtypes("number"))
        print(table.to_string(float_format="%.3f"), end="\n\n")
    plot_results(runs, RESULTS.parents[1] / "docs" / "rivals.png")
    times = read_results("rivals_time").pivot(
        index="name", columns="method", values="seconds"
    )
    times.loc["all"] = compute_geometric_mean(times)
    print(times.to_string(float_format="%.2f"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("job", choices=["loss", "time", "report", "one"])
    parser.add_argument("--sets", nargs="+")
    parser.add_argument("--methods", nargs="+", default=[*RIVALS, "hybjax"])
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    if args.job == "loss":
        run_losses(args.data, args.sets or DEVELOPMENT_SETS + OTHER_SETS, args.methods)
    elif args.job == "time":
        run_times(args.data, args.sets or DEVELOPMENT_SETS)
    elif args.job == "one":
        time_default(args.data, *args.sets)
    else:
        print_report()


if __name__ == "__main__":
    main()
