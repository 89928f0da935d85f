"""The ``choose=`` job: refit and report a row of a saved front, with no search."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from hybjax.cli.io import dataset
from hybjax.cli.io.dataset import LoadedDataset
from hybjax.cli.io.files import find_columns
from hybjax.cli.io.output_directory import lock_directory
from hybjax.cli.io.result import (
    FILES,
    HISTORY,
    Result,
    check_overwrite,
    get_saved_options,
    inherit_data_options,
    read_result,
)
from hybjax.cli.jobs import CommandJob
from hybjax.cli.jobs.building import build_result
from hybjax.cli.jobs.held_out import FittedFold, ignore_unpredicted_classes
from hybjax.cli.jobs.plan import SearchPlan, get_requested_task, make_plan
from hybjax.cli.jobs.saving import save_result
from hybjax.cli.options import CommandOptions, DataOptions
from hybjax.data.names import make_unknown_column_error
from hybjax.estimators.base import BaseSearch
from hybjax.warning_filters import suppress_warnings

_JOB_OPTIONS = ("output", "overwrite", "explain", "progress", "n_jobs", "devices")
_SEARCH_KEYS = (
    "method",
    "backend",
    "backend_reason",
    "platform",
    "n_iter",
    "stability",
)
# A refit differs by its solver's tolerance, and other rows by far more.
_SCORE_TOLERANCE = 1e-3


def _merge_options(job: CommandJob, result: Result) -> CommandOptions:
    """Return the saved options, with the data path and run settings of ``job``."""
    saved = get_saved_options(result)
    example = job.options.data.example
    if "data" in job.explicit_options and example not in (None, saved.data.example):
        raise ValueError(
            f"data={example} is not the data of that search, which is "
            f"{result['source']}. Remove data: choose= reads the search's own."
        )
    # The default config sets data.example, so it counts as explicit in every command.
    explicit_options = job.explicit_options - {"data.example"}
    data = inherit_data_options(
        job.options.data, result, vars(DataOptions()), explicit_options
    )
    if job.options.data.path is None and data.path is not None:
        data = replace(data, path=result["source"])
    job_options = {name: getattr(job.options, name) for name in _JOB_OPTIONS}
    job_options["fdr"] = job.options.fdr if "fdr" in job.explicit_options else saved.fdr
    return replace(saved, data=data, checkpoint=False, **job_options)


def _select_searched_columns(data: LoadedDataset, result: Result) -> LoadedDataset:
    names = list(result["columns"])
    matches = find_columns(names, data.X.columns)
    for name in names:
        if name not in matches:
            raise make_unknown_column_error("The saved search", name, data.X.columns)
    X = data.X[[matches[name] for name in names]].set_axis(names, axis=1)
    return replace(data, X=X)


def _restore_baseline(plan: SearchPlan, result: Result) -> BaseSearch | None:
    if (saved := result["all_features"]) is None:
        return None
    # A result that does not list the features mostly has that model in its front.
    largest = max(result["front"], key=lambda row: row["n_features"])
    measured = result.get("held_out", {}).get("all_features", {})
    is_same_model = largest["n_features"] == measured.get("n_features")
    features = largest["features"] if is_same_model else plan.all_features
    return plan.restore_search([{"features": features} | saved], 0)


def _restore_chosen(plan: SearchPlan, saved: Result) -> BaseSearch:
    front = saved["front"]
    return plan.restore_search(front, [row["chosen"] for row in front].index(True))


def _find_similar_row(front: list[Result], requested: CommandOptions) -> int:
    """Return the index of the row of an outer fold's ``front`` to score a choice by.

    A fold may lack the requested size or cost, and then has its nearest one scored.
    """

    def compute_sort_key(index: int) -> tuple[float, ...]:
        row, size, cost = front[index], requested.n_features, requested.cost
        excess = 0 if cost is None else max(row["cost"] - cost, 0)
        distance = 0 if size is None else abs(row["n_features"] - size)
        return excess, distance, np.inf if row["score"] is None else -row["score"]

    return min(range(len(front)), key=compute_sort_key)


def _check_held_out_rows(job: CommandJob, fold: FittedFold, saved: Result) -> None:
    """Warn unless the search of ``fold`` has the score that ``saved`` records."""
    score, expected = fold.score_search(fold.search), np.array(saved["score"], float)
    if not np.isclose(score, expected, rtol=_SCORE_TOLERANCE, atol=0, equal_nan=True):
        job.warn(
            "The rows held out here may not be those that the search held out. If it "
            "saw some of them, the scores are optimistic: run a new search."
        )


def _has_selector(options: CommandOptions) -> bool:
    return (options.n_features, options.cost) != (None, None)


def _choose_requested(
    job: CommandJob, plan: SearchPlan, search: BaseSearch
) -> BaseSearch:
    if not _has_selector(options := job.options):
        return search
    return search.choose(options.n_features, cost=options.cost, **plan.fit_arguments)


def _restore_holdout(
    job: CommandJob, plan: SearchPlan, result: Result
) -> tuple[BaseSearch, list[FittedFold]]:
    """Return the requested model fitted on all rows, and the split that scores it."""
    with ignore_unpredicted_classes():
        saved = _restore_chosen(plan, result)
        chosen = _choose_requested(job, plan, saved)
        fold = FittedFold(plan, chosen, _restore_baseline(plan, result))
    _check_held_out_rows(job, FittedFold(plan, saved, None), result)
    return plan.select_all_rows().refit_search(chosen), [fold]


def _restore_nested(
    job: CommandJob, plan: SearchPlan, result: Result
) -> tuple[BaseSearch, list[FittedFold]]:
    """Return the requested model, and each outer fold's own model of that size."""
    all_rows, folds = plan.select_all_rows(), list[FittedFold]()
    final_search = _choose_requested(job, all_rows, _restore_chosen(all_rows, result))
    plans = [plan, *plan.list_later_folds()]
    with suppress_warnings():  # they concern models that are not saved
        first = _restore_chosen(plan, result["folds"][0])
        for fold_plan, saved in zip(plans, result["folds"], strict=True):
            if _has_selector(job.options):
                index = _find_similar_row(saved["front"], job.options)
                search = fold_plan.restore_search(saved["front"], index)
            else:
                search = _restore_chosen(fold_plan, saved) if folds else first
            baseline = _restore_baseline(fold_plan, saved)
            folds.append(FittedFold(fold_plan, search, baseline))
    _check_held_out_rows(job, FittedFold(plan, first, None), result["folds"][0])
    return final_search, folds


def run_job(job: CommandJob) -> None:
    """Refit a model of the result in ``job.options.choose``, and save it."""
    directory = Path(str(job.options.choose)).expanduser()
    with lock_directory(job.output):
        result = read_result(directory)
        options = _merge_options(job, result)
        check_overwrite(job.output, FILES, options)
        task = result["task"] or get_requested_task(options)
        tokens = result["literal_tokens"]
        data = dataset.load_dataset(options.data, task, saved_tokens=tokens)
        plan = make_plan(options, _select_searched_columns(data, result))
        restore = _restore_nested if result["folds"] else _restore_holdout
        final_search, folds = restore(job, plan, result)
        new_result = build_result(job, final_search, folds, final_search.stop_reason_)
        is_interrupted = new_result["stop_reason"] == "interrupted"
        new_result |= {name: result[name] for name in (*_SEARCH_KEYS, "stop_reason")}
        new_result["chosen_from"] = str(directory.resolve())
        has_history = (directory / HISTORY).is_file()
        history = pd.read_csv(directory / HISTORY) if has_history else pd.DataFrame()
        save_result(job, new_result, final_search.best_estimator_, history)
    if is_interrupted:
        raise KeyboardInterrupt
