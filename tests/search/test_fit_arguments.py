"""Fit parameters, metadata routing, and several targets."""

import numpy as np
import pytest
import sklearn
from sklearn.exceptions import UnsetMetadataPassedError
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from hybjax import ConsensusSearchCV, ParsimonySearchCV

pytestmark = pytest.mark.grid

SHORT = {"max_iter": 1, "n_particles": 4, "random_state": 0}


class SliceCheckingModel(Ridge):
    """Fails unless ``copy_of_y`` has been sliced as ``y`` has."""

    def fit(self, X, y, sample_weight=None, copy_of_y=None, note=None):
        assert np.corrcoef(copy_of_y, y)[0, 1] == pytest.approx(1)
        self.note_, self.weighted_ = note, sample_weight is not None
        return super().fit(X, y, sample_weight)


def get_inner_estimator(search):
    return search.best_estimator_[-1].regressor_


@pytest.mark.filterwarnings("error::sklearn.exceptions.FitFailedWarning")
def test_fit_parameters_are_sliced_by_fold(table, make_small):
    X, y = table
    arguments = {"copy_of_y": y, "note": "kept", "sample_weight": np.arange(96) % 7}
    search = make_small(SliceCheckingModel(), {}, max_iter=1).fit(X, y, **arguments)
    assert get_inner_estimator(search).note_ == "kept"
    assert (
        get_inner_estimator(search.choose(X=X, y=y, **arguments | {"note": 2})).note_
        == 2
    )
    assert search.explain(X, y, **arguments)["loss_increase"]["a"] > 0


@pytest.mark.filterwarnings("error::sklearn.exceptions.FitFailedWarning")
def test_routing_follows_the_estimators_requests(table):
    X, y = table
    with sklearn.config_context(enable_metadata_routing=True):
        with pytest.raises(UnsetMetadataPassedError):
            ParsimonySearchCV(SliceCheckingModel(), **SHORT).fit(X, y, copy_of_y=y)
        model = SliceCheckingModel().set_fit_request(copy_of_y="alias")
        with pytest.raises(TypeError, match="other"):
            ParsimonySearchCV(model, **SHORT).fit(X, y, alias=y, other=1)
        piped = ParsimonySearchCV(make_pipeline(StandardScaler(), model), {}, **SHORT)
        assert piped.fit(X, y, alias=y).best_score_ > -y.std()
        outer = cross_validate(
            ParsimonySearchCV(model, **SHORT),
            *table,
            params={"alias": y, "sample_weight": np.linspace(1, 2, 96)},
            cv=2,
            return_estimator=True,
            error_score="raise",
        )
    assert get_inner_estimator(outer["estimator"][0]).weighted_


def test_values_by_row_are_rejected_beside_validation_rows_that_lack_them(table):
    X, y = table
    with pytest.raises(ValueError, match=r"copy_of_y has no values for .* X_val"):
        ConsensusSearchCV(SliceCheckingModel()).fit(X, y, X_val=X, y_val=y, copy_of_y=y)


@pytest.fixture
def two_targets(table):
    X = table[0]
    noise = 0.1 * np.random.default_rng(1).standard_normal((96, 2))
    return X, np.column_stack([X["a"] + X["b"], X["b"] - X["e"]]) + noise


def test_several_targets_share_one_subset(two_targets, make):
    X, y = two_targets
    search = make(Ridge(), max_features=3).fit(X, y)
    assert search.backend_ == "jax"
    assert search.get_feature_names_out().tolist() == ["a", "b", "e"]
    assert search.predict(X).shape == y.shape
    assert search.score(X, y) > 0.98
    explained = search.explain(X, y)
    assert (explained["low"][["a", "b", "e"]] > 0).all()


@pytest.mark.parametrize("model", [Ridge(), KernelRidge(kernel="rbf")], ids=str)
def test_several_targets_score_as_in_scikit_learn(two_targets, model):
    X, y = two_targets
    options = {"cv": KFold(), "preprocess": False, "max_iter": 1, "random_state": 0}
    search = ParsimonySearchCV(model, backend="jax", **options).fit(X, y)
    best = sklearn.clone(model).set_params(**search.best_params_)
    expected = cross_val_score(best, search.transform(X), y, scoring=search.scoring_)
    assert search.best_score_ == pytest.approx(expected.mean(), rel=1e-4)
