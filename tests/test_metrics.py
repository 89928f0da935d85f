from functools import cache

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import get_scorer, make_scorer, mean_absolute_error

from hybjax.metrics import (
    METRICS,
    compute_perfect_score,
    compute_score_unit,
    convert_to_loss,
    find_metric,
    needs_varied_target,
    score_predictions,
)

CASES = [
    (name, 0)
    for name, (_, response, *_) in METRICS.items()
    if response == "value" and not name.endswith(("deviance", "cox_loss", "index"))
] + [
    (name, n_classes)
    for name, (_, response, *_) in METRICS.items()
    for n_classes in (2, 4)
    if response != "value" and not (n_classes > 2 and name in ("f1", "roc_auc"))
]
compiled = cache(jax.jit)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "n_classes"), CASES)
@given(seed=st.integers(0, 10**6))
@pytest.mark.grid
def test_against_scikit_learn_with_ties_weights_and_padding(name, n_classes, seed):
    random, metric = (
        np.random.default_rng(seed),
        find_metric(name, np.arange(n_classes) if n_classes else None),
    )
    y = random.permutation(24) % n_classes if n_classes else random.normal(size=24)
    weight = np.ones(24) if "ovo" in name else random.integers(1, 4, 24) / 2
    odds = random.integers(1, 4, (max(n_classes, 1), 24))
    probability = odds / odds.sum(0)
    responses = {
        "value": random.normal(size=24),
        "label": odds.argmax(0),
        "decision": odds[0] * 1.0,
    }
    response = responses.get(metric.response, probability)
    sklearn_response = (
        response[1] if response.ndim == 2 and n_classes == 2 else response.T
    )
    scorer = get_scorer(name)
    expected = scorer._sign * scorer._score_func(
        y,
        sklearn_response,
        sample_weight=None if "ovo" in name else weight,
        **scorer._kwargs,
    )
    padded = [
        np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, 3)])
        for values in (y, response, weight)
    ]
    assert metric(*padded) == pytest.approx(expected)
    with jax.enable_x64():
        assert float(compiled(metric)(*padded)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        *[(name, (40, 2)) for name in ("r2", "neg_root_mean_squared_error")],
        *[(name, (40,)) for name in ("neg_mean_absolute_error", "explained_variance")],
        *[(name, 2) for name in ("roc_auc", "f1", "average_precision", "neg_log_loss")],
        *[(name, 3) for name in ("accuracy", "roc_auc_ovr", "matthews_corrcoef")],
    ],
    ids=str,
)
def test_predictions_score_as_their_model_does(name, shape):
    random = np.random.default_rng(0)
    X, weight = random.normal(size=(40, 3)), random.uniform(1, 2, 40)
    if isinstance(shape, int):
        y, classes = random.integers(shape, size=40), np.arange(shape)
        model = LogisticRegression().fit(X, y)
        predicted = model.predict_proba(X)
    else:
        y, classes = random.normal(size=shape), None
        model = Ridge().fit(X, y)
        predicted = model.predict(X)
    expected = get_scorer(name)(model, X, y, sample_weight=weight)
    actual = score_predictions(name, predicted, y, classes, weight)
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize("name", ["roc_auc", "roc_auc_ovr", "roc_auc_ovo"])
def test_an_auc_of_one_class_is_not_a_number(name):
    probability = np.array([[0.3, 0.7], [0.6, 0.4]])
    assert np.isnan(score_predictions(name, probability, np.ones(2), np.arange(2)))


def test_probing_a_scorer_finds_its_properties():
    def score_with_shift(model, X, y):
        return 5 - np.mean((model.predict(X) - y) ** 2)

    def score_by_attribute(model, X, y):
        return -len(model.coef_)

    custom_scorer = make_scorer(mean_absolute_error, greater_is_better=False)
    scorers, y = (
        (score_with_shift, custom_scorer, "explained_variance", score_by_attribute),
        np.array([-3.0, 3]),
    )
    assert [compute_perfect_score(scorer, None) for scorer in scorers] == [
        5,
        0,
        1,
        None,
    ]
    assert [compute_score_unit(scorer, y) for scorer in scorers] == [9, 3, 1, 1]
    assert [
        convert_to_loss(0.75, 5),
        convert_to_loss(0.75, None),
        convert_to_loss(-2, None),
    ] == [4.25, 0.25, 2]
    assert needs_varied_target("average_precision", np.arange(2))
    assert not needs_varied_target("neg_median_absolute_error", None)
