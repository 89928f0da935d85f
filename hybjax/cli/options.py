"""The command's options: Hydra's structured config, and the text of ``--help``.

The searches validate the values that are passed on to them.
"""

from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

SEARCH, CHOOSE, PREDICT, EXPERIMENT = "search", "choose", "predict", "experiment"
EVALUATE = "evaluate"
_ALL_JOBS = (SEARCH, CHOOSE, PREDICT, EVALUATE, EXPERIMENT)
HOLDOUT, NESTED = "holdout", "nested"
NEW_GROUPS, KNOWN_GROUPS = "new", "known"
DEFAULT_TEST_SIZE = 0.25
# Below this, the default hold-out has under 250 rows, and five searches are quick.
NESTED_ROW_LIMIT = 1000
TASKS = CLASSIFICATION, REGRESSION, SURVIVAL = (
    "classification",
    "regression",
    "survival",
)
DEVIANCE_LOSSES = ("poisson", "gamma", "tweedie")
ROW_ORDER = "row_order"  # as data.time: the file is in time order, whatever its dates
_AUTO_OPTIONS = (
    "preset",
    "families",
    "ensemble",
    "loss",
    "decision_threshold",
    "data.event",
)
_EXPERIMENT_MINIMUMS = {
    "shard": 0,
    "n_shards": 1,
    "n_splits": 1,
    "n_trials": 1,
    "train_rows": 2,
}


def _define_option(
    default: Any, help_text: str, *jobs: str, quoting: str | None = None
) -> Any:
    """Return a field with its help text and the ``jobs`` that read it (or a search).

    ``quoting`` marks values that Hydra must not interpret: ``"text"`` for a string, or
    ``"names"`` for a list of strings.
    """
    metadata = {"help": help_text, "jobs": jobs or (SEARCH,), "quoting": quoting}
    return field(default=default, metadata=metadata)


def _define_format_option(
    default: Any, help_text: str, quoting: str | None = "text"
) -> Any:
    return _define_option(default, help_text, *_ALL_JOBS, quoting=quoting)


def _define_role_option(help_text: str, quoting: str = "text") -> Any:
    return _define_option(None, help_text, SEARCH, CHOOSE, EXPERIMENT, quoting=quoting)


def _define_label_option(help_text: str, *other_jobs: str) -> Any:
    """Return the field of a column that scores need, and so ``evaluate=`` reads."""
    jobs = SEARCH, CHOOSE, EVALUATE, *other_jobs
    return _define_option(None, help_text, *jobs, quoting="text")


def convert_to_list(value: Any) -> list[Any]:
    """Return ``value`` as a list: empty for None, and of one item for a scalar."""
    if value is None:
        return []
    return list(value) if isinstance(value, list | tuple) else [value]


def _check_range(name: str, value: Any, *bounds: float, **interval: Any) -> None:
    """Apply ``check_number`` to an option that is set. A bool is not a number."""
    from hybjax.validation import check_number  # --help must not load scikit-learn

    if isinstance(value, bool):
        value = str(value).lower()
    if value is not None:
        check_number(name, value, *bounds, **interval)


def _check_choice(name: str, value: str | None, *choices: str) -> None:
    if value not in (None, *choices):
        raise ValueError(f"{name} must be {' or '.join(choices)}, not {value!r}.")


@dataclass
class DataOptions:
    """The options that start with ``data.``."""

    path: str | None = _define_option(
        None,
        "a CSV, TSV, Parquet or spreadsheet file",
        SEARCH,
        CHOOSE,
        PREDICT,
        EVALUATE,
        quoting="text",
    )
    target: str | None = _define_label_option(
        "the column to predict: its name, or index (-1: last)", EXPERIMENT
    )
    positive: str | None = _define_role_option(
        "the class that counts as positive, as for scoring=f1"
    )
    drop: Any = _define_role_option("columns to ignore, as [a,b]", "names")
    keep: Any = _define_option(
        None,
        "identifier columns: copied to the predictions, and never features",
        SEARCH,
        PREDICT,
        quoting="names",
    )
    group: str | None = _define_label_option(
        "a column whose values never occur on both sides of a split", EXPERIMENT
    )
    weight: str | None = _define_label_option("a column of row weights", EXPERIMENT)
    event: str | None = _define_label_option(
        "for a survival time: a column that is 1 for an event, and 0 if censored"
    )
    exposure: str | None = _define_label_option(
        "with loss: a column of the time or size over which the target accumulated",
        PREDICT,
    )
    time: str | None = _define_option(
        None,
        f"a column to sort the rows by, or {ROW_ORDER}; implies time_series=true",
        quoting="text",
    )
    test_groups: str | None = _define_option(
        None,
        f"with data.group in time order: test on {NEW_GROUPS} groups (the default), or "
        f"on {KNOWN_GROUPS} groups in later periods",
    )
    categories: Any = _define_role_option(
        "columns that are categories, such as postal codes", "names"
    )
    example: str | None = _define_option(
        None, "the scikit-learn data set to use without data.path", SEARCH, EXPERIMENT
    )

    sep: str | None = _define_format_option(
        None,
        "comma, semicolon, tab, pipe, space or a character; default: detected",
    )
    decimal: str | None = _define_format_option(
        None, "the decimal separator: point or comma; default: point, unless ambiguous"
    )
    thousands: str | None = _define_format_option(
        None, "comma, point, space or apostrophe"
    )
    encoding: str = _define_format_option("utf-8-sig", "such as cp1252 or utf-16")
    header: bool | None = _define_format_option(
        None, "false if there is none; true if its names look like numbers", None
    )
    skip_rows: int = _define_format_option(0, "lines above the header", None)
    sheet: str | None = _define_format_option(
        None, "a spreadsheet's sheet: its name or index; default: the first visible"
    )
    missing: Any = _define_format_option(
        None, "extra missing-value tokens, as [unknown,-999]", "names"
    )
    date_format: str | None = _define_format_option(
        None, "such as %d/%m/%Y, for ambiguous dates"
    )

    def __post_init__(self) -> None:
        for name in ("drop", "keep", "categories", "missing"):
            setattr(
                self, name, [str(item) for item in convert_to_list(getattr(self, name))]
            )


# The file format options. A saved result's values are the defaults of later jobs.
FORMAT_OPTIONS = [
    *("sep", "decimal", "thousands", "encoding", "header", "skip_rows", "sheet"),
    *("missing", "date_format"),
]


def _parse_costs(costs: Any) -> dict[str, float]:
    """Parse a config file's mapping, or the command line's ``name:cost`` items."""
    if isinstance(costs, dict):
        pairs = list(costs.items())
    else:
        pairs = [str(item).rpartition(":")[::2] for item in convert_to_list(costs)]
    try:
        return {str(name).strip(): float(cost) for name, cost in pairs}
    except (TypeError, ValueError):
        raise ValueError(
            "feature_costs needs numbers, as in 'feature_costs={a:5,b:0.5}'."
        ) from None


@dataclass
class CommandOptions:
    """All options. A value of None selects the search's own default."""

    data: DataOptions = field(default_factory=DataOptions)

    output: str | None = _define_option(
        None,
        "the output directory; default: outputs/DATE/TIME",
        *_ALL_JOBS,
        quoting="text",
    )
    overwrite: bool = _define_option(False, "replace existing output files", *_ALL_JOBS)
    predict: str | None = _define_option(
        None, "a result's directory, to predict on data.path", PREDICT, quoting="text"
    )
    evaluate: str | None = _define_option(
        None,
        "a result's directory, to score on the labelled rows of data.path",
        EVALUATE,
        quoting="text",
    )
    choose: str | None = _define_option(
        None,
        "a result's directory, to refit another of its models",
        CHOOSE,
        quoting="text",
    )
    n_features: int | None = _define_option(
        None, "with choose: that model's size", CHOOSE
    )
    cost: float | None = _define_option(None, "with choose: its maximum cost", CHOOSE)
    experiment: Any = _define_option(None, "one of the papers' experiments", EXPERIMENT)

    estimator: Any = _define_option(
        None, "auto selects among linear, kernel and tree models. One of"
    )
    task: str | None = _define_option(
        None, "classification, regression or survival; default: inferred"
    )
    preset: str | None = _define_option(
        None, "default, or best to spend far more time, or a GPU, on accuracy"
    )
    families: Any = _define_option(
        None,
        "among linear, kernel, trees and network; default: [linear,kernel,trees]",
        quoting="names",
    )
    ensemble: bool | None = _define_option(
        None, "false keeps one family, instead of averaging those that help"
    )
    loss: str | None = _define_option(
        None,
        "poisson, gamma or tweedie, for counts and amounts; default: squared_error",
    )
    tweedie_power: float | None = _define_option(
        None, "with loss=tweedie: between 1 and 2; default: 1.5"
    )
    method: Any = _define_option(None, "the search method: auto is guided. One of")
    scoring: str | None = _define_option(
        None, "a scikit-learn scorer's name; default: RMSE or log loss"
    )
    decision_threshold: Any = _define_option(
        None,
        "for two classes: a probability, a scorer such as f1, {min_recall:0.8}, "
        "{min_precision:0.8} or {false_negative_cost:10,false_positive_cost:1}",
    )
    space: Any = _define_option(
        None, "hyperparameters to search, as {alpha:[0.1,1]}; default: built in"
    )

    force_features: Any = _define_option(
        None, "columns that every model includes", quoting="names"
    )
    feature_groups: Any = _define_option(
        None, "columns that are selected together, as [[a,b],[c,d]]", quoting="names"
    )
    min_features: int | None = _define_option(None, "keep at least this many columns")
    max_features: int | None = _define_option(None, "keep at most this many columns")
    feature_costs: Any = _define_option(
        None,
        "the cost of each column, as {a:5,b:0.5}; the others cost 1",
        quoting="names",
    )
    max_cost: float | None = _define_option(
        None, "the maximum total cost of the kept columns"
    )

    evaluation: str | None = _define_option(
        None,
        f"{HOLDOUT}, or {NESTED} to repeat the search in outer folds; default: "
        f"{NESTED} below {NESTED_ROW_LIMIT:,} rows, without test_size or time order",
    )
    test_size: float = _define_option(
        DEFAULT_TEST_SIZE, "the fraction of rows held out, once or in each outer fold"
    )
    cv: int | None = _define_option(
        None, "folds in the search; default: 5, or 3 for most tables under auto"
    )
    time_series: bool = _define_option(
        False, "rows are in time order; every split preserves it"
    )
    baseline_trials: int | None = _define_option(
        None, "trials to tune the all-features model; 0 omits that model"
    )
    explain: bool = _define_option(
        True, "compute feature importances and effects", SEARCH, CHOOSE
    )
    fdr: float | None = _define_option(
        None,
        "test which columns are real, at this false discovery rate, such as 0.1",
        SEARCH,
        CHOOSE,
    )
    seed: int = _define_option(0, "the seed of every random choice", SEARCH, EXPERIMENT)

    time_limit: float | None = _define_option(
        None, "seconds, after which the best so far is kept"
    )
    checkpoint: bool = _define_option(
        True, "let the same command resume after an interruption"
    )
    progress: bool = _define_option(True, "show the job's progress", *_ALL_JOBS)
    n_jobs: int = _define_option(-1, "cores to use; -1: all", *_ALL_JOBS)
    devices: int | None = _define_option(
        None, "GPUs to use; default: all", SEARCH, CHOOSE, EXPERIMENT
    )
    backend: str = _define_option(
        "auto", "jax or sklearn; auto uses JAX where it is supported"
    )
    preprocess: Any = _define_option(
        "auto", "false passes raw columns to the estimator"
    )
    n_particles: int | None = _define_option(
        None, "the swarm's size", SEARCH, EXPERIMENT
    )
    max_iter: int | None = _define_option(
        None, "the swarm's maximum number of iterations", SEARCH, EXPERIMENT
    )
    patience: int | None = _define_option(
        None, "iterations without improvement that stop the swarm"
    )
    tolerance: float | None = _define_option(
        None, "the largest score difference that is a tie"
    )

    def __post_init__(self) -> None:
        _check_range("data.skip_rows", self.data.skip_rows, 0, integer=True)
        _check_range("seed", self.seed, 0, integer=True)
        _check_range("baseline_trials", self.baseline_trials, 0, integer=True)
        _check_range("cv", self.cv, 2, integer=True)
        for name, minimum in _EXPERIMENT_MINIMUMS.items():
            value = (self.experiment or {}).get(name)
            _check_range(f"experiment.{name}", value, minimum, integer=True)
        _check_range("test_size", self.test_size, 0, 1, closed="neither")
        _check_range("fdr", self.fdr, 0, 1, closed="neither")
        _check_choice("task", self.task, *TASKS)
        _check_choice("evaluation", self.evaluation, HOLDOUT, NESTED)
        _check_choice(
            "data.test_groups", self.data.test_groups, NEW_GROUPS, KNOWN_GROUPS
        )
        self.time_series |= self.data.time is not None
        if self.data.test_groups and not (self.data.group and self.time_series):
            raise ValueError("data.test_groups needs data.group and data.time.")
        self._check_model_options()
        if self.job == SEARCH:
            self._check_target_options()
        if self.feature_costs is not None:
            self.feature_costs = _parse_costs(self.feature_costs)

    def _check_model_options(self) -> None:
        """Reject a named estimator's options under auto, and the reverse."""
        remedy = "Name one, as in estimator=kernel_ridge."
        if self.estimator and "_target_" not in self.estimator:
            raise ValueError(f"estimator=auto has no {min(self.estimator)}. {remedy}")
        is_auto = not self.estimator and (self.method or {}).get("name") == "guided"
        if is_auto and (self.space is not None or self.preprocess != "auto"):
            raise ValueError(f"space and preprocess are for one model. {remedy}")
        for name in () if is_auto else _AUTO_OPTIONS:
            if attrgetter(name)(self) is not None:
                raise ValueError(
                    f"{name} is for estimator=auto with the guided search."
                )
        if self.cv is None and (self.time_series or not is_auto):
            self.cv = 5

    def _check_target_options(self) -> None:
        """Set the task that the options imply, and reject those that conflict."""
        _check_choice("loss", self.loss, "squared_error", *DEVIANCE_LOSSES)
        _check_range("tweedie_power", self.tweedie_power, 1, 2, closed="neither")
        if self.tweedie_power is not None and self.loss != "tweedie":
            raise ValueError("tweedie_power is for loss=tweedie.")
        if self.data.exposure is not None and self.loss not in DEVIANCE_LOSSES:
            raise ValueError("data.exposure needs loss=poisson, gamma or tweedie.")
        if self.task == SURVIVAL and self.data.event is None:
            raise ValueError(
                "task=survival needs data.event: a column that is 1 for an event, and "
                "0 for a censored time."
            )
        for name, task in (("data.event", SURVIVAL), ("loss", REGRESSION)):
            if attrgetter(name)(self) is not None:
                if self.task not in (None, task):
                    raise ValueError(f"{name} is for task={task}, not {self.task}.")
                self.task = task

    @property
    def job(self) -> str:
        """The name of the requested job, which is also the name of its module."""
        jobs = PREDICT, EVALUATE, CHOOSE, EXPERIMENT
        requested = [job for job in jobs if getattr(self, job)]
        return requested[0] if requested else SEARCH
