"""Column types and identifiers, which Python and the command infer alike."""

import io
import pickle
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import TimeSeriesSplit

from hybjax import GuidedSearchCV, ParsimoniousClassifier, ParsimoniousRegressor
from hybjax.data import parsing
from hybjax.data.column_types import ColumnType
from hybjax.data.columns import describe_columns
from hybjax.data.duplicates import find_duplicates
from hybjax.data.identifiers import find_row_counters
from hybjax.data.inputs import get_column_names
from hybjax.data.preparation import make_native_preparation, make_numeric_preparation
from hybjax.estimators.interface.unpredicted import UnpredictedClassWarning

RANDOM = np.random.default_rng(0)
ROW_COUNT = 300
NOISE = pd.DataFrame(RANDOM.standard_normal((ROW_COUNT, 5)), columns=list("abcde"))


def describe_table(X):
    return describe_columns(X, get_column_names(X))


def test_a_row_counter_is_left_out_and_named_unless_forced_or_in_time_order():
    y = np.repeat([0, 1], ROW_COUNT // 2)
    X = NOISE.assign(a=NOISE["a"] + y, Id=np.arange(1, ROW_COUNT + 1))
    model = ParsimoniousClassifier(families="linear", random_state=0)
    with pytest.warns(UserWarning, match="'Id' are left out, because they number"):
        assert "Id" not in model.fit(X, y).get_feature_names_out()
    assert -model.best_score_ > 0.5
    with warnings.catch_warnings(action="error"):
        model.set_params(force_features=["Id"]).fit(X, y)
        assert -model.best_score_ < 0.1
        trend = GuidedSearchCV(Ridge(), cv=TimeSeriesSplit(3), random_state=0)
        trend.fit(X, X["Id"] + NOISE["b"] / 100)
        assert "Id" in trend.get_feature_names_out()


COUNTER = pd.Series(np.arange(1001, 1001 + ROW_COUNT), name="x")


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (COUNTER, True),
        (COUNTER[::-1].astype(float), True),
        (COUNTER.sample(frac=0.5, random_state=0), True),  # after train_test_split
        (pd.Series(RANDOM.permutation(10**6)[:ROW_COUNT], name="customer_id"), True),
        (pd.Series(RANDOM.permutation(ROW_COUNT), name="rank"), False),
        (pd.Series(np.sort(RANDOM.permutation(10**6)[:ROW_COUNT]), name="paid"), False),
        (pd.Series(np.sort(RANDOM.integers(90, size=ROW_COUNT)), name="age"), False),
        (pd.Series(np.linspace(0, 1, ROW_COUNT), name="dose"), False),
        ((COUNTER // 3).rename("store_id"), False),
    ],
)
def test_only_assigned_integers_are_row_counters(column, expected):
    assert find_row_counters(column.to_frame()).tolist() == [expected]


def test_a_table_whose_only_column_is_a_counter_uses_it():
    X = COUNTER.to_frame()
    assert GuidedSearchCV(Ridge()).fit(X, 2 * X["x"]).score(X, 2 * X["x"]) > 0.99


def test_rows_that_differ_only_in_a_counter_are_duplicates():
    X = pd.concat([NOISE[:150]] * 2, ignore_index=True)
    assert find_duplicates(X.assign(Id=COUNTER), X["a"]).tolist() == [*range(150)] * 2


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("family", ["linear", "kernel", "trees"])
@pytest.mark.parametrize("name", ["merchant", "complaint"])
def test_frequent_values_and_presence_are_used(name, family):
    random = np.random.default_rng(1)
    unique, draw = [f"text {row}" for row in range(2000)], random.random(2000)
    is_signal = draw < 0.2
    if name == "merchant":
        values = np.where(is_signal, "casino", np.where(draw < 0.35, "shop", unique))
    else:
        values = pd.Series(unique).where(is_signal)
    X = pd.DataFrame({name: values, "a": random.random(2000)})
    y = random.random(2000) < np.where(is_signal, 0.9, 0.03)
    model = ParsimoniousClassifier(families=family, random_state=0)
    probability = model.fit(X[:300], y[:300]).predict_proba(X[300:])[:, 1]
    assert roc_auc_score(y[300:], probability) > 0.9
    assert b"text 1" not in pickle.dumps(model.best_estimator_)


DAYS = pd.Series(pd.date_range("2021-01-01", periods=40))
VALUES = pd.Series(RANDOM.normal(size=40).round(3))


@pytest.mark.parametrize(
    ("text", "column_type"),
    [
        (DAYS.dt.strftime("%Y-%m-%d"), ColumnType.DATE_TEXT),
        (DAYS.dt.strftime("%Y-%m-%dT10:00:00+01:00"), ColumnType.DATE_TEXT),
        (DAYS.dt.strftime("%d/%m/%Y").mask(DAYS.index == 3, "?"), ColumnType.DATE_TEXT),
        (DAYS.dt.strftime("%d %b %Y").mask(DAYS.index == 3), ColumnType.DATE_TEXT),
        (VALUES.astype(str), ColumnType.NUMBER_TEXT),
        (
            (9 * VALUES).astype(int).astype(str).mask(VALUES > 1, "?"),
            ColumnType.NUMBER_TEXT,
        ),
    ],
)
@pytest.mark.parametrize("dtype", [object, "str"])
def test_text_in_a_frame_is_read_as_the_command_reads_it(text, column_type, dtype):
    X = text.astype(dtype).to_frame("x")
    parsed = parsing.parse_column(X["x"].astype(parsing.TEXT), parsing.Notation())[
        0
    ].to_frame()
    assert describe_table(X).types.tolist() == [column_type]
    prepared, expected = (
        make_native_preparation(describe_table(X)).prepare(X),
        make_native_preparation(describe_table(parsed)),
    )
    np.testing.assert_allclose(prepared.X, expected.prepare(parsed).X)
    np.testing.assert_allclose(prepared.transformer.transform(parsed), prepared.X)
    assert b"hybjax" not in pickle.dumps(prepared.transformer)


@pytest.mark.parametrize("labels", [["10001", "94103"], ["5%", "10%"], ["A1", "B2"]])
def test_repeated_codes_in_a_text_dtype_stay_categories(labels):
    assert describe_table(pd.DataFrame({"x": labels * 20})).types.tolist() == [
        ColumnType.TEXT
    ]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["01/02/2024", "03/04/2024"], "day first or month first.*pandas.to_datetime"),
        ([f"${value},000" for value in range(1, 40)], "'x' is numeric.*to_numeric"),
    ],
)
def test_ambiguous_text_is_an_error_that_names_the_remedy(values, message):
    with pytest.raises(ValueError, match=message):
        describe_table(pd.DataFrame({"x": values}))


@pytest.mark.filterwarnings("error")
def test_iso_dates_from_read_csv_predict_later_dates():
    days = pd.date_range("2020-01-01", periods=120).repeat(3)
    y = np.arange(360) // 3 / 50 + 0.1 * RANDOM.standard_normal(360)
    X = pd.read_csv(io.StringIO(pd.DataFrame({"day": days}).to_csv(index=False)))
    model = ParsimoniousRegressor(families="linear", random_state=0)
    predicted = model.fit(X[:300], y[:300]).predict(X[300:])
    assert np.sqrt(np.mean((predicted - y[300:]) ** 2)) < 0.12


@pytest.mark.parametrize("family", ["linear", "trees"])
def test_a_missing_value_that_training_lacked_is_typical_and_named(family):
    X = NOISE.assign(pressure=RANDOM.uniform(950, 1050, ROW_COUNT))
    model = ParsimoniousRegressor(families=family, random_state=0).fit(X, X["pressure"])
    with pytest.warns(UserWarning, match="Missing.*'pressure' in 2 of 2 rows"):
        predicted = model.predict(X[:2].assign(pressure=np.nan))
    assert predicted == pytest.approx(X["pressure"].median(), abs=3)


@pytest.mark.parametrize("name", ["y", "sample_weight", "groups"])
def test_the_same_index_in_another_order_is_an_error(name):
    arguments = {"y": NOISE["a"], name: NOISE["a"].abs()[::-1]}
    with pytest.raises(ValueError, match=f"X and {name} have the same index labels"):
        ParsimoniousRegressor().fit(NOISE, **arguments)


def test_an_unrelated_index_is_paired_by_row_index():
    y = NOISE["a"].set_axis(NOISE.index + 1000)
    model = GuidedSearchCV(Ridge(), random_state=0).fit(NOISE, y)
    assert model.score(NOISE, y) > 0.99
    with pytest.raises(ValueError, match="same index labels"):
        model.score(NOISE, NOISE["a"][::-1])


def test_many_categories_take_memory_in_proportion_to_the_table():
    codes = np.random.default_rng(0).integers(300, size=(8000, 20))
    X = pd.DataFrame(codes).astype("category")
    columns = describe_table(X)
    tracemalloc.start()
    prepared = make_numeric_preparation(columns, accepts_sparse=True).prepare(X)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sparse.issparse(prepared.X)
    assert prepared.X.shape == (8000, 20 * 300)
    assert peak_bytes < 200 * X.size
    assert make_numeric_preparation(columns).prepare(X[:2000]).X.shape[1] <= 1024


def test_a_class_of_one_row_is_named():
    y = np.where(NOISE["a"] > 0, "up", "down").astype(object)
    y[7] = "dwon"
    with pytest.warns(UserWarning, match="'dwon' has 1 row") as caught:
        model = ParsimoniousClassifier(families="linear", random_state=0).fit(NOISE, y)
    assert (
        sum(warning.category is not UnpredictedClassWarning for warning in caught) == 1
    )
    assert model.classes_.tolist() == ["down", "dwon", "up"]
