"""Survival times and counts, against the usual tools.

    python experiments/targets.py DIRECTORY survival ours
    python experiments/targets.py DIRECTORY survival cox_lasso forest
    python experiments/targets.py DIRECTORY counts ours rfecv

DIRECTORY has rotterdam, gbsg, pbc and nmes as Parquet files. ``cox_lasso`` and
``forest`` need scikit-survival, and do not import hybjax, so they can run in another
environment. Each run replaces its methods' rows in results/targets_TASK.csv.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import sklearn
from sklearn.feature_selection import RFECV
from sklearn.metrics import get_scorer, mean_poisson_deviance
from sklearn.model_selection import GridSearchCV, KFold, train_test_split
from sklearn.preprocessing import StandardScaler

RESULTS = Path(__file__).parent / "results"
TABLES = {
    "survival": ["gbsg", "pbc", "rotterdam", "wide"],
    "counts": ["nmes", "claims"],
}
PENALTY_COUNT = 30  # of the L1 path, from the empty model down to a hundredth of that


def simulate_wide(random):
    """450 patients and 2,000 markers in blocks of 20. Five markers set the risk."""
    blocks = np.repeat(random.normal(size=(450, 100)), 20, axis=1)
    X = pd.DataFrame(0.6 * blocks + 0.8 * random.normal(size=(450, 2000)))
    risk = X.iloc[:, :100:20] @ [0.8, -0.7, 0.6, -0.5, 0.5]
    event_time, censoring = random.exponential([np.exp(-risk), np.full(450, 2)])
    times = np.minimum(event_time, censoring)
    return X.add_prefix("marker").assign(event=event_time <= censoring, time=times)


def simulate_claims(random, count=30_000):
    """Motor policies with 0.12 claims a year. Five of 15 columns set the rate."""
    X = pd.DataFrame(random.normal(size=(count, 10))).add_prefix("noise")
    X = X.assign(
        age=random.uniform(18, 85, count),
        power=random.gamma(6, 15, count),
        bonus=random.integers(50, 150, count),
        log_density=random.normal(6, 1.5, count),
        region=pd.Categorical(random.integers(0, 6, count)),
    )
    log_rate = (
        np.exp((18 - X["age"]) / 8) * X["power"] / 70
        + 0.003 * X["power"]
        + 0.01 * X["bonus"]
        + 0.15 * X["log_density"]
        + np.array([0, 0.3, -0.3, 0.1, -0.2, 0.4])[X["region"].cat.codes]
    )
    rate, exposure = np.exp(log_rate), random.uniform(0.1, 1.4, count).clip(max=1)
    claims = random.poisson(0.12 * rate / rate.mean() * exposure)
    return X.assign(exposure=exposure, target=claims)


def load_split(directory, name, seed):
    """Return the training rows, and a test third that is stratified by any event."""
    simulate = {"wide": simulate_wide, "claims": simulate_claims}.get(name)
    if simulate:
        table = simulate(np.random.default_rng(seed))
    else:
        table = pd.read_parquet(directory / f"{name}.parquet").drop(columns="is_test")
    strata = table.get("event")
    return train_test_split(table, test_size=1 / 3, random_state=seed, stratify=strata)


def separate_survival(table):
    y = table[["event", "time"]].to_records(index=False)
    return table.drop(columns=["event", "time"]), np.asarray(y, y.dtype.descr)


def separate_counts(table):
    X = table.drop(columns=["target", "exposure"], errors="ignore")
    return X, table["target"], table.get("exposure", pd.Series(1.0, table.index))


def fit_survival(method, train, test, seed):
    """Return the test rows' concordance, and the number of input columns kept."""
    (X, y), (X_test, y_test) = map(separate_survival, (train, test))
    if method == "ours":
        from hybjax import ParsimoniousSurvivalAnalysis

        model = ParsimoniousSurvivalAnalysis(random_state=seed).fit(X, y)
        return {
            "concordance": model.score(X_test, y_test),
            "kept": model.support_.sum(),
        }
    from sksurv.ensemble import RandomSurvivalForest
    from sksurv.linear_model import CoxnetSurvivalAnalysis

    X, X_test = (
        pd.get_dummies(part, prefix_sep="=", drop_first=True, dtype=float)
        for part in (X, X_test)
    )
    scaler = StandardScaler().fit(X)
    table, test_table = (scaler.transform(p.fillna(X.median())) for p in (X, X_test))
    if method == "forest":
        model = RandomSurvivalForest(min_samples_leaf=15, random_state=seed)
        model, used = model.fit(table, y), X.columns
    else:
        lasso = CoxnetSurvivalAnalysis(
            l1_ratio=1, n_alphas=PENALTY_COUNT, alpha_min_ratio=0.01
        )
        grid = {"alphas": [[alpha] for alpha in lasso.fit(table, y).alphas_]}
        folds = KFold(5, shuffle=True, random_state=seed)
        model = GridSearchCV(lasso, grid, cv=folds, error_score=0.5).fit(table, y)
        used = X.columns[model.best_estimator_.coef_[:, 0] != 0]
    kept = len({name.partition("=")[0] for name in used})
    return {"concordance": model.score(test_table, y_test), "kept": kept}


def fit_counts(method, train, test, seed):
    """Return the test deviance, the column count, and predicted over actual totals."""
    (X, y, exposure), (X_test, y_test, test_exposure) = map(
        separate_counts, (train, test)
    )
    if method == "ours":
        from hybjax import ParsimoniousRegressor

        model = ParsimoniousRegressor(loss="poisson", random_state=seed)
        model.fit(X, y, exposure=exposure)
    else:
        from lightgbm import LGBMRegressor

        X, X_test = (
            part.apply(lambda c: c.cat.codes if c.dtype == "category" else c)
            for part in (X, X_test)
        )
        trees = LGBMRegressor(
            objective="poisson", importance_type="gain", n_jobs=1, verbose=-1
        )
        with sklearn.config_context(enable_metadata_routing=True):
            scorer = get_scorer("neg_mean_poisson_deviance")
            model = RFECV(
                trees.set_fit_request(sample_weight=True),
                cv=KFold(5, shuffle=True, random_state=seed),
                scoring=scorer.set_score_request(sample_weight=True),
            ).fit(X, y / exposure, sample_weight=exposure)
    predicted = model.predict(X_test) * test_exposure
    return {
        "deviance": mean_poisson_deviance(y_test, predicted),
        "kept": model.support_.sum(),
        "train_total": model.predict(X) @ exposure / y.sum(),
        "test_total": predicted.sum() / y_test.sum(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("task", choices=TABLES)
    parser.add_argument("methods", nargs="+")
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--splits", type=int, default=5)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    fit = fit_survival if options.task == "survival" else fit_counts
    path, rows = RESULTS / f"targets_{options.task}.csv", []
    for name in options.tables or TABLES[options.task]:
        for method in options.methods:
            for seed in range(options.splits):
                split = load_split(options.directory, name, seed)
                started = time.process_time()
                row = {"table": name, "method": method, "seed": seed}
                row |= fit(method, *split, seed)
                rows.append(row | {"cpu_seconds": time.process_time() - started})
                print(*rows[-1].values(), flush=True)
    table = pd.DataFrame(rows)
    if path.exists():
        table = pd.concat([pd.read_csv(path), table])
    table = table.drop_duplicates(["table", "method", "seed"], keep="last")
    table.to_csv(path, index=False, float_format="%.4g")
    print(table.drop(columns="seed").groupby(["table", "method"]).mean().round(4))


if __name__ == "__main__":
    main()
