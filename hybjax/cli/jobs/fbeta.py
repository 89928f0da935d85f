"""The Fbeta experiment: run the missing runs, and write tables and figures."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hybjax.cli.io.figures import save_figure
from hybjax.cli.options import CommandOptions, convert_to_list
from hybjax.plots.studies import plot_distributions, plot_lines
from hybjax.storage import write_csv, write_parquet
from hybjax.studies.fbeta import analysis, fbeta_study
from hybjax.swarm import Hyb, Method

LIST_SETTINGS = ("n_particles", "n_features", "n_relevant", "beta")
SCALAR_SETTINGS = ("n_seeds", "max_iter", "patience", "max_share")
OUTCOMES = ("fbeta", "n_iter")


def _generate_figures(
    runs: pd.DataFrame, betas: pd.DataFrame, fitted: pd.DataFrame
) -> Iterator[tuple[int, list[Callable]]]:
    """Yield the number and panels of each figure of paper 2 that ``runs`` supports."""
    if len(fractions := analysis.compute_crossover_fractions(runs)):
        yield 1, [partial(plot_lines, fractions, "iteration", "pcrossover", "gamma")]
    if len(betas):
        yield 2, [partial(plot_distributions, betas, "demand", "beta", "n_particles")]

    means = analysis.compute_means(runs, "n_particles")
    yield 3, [partial(plot_lines, means, "label", y, "n_particles") for y in OUTCOMES]

    subset = analysis.select_nearest_runs(
        runs, beta=analysis.BETA, n_features=analysis.N_FEATURES
    )
    relevant_counts = np.unique(subset["n_relevant"])[::2]
    subset = analysis.label_runs(subset[subset["n_relevant"].isin(relevant_counts)])
    violins = partial(plot_distributions, violins=True)
    yield 4, [partial(violins, subset, "n_relevant", "fbeta", "label")]

    if len(fitted):
        grid = analysis.simulate_equations(fitted)
        yield (
            5,
            [
                partial(plot_distributions, grid, "n_features", y, "gamma")
                for y in OUTCOMES
            ],
        )


def _write_analysis(runs: pd.DataFrame, output: Path) -> None:
    betas, fitted = analysis.find_best_betas(runs), analysis.fit_equations(runs)
    fixed_width_runs = analysis.select_nearest_runs(
        runs, n_features=analysis.N_FEATURES
    )
    by_demand = betas.groupby("demand")["beta"].agg(["median", "count"])
    write_csv(output / "equations.csv", fitted)
    write_csv(
        output / "by_relevant.csv",
        analysis.compute_means(fixed_width_runs, "n_relevant"),
    )
    write_csv(output / "best_beta.csv", by_demand.reset_index())
    for figure_number, panels in _generate_figures(runs, betas, fitted):
        save_figure(output / f"figure{figure_number}.png", *panels)


def _expand_methods(settings: dict[str, Any]) -> Iterator[str | Method]:
    """Yield the methods in ``settings``, with one HYB method for each gamma."""
    for name in convert_to_list(settings["methods"]):
        if name == "hyb":
            yield from (
                Hyb(gamma=gamma) for gamma in convert_to_list(settings["gamma"])
            )
        else:
            yield name


def run_study(
    settings: dict[str, Any],
    options: CommandOptions,
    output: Path,
    **study_options: Any,
) -> pd.DataFrame:
    """Run the study in ``settings``, write it to ``output``, and return its summary.

    ``options`` has the cores and devices. ``study_options`` are passed to
    ``fbeta_study``.
    """
    grid = {name: settings[name] for name in SCALAR_SETTINGS}
    grid |= {name: convert_to_list(settings[name]) for name in LIST_SETTINGS}
    runs = fbeta_study(
        methods=list(_expand_methods(settings)),
        output=output,
        n_jobs=options.n_jobs,
        devices=options.devices,
        **grid,
        **study_options,
    )
    write_parquet(output / "runs.parquet", runs)
    if runs.empty:
        return runs
    if settings["n_shards"] == 1:
        _write_analysis(runs, output)
    return analysis.compute_means(runs)
