"""Column labels of any type. scikit-learn tracks only string labels."""

from operator import methodcaller
from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer


def make_index(names: np.ndarray) -> pd.Index:
    """Return an index of the object array ``names``, with an inferred dtype."""
    return pd.Index(names.tolist())


def check_order(X: Any, names: np.ndarray) -> None:
    """Raise if the non-string labels of ``X`` differ from ``names``, seen in fit."""
    if not isinstance(X, pd.DataFrame) or X.shape[1] != len(names):
        return
    is_unlabelled = X.columns.equals(pd.RangeIndex(len(names)))
    if is_unlabelled or any(isinstance(name, str) for name in names):
        return
    for actual, expected in zip(X.columns, names, strict=True):
        if actual != expected:
            raise ValueError(
                f"X has the column {actual!r} where fit had {expected!r}. The columns "
                "must be those of fit, in the same order."
            )


def prepend_label_step(model: Pipeline, names: np.ndarray) -> Pipeline:
    """Return ``model``, after a step that stringifies ``names`` of mixed types."""
    types = set(map(type, names))
    if str not in types or len(types) == 1:
        return model
    as_text = FunctionTransformer(methodcaller("rename", columns=str))
    return Pipeline([("label", as_text), *model.steps])
