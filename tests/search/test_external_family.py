"""A stateful family that is defined outside the package takes part in every search."""

import pickle
from dataclasses import dataclass
from typing import ClassVar

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.stats import loguniform
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from hybjax import ParsimoniousRegressor
from hybjax.families import (
    FitResult,
    Importance,
    ModelFamily,
    register_family,
    registry,
)
from hybjax.search.runtime.packing import pack_arrays, unpack_arrays
from hybjax.space import Space

STEP_COUNT = 10


@dataclass(frozen=True)
class Squares(ModelFamily):
    """Ridge on squared columns, by gradient steps from the previous coefficients."""

    name = "squares"
    batches: ClassVar = []

    def prepare_data(self, problem, resources):
        return np.asarray(problem.rows.X) ** 2, problem.rows.y, problem

    def make_space(self, data):
        return Space({"alpha": loguniform(1e-2, 1e2)})

    def fit_batch(self, data, batch):
        self.batches.append(batch)
        X, y, problem = data
        splits = problem.splits
        start = 1e-3 * np.asarray(
            jax.random.normal(batch.key, (len(splits), X.shape[1]))
        )
        start = batch.warm_start["coefficients"] if batch.warm_start else start
        for index, params in enumerate(batch.params):
            coefficients, predictions = np.array(start, float), []
            for split_index, groups in batch.list_fits(index, len(splits)):
                mask = problem.features.support(groups)
                (train, test), slopes = splits[split_index], coefficients[split_index]
                centred = (X - X[train].mean(0)) * mask
                hessian = centred[train].T @ centred[train] + params["alpha"] * np.eye(
                    len(mask)
                )
                for _ in range(STEP_COUNT):
                    gradient = hessian @ slopes - centred[train].T @ y[train]
                    slopes -= gradient / np.diag(hessian).max()
                predictions.append(y[train].mean() + centred[test] @ slopes)
            yield {index: FitResult(predictions, {"coefficients": coefficients})}

    def compute_importance(self, data, batch, drop_count):
        return Importance(batch.warm_start["coefficients"] ** 2)

    def refit_estimator(self, task):
        square = FunctionTransformer(np.square)
        prepare = ColumnTransformer([("square", square, task.support)])
        pipeline = Pipeline([("prepare", prepare), ("model", Ridge(**task.params))])
        return pipeline.fit(task.rows.X, task.rows.y)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(registry, "_FAMILIES", dict(registry._FAMILIES))
    register_family(Squares())
    Squares.batches.clear()


@pytest.fixture(scope="module")
def quadratic():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(400, 6)), columns=list("abcdef"))
    return X, 3 * X["a"] ** 2 - 2 * X["c"] ** 2 + X["e"] ** 2 + random.normal(size=400)


def make_search(**options):
    families = ["linear", "squares"]
    return ParsimoniousRegressor(families=families, random_state=0, **options)


def test_it_wins_the_default_search_from_warm_starts(quadratic):
    search = pickle.loads(pickle.dumps(make_search().fit(*quadratic)))
    assert search.family_ == "squares"
    assert search.get_feature_names_out().tolist() == ["a", "c", "e"]
    assert search.best_score_ == pytest.approx(-1, abs=0.1)
    assert search.best_estimator_[-1].coef_ == pytest.approx([3, -2, 1], abs=0.15)
    assert Squares.batches[0].warm_start is None
    assert sum(batch.warm_start is not None for batch in Squares.batches) >= 5


def test_a_swarm_refines_its_subset(quadratic):
    search = make_search(max_features=2, max_iter=3).fit(*quadratic)
    assert (search.history_["stage"] == "swarm").sum() == 3
    assert any(len(b.params) > 8 and b.warm_start for b in Squares.batches)
    assert search.get_feature_names_out().tolist() == ["a", "c"]


def test_explain_refits_it(quadratic):
    increases = make_search().fit(*quadratic).explain(*quadratic)["loss_increase"]
    # A square of a standard normal has a variance of 2, and the noise of 1.
    expected = np.sqrt(1 + 2 * np.array([9, 4, 1])) - 1
    assert increases[["a", "c", "e"]].to_numpy() == pytest.approx(expected, rel=0.3)


def test_it_resumes_with_its_state_and_restores(quadratic, tmp_path):
    expected = make_search().fit(*quadratic)
    total = len(Squares.batches)
    path = tmp_path / "search.npz"
    make_search(checkpoint=path, callbacks=lambda row: row["iteration"] == 3).fit(
        *quadratic
    )
    Squares.batches.clear()
    resumed = make_search(checkpoint=path).fit(*quadratic)
    pd.testing.assert_frame_equal(resumed.front_, expected.front_)
    assert len(Squares.batches) < total / 2

    front, chosen = (
        expected.front_.to_dict("records"),
        expected.front_["chosen"].argmax(),
    )
    restored = make_search().restore(front, chosen, *quadratic)
    assert restored.predict(quadratic[0]) == pytest.approx(
        expected.predict(quadratic[0])
    )


def test_an_unregistered_family_is_named(quadratic):
    with pytest.raises(ValueError, match=r"'squares'.*'cubes'"):
        ParsimoniousRegressor(families="cubes").fit(*quadratic)
    with pytest.raises(TypeError, match="instance with a name"):
        register_family(Squares)


def test_packed_arrays_keep_their_values_shapes_and_types():
    arrays = {
        "a": np.float32([[1.1, 2]]),
        "é": np.array(True),
        "c": np.zeros((0, 3), int),
    }
    for name, values in unpack_arrays(pack_arrays(arrays)).items():
        np.testing.assert_array_equal(values, arrays[name], strict=True)
