"""The parsimonious estimators beside RFECV and CatBoost, on tables with categories.

    python experiments/business.py DIRECTORY [DIRECTORY ...] --methods default rfecv

A directory has a manifest.csv, and a Parquet file for each table with the columns
``target`` and ``is_test``. Its baselines.csv, if any, supplies the baselines' losses.
A run replaces its own rows in experiments/results/business.csv, and prints the ratios.
The baselines catboost, realmlp and tabm need ``pip install catboost pytabkit``.
"""

import argparse
import time
import warnings
from functools import partial
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from common import RESULTS, compute_geometric_mean, save_result, start_workers
from rival_methods import fit_tuned_trees, select_by_rfecv
from rivals import compute_test_loss, measure_seconds
from sklearn.model_selection import KFold

KEYS = ["name", "method"]
# Tables that informed the design. The others were first run when it was final.
DEVELOPMENT = [
    *("arrhythmia", "credit_data", "eucalyptus", "melbourne", "mlc_churn", "movies"),
    *("wives_hours", "wa_churn", "attrition", "hpc_data", "Sacramento", "ames"),
]
MAX_BAGGED_ROWS = 3000  # up to which CatBoost is the mean of five folds' models


def load_table(path, is_classification):
    """Return the training and test rows. A regression's target is standardised."""
    X = pd.read_parquet(path)
    is_test, y = X.pop("is_test").to_numpy(), X.pop("target").to_numpy()
    if not is_classification:
        y = (y - y[~is_test].mean()) / y[~is_test].std()
    return X[~is_test], y[~is_test], X[is_test], y[is_test]


def run_hybjax(X, y, X_test, y_test, is_classification, **options):
    import hybjax

    name = "ParsimoniousClassifier" if is_classification else "ParsimoniousRegressor"
    search = getattr(hybjax, name)(random_state=0, **options).fit(X, y)
    weights = search.ensemble_weights_
    return {
        "kept": search.support_.sum(),
        "test_loss": compute_test_loss(search, X_test, y_test, is_classification),
        "reported_loss": -search.best_score_,
        "weights": " ".join(f"{name}:{weights[name]:.1f}" for name in weights),
    }


def run_rfecv(X, y, X_test, y_test, is_classification, n_jobs=1, n_processes=1):
    """Rank on category codes, and refit on the categories."""
    codes = X.apply(lambda c: c.cat.codes if c.dtype == "category" else c)
    kept = select_by_rfecv(
        codes.to_numpy(float), y, is_classification, n_jobs, n_processes
    )
    model = fit_tuned_trees(X.loc[:, kept], y, is_classification, n_jobs)
    loss = compute_test_loss(model, X_test.loc[:, kept], y_test, is_classification)
    return {"kept": kept.sum(), "test_loss": loss}


def run_catboost(X, y, X_test, y_test, is_classification):
    """Fit its defaults on all columns, stopped early on a fifth of the rows."""
    import catboost

    text = X.columns[X.dtypes == "category"].tolist()
    X, X_test = (
        t.astype(dict.fromkeys(text, object)).fillna(dict.fromkeys(text, ""))
        for t in (X, X_test)
    )
    name = "CatBoostClassifier" if is_classification else "CatBoostRegressor"
    folds, models = list(KFold(5, shuffle=True, random_state=0).split(X)), {}
    for train, test in folds[: 5 if len(X) <= MAX_BAGGED_ROWS else 1]:
        model = getattr(catboost, name)(
            cat_features=text, verbose=0, allow_writing_files=False, thread_count=1
        )
        validation = X.iloc[test], y[test]
        model.fit(
            X.iloc[train], y[train], eval_set=validation, early_stopping_rounds=50
        )
        models[str(len(models))] = model
    method = "predict_proba" if is_classification else "predict"
    mean = np.mean([getattr(model, method)(X_test) for model in models.values()], 0)
    fitted = argparse.Namespace(**{method: lambda _: mean})
    return {
        "kept": X.shape[1],
        "test_loss": compute_test_loss(fitted, X_test, y_test, is_classification),
    }


def run_pytabkit(model_name, X, y, X_test, y_test, is_classification):
    """Fit a network's defaults on all columns, with medians for missing numbers."""
    import pytabkit

    medians = X.median(numeric_only=True)
    suffix = "Classifier" if is_classification else "Regressor"
    options = {"val_metric_name": "cross_entropy"} if is_classification else {}
    model = getattr(pytabkit, f"{model_name}_{suffix}")(
        device="cpu", n_threads=1, random_state=0, **options
    )
    model.fit(X.fillna(medians), y)
    loss = compute_test_loss(model, X_test.fillna(medians), y_test, is_classification)
    return {"kept": X.shape[1], "test_loss": loss}


METHODS = {
    "default": run_hybjax,
    "best": lambda *table: run_hybjax(*table, preset="best"),
    "rfecv": run_rfecv,
    "catboost": run_catboost,
    "realmlp": partial(run_pytabkit, "RealMLP_TD"),
    "tabm": partial(run_pytabkit, "TabM_D"),
}


def time_table(name, table):
    """Return the wall times of a first fit, and of RFECV's fastest parallel setting."""
    import hybjax.estimators.parsimonious  # noqa: F401 (imports are not timed)

    core_count = joblib.cpu_count()
    start_workers(core_count)
    settings = [(core_count, 1), (core_count, core_count)]
    row = {
        "name": name,
        "rfecv": min(measure_seconds(partial(run_rfecv, *table, *s)) for s in settings),
        "default": measure_seconds(partial(run_hybjax, *table)),
    }
    print(*row.values(), flush=True)
    return row


def read_results(directories):
    path = RESULTS / "business.csv"
    tables = [pd.read_csv(path)] if path.exists() else []
    for published in (directory / "baselines.csv" for directory in directories):
        if published.exists():
            table = pd.read_csv(published).rename(columns={"baseline": "method"})
            tables.append(table[[*KEYS, "kept", "test_loss"]].assign(is_published=True))
    return pd.concat([*tables, pd.DataFrame(columns=["is_published"])])


def record_result(row):
    path = RESULTS / "business.csv"
    rows = pd.concat(
        [pd.read_csv(path) if path.exists() else None, pd.DataFrame([row])]
    )
    save_result(rows.drop_duplicates(KEYS, keep="last").sort_values(KEYS), "business")
    print(*row.values(), flush=True)


def print_ratios(directories):
    runs = read_results(directories)
    published = runs["name"][runs["is_published"].notna()].unique()
    runs = runs.drop_duplicates(KEYS, keep="last").set_index(KEYS)
    loss, kept = runs["test_loss"].unstack(), runs["kept"].unstack()
    for method in loss.columns.intersection(["default", "best"]):
        table = pd.DataFrame(
            {
                "loss/rfecv": loss[method] / loss["rfecv"],
                "loss/catboost": loss[method] / loss["catboost"],
                "kept/rfecv": kept[method] / kept["rfecv"],
                "loss/reported": loss[method] / runs["reported_loss"].unstack()[method],
            }
        ).dropna(how="all")
        is_development = table.index.isin(DEVELOPMENT)
        groups = {
            "published baselines": table.index.isin(published),
            "development": is_development,
            "other": ~is_development,
        }
        means = pd.DataFrame(
            {name: compute_geometric_mean(table[rows]) for name, rows in groups.items()}
        ).T
        print(
            method, pd.concat([table, means]).to_string(float_format="%.3f"), sep="\n"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", nargs="+", type=Path)
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=["default"])
    parser.add_argument("--sets", nargs="+")
    parser.add_argument("--time", action="store_true", help="write business_time.csv")
    args, times = parser.parse_args(), []
    warnings.simplefilter("ignore")
    for directory in args.directories:
        manifest = pd.read_csv(directory / "manifest.csv", index_col="name")
        for name, task in manifest["task"].items():
            if task in ("survival", "counts") or name not in (args.sets or [name]):
                continue
            is_classification = task != "regression"
            table = load_table(directory / f"{name}.parquet", is_classification)
            if args.time:
                times.append(time_table(name, (*table, is_classification)))
                save_result(pd.DataFrame(times), "business_time")
                continue
            for method in args.methods:
                started = time.process_time()
                row = {"name": name, "method": method} | METHODS[method](
                    *table, is_classification
                )
                record_result(
                    row | {"cpu_seconds": round(time.process_time() - started, 1)}
                )
    print_ratios(args.directories)


if __name__ == "__main__":
    main()
