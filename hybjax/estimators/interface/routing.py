"""Arguments of ``fit`` under scikit-learn's metadata routing."""

from typing import Any

import sklearn
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import (
    MetadataRouter,
    MethodMapping,
    process_routing,
)


def make_router(search: Any) -> MetadataRouter:
    """Route ``groups`` and weights to ``search``, and the rest to its estimator."""
    mapping = MethodMapping().add(caller="fit", callee="fit")
    return (
        MetadataRouter(owner=search)
        .add_self_request(search)
        .add(estimator=search.estimator, method_mapping=mapping)
    )


def _prefix_by_step(estimator: Any, params: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(estimator, Pipeline) or not params:
        return params
    routed = process_routing(estimator, "fit", **params)
    return {
        f"{step}__{name}": value
        for step, model in estimator.steps
        if step in routed
        for name, value in _prefix_by_step(model, _merge_requests(routed[step])).items()
    }


def _merge_requests(by_method: Any) -> dict[str, Any]:
    return {**by_method.get("fit_transform", {}), **by_method.get("fit", {})}


def resolve_fit_params(search: Any, params: dict[str, Any]) -> dict[str, Any]:
    """Return ``params`` under the names that the estimator takes without routing.

    Candidates are fitted that way, so routing is resolved once and not for each fit.
    """
    if not params or not sklearn.get_config()["enable_metadata_routing"]:
        return params
    routed = process_routing(search, "fit", **params)
    return _prefix_by_step(search.estimator, dict(routed.estimator.fit))
