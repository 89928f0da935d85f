"""The estimators inside an estimator."""

from collections.abc import Iterator
from typing import Any

from sklearn.pipeline import Pipeline

# These are given the target, or other members' predictions, and not the table.
_NON_TABLE_PARAMETERS = ("transformer", "final_estimator")


def list_defining_packages(estimator: Any) -> set[str]:
    """Return the packages that define the class of ``estimator`` and its bases."""
    return {cls.__module__.partition(".")[0] for cls in type(estimator).__mro__}


def is_linear(model: Any) -> bool:
    """Return True if the class of ``model`` derives from ``sklearn.linear_model``."""
    modules = (cls.__module__ for cls in type(model).__mro__)
    return any(module.startswith("sklearn.linear_model.") for module in modules)


def _is_estimator(value: Any) -> bool:
    return hasattr(value, "get_params") and not isinstance(value, type)


def iter_members(estimator: Any) -> Iterator[Any]:
    """Yield the direct members of a wrapper, an ensemble or a pipeline."""
    for name, value in estimator.get_params(deep=False).items():
        if name in _NON_TABLE_PARAMETERS:
            continue
        if _is_estimator(value):
            yield value
        elif isinstance(value, list | tuple):
            named = [item for item in value if isinstance(item, tuple) and item[1:]]
            yield from (item[1] for item in named if _is_estimator(item[1]))


def iter_descendants(estimator: Any) -> Iterator[Any]:
    """Yield ``estimator`` and, recursively, its members."""
    yield estimator
    for member in iter_members(estimator):
        yield from iter_descendants(member)


def list_final_models(estimator: Any) -> list[Any]:
    """Return the innermost models of ``estimator``, inside pipelines and wrappers."""
    if isinstance(estimator, Pipeline):
        return list_final_models(estimator.steps[-1][1])
    if not _is_estimator(estimator):
        return []
    inner = [member for member in iter_members(estimator) if hasattr(member, "fit")]
    models = [model for member in inner for model in list_final_models(member)]
    return models or [estimator]
