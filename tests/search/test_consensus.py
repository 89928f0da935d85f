import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.model_selection import GroupKFold

from hybjax import ConsensusSearchCV

SHORT = {"max_iter": 15, "n_runs": 3, "n_trials": 12, "random_state": 0}


def test_the_threshold_keeps_the_features_at_or_over_it(table):
    search = ConsensusSearchCV(Ridge(), **SHORT).fit(*table)
    assert search.support_[:3].all()
    assert (
        search.support_ == (search.feature_probabilities_ >= search.threshold_)
    ).all()
    for row in search.thresholds_.itertuples():
        assert row.n_features == (search.feature_probabilities_ >= row.threshold).sum()
    assert (
        search.best_score_ >= search.thresholds_["score"].max() - 1e-3 * table[1].std()
    )


def test_a_user_can_fix_the_threshold(table):
    search = ConsensusSearchCV(Ridge(), threshold=0.01, **SHORT).fit(*table)
    assert (search.threshold_, search.support_.all()) == (0.01, True)
    with pytest.raises(ValueError, match="keeps no feature"):
        ConsensusSearchCV(Ridge(), threshold=1, **SHORT | {"max_iter": 1}).fit(*table)


def test_validation_rows_reach_neither_the_runs_nor_the_tuning_but_do_reach_the_refit(
    table,
):
    X, y = table
    clean, shifted = (
        ConsensusSearchCV(Ridge(), **SHORT).fit(
            X[:70], y[:70], X_val=X[70:], y_val=y[70:] + shift
        )
        for shift in (0, 96)
    )
    assert (clean.feature_probabilities_ == shifted.feature_probabilities_).all()
    assert clean.thresholds_["cv_score"].tolist() == pytest.approx(
        shifted.thresholds_["cv_score"].tolist()
    )
    assert shifted.best_score_ < -90
    assert shifted.predict(X).mean() == pytest.approx(y.mean() + 26)


def test_rows_set_aside_are_scored_once_and_never_trained_on_before_the_refit(table):
    trained, tested = set(), []

    class Spy(Ridge):
        def fit(self, X, y):
            trained.update(y) if len(y) < 96 else None
            return super().fit(X, y)

    def scorer(model, X, y):
        tested.append(set(y))
        return -np.abs(model.predict(X) - y).mean()

    ConsensusSearchCV(
        Spy(),
        {},
        scoring=scorer,
        preprocess=False,
        **SHORT | {"max_iter": 2, "n_particles": 4},
    ).fit(*table)
    assert len(tested[-1]) == 19
    assert not tested[-1] & trained
    assert all(rows == tested[-1] or not rows & tested[-1] for rows in tested)


def test_validation_rows_beside_a_splitter_of_groups(table):
    (X, y), groups = table, np.array(list("pqrstuv") * 10)
    search = ConsensusSearchCV(Ridge(), cv=GroupKFold(5), **SHORT)
    search.fit(X[:70], y[:70], groups=groups, X_val=X[70:], y_val=y[70:])
    assert search.support_[:3].all()
