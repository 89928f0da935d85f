"""The swarm loop: one or many runs, advanced together against an evaluator.

A swarm's own step is little work, so it runs on the CPU whichever device fits the
models. It then needs no GPU compilation, and rounds the same way on every device.
"""

from contextlib import nullcontext
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from hybjax.evaluation.executors import one_blas_thread, programs
from hybjax.evaluation.executors.base import copy_to_host
from hybjax.evaluation.executors.settings import enable_float64
from hybjax.evaluation.fitness import Scores
from hybjax.families import Trial
from hybjax.search.evaluator import Evaluator
from hybjax.search.runtime.front import SpaceFront
from hybjax.search.runtime.monitor import Monitor
from hybjax.space import decode_value_indices
from hybjax.swarm import State, Swarm, ask, init, tell

# A swarm's executables serve later searches too, so its iterations count several times
# towards their compilation, up to what a few searches run before their patience ends.
REUSE_COUNT, MAX_COUNTED_ITERATIONS = 8, 500


class _Settings(NamedTuple):
    swarm: Swarm
    value_counts: Any  # of each hyperparameter


class _Proposal(NamedTuple):
    """The particles of all runs, in one batch."""

    masks: Any
    value_indices: Any
    is_running: Any  # false for those of a run that has ended


class _LoopState(NamedTuple):
    states: State
    proposal: _Proposal


class Generation(NamedTuple):
    """One iteration's particles, run after run."""

    scores: np.ndarray
    complexity: np.ndarray
    masks: np.ndarray
    value_indices: np.ndarray
    by_fold: np.ndarray


def _make_proposal(settings: _Settings, states: State) -> _LoopState:
    params, masks = (
        jax.lax.collapse(values, 0, 2) for values in ask(settings.swarm, states)
    )
    value_indices = decode_value_indices(params, settings.value_counts)
    is_running = jnp.repeat(~states.done, settings.swarm.n_particles)
    return _LoopState(states, _Proposal(masks, value_indices, is_running))


@programs.set_optimization_level(programs.QUICK)
def _start(settings: _Settings, seeds: Array, start: Array | None) -> _LoopState:
    states = jax.vmap(init, (None, 0, None))(settings.swarm, seeds, start)
    return _make_proposal(settings, states)


def _advance(settings: _Settings, loop_state: _LoopState, scores: Scores) -> _LoopState:
    swarm, is_running = settings.swarm, loop_state.proposal.is_running
    mean, complexity = (
        jnp.where(is_running, values, jnp.nan).reshape(-1, swarm.n_particles)
        for values in (scores.by_fold.mean(1), scores.complexity)
    )
    states = jax.vmap(tell, (None, 0, 0, 0))(swarm, loop_state.states, mean, complexity)
    return _make_proposal(settings, states)


@programs.set_optimization_level(programs.QUICK)
def _advance_unoptimized(*arguments: Any) -> _LoopState:
    return _advance(*arguments)


class SwarmLoop:
    """Runs of one swarm. With ``own_splits``, run r is scored on split r alone."""

    def __init__(
        self,
        swarm: Swarm,
        evaluator: Evaluator,
        *,
        own_splits: bool = False,
        start: np.ndarray | None = None,
        warm_start: Trial | None = None,
    ) -> None:
        runs = np.arange(len(evaluator.problem.splits) if own_splits else 1)
        self.swarm, self.evaluator, self._warm_start = swarm, evaluator, warm_start
        context, seed = evaluator.context, evaluator.problem.seed
        self._folds = np.repeat(runs, swarm.n_particles) if own_splits else None
        # A swarm that is given its start only refines it, and is soon done.
        forecast = min(REUSE_COUNT * int(swarm.max_iter), MAX_COUNTED_ITERATIONS)
        self._batch_count = forecast if start is None else 1
        self._advance = _advance if start is None else _advance_unoptimized
        seeds = np.column_stack([runs, np.full_like(runs, seed)]).astype(np.uint32)
        with enable_float64():
            self._settings = context.executor.host.put(
                _Settings(swarm, evaluator.space.sizes)
            )
            self._loop_state = programs.call(_start, self._settings, seeds, start)
            if context.executor.n_workers > 1:
                # The first step compiles while the first particles are scored.
                by_fold = np.zeros((len(runs) * swarm.n_particles, 1))
                example = (
                    self._settings,
                    self._loop_state,
                    Scores(by_fold, by_fold[:, 0]),
                )
                programs.prepare(self._advance, *example)
        self._proposal: _Proposal = copy_to_host(self._loop_state.proposal)

    @property
    def is_running(self) -> np.ndarray:
        """For each particle, whether its run is still active."""
        return self._proposal.is_running

    @property
    def states(self) -> State:
        return copy_to_host(self._loop_state.states)

    def step(self) -> Generation:
        """Score and advance the runs that have not ended. Return their particles."""
        is_running = self.is_running
        masks = self._proposal.masks[is_running]
        value_indices = self._proposal.value_indices[is_running]
        folds = None if self._folds is None else self._folds[is_running]
        scores = self.evaluator.score_candidates(
            masks,
            value_indices,
            folds,
            batch_count=self._batch_count,
            start=self._warm_start,
        )
        # Ended runs repeat some row, which ``_advance`` ignores.
        by_fold, complexity = scores
        means = by_fold.mean(1, keepdims=True)  # so all fold counts share an executable
        padded = Scores(*(v[is_running.cumsum() - 1] for v in (means, complexity)))
        with enable_float64():
            arguments = self._settings, self._loop_state, padded
            self._loop_state = programs.call(self._advance, *arguments)
            self._proposal = jax.tree.map(np.asarray, self._loop_state.proposal)
        return Generation(means[:, 0], complexity, masks, value_indices, by_fold)


def compute_diversity(masks: np.ndarray) -> float:
    """Return paper 1's diversity: the mean Euclidean distance over pairs of masks.

    ``masks`` has shape (..., particles, groups). Each mask is also paired with itself.
    """
    common_counts = masks.astype(np.float32) @ masks.swapaxes(-1, -2)
    feature_counts = masks.sum(-1)
    return float(
        np.sqrt(
            feature_counts[..., None] + feature_counts[..., None, :] - 2 * common_counts
        ).mean()
    )


def run_swarm(
    loop: SwarmLoop,
    front: SpaceFront,
    monitor: Monitor,
    name: str,
    generations: list[Generation] | None = None,
) -> None:
    """Run ``loop`` to its end, adding every candidate to ``front``.

    Each iteration is recorded in ``monitor``'s stage ``name``, with diagnostics that
    are means over the runs. It is also appended to ``generations``, if that is given.
    """
    swarm, last_masks = loop.swarm, None
    # Setting the limit anew for every batch would slow a small search by a twentieth.
    is_jax = loop.evaluator.traits.backend == "jax"
    limit = one_blas_thread() if is_jax else nullcontext()
    with monitor.track_stage(name, swarm.max_iter) as record, limit:
        while loop.is_running.any():
            is_running = loop.is_running
            generation = loop.step()
            front.add_batch(*generation)
            if generations is not None:
                generations.append(generation)
            masks = generation.masks
            finite = generation.scores[np.isfinite(generation.scores)]
            by_run = masks.reshape(-1, swarm.n_particles, swarm.n_features)
            n_changes = 0 if last_masks is None else (masks != last_masks).sum()
            should_continue = record(
                **front.get_progress(),
                top_score=finite.max() if len(finite) else np.nan,
                mean_score=finite.mean() if len(finite) else np.nan,
                mean_features=(masks @ front.sizes).mean(),
                diversity=compute_diversity(by_run),
                state_changes=n_changes / len(by_run),
            )
            last_masks = masks[loop.is_running[is_running]]
            if not should_continue:
                break
