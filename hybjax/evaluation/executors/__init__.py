"""Where compiled code runs: threads on a CPU, sharded batches on accelerators."""

import os

import joblib

from hybjax.evaluation.executors.base import Executor
from hybjax.evaluation.executors.batches import BatchExecutor
from hybjax.evaluation.executors.devices import Devices, get_cpu_device, resolve_devices
from hybjax.evaluation.executors.process import one_blas_thread, raise_if_forked
from hybjax.evaluation.executors.threads import ThreadExecutor
from hybjax.evaluation.executors.workers import WorkerPool

__all__ = ["Devices", "Executor", "choose_executor", "one_blas_thread"]

# Two cores do this many operations in the two to three seconds that XLA takes to
# compile a solver for a GPU.
MIN_ACCELERATOR_WORK = 3e11


def _count_workers(n_jobs: int | None) -> int:
    """Return joblib's worker count for ``n_jobs``, but every core for None."""
    if n_jobs == 0:
        raise ValueError("n_jobs=0 has no meaning. Use None for every core.")
    if n_jobs is not None and n_jobs > 0:
        return int(n_jobs)
    return max(int(joblib.cpu_count()) + 1 + (n_jobs or -1), 1)


def choose_executor(n_jobs: int | None = None, devices: Devices = None) -> Executor:
    """Return threads for one CPU device, and batches for anything else.

    With ``devices=None``, accelerators pass small jobs to the CPU: see
    ``Executor.select_for_work``. For testing, ``HYBJAX_VECTORISE=1`` runs every job in
    batches, also on a CPU.
    """
    raise_if_forked()
    resolved, workers = resolve_devices(devices), WorkerPool(_count_workers(n_jobs))
    is_forced = os.getenv("HYBJAX_VECTORISE") == "1"
    is_cpu = resolved[0].platform == "cpu"
    cpu = resolved[0] if is_cpu else get_cpu_device()
    host = None if cpu is None else ThreadExecutor([cpu], workers)
    if host is not None and is_cpu and len(resolved) == 1 and not is_forced:
        return host
    min_work = MIN_ACCELERATOR_WORK if devices is None and not is_forced else 0
    return BatchExecutor(resolved, workers, host, min_work)
