"""Compiled executables on disk, looked up by their signature and without tracing.

A file's name is a digest of the function, its arguments' shapes, hybjax's source, JAX's
version and the hardware. So only hybjax's own functions are stored: other code could
change under the same name. The cache only saves time. If it cannot be read or written,
executables are compiled.
"""

import hashlib
import io
import os
import pickle
import platform
import sys
import zlib
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import jax
import jaxlib
import platformdirs
import psutil
from jax.experimental import serialize_executable

import hybjax
from hybjax.evaluation.executors.devices import Device

MAX_BYTES = 2**28  # over a thousand executables
SUFFIX = ".program"
VERSIONED_PACKAGES = ("hybjax", "jax", "jaxlib", "numpy", "builtins", "copyreg")


class SourceSnapshot:
    """The digest of a package's source files at the time of construction."""

    def __init__(self, directory: Path) -> None:
        self._paths = sorted(directory.rglob("*.py"))
        digest = hashlib.blake2b()
        try:
            for path in self._paths:
                digest.update(path.read_bytes())
        except OSError:
            self._paths = []
        self.digest = digest.digest()

    def is_unchanged_since(self, timestamp: float) -> bool:
        """Return True if there are source files, and none changed after ``timestamp``.

        It reads the inode's change time, since installers preserve ``st_mtime``.
        """
        try:
            change_times = [path.stat().st_ctime for path in self._paths]
        except OSError:
            return False
        return bool(change_times) and max(change_times) < timestamp


_SOURCE = SourceSnapshot(Path(hybjax.__file__).parent)


def get_cache_directory() -> Path | None:
    """Return ``HYBJAX_CACHE_DIR``, a subdirectory of JAX's cache, or the default."""
    configured, config = os.environ.get("HYBJAX_CACHE_DIR"), jax.config.values
    jax_directory = config["jax_compilation_cache_dir"]
    if configured == "off" or not config["jax_enable_compilation_cache"]:
        return None
    if configured:
        return Path(configured).expanduser()
    if jax_directory and "://" not in jax_directory:
        return Path(jax_directory) / "hybjax"
    return platformdirs.user_cache_path("hybjax") / "programs"


@cache
def _describe_processor() -> str:
    """Return the CPU's features, since several machines may share one cache."""
    with suppress(OSError), open("/proc/cpuinfo") as lines:
        for line in lines:
            if line.startswith(("flags", "Features")):
                return line
    return platform.node()


def is_unoptimised() -> bool:
    """Return True if JAX is set to compile quickly, whatever that costs at run time."""
    return bool(jax.config.read("jax_disable_most_optimizations"))


def _describe_environment() -> tuple:
    versions = sys.version, jax.__version__, jaxlib.__version__, _SOURCE.digest
    return versions, _describe_processor(), os.getenv("XLA_FLAGS"), is_unoptimised()


class _KeyPickler(pickle.Pickler):
    """Writes equal values as equal bytes, and rejects code that has no version."""

    def persistent_id(self, value: Any) -> str | None:
        if isinstance(value, jax.Device):
            return f"{value.id} {value.device_kind} {value.client.platform_version}"
        is_code = isinstance(value, type | FunctionType)
        if is_code and value.__module__.partition(".")[0] not in VERSIONED_PACKAGES:
            raise pickle.PicklingError(value)
        return None


def get_path(signature: Hashable) -> Path | None:
    """Return the executable's file, or None if it must not be cached.

    Modules are imported at different times. So after an upgrade under a live process,
    its code may match neither the old source nor the new, and it has no cache.
    """
    directory, key = get_cache_directory(), io.BytesIO()
    if not (directory and _SOURCE.is_unchanged_since(psutil.Process().create_time())):
        return None
    pickler = _KeyPickler(key)
    pickler.fast = True  # or the bytes would depend on object identity
    try:
        pickler.dump((_describe_environment(), signature))
    except (pickle.PicklingError, AttributeError, TypeError):  # such as a lambda
        return None
    digest = hashlib.blake2b(key.getvalue(), digest_size=20)
    return directory / f"{digest.hexdigest()}{SUFFIX}"


@cache
def _link_lapack(device: Device) -> None:
    """Make JAX link LAPACK, without which a loaded executable crashes."""
    matrix = jax.ShapeDtypeStruct((2, 2), "float32")
    with jax.default_device(device):
        jax.jit(jax.lax.linalg.cholesky).lower(matrix)


def load_executable(
    path: Path | None, devices: Sequence[Device]
) -> jax.stages.Compiled | None:
    """Return the executable at ``path``, or None if it is missing or unusable."""
    if path is None:
        return None
    try:
        if hasattr(os, "getuid") and path.stat().st_uid != os.getuid():
            return None  # an executable is code, and this one is another user's
        serialized = zlib.decompress(path.read_bytes())  # zlib verifies a checksum
        _link_lapack(devices[0])
        code, in_tree, out_tree = pickle.loads(serialized)
        executable = serialize_executable.deserialize_and_load(
            code, in_tree, out_tree, devices[0].client, devices
        )
    except Exception:  # unpickling and XLA's loader can raise any type
        return None
    with suppress(OSError):
        path.touch()
    return executable


def save_executable(path: Path | None, executable: jax.stages.Compiled) -> None:
    """Store ``executable`` at ``path``, and evict old files beyond ``MAX_BYTES``."""
    if path is None:
        return
    try:
        serialized = pickle.dumps(serialize_executable.serialize(executable))
    except (NotImplementedError, ValueError):  # JAX cannot serialize every executable
        return
    with suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.write_bytes(zlib.compress(serialized, level=1))
        stats = {file: file.stat() for file in path.parent.glob(f"*{SUFFIX}")}
        excess_bytes = sum(stat.st_size for stat in stats.values()) - MAX_BYTES
        for file in sorted(stats, key=lambda file: stats[file].st_mtime_ns):
            if excess_bytes <= 0:
                break
            excess_bytes -= stats[file].st_size
            file.unlink()
