"""The final LightGBM model, with its target encoding."""

import numpy as np
from sklearn.base import clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from hybjax.families.messages import RefitTask
from hybjax.families.trees import encoding, space
from hybjax.families.trees.boosting import REPRODUCIBLE
from hybjax.families.trees.custom_objective import CustomObjective
from hybjax.problem.model import ModelSpec, fit_pipeline
from hybjax.space import Params
from hybjax.targets import LossTarget
from hybjax.targets.loss import CUSTOM_OBJECTIVE

# Under which threads may wait for each other more than they work.
MIN_THREADED_VALUES = 2e6


def refit_trees(model: ModelSpec, task: RefitTask) -> Pipeline:
    """Fit ``model`` on the rows and the columns of ``task``."""
    rows, support = task.rows, task.support
    is_large = len(rows.y) * support.sum() > MIN_THREADED_VALUES
    settings = (
        REPRODUCIBLE
        | {"n_jobs": task.resources.executor.n_workers if is_large else 1}
        | space.get_user_settings(model.estimator)
        | space.select_lightgbm_settings(task.params)
    )
    if settings.get("objective") != CUSTOM_OBJECTIVE:
        return _fit_with_encoding(model, task, settings, rows.y)
    assert isinstance(rows.target, LossTarget)
    objective = CustomObjective(rows.target, rows.y, rows.weight)
    settings |= objective.make_estimator_settings()
    pipeline = _fit_with_encoding(model, task, settings, np.zeros(len(rows.y)))
    objective.detach(pipeline[-1])
    return pipeline


def _fit_with_encoding(
    model: ModelSpec, task: RefitTask, settings: Params, labels: np.ndarray
) -> Pipeline:
    """Fit ``model`` to ``labels``, after any target encoding of the rows' targets."""
    rows, support = task.rows, task.support
    counts = task.columns.category_counts[support]
    if not (
        task.params.get(space.TARGET_ENCODING) and len(encoding.find_encoded(counts))
    ):
        rows = rows._replace(y=labels)
        return fit_pipeline(model.estimator, model.preparation, support, settings, rows)
    prepared = model.preparation.prepare(rows.X, support)
    code_counts, y = prepared.layout.n_codes, encoding.make_encoder_target(rows)
    encoder, plain = encoding.make_encoding_step(code_counts, y, task.seed)
    estimator = clone(model.estimator).set_params(**settings)
    if model.preparation.scale_target:
        estimator = TransformedTargetRegressor(
            estimator, transformer=StandardScaler(), check_inverse=False
        )
    estimator.fit(
        encoder.fit_transform(prepared.X, y),
        labels,
        sample_weight=rows.weight,
        categorical_feature=np.flatnonzero(code_counts[plain]).tolist(),
    )
    steps = [("prepare", prepared.transformer), ("encode", encoder)]
    return Pipeline([*steps, ("model", estimator)])
