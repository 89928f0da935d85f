import pickle
import random
import subprocess
import sys
from contextlib import ExitStack

import joblib
import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.ensemble import ExtraTreesRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.estimator_checks import check_estimator

from hybjax import ConsensusSearchCV, GuidedSearchCV, ParsimonySearchCV

pytestmark = pytest.mark.grid

REPEATED_ROWS = (
    "Repeating a row puts its duplicates in different folds, and weighting it does not."
)
IMPOSSIBLE = {
    "check_sample_weight_equivalence_on_dense_data": REPEATED_ROWS,
    "check_sample_weight_equivalence_on_sparse_data": REPEATED_ROWS,
}
# The checks compile a swarm for each number of columns, and GA's compiles fastest.
SWARM_OPTIONS = {"method": "ga", "n_particles": 4, "max_iter": 1, "cv": 2}


@pytest.mark.usefixtures("quick_compilation", "coarse_padding")
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "search",
    [
        ParsimonySearchCV(Ridge(), {}, **SWARM_OPTIONS),
        ConsensusSearchCV(
            LogisticRegression(), {}, n_runs=2, n_trials=1, **SWARM_OPTIONS
        ),
        GuidedSearchCV(Ridge(), {}, cv=2),
        GuidedSearchCV(LogisticRegression(), {}, cv=2),
    ],
    ids=["parsimony", "consensus", "guided-regressor", "guided-classifier"],
)
@pytest.mark.slow
def test_check_estimator(search):
    results = check_estimator(search, expected_failed_checks=IMPOSSIBLE, on_fail=None)
    assert not {
        result["check_name"]: result["exception"]
        for result in results
        if result["status"] == "failed"
    }


def test_a_seeded_fit_neither_reads_nor_changes_global_random_state(table, make_small):
    def fit(seed):
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        search = make_small(
            ExtraTreesRegressor(2), {"max_depth": [2, 3]}, max_iter=1
        ).fit(*table)
        assert np.random.random() == np.random.RandomState(seed).random()  # noqa: NPY002
        assert random.random() == random.Random(seed).random()
        return search.predict(table[0])

    assert (fit(1) == fit(2)).all()


@pytest.mark.slow
def test_a_saved_search_loads_and_its_model_needs_neither_hybjax_nor_jax(
    table, tmp_path
):
    dates = np.arange(96).astype("datetime64[D]")
    X, y = table[0].assign(d=np.resize(list("xyz"), 96), e=dates), table[1]
    options = {"force_features": ["d", "e"], "n_particles": 4, "max_iter": 2}
    options["random_state"] = 0
    searches = [
        ParsimonySearchCV(Ridge(), **options).fit(X, y),
        GuidedSearchCV(Ridge(), **options).fit(X, y),
        ConsensusSearchCV(Ridge(), n_runs=3, n_trials=2, **options).fit(X, y),
    ]
    models = [(search.best_estimator_, search.predict(X)) for search in searches]
    joblib.dump((X, models), tmp_path / "models")
    saved = [(search, search.history_) for search in searches]
    (tmp_path / "searches").write_bytes(pickle.dumps(saved))
    code = """
import pickle, sys, joblib
X, models = joblib.load("models")
for model, expected in models:
    assert (model.predict(X) == expected).all()
assert not {"hybjax", "jax"} & set(sys.modules)
searches = pickle.load(open("searches", "rb"))
for (search, history), (_, expected) in zip(searches, models, strict=True):
    assert (search.predict(X) == expected).all() and search.history_.equals(history)
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@pytest.mark.usefixtures("coarse_padding")
@pytest.mark.slow
def test_as_a_selector_in_a_pipeline_in_a_grid_search(make):
    X, y = load_iris(return_X_y=True, as_frame=True)
    X[["noise", "more noise"]] = np.random.default_rng(0).random((150, 2))
    pipeline = make_pipeline(
        make(LogisticRegression()), DecisionTreeClassifier(random_state=0)
    ).set_output(transform="pandas")
    grid = GridSearchCV(
        pipeline,
        {f"{pipeline.steps[0][0]}__max_features": [1, 2]},
        cv=2,
        error_score="raise",
    ).fit(X, y)
    selector = grid.best_estimator_[0]
    assert grid.best_score_ > 0.85
    assert selector.transform(X).equals(X[selector.get_feature_names_out()])
    assert not hasattr(clone(selector), "support_")


@pytest.mark.usefixtures("coarse_padding")
def test_routed_metadata_reaches_a_nested_search(table, make):
    (X, y), groups, weight = table, np.arange(96) % 12, np.linspace(1, 3, 96)
    with sklearn.config_context(enable_metadata_routing=True):
        options = {
            "params": {"groups": groups, "sample_weight": weight},
            "return_estimator": True,
            "return_indices": True,
        }
        outer = cross_validate(
            make(Ridge(), cv=GroupKFold(3)),
            X,
            y,
            cv=GroupKFold(2),
            error_score="raise",
            **options,
        )
    rows = outer["indices"]["train"][0]
    direct = make(Ridge(), cv=GroupKFold(3)).fit(
        X.iloc[rows], y[rows], groups=groups[rows], sample_weight=weight[rows]
    )
    assert outer["estimator"][0].best_score_ == direct.best_score_
    assert outer["test_score"].min() > 0.9


@pytest.mark.filterwarnings("ignore")
def test_lightgbm(table, make_small):
    from lightgbm import LGBMRegressor

    model = LGBMRegressor(
        n_estimators=8, learning_rate=0.5, min_child_samples=5, verbose=-1, n_jobs=1
    )
    search = make_small(model, {"num_leaves": [4, 8]}, max_iter=2).fit(*table)
    assert search.support_[:2].all()
    assert search.score(*table) > 0.7


@pytest.mark.parametrize("workers", ["loky", "dask"])
@pytest.mark.slow
def test_workers_give_the_serial_result(table, workers):
    search = ParsimonySearchCV(
        DecisionTreeRegressor(),
        {"max_depth": [2, 3]},
        n_particles=4,
        max_iter=3,
        random_state=0,
    )
    serial = search.fit(*table).history_
    with ExitStack() as stack:
        if workers == "dask":
            from distributed import Client

            stack.enter_context(
                Client(
                    n_workers=1,
                    threads_per_worker=2,
                    host="127.0.0.1",
                    dashboard_address=None,
                )
            )
        stack.enter_context(joblib.parallel_config(workers))
        assert search.set_params(n_jobs=2).fit(*table).history_.equals(serial)
