"""The choice of back end, and ``score_candidates``."""

import itertools
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.exceptions import FitFailedWarning
from sklearn.model_selection import check_cv

from hybjax.data import inputs
from hybjax.evaluation.executors import Devices, Executor, choose_executor
from hybjax.evaluation.fallback.backend import SklearnFitness
from hybjax.evaluation.fitness import Fitness
from hybjax.evaluation.jax_fitness import JaxFitness
from hybjax.evaluation.task import CrossValidationTask
from hybjax.metrics import find_metric
from hybjax.models import Family, FamilyReader, Unsupported
from hybjax.space import Params, Space, check_names
from hybjax.targets import read_target

BACKENDS = ("auto", "jax", "sklearn")
MAX_VARIANTS = 256  # values of an untraced setting, each with its own executable


def _iter_representatives(space: Space, traced: Sequence[str]) -> Iterator[Params]:
    """Yield enough settings of ``space`` to decide whether JAX solves all of them."""
    value_indices = []
    for dimension in space.dimensions:
        if dimension.name not in traced and len(dimension.values) > MAX_VARIANTS:
            raise Unsupported(f"{dimension.name} is searched over a distribution")
        is_range = dimension.numeric and dimension.name in traced
        value_indices.append((0, -1) if is_range else range(len(dimension.values)))
    return map(space.decode_params, itertools.product(*value_indices))


def _is_finite(X: Any) -> bool:
    try:
        return bool(np.isfinite(np.asarray(X, dtype=float)).all())
    except (TypeError, ValueError):
        return False


def _list_families(
    task: CrossValidationTask, settings: Space | Sequence[Params]
) -> list[Family]:
    """Return the families for ``settings``, or raise ``Unsupported``."""
    reader = FamilyReader(task.estimator)
    candidates = (
        _iter_representatives(settings, reader.traced)
        if isinstance(settings, Space)
        else settings
    )
    families = list(dict.fromkeys(reader(params)[0] for params in candidates))
    if find_metric(task.scoring, task.classes) is None:
        raise Unsupported(f"scoring={task.scoring!r} has no JAX version")
    if task.complexity is not None:
        raise Unsupported("a complexity function needs fitted scikit-learn models")
    if task.fit_params:
        raise Unsupported("fit parameters are for the estimator's own fit")
    if sparse.issparse(task.X):
        raise Unsupported("X is sparse, and would have to be made dense")
    if not _is_finite(task.X):
        raise Unsupported("X holds text, or missing or infinite values")
    return families


def make_fitness(
    task: CrossValidationTask,
    settings: Space | Sequence[Params],
    backend: str,
    n_jobs: int | None,
    executor: Executor | None = None,
    *,
    may_run_eagerly: bool = False,
) -> Fitness:
    """Return the JAX back end if it supports all ``settings``, or else sklearn's.

    ``settings`` is a search space, or the parameters of each candidate. ``backend`` is
    one of ``BACKENDS``. ``executor`` defaults to one of ``n_jobs`` workers.
    """
    if backend not in BACKENDS:
        raise ValueError(f"backend must be one of {BACKENDS}, not {backend!r}.")
    if backend == "sklearn":
        return SklearnFitness(task, n_jobs, "backend='sklearn' was asked for")
    try:
        families = _list_families(task, settings)
    except Unsupported as reason:
        if backend == "jax":
            raise ValueError(
                f"backend='jax' cannot be used: {reason}. Use backend='auto'."
            ) from None
        return SklearnFitness(task, n_jobs, str(reason))
    metric = find_metric(task.scoring, task.classes)
    assert metric is not None
    executor = executor or choose_executor(n_jobs)
    return JaxFitness(task, metric, families, executor, may_run_eagerly)


def report_failures(n_failed: int, n_total: int, error: str | None) -> None:
    """Warn if some of ``n_total`` candidates failed, and raise if all did.

    ``n_failed`` counts the failures, and ``error`` is the first cause, if one is known.
    """
    cause = error or "the score was not finite"
    if n_failed == n_total:
        raise ValueError(f"All {n_total} candidates failed. The first cause: {cause}")
    if n_failed:
        message = (
            f"{n_failed} of {n_total} candidates failed and rank last. "
            f"The first cause: {cause}"
        )
        warnings.warn(message, FitFailedWarning, stacklevel=3)


def score_candidates(
    estimator: Any,
    X: Any,
    y: Any,
    masks: Any,
    params: Sequence[Params],
    *,
    cv: Any = 5,
    scoring: Any = None,
    backend: str = "auto",
    groups: Any = None,
    sample_weight: Any = None,
    n_jobs: int | None = None,
    devices: Devices = None,
) -> np.ndarray:
    """Cross-validate many feature subsets and settings at once.

    Nothing is preprocessed or shuffled.

    Parameters
    ----------
    estimator : estimator
    X : array or DataFrame of shape (rows, features)
    y : array of shape (rows,) or (rows, targets)
    masks : boolean array of shape (candidates, features)
    params : list of dict
        Each candidate's settings.
    cv : int, splitter or iterable of splits, default=5
    scoring : str or callable, optional
        By default the RMSE or the log loss, negated.
    backend : {"auto", "jax", "sklearn"}, default="auto"
    groups : array of shape (rows,), optional
    sample_weight : array of shape (rows,), optional
        Weights both the fits and the scores.
    n_jobs : int, optional
        The number of workers. By default the JAX back end uses every core.
    devices : int or list of int, optional
        How many of JAX's devices to use, or which. By default, all GPUs.

    Returns
    -------
    array of shape (candidates, splits)
        Row i is ``cross_val_score`` of candidate i, with NaN where a fit failed.
    """
    X, masks = inputs.convert_to_table(X), np.asarray(masks)
    n_rows, n_columns = X.shape
    if (
        masks.shape != (len(params), n_columns)
        or not np.isin(masks, (0, 1)).all()
        or isinstance(params, dict)
    ):
        raise ValueError(
            f"masks must be booleans of shape ({len(params)}, {n_columns}), a row for "
            "each dict in the list params and a column for each of X's, not "
            f"{masks.dtype} of shape {masks.shape}."
        )
    if (empty := ~masks.any(1)).any():
        raise ValueError(f"masks selects no feature in {inputs.name_rows(empty)}.")
    check_names(estimator, {name for candidate in params for name in candidate})
    weight = inputs.check_weight(sample_weight, n_rows)
    target_type, target = read_target(estimator, y, n_rows, weight)
    original_y = target if np.any(pd.isna(y)) else np.reshape(y, target.shape)
    stratify = target_type.get_strata(target) is not None
    splitter = check_cv(cv, original_y, classifier=stratify)
    splits = inputs.check_splits(splitter.split(X, original_y, groups), n_rows, weight)
    if not len(masks):
        return np.empty((0, len(splits)))
    scoring = inputs.resolve_scoring(estimator, scoring)
    task = CrossValidationTask(
        estimator, X, target, splits, scoring, np.arange(n_columns), weight
    )
    executor, masks = choose_executor(n_jobs, devices), masks.astype(bool)
    fitness = make_fitness(task, params, backend, n_jobs, executor)
    fitness.expect(masks, all_folds=True, n_batches=1)
    scores = fitness.evaluate(masks, params).by_fold
    if fitness.error:
        report_failures(int(np.isnan(scores).any(1).sum()), len(scores), fitness.error)
    return scores
