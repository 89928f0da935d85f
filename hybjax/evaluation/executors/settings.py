"""The JAX configuration under which hybjax traces, compiles and runs its code."""

from collections.abc import Iterator
from contextlib import contextmanager

import jax

from hybjax.swarm.core import use_numpy_promotion


@contextmanager
def override_user_settings() -> Iterator[None]:
    """Override, in this thread, the user's JAX options that would break a fit.

    The solvers rely on NumPy's broadcasting and promotion rules, return NaN to report a
    failure, and receive NumPy arrays. Device placement is the executor's choice.
    """
    with (
        use_numpy_promotion(),
        jax.default_matmul_precision("highest"),  # a GPU's default is TF32
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.disable_jit(False),
        # ``jax.transfer_guard`` sets these three, and takes longer than all the rest.
        jax.transfer_guard_host_to_device("allow"),
        jax.transfer_guard_device_to_device("allow"),
        jax.transfer_guard_device_to_host("allow"),
        jax.set_mesh(None),
    ):
        yield


@contextmanager
def enable_float64() -> Iterator[None]:
    """Enable float64 in this thread, in addition to ``override_user_settings``."""
    with override_user_settings(), jax.enable_x64():
        yield
