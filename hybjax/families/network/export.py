"""Several trained networks as one of scikit-learn's, whose output is their mean."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.linalg import block_diag
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import LabelBinarizer

from hybjax.families.network.training import Weights


def _set_layers(model: Any, networks: Sequence[Weights], feature_count: int) -> Any:
    """Join ``networks`` side by side, for the first ``feature_count`` inputs."""
    first = [(n.scale[:, None] * n.matrices[0])[:feature_count] for n in networks]
    matrices = [
        np.hstack(first),
        block_diag(*(n.matrices[1] for n in networks)),
        np.vstack([n.matrices[2] for n in networks]) / len(networks),
    ]
    biases = [np.concatenate([n.biases[k] for n in networks]) for k in range(2)]
    biases.append(np.mean([n.biases[2] for n in networks], axis=0))
    model.coefs_ = [matrix.astype(float) for matrix in matrices]
    model.intercepts_ = [bias.astype(float) for bias in biases]
    model.hidden_layer_sizes = tuple(len(bias) for bias in biases[:-1])
    model.n_layers_, model.n_features_in_ = len(matrices) + 1, feature_count
    model.n_outputs_ = len(biases[-1])
    return model


def make_regressor(networks: Sequence[Weights], feature_count: int) -> MLPRegressor:
    model = _set_layers(MLPRegressor(), networks, feature_count)
    model.out_activation_ = "identity"
    return model


def make_classifier(
    networks: Sequence[Weights], feature_count: int, classes: np.ndarray
) -> MLPClassifier:
    """Return the classifier whose logits are the mean of those of ``networks``."""
    model = _set_layers(MLPClassifier(), networks, feature_count)
    model.out_activation_, model.classes_ = "softmax", classes
    model._label_binarizer = LabelBinarizer().fit(classes)
    if len(classes) == 2:  # for which scikit-learn has one output
        model.coefs_[-1] = np.diff(model.coefs_[-1])
        model.intercepts_[-1] = np.diff(model.intercepts_[-1])
        model.out_activation_, model.n_outputs_ = "logistic", 1
    return model
