"""The false discovery rate and power of confirm_features, beside two other methods.

python experiments/false_discoveries.py [--repeats 20] [--methods ...] [--scenarios ...]

Each repeat fits a default estimator and confirms its columns on the same rows. Results
are added to results/false_discoveries.csv, and repeats that it has are skipped. The
method "boruta" needs the package Boruta.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.covariance import LedoitWolf
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LassoCV

from hybjax import ParsimoniousClassifier, ParsimoniousRegressor

FDR = 0.1
RESULTS = Path(__file__).parent / "results" / "false_discoveries.csv"
KEYS = ["scenario", "method", "repeat"]

Random = np.random.Generator


class Table(NamedTuple):
    X: np.ndarray
    y: np.ndarray  # integers for classes
    true_columns: np.ndarray
    covariance: np.ndarray | None  # if the columns are Gaussian


def make_chain(column_count: int) -> np.ndarray:
    """Return a covariance in which neighbouring columns have a correlation of 0.5."""
    indices = np.arange(column_count)
    return 0.5 ** np.abs(indices[:, None] - indices)


def draw_gaussian(random: Random, row_count: int, covariance: np.ndarray) -> np.ndarray:
    noise = random.standard_normal((row_count, len(covariance)))
    return noise @ np.linalg.cholesky(covariance).T


def draw_linear(
    random: Random, row_count: int, covariance: np.ndarray, slope: float, count: int
) -> Table:
    X = draw_gaussian(random, row_count, covariance)
    true_columns = random.choice(len(covariance), count, replace=False)
    signal = X[:, true_columns] @ random.choice([-slope, slope], count)
    return Table(
        X, signal + random.standard_normal(row_count), true_columns, covariance
    )


def draw_labels(table: Table) -> Table:
    return table._replace(y=(table.y > 0).astype(int))


def draw_nonlinear(random: Random) -> Table:
    """Half of the six true columns have no linear effect."""
    covariance, true_columns = make_chain(24), np.arange(0, 18, 3)
    X = draw_gaussian(random, 500, covariance)
    a, b, c, d, e, f = X[:, true_columns].T
    signal = 0.5 * a + np.sin(2 * b) + 0.6 * c**2 + d * e + np.maximum(f, 0)
    return Table(X, signal + random.standard_normal(len(X)), true_columns, covariance)


def draw_curved(random: Random) -> Table:
    """Six null columns are noisy functions of true ones, such as y's own terms."""
    table = draw_nonlinear(random)
    a, b, c, d, e, f = table.X[:, table.true_columns].T
    curves = np.column_stack([a**2, np.sin(2 * b), c**2, d * e, np.abs(e), f**2])
    noise = 0.5 * random.standard_normal(curves.shape)
    table.X[:, -6:] = curves / curves.std(0) + noise
    return table._replace(covariance=None)


SCENARIOS: dict[str, Callable[[Random], Table]] = {
    "linear": lambda random: draw_linear(random, 400, make_chain(40), 0.22, 12),
    "nonlinear": draw_nonlinear,
    "correlated": lambda random: draw_labels(
        draw_linear(random, 400, 0.7 + 0.3 * np.eye(30), 0.6, 12)
    ),
    "curved": draw_curved,
    "wide": lambda random: draw_linear(random, 150, make_chain(200), 0.6, 10),
    "noise": lambda random: draw_labels(draw_linear(random, 200, make_chain(30), 0, 0)),
}


def select_by_hybjax(table: Table, seed: int) -> np.ndarray:
    is_labelled = table.y.dtype.kind == "i"
    search = (ParsimoniousClassifier if is_labelled else ParsimoniousRegressor)(
        random_state=seed, n_jobs=1
    )
    confirmed = search.fit(table.X, table.y).confirm_features(table.X, table.y, FDR)
    return confirmed["confirmed"].to_numpy()


def find_knockoff_diagonal(covariance: np.ndarray) -> np.ndarray:
    """Return the knockoffs' diagonal of maximum entropy, by coordinate ascent."""
    diagonal = np.full(len(covariance), np.linalg.eigvalsh(covariance)[0])
    inverse = np.linalg.inv(2 * covariance - np.diag(diagonal))
    for index in np.tile(np.arange(len(diagonal)), 10):
        column = inverse[:, index].copy()
        change = (1 / column[index] - diagonal[index]) / 2
        diagonal[index] += change
        inverse += change / (1 - change * column[index]) * np.outer(column, column)
    return diagonal


def select_by_knockoffs(table: Table, seed: int) -> np.ndarray:
    """Knockoff+ on lasso coefficients, with the true covariance where there is one."""
    X, covariance = table.X, table.covariance
    if covariance is None:
        X = (X - X.mean(0)) / X.std(0)
        covariance = LedoitWolf().fit(X).covariance_
    diagonal = np.diag(find_knockoff_diagonal(covariance))
    shift = np.linalg.solve(covariance, diagonal)
    spread = 2 * diagonal - diagonal @ shift
    random = np.random.default_rng([seed, 1])
    knockoffs = X - X @ shift + draw_gaussian(random, len(X), spread)
    lasso = LassoCV(alphas=30, eps=0.01).fit(np.hstack([X, knockoffs]), table.y)
    gains = np.subtract(*np.abs(lasso.coef_).reshape(2, -1))
    for threshold in np.sort(np.abs(gains[gains != 0])):
        if 1 + np.sum(gains <= -threshold) <= FDR * np.sum(gains >= threshold):
            return gains >= threshold
    return np.zeros(len(gains), bool)


def select_by_boruta(table: Table, seed: int) -> np.ndarray:
    """Boruta with 30 forests of 40 trees of depth 5. It states no error rate."""
    from boruta import BorutaPy

    is_labelled = table.y.dtype.kind == "i"
    forest = (RandomForestClassifier if is_labelled else RandomForestRegressor)(
        max_depth=5, max_features="sqrt"
    )
    boruta = BorutaPy(forest, n_estimators=40, max_iter=30, random_state=seed)
    return boruta.fit(table.X, table.y).support_


METHODS = {
    "hybjax": select_by_hybjax,
    "knockoffs": select_by_knockoffs,
    "boruta": select_by_boruta,
}


def run_repeat(scenario: str, method: str, repeat: int) -> dict[str, float]:
    table = SCENARIOS[scenario](np.random.default_rng(repeat))
    started = time.process_time()
    selected = METHODS[method](table, repeat)
    found = selected[table.true_columns]
    return {
        "false_fraction": (selected.sum() - found.sum()) / max(selected.sum(), 1),
        "power": found.mean() if len(found) else np.nan,
        "cpu_seconds": time.process_time() - started,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--scenarios", nargs="+", choices=SCENARIOS, default=SCENARIOS)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    rows = pd.read_csv(RESULTS).to_dict("records") if RESULTS.exists() else []
    done = {tuple(row[name] for name in KEYS) for row in rows}
    for repeat in range(options.repeats):
        for scenario in options.scenarios:
            for method in options.methods:
                if (key := (scenario, method, repeat)) not in done:
                    rows.append(dict(zip(KEYS, key, strict=True)) | run_repeat(*key))
                    table = pd.DataFrame(rows).sort_values(KEYS)
                    table.round(3).to_csv(RESULTS, index=False)
    groups = pd.DataFrame(rows).groupby(KEYS[:2])
    summary = groups[["false_fraction", "power"]].agg(["mean", "sem"])
    print(summary.assign(repeats=groups.size()).round(3).to_string())


if __name__ == "__main__":
    main()
