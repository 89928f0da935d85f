"""The warnings about the table that ``fit`` issues before it searches."""

import warnings

import numpy as np

from hybjax.data.names import format_truncated_list
from hybjax.data.outliers import warn_of_outliers
from hybjax.problem import Problem

MIN_CLASS_ROWS = 5  # one in each of the default folds


def _warn_of_identifiers(problem: Problem) -> None:
    columns, is_excluded = problem.columns, problem.features.group_index < 0
    causes = {
        "most rows have a value of their own": columns.is_text_identifier,
        "they number the rows. If the rows are in time order, split them in that "
        "order, or else name the columns in force_features": columns.is_row_counter,
    }
    for cause, is_identifier in causes.items():
        if names := list(map(repr, columns.names[is_identifier & is_excluded])):
            listed = format_truncated_list(names)
            message = f"Identifiers {listed} are left out, because {cause}."
            warnings.warn(message, stacklevel=4)


def _warn_of_small_classes(problem: Problem) -> None:
    """Name the classes that scikit-learn's splitters warn of without a name."""
    warnings.filterwarnings("ignore", "The least populated class in y", UserWarning)
    labels, counts = np.unique(problem.rows.y, return_counts=True)
    small = [
        f"{label!r} has {count} row{'s' * (count > 1)}"
        for label, count in zip(labels.tolist(), counts.tolist(), strict=True)
        if count < MIN_CLASS_ROWS
    ]
    if small:
        listed = format_truncated_list(small, "; ")
        warnings.warn(
            f"Classes with too few rows to validate: {listed}. They "
            "stay in the fit. Check these labels, or merge them into other classes.",
            stacklevel=4,
        )


def warn_of_table(problem: Problem) -> None:
    """Warn of identifiers, outliers, small classes, and duplicate or unused rows."""
    rows = problem.rows
    _warn_of_identifiers(problem)
    if rows.target.has_labels:
        _warn_of_small_classes(problem)
    values = rows.target.get_magnitudes(rows.y)
    warn_of_outliers(
        rows.X,
        problem.columns.names,
        problem.columns.ranges.outlier_rows,
        values,
        rows.kept,
    )
    problem.splitter.warn_of_duplicates()
    problem.splitter.warn_of_unused_rows()
