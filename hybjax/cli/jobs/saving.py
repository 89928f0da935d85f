"""Writing a result's files, which replace the previous ones atomically."""

import time
from typing import Any

import joblib
import pandas as pd

from hybjax.cli.io.output_directory import replace_files
from hybjax.cli.io.result import (
    COLUMNS,
    HISTORY,
    MODEL,
    REPORT,
    RESULT,
    Result,
    compute_sha256,
)
from hybjax.cli.jobs import CommandJob
from hybjax.cli.report.page import render_html
from hybjax.cli.report.summary import render_summary
from hybjax.cli.terminal import print_output
from hybjax.storage import convert_to_json, write_atomically, write_csv, write_json


def _make_column_table(result: Result) -> pd.DataFrame:
    if result["explanation"]:
        table = pd.DataFrame(result["explanation"]).sort_values("rank", kind="stable")
    else:
        table = pd.DataFrame({"column": list(result["columns"])})
        table["kept"] = table["column"].isin(result["features"])
    if frequencies := result["selection_frequency"]:
        table["selection_frequency"] = table["column"].map(frequencies)
    if result["confirmation"]:
        table = table.merge(pd.DataFrame(result["confirmation"]), "left", on="column")
    return table


def save_result(
    job: CommandJob, result: Result, model: Any, history: pd.DataFrame
) -> None:
    """Write ``result``, ``model`` and ``history`` for ``job``, and print a summary."""
    seconds = time.perf_counter() - job.start_time
    result = convert_to_json(result | {"warnings": job.warnings, "seconds": seconds})
    with replace_files(job.output) as staging:
        with write_atomically(staging / MODEL) as file:
            joblib.dump(model, file)
        write_json(
            staging / RESULT, result | {"model_sha256": compute_sha256(staging / MODEL)}
        )
        write_csv(staging / HISTORY, history)
        write_csv(staging / COLUMNS, _make_column_table(result))
        with write_atomically(staging / REPORT) as file:
            file.write(
                render_html(result, job.output).encode(errors="backslashreplace")
            )
    print_output(render_summary(result, job.output))
