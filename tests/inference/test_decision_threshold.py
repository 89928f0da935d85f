import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, precision_score, recall_score

from hybjax import ParsimoniousClassifier, ParsimonySearchCV
from hybjax.estimators.interface.unpredicted import UnpredictedClassWarning
from hybjax.metrics import with_positive
from hybjax.metrics.thresholds import HeldOutRows, parse_threshold

TRAIN_COUNT = 1500
COSTS = {"false_negative_cost": 10, "false_positive_cost": 1}


@pytest.fixture(scope="module")
def churn_data():
    """Return X, 6% of "Yes", and true probabilities, which are seldom above 0.5."""
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.uniform(-2, 2, (20_000, 4)), columns=list("abcd"))
    probability = expit(0.7 * X["a"] + 0.6 * X["b"] - 3.2).to_numpy()
    return X, np.where(random.random(len(X)) < probability, "Yes", "No"), probability


def fit_classifier(X, y, setting, **options):
    options = {"families": "linear", "backend": "sklearn"} | options
    model = ParsimoniousClassifier(
        decision_threshold=setting, random_state=0, **options
    )
    return model.fit(X[:TRAIN_COUNT], y[:TRAIN_COUNT])


@pytest.fixture(scope="module")
def recall_model(churn_data):
    return fit_classifier(*churn_data[:2], {"min_recall": 0.8})


@pytest.fixture(scope="module")
def default_model(churn_data):
    with pytest.warns(UnpredictedClassWarning, match="'Yes'.*Set decision_threshold"):
        return fit_classifier(*churn_data[:2], None)


def restore_model(model, churn_data, setting, labels=None, **options):
    """Return the chosen row of ``model``, refitted with another setting."""
    X, y = churn_data[0], churn_data[1] if labels is None else labels
    other = ParsimoniousClassifier(
        decision_threshold=setting, random_state=0, backend="sklearn", **options
    )
    front = model.front_.to_dict("records")
    chosen = int(model.front_["chosen"].argmax())
    return other.restore(front, chosen, X[:TRAIN_COUNT], y[:TRAIN_COUNT])


def test_the_threshold_is_saved_in_the_model(churn_data, recall_model):
    X, y, _ = churn_data
    saved = pickle.dumps(recall_model.best_estimator_)
    assert b"hybjax" not in saved
    predicted = pickle.loads(saved).predict(X)
    is_above = recall_model.predict_proba(X)[:, 1] >= recall_model.decision_threshold_
    assert ((predicted == "Yes") == is_above).all()
    assert recall_score(y, predicted, pos_label="Yes") == pytest.approx(0.8, abs=0.07)


def test_a_threshold_changes_neither_the_columns_nor_the_log_loss(
    recall_model, default_model
):
    assert default_model.decision_threshold_ == 0.5
    for column in "features", "score":
        assert recall_model.front_[column].equals(default_model.front_[column])


def test_choose_and_restore_keep_each_rows_threshold(churn_data, recall_model):
    X, y, _ = churn_data
    smaller = recall_model.choose(1, X[:TRAIN_COUNT], y[:TRAIN_COUNT])
    assert smaller.decision_threshold_ != recall_model.decision_threshold_
    recall = recall_score(y, smaller.predict(X), pos_label="Yes")
    assert recall == pytest.approx(0.8, abs=0.08)
    restored = restore_model(recall_model, churn_data, {"min_recall": 0.8})
    assert restored.decision_threshold_ == recall_model.decision_threshold_


def test_each_form_is_near_its_optimum_on_new_rows(churn_data, default_model):
    X, y, probability = churn_data
    is_positive = y == "Yes"

    def predict_with(setting):
        model = restore_model(default_model, churn_data, setting)
        assert model.cv_results_["params"][model.best_index_] == model.best_params_
        return model.predict(X) == "Yes"

    def compute_cost(predicted):
        return np.mean(10 * (is_positive & ~predicted) + (predicted & ~is_positive))

    assert compute_cost(predict_with(COSTS)) < 1.03 * compute_cost(probability > 1 / 11)
    best_f1 = max(f1_score(is_positive, probability > v) for v in (0.1, 0.13, 0.16))
    assert f1_score(is_positive, predict_with("f1")) > best_f1 - 0.03
    precision = precision_score(is_positive, predict_with({"min_precision": 0.15}))
    assert precision == pytest.approx(0.15, abs=0.03)
    assert (predict_with(0.2) == (default_model.predict_proba(X)[:, 1] >= 0.2)).all()


def test_the_first_class_can_be_the_positive_one(churn_data, default_model):
    X, y = churn_data[0], np.where(churn_data[1] == "Yes", "churn", "stay")
    setting = {"min_recall": 0.8, "pos_label": "churn"}
    predicted = restore_model(default_model, churn_data, setting, y).predict(X)
    assert recall_score(y, predicted, pos_label="churn") == pytest.approx(0.8, abs=0.07)
    scoring = with_positive("f1", "churn")
    model = restore_model(default_model, churn_data, 0.1, y, scoring=scoring)
    assert model.decision_threshold_ == 0.1
    assert ((model.predict(X) == "churn") == (model.predict_proba(X)[:, 0] > 0.1)).all()


def test_a_label_score_is_reported_at_the_threshold(churn_data):
    X, y, _ = churn_data
    model = fit_classifier(X, y, {"min_recall": 0.8}, scoring="accuracy")
    assert model.best_score_ == pytest.approx(model.score(X, y), abs=0.06)
    assert model.best_score_ < 0.8  # the more probable class would give 0.94


def test_an_unreachable_precision_is_reported(churn_data, default_model):
    with pytest.warns(UnpredictedClassWarning, match="No threshold reaches"):
        restore_model(default_model, churn_data, {"min_precision": 0.95})


def test_only_a_class_that_is_never_predicted_is_reported(table):
    X, y = table[0], np.where(table[1] > 0, "high", "low").astype(object)
    search = ParsimonySearchCV(LogisticRegression(), backend="sklearn")
    front = [{"features": ["a"], "params": {}, "score": -1}]
    with warnings.catch_warnings(action="error", category=UnpredictedClassWarning):
        search.restore(front, 0, X, y)
    y[::16] = "rare"
    with pytest.warns(UnpredictedClassWarning, match="never predicts 'rare', even"):
        search.restore(front, 0, X, y)


def test_a_minimum_recall_holds_on_average_with_few_positive_rows():
    """Uniform probabilities make the true recall one minus the threshold."""
    choose = parse_threshold({"min_recall": 0.8}, None, np.array([0, 1])).choose
    samples = np.random.default_rng(0).random((500, 40))
    rows = [HeldOutRows(p, np.arange(40) < 12, np.ones(40)) for p in samples]
    assert 0.8 <= 1 - np.mean(list(map(choose, rows))) <= 0.88


def test_weights_count_in_the_recall():
    choose = parse_threshold({"min_recall": 0.5}, None, np.array([0, 1])).choose
    probability = np.linspace(0.005, 0.995, 100)
    rows = HeldOutRows(probability, np.ones(100, bool), 1 - probability)
    assert choose(rows) == pytest.approx(1 - np.sqrt(0.5), abs=0.02)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        (1.5, r"decision_threshold must be a number in \[0, 1\]"),
        (True, "must be a probability"),
        ("roc_auc", "scorer of predicted labels"),
        ("f2", "scorer of predicted labels"),
        ({"min_recall": 80}, "'min_recall'"),
        ({"min_recall": 0.8, "min_precision": 0.5}, "must be a probability"),
        ({"false_negative_cost": 10}, "false_positive_cost"),
        (COSTS | {"false_positive_cost": 0}, "'false_positive_cost'"),
        ({"min_recall": 0.8, "pos_label": "yes"}, "'yes', but y has"),
    ],
)
def test_a_bad_setting_is_rejected(churn_data, setting, message):
    with pytest.raises(ValueError, match=message):
        fit_classifier(*churn_data[:2], setting)


def test_three_classes_are_rejected(table):
    with pytest.raises(ValueError, match="two classes, and y has 3"):
        fit_classifier(table[0], np.arange(96) % 3, 0.3)
