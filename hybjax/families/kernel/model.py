"""A solved kernel model as scikit-learn's estimators, and its settings as plain values.

The step is given the landmarks as its fitted attributes. A clone refits as a
Nyström approximation of the same kernel, in memory that is linear in the rows.
"""

import numpy as np
from jaxtyping import Float
from scipy import sparse
from sklearn.gaussian_process.kernels import Matern
from sklearn.kernel_approximation import Nystroem

from hybjax.families.kernel.features import KernelFeatures
from hybjax.families.kernel.matern import to_ard_weight, to_length_scale
from hybjax.space import Params

ArdWeights = Float[np.ndarray, " features"]

MAX_CLONE_LANDMARKS = 1024  # a clone's refit then needs 8 kB for each row
# Indexed by whether a feature is a rank.
_SCALE_KEYS = ("length_scale", "rank_length_scale")


def to_params(
    transformed: KernelFeatures,
    names: np.ndarray,
    ard_weights: ArdWeights,
    alpha: float,
) -> Params:
    """Return ``alpha``, and the nonzero ``ard_weights`` as length scales by name."""
    params: Params = {"alpha": float(alpha)}
    for is_rank, key in enumerate(_SCALE_KEYS):
        is_active = (ard_weights > 0) & (transformed.is_rank == is_rank)
        scales = to_length_scale(ard_weights[is_active]).tolist()
        params[key] = dict(
            zip(map(str, names[transformed.source[is_active]]), scales, strict=True)
        )
    return params


def has_rank(params: Params, names: np.ndarray) -> np.ndarray:
    """Return a mask of the ``names`` that have a rank feature in ``params``."""
    return np.array([str(name) in params["rank_length_scale"] for name in names])


def to_ard_weights(
    transformed: KernelFeatures, names: np.ndarray, params: Params
) -> ArdWeights:
    """Return the ARD weights in ``params``, with 0 for features that it lacks."""
    scales = [
        params[_SCALE_KEYS[is_rank]].get(str(name), np.inf)
        for name, is_rank in zip(
            names[transformed.source], transformed.is_rank.tolist(), strict=True
        )
    ]
    return to_ard_weight(np.array(scales))


def make_kernel_step(
    landmarks: np.ndarray, transformed: KernelFeatures, ard_weights: ArdWeights
) -> Nystroem:
    """Return a fitted step whose output is the kernel to each landmark."""
    centres = transformed.values[landmarks]
    kernel = Matern(to_length_scale(ard_weights), length_scale_bounds="fixed", nu=1.5)
    step = Nystroem(kernel, n_components=1, random_state=0)
    step.set_output(transform="default").fit(centres[:1])
    step.n_components = min(len(centres), MAX_CLONE_LANDMARKS)
    step.components_, step.component_indices_ = centres, landmarks
    step.normalization_ = sparse.eye_array(len(centres), format="csr")
    step._n_features_out = len(centres)
    return step
