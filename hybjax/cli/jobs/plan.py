"""A split of the rows, and the searches that the options specify."""

import copy
import sys
import warnings
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from hydra.utils import instantiate

from hybjax.cli.io.dataset import LoadedDataset
from hybjax.cli.io.files import resolve_column
from hybjax.cli.options import KNOWN_GROUPS, CommandOptions, convert_to_list
from hybjax.cli.splitting import iter_later_splits, make_forward_cv
from hybjax.cli.tasks import CommandTask, get_task_name, make_task
from hybjax.data.columns import describe_columns
from hybjax.data.names import TableWarning
from hybjax.data.outliers import warn_of_outliers
from hybjax.data.splits import Split, Splitter, Timeline, make_splitter
from hybjax.estimators.base import BaseSearch
from hybjax.estimators.registry import make_search
from hybjax.families.trees import library

GUIDED = "guided"
BASELINE_TRIALS = 60  # enough for the one to four hyperparameters of a built-in space

_SHARED_OPTIONS = ("backend", "time_limit", "n_jobs", "devices")
_SWARM_OPTIONS = ("n_particles", "max_iter", "patience", "tolerance")
_LIMIT_OPTIONS = ("min_features", "max_features", "max_cost")


def _instantiate_config(config: Any) -> Any:
    return instantiate({"value": config}, _convert_="all")["value"]


def get_requested_task(options: CommandOptions) -> str | None:
    """Return the task that ``options`` implies, or None if the target decides."""
    if not isinstance((options.estimator or {}).get("_target_"), str):
        return options.task
    estimator = _instantiate_config(options.estimator)
    task = get_task_name(estimator)
    if options.task not in (None, task):
        raise ValueError(
            f"task={options.task}, but {type(estimator).__name__} is for {task}. Leave "
            "out one of task and estimator."
        )
    return task


@dataclass(frozen=True)
class SearchPlan:
    """A data set, one split of it, and factories for the searches on that split."""

    options: CommandOptions
    task: CommandTask
    data: LoadedDataset
    splitter: Splitter
    split: Split

    @cached_property
    def train(self) -> LoadedDataset:
        return self.data.select_rows(self.split[0])

    @cached_property
    def test(self) -> LoadedDataset:
        return self.data.select_rows(self.split[1])

    @property
    def fit_arguments(self) -> dict[str, Any]:
        """The training rows, as keyword arguments of a search's methods."""
        return self.task.get_fit_arguments(self.train)

    def select_all_rows(self) -> "SearchPlan":
        """Return the plan that trains on all rows, and tests on none."""
        rows = self.splitter.rows
        return replace(self, split=(rows, rows[:0]))

    def list_later_folds(self) -> list["SearchPlan"]:
        """Return the plans of the outer folds that follow this hold-out split."""
        strata, plans = self.task.get_strata(self.data), []
        for train, test in iter_later_splits(
            self.splitter, self.split, self.options.test_size
        ):
            if strata is not None:  # as in the hold-out, a lone label is not tested
                test = test[np.isin(strata[test], strata[train])]
            if not len(test):
                raise ValueError("There are too few rows or groups for an outer fold.")
            plans.append(replace(self, split=(train, test)))
        return plans

    @property
    def method(self) -> str:
        return self.options.method["name"] or GUIDED

    @property
    def estimator(self) -> Any:
        """The named estimator, or None if the search selects a model family."""
        config = self.options.estimator
        if not config:
            return (
                None
                if self.method == GUIDED
                else _instantiate_config(self.task.swarm_estimator)
            )
        if isinstance(config["_target_"], dict):
            config = config | {"_target_": config["_target_"][self.data.task]}
        if config["_target_"].startswith("lightgbm."):
            library.import_lightgbm()  # unlike Hydra's, its error says what to install
        return _instantiate_config(config)

    @property
    def positive(self) -> Any:
        """The label whose probability is reported, or None unless there are two."""
        return self.task.get_positive_label(self.data)

    @property
    def cv(self) -> Any:
        """The folds of a search on the training rows."""
        options = self.options
        if not options.time_series:
            return options.cv
        assert options.cv is not None
        return make_forward_cv(self.train.times, options.cv)

    @property
    def all_features(self) -> list[str]:
        """The names of the columns that are neither constant nor identifiers.

        As in the search, a row counter is included for a time series, or if there is no
        other column.
        """
        X = self.train.X
        columns = describe_columns(X, X.columns.to_numpy())
        is_searched = columns.is_informative
        if self.options.time_series or not is_searched.any():
            is_searched = is_searched | columns.is_row_counter
        return X.columns[is_searched].tolist()

    def _resolve_columns(self, option: str, references: Any) -> list[str]:
        return [
            resolve_column(option, each, self.data.X.columns) for each in references
        ]

    def _resolve_constraints(self) -> dict[str, Any]:
        options = self.options
        settings = {name: getattr(options, name) for name in _LIMIT_OPTIONS}
        if forced := convert_to_list(options.force_features):
            settings["force_features"] = self._resolve_columns("force_features", forced)
        if groups := convert_to_list(options.feature_groups):
            groups = groups if isinstance(groups[0], list) else [groups]
            settings["feature_groups"] = [
                self._resolve_columns("feature_groups", convert_to_list(group))
                for group in groups
            ]
        if (costs := options.feature_costs) is not None:
            names = self._resolve_columns("feature_costs", costs)
            settings["feature_costs"] = dict(zip(names, costs.values(), strict=True))
        return settings

    def _build_search(self, method: str = GUIDED, /, **settings: Any) -> BaseSearch:
        """Return a ``method`` search with ``settings`` and the shared options."""
        options, estimator = self.options, self.estimator
        settings |= {name: getattr(options, name) for name in _SHARED_OPTIONS}
        settings |= {
            "scoring": self.task.resolve_scoring(options.scoring, self.positive),
            "cv": self.cv,
            "random_state": options.seed,
            "verbose": int(options.progress and sys.stderr.isatty()),
        }
        if estimator is not None:
            settings["param_distributions"] = _instantiate_config(options.space)
            settings["preprocess"] = options.preprocess
            return make_search(method, estimator, **settings)
        settings["families"] = convert_to_list(options.families) or None
        settings |= {"preset": options.preset, "ensemble": options.ensemble}
        overrides = {
            name: value for name, value in settings.items() if value is not None
        }
        return self.task.make_default_search(self.data).set_params(**overrides)

    def make_selection_search(self) -> BaseSearch:
        """Return the unfitted feature selection search."""
        settings = {name: getattr(self.options, name) for name in _SWARM_OPTIONS}
        settings |= self._resolve_constraints() | self.options.method
        del settings["name"]
        return self._build_search(self.method, **settings)

    def make_baseline_search(self) -> BaseSearch:
        """Return the unfitted search for the best model of all features."""
        if self.estimator is None:
            return self._build_search(force_features=self.all_features)
        n_trials = self.options.baseline_trials or BASELINE_TRIALS
        return self._build_search("all_features", n_trials=n_trials)

    def restore_search(self, front: list[dict[str, Any]], row_index: int) -> BaseSearch:
        """Return a search with ``front[row_index]`` refitted on the training rows."""
        search = self._build_search(**self._resolve_constraints())
        return search.restore(front, row_index, **self.fit_arguments)

    def refit_search(self, search: BaseSearch) -> BaseSearch:
        """Return a copy of ``search``, with its model fitted on the training rows."""
        search = copy.copy(search)
        if self.options.time_series:
            search.cv = self.cv
        return search.choose(**self.fit_arguments)


def _make_splitter(
    options: CommandOptions, task: CommandTask, data: LoadedDataset
) -> Splitter:
    strata, cv = task.get_strata(data), options.cv
    if options.time_series:
        assert options.cv is not None
        cv = make_forward_cv(None, options.cv)
    y, is_stratified = task.encode_rows(data)[0], strata is not None
    splitter = make_splitter(
        cv, data.X, y, data.split_groups, is_stratified, options.seed, strata=strata
    )
    if data.times is None:
        return splitter
    return replace(splitter, timeline=Timeline(data.times.astype(int), gap=0))


def _warn_of_unused_rows(plan: SearchPlan) -> None:
    options, row_count = plan.options, len(plan.data.y)
    is_undecided = options.data.group is not None and options.data.test_groups is None
    unused_count = row_count - sum(map(len, plan.split))
    if options.time_series and is_undecided and unused_count:
        warnings.warn(
            f"{unused_count:,} of {row_count:,} rows are unused in the hold-out split, "
            "so that scores are for new groups at later times. To score known groups "
            f"with all rows, set data.test_groups={KNOWN_GROUPS}.",
            stacklevel=2,
        )


def make_plan(options: CommandOptions, data: LoadedDataset) -> SearchPlan:
    """Hold out ``options.test_size`` of the rows of ``data``.

    Groups, duplicates and equal times stay on one side of the split, and time order is
    preserved.
    """
    task = make_task(data.task, options)
    task.check_rows(data)
    if data.y.nunique() < 2:
        raise ValueError(f"The target {data.y.name!r} is the same in every row.")
    columns = describe_columns(data.X, data.X.columns.to_numpy())
    warn_of_outliers(
        data.X,
        columns.names,
        columns.ranges.outlier_rows,
        task.get_magnitudes(data),
        data.is_used,
    )
    if data.times is not None:  # after the warning, which gives the file's row indices
        data = data.select_rows(np.argsort(data.times, kind="stable"))
    splitter = _make_splitter(options, task, data)
    split = splitter.hold_out(options.test_size)
    plan = SearchPlan(options, task, data, splitter, split)
    splitter.warn_of_duplicates()
    _warn_of_unused_rows(plan)
    # The searches would repeat these warnings, with other row indices.
    warnings.simplefilter("ignore", TableWarning)
    return plan
