"""Validation rules for the parameters of a search."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from numbers import Integral
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from hybjax.validation import Closed, check_number

# Raises a ValueError, given a name and a value.
ParameterRule = Callable[[str, Any], None]


def require_integer(low: int) -> ParameterRule:
    """Return a rule that accepts integers of at least ``low``."""
    return partial(check_number, low=low, integer=True)


def require_number(
    low: float, high: float = math.inf, *, closed: Closed = "left"
) -> ParameterRule:
    """Return a rule that accepts ``low`` to ``high``, with the ``closed`` ends."""
    return partial(check_number, low=low, high=high, closed=closed)


def require_predicate(predicate: Callable[[Any], bool], expected: str) -> ParameterRule:
    """Return a rule that applies ``predicate``. Its error names ``expected``."""

    def check_value(name: str, value: Any) -> None:
        if not predicate(value):
            raise ValueError(f"{name} must be {expected}, not {value!r}.")

    return check_value


def require_one_of(*choices: Any) -> ParameterRule:
    """Return a rule that accepts only the scalars ``choices``."""
    return require_predicate(
        lambda value: np.isscalar(value) and value in choices,
        "one of " + ", ".join(map(repr, choices)),
    )


def require_instance(types: Any, expected: str) -> ParameterRule:
    """Return a rule that accepts instances of ``types``, described as ``expected``."""
    return require_predicate(lambda value: isinstance(value, types), expected)


def allow_none(rule: ParameterRule) -> ParameterRule:
    """Return a rule that accepts None, and otherwise applies ``rule``."""
    return lambda name, value: None if value is None else rule(name, value)


def _is_seed(value: Any) -> bool:
    if isinstance(value, Integral):
        return 0 <= int(value) < 2**32
    return isinstance(value, np.random.RandomState)


ESTIMATOR = require_predicate(
    lambda value: hasattr(value, "fit") and hasattr(value, "get_params"),
    "a scikit-learn estimator",
)

COMMON = {
    "n_particles": require_integer(2),
    "max_iter": require_integer(1),
    "patience": allow_none(require_integer(1)),
    "tolerance": allow_none(require_number(0)),
    "backend": require_one_of("auto", "jax", "sklearn"),
    "max_features": allow_none(require_integer(1)),
    "min_features": allow_none(require_integer(1)),
    "feature_costs": allow_none(
        require_instance(Mapping | pd.Series, "a dict {column: cost}")
    ),
    "max_cost": allow_none(require_number(0, closed="both")),
    "time_limit": allow_none(require_number(0, closed="both")),
    "checkpoint": allow_none(require_instance(str | PathLike, "a path")),
    "callbacks": allow_none(
        require_instance((list, tuple, Callable), "a list of functions")
    ),
    "n_jobs": allow_none(require_instance(Integral, "a whole number")),
    "random_state": allow_none(
        require_predicate(_is_seed, "a seed below 2**32 or a RandomState")
    ),
    "verbose": require_integer(0),
}


FOR_ESTIMATOR = {
    "estimator": ESTIMATOR,
    "preprocess": require_one_of("auto", True, False),
    "complexity": allow_none(require_instance(Callable, "a function")),
}

CONSTRAINTS = (
    *("force_features", "feature_groups", "max_features", "min_features"),
    *("feature_costs", "max_cost"),
)


def check_parameters(search: Any, rules: Mapping[str, ParameterRule]) -> None:
    """Apply each of ``rules`` to the parameter of ``search`` with that name."""
    for name, rule in rules.items():
        subject = f"The {name!r} parameter of {type(search).__name__}"
        rule(subject, getattr(search, name))
