"""The estimators that need no settings. There is one module for each type of target."""

from hybjax.estimators.parsimonious.base import BaseParsimonious
from hybjax.estimators.parsimonious.classifier import ParsimoniousClassifier
from hybjax.estimators.parsimonious.estimator import ParsimoniousEstimator
from hybjax.estimators.parsimonious.regressor import ParsimoniousRegressor
from hybjax.estimators.parsimonious.survival import ParsimoniousSurvivalAnalysis

__all__ = [
    "BaseParsimonious",
    "ParsimoniousClassifier",
    "ParsimoniousEstimator",
    "ParsimoniousRegressor",
    "ParsimoniousSurvivalAnalysis",
]
