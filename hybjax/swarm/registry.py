"""Methods by name, and the check of their settings."""

from dataclasses import Field, fields, is_dataclass
from typing import Any

import jax
import numpy as np

from hybjax.swarm.adaptive import Adaptive
from hybjax.swarm.published import Ga, Hyb, Pso
from hybjax.swarm.state import Method
from hybjax.validation import check_number

# A class that is added here is accepted by name wherever these are.
METHODS: dict[str, type[Method]] = {
    "hyb": Hyb,
    "pso": Pso,
    "ga": Ga,
    "adaptive": Adaptive,
}


def get_method_name(method: Method) -> str:
    """Return the name of ``method`` in ``METHODS``, or else its class's name."""
    names = {method_class: name for name, method_class in METHODS.items()}
    return names.get(type(method), type(method).__name__)


def _check_setting(method: Method, setting: Field) -> None:
    value, maximum = getattr(method, setting.name), setting.metadata.get("maximum")
    if maximum is None or (value is None and setting.default is None):
        return
    name = f"{type(method).__name__}'s {setting.name}"
    for number in np.ravel(value).tolist() or [value]:
        check_number(name, number, 0, maximum, closed="both")


def as_method(method: Any) -> Method:
    """Return ``method``, a name or an object, as an object with valid settings.

    Traced values cannot be checked, so call this before ``init``.
    """
    if isinstance(method, str) and method in METHODS:
        method = METHODS[method]()
    if isinstance(method, type) or not isinstance(method, Method):
        raise ValueError(
            f"method must be one of {list(METHODS)} or an object such as "
            f"Hyb(gamma=0.3), not {method!r}."
        )
    if not is_dataclass(method) or jax.tree_util.all_leaves([method]):
        raise ValueError(
            f"{type(method).__name__} must be a frozen dataclass, decorated with "
            "jax.tree_util.register_dataclass."
        )
    for setting in fields(method):
        _check_setting(method, setting)
    return method
