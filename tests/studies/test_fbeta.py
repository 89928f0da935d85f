import shutil
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import fbeta_score

from hybjax import Hyb, Swarm, ask, fbeta_study, init, tell
from hybjax.evaluation.executors import programs
from hybjax.evaluation.executors.batches import BatchExecutor
from hybjax.evaluation.executors.workers import WorkerPool
from hybjax.studies.fbeta import analysis, batch_loop, blocks
from hybjax.studies.fbeta.score import compute_fbeta
from hybjax.swarm import METHODS

STORED = Path(__file__).parent / "stored" / "fbeta"  # written by hybjax 0.1.0
GRID = {
    "methods": ["ga", Hyb(gamma=0.1), "hyb"],
    "n_particles": [15],
    "n_features": [50],
    "n_relevant": [5, 25, 60],
    "beta": [0.5, 1.34],
    "n_seeds": 12,
}
SMALL = GRID | {"methods": ["hyb"], "beta": [1.34], "n_seeds": 2}
CPU_SLOT_COUNT = blocks.CPU_CAPACITY.max_slots
SHORT_RUNS = {"max_iter": 25, "patience": 4}  # which end at different iterations


@pytest.fixture(autouse=True)
def use_few_slots(monkeypatch):
    """Idle slots cost as much as active ones, and fewer slots are refilled more."""
    capacity = blocks.CPU_CAPACITY._replace(max_slots=16)
    monkeypatch.setattr(blocks, "CPU_CAPACITY", capacity)


def compute_fitness(masks, relevant, beta):
    return compute_fbeta(
        (masks & relevant).sum(-1), masks.sum(-1), relevant.sum(), beta
    )


def test_the_fitness_is_scikit_learns_fbeta():
    masks = np.random.default_rng(0).random((5, 30)) < 0.4
    expected = [fbeta_score(masks[0], mask, beta=1.34) for mask in masks]
    assert compute_fitness(masks, masks[0], 1.34) == pytest.approx(expected)


@pytest.mark.slow
def test_a_row_depends_on_its_own_settings_and_seed_alone():
    runs = fbeta_study(**GRID, **SHORT_RUNS)
    assert " ".join(runs) == (
        "method gamma n_particles n_features n_relevant beta seed "
        "fbeta precision recall n_iter"
    )
    assert len(runs) == 3 * 2 * 2 * 12
    assert runs["n_iter"].nunique() > 5
    last_run = {"n_relevant": [25], "n_seeds": 1, "first_seed": 11}
    alone = fbeta_study(**SMALL | last_run, **SHORT_RUNS)
    assert alone.iloc[0].equals(runs.iloc[-1])


def test_a_row_is_the_public_swarm_run_by_itself():
    # Short, before rounding can make two executables diverge.
    row = fbeta_study(**GRID, max_iter=12).iloc[-1]
    swarm, key = (
        Swarm(Hyb(), 50, max_iter=12, tolerance=1e-9),
        batch_loop.make_run_key(25, 11),
    )
    relevant = np.asarray(
        jax.jit(batch_loop.draw_relevant, static_argnums=1)(key, 50, 25)
    )
    state, step = programs.call(init, swarm, key), partial(programs.call, tell)
    while not state.done:
        masks = np.asarray(ask(swarm, state).masks)
        state = step(swarm, state, compute_fitness(masks, relevant, 1.34))
    assert row["fbeta"] == pytest.approx(float(state.best_merit.score))
    assert row["n_iter"] == state.iteration


def test_runs_share_no_random_stream():
    def get_run_seed(n_relevant, seed):
        return init(Swarm(Hyb(), 3), batch_loop.make_run_key(n_relevant, seed)).seed

    points = np.mgrid[1:60, :10].reshape(2, -1)
    words = np.asarray(jax.jit(jax.vmap(get_run_seed))(*points))
    assert len(np.unique(words)) == words.size


@pytest.mark.usefixtures("optimized_compilation")
def test_it_reaches_the_fbeta_of_the_authors_package():
    points = {"n_features": [150], "n_relevant": [5, 45, 85, 125], "n_seeds": 40}
    means = fbeta_study(**SMALL | points).groupby("n_relevant")["fbeta"].mean()
    expected = [0.91, 0.92, 0.86, 0.92]  # means of four seeds
    assert means.tolist() == pytest.approx(expected, abs=0.06)


@pytest.mark.usefixtures("optimized_compilation")
@pytest.mark.slow
def test_the_adaptive_method_finds_the_relevant_features_and_stops_sooner():
    runs = fbeta_study(**SMALL | {"methods": ["hyb", "adaptive"], "n_seeds": 3})
    means = runs.groupby("method")[["fbeta", "n_iter"]].mean()
    assert means.loc["adaptive", "fbeta"] == pytest.approx(1)
    assert means.loc["adaptive", "n_iter"] < means.loc["hyb", "n_iter"]


def test_an_interrupted_study_finishes_the_rest(tmp_path, monkeypatch):
    expected = fbeta_study(**GRID, **SHORT_RUNS)
    fbeta_study(**GRID | {"n_seeds": 5}, **SHORT_RUNS, output=tmp_path)
    (tmp_path / "parts" / ".part-half-written.parquet.tmp").write_text("PAR1")
    counts, run_part = [], blocks.run_part

    def count_runs(executor, swarms, part):
        counts.append(len(part))
        return run_part(executor, swarms, part)

    monkeypatch.setattr(blocks, "run_part", count_runs)
    assert fbeta_study(**GRID, **SHORT_RUNS, output=tmp_path).equals(expected)
    assert sum(counts) == 12 * 7


def test_released_parts_open_whole_and_are_named_when_used(tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    stored = pd.read_parquet(STORED / "parts")
    with pytest.warns(UserWarning, match="4 of the 6 runs .* other random streams"):
        runs = fbeta_study(**SMALL | {"n_seeds": 3}, output=tmp_path)
    earlier = runs[runs["seed"] < 2].reset_index(drop=True)
    pd.testing.assert_frame_equal(earlier, stored[runs.columns], check_dtype=False)
    fresh = fbeta_study(**SMALL | {"n_seeds": 3})
    assert runs[runs["seed"] == 2].equals(fresh[fresh["seed"] == 2])


def test_a_corrupt_part_is_named(tmp_path):
    (tmp_path / "part-1.parquet").write_text("PAR1")
    with pytest.raises(ValueError, match=r"part-1\.parquet cannot be read"):
        fbeta_study(**SMALL, output=tmp_path)


@pytest.mark.slow
def test_runs_sharded_over_devices_equal_those_of_one(tmp_path, run_script):
    grid = SMALL | SHORT_RUNS | {"n_seeds": 50}  # not a multiple of three devices
    path = tmp_path / "runs.parquet"
    run_script(f"""
import jax
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 3)
import hybjax
from hybjax.evaluation.executors import programs
call, used = programs.call, set()

def spy(*arguments):
    results = call(*arguments)
    used.update(results.devices())
    return results

programs.call = spy
hybjax.fbeta_study(**{grid}, devices=3).to_parquet({str(path)!r})
assert len(used) == 3
""")
    pd.testing.assert_frame_equal(pd.read_parquet(path), fbeta_study(**grid))


@pytest.mark.parametrize("method", ["hyb", "adaptive"])
def test_the_loop_lowers_for_a_gpu(method, monkeypatch):
    class LoweringExecutor(BatchExecutor):
        def run(self, function, shared, batch, bytes_each):
            vectorised = jax.jit(jax.vmap(function, (None, 0)))
            with jax.enable_x64():
                vectorised.trace(shared, batch).lower(lowering_platforms=("cuda",))
            assert function.n_slots > CPU_SLOT_COUNT
            raise StopIteration

    choose_block_size = blocks.choose_block_size
    executor = LoweringExecutor(jax.devices()[:1], WorkerPool(1))
    monkeypatch.setattr(
        blocks, "choose_block_size", lambda swarm, _: choose_block_size(swarm, "gpu")
    )
    swarms = {"key": Swarm(METHODS[method](), n_features=1)}
    grid_point = {
        "n_particles": 15,
        "n_features": 50,
        "n_relevant": 5,
        "beta": 1,
        "seed": 0,
    }
    with pytest.raises(StopIteration):
        blocks.run_part(
            executor, swarms, pd.DataFrame([grid_point | {"settings": "key"}])
        )


@pytest.mark.parametrize(
    "change",
    [
        {"methods": []},
        {"n_relevant": [60]},
        {"beta": [-1]},
        {"n_particles": [2.5]},
        {"n_seeds": 0},
        {"shard": (2, 2)},
        {"devices": 99},
    ],
    ids=str,
)
def test_a_bad_grid_is_named(change):
    with pytest.raises(ValueError, match=next(iter(change))):
        fbeta_study(**GRID | change)


def test_the_equations_recover_known_coefficients():
    low, high = [0, 5, 50, 5, 0.92], [1, 40, 350, 300, 1.64]
    values = np.random.default_rng(0).uniform(low, high, (20_000, 5))
    points = pd.DataFrame(values, columns=analysis.INPUTS)
    equation_5 = [-0.0462, -0.0027, 0.0012, -0.0011, -0.0108]
    equation_6 = [28.391, -0.8883, 0.2963, -0.38, 36.517]
    runs = points.assign(
        fbeta=0.88 - points @ equation_5, n_iter=72.71 + points @ equation_6
    )
    fitted = analysis.fit_equations(runs).iloc[:, 1:-1].to_numpy()
    assert fitted == pytest.approx(
        np.array([[*equation_5, -0.88], [*equation_6, 72.71]]), rel=0.01
    )
