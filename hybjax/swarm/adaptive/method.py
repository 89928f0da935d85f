"""Draw variants of the leader, and score those that the surrogate ranks highest."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from hybjax.keys import stored_as
from hybjax.swarm import limits, sampling
from hybjax.swarm.adaptive import surrogate, window
from hybjax.swarm.adaptive.surrogate import Surrogate, evaluate_kernel
from hybjax.swarm.adaptive.window import Window
from hybjax.swarm.state import (
    SELECTION_THRESHOLD,
    Candidates,
    Genes,
    Order,
    Seed,
    Seeds,
    SortKey,
    State,
    Swarm,
)

# What a feature must add to the score, in tolerances. Subsets then come out smaller
# than HYB's, and at twice this they begin to lose score.
SIZE_PENALTY = 0.25
# The kernel's squared length scale, in mean Hamming distances between the window's
# masks. It is long, since features' effects mostly add up.
SMOOTHNESS = 4.0
MIN_SPREAD = 0.01  # of a hyperparameter's gene: the shortest length scale

N_PROPOSALS = 8  # for each particle, of which the best predicted is scored
EXPLORATION_WEIGHT = 2.0  # deviations in a proposal's upper confidence bound

# The particles' step sizes are spread evenly on a log scale, so that none is tuned.
MIN_FLIPS = 0.5  # in expectation, so that some change hyperparameters alone
MAX_FLIPS = 6.0  # or more, while the elite disagree on more
STEP_RANGE = 0.01, 0.5  # of a hyperparameter's gene
# A flip's weight is sigmoid(EVIDENCE_SLOPE * z). At 1.7 that is the probability of a
# gain. A steeper slope wastes fewer proposals on features that are known to matter.
EVIDENCE_SLOPE = 3.0


class LengthScales(NamedTuple):
    """The surrogate's metric between candidates."""

    params: Float[Array, " params"]  # length scales
    per_flip: Float[Array, ""]  # the squared distance between neighbouring masks

    def compute_squared_distances(
        self, a: Candidates, b: Candidates
    ) -> Float[Array, "a b"]:
        # Counts are exact, in whatever order the machine's threads add them up.
        a_masks, b_masks = a.masks.astype(jnp.float32), b.masks.astype(jnp.float32)
        n_flips = (
            a_masks.sum(1, keepdims=True) + b_masks.sum(1) - 2 * a_masks @ b_masks.T
        )
        moves = (a.params[:, None] - b.params) / self.params
        return self.per_flip * n_flips + jnp.square(moves).sum(-1)


def _compute_mean(values: Array, is_used: Bool[Array, " rows"]) -> Array:
    """Return the float32 mean of the rows of ``values`` where ``is_used``."""
    weights = is_used.astype(jnp.float32) / jnp.maximum(
        is_used.sum(dtype=jnp.float32), 1
    )
    return surrogate.multiply_precisely(weights, values.astype(jnp.float32))


def _penalize_scores(swarm: Swarm, sort_key: SortKey) -> Float[Array, " particles"]:
    """Return scores less a size penalty. Costs count in units of the mean cost."""
    size: Array = sort_key.n_features
    if swarm.limits is not None and swarm.limits.costs is not None:
        mean_cost = swarm.limits.costs.sum() / swarm.limits.sizes.sum()
        size = jnp.where(mean_cost > 0, sort_key.cost / mean_cost, size)
    return sort_key.score - SIZE_PENALTY * swarm.tolerance * size


def _estimate_length_scales(history: Window) -> LengthScales:
    """Return scales from the spread of ``history``, so they shrink as it converges."""
    fractions = _compute_mean(history.masks, history.is_filled)
    hamming = 2 * (fractions * (1 - fractions)).sum()
    centred = history.params - _compute_mean(history.params, history.is_filled)
    variances = _compute_mean(jnp.square(centred), history.is_filled)
    return LengthScales(
        params=jnp.sqrt(2 * len(variances) * variances + MIN_SPREAD**2),
        per_flip=1 / (SMOOTHNESS * jnp.maximum(hamming, 1)),
    )


def _compute_targets(
    history: Window, ranks: Int[Array, " rows"]
) -> Float[Array, " rows"]:
    """Return the centred negative log regrets, which damps extremely bad scores."""
    is_scored = jnp.isfinite(history.fitness)
    regrets = jnp.where(is_scored, history.fitness.max() - history.fitness, 0)
    median = jnp.where(ranks == is_scored.sum() // 2, regrets, 0).sum()
    typical = jnp.where(median > 0, median, regrets.mean() + surrogate.EPSILON)
    logs = jnp.log(regrets + typical) - jnp.log(typical)
    logs = jnp.where(is_scored, logs, logs.max() + 1).astype(jnp.float32)
    return _compute_mean(logs, history.is_filled) - logs


def compute_flip_evidence(
    model: Surrogate,
    to_leader: Float[Array, "rows 1"],
    differs: Bool[Array, "rows features"],
    per_flip: Float[Array, ""],
) -> Float[Array, " features"]:
    """Return the gain from flipping each feature of the leader, in deviations.

    A flip brings the leader nearer to the rows that differ from it in that feature.
    """
    nearer_kernel = evaluate_kernel(to_leader - per_flip)
    further_kernel = evaluate_kernel(to_leader + per_flip)
    covariance = jnp.where(differs, nearer_kernel, further_kernel) - evaluate_kernel(
        to_leader
    )
    prior = 2 * per_flip * evaluate_kernel(per_flip)  # 2 - 2 k, without cancellation
    gain, deviation = model.predict(covariance, prior)
    return gain / deviation


def _interpolate_geometrically(
    low: float, high: Array | float, fraction: Array
) -> Array:
    return low * (high / low) ** fraction


def _vary_masks(
    swarm: Swarm,
    seed: Seed,
    mask: Bool[Array, " features"],
    weights: Float[Array, " features"],
    n_flips: Float[Array, "proposals 1"],
) -> Bool[Array, "proposals features"]:
    """Return variants of ``mask``. Some mostly drop features, and others add them.

    So the size can change fast, long before single features' effects are known.
    """
    fractions_seed, flips_seed = sampling.split_seed(seed, 2)
    n_adds = n_flips * sampling.uniform(fractions_seed, n_flips.shape)
    if swarm.limits is not None and swarm.limits.forced is not None:
        weights = jnp.where(swarm.limits.forced, 0, weights)
    totals = jnp.where(mask, (weights * mask).sum(), (weights * ~mask).sum())
    fractions = weights / (totals + surrogate.EPSILON)
    probabilities = jnp.where(mask, n_flips - n_adds, n_adds) * fractions
    return mask ^ (sampling.uniform(flips_seed, probabilities.shape) < probabilities)


def _vary_params(
    swarm: Swarm,
    seed: Seed,
    params: Float[Array, " params"],
    step: Float[Array, "proposals 1"],
) -> Float[Array, "proposals params"]:
    """Move numeric ``params`` by up to ``step``, and redraw some categorical ones."""
    value, draws = sampling.draw_uniform_pair(seed, (len(step), swarm.n_params))
    moved = jnp.clip(params + step * (2 * value - 1), 0, 1)
    # However many choices there are, over a third of the proposals keep them all.
    rate = 1 / (swarm.blended.count(False) + 1)
    redrawn = jnp.where(draws < rate, value, params)
    return jnp.where(np.array(swarm.blended, bool), moved, redrawn)


def _draw_proposals(
    swarm: Swarm,
    seed: Seed,
    leader: Candidates,
    weights: Float[Array, " features"],
    max_flips: Float[Array, ""],
) -> Candidates:
    """Return variants of ``leader``. A particle's are adjacent, with one step size."""
    magnitudes_seed, masks_seed, params_seed = sampling.split_seed(seed, 3)
    magnitudes = sampling.draw_latin_hypercube(magnitudes_seed, (swarm.n_particles, 2))
    magnitudes = jnp.repeat(magnitudes, N_PROPOSALS, axis=0)
    step = _interpolate_geometrically(*STEP_RANGE, magnitudes[:, :1])
    n_flips = _interpolate_geometrically(MIN_FLIPS, max_flips, magnitudes[:, 1:])
    return Candidates(
        _vary_params(swarm, params_seed, leader.params, step),
        _vary_masks(swarm, masks_seed, leader.masks, weights, n_flips),
    )


def _select_proposals(
    swarm: Swarm,
    proposals: Candidates,
    model: Surrogate,
    distances: Float[Array, "rows proposals"],
) -> Candidates:
    """Return each particle's best proposal. Known or infeasible ones rank last."""
    mean, deviation = model.predict(evaluate_kernel(distances), 1.0)
    is_eligible = limits.is_feasible(swarm.limits, proposals.masks) & (
        distances.min(0) > 0
    )
    upper_bound = jnp.where(
        is_eligible, mean + EXPLORATION_WEIGHT * deviation, -jnp.inf
    )
    best = upper_bound.reshape(swarm.n_particles, N_PROPOSALS).argmax(1)
    rows = N_PROPOSALS * np.arange(swarm.n_particles) + best
    return Candidates(proposals.params[rows], proposals.masks[rows])


@stored_as("Adaptive")
@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Adaptive:
    """A swarm that learns each feature's effect from the candidates it has scored.

    A regression on the last hundred or so candidates says which features of the best
    one are best added or dropped. Each particle draws several such variants, with
    nearby hyperparameters, and only its most promising is scored. So it needs far fewer
    fits than ``Hyb``, which helps where fits are slow. It has no settings.

    Examples
    --------
    >>> ParsimonySearchCV(SVC(), method="adaptive").fit(X, y)
    """

    def local(self, n_features: int) -> Self:
        """Return ``self``, whose step sizes follow the spread of the positions."""
        return self

    def start(
        self, swarm: Swarm, seeds: Seeds, given: Genes | None
    ) -> tuple[Genes, Window]:
        """Select each feature in half of the particles, which is most informative."""
        if given is None:
            given = sampling.draw_latin_hypercube(seeds[0], swarm.shape)
        return given, window.make_empty_window(swarm)

    def advance(self, swarm: Swarm, seed: Seed, state: State, order: Order) -> State:
        scored = swarm.decode(state.position)
        fitness = _penalize_scores(swarm, state.sort_key)
        history = window.add_candidates(state.memory, scored, fitness, state.iteration)
        ranks = window.compute_ranks(history.fitness)
        known, leader_index = Candidates(history.params, history.masks), ranks.argmin()
        leader = Candidates(known.params[leader_index], known.masks[leader_index])
        differs = known.masks != leader.masks

        scales = _estimate_length_scales(history)
        window_distances = scales.compute_squared_distances(known, known)
        model = surrogate.fit_surrogate(
            window_distances, _compute_targets(history, ranks), history.is_filled
        )
        evidence = compute_flip_evidence(
            model, window_distances[leader_index, :, None], differs, scales.per_flip
        )
        weights = jax.nn.sigmoid(EVIDENCE_SLOPE * evidence)

        is_elite = (ranks < window.N_ELITE) & history.is_filled
        max_flips = jnp.maximum(2 * _compute_mean(differs, is_elite).sum(), MAX_FLIPS)
        proposals = _draw_proposals(swarm, seed, leader, weights, max_flips)
        distances = scales.compute_squared_distances(known, proposals)
        selected = _select_proposals(swarm, proposals, model, distances)

        # Within its half of [0, 1], a gene says how surely its feature helps. Limits
        # drop the lowest first, and the consensus averages them.
        benefit = jnp.where(leader.masks, 1 - weights, weights)
        genes = SELECTION_THRESHOLD * (selected.masks + jnp.minimum(benefit, 1 - 1e-6))
        position = jnp.concatenate([selected.params, genes], axis=1)
        return state._replace(position=position, memory=history)
