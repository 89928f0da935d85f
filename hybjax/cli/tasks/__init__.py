"""What the command does differently for each type of target."""

from typing import Any

from hybjax.cli.io.result import Result, get_saved_options
from hybjax.cli.options import (
    CLASSIFICATION,
    DEVIANCE_LOSSES,
    REGRESSION,
    SURVIVAL,
    CommandOptions,
)
from hybjax.cli.tasks.classification import ClassificationTask
from hybjax.cli.tasks.counts import CountTask
from hybjax.cli.tasks.regression import CommandTask
from hybjax.cli.tasks.survival import SurvivalTask
from hybjax.targets import Classification, Regression, get_target_class

__all__ = ["CommandTask", "get_task_name", "make_saved_task", "make_task"]

_TASK_NAMES: dict[type, str] = {Classification: CLASSIFICATION, Regression: REGRESSION}


def get_task_name(estimator: Any) -> str:
    """Return the value of ``task=`` that the scikit-learn ``estimator`` implies."""
    return _TASK_NAMES[get_target_class(estimator)]


def make_task(name: str, options: CommandOptions) -> CommandTask:
    """Return the task ``name``, one of the values of ``task=``, for ``options``."""
    regression = CountTask if options.loss in DEVIANCE_LOSSES else CommandTask
    tasks = {CLASSIFICATION: ClassificationTask, SURVIVAL: SurvivalTask}
    return tasks.get(name, regression)(options)


def make_saved_task(result: Result) -> CommandTask:
    """Return the task of the saved ``result``, with its options."""
    return make_task(result["task"], get_saved_options(result))
