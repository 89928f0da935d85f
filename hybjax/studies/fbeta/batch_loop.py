"""Many whole runs in one compiled loop, which reuses the slots of finished runs."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, UInt32

from hybjax.studies.fbeta.score import compute_fbeta
from hybjax.swarm import State, Swarm, ask, init, sampling, tell

REFILL_DIVISOR = 8  # an eighth of the slots is refilled at a time
RELEVANT_STREAM = 1000  # any that ``init`` does not use


class RunSettings(NamedTuple):
    """Settings with one entry per run, in every leaf."""

    swarm: Swarm
    n_relevant: Int[Array, " runs"]
    beta: Float[Array, " runs"]
    seed: Int[Array, " runs"]


class Block(NamedTuple):
    """One device's work in one call."""

    runs: RunSettings
    n_runs: Int[Any, ""]  # the rest are padding


class _Slot(NamedTuple):
    run_index: Int[Array, ""]  # past the last run when the slot is idle
    run: RunSettings
    relevant: Bool[Array, " features"]
    state: State


def make_run_key(n_relevant: Array | int, seed: Array | int) -> UInt32[Array, "2"]:
    """Return a run's key. Methods and betas share it, so their runs are paired."""
    return jnp.array([n_relevant, seed]).astype(jnp.uint32)


def draw_relevant(
    key: UInt32[Array, "2"], n_features: int, n_relevant: Array | int
) -> Bool[Array, " features"]:
    """Return a mask of ``n_relevant`` of ``n_features`` features, drawn by ``key``."""
    seed = sampling.derive_seed(sampling.convert_key_to_seed(key), RELEVANT_STREAM)
    return sampling.draw_permutations(seed, (n_features, 1))[:, 0] < n_relevant


def _start_run(block: Block, run_index: Int[Array, ""]) -> _Slot:
    run = jax.tree.map(lambda values: values[run_index], block.runs)
    key = make_run_key(run.n_relevant, run.seed)
    relevant = draw_relevant(key, run.swarm.n_features, run.n_relevant)
    state = init(run.swarm, key)._replace(done=run_index >= block.n_runs)
    return _Slot(run_index, run, relevant, state)


def _count_selected(slot: _Slot, *, best: bool) -> tuple[Array, Array]:
    masks = ask(slot.run.swarm, slot.state, best=best).masks
    is_true_positive = masks & slot.relevant
    return is_true_positive.sum(-1, dtype=jnp.int32), masks.sum(-1, dtype=jnp.int32)


def _advance_slot(slot: _Slot) -> _Slot:
    run = slot.run
    scores = compute_fbeta(*_count_selected(slot, best=False), run.n_relevant, run.beta)
    return slot._replace(state=tell(run.swarm, slot.state, scores))


def _get_result(slot: _Slot) -> Int[Array, "3"]:
    return jnp.stack([*_count_selected(slot, best=True), slot.state.iteration])


class _LoopState(NamedTuple):
    slots: _Slot
    n_started: Int[Array, ""]
    results: Int[Array, "runs 3"]


@dataclass(frozen=True)
class BlockRunner:
    """Runs a block. A result is the true positives, mask size and iteration count."""

    n_slots: int

    def __call__(self, _: None, block: Block) -> Int[Array, "runs 3"]:
        with jax.enable_x64(False):  # ratios of small counts need no more than float32
            return self._run_block(block)

    def _run_block(self, block: Block) -> Int[Array, "runs 3"]:
        start = jax.jit(jax.vmap(partial(_start_run, block)))
        n_refilled = max(self.n_slots // REFILL_DIVISOR, 1)
        padded_count = len(block.runs.seed)

        def refill_and_run(loop: _LoopState) -> _LoopState:
            free_indices = jnp.argsort(~loop.slots.state.done)[:n_refilled]
            started = start(loop.n_started + jnp.arange(n_refilled, dtype=jnp.int32))
            slots = jax.tree.map(
                lambda a, b: a.at[free_indices].set(b), loop.slots, started
            )
            n_started = loop.n_started + n_refilled

            n_required = jnp.where(n_started < block.n_runs, n_refilled, self.n_slots)
            slots = jax.lax.while_loop(
                lambda slots: slots.state.done.sum() < n_required,
                jax.vmap(_advance_slot),
                slots,
            )
            rows = jnp.where(slots.state.done, slots.run_index, padded_count)
            results = loop.results.at[rows].set(
                jax.vmap(_get_result)(slots), mode="drop"
            )
            return _LoopState(slots, n_started, results)

        idle = jax.tree.map(
            lambda leaf: jnp.zeros((self.n_slots, *leaf.shape[1:]), leaf.dtype),
            jax.eval_shape(start, jnp.zeros(n_refilled, jnp.int32)),
        )
        done = idle.state._replace(done=~idle.state.done)
        idle = idle._replace(run_index=idle.run_index + padded_count, state=done)
        first = _LoopState(idle, jnp.int32(0), jnp.zeros((padded_count, 3), jnp.int32))
        last = jax.lax.while_loop(
            lambda loop: loop.n_started < block.n_runs, refill_and_run, first
        )
        return last.results
