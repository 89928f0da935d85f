"""The record in every output directory of how its results were produced."""

import platform
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import jax

from hybjax.cli.options import CommandOptions

# Read from the packages' metadata, so LightGBM is listed even where it cannot load.
LIBRARIES = ["hybjax", "jax", "jaxlib", "lightgbm", "numpy", "optuna", "pandas"]
LIBRARIES += ["scikit-learn", "scipy"]


def collect_provenance(options: CommandOptions) -> dict[str, Any]:
    """Return ``options``, the seed, the library versions and the device type."""
    versions = {name: version(name) for name in LIBRARIES}
    return {
        "config": asdict(options),
        "seed": options.seed,
        "versions": {"python": platform.python_version(), **versions},
        "device": jax.devices()[0].device_kind,
    }
