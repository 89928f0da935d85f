"""The ``predict=`` job: apply a saved model to a new file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from hybjax.cli.assessment.drift import find_drift
from hybjax.cli.io.output_directory import lock_directory
from hybjax.cli.io.prediction_input import load_prediction_input
from hybjax.cli.io.result import (
    PREDICTIONS,
    Result,
    check_overwrite,
    inherit_data_options,
    load_model,
    read_result,
)
from hybjax.cli.jobs import CommandJob
from hybjax.cli.options import FORMAT_OPTIONS, DataOptions
from hybjax.cli.tasks import get_task_name, make_saved_task
from hybjax.cli.terminal import print_output
from hybjax.data.categories import match_categories
from hybjax.data.names import MAX_LISTED, format_truncated_list
from hybjax.storage import write_csv


class SavedSearch(NamedTuple):
    """A result, its fitted model, and the options with which to read a new file."""

    result: Result
    model: Any
    data_options: DataOptions


@contextmanager
def open_saved_search(
    job: CommandJob, directory: Path, output_name: str
) -> Iterator[SavedSearch]:
    """Lock ``job.output``, and yield the search that is saved in ``directory``.

    Raises ``ValueError`` unless ``job`` may write the file ``output_name``.
    """
    with lock_directory(job.output):
        result = read_result(directory)
        model = load_model(directory, result)
        result["task"] = result["task"] or get_task_name(model)  # format 1 has none
        check_overwrite(job.output, [output_name], job.options)
        data_options = inherit_data_options(
            job.options.data, result, FORMAT_OPTIONS, job.explicit_options
        )
        yield SavedSearch(result, model, data_options)


def warn_of_drift(job: CommandJob, result: Result, X: pd.DataFrame) -> dict[str, str]:
    """Warn of the columns of ``X`` that are unlike training, and return them."""
    drift = find_drift(result["distributions"] or {}, X)
    for name, text in list(drift.items())[:MAX_LISTED]:
        job.warn(f"Column {name!r} has left its training distribution: {text}")
    if others := list(drift)[MAX_LISTED:]:
        job.warn(
            f"So have these columns: {format_truncated_list(list(map(repr, others)))}."
        )
    return drift


def run_job(job: CommandJob) -> None:
    """Write the predictions of the result in ``job.options.predict``."""
    directory = Path(str(job.options.predict)).expanduser()
    with open_saved_search(job, directory, PREDICTIONS) as saved:
        result, model, data_options = saved
        X, identifiers, exposure = load_prediction_input(data_options, result)
        warn_of_drift(job, result, X)
        task = make_saved_task(result)
        predictions = task.predict_table(model, match_categories(model, X), exposure)
        if conflicts := identifiers.columns.intersection(predictions.columns).tolist():
            raise ValueError(
                f"data.keep names {conflicts[0]!r}, which is also a column of the "
                "predictions. Rename it."
            )
        write_csv(job.output / PREDICTIONS, identifiers.join(predictions))
    print_output(f"Wrote {len(predictions)} predictions to {job.output / PREDICTIONS}")
