"""Compiled executables: a bounded cache in memory, in front of the one on disk.

``jax.jit`` keeps every executable of a live function, and a process that sees a few
hundred shapes runs out of memory maps. JAX's cache on disk also has to trace a function
to look it up, which takes longer than a small search.
"""

import threading
import uuid
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import jax
from jax.sharding import NamedSharding

from hybjax.evaluation.executors import disk
from hybjax.evaluation.executors.devices import Device, get_default_device
from hybjax.evaluation.executors.process import raise_if_forked
from hybjax.evaluation.executors.settings import override_user_settings

MAX_EXECUTABLES = 64  # a search uses a dozen; each holds up to 30 MB and 1,000 maps

# LLVM's optimization levels for a function's own loops on a CPU. Matrix products and
# LAPACK run at full speed at any level. See ``set_optimization_level``.
QUICK = 0  # compiles three times as fast as FAIR, into loops that are not vectorised
FAIR = 1
FULL = 3  # takes twice as long as FAIR, and vectorises exponentials more reliably

CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,  # XLA's default is 256 bits
    "xla_cpu_parallel_codegen_split_count": 1,  # executables compile concurrently
}
GPU_OPTIONS = {
    # Autotuning takes seconds, and picks kernels by timing them, so that the rounding
    # of a result would vary between runs.
    "xla_gpu_autotune_level": 0,
    "xla_gpu_enable_triton_gemm": False,  # cuBLAS's kernels need no compilation
    # Merging products that share an operand copies the others, and stops each from
    # accumulating in place.
    "xla_gpu_dot_merger_threshold_mb": 0,
}


def set_optimization_level(level: int) -> Callable[[Callable], Callable]:
    """Return a decorator that sets a function's attribute ``optimization_level``."""

    def decorate(function: Callable) -> Callable:
        function.optimization_level = level  # type: ignore[attr-defined]
        return function

    return decorate


def get_optimization_level(function: Callable) -> int:
    """Return the level that ``set_optimization_level`` gave ``function``, or FAIR."""
    return getattr(function, "optimization_level", FAIR)


def get_compiler_options(function: Callable, platform: str) -> dict[str, Any]:
    """Return XLA's options for compiling ``function`` on ``platform``."""
    if platform == "cpu":
        level = QUICK if disk.is_unoptimised() else get_optimization_level(function)
        return CPU_OPTIONS | {"xla_backend_optimization_level": level}
    return dict(GPU_OPTIONS) if platform == "gpu" else {}


def lower_function(
    function: Callable, *arguments: Any, name: str = "run"
) -> jax.stages.Lowered:
    """Return ``function`` lowered for ``arguments``, as a module called ``name``."""

    def run(*values: Any) -> Any:  # a new object, so JAX's caches keep nothing alive
        return function(*values)

    run.__name__ = name
    with override_user_settings():
        return jax.jit(run).lower(*arguments)


class _Signature(NamedTuple):
    """Everything that an executable depends on."""

    function: Callable
    structure: Any  # of the arguments
    leaf_types: tuple[Any, ...]
    devices: tuple[Device, ...]
    has_x64: bool
    optimization_level: int


def _find_devices(leaves: list[Any]) -> tuple[Device, ...]:
    """Return the devices of the first committed array, or else the default device."""
    for leaf in leaves:
        if isinstance(leaf, jax.Array) and leaf.committed:
            if isinstance(leaf.sharding, NamedSharding):
                return tuple(leaf.sharding.mesh.devices.flat)
            return tuple(leaf.devices())
    return (get_default_device(),)


def _make_signature(function: Callable, arguments: tuple) -> _Signature:
    leaves, structure = jax.tree.flatten(arguments)
    leaf_types = tuple(
        (leaf.shape, leaf.dtype) if hasattr(leaf, "dtype") else type(leaf)
        for leaf in leaves
    )
    has_x64 = jax.dtypes.canonicalize_dtype(float) == "float64"
    level = get_optimization_level(function)
    devices = _find_devices(leaves)
    return _Signature(function, structure, leaf_types, devices, has_x64, level)


def _compile(
    signature: _Signature, arguments: tuple, is_stored: bool
) -> jax.stages.Compiled:
    # An executable from JAX's own persistent cache loses its machine code when it is
    # serialized again. The name is part of that cache's key, so a unique one misses it.
    name = f"run_{uuid.uuid4().hex}" if is_stored else "run"
    function, device = signature.function, signature.devices[0]
    with jax.enable_x64(signature.has_x64), jax.default_device(device):
        lowered = lower_function(function, *arguments, name=name)
        return lowered.compile(get_compiler_options(function, device.platform))


class _Slot:
    """One executable. The first thread to need it creates it, and the others wait."""

    def __init__(self, signature: _Signature) -> None:
        self.signature = signature
        self.executable: jax.stages.Compiled | None = None
        self._lock = threading.Lock()

    def get_executable(self, arguments: tuple) -> jax.stages.Compiled:
        with self._lock, override_user_settings():
            if self.executable is None:
                path = disk.get_path(self.signature)
                self.executable = disk.load_executable(path, self.signature.devices)
                if self.executable is None:
                    is_stored = path is not None
                    self.executable = _compile(self.signature, arguments, is_stored)
                    disk.save_executable(path, self.executable)
            return self.executable


_slots: OrderedDict[_Signature, _Slot] = OrderedDict()  # least recently used first
_slots_lock = threading.Lock()


def _get_slot(function: Callable, arguments: tuple) -> tuple[_Slot, bool]:
    """Return the slot for this call, and whether it is new."""
    raise_if_forked()
    signature = _make_signature(function, arguments)
    with _slots_lock:
        existing = _slots.pop(signature, None)
        _slots[signature] = slot = existing or _Slot(signature)
        if len(_slots) > MAX_EXECUTABLES:
            _slots.popitem(last=False)
    return slot, existing is None


def get_executable(function: Callable, *arguments: Any) -> jax.stages.Compiled:
    """Return the executable for this call: from memory, from disk, or compiled now."""
    slot, _ = _get_slot(function, arguments)
    return slot.executable or slot.get_executable(arguments)


def call(function: Callable, *arguments: Any) -> Any:
    """Return ``jax.jit(function)(*arguments)``.

    Equal functions share an executable, so pass a module-level function, or a frozen
    dataclass whose fields are the static settings. It runs on the devices of the
    arguments that came from ``Executor.put``, or else on the default device.
    """
    executable = get_executable(function, *arguments)
    with override_user_settings():
        return executable(*arguments)


def prepare(function: Callable, *arguments: Any) -> None:
    """Start to create the executable for this call, on a thread of its own."""
    slot, is_new = _get_slot(function, arguments)

    def create_executable() -> None:
        with suppress(Exception):  # ``call`` compiles again, and raises it to the user
            slot.get_executable(arguments)

    if is_new:
        threading.Thread(target=create_executable, name="hybjax-compile").start()
