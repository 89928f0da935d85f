"""Validation of user input: tables, targets, weights, groups, splits and scorers."""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
import pandas as pd
from jaxtyping import Int
from scipy import sparse
from sklearn.metrics import check_scoring
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d

from hybjax.data.names import format_truncated_list
from hybjax.metrics import METRICS, SURVIVAL_METRICS
from hybjax.metrics.outputs import get_output_class

Split = tuple[Int[np.ndarray, " train"], Int[np.ndarray, " test"]]

# Up to this many distinct integers could be counts, ratings or class codes.
FEW_VALUES = 20


def convert_to_table(X: Any) -> Any:
    """Return ``X`` as a pandas frame, a CSR matrix or a 2-D NumPy array."""
    if hasattr(X, "to_pandas") and hasattr(X, "columns"):
        X = X.to_pandas()
    if not isinstance(X, pd.DataFrame) or not X.size:
        accept = "csr" if sparse.issparse(X) else False
        return check_array(
            X, accept_sparse=accept, dtype=None, ensure_all_finite=False, input_name="X"
        )
    # scikit-learn rejects labels of which only some are strings.
    types = {type(label) for label in X.columns}
    X = X.rename(columns=str) if str in types and len(types) > 1 else X
    if X.columns.has_duplicates:
        duplicate = X.columns[X.columns.duplicated()][0]
        raise ValueError(f"X has several columns named {duplicate!r}. Rename them.")
    return X


def get_column_names(X: Any) -> np.ndarray:
    """Return the labels of a frame ``X``, or else scikit-learn's x0, x1, ..."""
    default = (f"x{index}" for index in range(np.shape(X)[1]))
    return np.fromiter(getattr(X, "columns", default), object)


def name_rows(is_invalid: Any) -> str:
    """Format the indices at which the mask ``is_invalid`` is True, for a message."""
    return f"rows {format_truncated_list(np.flatnonzero(is_invalid).tolist())}"


def check_length(name: str, values: np.ndarray, row_count: int) -> np.ndarray:
    """Return ``values`` if it has shape (row_count,), or raise for ``name``."""
    if values.shape != (row_count,):
        raise ValueError(
            f"{name} has shape {values.shape}, but X has {row_count} rows: "
            "inconsistent numbers of samples."
        )
    return values


def check_alignment(X: Any, **arguments: Any) -> None:
    """Reject pandas ``arguments`` that have the index labels of ``X`` in another order.

    Rows are paired by row index, not by label, which is then unlikely to be intended.
    """
    if not isinstance(X, pd.DataFrame):
        return
    for name, values in arguments.items():
        if not isinstance(values, pd.Series | pd.DataFrame):
            continue
        index = values.index
        if len(index) != len(X) or index.equals(X.index):
            continue
        if index.isin(X.index).all() and X.index.isin(index).all():
            raise ValueError(
                f"X and {name} have the same index labels in different orders, and "
                f"rows are paired by position. Pass {name}.loc[X.index] to pair them "
                f"by label, or {name}.to_numpy() to pair them by position."
            )


def check_weight(weight: Any, row_count: int) -> np.ndarray | None:
    """Return ``weight`` as non-negative floats of shape (row_count,), or None."""
    if weight is None:
        return None
    weight = check_length("sample_weight", np.asarray(weight, dtype=float), row_count)
    is_invalid = ~np.isfinite(weight) | (weight < 0)
    if is_invalid.any():
        raise ValueError(
            "sample_weight is negative, missing or infinite in "
            f"{name_rows(is_invalid)}."
        )
    if not weight.any():
        raise ValueError("sample_weight is zero in every row.")
    return weight


def check_groups(
    groups: Any, row_count: int, weight: np.ndarray | None
) -> np.ndarray | None:
    """Return ``groups`` with shape (row_count,). Only zero-weight rows may lack one."""
    if groups is None:
        return None
    groups = check_length("groups", np.asarray(groups), row_count)
    missing = pd.isna(groups) & (weight is None or weight > 0)
    if missing.any():
        raise ValueError(f"groups is missing in {name_rows(missing)}.")
    return groups


def infer_target_type(y: Any) -> Literal["classes", "values", "ambiguous"]:
    """Classify ``y``. Text, booleans and binary values are classes.

    A few distinct integers are ambiguous.
    """
    column = pd.Series(y).dropna().infer_objects()
    n_distinct = column.nunique()
    if column.dtype.kind not in "iuf" or n_distinct == 2:
        return "classes"
    is_few = 2 < n_distinct <= min(FEW_VALUES, len(column) / 2)
    return "ambiguous" if is_few and (column % 1 == 0).all() else "values"


def require_target(y: Any) -> None:
    """Raise scikit-learn's ``ValueError`` if ``y`` is None."""
    if y is None:
        raise ValueError(
            "The search requires y to be passed, but the target y is None."
        )


def name_column(values: Any, argument: str) -> str:
    """Format ``argument`` for a message, with the name of a pandas ``values``."""
    labels = getattr(values, "columns", [getattr(values, "name", None)])
    is_named = len(labels) == 1 and labels[0] is not None
    return f"{argument} (column {labels[0]!r})" if is_named else argument


def convert_to_numbers(values: Any, subject: str) -> np.ndarray:
    """Return ``values`` as floats, with NaN where missing. Errors name ``subject``."""
    array = np.asarray(values)
    try:
        if array.dtype.kind in "Mmc":
            raise TypeError(f"its dtype is {array.dtype}")
        if array.dtype.kind == "O":
            array = np.where(pd.isna(array), np.nan, array)
        return array.astype(float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{subject} is not numeric: {error}.") from None


def reject_rows(is_invalid: np.ndarray, weight: np.ndarray | None, text: str) -> None:
    """Raise ``text``, formatted with ``{rows}``, if a weighted row is invalid.

    ``is_invalid`` is a mask whose first axis is the rows. ``weight`` has shape (rows,).
    """
    is_invalid = is_invalid.reshape(len(is_invalid), -1).any(1)
    is_invalid &= weight is None or weight > 0
    if is_invalid.any():
        raise ValueError(text.replace("{rows}", name_rows(is_invalid)))


def _reject_missing_target(is_missing: np.ndarray) -> None:
    reject_rows(
        is_missing, None, "The target y is missing (NaN) or infinite in {rows}."
    )


def _replace_unweighted(y: np.ndarray, weight: np.ndarray | None) -> np.ndarray:
    """Return ``y`` with a weighted row's value in the rows of zero ``weight``."""
    if weight is not None:
        y = y[np.where(weight > 0, np.arange(len(y)), weight.argmax())]
    _reject_missing_target(pd.isna(y))
    return y


def check_values(
    y: Any, row_count: int, weight: np.ndarray | None, owner: str
) -> np.ndarray:
    """Return ``y`` as finite floats, of shape (row_count,) or (row_count, targets).

    Rows of zero ``weight`` are replaced, not checked. ``owner`` is named in an error.
    """
    y = np.asarray(y)
    if y.ndim == 2 and y.shape[1] > 1:
        check_length("Each column of y", y[:, 0], row_count)
    else:
        y = check_length("y", column_or_1d(y, warn=True), row_count)
    y = _replace_unweighted(y, weight)
    y = convert_to_numbers(y, f"{owner} is a regressor, but y")
    _reject_missing_target(~np.isfinite(y))
    return y


def check_labels(y: Any, row_count: int, weight: np.ndarray | None) -> np.ndarray:
    """Return ``y`` as labels of two or more classes, of shape (row_count,).

    Rows of zero ``weight`` are replaced, not checked.
    """
    y = check_length("y", column_or_1d(np.asarray(y), warn=True), row_count)
    y = _replace_unweighted(y, weight)
    if y.dtype.kind == "f":
        _reject_missing_target(~np.isfinite(y))
    check_classification_targets(y)
    if (y == y[0]).all():
        raise ValueError(
            f"y has only one class, {y[:1].tolist()[0]!r}: there is nothing to "
            "tell apart."
        )
    return y


def check_split(
    split: Any, rows: np.ndarray, split_index: int, has_weight: np.ndarray | None = None
) -> Split:
    """Convert a ``split`` of ``rows`` (indices or masks) to table row indices.

    Rows outside the mask ``has_weight`` are dropped. An empty side raises.
    """
    train, test = (rows[np.asarray(part)] if len(part) else rows[:0] for part in split)
    if has_weight is not None:
        train, test = train[has_weight[train]], test[has_weight[test]]
    if not len(train) or not len(test):
        raise ValueError(
            f"Split {split_index} of cv has no training rows or no test rows of "
            "positive weight, once no group lies on both sides."
        )
    return train, test


def check_splits(
    splits: Iterable, row_count: int, weight: np.ndarray | None = None
) -> list[Split]:
    """Return ``splits`` as arrays of row indices, without rows of zero ``weight``."""
    rows, has_weight = np.arange(row_count), None if weight is None else weight > 0
    checked = [
        check_split(split, rows, split_index, has_weight)
        for split_index, split in enumerate(splits)
    ]
    if not checked:
        raise ValueError(
            "cv gave no splits. A generator can be used once only: pass a list or a "
            "splitter."
        )
    return checked


def resolve_scoring(estimator: Any, scoring: Any) -> Any:
    """Return the validated ``scoring``, or the default for ``estimator``.

    That is RMSE, log loss or, without probabilities, balanced accuracy.
    """
    has_probabilities = hasattr(estimator, "predict_proba")
    if scoring is None:
        return get_output_class(estimator).get_default_scoring(estimator)
    if not isinstance(scoring, str) and not callable(scoring):
        raise ValueError(
            f"scoring must be one scorer's name or a callable, not {scoring!r}."
        )
    if scoring in SURVIVAL_METRICS and not hasattr(estimator, "make_target"):
        raise ValueError(
            f"scoring={scoring!r} is for survival times. Use "
            "hybjax.ParsimoniousSurvivalAnalysis."
        )
    if not isinstance(scoring, str) or scoring not in METRICS:
        check_scoring(estimator, scoring)
    if scoring in ("neg_log_loss", "neg_brier_score") and not has_probabilities:
        raise ValueError(
            f"scoring={scoring!r} needs predict_proba, which this "
            f"{type(estimator).__name__} lacks."
        )
    return scoring
