"""Methods compared on repeated splits of data sets, as in the papers' tables."""

from hybjax.estimators.registry import SEARCHES
from hybjax.studies.comparison.runs import DataSet, Protocol, compare_methods
from hybjax.studies.comparison.tables import (
    compute_p_values,
    summarise_runs,
    summarise_thresholds,
)
from hybjax.studies.comparison.three_step import ThreeStepSearchCV

__all__ = [
    "DataSet",
    "Protocol",
    "compare_methods",
    "compute_p_values",
    "summarise_runs",
    "summarise_thresholds",
]

SEARCHES["three_step"] = ThreeStepSearchCV
