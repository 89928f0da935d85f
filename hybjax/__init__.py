"""Find the fewest columns that predict as well as all, and the settings to match."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hybjax.estimators.consensus import ConsensusSearchCV
    from hybjax.estimators.guided import GuidedSearchCV
    from hybjax.estimators.parsimonious import (
        ParsimoniousClassifier,
        ParsimoniousEstimator,
        ParsimoniousRegressor,
        ParsimoniousSurvivalAnalysis,
    )
    from hybjax.estimators.parsimony import ParsimonySearchCV
    from hybjax.evaluation.dispatch import score_candidates
    from hybjax.studies.fbeta import fbeta_study
    from hybjax.swarm import Adaptive, Ga, Hyb, Pso, Swarm, ask, init, tell

__version__ = "0.1.0"

__all__ = [
    "Adaptive",
    "ConsensusSearchCV",
    "Ga",
    "GuidedSearchCV",
    "Hyb",
    "ParsimoniousClassifier",
    "ParsimoniousEstimator",
    "ParsimoniousRegressor",
    "ParsimoniousSurvivalAnalysis",
    "ParsimonySearchCV",
    "Pso",
    "Swarm",
    "ask",
    "fbeta_study",
    "init",
    "score_candidates",
    "tell",
]

# Names load on first use, so that joblib's workers import neither JAX nor Optuna.
_MODULES = {
    "ConsensusSearchCV": "estimators.consensus",
    "GuidedSearchCV": "estimators.guided",
    "ParsimoniousClassifier": "estimators.parsimonious",
    "ParsimoniousEstimator": "estimators.parsimonious",
    "ParsimoniousRegressor": "estimators.parsimonious",
    "ParsimoniousSurvivalAnalysis": "estimators.parsimonious",
    "ParsimonySearchCV": "estimators.parsimony",
    "fbeta_study": "studies.fbeta",
    "score_candidates": "evaluation.dispatch",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'hybjax' has no attribute {name!r}")
    return getattr(import_module(f"hybjax.{_MODULES.get(name, 'swarm')}"), name)


def __dir__() -> list[str]:
    return __all__
