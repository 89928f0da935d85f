"""A weighted mean of several families' models, on the same columns.

Its parameters are ``{"ensemble": [{"family": ..., "weight": ..., "params": ...}]}``,
heaviest member first. Other parameters are those of a single model of ``name``.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from sklearn.ensemble import VotingClassifier, VotingRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import LabelEncoder
from sklearn.utils import Bunch

from hybjax.families.base import FitResults, ModelFamily
from hybjax.families.messages import FitBatch, FitResult, RefitTask, Resources
from hybjax.families.registry import get_family
from hybjax.problem import Problem
from hybjax.problem.model import use_default_config
from hybjax.space import Params

ENSEMBLE = "ensemble"

EnsembleData = tuple[Problem, Resources]


def list_members(name: str | None, params: Params) -> list[dict[str, Any]]:
    """Return the members in ``params``, of a model whose family is ``name``."""
    return params.get(ENSEMBLE) or [{"family": name, "weight": 1.0, "params": params}]


def sum_weights(name: str | None, params: Params) -> dict[str, float]:
    """Return each family's total weight in ``params``, heaviest first."""
    weights: dict[str, float] = {}
    for member in list_members(name, params):
        weights[member["family"]] = weights.get(member["family"], 0) + member["weight"]
    return dict(sorted(weights.items(), key=lambda item: -item[1]))


def make_voting_model(models: dict[str, Pipeline], weights: list[float]) -> Any:
    """Return a fitted voting estimator of the fitted ``models``."""
    first = next(iter(models.values()))
    if hasattr(first, "predict_proba"):
        voting = VotingClassifier(list(models.items()), voting="soft", weights=weights)
        voting.le_, voting.classes_ = LabelEncoder().fit(first.classes_), first.classes_
    else:
        voting = VotingRegressor(list(models.items()), weights=weights)
    voting.estimators_, voting.named_estimators_ = (
        list(models.values()),
        Bunch(**models),
    )
    return voting


@dataclass(frozen=True)
class EnsembleFamily(ModelFamily[EnsembleData]):
    """``name`` is the heaviest family. ``families`` replace the registered ones."""

    name: str
    families: Sequence[ModelFamily] = ()

    def _get_member(self, name: str) -> ModelFamily:
        return next((f for f in self.families if f.name == name), None) or get_family(
            name
        )

    def prepare_data(self, problem: Problem, resources: Resources) -> EnsembleData:
        return problem, resources

    def specialize(self, data: EnsembleData) -> Self:
        families = [f.specialize(f.prepare_data(*data)) for f in self.families]
        return replace(self, families=families)

    def fit_batch(self, data: EnsembleData, batch: FitBatch) -> FitResults:
        """All candidates have the same parameters, which are a finished search's."""
        count, totals = len(batch.params), dict[int, list[np.ndarray]]()
        for member in list_members(self.name, batch.params[0]):
            family = self._get_member(member["family"])
            own = batch._replace(
                params=[member["params"]] * count, needs_predictions=True
            )
            for part in family.fit_batch(family.prepare_data(*data), own):
                for index, result in part.items():
                    assert result.predictions is not None
                    terms = [
                        member["weight"] * np.asarray(p) for p in result.predictions
                    ]
                    totals[index] = (
                        list(map(np.add, totals[index], terms))
                        if index in totals
                        else terms
                    )
        yield {index: FitResult(predictions) for index, predictions in totals.items()}

    def refit_estimator(self, task: RefitTask) -> Pipeline:
        members = list_members(self.name, task.params)

        def refit_member(member: dict[str, Any]) -> Pipeline:
            family = self._get_member(member["family"])
            with use_default_config():  # which scikit-learn keeps by thread
                return family.refit_estimator(task._replace(params=member["params"]))

        models = task.resources.executor.each(refit_member, members)
        if len(models) == 1:
            return models[0]
        names = [f"{member['family']}_{index}" for index, member in enumerate(members)]
        weights = [member["weight"] for member in members]
        voting = make_voting_model(dict(zip(names, models, strict=True)), weights)
        return Pipeline([("model", voting)])
