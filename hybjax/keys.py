"""The keys under which scores and study runs are stored.

A key is a digest of a value's description. A class of hybjax enters a description only
through the names that ``stored_as`` declares, so renaming it invalidates no file.
Users' and libraries' classes are described by their own names.
"""

import dataclasses
import hashlib
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

# By class: its stored name, and its attributes by their stored names.
_DECLARATIONS: dict[type, tuple[str, dict[str, str]]] = {}


def stored_as[Class: type](
    name: str, /, *attributes: str, **renamed: str
) -> Callable[[Class], Class]:
    """Return a decorator that fixes how stored keys name a class and its attributes.

    Parameters
    ----------
    name : str
        The stored name of the class. A subclass does not inherit it.
    *attributes : str
        Attributes that are stored under their own names.
    **renamed : str
        Other attributes, as ``stored_name="attribute"``.
    """

    def declare(cls: Class) -> Class:
        _DECLARATIONS[cls] = (
            name,
            {attribute: attribute for attribute in attributes} | renamed,
        )
        return cls

    return declare


def get_stored_name(cls: type) -> str:
    """Return the name that ``stored_as`` declared for ``cls``, or its own name."""
    return _DECLARATIONS[cls][0] if cls in _DECLARATIONS else cls.__name__


def get_stored_attributes(cls: type) -> dict[str, str] | None:
    """Return the declared attributes of ``cls`` by stored name, or None."""
    return _DECLARATIONS[cls][1] if cls in _DECLARATIONS else None


def compute_digest(*parts: bytes) -> bytes:
    """Return the 16-byte BLAKE2b digest of ``parts``, joined by a delimiter."""
    return hashlib.blake2b(b"|".join(parts), digest_size=16).digest()


def _get_changed_params(estimator: Any) -> dict[str, Any]:
    """Return the non-default parameters, since defaults vary between versions."""
    defaults = {
        name: parameter.default
        for name, parameter in inspect.signature(type(estimator)).parameters.items()
    }
    params = estimator.get_params(deep=False)
    return {
        name: value
        for name, value in params.items()
        if name not in defaults or repr(value) != repr(defaults[name])
    }


def describe_value(value: Any) -> str:
    """Return text for ``value`` that is the same for equal values in any process."""
    if sparse.issparse(value):
        return describe_value([value.shape, value.data, value.indices, value.indptr])
    if isinstance(value, pd.DataFrame):
        row_hashes = pd.util.hash_pandas_object(value, index=False).to_numpy()
        return describe_value([list(value.columns), row_hashes])
    if isinstance(value, pd.Series):  # whose text leaves out the middle
        return compute_digest(
            pd.util.hash_pandas_object(value).to_numpy().tobytes()
        ).hex()
    if isinstance(value, set | frozenset):  # whose order differs between processes
        return describe_value(sorted(map(describe_value, value)))
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return f"{value.shape}{compute_digest(value.astype(float).tobytes()).hex()}"
    if isinstance(value, Mapping):
        items = [(str(key), describe_value(item)) for key, item in value.items()]
        return describe_value(sorted(items))
    if isinstance(value, list | tuple | np.ndarray | pd.Index):
        return "[" + ",".join(map(describe_value, value)) + "]"
    if isinstance(value, float):
        return f"{value:.9g}"
    if hasattr(value, "get_params") and not isinstance(value, type):
        return get_stored_name(type(value)) + describe_value(_get_changed_params(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        all_fields = {field.name: field.name for field in dataclasses.fields(value)}
        attributes = get_stored_attributes(type(value)) or all_fields
        values = {key: getattr(value, name) for key, name in attributes.items()}
        return get_stored_name(type(value)) + describe_value(values)
    if inspect.isfunction(value):
        code = value.__code__
        return value.__qualname__ + describe_value([code.co_names, code.co_consts])
    if inspect.iscode(value):
        return value.co_name
    return re.sub(r" at 0x[0-9A-Fa-f]+", "", str(value))
