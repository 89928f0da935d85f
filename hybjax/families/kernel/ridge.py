"""Kernel ridge at fixed ARD weights: exact on few rows, and by landmarks on many.

With landmarks (Williams and Seeger 2001), the model is a sum over them alone, fitted to
all rows. Memory then does not grow with the rows, which pass through in blocks. All
outputs share one factorization. These functions take NumPy or JAX arrays, in which a
row of weight zero is padding.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from hybjax.families.kernel.matern import compute_kernel
from hybjax.models import array_ops
from hybjax.models.array_ops import AnyArray, MapFunction, Square

# Scaled by the square roots of the ARD weights.
Points = Float[AnyArray, "rows columns"]
Targets = Float[AnyArray, "rows outputs"]
RowWeights = Float[AnyArray, " rows"]
# Indices of rows, with -1 as padding. An exact fit has none.
Landmarks = Int[AnyArray, " landmarks"]

EXACT_ROWS = 2.5  # for each landmark: up to here the exact solution costs no more
LANDMARKS_PER_COLUMN = 192  # few columns are covered by fewer landmarks
# Of a row's noise variance to the kernel's. From here, noise hides the detail that more
# landmarks would resolve: half as many change the loss by under 1%.
MIN_NOISE_RATIO = 0.5
JITTER = 1e-14  # of a system's trace: what keeps it positive definite in float64
TINY = 1e-30  # keeps a division finite, also in float32


class KernelRidgeFit(NamedTuple):
    """The model ``mean + kernel(x, centres) @ duals``."""

    centres: Points
    duals: Float[AnyArray, "centres outputs"]
    mean: Float[AnyArray, " outputs"]


class InverseFit(NamedTuple):
    """The exact fit with its inverse. Rows are scaled by ``root``, as in the system."""

    inverse: Square
    duals: Targets
    mean: Float[AnyArray, " outputs"]
    root: Float[AnyArray, "rows 1"]  # the square root of each row's weight
    signal_variance: Float[AnyArray, ""]  # the kernel's scale of highest likelihood

    def compute_pair_terms(self, decay: Square) -> tuple[Square, Square]:
        """Return the likelihood gradient's data-fit and trace terms, by pair of rows.

        The first has yet to be divided by ``signal_variance``. A NumPy ``decay`` is
        overwritten.
        """
        slope = _scale_symmetrically(decay, self.root * 0.5**0.5)
        data_fit = self.duals.dot(self.duals.T.copy())  # a general product is faster
        data_fit *= slope
        slope *= self.inverse
        return data_fit, slope


def select_landmarks(
    row_count: int, column_count: int, max_count: int, noise_ratio: float
) -> Landmarks:
    """Return up to ``max_count`` row indices, or none if the exact fit is as fast.

    ``noise_ratio`` is the penalty over the mean weight of a row.
    """
    max_count //= 2 if noise_ratio >= MIN_NOISE_RATIO else 1
    if row_count <= EXACT_ROWS * max_count:
        return np.zeros(0, int)
    count = min(LANDMARKS_PER_COLUMN * column_count, max_count)
    return np.random.default_rng(0).choice(row_count, count, replace=False)


def count_fit_work(row_count: int, column_count: int, max_landmarks: int) -> float:
    """Return the floating-point operations of ``fit``, at most."""
    if row_count <= EXACT_ROWS * max_landmarks:
        return row_count**2 * (row_count / 3 + 2 * column_count)
    return 2 * row_count * max_landmarks * (max_landmarks + column_count)


def _centre_targets(
    targets: Targets, weight: RowWeights
) -> tuple[Targets, AnyArray, AnyArray]:
    """Return the weighted centred targets, their mean, and the roots of the weights."""
    mean = weight @ targets / weight.sum()
    root = array_ops.get_namespace(weight).sqrt(weight)[:, None]
    return root * (targets - mean), mean, root


def _scale_symmetrically(matrix: Square, factors: Float[AnyArray, "n 1"]) -> Square:
    matrix *= factors
    matrix *= factors.T
    return matrix


def fit(
    points: Points,
    targets: Targets,
    weight: RowWeights,
    alpha: AnyArray,
    landmarks: Landmarks,
    map_function: MapFunction | None = None,
) -> KernelRidgeFit:
    """Fit ``targets`` on ``points``, with row ``weight`` and penalty ``alpha``.

    See ``array_ops.sum_row_blocks`` for ``map_function``.
    """
    targets, mean, root = _centre_targets(targets, weight)
    if not len(landmarks):
        system = _scale_symmetrically(compute_kernel(points, points), root)
        duals = array_ops.solve(system, alpha + JITTER * weight.sum(), targets)
        return KernelRidgeFit(points, root * duals, mean)

    centres, is_landmark = points[landmarks], (landmarks >= 0)[:, None]

    def build_normal_equations(
        points: Points, root: AnyArray, targets: Targets
    ) -> tuple[Square, Targets]:
        features = compute_kernel(points, centres)
        features *= root
        return features.T @ features, features.T @ targets

    system, right = array_ops.sum_row_blocks(
        build_normal_equations, (points, root, targets), map_function
    )
    system += alpha * compute_kernel(centres, centres)
    system = _scale_symmetrically(system, is_landmark)
    duals = array_ops.solve(system, JITTER * system.trace(), right * is_landmark)
    return KernelRidgeFit(centres, duals, mean)


def predict(model: KernelRidgeFit, points: Points) -> Targets:
    """Return the predictions of ``model`` at ``points``."""
    return model.mean + array_ops.map_row_blocks(
        lambda block: compute_kernel(block, model.centres) @ model.duals, points
    )


def fit_with_inverse(
    kernel: Square, targets: Targets, weight: RowWeights, alpha: AnyArray
) -> InverseFit:
    """Return the exact fit to ``targets``. A NumPy ``kernel`` is overwritten."""
    targets, mean, root = _centre_targets(targets, weight)
    system = _scale_symmetrically(kernel, root)
    inverse = array_ops.invert(system, alpha + JITTER * weight.sum())
    duals = inverse @ targets
    signal_variance = (targets * duals).sum() / (weight > 0).sum() + TINY
    return InverseFit(inverse, duals, mean, root, signal_variance)


def compute_leave_one_out_error(
    points: Points, targets: Targets, weight: RowWeights, alpha: AnyArray
) -> AnyArray:
    """Return the leave-one-out mean squared error of the exact model."""
    exact = fit_with_inverse(compute_kernel(points, points), targets, weight, alpha)
    residuals = exact.duals / exact.inverse.diagonal()[:, None]
    return (residuals**2).sum() / weight.sum()
