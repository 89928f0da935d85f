"""The fits that a joblib worker runs. A failed fit returns its error message."""

from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple

import numpy as np
import sklearn

from hybjax.evaluation.fallback.complexity import compute_model_complexity
from hybjax.evaluation.fallback.fitting import CandidateModel, unwrap_model
from hybjax.evaluation.fallback.importance import compute_importance
from hybjax.evaluation.task import CrossValidationTask, Split
from hybjax.space import Params
from hybjax.warning_filters import suppress_warnings

Measure = Callable[[CandidateModel, Split], np.ndarray]


class WorkerJob(NamedTuple):
    """One fit."""

    row: int  # the candidate's index among those that were asked for
    fit_index: int  # among the candidate's fits
    fold: int
    column_mask: np.ndarray  # over the task's columns
    params: Params


class WorkerReply(NamedTuple):
    row: int
    fit_index: int
    values: np.ndarray | None  # None if the fit failed
    error: str | None = None


Replies = Generator[WorkerReply, None, None]


def measure_score(candidate: CandidateModel, split: Split) -> np.ndarray:
    """Return the test score on ``split`` and the model complexity, of shape (2,)."""
    model = candidate.fit(split[0])
    complexity = candidate.task.complexity or compute_model_complexity
    return np.array(
        [candidate.score(model, split[1]), complexity(unwrap_model(model))], float
    )


def measure_importance(candidate: CandidateModel, split: Split) -> np.ndarray:
    """Return the importances on the training rows of ``split``, of shape (groups,)."""
    importance = compute_importance(candidate, split[0])
    if not np.isfinite(importance).all():
        raise ValueError("The columns cannot be ranked, as the score is not finite.")
    return importance


def iter_replies(
    task: CrossValidationTask, measure: Measure, jobs: Sequence[WorkerJob]
) -> Replies:
    """Yield ``measure`` of each of ``jobs``, reusing each candidate's columns."""
    candidate, fitted_row = None, None
    for job in jobs:
        is_new = job.row != fitted_row
        # Thousands of fits may warn, so warnings are suppressed. A candidate's
        # parameters are validated only in its first fit.
        checks = sklearn.config_context(
            enable_metadata_routing=False, skip_parameter_validation=not is_new
        )
        try:
            with suppress_warnings(), checks:
                if is_new or candidate is None:
                    candidate = CandidateModel(task, job.column_mask, job.params)
                values = measure(candidate, task.splits[job.fold])
        except Exception as error:  # an estimator may raise anything
            fitted_row = None
            yield WorkerReply(
                job.row, job.fit_index, None, f"{type(error).__name__}: {error}"
            )
        else:
            fitted_row = job.row
            yield WorkerReply(job.row, job.fit_index, values)


def run_jobs(
    task: CrossValidationTask, measure: Measure, jobs: Sequence[WorkerJob]
) -> list[WorkerReply]:
    """Return ``iter_replies`` as a list, which a worker process can send back."""
    return list(iter_replies(task, measure, jobs))
