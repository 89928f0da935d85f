"""LightGBM, loaded on first use: it needs OpenMP, which slim systems lack."""

import sys
from types import ModuleType
from typing import Any

REMEDY = (
    "LightGBM needs the system's OpenMP library: `apt-get install libgomp1` on Debian "
    "and Ubuntu, or `brew install libomp` on macOS."
)


def import_lightgbm() -> ModuleType:
    """Import and return ``lightgbm``, or raise ``ImportError`` with the remedy."""
    try:
        import lightgbm
    except (OSError, ImportError) as error:
        raise ImportError(f"LightGBM did not load ({error}). {REMEDY}") from None
    return lightgbm


def is_lightgbm(estimator: Any) -> bool:
    """Return True for an LGBMRegressor or LGBMClassifier, without an import."""
    lightgbm = sys.modules.get("lightgbm")
    if lightgbm is None:
        return False
    return type(estimator) in (lightgbm.LGBMRegressor, lightgbm.LGBMClassifier)
