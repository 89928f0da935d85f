"""The memory that this process may use, and checks that a fit has enough of it."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil
from sklearn.kernel_ridge import KernelRidge

from hybjax.space import get_final_step

REMEDY = (
    "Use fewer rows (a sample is enough to select features), or a linear model such "
    "as Ridge."
)
PROCESS_CGROUPS = Path("/proc/self/cgroup")
CGROUP_ROOT = Path("/sys/fs/cgroup")
# By a line's controller, which version 2 leaves empty: the files of the limit and the
# use, and the entry of memory.stat for cached files that the kernel can drop.
CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def _iter_cgroup_free_bytes() -> Iterator[int]:
    """Yield the free bytes in the process's control group and in its ancestors.

    Containers and Slurm set their limits there.
    """
    lines = PROCESS_CGROUPS.read_text().splitlines() if PROCESS_CGROUPS.exists() else []
    for line in lines:
        _, controller, path = line.split(":", 2)
        if controller not in CGROUP_FILES:
            continue
        limit, usage, cached = CGROUP_FILES[controller]
        process_group = Path(path.lstrip("/"))
        for group in (process_group, *process_group.parents):
            directory = CGROUP_ROOT / controller / group
            with suppress(OSError, ValueError):  # no such group here, or "max"
                limit_bytes = int((directory / limit).read_text())
                free_bytes = limit_bytes - int((directory / usage).read_text())
                tokens = (directory / "memory.stat").read_text().split()
                yield free_bytes + int(tokens[tokens.index(cached) + 1])


def _iter_rlimit_free_bytes() -> Iterator[int]:
    process = psutil.Process()
    if not hasattr(process, "rlimit"):  # macOS and Windows
        return
    for resource, usage_field in (
        (psutil.RLIMIT_AS, "vms"),
        (psutil.RLIMIT_DATA, "data"),
    ):
        limit = process.rlimit(resource)[0]
        if limit != psutil.RLIM_INFINITY:
            yield limit - getattr(process.memory_info(), usage_field)


def get_free_host_bytes() -> int:
    """Return the bytes that are free within every limit on this process."""
    available = psutil.virtual_memory().available
    return max(
        min([available, *_iter_cgroup_free_bytes(), *_iter_rlimit_free_bytes()]), 0
    )


def require_free_bytes(
    required_bytes: float, free_bytes: int, description: str
) -> None:
    """Raise ``MemoryError`` if ``required_bytes`` exceeds ``free_bytes``.

    ``description`` names the fit, and starts the message.
    """
    if required_bytes > free_bytes:
        raise MemoryError(
            f"{description} needs about {required_bytes / 2**30:,.1f} GiB of memory, "
            f"and {max(free_bytes, 0) / 2**30:,.1f} GiB is free. {REMEDY}"
        )


def check_fit_memory(estimator: object, n_rows: int) -> None:
    """Raise ``MemoryError`` if scikit-learn cannot fit ``estimator`` on ``n_rows``.

    Only kernel ridge is checked, which keeps three matrices of ``n_rows`` squared.
    """
    if isinstance(get_final_step(estimator)[1], KernelRidge):
        require_free_bytes(
            24 * n_rows**2, get_free_host_bytes(), f"Kernel ridge on {n_rows:,} rows"
        )
