"""Searches by name, for the command and the studies."""

from dataclasses import fields
from typing import Any

from hybjax.estimators.all_features import AllFeaturesSearchCV
from hybjax.estimators.consensus import ConsensusSearchCV
from hybjax.estimators.guided import GuidedSearchCV
from hybjax.estimators.meta import EstimatorSearch
from hybjax.estimators.parsimony import ParsimonySearchCV
from hybjax.swarm import METHODS

# A class that is added here is accepted by name wherever these are. So is the name of
# any swarm method, which selects ``ParsimonySearchCV`` with that method.
SEARCHES: dict[str, type[EstimatorSearch]] = {
    "guided": GuidedSearchCV,
    "consensus": ConsensusSearchCV,
    "all_features": AllFeaturesSearchCV,
}


def list_search_names() -> list[str]:
    """Return the names that ``make_search`` accepts."""
    return [*METHODS, *SEARCHES]


def make_search(name: str, estimator: Any, **options: Any) -> EstimatorSearch:
    """Return the search of ``estimator`` that is registered as ``name``.

    ``options`` holds its parameters and its swarm method's. None selects the default.
    """
    if name not in list_search_names():
        raise ValueError(
            f"The method must be one of {list_search_names()}, not {name!r}."
        )
    options = {option: value for option, value in options.items() if value is not None}
    if name in METHODS:
        method: Any = METHODS[name]
        settings = {field.name for field in fields(method)} & set(options)
        options["method"] = method(
            **{field_name: options.pop(field_name) for field_name in settings}
        )
    search_class = SEARCHES.get(name, ParsimonySearchCV)
    if unknown := set(options) - {field.name for field in fields(search_class)}:
        raise ValueError(f"The method {name!r} has no option {min(unknown)!r}.")
    return search_class(estimator, **options)
