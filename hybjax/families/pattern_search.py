"""Pattern search of hyperparameters, warm-started from the previous subset's."""

from collections.abc import Iterable, Sequence
from operator import attrgetter

import numpy as np
from jaxtyping import Int
from scipy.stats import qmc

from hybjax.families.messages import Fidelity, Proposal, Trial, Tuning, TuningStep
from hybjax.problem import Problem
from hybjax.space import Space, decode_value_indices

ValueIndices = Int[np.ndarray, "settings params"]

STEP = 0.045  # of a parameter's range: a factor of 2 to 3 in the built-in spaces
FIRST_ROUNDS = 8  # from a cold start, enough to cross a third of a range
ROUNDS = {Fidelity.HIGH: 3, Fidelity.LOW: 1}  # the optimum moves little between sizes
MIN_TUNING_GAIN = 0.01  # of a loss that is small beside the target's spread


def sample_space(space: Space, seed: int) -> ValueIndices:
    """Return the value indices of Sobol points that cover ``space`` coarsely."""
    if not space.dimensions:
        return np.zeros((1, 0), np.int32)
    count = 8 if len(space.dimensions) == 1 else 16
    # From a generator, these are the points whose scores stored checkpoints hold.
    random = np.random.default_rng(seed)
    points = qmc.Sobol(len(space.dimensions), seed=random).random(count)
    return decode_value_indices(points, space.sizes)


def list_kernel_widths(
    space: Space, around: np.ndarray, column_count: int, widths: Sequence[float]
) -> ValueIndices:
    """Return ``around``, with rbf gamma at each of ``widths`` over ``column_count``.

    A local search cannot get there from the plateau where the kernel is nearly linear.
    """
    names = [
        dimension.name.rpartition("__")[2] * dimension.numeric
        for dimension in space.dimensions
    ]
    value_indices = np.tile(around, (len(widths) if "gamma" in names else 0, 1))
    for row, width in zip(value_indices, widths, strict=False):
        # A smoother kernel needs a weaker penalty to bend as far.
        expected = {
            "gamma": width / column_count,
            "alpha": 0.1 * width,
            "C": 10 / width,
        }
        for index, name in enumerate(names):
            if name in expected:
                row[index] = space.dimensions[index].find_value_index(expected[name])
    return value_indices


def list_neighbours(space: Space, centre: np.ndarray, diagonal: bool) -> ValueIndices:
    """Return one step up and down from ``centre`` along each hyperparameter.

    If ``diagonal``, the first two move together. Valleys are diagonal where a penalty
    trades off against a kernel's width.
    """
    steps = np.maximum(np.round(STEP * space.sizes), 1).astype(int)
    directions = np.eye(len(steps), dtype=int)
    if diagonal and len(steps) > 1:
        directions[:2, :2] = [[1, 1], [1, -1]]
    moves = np.concatenate([directions, -directions]) * steps
    return (centre + moves).clip(0, space.sizes - 1)


def list_reachable(space: Space, start: ValueIndices, rounds: int) -> ValueIndices:
    """Return all that ``rounds`` from ``start`` can try in a one-parameter space."""
    for _ in range(rounds):
        nearby = [
            list_neighbours(space, value_indices, diagonal=False)
            for value_indices in start
        ]
        start = np.unique(np.vstack([start, *nearby]), axis=0)
    return start


def make_proposal(space: Space, value_indices: ValueIndices) -> Proposal:
    return Proposal([space.decode_params(row) for row in value_indices], value_indices)


def count_rounds(step: TuningStep) -> int:
    """Return the most rounds of pattern search that ``step`` takes."""
    if not step.space.dimensions:
        return 0
    return ROUNDS[step.fidelity] if step.history else FIRST_ROUNDS


def _compute_min_gain(problem: Problem, score: float) -> float:
    """Return the gain over ``score`` for which tuning goes on."""
    if problem.requested_tolerance is not None or not problem.target.is_least_squares:
        return 2 * problem.tolerance
    return min(2 * problem.tolerance, MIN_TUNING_GAIN * abs(problem.loss(score)))


def tune_step(step: TuningStep, start: ValueIndices) -> Tuning:
    """From the best of ``start``, move while a neighbour improves the score enough.

    Rounds alternate between the axis and the diagonal pattern, also from one size to
    the next. The first round of a path is always followed by a second.
    """
    space, first_round = step.space, len(step.history)
    trials = yield make_proposal(space, start)
    for index in range(first_round, first_round + count_rounds(step)):
        best = max(trials, key=attrgetter("score"))
        assert best.value_indices is not None
        nearby = list_neighbours(space, best.value_indices, diagonal=index % 2 == 1)
        trials = trials + (yield make_proposal(space, nearby))
        min_score = best.score + _compute_min_gain(step.problem, best.score)
        if index > 0 and not max(trial.score for trial in trials) > min_score:
            break
    distinct = {np.asarray(t.value_indices, int).tobytes(): t for t in trials}
    return sort_trials(distinct.values())


def sort_trials(trials: Iterable[Trial]) -> list[Trial]:
    """Return the ``trials`` that have a score, best first."""
    scored = [trial for trial in trials if trial.score > -np.inf]
    return sorted(scored, key=lambda trial: -trial.score)
