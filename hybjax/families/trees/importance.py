"""The trees' importances, by the loss on rows that are held out from training rows.

Split gains credit any column with many values, since they are measured on the rows
that chose the splits. A held-out loss does not.
"""

from functools import reduce

import numpy as np
from jaxtyping import Float

from hybjax.data.splits import Split
from hybjax.families.trees import space
from hybjax.families.trees.boosting import BoostingData
from hybjax.families.trees.table import BoostingTable
from hybjax.problem import Problem
from hybjax.space import Params

HOLD_OUT_COUNT = 3  # successive sizes hold out different thirds
MAX_ROWS = 9000  # of one ranking: more change the order of near ties only
MAX_UNUSED_ROWS = 12_000  # for refits. Of fewer, each half is held out in turn
MIN_UNITS = 150  # rows or groups: a third of fewer is noisier than split gains
MIN_PERMUTED_ROWS = 500  # fewer are permuted several times, to average out that noise


def _take_rows(data: BoostingData, rows: np.ndarray) -> BoostingData:
    return BoostingData(*(values[rows] for values in data))  # type: ignore[index]


def make_unused_row_splits(problem: Problem) -> list[Split]:
    """Return splits of the rows that no fold tests, if many. All folds may use them."""
    rows = reduce(np.intersect1d, [train for train, _ in problem.splits])
    if len(rows) < space.FEW_ROWS:
        return []
    splitter = problem.splitter.within(rows)
    halves = splitter.within(splitter.sample(MAX_UNUSED_ROWS)).hold_out(1 / 2)
    is_enough = len(rows) >= MAX_UNUSED_ROWS or splitter.is_forward
    return [halves] if is_enough else [halves, (halves[1], halves[0])]


def can_hold_out(problem: Problem) -> bool:
    """Return True if every split's training rows can spare a hold-out."""
    groups = problem.rows.groups
    counts = [
        len(np.unique(train if groups is None else groups[train]))
        for train, _ in problem.splits
    ]
    return min(counts) >= MIN_UNITS and not problem.columns.is_sparse


def compute_permutation_importance(
    problem: Problem,
    table: BoostingTable,
    split_index: int,
    mask: np.ndarray,
    settings: Params,
    step_index: int,
) -> Float[np.ndarray, " groups"]:
    """Return the increase in held-out loss when each group of ``mask`` is permuted.

    The model has ``settings``, whose ``n_estimators`` it is trained for. It sees only
    the training rows of split ``split_index``. ``step_index`` selects the hold-out.
    """
    outer, train = (
        table.take(split_index, mask, settings),
        problem.splits[split_index][0],
    )
    splitter = problem.splitter.within(train)
    splitter = splitter.within(splitter.sample(MAX_ROWS))
    split = splitter.hold_out(1 / HOLD_OUT_COUNT, step_index, step_index + 1)
    order = np.argsort(train)
    fitted, held = (
        _take_rows(outer.train, order[np.searchsorted(train, rows, sorter=order)])
        for rows in split
    )
    booster = table.train(outer._replace(train=fitted, test=held), settings)

    rows = np.tile(np.arange(len(held.y)), -(-MIN_PERMUTED_ROWS // len(held.y)))
    permuted = np.random.default_rng(step_index).permutation(rows)
    X, y, groups = (
        held.X[rows],
        problem.rows.y[split[1]][rows],
        table.get_groups(outer.layout),
    )
    weight = _take_rows(held, rows).weight

    def compute_loss(values: np.ndarray) -> float:
        predicted = table.scale.unstandardise(booster.predict(values))
        losses = problem.target.compute_row_losses(y, predicted)
        return float(np.average(losses.sum(1), weights=weight))

    increases, loss = np.zeros(len(mask)), compute_loss(X)
    is_used = booster.get_split_gains(settings["n_estimators"]) > 0
    for group in np.unique(groups[is_used]):
        values = np.where(groups == group, held.X[permuted], X)
        increases[group] = compute_loss(values) - loss
    return increases
