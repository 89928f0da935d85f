"""Verification that a checkpoint belongs to this search."""

import warnings
from dataclasses import fields
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.linear_model import GammaRegressor, PoissonRegressor, TweedieRegressor
from sklearn.utils import check_random_state

from hybjax.checkpoint import FORMAT, ScoreCache
from hybjax.data.outliers import find_outlier_rows
from hybjax.families.estimator import make_model_space
from hybjax.keys import get_stored_name
from hybjax.problem import DEFAULT_TOLERANCE, Problem
from hybjax.space import get_final_step

EARLIER_SLACK = 0.02  # the parsimonious estimators' default in formats 1 and 2
UNTUNED_IN_FORMAT_2 = (PoissonRegressor, GammaRegressor, TweedieRegressor)
UNCHECKED_PARAMETERS = (
    "callbacks",
    "checkpoint",
    "devices",
    "n_jobs",
    "time_limit",
    "verbose",
)


def choose_seed(random_state: Any, cache: ScoreCache) -> int:
    """Return the seed of ``random_state``. An unseeded search reuses the stored one."""
    if isinstance(random_state, Integral):
        return int(random_state)
    if "seed" in cache.header:
        return int(cache.header["seed"])
    return int(check_random_state(random_state).randint(2**31 - 1))


def _make_identity(search: Any, problem: Problem) -> dict[str, Any]:
    """Return the data and settings that a checkpoint must match."""
    rows = problem.rows
    params = search.get_params(deep=False)
    identity = {
        name: value
        for name, value in params.items()
        if name not in UNCHECKED_PARAMETERS
    } | {
        "search": get_stored_name(type(search)),
        "X": rows.X,
        "y": rows.y,
        "sample_weight": rows.weight,
        "groups": None if rows.groups is None else rows.groups[problem.splitter.rows],
        "fit_params": rows.fit_params,
        "X_val": rows.validation_count,
        "cv": problem.splits,
        "random_state": problem.seed,
    }
    if problem.model is not None:
        identity["param_distributions"] = make_model_space(
            problem, problem.model
        ).dimensions
    return identity


def _has_user_code(search: Any) -> bool:
    """Return True if scores depend on code that can change under the same key."""

    def is_user_code(value: Any) -> bool:
        is_library = type(value).__module__.startswith(("sklearn.", "lightgbm."))
        return callable(value) or (hasattr(value, "fit") and not is_library)

    params = search.get_params().items()
    return any(
        is_user_code(value)
        for name, value in params
        if name not in UNCHECKED_PARAMETERS
    )


def _list_default_parameters(search: Any, problem: Problem) -> set[str]:
    names = {f.name for f in fields(search) if getattr(search, f.name) is f.default}
    return names if problem.rows.fit_params else names | {"fit_params"}


def _list_earlier_identities(
    problem: Problem, identity: dict[str, Any], defaults: set[str]
) -> list[dict[str, Any]]:
    """Return ``identity`` in each form that formats 1 and 2 may have stored."""
    if identity["tolerance"] is None:
        identity = identity | {"tolerance": DEFAULT_TOLERANCE}
    identities = [identity]
    if identity["search"].startswith("Parsimonious") and "slack" in defaults:
        identities.append(identity | {"slack": EARLIER_SLACK})
    if identity["search"] != "ParsimoniousRegressor":
        return identities
    # Those formats dropped the rows whose target is an outlier.
    rows = problem.rows.take(np.flatnonzero(~find_outlier_rows(problem.rows.y)))
    data = {"X": rows.X, "y": rows.y, "sample_weight": rows.weight}
    return identities + [i | data | {"groups": rows.groups} for i in identities]


def _find_rederived_settings(problem: Problem, file_format: int) -> set[str]:
    """Return what an earlier format derived differently from the same settings."""
    rederived, rows = set(), problem.rows
    if problem.model and problem.model.distributions is None:
        model = get_final_step(problem.model.estimator)[1]
        if file_format == 1 or isinstance(model, UNTUNED_IN_FORMAT_2):
            rederived.add("param_distributions")
    has_dropped_splits = len(problem.splits) < len(problem.splitter.folds())
    magnitudes = rows.target.get_magnitudes(rows.y)
    has_outliers = magnitudes is not None and find_outlier_rows(magnitudes).any()
    if (
        problem.splitter.duplicate_count
        or has_dropped_splits
        or (has_outliers and problem.model is None)
    ):
        rederived.add("cv")
    return rederived


def bind_checkpoint(search: Any, problem: Problem, cache: ScoreCache) -> None:
    """Bind ``cache`` to ``search``, or raise if another search wrote its file."""
    identity = _make_identity(search, problem)
    defaults = _list_default_parameters(search, problem)
    identities, rederived = [identity], set()
    if (file_format := cache.header["format"]) < FORMAT:
        identities = _list_earlier_identities(problem, identity, defaults)
        rederived = _find_rederived_settings(problem, file_format)
    differing = min(
        (cache.find_differing_settings(i, defaults) for i in identities), key=len
    )
    if conflicting := differing - rederived:
        raise ValueError(
            f"The checkpoint {cache.path} is of a search with other data or "
            f"settings: {', '.join(sorted(conflicting))}. Restore them, or give "
            "another path."
        )
    if differing:
        cache.discard_saved()
        warnings.warn(
            f"The checkpoint {cache.path} is of a release that had other folds or "
            "another built-in space for this search. The candidates are scored again.",
            stacklevel=2,
        )
    cache.has_user_code = _has_user_code(search)
    cache.bind(problem.seed, identity)
