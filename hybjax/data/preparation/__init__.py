"""What an estimator receives: its table, per-column settings and fit arguments."""

from hybjax.data.preparation.estimators import choose_preparation, should_preprocess
from hybjax.data.preparation.table import (
    Preparation,
    PreparedTable,
    make_native_preparation,
    make_numeric_preparation,
)

__all__ = [
    "Preparation",
    "PreparedTable",
    "choose_preparation",
    "make_native_preparation",
    "make_numeric_preparation",
    "should_preprocess",
]
