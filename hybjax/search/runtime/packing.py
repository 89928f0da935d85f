"""Named arrays as the one float vector that the score cache stores for a key."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np


def pack_arrays(arrays: Mapping[str, Any]) -> np.ndarray:
    """Return the length and bytes of a JSON index, then every array's values."""
    arrays = {name: np.asarray(values) for name, values in arrays.items()}
    index = {name: (values.dtype.str, values.shape) for name, values in arrays.items()}
    header = np.frombuffer(json.dumps(index).encode(), np.uint8)
    flat = [values.ravel() for values in arrays.values()]
    return np.concatenate([[len(header)], header, *flat], dtype=float)


def unpack_arrays(vector: np.ndarray) -> dict[str, np.ndarray]:
    """Invert ``pack_arrays``."""
    start, arrays = 1 + int(vector[0]), {}
    index = json.loads(vector[1:start].astype(np.uint8).tobytes())
    for name, (dtype, shape) in index.items():
        stop = start + math.prod(shape)
        arrays[name], start = vector[start:stop].astype(dtype).reshape(shape), stop
    return arrays


def add_prefix(prefix: str, arrays: Mapping[str, Any] | None) -> dict[str, Any]:
    """Return ``arrays`` with ``prefix`` before each name, or {} for None."""
    return {prefix + name: values for name, values in (arrays or {}).items()}


def select_prefix(prefix: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Invert ``add_prefix``, leaving out the other ``arrays``."""
    names = [name for name in arrays if name.startswith(prefix)]
    return {name.removeprefix(prefix): arrays[name] for name in names}
