"""Bayesian optimisation of fixed subsets' hyperparameters, with trials in batches."""

import threading
from typing import Any

import numpy as np

from hybjax.search.evaluator import Evaluator
from hybjax.search.runtime.front import SearchOutcome, SpaceFront
from hybjax.space import Space, decode_value_indices
from hybjax.warning_filters import suppress_warnings

N_RANDOM = 10  # trials before the sampler's model takes over
MIN_BATCH_SIZE = 6  # at least this many trials are scored together, over all subsets

_VERBOSITY_LOCK = threading.Lock()


def _make_distributions(optuna: Any, space: Space) -> dict[str, Any]:
    """Return a distribution in [0, 1] for each parameter of ``space``."""
    types, distributions = optuna.distributions, {}
    for index, dimension in enumerate(space.dimensions):
        if dimension.numeric:
            distributions[str(index)] = types.FloatDistribution(0, 1)
        else:
            centres = (np.arange(len(dimension.values)) + 0.5) / len(dimension.values)
            distributions[str(index)] = types.CategoricalDistribution(centres.tolist())
    return distributions


def _create_studies(optuna: Any, count: int, seed: int) -> list[Any]:
    """Return ``count`` studies, with Optuna's process-wide logging suppressed."""
    options = {
        "n_startup_trials": N_RANDOM,
        "multivariate": True,
        "constant_liar": True,
    }
    with _VERBOSITY_LOCK, suppress_warnings():
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            samplers = (
                optuna.samplers.TPESampler(seed=seed, **options) for _ in range(count)
            )
            return [optuna.create_study(sampler=sampler) for sampler in samplers]
        finally:
            optuna.logging.set_verbosity(verbosity)


def tune_subsets(
    evaluator: Evaluator,
    masks: np.ndarray,
    front: SpaceFront,
    n_trials: int,
) -> None:
    """Run ``n_trials`` for each of ``masks``, (subsets, groups), into ``front``.

    One trial is scored even if the search has been told to stop.
    """
    import optuna  # a third of a second, which searches that do not tune should not pay

    monitor, seed = evaluator.context.monitor, evaluator.problem.seed
    space, batch_size = evaluator.space, -(-MIN_BATCH_SIZE // len(masks))
    n_trials = n_trials if space.dimensions else 1
    rounds = [
        min(batch_size, n_trials - done) for done in range(0, n_trials, batch_size)
    ]
    distributions, studies = (
        _make_distributions(optuna, space),
        _create_studies(optuna, len(masks), seed),
    )
    with monitor.track_stage("tune", len(rounds)) as record:
        for count in rounds:
            asked = [study for study in studies for _ in range(count)]
            trials = [study.ask(distributions) for study in asked]
            values = [
                [trial.params[name] for name in distributions] for trial in trials
            ]
            value_indices = decode_value_indices(np.array(values), space.sizes)
            repeated = np.repeat(masks, count, axis=0)
            by_fold, complexity = evaluator.score_candidates(repeated, value_indices)
            scores = by_fold.mean(1)
            for study, trial, score in zip(asked, trials, scores, strict=True):
                study.tell(trial, -score if np.isfinite(score) else np.inf)
            front.add_batch(scores, complexity, repeated, value_indices, by_fold)
            if not record(**front.get_progress()):
                break


def tune_all_features(evaluator: Evaluator, n_trials: int) -> SearchOutcome:
    """Return the best of ``n_trials`` settings, with every column kept."""
    problem, front = evaluator.problem, evaluator.make_front()
    masks = np.ones((1, len(problem.features.sizes)), bool)
    tune_subsets(evaluator, masks, front, n_trials)
    return SearchOutcome(
        front,
        evaluator.get_best(front),
        tried=front.tried,
        traits={None: evaluator.traits},
    )
