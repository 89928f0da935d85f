"""Summaries of the training columns, and tests of new rows against them.

A summary counts the rows in some *sets* of values: the missing ones, each frequent
category, or those up to each quantile. A column has drifted if the fraction of rows in
one set differs from training by a large and significant amount.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import hypergeom

from hybjax.data.parsing import get_value_type

QUANTILES = np.linspace(0, 1, 11)
MAX_CATEGORIES = 10  # each of the others has under a tenth of the rows
# Of a fraction of rows. A normal column reaches it when it moves by half its standard
# deviation, as it does a population stability index of 0.25, the usual alarm level.
MIN_DIFFERENCE = 0.2
FALSE_ALARM_RATE = 0.01  # for a whole file that is drawn like the training rows

type Summary = dict[str, Any]


class _ValueSet(NamedTuple):
    description: str  # completes "are ..."
    training_count: int
    new_count: int


def _format_value(value: float) -> str:
    return f"{value:,.6g}"


def _summarize_column(column: pd.Series) -> Summary:
    summary: Summary = {"rows": len(column), "missing": int(column.isna().sum())}
    if get_value_type(column) == "text":
        counts = column.dropna().astype(str).value_counts()[:MAX_CATEGORIES]
        return summary | {"categories": counts.index, "counts": counts.to_numpy()}
    values = np.sort(column.dropna().to_numpy(float))
    if not len(values := values[np.isfinite(values)]):
        return summary
    quantiles = np.unique(np.quantile(values, QUANTILES, method="lower"))
    counts = np.searchsorted(values, quantiles, side="right")
    median = np.median(values)
    return summary | {"quantiles": quantiles, "counts": counts, "median": median}


def summarize_columns(X: pd.DataFrame) -> dict[str, Summary]:
    """Return a summary of each column of ``X`` except dates, which always drift."""
    return {
        str(name): _summarize_column(column)
        for name, column in X.items()
        if get_value_type(column) != "date"
    }


def _iter_value_sets(summary: Summary, column: pd.Series) -> Iterator[_ValueSet]:
    yield _ValueSet("missing", summary["missing"], column.isna().sum())
    if "categories" in summary:
        text = column.dropna().astype(str)
        new_counts = text.value_counts().reindex(summary["categories"], fill_value=0)
        for (category, new), old in zip(
            new_counts.items(), summary["counts"], strict=True
        ):
            yield _ValueSet(repr(category), old, new)
        other_count = summary["rows"] - summary["missing"] - sum(summary["counts"])
        description = "rare or new categories"
        yield _ValueSet(description, other_count, len(text) - new_counts.sum())
    elif "quantiles" in summary:
        values, minimum = column.dropna().to_numpy(float), summary["quantiles"][0]
        yield _ValueSet(f"below {_format_value(minimum)}", 0, (values < minimum).sum())
        for bound, old in zip(summary["quantiles"], summary["counts"], strict=True):
            new, text_bound = (values <= bound).sum(), _format_value(bound)
            yield _ValueSet(f"at most {text_bound}", old, new)
            above = summary["counts"][-1] - old, len(values) - new
            yield _ValueSet(f"above {text_bound}", *above)


def _describe_drift(summary: Summary, column: pd.Series, alpha: float) -> str | None:
    """Describe the set that has grown most, of those significant at level ``alpha``."""
    sets = list(_iter_value_sets(summary, column))
    old, new = np.array([value_set[1:] for value_set in sets]).T
    old_rows, new_rows = summary["rows"], len(column)
    growth = new / new_rows - old / old_rows
    large = np.flatnonzero(growth >= MIN_DIFFERENCE)
    # Fisher's exact test, which is valid for any number of rows.
    p_values = hypergeom.sf(
        new[large] - 1, old_rows + new_rows, (old + new)[large], new_rows
    )
    if not len(drifted := large[p_values <= alpha / len(sets)]):
        return None
    index = drifted[growth[drifted].argmax()]
    text = (
        f"{new[index] / new_rows:.0%} of its values are {sets[index].description}, "
        f"against {old[index] / old_rows:.0%} in training."
    )
    if "median" in summary and column.notna().any():
        medians = map(_format_value, (column.median(), summary["median"]))
        text += " Its median is {}, and was {}.".format(*medians)
    return text


def find_drift(summaries: Mapping[str, Summary], X: pd.DataFrame) -> dict[str, str]:
    """Return a description of each column of ``X`` that has left its summary."""
    alpha = FALSE_ALARM_RATE / max(len(summaries), 1)
    descriptions = {
        name: _describe_drift(summary, X[name], alpha)
        for name, summary in summaries.items()
    }
    return {name: text for name, text in descriptions.items() if text}
