"""The scores of fitted searches on their held-out rows, pooled over the folds."""

import warnings
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hybjax import explain
from hybjax.cli.assessment.pooling import make_row_indices
from hybjax.cli.io.dataset import LoadedDataset
from hybjax.cli.io.result import Result
from hybjax.cli.jobs import CommandJob
from hybjax.cli.jobs.plan import SearchPlan
from hybjax.cli.tasks import CommandTask
from hybjax.estimators.base import BaseSearch
from hybjax.estimators.interface.unpredicted import UnpredictedClassWarning
from hybjax.evaluation.fallback.fitting import score_model
from hybjax.explain.held_out import estimate_gain_given_up
from hybjax.warning_filters import suppress_warnings


class FittedFold(NamedTuple):
    """The searches that were fitted on the training rows of ``plan``."""

    plan: SearchPlan
    search: BaseSearch
    baseline: BaseSearch | None  # of all features

    def score_search(self, search: BaseSearch) -> float:
        """Return the score of ``search`` on this fold's test rows."""
        test, model = self.plan.test, search.best_estimator_
        y, weight = self.plan.task.encode_rows(test)
        with suppress_warnings():
            return score_model(model, search.scoring_, test.X, y, weight)

    def list_models(self) -> dict[str, Any]:
        """Return the selected, all-features and no-skill models, by name."""
        search, plan = self.search, self.plan
        models = {"selected": search.best_estimator_}
        if self.baseline is not None:
            models["all_features"] = self.baseline.best_estimator_
        if not search.support_.any():
            return models | {"no_skill": search.best_estimator_}
        return models | {
            "no_skill": plan.task.fit_no_skill(plan.train, search.scoring_)
        }


def ignore_unpredicted_classes() -> AbstractContextManager:
    """Return a context for a fold's fits. The refit on all rows gives that warning."""
    return warnings.catch_warnings(action="ignore", category=UnpredictedClassWarning)


def _describe_baseline(baseline: BaseSearch, score: float) -> Result:
    return {
        "score": score,
        "features": baseline.get_feature_names_out(),
        "params": baseline.best_params_,
        "family": getattr(baseline, "family_", None),
    }


def describe_fold(fold: FittedFold) -> Result:
    """Return what ``choose=`` needs to refit the searches of ``fold``."""
    _, search, baseline = fold
    all_features = None
    if baseline is not None:
        all_features = _describe_baseline(baseline, fold.score_search(baseline))
    return {
        "features": search.get_feature_names_out(),
        "params": search.best_params_,
        "family": getattr(search, "family_", None),
        "score": fold.score_search(search),
        "test_rows": len(fold.plan.test.y),
        "all_features": all_features,
        "front": search.front_.to_dict("records"),
    }


def _get_scoring_arguments(
    task: CommandTask, rows: LoadedDataset, scoring: Any
) -> dict[str, Any]:
    """Return the arguments with which ``explain.compare`` scores stored models."""
    y, weight = task.encode_rows(rows)
    return {
        "X": make_row_indices(len(y)),
        "y": y,
        "scoring": scoring,
        "groups": rows.groups,
        "sample_weight": weight,
        "time_series": task.options.time_series,
        "seed": task.options.seed,
    }


def measure_models(
    task: CommandTask, models: dict[str, Any], rows: LoadedDataset, scoring: Any
) -> dict[str, Result]:
    """Return the row of ``explain.compare`` and the ``metrics`` of each model.

    ``models`` are stored models of ``rows``, by name.
    """
    arguments = _get_scoring_arguments(task, rows, scoring)
    measured = explain.compare(models, **arguments).to_dict("index")
    X, y, weight = (arguments[name] for name in ("X", "y", "sample_weight"))
    for name, model in models.items():
        measured[name]["metrics"] = task.compute_metrics(model, X, y, weight)
    return measured


def _warn_if_inconclusive(
    job: CommandJob, measured: dict[str, Result], row_count: int
) -> None:
    comparison = pd.DataFrame.from_dict(measured, orient="index")
    if not measured["selected"]["n_features"]:
        comparison = comparison.drop("no_skill")
    hyphenated = comparison.rename(lambda name: name.replace("_", "-"))
    if concern := explain.too_few_rows(hyphenated, row_count):
        job.warn(f"{concern.text} evaluation=nested would test on more rows.")


def evaluate_folds(job: CommandJob, folds: Sequence[FittedFold], size: int) -> Result:
    """Return the held-out entries of a result, whose model keeps ``size`` columns."""
    plan, search, baseline = folds[0]
    task, data = plan.task, plan.data
    scoring = task.get_held_out_scoring(search.scoring_)
    ordered = folds[::-1]  # in time order, if there is one
    test = np.concatenate([fold.plan.split[1] for fold in ordered])
    rows, fitted = data.select_rows(test), [fold.list_models() for fold in ordered]
    tables = [fold.plan.test.X for fold in ordered]
    models = {
        name: task.pool_predictions(
            [(each[name], X) for each, X in zip(fitted, tables, strict=True)], data.y
        )
        for name in fitted[0]
    }
    if plan.options.time_series and data.groups is not None:
        last_value = task.predict_last_values(data, test, models["no_skill"])
        models |= {} if last_value is None else {"last_value": last_value}
    measured = measure_models(task, models, rows, scoring)
    for row in measured.values():
        row["n_features"] = 0
    measured["selected"]["n_features"] = size

    def score_pooled(name: str) -> float:
        indices = make_row_indices(len(test))
        return score_model(
            models[name], search.scoring_, indices, *task.encode_rows(rows)
        )

    all_features = given_up = None
    if baseline is not None:
        measured["all_features"]["n_features"] = int(baseline.support_.sum())
        all_features = _describe_baseline(baseline, score_pooled("all_features"))
        given_up = estimate_gain_given_up(
            *(models[name] for name in ("selected", "all_features", "no_skill")),
            **_get_scoring_arguments(task, rows, scoring),
        )
    if len(folds) == 1:
        _warn_if_inconclusive(job, measured, len(test))
    return {
        "score": score_pooled("selected"),
        "all_features": all_features,
        "held_out_scoring": str(scoring),
        "held_out": measured,
        "gain_given_up": None if given_up is None else given_up._asdict(),
        **task.diagnose_predictions(models["selected"], rows, plan.positive),
    }
