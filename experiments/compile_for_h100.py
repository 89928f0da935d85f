"""Compile every family's executables for an H100 without one, and check their memory.

    pip install ".[cuda13]"    # 5 GB, so in an environment of its own
    python experiments/compile_for_h100.py

No driver is needed, and nothing is run. It fails if one does not compile, or if XLA
plans more memory for it than we estimate.
"""

import os
import re
import sys
import time
from dataclasses import replace
from unittest import mock

os.environ |= {
    "HYBJAX_VECTORISE": "1",
    "JAX_PLATFORMS": "cpu",
    "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1",
}

import jax
import numpy as np
import pandas as pd
from common import make_papers_model, make_synthetic, save_result
from jax.experimental import topologies
from jax.sharding import Mesh, NamedSharding
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold, ShuffleSplit

from hybjax import ParsimoniousRegressor, ParsimonySearchCV, score_candidates
from hybjax.evaluation.dispatch import make_fitness
from hybjax.evaluation.executors import base, batches, programs
from hybjax.evaluation.executors.settings import enable_float64
from hybjax.evaluation.task import CrossValidationTask

DEVICE_BYTES = 80 * 10**9
H100 = {  # the fields of XLA's GpuDeviceInfoProto
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "clock_rate_ghz": 1.98,
    "core_count": 132,
    "cuda_compute_capability": "{ major: 9 }",
    "device_memory_size": DEVICE_BYTES,
    "fpus_per_core": 128,
    "l2_cache_size": 50 * 2**20,
    "memory_bandwidth": 3350 * 10**9,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "threads_per_warp": 32,
}


class FirstCall(BaseException):
    """Ends a job at its first call that fits models."""


def intercept_calls(job, slow_float64):
    """Return what ``job`` compiles up to its first fit.

    Each is the function, its arguments, and our estimate of its working memory.
    """
    get_executable, bytes_each, calls = programs.get_executable, [], {}
    count_fitting_items = base.Executor._count_fitting_items

    def record_call(function, *arguments):
        if isinstance(function, batches.ShardedVmap):
            estimate = base.count_items(arguments[1]) * bytes_each[-1]
            signature = programs._make_signature(function, arguments)
            calls[signature] = function, arguments, estimate

    def intercept(function, *arguments):
        if not isinstance(function, batches.ShardedVmap):
            return get_executable(function, *arguments)
        record_call(function, *arguments)
        raise FirstCall

    def record_estimate(executor, n_bytes):
        bytes_each.append(n_bytes)
        return count_fitting_items(executor, n_bytes)

    with (
        mock.patch.multiple(programs, get_executable=intercept, prepare=record_call),
        mock.patch.object(base.Executor, "_count_fitting_items", record_estimate),
        mock.patch.object(batches.BatchExecutor, "platform", "gpu"),
        mock.patch.object(base, "get_free_bytes", return_value=DEVICE_BYTES),
        mock.patch.object(base, "has_slow_float64", return_value=slow_float64),
    ):
        try:
            job()
        except FirstCall:
            return list(calls.values())
    raise RuntimeError("The job fitted no model in JAX.")


def compile_for_devices(devices, function, arguments):
    function = replace(function, devices=devices)
    mesh = Mesh(devices, ("items",))

    def describe_array(array):
        sharding = NamedSharding(mesh, array.sharding.spec)
        return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=sharding)

    with enable_float64():
        arguments = jax.tree.map(describe_array, arguments)
        lowered = programs.lower_function(function, *arguments)
        return lowered.compile(programs.GPU_OPTIONS)


def make_batch_job(rows, columns, n_classes, estimator=None, cv=5):
    X, y, has_classes = make_synthetic(rows, columns, n_classes)
    estimator, masks = (
        estimator or make_papers_model(has_classes)[0],
        np.ones((15, columns)),
    )
    return lambda: score_candidates(estimator, X, y, masks, [{}] * 15, cv=cv)


def make_swarm_job(rows, columns, n_classes):
    X, y, has_classes = make_synthetic(rows, columns, n_classes)
    return lambda: ParsimonySearchCV(make_papers_model(has_classes)[0]).fit(X, y)


def make_kernel_job(rows, columns):
    X, y, _ = make_synthetic(rows, columns)
    return lambda: ParsimoniousRegressor(families=("kernel",), n_jobs=2).fit(X, y)


def make_ranking_job(rows, columns, n_classes):
    X, y, has_classes = make_synthetic(rows, columns, n_classes)
    estimator, scoring = (
        make_papers_model(has_classes) if has_classes else (Ridge(), "r2")
    )
    task = CrossValidationTask(
        estimator, X, y, list(KFold(3).split(X)), scoring, np.arange(columns)
    )
    candidates = np.ones((3, columns), bool), [{}] * 3, np.arange(3)
    return lambda: list(make_fitness(task, [{}], "jax", 1).iter_importance(*candidates))


ONE_SPLIT = ShuffleSplit(1, test_size=0.2, random_state=0)
# (name, table, job, GPUs, whether to take the solvers for slow float64)
CASES = [
    ("ridge", "20000 x 200", make_batch_job(20_000, 200, 0, Ridge()), 1, False),
    ("ridge", "200 x 4000", make_batch_job(200, 4000, 0, Ridge()), 1, False),
    ("logistic", "2000 x 280", make_batch_job(2000, 280, 2), 1, False),
    ("logistic, 8 classes", "5000 x 100", make_batch_job(5000, 100, 8), 1, False),
    ("logistic, float32", "2000 x 280", make_batch_job(2000, 280, 2), 1, True),
    (
        "rbf, one split",
        "2000 x 124",
        make_batch_job(2000, 124, 0, cv=ONE_SPLIT),
        1,
        False,
    ),
    ("rbf, all folds", "2000 x 124", make_batch_job(2000, 124, 0), 1, False),
    ("rbf, float32", "2000 x 124", make_batch_job(2000, 124, 0), 1, True),
    ("learned kernel", "10000 x 500", make_kernel_job(10_000, 500), 1, False),
    ("ridge importances", "10000 x 500", make_ranking_job(10_000, 500, 0), 1, False),
    ("logistic importances", "2000 x 280", make_ranking_job(2000, 280, 2), 1, False),
    ("HYB with rbf", "2000 x 124", make_swarm_job(2000, 124, 0), 1, False),
    ("HYB with logistic", "2000 x 280", make_swarm_job(2000, 280, 2), 1, False),
    ("HYB with logistic", "2000 x 280", make_swarm_job(2000, 280, 2), 4, False),
]


def measure_case(name, table, job, device_count, slow_float64):
    """Yield a row for each executable that ``job`` compiles."""
    fields = " ".join(f"{field}: {value}" for field, value in H100.items())
    topology = topologies.get_topology_desc(
        platform="cuda",
        topology=f"1x1x{device_count}",
        target_config=f"gpu_device_info {{ {fields} }} platform_name: 'CUDA' "
        "runtime_version { major: 13 minor: 0 } dnn_version_info { major: 9 }",
    )
    for function, arguments, estimate in intercept_calls(job, slow_float64):
        start_time = time.process_time()
        executable = compile_for_devices(tuple(topology.devices), function, arguments)
        seconds, inner = time.process_time() - start_time, function.function
        kernels = re.findall(r" (fusion|custom-call)\(", executable.as_text())
        row = {
            "job": name,
            "table": table,
            "function": getattr(inner, "__name__", None) or type(inner.solver).__name__,
            "batch_size": base.count_items(arguments[1]),
            "devices": device_count,
            "compile_cpu_s": round(seconds, 1),
            "kernels": len(kernels),
            "xla_mib": executable.memory_analysis().temp_size_in_bytes >> 20,
            "estimate_mib": (estimate // device_count + batches.WORKSPACE_BYTES) >> 20,
        }
        print(*row.values(), sep="\t", flush=True)
        yield row


if __name__ == "__main__":
    results = pd.DataFrame(row for case in CASES for row in measure_case(*case))
    save_result(results, "h100_programs")
    underestimated = results[results["xla_mib"] > results["estimate_mib"]]
    sys.exit(
        f"These estimates are too low:\n{underestimated}" if len(underestimated) else 0
    )
