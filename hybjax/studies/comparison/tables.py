"""Summary tables of a comparison's runs."""

import itertools

import pandas as pd
from scipy.stats import mannwhitneyu

AVERAGED_COLUMNS = [
    "test_error",
    "cv_error",
    "n_features",
    "n_iter",
    "seconds",
    "error_picked_on_test",
    "features_picked_on_test",
]
TESTED_COLUMNS = ["test_error", "n_features"]
THRESHOLD_LISTS = {
    "thresholds": "threshold",
    "threshold_errors": "test_error",
    "threshold_features": "n_features",
}


def summarise_runs(runs: pd.DataFrame) -> pd.DataFrame:
    """Return the means of ``runs`` over splits, and the best cross-validated run."""
    key = ["data", "method"]
    groups = runs.groupby(key, sort=False)
    table = groups[[name for name in AVERAGED_COLUMNS if name in runs]].mean()
    table["test_error_std"] = groups["test_error"].std()
    table["splits"] = groups.size()
    best = runs.loc[groups["cv_error"].idxmin()].set_index(key)
    return table.join(
        best[["cv_error", *TESTED_COLUMNS]].add_prefix("best_")
    ).reset_index()


def compute_p_values(runs: pd.DataFrame) -> pd.DataFrame:
    """Return p-values for each pair of methods on each data set in ``runs``.

    The test is the two-sided Wilcoxon-Mann-Whitney test.
    """
    rows = []
    for name, dataset_runs in runs.groupby("data", sort=False):
        methods = dataset_runs.groupby("method", sort=False)
        for (first, a), (second, b) in itertools.combinations(methods, 2):
            p_values = [
                _compute_p_value(a[column], b[column]) for column in TESTED_COLUMNS
            ]
            rows.append([name, first, second, *p_values])
    columns = [
        "data",
        "method",
        "against",
        *(f"p_{column}" for column in TESTED_COLUMNS),
    ]
    return pd.DataFrame(rows, columns=columns)


def _compute_p_value(a: pd.Series, b: pd.Series) -> float:
    all_tied = pd.concat([a, b]).eq(a.iloc[0]).all()  # for which SciPy may give NaN
    return 1.0 if all_tied else float(mannwhitneyu(a, b).pvalue)


def summarise_thresholds(runs: pd.DataFrame) -> pd.DataFrame:
    """Return the consensus ``runs``' mean test error and size by threshold.

    This is table 3 of paper 2.
    """
    lists = runs.dropna(subset="thresholds")[["data", "method", *THRESHOLD_LISTS]]
    by_threshold = lists.explode(list(THRESHOLD_LISTS)).rename(columns=THRESHOLD_LISTS)
    by_threshold = by_threshold.astype(dict.fromkeys(THRESHOLD_LISTS.values(), float))
    groups = by_threshold.groupby(["data", "method", "threshold"], sort=False)
    return groups.mean().reset_index()
