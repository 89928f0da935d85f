"""The model of no columns, which predicts the mean or the class fractions."""

from dataclasses import dataclass

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline

from hybjax.families.base import FitResults, ModelFamily
from hybjax.families.messages import FitBatch, FitResult, RefitTask, Resources
from hybjax.problem import Problem


def predict_no_skill(problem: Problem) -> list[np.ndarray]:
    """Return each split's training mean or class fractions, once for each test row."""
    return [problem.predict_mean(train, len(test)) for train, test in problem.splits]


@dataclass(frozen=True)
class NoSkillFamily(ModelFamily[Problem]):
    name = "no_skill"

    def prepare_data(self, problem: Problem, resources: Resources) -> Problem:
        return problem

    def fit_batch(self, data: Problem, batch: FitBatch) -> FitResults:
        result = FitResult(predict_no_skill(data))
        yield dict.fromkeys(range(len(batch.params)), result)

    def refit_estimator(self, task: RefitTask) -> Pipeline:
        rows, model = task.rows, task.rows.target.make_baseline_estimator()
        model.fit(np.empty((len(rows.y), 0)), rows.y, sample_weight=rows.weight)
        no_columns = ColumnTransformer([]).set_output(transform="default").fit(rows.X)
        return Pipeline(
            [("prepare", no_columns), ("model", rows.target.export_model(model))]
        )
