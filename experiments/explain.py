"""How often explain's intervals cover the truth, and where its warnings fire.

python experiments/explain.py [DATA_DIRECTORY]

The directory has a manifest.csv with each set's name and task, and NAME.csv.gz with the
target last.
"""

import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression, Ridge

from hybjax import GuidedSearchCV, ParsimonySearchCV
from hybjax.explain import follows_row_order, giveaway

SLOPES = np.array([3, 1, 0.5, 0.2])  # of the first columns. The others are noise
# Each has a name, a search, rows, columns, whether the slopes apply, and tables.
SETTINGS = [
    ("signal", GuidedSearchCV(Ridge()), 100, 8, True, 40),
    ("signal", GuidedSearchCV(Ridge()), 2000, 8, True, 40),
    ("signal", GuidedSearchCV(Ridge(), min_features=12), 200, 60, True, 15),
    ("noise", GuidedSearchCV(Ridge(), min_features=10), 60, 300, False, 10),
    ("noise", ParsimonySearchCV(Ridge(), max_iter=60), 200, 100, False, 6),
]


def measure_coverage(
    search: Any, row_count: int, column_count: int, has_signal: bool, table_count: int
) -> dict[str, float]:
    """Without a column, its part of the target joins the noise of the kept model."""
    random, slopes, parts = np.random.default_rng(0), np.zeros(column_count), []
    slopes[: len(SLOPES)] = has_signal * SLOPES
    for seed in range(table_count):
        X = random.standard_normal((row_count, column_count))
        y = X @ slopes + random.standard_normal(row_count)
        table = search.set_params(random_state=seed).fit(X, y).explain(X, y)
        noise = np.sqrt(1 + np.square(slopes[~table["kept"]]).sum())
        table = table.assign(truth=np.hypot(noise, slopes) - noise)
        parts.append(table[table["kept"]])
    kept = pd.concat(parts)
    is_covered = kept["truth"].between(kept["low"], kept["high"])
    is_noise = kept["truth"] == 0
    return {
        "true intervals": (~is_noise).sum(),
        "true covered": is_covered[~is_noise].mean(),
        "noise intervals": is_noise.sum(),
        "noise covered": is_covered[is_noise].mean(),
        "noise above zero": (kept["low"][is_noise] > 0).mean(),
    }


def print_concerns(directory: Path) -> None:
    for row in pd.read_csv(directory / "manifest.csv").itertuples():
        table = pd.read_csv(directory / f"{row.name}.csv.gz")
        X, y = table.iloc[:, :-1], table.iloc[:, -1]
        model = Ridge() if row.task == "regression" else LogisticRegression()
        for concern in filter(None, [giveaway(model, X, y), follows_row_order(X, y)]):
            print(f"{row.name}: {concern.text}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    results = {
        (name, type(search).__name__, *sizes[:2]): measure_coverage(search, *sizes)
        for name, search, *sizes in SETTINGS
    }
    print(pd.DataFrame(results).T.round(3).to_string())
    if len(sys.argv) > 1:
        print_concerns(Path(sys.argv[1]))
