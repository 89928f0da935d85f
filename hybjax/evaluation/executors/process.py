"""What all fits in a process share: BLAS's thread count and JAX's own threads."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import scipy.linalg  # noqa: F401 (JAX calls SciPy's LAPACK, which is found once loaded)
from threadpoolctl import ThreadpoolController

from hybjax.shared_context import SharedContext


def _release_blas_limit() -> None:
    """Let other threads change OpenBLAS's limit, which its last setter owns."""
    with _get_blas_controller().limit(limits=None):
        pass


@contextmanager
def _limit_blas() -> Iterator[None]:
    """Limit BLAS to one thread. Another thread may exit this context."""
    limit = _get_blas_controller().limit(limits=1)
    _release_blas_limit()
    try:
        yield
    finally:
        limit.restore_original_limits()
        _release_blas_limit()


one_blas_thread = SharedContext(_limit_blas)


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@cache
def _get_first_pid() -> int:
    """Return the first caller's process ID, which a forked child inherits."""
    return os.getpid()


def raise_if_forked() -> None:
    """Raise ``RuntimeError`` in a forked child, where JAX would deadlock."""
    if _get_first_pid() != os.getpid():
        raise RuntimeError(
            "This process was forked from one that had already run hybjax, and JAX "
            "cannot work after a fork. Start workers with "
            "multiprocessing.get_context('spawn'), or with joblib's default back end."
        )
