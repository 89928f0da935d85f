"""The built-in targets."""

import numpy as np
import pytest
from sklearn.metrics import log_loss, mean_squared_error

from hybjax.targets import Classification, Regression

RANDOM = np.random.default_rng(0)


def test_row_losses_are_those_of_scikit_learn():
    y, predicted = RANDOM.normal(size=(2, 50, 3))
    losses = Regression((3,)).compute_row_losses(y, predicted)
    expected = mean_squared_error(y, predicted, multioutput="raw_values")
    assert losses.mean(0) == pytest.approx(expected)

    labels, probability = np.resize(list("abc"), 50), RANDOM.dirichlet([1, 1, 1], 50)
    target = Classification(np.unique(labels))
    losses = target.compute_row_losses(labels, probability)
    assert losses[:, 1].mean() == pytest.approx(
        log_loss(labels == "b", probability[:, 1])
    )


@pytest.mark.parametrize("shape", [(), (2,)])
def test_a_least_squares_encoding_decodes_its_own_values(shape):
    y = RANDOM.normal(100, 30, (40, *shape))
    encoding, rows = Regression(shape).encode_least_squares(y, None), np.arange(40)
    (decoded,), _ = encoding.decode_splits([(rows, rows)], [encoding.values])
    assert decoded == pytest.approx(y)
    identity = np.eye(encoding.values.shape[1])
    model = encoding.make_linear_model(identity, 0 * identity[0], {"alpha": 1})
    assert model.predict(encoding.values) == pytest.approx(y)
