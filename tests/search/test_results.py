"""What a fitted search offers beside its model."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, KFold

import hybjax
from hybjax import Hyb, ParsimonySearchCV
from hybjax.estimators import fitted
from hybjax.estimators.meta import EstimatorSearch
from hybjax.estimators.registry import SEARCHES, make_search
from hybjax.search.evaluator import Evaluator
from hybjax.search.runtime.front import SearchOutcome


def make_short_search(**options):
    return ParsimonySearchCV(Ridge(), max_iter=8, random_state=0, **options)


def test_ranking_is_one_for_kept_columns_and_follows_the_choice(table, make):
    X, y = table[0].assign(f=1.0, g=table[0]["f"]), table[1]
    search = make(Ridge(), max_features=2).fit(X, y)
    assert ((search.ranking_ == 1) == search.support_).all()
    assert search.ranking_[2] < search.ranking_[3:5].max()  # it matters too
    assert search.ranking_[5] > search.ranking_[:5].max()
    smallest = search.choose(search.front_["n_features"].min(), X, y)
    assert ((smallest.ranking_ == 1) == smallest.support_).all()


def test_cv_results_are_a_grid_searchs(table, backend):
    X, y = (
        table[0].apply(lambda column: (column - column.mean()) / column.std(ddof=0)),
        table[1],
    )
    grid, cv = {"alpha": [0.1, 30.0]}, KFold()
    search = make_short_search(backend=backend, cv=cv, force_features=list("abcdef"))
    found = search.set_params(param_distributions=grid).fit(X, y).cv_results_
    expected = GridSearchCV(Ridge(), grid, cv=cv, scoring=search.scoring_).fit(X, y)
    order = np.argsort(found["param_alpha"])
    for name, values in expected.cv_results_.items():
        if name.endswith("test_score") or name == "param_alpha":
            assert np.asarray(found[name])[order] == pytest.approx(values, rel=1e-4)
    assert found["params"][search.best_index_] == expected.best_params_


def test_cv_results_hold_the_chosen_model_with_each_folds_score(table, make):
    search = make(Ridge()).fit(*table)
    results = pd.DataFrame(search.cv_results_)
    best, by_fold = results.iloc[search.best_index_], results.filter(like="split")
    assert best["features"] == tuple(search.get_feature_names_out())
    assert best["params"] == search.best_params_
    assert by_fold.shape[1] >= 5
    assert by_fold.mean(axis=1).tolist() == pytest.approx(results["mean_test_score"])
    assert not hasattr(clone(search), "cv_results_")


def test_restore_gives_any_row_of_a_saved_front_with_no_search(table):
    search = make_short_search().fit(*table)
    saved = search.front_.to_dict("records")
    restored = make_short_search().restore(saved, 0, *table)
    expected = search.choose(saved[0]["n_features"], *table)
    assert restored.n_iter_ == 0
    assert restored.front_.equals(expected.front_)
    assert restored.predict(table[0]) == pytest.approx(expected.predict(table[0]))


@pytest.mark.parametrize(
    "labels",
    [
        [2024, 2023, 5, 0, 1, 7],
        [0.5, "b", 3, "d", ("e", 1), None],
        pd.MultiIndex.from_product([["p", "q"], [1, 2, 3]]),
        pd.date_range("2020", periods=6),
    ],
    ids=["integers", "mixed", "tuples", "dates"],
)
def test_labels_that_are_not_text(table, labels):
    X, y = table[0].set_axis(labels, axis=1), table[1]
    options = {"force_features": [labels[3]], "feature_costs": {labels[0]: 2}}
    search = make_short_search(max_features=4, **options).fit(X, y)
    assert search.get_feature_names_out().tolist() == list(labels[:4])
    assert search.front_["features"].iloc[-1] == tuple(labels[:4])
    assert search.explain(X, y).index.tolist() == list(labels)
    assert search.best_estimator_.predict(X) == pytest.approx(search.predict(X))
    kept = search.set_output(transform="pandas").transform(X)
    assert np.array_equal(kept, X.iloc[:, :4])
    with pytest.raises(ValueError, match="same order"):
        search.predict(X.iloc[:, ::-1])


def test_labels_that_read_alike_are_rejected(table):
    X = table[0].rename(columns={"a": 1, "b": "1"})
    with pytest.raises(ValueError, match="several columns named '1'"):
        make_short_search().fit(X, table[1])


def test_a_notebook_shows_the_columns_and_the_front_as_text(table):
    X = table[0].rename(columns={"a": "<script>alert(1)</script>"})
    search = make_short_search()
    assert "ParsimonySearchCV" in search._repr_html_()
    page = search.fit(X, table[1])._repr_mimebundle_()["text/html"]
    assert "<script" not in page
    assert page.count("&lt;script&gt;") > 1
    assert page.count("<tr") == len(search.front_) + 1
    assert f"RMSE is {-search.best_score_:.4g}" in page


def test_predictions_in_blocks_are_those_of_the_whole(table, monkeypatch):
    search = make_short_search().fit(*table)
    whole, score = search.predict(table[0]), search.score(*table)
    monkeypatch.setattr(fitted, "BLOCK_ROWS", 25)
    assert search.predict(table[0]) == pytest.approx(whole)
    assert search.score(*table) == pytest.approx(score)


class FirstColumns(EstimatorSearch):
    def _solve(self, problem, run):
        evaluator = Evaluator(problem, run)
        front, masks = evaluator.make_front(), np.tri(6, dtype=bool)
        value_indices = np.zeros((6, len(evaluator.space.dimensions)), int)
        by_fold, complexity = evaluator.score_candidates(masks, value_indices)
        front.add_batch(by_fold.mean(1), complexity, masks, value_indices, by_fold)
        return SearchOutcome(front, front.entries[3])


def test_a_search_is_one_method_and_one_entry_of_the_registry(table, monkeypatch):
    monkeypatch.setitem(SEARCHES, "first", FirstColumns)
    search = make_search("first", Ridge(), cv=None, random_state=0).fit(*table)
    assert search.get_feature_names_out().tolist() == ["a", "b", "c"]
    assert search.score(*table) > 0.98
    assert make_search("hyb", Ridge(), gamma=0.3).method == Hyb(gamma=0.3)
    with pytest.raises(ValueError, match="no option 'gamma'"):
        make_search("guided", Ridge(), gamma=0.3)


@pytest.mark.parametrize(
    "name",
    [name for name in hybjax.__all__ if name.endswith(("CV", "ssifier", "ssor"))],
)
def test_every_parameter_and_attribute_is_documented(table, name):
    search_class = getattr(hybjax, name)
    if name.endswith("CV"):
        search = search_class(Ridge(), time_limit=0).fit(*table)
        search = pickle.loads(pickle.dumps(search))
    else:
        search = search_class()
    public = [attribute for attribute in vars(search) if not attribute.startswith("_")]
    assert [each for each in public if f"\n{each} : " not in search_class.__doc__] == []
