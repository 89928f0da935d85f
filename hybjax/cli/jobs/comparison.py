"""The comparison experiment: run the missing runs, and write tables and figures."""

import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from hydra.utils import instantiate

from hybjax.cli.io import dataset
from hybjax.cli.io.figures import save_figure
from hybjax.cli.io.files import EXCEL, PARQUET
from hybjax.cli.options import CommandOptions, DataOptions, convert_to_list
from hybjax.plots.studies import plot_curves
from hybjax.storage import write_csv, write_parquet
from hybjax.studies import comparison

Settings = dict[str, Any]

MAX_CLASS_CODES = 10  # integer targets with more distinct values are quantities
TABLE_SUFFIXES = {".csv", ".tsv", *EXCEL, *PARQUET}
NON_SWARM_METHODS = ("guided", "all_features", "parsimonious")  # ignore the swarm size
CURVE_LABELS = {
    "curve_best_score": "best cross-validated error",
    "curve_mean_features": "mean features",
    "curve_diversity": "diversity",
    "curve_state_changes": "state changes",
}


def _is_table(path: Path) -> bool:
    suffixes = {suffix.lower() for suffix in path.suffixes}
    return bool(suffixes & TABLE_SUFFIXES) and path.name != "manifest.csv"


def _find_files(directory: Path, requested: list[str]) -> dict[str, Path]:
    """Return the files of the ``requested`` data sets by name, or else all."""
    if not directory.is_dir():
        raise ValueError(
            f"experiment.data must be a directory of data files, not {directory}."
        )
    tables = sorted(filter(_is_table, directory.iterdir()))
    paths = {path.name.split(".")[0]: path for path in tables}
    if len(paths) < len(tables):
        raise ValueError(
            f"Two files in {directory} have the same name before the first dot. "
            "Rename one."
        )
    chosen = {name: paths[name] for name in requested or paths if name in paths}
    if not chosen:
        named = (
            f" named {', '.join(requested)}. Set experiment.sets" if requested else ""
        )
        raise ValueError(f"{directory} has no data file{named}.")
    if missing_names := [name for name in requested if name not in paths]:
        message = f"not in {directory}, so skipped: {', '.join(missing_names)}"
        warnings.warn(message, stacklevel=1)
    return chosen


def _resolve_sources(
    settings: Settings, data_options: DataOptions
) -> dict[str, DataOptions]:
    requested = list(map(str, convert_to_list(settings["sets"])))
    if settings["data"] is None:
        return {
            name: replace(data_options, path=None, example=name) for name in requested
        }
    files = _find_files(Path(settings["data"]).expanduser(), requested)
    target = "-1" if data_options.target is None else data_options.target
    return {
        name: replace(data_options, path=str(path), target=target)
        for name, path in files.items()
    }


def _has_classes(name: str, y: pd.Series, listed: Any) -> bool:
    if y.dtype.kind not in "iuf":
        return True
    if listed is not None:
        return name in map(str, convert_to_list(listed))
    return y.dtype.kind in "iu" and y.nunique() <= MAX_CLASS_CODES


def _load_datasets(
    settings: Settings, data_options: DataOptions
) -> dict[str, comparison.DataSet]:
    datasets = {}
    for name, source in _resolve_sources(settings, data_options).items():
        data = dataset.load_dataset(source, strict=False)
        has_classes = _has_classes(name, data.y, settings["classification"])
        datasets[name] = comparison.DataSet(data.X, data.y.to_numpy(), has_classes)
    return datasets


def _resolve_methods(
    settings: Settings, options: CommandOptions
) -> dict[str, Settings]:
    """Return the selected methods' arguments. Each gamma in a list is one method."""
    sizes = {
        "n_particles": options.n_particles or settings["n_particles"],
        "max_iter": options.max_iter or settings["max_iter"],
    }
    definitions, methods = settings["definitions"], {}
    for label in convert_to_list(settings["methods"]):
        if label not in definitions:
            raise ValueError(
                f"experiment.methods must be among {list(definitions)}, not {label!r}."
            )
        method = definitions[label]
        if method["name"] not in NON_SWARM_METHODS:
            method = sizes | method
        if isinstance(method.get("gamma"), list):
            for gamma in method["gamma"]:
                methods[f"{label} {gamma:g}"] = method | {"gamma": gamma}
        else:
            methods[label] = method
    return methods


def _write_analysis(runs: pd.DataFrame, output: Path) -> None:
    write_csv(output / "significance.csv", comparison.compute_p_values(runs))
    if "thresholds" in runs:
        write_csv(output / "thresholds.csv", comparison.summarise_thresholds(runs))
    for name, dataset_runs in runs.groupby("data"):
        panels = [
            partial(plot_curves, dataset_runs, *item) for item in CURVE_LABELS.items()
        ]
        save_figure(output / f"{name}.png", *panels)


def run_comparison(
    settings: Settings, options: CommandOptions, output: Path, **study_options: Any
) -> pd.DataFrame:
    """Run the comparison in ``settings``, write it to ``output``, return its summary.

    ``options`` has the file format and the swarm's size. ``study_options`` are passed
    to ``compare``.
    """
    protocol = comparison.Protocol(
        regressor=instantiate(settings["regressor"], _convert_="all"),
        classifier=instantiate(settings["classifier"], _convert_="all"),
        train_rows=settings["train_rows"],
    )
    runs = comparison.compare_methods(
        _load_datasets(settings, options.data),
        _resolve_methods(settings, options),
        protocol,
        settings["n_splits"],
        output=output,
        n_jobs=options.n_jobs,
        devices=options.devices,
        **study_options,
    )
    write_parquet(output / "runs.parquet", runs)
    if runs.empty:
        return runs
    _write_analysis(runs, output)
    return comparison.summarise_runs(runs)
