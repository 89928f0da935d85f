"""The built-in settings of the trees, by the names of LightGBM's estimators."""

import math
from typing import Any

import numpy as np

from hybjax.space import Params

TARGET_ENCODING, CALENDAR = "target_encoding", "calendar"  # settings of our own

SEARCH_RATE = 0.2  # a high learning rate, at which subsets rank as at a low one
# For a size that will not win: half the rounds, and 3% more loss.
LOW_FIDELITY_RATE = 0.4
FINAL_SLOWDOWN = 3  # the final model learns this many times more slowly
# The best rate times rounds grows about as this power of the rows.
LEARNING_EXPONENT = 0.4
# Past that, more learning comes from the rate, and costs no time.
MAX_ROUNDS_FACTOR = 1.1
MAX_ROUNDS = 1000  # at the search's rate
MIN_LEAVES, MAX_LEAVES = 4, 63
LEAF_STEP = 2.5  # between the numbers of leaves that are tried
# Between the usual third for forests and half for boosting, and enough to compare.
NODE_FRACTION, MIN_NODE_COLUMNS = 0.4, 2
MAX_UNSAMPLED_COLUMNS = 24  # of one tree, up to which histograms are a minor cost
UNSAMPLED: Params = {"colsample_bytree": 1.0}
ROW_FRACTION = 0.8  # of a bagged member's trees
MAX_RANKING_ROUNDS = 60  # later trees no longer change the order of the columns
# The factor by which ``preset="best"`` strengthens each of these.
REGULARIZERS = {"num_leaves": 0.5, "min_child_samples": 3, "reg_lambda": 10}
MIN_VARIATION = 0.25  # of a target's mean, under which its logarithm is nearly linear
MAX_MEAN_ERROR = 0.03  # of Tweedie's predictions, which fall short on a heavy tail
MAX_OFFSET = 1e3  # of a target, in its deviations: float32 then keeps four digits
# Beyond which its squares meet LightGBM's epsilons, or overflow.
DEVIATION_RANGE = 1e-4, 1e12
FEW_ROWS = 5000  # under which coarse bins lose nothing


def make_default_settings(row_count: int, dispersion: float) -> Params:
    """Return settings for ``row_count`` training rows of this ``dispersion``.

    Leaves hold 20 rows, as LightGBM's do, unless the table is too short for that. Their
    number grows as the root of the rows: 8 at 800, and 57 at 40,000.
    """
    leaf_rows = min(max(row_count // 80, 3), 20)
    leaves = min(max(round(math.sqrt(row_count) / 3.5), MIN_LEAVES), MAX_LEAVES)
    return {
        "num_leaves": leaves,
        "min_child_samples": leaf_rows,
        "min_child_weight": 1e-3 * dispersion,
        "reg_lambda": 2 * dispersion,
        "max_bin": 63 if row_count < FEW_ROWS else 255,
        # LightGBM's defaults never split the categories of a small table.
        "min_data_per_group": min(max(row_count // 40, leaf_rows), 100),
        "max_cat_threshold": 8,  # in one split: more overfit, and mislead the ranking
        "cat_smooth": min(leaf_rows, 10),
        "learning_rate": SEARCH_RATE,
        "n_estimators": MAX_ROUNDS,
    }


def make_column_sampling(column_count: int) -> Params:
    """Return the sampling of trees that compare subsets of ``column_count`` columns.

    Sampling favours a subset with duplicates, so it serves only to save time.
    """
    return {"colsample_bytree": min(max(MAX_UNSAMPLED_COLUMNS / column_count, 0.5), 1)}


def make_ranking_settings(searched: Params, rounds: int) -> Params:
    """Return a quicker version of ``searched``, whose loss was least at ``rounds``."""
    rate = searched["learning_rate"]
    quick_rate = max(rate, LOW_FIDELITY_RATE)
    rounds = min(math.ceil(rounds * rate / quick_rate), MAX_RANKING_ROUNDS)
    return searched | {
        "learning_rate": quick_rate,
        "n_estimators": rounds,
        "max_bin": 63,
    }


def list_member_changes(column_count: int, *, has_encoded: bool) -> list[Params]:
    """Return the changes that make other members of an ensemble from tuned trees.

    The first samples the ``column_count`` columns at each node, and the second draws
    its thresholds at random. If any column ``has_encoded`` categories, a third splits
    on the categories themselves, in samples of the rows.
    """
    fraction = min(max(NODE_FRACTION, MIN_NODE_COLUMNS / column_count), 1)
    by_node = UNSAMPLED | {"feature_fraction_bynode": fraction}
    native = {TARGET_ENCODING: False, "subsample": ROW_FRACTION, "subsample_freq": 1}
    changes = [by_node, UNSAMPLED | {"extra_trees": True}]
    return [*changes, by_node | native] if has_encoded else changes


def select_lightgbm_settings(settings: Params) -> Params:
    """Return ``settings`` without those that describe the preparation."""
    return {k: v for k, v in settings.items() if k not in (TARGET_ENCODING, CALENDAR)}


def loses_precision(y: np.ndarray) -> bool:
    """Return True if ``y`` must be standardised, since LightGBM stores float32."""
    deviation = y.std()
    return (
        abs(y.mean()) > MAX_OFFSET * deviation
        or not DEVIATION_RANGE[0] < deviation < DEVIATION_RANGE[1]
    )


def list_leaf_alternatives(defaults: Params) -> list[Params]:
    """Return settings with fewer and with more leaves than ``defaults``."""
    if "num_leaves" not in defaults:  # the user has set it
        return []
    leaves = defaults["num_leaves"]
    counts = max(round(leaves / LEAF_STEP), 2), round(leaves * LEAF_STEP)
    return [{"num_leaves": count} for count in counts]


def list_scaled(settings: Params, name: str) -> list[Params]:
    """Return the regulariser ``name`` of ``settings``, made stronger and weaker."""
    value, factor = settings[name], REGULARIZERS[name]
    values = value * factor, value / factor
    return [{name: max(round(v), 2) if isinstance(value, int) else v} for v in values]


def supports_log_link(y: np.ndarray) -> bool:
    """Return False if LightGBM's log link rejects ``y``: negative, or all zero."""
    return bool(y.min() >= 0 and y.any())


def list_log_link_settings(y: np.ndarray, defaults: Params) -> list[Params]:
    """Return Tweedie settings if ``y`` may be multiplicative, as prices are."""
    if not supports_log_link(y) or y.std() < MIN_VARIATION * y.mean():
        return []
    # The penalties are in units of a row's curvature, which is now the mean's root.
    penalties = defaults.keys() & {"reg_lambda", "min_child_weight"}
    scaled = {name: defaults[name] * math.sqrt(y.mean()) for name in penalties}
    return [scaled | {"objective": "tweedie", "metric": "l2"}]


def preserves_mean(y: np.ndarray, predicted: np.ndarray, weight: Any) -> bool:
    """Return True if ``predicted`` has nearly the weighted mean of ``y``.

    Squared error always gives that. Tweedie's objective can lose half of the mean.
    """
    expected, actual = (np.average(v, weights=weight) for v in (y, predicted))
    return bool(abs(actual - expected) <= MAX_MEAN_ERROR * expected)


def get_user_settings(estimator: Any) -> Params:
    """Return the non-default parameters of ``estimator``, which are not tuned."""
    defaults = type(estimator)().get_params()
    return {
        name: value
        for name, value in estimator.get_params().items()
        if name not in defaults or repr(value) != repr(defaults[name])
    }


def make_final_settings(
    searched: Params, rounds: int, fixed: Params, row_ratio: float, search_rate: float
) -> Params:
    """Return the final model's settings, for ``row_ratio`` times a fold's rows.

    ``searched`` reached its least loss at ``rounds``. ``fixed`` is the user's settings.
    The final model learns ``FINAL_SLOWDOWN`` times more slowly than ``search_rate``.
    """
    if "learning_rate" in fixed or "n_estimators" in fixed:
        return searched | {"n_estimators": rounds}
    rounds = round(rounds * searched["learning_rate"] / search_rate)
    learning_factor = row_ratio**LEARNING_EXPONENT
    rounds_factor = min(learning_factor, MAX_ROUNDS_FACTOR)
    return searched | {
        "learning_rate": search_rate
        * min(learning_factor / rounds_factor / FINAL_SLOWDOWN, 1),
        "n_estimators": round(rounds * FINAL_SLOWDOWN * rounds_factor),
    }


def make_quick_settings(final: Params, search_rate: float) -> Params:
    """Return ``final`` at ``search_rate``, with equal rate times rounds."""
    if final.get("learning_rate", search_rate) >= search_rate:
        return final
    rounds = final["n_estimators"] * final["learning_rate"] / search_rate
    return final | {"learning_rate": search_rate, "n_estimators": math.ceil(rounds)}
