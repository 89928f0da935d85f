"""Planned runs as blocks for the executor, and their results as rows."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

from hybjax.evaluation.executors import Executor
from hybjax.studies.fbeta.batch_loop import (
    REFILL_DIVISOR,
    Block,
    BlockRunner,
    RunSettings,
)
from hybjax.studies.fbeta.score import compute_fbeta
from hybjax.swarm import Adaptive, Swarm
from hybjax.swarm.adaptive import window

Swarms = Mapping[str, Swarm]  # by the plan's column ``settings``


class _Capacity(NamedTuple):
    max_genes: int  # in all slots
    max_slots: int
    max_runs: int  # in a block: seconds of work, which a killed process loses


# A CPU's slots fit in one core's cache.
CPU_CAPACITY = _Capacity(max_genes=2**17, max_slots=64, max_runs=2**11)
GPU_CAPACITY = _Capacity(max_genes=2**24, max_slots=2**12, max_runs=2**15)


class BlockSize(NamedTuple):
    n_slots: int
    n_runs: int


def choose_block_size(swarm: Swarm, platform: str) -> BlockSize:
    """Return a block's size. It ignores the plan, so a run has one executable."""
    on_cpu = platform == "cpu"
    capacity = CPU_CAPACITY if on_cpu else GPU_CAPACITY
    gene_count = int(np.prod(swarm.shape))
    if isinstance(swarm.method, Adaptive):
        if on_cpu:  # its matrix products gain nothing by slots, and take far longer
            return BlockSize(n_slots=1, n_runs=capacity.max_slots)
        gene_count += window.ROW_COUNT * swarm.n_features
    n_slots = capacity.max_genes // gene_count // REFILL_DIVISOR * REFILL_DIVISOR
    return BlockSize(
        int(np.clip(n_slots, REFILL_DIVISOR, capacity.max_slots)), capacity.max_runs
    )


def _reshape_swarm(swarm: Swarm, part: pd.DataFrame) -> Swarm:
    n_particles, n_features = map(int, part[["n_particles", "n_features"]].iloc[0])
    return replace(swarm, n_particles=n_particles, n_features=n_features)


def _choose_part_size(
    executor: Executor, swarms: Swarms, part: pd.DataFrame
) -> BlockSize:
    swarm = _reshape_swarm(swarms[part["settings"].iloc[0]], part)
    return choose_block_size(swarm, executor.platform)


def iter_parts(
    executor: Executor, swarms: Swarms, plan: pd.DataFrame
) -> Iterator[pd.DataFrame]:
    """Yield rows of ``plan`` that share an executable: a block for each device."""
    structures = {key: str(jax.tree.structure(swarm)) for key, swarm in swarms.items()}
    signature = ["n_particles", "n_features", plan["settings"].map(structures)]
    for _, group in plan.groupby(signature):
        n_runs = _choose_part_size(executor, swarms, group).n_runs * len(
            executor.devices
        )
        for start in range(0, len(group), n_runs):
            yield group.iloc[start : start + n_runs]


def _stack_settings(swarms: Swarms, part: pd.DataFrame) -> RunSettings:
    settings_index, settings = pd.factorize(part["settings"])
    shaped = [_reshape_swarm(swarms[key], part) for key in settings]
    return RunSettings(
        swarm=jax.tree.map(
            lambda *leaves: np.array(leaves, np.float32)[settings_index], *shaped
        ),
        n_relevant=part["n_relevant"].to_numpy(np.int32),
        beta=part["beta"].to_numpy(np.float32),
        seed=part["seed"].to_numpy(np.uint32),
    )


def run_part(executor: Executor, swarms: Swarms, part: pd.DataFrame) -> pd.DataFrame:
    """Return ``part`` with its results. Runs go to the devices in round-robin order."""
    size, n_devices = _choose_part_size(executor, swarms, part), len(executor.devices)
    run_indices = np.arange(size.n_runs * n_devices).reshape(-1, n_devices).T
    runs = jax.tree.map(
        lambda values: values[run_indices % len(part)], _stack_settings(swarms, part)
    )
    blocks = Block(runs, n_runs=(run_indices < len(part)).sum(1, dtype=np.int32))
    # A block is a batch already, so it reserves a whole device.
    results = executor.run(
        BlockRunner(size.n_slots), None, blocks, bytes_each=executor.get_free_bytes()
    )
    true_positives, n_selected, n_iter = (
        np.hstack(results).reshape(-1, 3)[: len(part)].T
    )
    return part.assign(
        fbeta=compute_fbeta(
            true_positives, n_selected, part["n_relevant"], part["beta"]
        ),
        precision=true_positives / n_selected,
        recall=true_positives / part["n_relevant"],
        n_iter=n_iter,
    )
