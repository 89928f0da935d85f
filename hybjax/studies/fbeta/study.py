"""The study's grid of runs: planned, resumed and stored."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from hybjax.evaluation.executors import Devices, choose_executor
from hybjax.keys import compute_digest, describe_value
from hybjax.studies.fbeta import blocks
from hybjax.studies.parts import PartStore, Shard, select_shard
from hybjax.swarm import Hyb, Method, Pso, Swarm, as_method, get_method_name
from hybjax.validation import check_number

AXES = ["n_particles", "n_features", "n_relevant", "beta", "seed"]
COLUMNS = ["method", "gamma", *AXES, "fbeta", "precision", "recall", "n_iter"]
KEY = ["settings", *AXES]  # the first is a digest of the method and the stopping rule
TOLERANCE = 1e-9  # the paper's
MAX_ACCELERATOR_WORKERS = 8  # threads only compile the next executables there


def _get_label(method: Method) -> str:
    is_original = isinstance(method, Pso) and method.original
    return "pso_original" if is_original else get_method_name(method)


def _get_gamma(method: Method) -> float:
    uses_gamma = isinstance(method, Hyb) and method.pcrossover is None
    return float(method.gamma) if uses_gamma else np.nan  # type: ignore[attr-defined]


def _check_axis(name: str, values: Any, minimum: float, dtype: type) -> np.ndarray:
    """Return the distinct ``values`` as ``dtype``. 15.0 counts as an integer."""
    for value in np.ravel(values).tolist() or [values]:
        is_integral = isinstance(value, float) and value % 1 == 0 and value < 2**53
        number = int(value) if is_integral else value
        check_number(name, number, minimum, integer=dtype is int)
    return pd.unique(np.ravel(values).astype(dtype))


def _make_swarms(methods: Any, max_iter: int, patience: int) -> blocks.Swarms:
    """Return a swarm of one feature for each method, by its stored digest."""
    listed = [methods] if isinstance(methods, str | Method) else list(methods)
    if not listed:
        raise ValueError("methods must name at least one method.")
    swarms = {}
    for method in map(as_method, listed):
        swarm = Swarm(
            method,
            n_features=1,
            max_iter=max_iter,
            patience=patience,
            tolerance=TOLERANCE,
        )
        swarms[compute_digest(describe_value(swarm).encode())[:6].hex()] = swarm
    return swarms


def _plan_runs(
    swarms: blocks.Swarms, axes: list[np.ndarray], max_fraction: float
) -> pd.DataFrame:
    grid = pd.MultiIndex.from_product([list(swarms), *axes], names=KEY)
    plan = grid.to_frame(index=False)
    is_possible = plan["n_relevant"] <= min(max_fraction, 1) * plan["n_features"]
    if not is_possible.any():
        raise ValueError(
            "Every n_relevant is too large for every n_features, so there is nothing "
            "to run."
        )
    plan = plan[is_possible].reset_index(drop=True)
    labels = {key: _get_label(swarm.method) for key, swarm in swarms.items()}
    gammas = {key: _get_gamma(swarm.method) for key, swarm in swarms.items()}
    settings = plan["settings"]
    return plan.assign(method=settings.map(labels), gamma=settings.map(gammas))


def fbeta_study(
    *,
    methods: Sequence[str | Method],
    n_particles: Sequence[int],
    n_features: Sequence[int],
    n_relevant: Sequence[int],
    beta: Sequence[float],
    n_seeds: int,
    first_seed: int = 0,
    max_iter: int = 300,
    patience: int = 35,
    max_share: float = 1.0,
    output: str | Path | None = None,
    shard: Shard = (0, 1),
    n_jobs: int | None = None,
    devices: Devices = None,
    verbose: int = 0,
) -> pd.DataFrame:
    """Run swarms on a synthetic fitness, for every combination of these lists.

    Some features are drawn as relevant, and a mask's score is its Fbeta against them.
    A row depends on its own settings and seed alone.

    Parameters
    ----------
    methods : list of names or methods
        Such as ``["ga", "adaptive", Hyb(gamma=0.1)]``.
    n_particles, n_features, n_relevant : list of int
        The swarm's size, the number of features, and how many of them are relevant.
    beta : list of float
        How much more recall counts than precision.
    n_seeds : int
        Runs of each combination.
    first_seed : int, default=0
        The seeds count up from here.
    max_iter : int, default=300
        The maximum iterations of a run.
    patience : int, default=35
        A run stops after this many iterations in which its best score did not rise.
    max_share : float, default=1.0
        Combinations with more than this fraction of relevant features are left out.
    output : path, optional
        Runs are stored in this directory as they finish, and are not repeated.
    shard : (int, int), default=(0, 1)
        ``(i, n)`` runs the i-th of n shards.
    n_jobs : int, optional
        Cores to use. By default all.
    devices : int or list, optional
        The GPUs over which the runs are divided. By default all.
    verbose : int, default=0
        Whether to show a progress bar.

    Returns
    -------
    DataFrame
        A row per run: its settings, ``fbeta``, ``precision``, ``recall``, ``n_iter``.
    """
    counts = {"n_seeds": n_seeds, "max_iter": max_iter, "patience": patience}
    for name, count in counts.items():
        _check_axis(name, count, 1, int)
    axes = [
        _check_axis("n_particles", n_particles, 2, int),
        _check_axis("n_features", n_features, 1, int),
        _check_axis("n_relevant", n_relevant, 1, int),
        _check_axis("beta", beta, 0, float),
        _check_axis("first_seed", first_seed, 0, int) + np.arange(int(n_seeds)),
    ]
    executor = choose_executor(n_jobs, devices)
    if executor.batched and executor.n_workers > MAX_ACCELERATOR_WORKERS:
        executor = choose_executor(MAX_ACCELERATOR_WORKERS, devices)
    swarms = _make_swarms(methods, max_iter, patience)
    plan = select_shard(_plan_runs(swarms, axes, max_share), shard)
    store = PartStore(output, KEY)
    pending = store.find_pending(plan)

    n_done = len(plan) - len(pending)
    with tqdm(
        total=len(plan), initial=n_done, unit="run", disable=not verbose, smoothing=0
    ) as progress_bar:

        def run_and_store(part: pd.DataFrame) -> None:
            store.add(blocks.run_part(executor, swarms, part))
            progress_bar.update(len(part))

        executor.each(run_and_store, blocks.iter_parts(executor, swarms, pending))
    return store.get_rows(plan).reindex(columns=COLUMNS)
