import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import TimeSeriesSplit
from sklearn.tree import DecisionTreeRegressor

from hybjax import (
    ConsensusSearchCV,
    ParsimoniousClassifier,
    ParsimoniousRegressor,
    ParsimoniousSurvivalAnalysis,
    ParsimonySearchCV,
)
from hybjax.data.columns import describe_columns
from hybjax.data.splits import make_splitter
from hybjax.search.confirmation.conditional import ConditionalModel
from hybjax.search.confirmation.encoding import encode_table
from hybjax.search.confirmation.selection import make_splits
from hybjax.search.confirmation.statistics import (
    compute_covariance_p_value,
    compute_gain_p_value,
)

RIDGE = Ridge(), {}


def draw_table(row_count, names="abcdef"):
    random = np.random.default_rng(0)
    values = random.standard_normal((row_count, len(names)))
    return pd.DataFrame(values, columns=list(names)), random


def confirm_restored(search, X, y, fdr=0.01, **options):
    """Return the tests of ``search``, which is fitted without a search."""
    family = None if hasattr(search, "estimator") else "linear"
    search.set_params(random_state=0, backend="sklearn")
    front = [{"features": [0], "params": {}, "score": -1, "family": family}]
    return search.restore(front, 0, X, y, **options).confirm_features(
        X, y, fdr, **options
    )


def list_confirmed(result):
    return result.index[result["confirmed"]].tolist()


def test_duplicates_are_confirmed_as_a_group_and_a_correlate_is_not():
    X, random = draw_table(200)
    y = X["a"] + X["b"] + random.standard_normal(200)
    X = X.assign(c=np.exp(X["a"] + 0.05 * X["c"]), d=X["b"] + 0.7 * X["d"], f=1.0)
    result = confirm_restored(ParsimonySearchCV(*RIDGE), X, y)
    assert list(result) == ["p_value", "q_value", "confirmed", "group"]
    assert list_confirmed(result) == ["a", "b", "c"]
    assert result["group"].tolist() == [0, 1, 0, 2, 3, 4]
    # Benjamini and Hochberg's rule over four groups: the constant is no hypothesis.
    p_values, q_values = (
        result.loc[list("abde")].sort_values("p_value").T.to_numpy()[:2]
    )
    scaled = p_values * 4 / np.arange(1, 5)
    assert q_values == pytest.approx([min(scaled[rank:]) for rank in range(4)])
    assert result["p_value"]["f"] == 1


def test_a_u_shape_is_confirmed_and_its_noisy_square_is_not():
    X, random = draw_table(600, "abc")
    y = X["a"] ** 2 + 0.3 * random.standard_normal(600)
    X["b"] = X["a"] ** 2 + X["b"]
    tree = DecisionTreeRegressor(min_samples_leaf=8)
    assert list_confirmed(confirm_restored(ParsimonySearchCV(tree, {}), X, y)) == ["a"]
    # A linear model relies on the square, which still adds nothing to "a".
    assert list_confirmed(confirm_restored(ParsimonySearchCV(*RIDGE), X, y)) == []


def test_p_values_of_random_labels_are_not_small_on_a_wide_table():
    random = np.random.default_rng(0)
    X, y = random.standard_normal((60, 100)), random.standard_normal(60)
    result = confirm_restored(ParsimonySearchCV(*RIDGE), X, y, 0.1)
    assert not result["confirmed"].any()
    assert 0.01 <= np.mean(result["p_value"] < 0.05) <= 0.07


def test_categories_missing_values_dates_and_three_classes():
    X, random = draw_table(400, "abc")
    codes = random.integers(0, 4, 400)
    is_missing = random.random(400) < 0.3
    signal = 2 * (codes == 1) + 2 * is_missing + 0.7 * random.logistic(size=400)
    X = X.assign(
        a=X["a"].mask(is_missing),
        b=pd.Timestamp("2020") + pd.to_timedelta(100 * X["b"], "D"),
        colour=np.array(list("wxyz"))[codes],
        code=pd.Categorical(7 - codes),
        unrelated=random.choice(np.array(["p", "q", None]), 400),
    )
    y = np.array(["low", "middle", "high"])[np.digitize(signal, [0.3, 1.8])]
    result = confirm_restored(ParsimoniousClassifier(), X, y)
    assert list_confirmed(result) == ["a", "colour", "code"]
    assert result["group"]["colour"] == result["group"]["code"]


def test_feature_groups_are_tested_whole_in_a_sparse_table():
    random = np.random.default_rng(0)
    codes = random.integers(0, 3, 150)
    X = sparse.csr_array(np.column_stack([np.eye(3)[codes], random.random(150)]))
    y = random.random(150) < 0.1 + 0.4 * codes
    search = ConsensusSearchCV(LogisticRegression(), {})
    assert (
        list_confirmed(confirm_restored(search, X, y)) == []
    )  # two dummies give the third
    search.set_params(feature_groups=[[0, 1, 2]])
    assert list_confirmed(confirm_restored(search, X, y)) == ["x0", "x1", "x2"]


def test_rows_count_by_their_weight():
    X, random = draw_table(300, "abc")
    is_heavy = np.arange(300) < 200
    y = np.where(is_heavy, X["a"], 3 * X["b"]) + 0.5 * random.standard_normal(300)
    for light_weight in 0, 1e-3:
        weight = np.where(is_heavy, 1, light_weight)
        result = confirm_restored(ParsimonySearchCV(*RIDGE), X, y, sample_weight=weight)
        assert list_confirmed(result) == ["a"]


def test_the_rows_of_a_group_are_one_observation():
    """Columns that are constant in a group match its random effect by chance."""
    random, groups = np.random.default_rng(0), np.arange(600) // 20
    X = np.column_stack([random.standard_normal(600), random.random((30, 8))[groups]])
    effect = 10 * X[:, 1] + 2 * random.standard_normal(30)[groups]
    y = X[:, 0] + effect + random.standard_normal(600)
    search = ParsimonySearchCV(*RIDGE)
    assert list_confirmed(confirm_restored(search, X, y, groups=groups)) == ["x0", "x1"]
    with pytest.raises(ValueError, match="12 independent groups, and X has 6"):
        search.confirm_features(X, y, groups=groups // 5)
    with pytest.raises(ValueError, match=r"fdr must be a number in \(0, 1\)"):
        search.confirm_features(X, y, fdr=10)


def test_slow_series_are_not_confirmed_in_time_order():
    random = np.random.default_rng(0)
    noise = pd.DataFrame(random.standard_normal((600, 10)))
    series = 4 * noise.ewm(alpha=0.1).mean().to_numpy()
    X = np.column_stack([random.standard_normal(600), series[:, 1:]])
    y = X[:, 0] + series[:, 0]
    search = ParsimonySearchCV(*RIDGE, cv=TimeSeriesSplit(gap=5))
    assert list_confirmed(confirm_restored(search, X, y, 0.05)) == ["x0"]
    splits = make_splits(make_splitter(search.cv, X, y, None, False, 0))
    assert all(train.max() + 5 < test.min() for train, test in splits)
    assert np.concatenate([test for _, test in splits]).tolist() == [*range(150, 600)]


def test_counts_and_survival_times():
    X, random = draw_table(200, "abc")
    rate = np.exp(0.8 * X["a"])
    counts = confirm_restored(
        ParsimoniousRegressor(loss="poisson"), X, random.poisson(rate)
    )
    time, end = random.exponential(1 / rate), random.exponential(2, 200)
    y = pd.DataFrame({"event": time < end, "time": np.minimum(time, end)})
    survival = confirm_restored(ParsimoniousSurvivalAnalysis(), X, y)
    assert list_confirmed(counts) == list_confirmed(survival) == ["a"]


@pytest.mark.parametrize(
    "function",
    [lambda a, b: a * b, lambda a, b: np.sin(3 * a), lambda a, b: abs(a) + b**2],
)
def test_a_columns_residual_is_its_independent_noise(function):
    X, _ = draw_table(1000, "abcdefgh")
    noise, X["h"] = X["h"].copy(), function(X["a"], X["b"]) + 0.5 * X["h"]
    columns = describe_columns(X, X.columns.to_numpy(), None)
    table = encode_table(X, columns, np.ones(8, bool))
    model, is_tested = ConditionalModel(table, np.arange(1000)), table.source == 7
    residual = model.compute_residual(model.get_components(is_tested), is_tested)
    assert abs(np.corrcoef(residual[:, 0], noise)[0, 1]) > 0.85


def test_a_rare_category_that_never_meets_a_rare_class_is_no_evidence():
    """They are expected to meet once, so never meeting has a probability of 1 / e."""
    rows = np.arange(900)
    column, target = (rows < 18) - 0.02, (rows >= 846) - 0.06
    residuals = 7 * column[:, None], target[:, None]
    assert compute_covariance_p_value(*residuals, np.ones(900), rows) > 0.2


def test_the_gain_of_exchangeable_duplicates_has_valid_p_values():
    duplicates = np.random.default_rng(0).exponential(size=(1000, 60, 4))
    gains = duplicates.mean(2, keepdims=True) - duplicates
    p_values = np.array([compute_gain_p_value(g, np.arange(60), 1) for g in gains])
    assert 0.02 <= np.mean(p_values < 0.05) <= 0.06
