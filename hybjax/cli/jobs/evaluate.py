"""The ``evaluate=`` job: score a saved model on new labelled rows."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from hybjax.cli.io.prediction_input import load_labelled_rows
from hybjax.cli.io.result import EVALUATION, Result
from hybjax.cli.jobs import CommandJob
from hybjax.cli.jobs.held_out import measure_models
from hybjax.cli.jobs.predict import open_saved_search, warn_of_drift
from hybjax.cli.report.summary import render_evaluation
from hybjax.cli.tasks import make_saved_task
from hybjax.cli.terminal import print_output
from hybjax.data.categories import match_categories
from hybjax.metrics import convert_score_to_loss
from hybjax.storage import convert_to_json, write_json

FORMAT = 1
_REPORTED_KEYS = ("score", "loss", "loss_low", "loss_high", "metrics")


def _get_reported(result: Result) -> Result:
    """Return the search's held-out measurements. Format 1 has only the score."""
    score = result["score"]
    loss = None if score is None else convert_score_to_loss(result["scoring"], score)
    measured = {"score": score, "loss": loss, "metrics": {}}
    measured |= result.get("held_out", {}).get("selected", {})
    reported = {key: measured.get(key) for key in _REPORTED_KEYS}
    return reported | {"rows": result["rows"]["test"]}


def _classify_change(new: Result, reported: Result) -> str | None:
    """Compare two independent losses by the 90% interval of their difference."""
    ends = [[row["loss"], row["loss_high"]] for row in (new, reported)]
    losses, highs = np.array(ends, float).T  # null is NaN
    difference, margin = losses[0] - losses[1], np.hypot(*(highs - losses))
    if np.isnan(margin):
        return None
    if abs(difference) <= margin:
        return "consistent"
    return "worse" if difference > 0 else "better"


def run_job(job: CommandJob) -> None:
    """Score the result in ``job.options.evaluate``, and write ``evaluation.json``."""
    directory = Path(str(job.options.evaluate)).expanduser()
    with open_saved_search(job, directory, EVALUATION) as saved:
        result, model, data_options = saved
        task, positive = make_saved_task(result), result["positive"]
        rows = load_labelled_rows(data_options, result, task, model)
        task.check_rows(rows)
        if rows.source == result["source"]:
            job.warn(
                "data.path is the file that was searched. Scores on rows that the "
                "model was fitted on are optimistic."
            )
        if result["distributions"] is None:
            job.warn(
                "This result has no training distributions, so drift is not checked. "
                "A refit with choose= records them."
            )
        drift = warn_of_drift(job, result, rows.X)
        rows = replace(rows, X=match_categories(model, rows.X))
        scoring = task.resolve_scoring(result["held_out_scoring"], positive)
        fitted = {"selected": model, "no_skill": task.fit_no_skill(rows, scoring)}
        classes = getattr(model, "classes_", None)
        models = {
            name: task.pool_predictions([(each, rows.X)], classes)
            for name, each in fitted.items()
        }
        measured = measure_models(task, models, rows, scoring)
        reported = _get_reported(result)
        evaluation = {
            "format": FORMAT,
            "result": str(directory.resolve()),
            "source": rows.source,
            "rows": {"test": len(rows.y), "without_target": rows.missing_target_count},
            "target": result["target"],
            "scoring": result["held_out_scoring"],
            "positive": positive,
            "reported": reported,
            "held_out": measured,
            "change": _classify_change(measured["selected"], reported),
            **task.diagnose_predictions(models["selected"], rows, positive),
            "drift": drift,
            "warnings": job.warnings,
        }
        write_json(job.output / EVALUATION, evaluation)
    print_output(render_evaluation(convert_to_json(evaluation), job.output))
