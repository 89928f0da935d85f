"""The main job: search, evaluate on held-out rows, and save a model of all rows.

The hold-out split is also the first outer fold of a nested evaluation. So a nested job
that stops early has a hold-out result, and either evaluation resumes the other.
"""

import sys
import warnings
from pathlib import Path
from time import monotonic

from hybjax.cli.io import dataset
from hybjax.cli.io.output_directory import lock_directory
from hybjax.cli.io.result import UNFINISHED
from hybjax.cli.jobs import CommandJob
from hybjax.cli.jobs.building import build_result
from hybjax.cli.jobs.checkpoints import Checkpoints
from hybjax.cli.jobs.held_out import FittedFold, ignore_unpredicted_classes
from hybjax.cli.jobs.plan import GUIDED, SearchPlan, get_requested_task, make_plan
from hybjax.cli.jobs.saving import save_result
from hybjax.cli.options import DEFAULT_TEST_SIZE, HOLDOUT, NESTED, NESTED_ROW_LIMIT
from hybjax.cli.splitting import PeriodSplit
from hybjax.cli.terminal import print_notice
from hybjax.estimators.base import BaseSearch
from hybjax.warning_filters import suppress_warnings


def _is_nested(job: CommandJob, plan: SearchPlan) -> bool:
    options = job.options
    if options.evaluation is not None:
        return options.evaluation == NESTED
    has_test_size = (
        "test_size" in job.explicit_options or options.test_size != DEFAULT_TEST_SIZE
    )
    # In time order, the other folds would be older and train on far fewer rows.
    is_small = len(plan.data.y) < NESTED_ROW_LIMIT
    return is_small and not has_test_size and not options.time_series


def _fit_baseline(plan: SearchPlan, search: BaseSearch) -> BaseSearch | None:
    """Return the best model of all features, from the guided front if it is there."""
    if plan.options.baseline_trials == 0:
        return None
    largest = int(search.front_["n_features"].max())
    has_all = plan.method == GUIDED and largest >= len(plan.all_features)
    has_requested_trials = plan.options.baseline_trials and plan.estimator is not None
    if has_all and not has_requested_trials:
        return search.choose(largest, **plan.fit_arguments)
    return plan.make_baseline_search().fit(**plan.fit_arguments)


def _fit_first_fold(plan: SearchPlan, checkpoint: Path | None) -> FittedFold:
    """Search the hold-out split. After Ctrl-C, return the best model so far."""
    search, baseline = plan.make_selection_search(), None
    try:
        search.set_params(checkpoint=checkpoint).fit(**plan.fit_arguments)
        baseline = _fit_baseline(plan, search)
    except KeyboardInterrupt:
        if not hasattr(search, "best_estimator_"):
            raise
        search.stop_reason_ = "interrupted"
    return FittedFold(plan, search, baseline)


def _fit_later_searches(
    first: FittedFold, checkpoints: Checkpoints, start_time: float
) -> tuple[BaseSearch, list[FittedFold]]:
    """Return the search of all rows, and all outer folds.

    Raises ``TimeoutError`` when ``time_limit`` has passed since ``start_time``.
    """
    options, plans = first.plan.options, first.plan.list_later_folds()

    def fit_search(plan: SearchPlan, index: int) -> BaseSearch:
        if options.progress and sys.stderr.isatty():
            print_notice(f"evaluation=nested: search {index + 1} of {len(plans) + 2}")
        search = plan.make_selection_search()
        search.set_params(checkpoint=checkpoints.get_path(index))
        if options.time_limit is not None:
            elapsed = monotonic() - start_time
            search.set_params(time_limit=max(options.time_limit - elapsed, 0))
        if search.fit(**plan.fit_arguments).stop_reason_ in UNFINISHED:
            raise TimeoutError
        return search

    checkpoints.discard_previous()
    folds = [first]
    with suppress_warnings():  # they concern models that are not saved
        for plan in plans:
            search = fit_search(plan, len(folds))
            folds.append(FittedFold(plan, search, _fit_baseline(plan, search)))
    return fit_search(first.plan.select_all_rows(), len(folds)), folds


def _run_searches(
    job: CommandJob, plan: SearchPlan, checkpoints: Checkpoints
) -> tuple[BaseSearch, list[FittedFold], str]:
    """Return the search that is saved, the folds that score it, and the stop reason."""
    is_nested, start_time = _is_nested(job, plan), monotonic()
    with (
        warnings.catch_warnings(record=is_nested) as deferred,
        ignore_unpredicted_classes(),
    ):
        first = _fit_first_fold(plan, checkpoints.get_path(0))
    stop_reason = first.search.stop_reason_
    if is_nested and stop_reason not in UNFINISHED:
        try:
            search, folds = _fit_later_searches(first, checkpoints, start_time)
            return search, folds, search.stop_reason_
        except KeyboardInterrupt:
            stop_reason = "interrupted"
        except TimeoutError:
            stop_reason = "time_limit"
        except ValueError as error:
            if job.options.evaluation is not None:
                raise ValueError(
                    f"In an outer fold: {error} Set evaluation={HOLDOUT}."
                ) from error
            job.warn(f"evaluation={HOLDOUT} is used, as an outer fold failed: {error}")
    for warning in deferred or []:
        warnings.warn(warning.message, stacklevel=1)
    return plan.select_all_rows().refit_search(first.search), [first], stop_reason


def run_job(job: CommandJob) -> None:
    """Run the search that ``job.options`` specifies, and save it in ``job.output``."""
    options = job.options
    with lock_directory(job.output), Checkpoints(job).manage_files() as checkpoints:
        task = get_requested_task(options)
        data = dataset.load_dataset(options.data, task, time_series=options.time_series)
        plan = make_plan(options, data)
        if isinstance(plan.cv, PeriodSplit):
            checkpoints.discard_row_folds()
        search, folds, stop_reason = _run_searches(job, plan, checkpoints)
        result = build_result(job, search, folds, stop_reason) | {
            "method": plan.method,
            "backend": search.backend_,
            "backend_reason": search.backend_reason_,
            "platform": search.platform_,
            "n_iter": search.n_iter_,
            "stability": search.stability_.to_dict(),
        }
        save_result(job, result, search.best_estimator_, search.history_)
        if result["stop_reason"] not in UNFINISHED:
            checkpoints.remove_all()
    if result["stop_reason"] == "interrupted":
        raise KeyboardInterrupt
