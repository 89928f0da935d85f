"""A family from outside the package: Nadaraya and Watson's weighted mean."""

from dataclasses import dataclass

import pytest
from scipy.stats import loguniform
from sklearn.base import BaseEstimator, RegressorMixin

from hybjax import GuidedSearchCV, ParsimonySearchCV
from hybjax.models import Family, Fit, register

pytestmark = pytest.mark.grid

KERNELS = {"cauchy": lambda d: 1 / (1 + d) ** 4, "bell": lambda d: 1e-9 + 2**-d}


def predict_weighted_mean(kernel, bandwidth, X_query, X, y, weight=1):
    distances = ((X_query[:, None] - X) ** 2).sum(2) / bandwidth**2
    similarity = KERNELS[kernel](distances) * weight
    return similarity @ y / similarity.sum(1, keepdims=True)


class Smoother(RegressorMixin, BaseEstimator):
    def __init__(self, bandwidth=1.0, kernel="bell"):
        self.bandwidth, self.kernel = bandwidth, kernel

    def fit(self, X, y):
        self.X_, self.y_ = X, y[:, None]
        return self

    def predict(self, X):
        return predict_weighted_mean(self.kernel, self.bandwidth, X, self.X_, self.y_)[
            :, 0
        ]


@register
@dataclass(frozen=True)
class SmootherFamily(Family):
    kernel: str
    estimator, traced = Smoother, ("bandwidth",)

    @classmethod
    def read(cls, settings):
        return cls(settings["kernel"])

    @classmethod
    def space(cls, settings, mass):
        return {"bandwidth": loguniform(0.2, 5), "kernel": list(KERNELS)}

    def fit(self, fold, hypers):
        return Fit(predict_weighted_mean(self.kernel, hypers[0], fold.X, *fold[:3]))


def test_it_searches_on_jax_and_scores_as_its_estimator_does(table, schedule):
    table = table[0].to_numpy(), table[1]
    search = ParsimonySearchCV(Smoother(), max_iter=2, random_state=0)
    expected = search.set_params(backend="sklearn").fit(*table).history_["mean_score"]
    actual = search.set_params(backend="jax").fit(*table).history_["mean_score"]
    assert actual.tolist() == pytest.approx(expected.tolist())
    guided = GuidedSearchCV(Smoother(), backend="jax", random_state=0)
    assert guided.fit(*table).support_.tolist() == [True] * 3 + [False] * 3
