"""Scorers that cannot score every fold or label, or whose origin is not zero."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import f1_score, make_scorer, roc_auc_score
from sklearn.model_selection import KFold, LeaveOneOut, cross_val_score
from sklearn.preprocessing import StandardScaler

from hybjax import ConsensusSearchCV, GuidedSearchCV, Hyb, ParsimonySearchCV
from hybjax.metrics import with_positive
from hybjax.search import consensus

AUC = make_scorer(roc_auc_score, response_method="predict_proba")


@pytest.mark.parametrize(
    "scoring", ["roc_auc", "f1", "average_precision", AUC], ids=str
)
def test_folds_of_one_row_get_no_arbitrary_score(table, make, backend, scoring):
    search = make(LogisticRegression(), cv=LeaveOneOut(), scoring=scoring)
    with pytest.raises(ValueError, match="all have the same target"):
        search.set_params(backend=backend).fit(table[0], (table[1] > 0) * 1)


def test_a_fold_with_one_class_is_left_out_of_an_auc(table, backend):
    X, y = table[0], table[1] > 0
    y[:20] = True  # the first of five folds
    options = {
        "scoring": "roc_auc",
        "backend": backend,
        "max_iter": 1,
        "n_particles": 4,
    }
    search = ParsimonySearchCV(LogisticRegression(), cv=KFold(), **options)
    with pytest.warns(UserWarning, match="1 of 5 splits"):
        search.set_params(random_state=0).fit(X, y)
    scaled = StandardScaler().fit_transform(search.transform(X))
    model = LogisticRegression(tol=1e-10, **search.best_params_)
    folds = list(KFold().split(X))[1:]
    expected = cross_val_score(model, scaled, y, cv=folds, scoring="roc_auc")
    assert search.best_score_ == pytest.approx(expected.mean(), abs=0.01)


def test_f1_needs_its_positive_label_as_in_scikit_learn(table, backend):
    X, y = table[0], np.where(table[1] > 3, "fraud", "ok")
    search = ParsimonySearchCV(
        LogisticRegression(),
        scoring="f1",
        backend=backend,
        n_particles=4,
        max_iter=1,
        random_state=0,
    )
    with pytest.raises(ValueError, match="pos_label=1 is not a valid label"):
        search.fit(X, y)
    search.set_params(scoring=with_positive("f1", "fraud")).fit(X, y)
    assert search.backend_ == backend
    expected = f1_score(y, search.predict(X), pos_label="fraud")
    assert search.score(X, y) == pytest.approx(expected)


def test_r2_searches_as_squared_error_does():
    """The small column halves the error, and moves R² by one part in a thousand."""
    random = np.random.default_rng(0)
    X = random.standard_normal((96, 6))
    y = X[:, :4] @ [3, 1, 0.5, 0.2] + 0.1 * random.standard_normal(96)

    def shifted(model, X, y):
        return 1000 - np.mean((model.predict(X) - y) ** 2)

    for scoring in ("r2", "neg_mean_squared_error", shifted):
        search = GuidedSearchCV(Ridge(), {}, scoring=scoring, random_state=0).fit(X, y)
        assert search.support_.tolist() == [True] * 4 + [False] * 2


def test_a_method_by_name_is_the_method_with_its_defaults():
    random = np.random.default_rng(0)
    X = random.standard_normal((320, 30))
    y = X[:, :3].sum(1) + 0.3 * random.standard_normal(320)
    named, given = (
        GuidedSearchCV(Ridge(), method=method, max_features=5, max_iter=4)
        .set_params(random_state=0)
        .fit(X, y)
        for method in ("hyb", Hyb())
    )
    assert "swarm" in named.history_["stage"].values
    assert named.history_.equals(given.history_)


def test_the_runs_of_a_consensus_share_no_random_numbers(table, monkeypatch):
    seeds = []

    def run_swarm(loop, *rest):
        seeds.append(np.asarray(loop.states.seed))
        return original(loop, *rest)

    original = consensus.run_swarm
    monkeypatch.setattr(consensus, "run_swarm", run_swarm)
    ConsensusSearchCV(Ridge(), max_iter=1, n_trials=1, random_state=0).fit(*table)
    assert len(np.unique(seeds[0])) == 25 * 2  # words
