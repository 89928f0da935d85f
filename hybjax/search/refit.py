"""A finished search's model: its fit on all rows, and on the splits of a problem.

The parameters of a named family may also hold a postprocessing step.
"""

from dataclasses import replace

import numpy as np
from jaxtyping import Float
from sklearn.pipeline import Pipeline

from hybjax.data.constraints import Masks
from hybjax.evaluation.dispatch import report_failures
from hybjax.families import ModelFamily, RefitTask
from hybjax.problem import Problem
from hybjax.search.evaluator import Evaluator
from hybjax.search.guided.postprocessing import PostprocessedScorer, split_params
from hybjax.search.runtime.context import SearchContext
from hybjax.space import Params


def refit_model(family: ModelFamily, task: RefitTask) -> Pipeline:
    """Return the fitted model of ``task``, which takes the whole table."""
    step, params = split_params(family, task.params)
    pipeline = family.refit_estimator(task._replace(params=params))
    if step is None:
        return pipeline
    model = step.wrap_model(pipeline[-1], task.params[step.name])
    return Pipeline([*pipeline.steps[:-1], ("model", model)])


def cross_validate(
    problem: Problem,
    context: SearchContext,
    family: ModelFamily,
    masks: Masks,
    params: Params,
) -> Float[np.ndarray, "candidates splits"]:
    """Return the score of each of ``masks``, (candidates, groups), on each split."""
    step, model_params = split_params(family, params)
    if step is not None and step.changes_score(problem):
        value = params[step.name]
        scorer = PostprocessedScorer(problem.scoring, problem.target, step, value)
        problem = replace(problem, scoring=scorer, fixed_splits=problem.splits)
    evaluator = Evaluator(problem, context, family)
    results = evaluator.fit_fixed(masks[:, None], model_params)
    scores = np.array([result.scores for result in results])
    if failed_count := int(np.isnan(scores).any(1).sum()):
        report_failures(failed_count, len(masks), evaluator.failures.error)
    return scores


def predict_held_out(
    problem: Problem,
    context: SearchContext,
    family: ModelFamily,
    masks: Masks,
    params: Params,
) -> list[list[np.ndarray]]:
    """Return each mask's predictions of each split's test rows, before any last step.

    ``masks`` has shape (candidates, groups). A fit that fails raises its cause.
    """
    # The scores are unused, and the user's scorer may reject these predictions.
    step, model_params = split_params(family, params)
    if step is not None and step.changes_score(problem):
        scoring = step.surrogate_scoring
        problem = replace(problem, scoring=scoring, fixed_splits=problem.splits)
    evaluator = Evaluator(problem, context, family)
    results = evaluator.fit_fixed(masks[:, None], model_params, needs_predictions=True)
    if any(result.predictions is None for result in results):
        report_failures(len(masks), len(masks), evaluator.failures.error)
    return [list(map(np.asarray, result.predictions or ())) for result in results]
