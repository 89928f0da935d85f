"""Settings that refer to columns, rewritten for the columns that a model receives.

Users write them for their whole table, by index or by name. A model receives a subset,
in which a text column may have become several one-hot columns.
"""

import ast
from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn import ensemble

from hybjax.data.preparation.layout import Layout, check_per_column
from hybjax.data.preparation.members import list_defining_packages

HISTOGRAM_BOOSTING = (
    ensemble.HistGradientBoostingClassifier,
    ensemble.HistGradientBoostingRegressor,
)

# As scikit-learn, LightGBM (with its aliases), XGBoost and CatBoost name them.
_MONOTONE = {"monotonic_cst", "monotone_constraints", "monotone_constraint", "mc"}
_PER_COLUMN = _MONOTONE | {
    *("feature_contri", "feature_contrib", "feature_penalty"),
    *("cegb_penalty_feature_coupled", "cegb_penalty_feature_lazy"),
    *("max_bin_by_feature", "feature_weights", "feature_types", "feature_name"),
    *("categories", "min_categories", "length_scale"),
}
_CATEGORICAL = {
    *("categorical_features", "categorical_feature", "categorical_column"),
    *("cat_feature", "cat_column", "cat_features"),
}
_INTERACTIONS = {"interaction_cst", "interaction_constraints"}
SETTINGS = _PER_COLUMN | _CATEGORICAL | _INTERACTIONS | {"metric_params"}


def has_native_categories(model: Any) -> bool:
    """Return True if ``model`` can split on ordinal codes as unordered categories."""
    is_lightgbm = "lightgbm" in list_defining_packages(model)
    return is_lightgbm or isinstance(model, HISTOGRAM_BOOSTING)


def _parse_setting(setting: str, value: Any) -> Any:
    """Parse a ``value`` in the boosting libraries' text syntax into a list."""
    if not isinstance(value, str):
        return value
    if value.startswith("name:"):
        return value.removeprefix("name:").split(",")
    if not any(character.isdigit() for character in value):
        return value  # a word such as "auto"
    parsed = list(ast.literal_eval(f"{value},"))
    depth = 2 if setting in _INTERACTIONS else 1
    innermost = parsed
    for _ in range(depth):
        innermost = innermost[0]
    return parsed if np.isscalar(innermost) else parsed[0]


def _remap_values(setting: str, values: Any, layout: Layout) -> Any:
    if isinstance(values, Mapping):
        by_index = [0 if setting in _MONOTONE else 1] * len(layout.names)
        indices = layout.resolve_indices(setting, list(values))
        for index, value in zip(indices, values.values(), strict=True):
            by_index[index] = value
        values = by_index
    if len(values) == len(layout.sources) != len(layout.names):
        return values  # already written for the candidate's subset
    values = list(check_per_column(setting, values, len(layout.names)))
    remapped = [values[source] for source in layout.sources]
    if setting in _MONOTONE:
        is_text = layout.is_one_hot | (layout.n_codes > 0)
        if (constrained := is_text & (np.array(remapped) != 0)).any():
            name = layout.names[layout.sources[constrained][0]]
            raise ValueError(
                f"{setting} constrains {name!r}, whose categories have no order. "
                "Give that column as numbers."
            )
    return remapped


def _remap_distance(options: Mapping, layout: Layout) -> dict:
    """Remap a distance's weights, variances or inverse covariance to ``layout``."""
    remapped = dict(options)
    for name in options.keys() & {"w", "V", "VI"}:
        values = np.asarray(check_per_column(name, options[name], len(layout.names)))
        if values.ndim == 1:
            remapped[name] = values[layout.sources]
        else:
            block = np.ix_(layout.sources, layout.sources)
            is_inverse = name == "VI"
            kept = np.linalg.inv(values)[block] if is_inverse else values[block]
            remapped[name] = np.linalg.inv(kept) if is_inverse else kept
    return remapped


def remap_setting(setting: str, value: Any, layout: Layout) -> Any:
    """Return ``value`` remapped to ``layout``, if ``setting`` refers to columns."""
    if not _refers_to_columns(setting, value):
        return value
    value = _parse_setting(setting, value)
    if setting == "metric_params":
        return _remap_distance(value, layout)
    if setting in _PER_COLUMN:
        return _remap_values(setting, value, layout)
    if setting in _CATEGORICAL:
        named = layout.find_received(layout.resolve_indices(setting, value))
        return sorted({*named, *np.flatnonzero(layout.n_codes).tolist()})
    groups = [
        layout.find_received(layout.resolve_indices(setting, group)) for group in value
    ]
    return [group for group in groups if group]


def _refers_to_columns(setting: str, value: Any) -> bool:
    if setting not in SETTINGS:
        return False
    value = _parse_setting(setting, value)
    return hasattr(value, "__len__") and not isinstance(value, str) and len(value) > 0


def get_column_settings(model: Any) -> dict[str, Any]:
    """Return the parameters of ``model`` that refer to columns."""
    params = model.get_params(deep=False).items()
    return {name: value for name, value in params if _refers_to_columns(name, value)}


def remap_model_settings(model: Any, layout: Layout) -> None:
    """Remap the settings of ``model`` in place, and declare categorical columns."""
    settings = {
        name: remap_setting(name, value, layout)
        for name, value in get_column_settings(model).items()
    }
    undeclared = not settings.keys() & _CATEGORICAL
    if layout.n_codes.any() and undeclared and has_native_categories(model):
        # LightGBM takes this alias in its constructor, so it works inside wrappers too.
        is_histogram = isinstance(model, HISTOGRAM_BOOSTING)
        name = "categorical_features" if is_histogram else "categorical_column"
        settings[name] = np.flatnonzero(layout.n_codes).tolist()
    if "xgboost" in list_defining_packages(model):  # it reads indices only as a string
        for name in settings.keys() & (_MONOTONE | _INTERACTIONS):
            value = settings[name]
            settings[name] = tuple(value) if name in _MONOTONE else str(value)
    if settings:
        model.set_params(**settings)
