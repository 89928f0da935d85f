"""Two cross-fitted tests of each group of columns, and their false discovery rate.

Columns are selected and a model is fitted on each split's training rows. On its test
rows, a group is then tested against the hypothesis that it is independent of the
target, given all other columns:

1. The group's residual on the other columns has no covariance with the residual of the
   model without the group. This finds monotonic effects, even of dropped columns.
2. The model gains nothing from the group's true values over values that are resampled
   given the other columns. This finds whatever the model has learnt.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.stats import false_discovery_control
from sklearn.utils import gen_batches

from hybjax.data.columns import take_rows
from hybjax.data.splits import Split
from hybjax.evaluation.executors import one_blas_thread
from hybjax.explain.effects import MAX_VALUES, substitute_values
from hybjax.families import ModelFamily
from hybjax.problem import Problem
from hybjax.problem.model import use_default_config
from hybjax.search.confirmation import statistics
from hybjax.search.confirmation.conditional import ROWS_PER_FEATURE, ConditionalModel
from hybjax.search.confirmation.encoding import (
    EncodedTable,
    encode_table,
    group_columns,
    standardise,
)
from hybjax.search.confirmation.selection import (
    SHORT_SPLIT_COUNT,
    SPLIT_COUNT,
    SplitModel,
    fit_split_model,
    make_splits,
)
from hybjax.search.guided.sampling import FEW_ROWS, sample_rows
from hybjax.search.runtime.context import SearchContext
from hybjax.targets.base import normalise_weight
from hybjax.warning_filters import suppress_warnings

MIN_UNITS = 12  # independent ones: a selection's folds then train on five
# Rows times columns that are encoded, in about 1 GB, and the fewest rows to sample.
MAX_TABLE_VALUES, MIN_SAMPLE = 2 * 10**7, 200
MAX_REGRESSED_VALUES = 5 * 10**8  # table values times dropped groups: a few seconds
# Rows that are predicted with resampled values, unless one copy of each needs more.
# With m copies the statistic has m / (m + 1) of the information.
MAX_PREDICTED_ROWS, MAX_COPIES = 30_000, 7
BLOCK_ROWS = 8192  # of one prediction, which bounds a kernel's matrix
STEP = 0.01  # of a finite difference. Under 1 / MAX_COPIES it keeps probabilities valid
# Folds train on each other's test rows, so a chance pattern in two folds is counted in
# both. That doubles the variance of a gain, but not in time order.
CROSS_FITTING_FACTOR = 2
# The first test's part of the significance level. The second is conservative already,
# since only a column that a split has selected can fail it.
COVARIANCE_LEVEL = 0.8


class Confirmation(NamedTuple):
    """The tests' results by input column. The columns of a group share theirs."""

    p_value: Float[np.ndarray, " columns"]
    q_value: Float[np.ndarray, " columns"]
    group: Int[np.ndarray, " columns"]


def _assign_units(
    problem: Problem, rows: np.ndarray, residual: np.ndarray
) -> np.ndarray:
    """Return for each of ``rows`` an index that dependent rows share.

    ``residual`` is the target's, of shape (rows, outputs).
    """
    splitter = problem.splitter
    if splitter.group_indices is not None:
        return splitter.group_indices[rows]
    if splitter.timeline is not None:
        order = np.lexsort([rows, splitter.timeline.time[rows]])
        block_count = statistics.count_series_blocks(residual[order])
        return order.argsort() * block_count // len(rows)
    duplicates = splitter.duplicate_indices
    return rows if duplicates is None else duplicates[rows]


def _take_sample(problem: Problem) -> Problem:
    """Return ``problem`` on the rows to test, or raise why it cannot be tested."""
    row_count, column_count = problem.rows.X.shape
    groups = problem.splitter.group_indices
    unit_count = row_count if groups is None else len(np.unique(groups))
    if unit_count < MIN_UNITS:
        raise ValueError(
            f"confirm_features needs at least {MIN_UNITS} independent "
            f"{'rows' if groups is None else 'groups'}, and X has {unit_count}."
        )
    max_rows = MAX_TABLE_VALUES // column_count
    if max_rows < min(MIN_SAMPLE, row_count):
        raise ValueError(
            f"confirm_features takes up to {MAX_TABLE_VALUES // MIN_SAMPLE:,} columns, "
            f"and X has {column_count:,}. Filter them without using y."
        )
    problem = sample_rows(problem)
    if len(problem.rows.y) > max_rows:
        return problem.sample(problem.splitter.sample(max_rows))
    return problem


@dataclass(frozen=True)
class HeldOutTests:
    """The tests of any group, on the test rows of ``models``, in the models' order."""

    problem: Problem
    models: Sequence[SplitModel]

    @cached_property
    def rows(self) -> np.ndarray:
        return np.concatenate([model.test for model in self.models])

    @cached_property
    def table(self) -> EncodedTable:
        problem = self.problem
        X = take_rows(problem.rows.X, self.rows)
        return encode_table(X, problem.columns, problem.features.group_index >= 0)

    @cached_property
    def group(self) -> Int[np.ndarray, " columns"]:
        return group_columns(self.table, self.problem.features.group_index)

    @cached_property
    def row_weight(self) -> np.ndarray:
        """The weight of each row of the problem."""
        return normalise_weight(self.problem.rows.weight, len(self.problem.rows.y))

    @cached_property
    def weight(self) -> np.ndarray:
        """The weight of each of ``rows``."""
        return self.row_weight[self.rows]

    @cached_property
    def units(self) -> np.ndarray:
        units = _assign_units(self.problem, self.rows, np.concatenate(self.residuals))
        return np.unique(units, return_inverse=True)[1]

    @cached_property
    def conditional(self) -> ConditionalModel:
        return ConditionalModel(self.table, self.units)

    @cached_property
    def selected(self) -> np.ndarray:
        """The groups that any model uses."""
        return np.unique(self.group[np.any([m.support for m in self.models], axis=0)])

    @cached_property
    def predictions(self) -> list[np.ndarray]:
        return [self._predict(model, model.test, {}) for model in self.models]

    @cached_property
    def residuals(self) -> list[np.ndarray]:
        return list(map(self._compute_residual, self.models, self.predictions))

    def _predict(
        self, model: SplitModel, rows: np.ndarray, donors: dict[int, np.ndarray]
    ) -> np.ndarray:
        """Predict ``rows``, with each column of ``donors`` taken from those rows."""
        X, target, parts = self.problem.rows.X, self.problem.target, []
        size = int(np.clip(MAX_VALUES // X.shape[1], 1, BLOCK_ROWS))
        for block in gen_batches(len(rows), size):
            sources = {index: values[block] for index, values in donors.items()}
            table = substitute_values(X, rows[block], sources)
            parts.append(target.predict_rows(model.model, table))
        return np.concatenate(parts)

    def _compute_residual(self, model: SplitModel, predicted: np.ndarray) -> np.ndarray:
        """Return the target less its linear fit on ``predicted``, as (rows, outputs).

        That fit corrects an overconfident model, and a risk whose scale is not y's.
        """
        problem, count = self.problem, len(model.test)
        outputs = problem.target.encode_outputs(problem.rows.y[model.test])
        outputs = outputs.reshape(count, -1)
        weight = self.row_weight[model.test]
        outputs, fitted = (
            values - np.average(values, 0, weight)
            for values in (outputs, predicted.reshape(count, -1))
        )
        weighted = fitted * weight[:, None]
        products, norms = (weighted * outputs).sum(0), (weighted * fitted).sum(0)
        return outputs - fitted * products.clip(0) / np.where(norms > 0, norms, np.inf)

    def _compute_gains(self, model: SplitModel, copies: np.ndarray) -> np.ndarray:
        """Return the rate at which a row's loss falls from the mean towards each copy.

        ``copies`` has predictions of shape (copies, rows, ...), and the result has
        shape (rows, copies). Unlike a difference of losses, its mean does not depend on
        the spread of the resampled values.
        """
        y, mean = self.problem.rows.y[model.test], copies.mean(0)

        def compute_losses(steps: np.ndarray) -> np.ndarray:
            losses = self.problem.target.compute_row_losses
            return np.column_stack([losses(y, mean + step).sum(1) for step in steps])

        steps = STEP * (copies - mean)
        return compute_losses(-steps) - compute_losses(steps)

    def list_tested_groups(self) -> np.ndarray:
        """Return the selected groups, and as many others as there is time to test.

        Those that correlate most with the residuals come first. Leaving a group out
        only raises its p-value, to 1.
        """
        weighted = np.concatenate(self.residuals) * self.weight[:, None]
        weighted = standardise(weighted)
        strength = np.square(self.table.values.T @ weighted).sum(1)
        by_group = np.bincount(self.group[self.table.source], strength)
        groups = np.intersect1d(self.group[self.table.source], self.selected)
        others = np.setdiff1d(self.group[self.table.source], groups)
        others = others[np.argsort(-by_group[others], kind="stable")]
        count = MAX_REGRESSED_VALUES // max(self.table.values.size, 1)
        return np.append(groups, others[:count])

    def _resample_group(
        self, group: int, donors: np.ndarray
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """Return the models' residuals without ``group``, and its gains by row."""
        columns = np.flatnonzero(self.group == group)
        residuals, gains = self.residuals.copy(), []
        ends = np.cumsum([len(model.test) for model in self.models])
        by_model = np.split(self.rows[donors], ends[:-1], axis=1)
        for index, model in enumerate(self.models):
            if not model.support[columns].any():
                gains.append(np.zeros((len(model.test), 1 + len(donors))))
                continue
            used, actual = columns[model.support[columns]], self.predictions[index]
            sources = dict.fromkeys(used.tolist(), by_model[index].ravel())
            resampled = self._predict(model, np.tile(model.test, len(donors)), sources)
            resampled = resampled.reshape(len(donors), *actual.shape)
            residuals[index] = self._compute_residual(model, resampled.mean(0))
            gains.append(self._compute_gains(model, np.array([actual, *resampled])))
        return residuals, np.concatenate(gains) * self.weight[:, None]

    def _test_covariance(
        self, residual: np.ndarray, target_residual: np.ndarray, is_own: np.ndarray
    ) -> float:
        """Return the p-value of the covariance of a group's ``residual``."""
        unit_count, factor = self.units.max() + 1, 1.0
        # The group's residual has no covariance with the other features. So fitting
        # them to the target's residual removes only noise, that of the splits' models.
        if ROWS_PER_FEATURE * len(is_own) <= unit_count:
            target_residual = self.conditional.remove_linear_fit(
                target_residual, is_own
            )
            factor = unit_count / (unit_count - np.count_nonzero(~is_own))
        return statistics.compute_covariance_p_value(
            residual - np.average(residual, 0, self.weight),
            target_residual,
            self.weight,
            self.units,
            factor,
        )

    def compute_p_value(self, group: int) -> float:
        """Return the p-value of ``group``, from both tests by Bonferroni's rule."""
        is_own, conditional = self.group[self.table.source] == group, self.conditional
        residual = conditional.compute_residual(
            conditional.get_components(is_own), is_own
        )
        if residual.var(0).max() < statistics.MIN_RESIDUAL_VARIANCE:
            return 1.0
        residuals, gain_p_value = self.residuals, 1.0
        if group in self.selected:
            count = MAX_PREDICTED_ROWS // (len(self.rows) * len(self.selected))
            random = np.random.default_rng([self.problem.seed, group])
            donors = conditional.find_donors(
                is_own, residual, int(np.clip(count, 1, MAX_COPIES)), random
            )
            residuals, gains = self._resample_group(group, donors)
            factor = 1 if self.problem.splitter.is_forward else CROSS_FITTING_FACTOR
            gain_p_value = statistics.compute_gain_p_value(gains, self.units, factor)
        covariance_p_value = self._test_covariance(
            residual, np.concatenate(residuals), is_own
        )
        return min(
            covariance_p_value / COVARIANCE_LEVEL,
            gain_p_value / (1 - COVARIANCE_LEVEL),
            1.0,
        )


def confirm_columns(
    problem: Problem, context: SearchContext, family: ModelFamily
) -> Confirmation:
    """Test each column of ``problem``, with models of ``family``.

    A column outside ``problem.features`` gets the p-value 1, and is no hypothesis.
    """
    problem = _take_sample(problem)
    context.monitor.advice = "confirm_features runs one such search for each split."
    count = SHORT_SPLIT_COUNT if len(problem.rows.y) < FEW_ROWS else SPLIT_COUNT

    def fit_model(split: Split) -> SplitModel:
        with use_default_config(), suppress_warnings():  # both are kept by thread
            return fit_split_model(problem, context, family, split)

    with context.monitor.stop_on_interrupt():  # which stops the other threads too
        models = context.executor.each(fit_model, make_splits(problem.splitter, count))
    tests = HeldOutTests(problem, models)
    group, tested = tests.group, tests.list_tested_groups()
    hypotheses = np.unique(group[problem.features.group_index >= 0])
    p_values, q_values = np.ones((2, group.max() + 1))
    with one_blas_thread():
        p_values[tested] = list(map(tests.compute_p_value, tested.tolist()))
    q_values[hypotheses] = false_discovery_control(p_values[hypotheses])
    return Confirmation(p_values[group], q_values[group], group)
