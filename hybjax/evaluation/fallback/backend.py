"""The scikit-learn back end: any estimator and any scorer, in parallel with joblib."""

import time
from collections.abc import Generator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from typing import Any

import joblib
import numpy as np
from joblib.parallel import get_active_backend
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.kernel_ridge import KernelRidge

from hybjax.data.preparation.arguments import check_takes_weights
from hybjax.evaluation import memory
from hybjax.evaluation.executors import one_blas_thread
from hybjax.evaluation.fallback import jobs
from hybjax.evaluation.fallback.jobs import Measure, Replies, WorkerJob
from hybjax.evaluation.fitness import (
    CandidateIndices,
    Fitness,
    FoldIndices,
    Masks,
    Scores,
)
from hybjax.evaluation.task import CrossValidationTask
from hybjax.metrics import find_metric
from hybjax.space import Params, get_final_step
from hybjax.warning_filters import keep_filters, suppress_warnings

MESSAGE_SECONDS = 0.1  # of work per message to a worker, to amortise the transfer
# In a factorisation of fewer operations than this, NumPy's and SciPy's BLAS threads
# only contend with each other, which can make a fit ten times slower.
MAX_SINGLE_THREAD_WORK = 2000**3


def limit_blas_threads(estimator: Any, X: Any) -> AbstractContextManager:
    """Return a context with one BLAS thread, unless the fit can use more.

    The fit is that of ``estimator`` on ``X``, of shape (rows, columns).
    """
    n_rows, n_columns = X.shape
    if isinstance(get_final_step(estimator)[1], KernelRidge | GaussianProcessRegressor):
        n_columns = n_rows
    is_small = n_rows * n_columns * min(n_rows, n_columns) <= MAX_SINGLE_THREAD_WORK
    return one_blas_thread() if is_small else nullcontext()


class SklearnFitness(Fitness):
    """Fits the estimator itself. It yields after every fit, so it can be stopped."""

    backend = "sklearn"

    def __init__(
        self, task: CrossValidationTask, n_jobs: int | None, reason: str | None = None
    ) -> None:
        super().__init__(task)
        memory.check_fit_memory(
            task.estimator, max(len(train) for train, _ in task.splits)
        )
        if task.weight is not None:
            check_takes_weights(task.estimator)
        find_metric(task.scoring, task.classes)  # which rejects an unsuitable scorer
        self.n_jobs, self.reason = n_jobs, reason
        self._seconds_per_fit = MESSAGE_SECONDS

    def _run_in_parallel(self, measure: Measure, fits: list[WorkerJob]) -> Replies:
        n_workers = joblib.effective_n_jobs(self.n_jobs)
        n_rounds = int(len(fits) * self._seconds_per_fit / MESSAGE_SECONDS / n_workers)
        n_messages = min(n_workers * max(n_rounds, 1), len(fits))
        ends = np.linspace(0, len(fits), n_messages + 1).astype(int)
        messages = [fits[part] for part in map(slice, ends[:-1], ends[1:])]
        joblib_backend = get_active_backend()[0]
        is_streaming = joblib_backend.supports_return_generator
        parallel = joblib.Parallel(
            self.n_jobs,
            batch_size=1,
            pre_dispatch="n_jobs + 1",
            return_as="generator" if is_streaming else "list",
        )
        start_time, send = time.perf_counter(), joblib.delayed(jobs.run_jobs)
        with keep_filters():  # from workers that are threads
            replies = parallel(send(self.task, measure, part) for part in messages)
            try:
                for reply in replies:
                    yield from reply
            finally:
                if getattr(joblib_backend, "supports_sharedmem", False):
                    # A thread cannot be cancelled: send no more, and wait for it.
                    messages.clear()
                    list(replies)
                elif is_streaming:
                    # joblib warns of the fits that a stop cancels.
                    with suppress_warnings():
                        replies.close()
        self._seconds_per_fit = (
            (time.perf_counter() - start_time) * n_workers / len(fits)
        )

    def _measure_fits(
        self,
        measure: Measure,
        value_count: int,
        masks: Masks,
        params: Sequence[Params],
        folds: np.ndarray,
    ) -> Generator[tuple[CandidateIndices, np.ndarray], None, None]:
        """Yield after each fit: the candidate it completed, if any, and the values.

        ``folds`` has shape (candidates, fits), and the values have shape (0 or 1, fits,
        ``value_count``). Those of a failed fit are NaN.
        """
        column_masks = list(masks[:, self.task.group_index])
        fits = [
            WorkerJob(row, fit_index, fold, column_masks[row], params[row])
            for (row, fit_index), fold in np.ndenumerate(folds)
        ]
        if joblib.effective_n_jobs(self.n_jobs) == 1 or len(fits) < 2:
            replies = jobs.iter_replies(self.task, measure, fits)
        else:
            replies = self._run_in_parallel(measure, fits)
        values = np.full((*folds.shape, value_count), np.nan)
        with limit_blas_threads(self.task.estimator, self.task.X), closing(replies):
            for row, fit_index, measured, error in replies:
                self.error = self.error or error
                if measured is not None:
                    values[row, fit_index, : len(measured)] = measured
                is_last = fit_index == folds.shape[1] - 1
                rows = np.array([row] if is_last else [], int)
                yield rows, values[rows]

    def iter_scores(
        self, masks: Masks, params: Sequence[Params], folds: FoldIndices | None
    ) -> Generator[tuple[CandidateIndices, Scores], None, None]:
        all_folds = np.tile(np.arange(len(self.task.splits)), (len(masks), 1))
        fold_indices = all_folds if folds is None else folds[:, None]
        with closing(
            self._measure_fits(jobs.measure_score, 2, masks, params, fold_indices)
        ) as parts:
            for rows, values in parts:
                yield rows, Scores(values[..., 0], values[..., 1].mean(1))

    def iter_importance(
        self, masks: Masks, params: Sequence[Params], folds: FoldIndices
    ) -> Generator[tuple[CandidateIndices, np.ndarray], None, None]:
        measure, value_count = jobs.measure_importance, masks.shape[1]
        with closing(
            self._measure_fits(measure, value_count, masks, params, folds[:, None])
        ) as parts:
            for rows, values in parts:
                yield rows, values[:, 0]
