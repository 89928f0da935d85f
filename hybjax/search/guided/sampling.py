"""The rows and the splits that a guided search needs in order to choose well."""

from dataclasses import replace

import numpy as np
import pandas as pd

from hybjax.data.splits import Split
from hybjax.families.presets import PRESETS, Preset
from hybjax.problem import Problem

FEW_ROWS = 300  # with fewer, our folds are repeated and no swarm is trusted
REPEATS = 3
MAX_ROWS = 100_000  # that the built-in families are searched on
MIN_HELD_OUT = 200  # rows, for which the folds of a shorter table are repeated
# A rare class carries its information in its own rows. This many give its loss to 8%.
ENOUGH_HELD_OUT_PER_CLASS = 150
MIN_SAMPLE_PER_CLASS = 1000  # holds out that many in one fold of five
MIN_FOLDS = 2  # so that a choice can be checked on a fold that did not make it


def make_all_splits(problem: Problem) -> list[Split]:
    """Return the splits of ``problem``, with built-in folds repeated if it is short."""
    is_short = len(problem.rows.y) < FEW_ROWS and problem.splitter.is_builtin
    return problem.folds(REPEATS) if is_short else problem.splits


def sample_rows(problem: Problem) -> Problem:
    """Return ``problem`` on about ``MAX_ROWS`` rows, if it has more.

    A rare class is oversampled, and weights restore its fraction.
    """
    if len(problem.rows.y) <= MAX_ROWS:
        return problem
    rows = problem.splitter.sample(MAX_ROWS)
    if (labels := problem.target.get_strata(problem.rows.y)) is None:
        return problem.sample(rows)
    keys = np.random.default_rng(problem.seed).random(len(labels))
    keys[rows] = -1
    is_taken = pd.Series(keys).groupby(labels).rank("first") <= MIN_SAMPLE_PER_CLASS
    extended = np.union1d(rows, np.flatnonzero(is_taken))
    sample = problem.sample(extended)
    if len(extended) == len(rows):
        return sample
    factors = (np.bincount(labels) / np.bincount(labels[extended]))[labels[extended]]
    weight = factors / factors.mean()
    if sample.rows.weight is not None:
        weight *= sample.rows.weight
    return replace(sample, rows=sample.rows._replace(weight=weight))


def make_enough_splits(
    problem: Problem, preset: Preset = PRESETS["default"]
) -> list[Split]:
    """Return the user's splits, or as many of our folds as hold out enough rows."""
    if not problem.splitter.is_builtin:
        return problem.splits
    y = problem.rows.y
    splits = problem.folds(np.clip(round(MIN_HELD_OUT / len(y)), 1, REPEATS))
    fraction = preset.held_out_rows / len(y)
    if (labels := problem.target.get_strata(y)) is not None:
        rarest_count = np.bincount(labels).min()
        fraction = max(fraction, ENOUGH_HELD_OUT_PER_CLASS / rarest_count)
    held_out = np.cumsum([len(test) for _, test in splits]) / len(y)
    return splits[: max(1 + int(np.searchsorted(held_out, fraction)), MIN_FOLDS)]
