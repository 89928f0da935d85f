"""The tables behind paper 2's figures 1 to 5, and its equations 5 and 6."""

import itertools

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_score

from hybjax.swarm.crossover import compute_decaying_fraction

INPUTS = ["gamma", "n_particles", "n_features", "n_relevant", "beta"]

# These are all the paper's.
BETA = 1.34  # at which methods are compared
N_FEATURES = 150  # at which the number of relevant features is varied
MAX_ITER = 300
MIN_SCORES = (0.80, 0.85, 0.90, 0.95)  # on both precision and recall
FITTED_BETAS = (0.92, 1.64)
ALPHAS = {"minus_fbeta": 4.0, "n_iter": 2.0}  # of the two Ridge fits
N_FOLDS = 10
SIMULATED_PARTICLES = 15
SIMULATED_FEATURES = (40, 127, 276, 378)  # of its four data sets


def label_runs(runs: pd.DataFrame) -> pd.DataFrame:
    """Return ``runs`` with a ``label``, ordered by method and then by gamma."""
    setting = ["method", "gamma"]
    methods = runs[setting].drop_duplicates().sort_values(setting)
    names = [
        name.upper() + ("" if np.isnan(gamma) else f" {gamma:g}")
        for name, gamma in methods.to_numpy()
    ]
    labels = pd.Categorical(names, names, ordered=True)
    return runs.merge(methods.assign(label=labels), on=setting)


def select_nearest_runs(runs: pd.DataFrame, **values: float) -> pd.DataFrame:
    """Return the ``runs`` whose columns are closest to ``values``."""
    for column, value in values.items():
        distance = (runs[column] - value).abs()
        runs = runs[distance == distance.min()]
    return runs


def find_best_betas(runs: pd.DataFrame) -> pd.DataFrame:
    """Return the beta with the best minimum of precision and recall in ``runs``.

    There is a row for each grid point and each ``demand`` that this minimum meets.
    """
    axes = ["label", "n_particles", "n_features", "n_relevant"]
    by_beta = label_runs(runs).groupby([*axes, "beta"], observed=True)
    averages = by_beta[["precision", "recall"]].mean()
    table = averages.min(axis=1).rename("min_score").reset_index()
    highest = table.groupby(axes, observed=True)["min_score"].transform("max")
    # Where several betas tie, as when all are perfect, their median is taken.
    tied = table[table["min_score"] == highest].groupby(axes, observed=True)
    best = tied[["beta", "min_score"]].median().reset_index()
    return pd.concat(
        best[best["min_score"] >= min_score].assign(demand=min_score)
        for min_score in MIN_SCORES
    )


def _fit_equation(inputs: pd.DataFrame, target: pd.Series, alpha: float) -> list[float]:
    """Return the coefficients, the intercept and the cross-validated RMSE."""
    model = Ridge(alpha).fit(inputs, target)
    folds = KFold(N_FOLDS, shuffle=True, random_state=0)
    scoring = "neg_root_mean_squared_error"
    scores = cross_val_score(model, inputs, target, cv=folds, scoring=scoring)
    return [*model.coef_, model.intercept_, -scores.mean()]


def fit_equations(runs: pd.DataFrame) -> pd.DataFrame:
    """Return Ridge fits of -Fbeta and of the last iteration, on HYB's ``runs``.

    They fit the mean of each grid point. With too few points, the table is empty.
    """
    fitted = runs[runs["gamma"].notna() & runs["beta"].between(*FITTED_BETAS)]
    points = fitted.groupby(INPUTS)[["fbeta", "n_iter"]].mean().reset_index()
    points["minus_fbeta"] = -points["fbeta"]
    rows = [
        [name, *_fit_equation(points[INPUTS], points[name], alpha)]
        for name, alpha in ALPHAS.items()
        if len(points) >= N_FOLDS
    ]
    return pd.DataFrame(rows, columns=["target", *INPUTS, "intercept", "rmse"])


def simulate_equations(fitted: pd.DataFrame) -> pd.DataFrame:
    """Return the predictions of ``fitted`` equations on the grid of figure 5."""
    gammas, betas = np.arange(12) / 10, np.arange(*FITTED_BETAS, 0.1)
    points = [
        (gamma, SIMULATED_PARTICLES, size, relevant, beta)
        for size in SIMULATED_FEATURES
        for relevant in np.arange(size / 10, size, 5)
        for gamma, beta in itertools.product(gammas, betas)
    ]
    grid = pd.DataFrame(points, columns=INPUTS)
    slopes, intercepts = fitted[INPUTS].to_numpy(), fitted["intercept"].to_numpy()
    minus_fbeta, n_iter = (grid.to_numpy() @ slopes.T + intercepts).T
    return grid.assign(fbeta=-minus_fbeta, n_iter=n_iter)


def compute_means(runs: pd.DataFrame, *by: str) -> pd.DataFrame:
    """Return the means of ``runs`` by method and columns ``by``, at ``BETA``."""
    groups = label_runs(select_nearest_runs(runs, beta=BETA)).groupby(
        ["label", *by], observed=True
    )
    return groups[["fbeta", "n_iter"]].mean().reset_index()


def compute_crossover_fractions(runs: pd.DataFrame) -> pd.DataFrame:
    """Return equation 1 for each gamma in ``runs`` and each iteration."""
    pairs = itertools.product(runs["gamma"].dropna().unique(), range(MAX_ITER))
    grid = pd.DataFrame(pairs, columns=["gamma", "iteration"])
    fractions = compute_decaying_fraction(*grid.to_numpy(float).T)
    return grid.assign(pcrossover=np.asarray(fractions))
