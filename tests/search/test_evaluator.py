import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, cross_val_score

from hybjax import ParsimonySearchCV, score_candidates
from hybjax.checkpoint import ScoreCache
from hybjax.evaluation.executors import batches, choose_executor, threads
from hybjax.families import Resources
from hybjax.search.evaluator import Evaluator
from hybjax.search.runtime.context import SearchContext
from hybjax.search.runtime.monitor import Monitor

pytestmark = pytest.mark.grid

MASKS, VALUE_INDICES = np.tri(6, dtype=bool), np.zeros((6, 1), int)


def test_an_evaluator_stops_between_fits_once_it_has_a_score(
    table, schedule, monkeypatch
):
    monkeypatch.setattr(threads, "CHUNK_SIZE", 1)
    monkeypatch.setattr(batches, "MAX_SHARD_SIZE", 1)
    X, y = table[0].to_numpy(), table[1]
    search = ParsimonySearchCV(
        Ridge(), {"alpha": [1.0]}, scoring="r2", preprocess=False
    )
    rows = search._check_training_data(X, y, None, None, {}, reset=True)
    executor = choose_executor(1)
    context = SearchContext(Monitor(ScoreCache(None), 0), Resources(executor, "jax", 1))
    evaluator = Evaluator(search._make_problem(rows, 0, KFold(5)), context)
    for _ in range(2):
        first = evaluator.score_candidates(MASKS, VALUE_INDICES).by_fold
        assert np.isfinite(first).all(1).sum() == len(executor.devices)
    assert evaluator.failures.failed_count == 0
    whole = evaluator.score_candidates(MASKS, VALUE_INDICES, finish=True).by_fold
    assert np.isfinite(whole).all()
    assert whole[2] == pytest.approx(cross_val_score(Ridge(), X[:, :3], y))


@pytest.mark.parametrize("estimator", [Ridge(), KernelRidge(kernel="rbf")], ids=repr)
def test_several_targets_share_a_subset_on_jax(table, schedule, estimator):
    X = table[0].to_numpy()
    Y = np.column_stack([table[1], 100 * X[:, 4] + 50])
    scoring = "neg_root_mean_squared_error"
    found = score_candidates(estimator, X, Y, MASKS, [{}] * 6, backend="jax")
    expected = cross_val_score(estimator, X[:, :5], Y, scoring=scoring)
    assert found[4] == pytest.approx(expected)
    search = ParsimonySearchCV(estimator, max_iter=1, random_state=0)
    on_jax, on_sklearn = (
        search.set_params(backend=backend).fit(X, Y).history_["mean_score"][0]
        for backend in ("jax", "sklearn")
    )
    assert on_jax == pytest.approx(on_sklearn)
