"""One network's training by AdamW, as a pure function that an executor batches."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from hybjax.swarm import sampling

WIDTH, BATCH_ROWS = 64, 128  # a step then takes a core about a third of a millisecond
FIRST_DECAY, SECOND_DECAY, EPSILON = 0.9, 0.99, 1e-8  # Adam's, for runs this short
# The returned weights are a running mean over about this fraction of the steps so far.
# It does the work of a decaying learning rate, whichever step turns out to be the last.
AVERAGED_FRACTION = 0.2
# Steps after which the test rows are predicted. Each is 1.35 times the last.
CHECKPOINTS = np.geomspace(16, 4800, 20).round().astype(np.int32)


class Weights(NamedTuple):
    """Two hidden layers of rectified units, after a learnt scale of each input."""

    scale: Float[Any, " features"]
    matrices: tuple[Any, Any, Any]
    biases: tuple[Any, Any, Any]


class TrainingTable(NamedTuple):
    X: Float[Any, "rows features"]
    y: Float[Any, "rows outputs"]
    weight: Float[Any, " rows"]


class Setting(NamedTuple):
    learning_rate: Any
    weight_decay: Any
    dropout: Any
    basis_scale: Any  # the initial scale of the piecewise-linear features; 0 omits them


class NetworkFit(NamedTuple):
    """One network to train."""

    train: Int[Any, " padded"]
    train_count: Int[Any, ""]
    test: Int[Any, " test"]
    weights: Weights  # initial. An input whose scale is zero stays unused
    setting: Setting
    seed: Any
    step_count: Int[Any, ""]


def make_initial_weights(
    scale: np.ndarray, output_bias: np.ndarray, random: np.random.Generator
) -> Weights:
    """Return He's random layers for inputs of this ``scale``, and a zero last one."""
    fan_in = max(int(np.count_nonzero(scale)), 1)
    first = random.normal(0, (1 / fan_in) ** 0.5, (len(scale), WIDTH))
    second = random.normal(0, (2 / WIDTH) ** 0.5, (WIDTH, WIDTH))
    matrices = first, second, np.zeros((WIDTH, len(output_bias)))
    biases = random.normal(0, 0.5, WIDTH), np.zeros(WIDTH), output_bias
    return jax.tree.map(np.float32, Weights(scale, matrices, biases))


def _forward(weights: Weights, X: Array, keep: Any = (1, 1)) -> Array:
    """Return the raw outputs. ``keep`` multiplies each hidden layer, for dropout."""
    values = X * weights.scale
    for matrix, bias, factor in zip(
        weights.matrices, weights.biases, keep, strict=False
    ):
        values = jax.nn.relu(values @ matrix + bias) * factor
    return values @ weights.matrices[-1] + weights.biases[-1]


class _Optimizer(NamedTuple):
    weights: Weights
    first_moment: Weights
    second_moment: Weights
    average: Weights


@dataclass(frozen=True)
class TrainNetwork:
    """Returns the averaged weights, and the test outputs at each of ``CHECKPOINTS``.

    Outputs are logits if ``is_softmax``, and otherwise fitted by least squares.
    """

    is_softmax: bool

    def _compute_gradient(
        self, table: TrainingTable, fit: NetworkFit, weights: Weights, step: Array
    ) -> Weights:
        seed = sampling.derive_seed(fit.seed, step)
        draws = sampling.uniform(seed, (2 * WIDTH + 1, BATCH_ROWS))
        indices = (draws[-1] * fit.train_count).astype(jnp.int32)
        rows, dropout = (
            fit.train[indices.clip(max=fit.train_count - 1)],
            fit.setting.dropout,
        )
        keep = (draws[:-1].reshape(2, BATCH_ROWS, WIDTH) >= dropout) / (1 - dropout)

        def compute_loss(weights: Weights) -> Array:
            outputs, y = _forward(weights, table.X[rows], keep), table.y[rows]
            losses = (
                -y * jax.nn.log_softmax(outputs)
                if self.is_softmax
                else (outputs - y) ** 2 / 2
            )
            return table.weight[rows] @ losses.sum(1) / BATCH_ROWS

        gradient = jax.grad(compute_loss)(weights)
        return gradient._replace(scale=gradient.scale * (fit.weights.scale != 0))

    def _take_step(
        self, table: TrainingTable, fit: NetworkFit, step: Array, state: _Optimizer
    ) -> _Optimizer:
        gradient = self._compute_gradient(table, fit, state.weights, step)
        count, setting = (step + 1).astype(jnp.float32), fit.setting

        def blend(old: Any, new: Any, fraction: Any) -> Any:
            return jax.tree.map(lambda a, b: a + fraction * (b - a), old, new)

        # These fractions include Adam's correction for the moments' start at zero.
        first = blend(
            state.first_moment, gradient, (1 - FIRST_DECAY) / (1 - FIRST_DECAY**count)
        )
        squares = jax.tree.map(jnp.square, gradient)
        second = blend(
            state.second_moment, squares, (1 - SECOND_DECAY) / (1 - SECOND_DECAY**count)
        )

        def update(value: Array, mean: Array, square: Array) -> Array:
            decay = setting.weight_decay * (value.ndim == 2)
            direction = mean / (jnp.sqrt(square) + EPSILON) + decay * value
            return value - setting.learning_rate * direction

        weights = jax.tree.map(update, state.weights, first, second)
        average = blend(
            state.average, weights, 1 / (1 + AVERAGED_FRACTION * (count - 1))
        )
        return _Optimizer(weights, first, second, average)

    def __call__(self, table: TrainingTable, fit: NetworkFit) -> tuple[Weights, Array]:
        def advance(state: _Optimizer, bounds: Any) -> tuple[_Optimizer, Array]:
            start, stop = jnp.minimum(bounds, fit.step_count)
            state = jax.lax.fori_loop(
                start, stop, lambda step, s: self._take_step(table, fit, step, s), state
            )
            return state, _forward(state.average, table.X[fit.test])

        zeros = jax.tree.map(jnp.zeros_like, fit.weights)
        bounds = np.column_stack([np.insert(CHECKPOINTS[:-1], 0, 0), CHECKPOINTS])
        start = _Optimizer(fit.weights, zeros, zeros, fit.weights)
        with jax.default_matmul_precision(
            "default"
        ):  # TF32 is below the batches' noise
            state, outputs = jax.lax.scan(advance, start, bounds.astype(np.int32))
        return state.average, outputs
