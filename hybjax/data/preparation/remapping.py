"""Remapping of per-column settings through pipelines and meta-estimators."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import OneToOneFeatureMixin, clone
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline

from hybjax.data.columns import take_columns, take_rows
from hybjax.data.preparation.layout import Layout, convert_names_to_text
from hybjax.data.preparation.members import iter_descendants, iter_members
from hybjax.data.preparation.settings import (
    get_column_settings,
    remap_model_settings,
    remap_setting,
)


class ColumnSample(NamedTuple):
    """The training data of a model: the ``rows`` of ``X`` and ``y``."""

    X: Any
    y: np.ndarray
    rows: np.ndarray | slice


def has_settings(estimator: Any) -> bool:
    """Return True if ``estimator`` or a nested one has per-column settings."""
    return hasattr(estimator, "get_params") and any(
        not all(callable(columns) for _, _, columns in part.transformers)
        if isinstance(part, ColumnTransformer)
        else get_column_settings(part)
        for part in iter_descendants(estimator)
    )


def _remap_transformers(
    transformer: ColumnTransformer, layout: Layout, sample: ColumnSample
) -> None:
    parts = []
    for name, step, reference in transformer.transformers:
        if not callable(reference):
            indices = layout.resolve_indices(f"The transformer {name!r}", reference)
            received = layout.find_received(indices)
            is_single = np.isscalar(reference) and len(received) == 1
            reference = received[0] if is_single else received
            if received and has_settings(step):
                inner = layout.take(np.array(received))
                inner = replace(
                    inner,
                    names=layout.names[indices],
                    sources=pd.Index(indices).get_indexer(inner.sources),
                    table=take_columns(layout.table, indices),
                )
                X = take_columns(sample.X, np.array(received))
                remap_settings(step, inner, sample._replace(X=X))
        parts.append((name, step, reference))
    transformer.transformers = parts


def _get_output_names(step: Any, names: np.ndarray) -> pd.Index:
    known = getattr(step, "feature_names_in_", convert_names_to_text(names))
    return pd.Index(step.get_feature_names_out(known))


def _propagate_layout(
    full_step: Any, subset_step: Any, layout: Layout, sample: ColumnSample
) -> tuple[Layout, ColumnSample]:
    """Return the layout after a step, by fitting it on the table and the subset."""
    table = full_step.fit_transform(layout.table, sample.y)
    subset_step.fit(take_rows(sample.X, sample.rows), sample.y[sample.rows])
    X = subset_step.transform(sample.X)
    try:
        names = _get_output_names(full_step, layout.names)
        sources = names.get_indexer(
            _get_output_names(subset_step, layout.names[layout.sources])
        )
    # Without output names, only one-to-one steps can be remapped.
    except AttributeError:
        names, sources = pd.Index(layout.names), layout.sources
    is_complete = table.shape[1] == len(names) and X.shape[1] == len(sources)
    if not is_complete or (sources < 0).any():
        raise ValueError(
            f"A setting refers to the columns that {type(full_step).__name__} "
            "outputs, which cannot be matched between subsets. Give that step a "
            "get_feature_names_out, or move the setting before it."
        )
    return Layout.of(table, names.to_numpy(object)).take(sources), sample._replace(X=X)


def _remap_pipeline(pipeline: Pipeline, layout: Layout, sample: ColumnSample) -> None:
    steps = [step for _, step in pipeline.steps if hasattr(step, "get_params")]
    while steps and not has_settings(steps[-1]):
        steps.pop()
    is_one_to_one = all(isinstance(step, OneToOneFeatureMixin) for step in steps[:-1])
    for step in steps:
        full_step = clone(step)
        remap_settings(step, layout, sample)
        if not is_one_to_one and step is not steps[-1]:
            layout, sample = _propagate_layout(full_step, clone(step), layout, sample)


def remap_settings(estimator: Any, layout: Layout, sample: ColumnSample) -> None:
    """Remap, in place, the per-column settings of ``estimator`` to ``layout``.

    Nested estimators are included. Intermediate steps are fitted on ``sample``.
    """
    if isinstance(estimator, Pipeline):
        _remap_pipeline(estimator, layout, sample)
    elif isinstance(estimator, ColumnTransformer):
        _remap_transformers(estimator, layout, sample)
    else:
        remap_model_settings(estimator, layout)
        for member in iter_members(estimator):
            remap_settings(member, layout, sample)


def check_settings(estimator: Any, names: np.ndarray) -> None:
    """Raise ``ValueError`` if a setting of ``estimator`` does not match ``names``."""
    if isinstance(estimator, Pipeline | ColumnTransformer):
        return  # their steps' settings may refer to an earlier step's outputs
    for name, value in get_column_settings(estimator).items():
        remap_setting(name, value, Layout.of(None, names))
    for member in iter_members(estimator):
        check_settings(member, names)
