"""Device selection, and the properties that solvers and batch sizes depend on."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import jax

from hybjax.evaluation import memory

Device = Any  # ``jax.Device``, which is not a valid annotation
Devices = int | Sequence[Any] | None  # the ``devices`` parameter of the public API

# NVIDIA's compute capabilities with float64 at half the float32 rate: P100, V100, A100,
# H100 and B200. The others run float64 32 to 64 times slower than float32.
FAST_FLOAT64_CAPABILITIES = frozenset({"6.0", "7.0", "8.0", "9.0", "10.0"})


def get_default_device() -> Device:
    """Return the device of arrays that are not committed to one."""
    configured = jax.config.jax_default_device  # type: ignore[attr-defined]
    if isinstance(configured, jax.Device):
        return configured
    return jax.local_devices(backend=configured)[0]


def get_cpu_device() -> Device | None:
    """Return the first CPU device, or None if ``JAX_PLATFORMS`` excludes the CPU."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        return None


def resolve_devices(requested: Devices) -> list[Device]:
    """Return the devices for a count, a list of indices or devices, or None for all."""
    available = jax.local_devices()
    if requested is None:
        default = get_default_device()
        is_configured = isinstance(jax.config.values["jax_default_device"], jax.Device)
        # Several CPU devices exist only for testing, and share the same cores.
        return [default] if is_configured or default.platform == "cpu" else available
    by_index = dict(enumerate(available))
    items: Any = range(requested) if isinstance(requested, Integral) else requested
    devices = [
        item if isinstance(item, jax.Device) else by_index.get(item) for item in items
    ]
    if not devices or None in devices or len(set(devices)) < len(devices):
        raise ValueError(
            f"devices={requested!r} must be a count, or a list of distinct indices, of "
            f"the {len(available)} that JAX finds here: {available}."
        )
    return devices


def has_slow_float64(device: Device) -> bool:
    """Return True for an NVIDIA GPU without full-rate float64 units."""
    is_nvidia = device.platform == "gpu" and "cuda" in device.client.platform_version
    return is_nvidia and device.compute_capability not in FAST_FLOAT64_CAPABILITIES


def get_free_bytes(device: Device) -> int:
    """Return the bytes that JAX may still allocate on ``device``.

    Other processes may hold part of them. The allocation then fails, and the batch
    size is halved.
    """
    stats = device.memory_stats()
    if not stats or "bytes_limit" not in stats:
        return memory.get_free_host_bytes()
    return int(stats["bytes_limit"] - stats["bytes_in_use"])


def is_out_of_memory(error: Exception) -> bool:
    """Return True if ``error`` is XLA's report of a failed allocation.

    Its type varies: ``JaxRuntimeError`` from an executable's first call, and
    ``ValueError`` from the C++ dispatch path of later calls.
    """
    is_from_xla = isinstance(error, jax.errors.JaxRuntimeError | ValueError)
    return is_from_xla and "RESOURCE_EXHAUSTED" in str(error)
