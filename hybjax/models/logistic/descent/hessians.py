"""Hessians of the logistic loss as preconditioners, and a test of them on each fold."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.linalg import helmert

from hybjax.models import array_ops, linalg, panels
from hybjax.models.linalg import Square
from hybjax.models.logistic.descent.steps import (
    TINY,
    ByFold,
    ByFoldMask,
    ByRow,
    Objective,
    Point,
    Weights,
    multiply_matrix,
    sum_by_fold,
    sum_over_classes,
)

# Below this ratio of a fold's curvature to the preconditioner's, short steps do not
# imply convergence.
MIN_CURVATURE_RATIO = 1 / 8
MISS_PROBABILITY = 1e-5  # roughly, that the test overlooks such a direction
MAX_STEPS = 40
MAX_AMPLIFICATION = 20  # a score is off by up to about 6e-7 times this


class _Probe(NamedTuple):
    step_count: Array
    residual: Array
    direction: Array
    squared_norm: ByFold
    flat_residual: ByFold
    flat_direction: ByFold


class Inverse(NamedTuple):
    """A Hessian's inverse, as ``factor @ transposed``."""

    factor: Square
    transposed: Square
    jitter: Array  # added to the Hessian's diagonal
    contrasts: Array | None  # between classes; None if each has the same Hessian

    def flatten(self, weights: Weights) -> Array:
        if self.contrasts is None:
            return weights
        return jnp.einsum("ak,kfd->fad", self.contrasts, weights).reshape(
            1, weights.shape[1], -1
        )

    def unflatten(self, flat: Array) -> Weights:
        if self.contrasts is None:
            # Without the centring, rounding drifts along the classes' sum.
            return flat if len(flat) == 1 else flat - flat.mean(0)
        return jnp.einsum(
            "ak,fad->kfd",
            self.contrasts,
            flat.reshape(flat.shape[1], len(self.contrasts), -1),
        )

    def __call__(self, gradient: Weights) -> Weights:
        return self.unflatten(
            multiply_matrix(
                multiply_matrix(self.flatten(gradient), self.factor), self.transposed
            )
        )


def _invert(hessian: Square, penalty: Array, contrasts: Array | None = None) -> Inverse:
    jitter = (
        30 * jnp.finfo(hessian.dtype).eps * jnp.diag(hessian) + 1e-6 * penalty.max()
    )
    factor = panels.compute_inverse_factor(
        linalg.add_diagonal(hessian, penalty + jitter)
    )
    return Inverse(factor, array_ops.copy_transpose(factor), jitter, contrasts)


def compute_row_curvature(
    objective: Objective, fit: Point
) -> Float[Array, "folds rows"]:
    """Return each row's curvature at ``fit``, averaged over the class contrasts."""
    size = jnp.abs(fit.residual)
    return (
        objective.weight
        * sum_over_classes(size, 1 - size)
        / max(len(objective.labels) - 1, 1)
    )


def _compute_gram(
    objective: Objective, curvature: Array, n_sampled: int | None = None
) -> Square:
    """Return the Gram matrix weighted by ``curvature``, of shape (rows,).

    With ``n_sampled``, it is estimated from a sample of that many rows.
    """
    if n_sampled is None:
        return (objective.design * curvature) @ objective.by_row
    probability = curvature
    for _ in range(2):  # a row that is always drawn need not be drawn twice
        probability = jnp.minimum(probability, probability.sum() / n_sampled)
    edges = jnp.cumsum(probability)
    spacing = edges[-1] / n_sampled
    rows = jnp.searchsorted(
        edges, (jnp.arange(n_sampled, dtype=edges.dtype) + 0.5) * spacing
    )
    sampled = (
        objective.by_row[rows]
        * jnp.sqrt(spacing * curvature[rows] / (probability[rows] + TINY))[:, None]
    )
    return sampled.T @ sampled


def invert_uncoupled(objective: Objective, fit: Point, fold_weight: ByFold) -> Inverse:
    """Return the inverse of one Hessian for all classes, which is exact for two.

    The Hessian is the folds' mean at ``fit``, weighted by ``fold_weight``.
    """
    hessian = _compute_gram(
        objective, fold_weight @ compute_row_curvature(objective, fit)
    )
    return _invert(hessian, fold_weight @ objective.penalty)


def invert_coupled(
    objective: Objective, fit: Point, fold_weight: ByFold, n_sampled: int | None
) -> Inverse:
    """Return the inverse of the multinomial Hessian, in a basis of class contrasts.

    The Hessian is a sum over pairs of classes. Only the rows that are ambiguous between
    two classes contribute to their term, so ``n_sampled`` rows can estimate it.
    """
    contrasts = helmert(len(objective.labels)).astype(fold_weight.dtype)
    first, second = np.triu_indices(len(objective.labels), 1)
    probabilities = fit.residual + objective.labels

    def compute_pair_block(pair: Array) -> Square:
        return _compute_gram(
            objective,
            fold_weight
            @ (objective.weight * probabilities[pair[0]] * probabilities[pair[1]]),
            n_sampled,
        )

    blocks = jax.lax.map(compute_pair_block, np.column_stack([first, second]))
    count, width = len(objective.labels), len(objective.design)
    pair_index = np.zeros((count, count), int)
    pair_index[first, second] = pair_index[second, first] = np.arange(len(first))

    def compute_class_rows(class_index: Array) -> Array:
        """Return the Hessian's rows for ``class_index``, against each contrast."""
        # The difference of a class with itself is zero.
        differences = jnp.asarray(contrasts)[:, class_index, None] - contrasts
        return (
            differences
            @ blocks.reshape(len(blocks), -1)[jnp.asarray(pair_index)[class_index]]
        )

    by_contrast = contrasts @ jax.lax.map(compute_class_rows, np.arange(count)).reshape(
        count, -1
    )
    hessian = (
        by_contrast.reshape(count - 1, count - 1, width, width)
        .swapaxes(1, 2)
        .reshape(-1, (count - 1) * width)
    )
    return _invert(
        hessian,
        jnp.tile(fold_weight @ objective.penalty, len(contrasts)),
        jnp.asarray(contrasts),
    )


def has_enough_precision(
    objective: Objective, inverse: Inverse, residual: ByRow
) -> ByFoldMask:
    """Return which folds' float32 gradients are precise in the flattest direction."""
    variance = (inverse.factor**2).sum(1).reshape(
        -1, len(objective.design)
    ) * objective.column_scale**2
    weighted = objective.weight * residual
    return (
        variance.max() * jnp.sqrt(sum_by_fold(weighted, weighted) / residual.shape[-1])
        < MAX_AMPLIFICATION
    )


def _multiply_fold_hessian(
    objective: Objective, fit: Point, direction: Weights
) -> Weights:
    change = multiply_matrix(direction, objective.design)
    if len(change) == 1:
        weighted_change = compute_row_curvature(objective, fit) * change
    else:
        probabilities = fit.residual + objective.labels
        # The division by one stops XLA from summing again for each class.
        weighted_change = (
            objective.weight
            * probabilities
            * (
                change
                - sum_over_classes(probabilities, change)
                / sum_over_classes(probabilities)
            )
        )
    return (
        multiply_matrix(weighted_change, objective.by_row)
        + objective.penalty * direction
    )


def is_close(
    objective: Objective, fit: Point, inverse: Inverse, is_tested: ByFoldMask
) -> ByFoldMask:
    """Return which tested folds have no direction much flatter than in ``inverse``.

    Steps along such a direction are too short to show that the fit is unconverged: a
    rare column that only the fold's test rows use is one. Conjugate gradients on a
    fixed random vector remove the least of its components along flat directions. A
    synthetic direction at ``MIN_CURVATURE_RATIO`` takes the same steps, to show how
    much of such a component would remain. If the residual is far smaller, none exists.
    """

    def is_unfinished(last: _Probe) -> ByFoldMask:
        return (
            is_tested
            & (last.flat_residual > 0)
            & (last.squared_norm > (MISS_PROBABILITY * last.flat_residual) ** 2)
        )

    def step(last: _Probe) -> _Probe:
        flat = multiply_matrix(last.direction, inverse.transposed)
        hessian_product = (
            inverse.flatten(
                _multiply_fold_hessian(objective, fit, inverse.unflatten(flat))
            )
            + inverse.jitter * flat
        )
        product = multiply_matrix(hessian_product, inverse.factor)
        length = jnp.where(
            is_unfinished(last),
            last.squared_norm / jnp.maximum(sum_by_fold(last.direction, product), TINY),
            0,
        )
        residual = last.residual - length[:, None] * product
        squared_norm = sum_by_fold(residual, residual)
        momentum = is_unfinished(last) * squared_norm / (last.squared_norm + TINY)
        flat_residual = (
            last.flat_residual - length * MIN_CURVATURE_RATIO * last.flat_direction
        )
        direction = residual + momentum[:, None] * last.direction
        return _Probe(
            last.step_count + 1,
            residual,
            direction,
            squared_norm,
            flat_residual,
            flat_residual + momentum * last.flat_direction,
        )

    noise = (
        np.random.default_rng(0)
        .standard_normal(len(inverse.factor))
        .astype(fit.weights.dtype)
    )
    probe, ones = (
        jnp.tile(noise, (1, len(is_tested), 1)),
        jnp.ones(len(is_tested), noise.dtype),
    )
    start = _Probe(jnp.int32(0), probe, probe, sum_by_fold(probe, probe), ones, ones)
    end = jax.lax.while_loop(
        lambda last: is_unfinished(last).any() & (last.step_count < MAX_STEPS),
        step,
        start,
    )
    return is_tested & (
        jnp.sqrt(end.squared_norm) <= MISS_PROBABILITY * end.flat_residual
    )
