"""A task's table and splits as the padded arrays that solvers read."""

from typing import Any

import numpy as np

from hybjax.evaluation.fallback.fitting import TargetScale
from hybjax.evaluation.task import CrossValidationTask, round_up
from hybjax.models import Family
from hybjax.models.arrays import DeviceData, FoldArrays

MAX_PADDING = 1.07  # padded test rows over rows: a factorisation's cost is cubic
N_CENTRE_ROWS = 64  # a sample's median is enough, since any inlier will do


def pad_count(count: int, min_step: int = 16) -> int:
    """Return ``count`` padded, so that similar shapes share executables.

    The padding is less than ``min_step`` or a sixteenth of ``count``, whichever is
    more.
    """
    return round_up(count, max(min_step, 1 << count.bit_length() >> 5))


def pad_column_count(n_columns: int) -> int:
    """Return the padded ``n_columns``, which is one less than a multiple of 8."""
    return pad_count(n_columns + 1, 8) - 1  # the intercept makes it a multiple of 8


def pad_train_count(task: CrossValidationTask) -> int:
    """Return the padded row count of the largest training set of ``task``."""
    max_count = max(len(train) for train, _ in task.splits)
    return pad_count(min(max_count, len(task.y)))


def is_complementary(task: CrossValidationTask) -> bool:
    """Return True if every split trains on exactly the rows outside its test set."""
    has_weight = task.row_weight > 0
    return all(
        np.array_equal(
            np.bincount(np.concatenate(split), minlength=len(has_weight)), has_weight
        )
        for split in task.splits
    )


def _get_padded_test_size(task: CrossValidationTask) -> int:
    return pad_count(task.test_rows[0].shape[1], 8)


def is_partitioned(task: CrossValidationTask) -> bool:
    """Return True if the test sets hold each row once, and need little padding."""
    tested = np.concatenate([test for _, test in task.splits])
    is_tested_once = np.bincount(tested, minlength=len(task.y)) == (task.row_weight > 0)
    padded_size = len(task.splits) * _get_padded_test_size(task)
    return bool(is_tested_once.all()) and padded_size <= MAX_PADDING * pad_count(
        len(task.y)
    )


def _pad_with_zeros(values: np.ndarray, length: int, axis: int = 0) -> np.ndarray:
    widths = [(0, 0)] * values.ndim
    widths[axis] = (0, length - values.shape[axis])
    return np.pad(values, widths)


def _make_fold_arrays(
    task: CrossValidationTask, family: Family, n_rows: int
) -> FoldArrays:
    n_folds = len(task.splits)
    weights = np.zeros((n_folds, n_rows))
    offsets = np.zeros((n_folds, *task.target.shape[1:]))
    scales = np.ones_like(offsets)
    for fold_index, (train, _) in enumerate(task.splits):
        weight, target = task.row_weight[train], task.target[train]
        weight = task.target_type.weight_classes(target, weight, family.class_factors)
        if task.standardise:
            offsets[fold_index], scales[fold_index] = TargetScale.from_values(target)
        # A bootstrap repeats rows.
        weights[fold_index] = np.bincount(train, weight, n_rows)
    order = np.argsort(weights == 0, kind="stable") if family.sorts_rows else None
    n_test = _get_padded_test_size(task)
    test, test_weight = (
        _pad_with_zeros(values, n_test, axis=1) for values in task.test_rows
    )
    arrays: Any = weights, order, offsets, scales, test, test_weight
    return FoldArrays(np.arange(n_folds), *arrays)  # type: ignore[arg-type]


def make_device_data(task: CrossValidationTask, family: Family) -> DeviceData:
    """Return the padded NumPy arrays of ``task``, centred if ``family`` allows it."""
    X, has_weight = np.asarray(task.X), task.row_weight > 0
    n_rows = pad_count(len(X))
    centre = np.zeros(X.shape[1])
    if family.ignores_shifts:
        # With a mean, one outlier would cost all the other values their precision.
        rows = np.flatnonzero(has_weight)
        sample = X[rows[:: max(len(rows) // N_CENTRE_ROWS, 1)]].astype(float)
        centre = np.sort(sample, axis=0)[len(sample) // 2]
    columns = np.zeros((pad_column_count(X.shape[1]) + 2, n_rows))
    unpadded = columns[: X.shape[1], : len(X)]
    np.subtract(X.T, centre[:, None], out=unpadded, where=has_weight, casting="unsafe")
    columns[-2] = 1
    arrays: Any = (
        columns,
        _pad_with_zeros(task.target, n_rows),
        _pad_with_zeros(task.row_weight, n_rows),
    )
    return DeviceData(*arrays, _make_fold_arrays(task, family, n_rows))  # type: ignore[call-arg]
