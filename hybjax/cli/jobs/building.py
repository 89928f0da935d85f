"""The content of ``result.json``: a chosen model, its scores and its explanation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.model_selection import FixedThresholdClassifier

from hybjax import explain
from hybjax.cli.arguments import format_list_option
from hybjax.cli.assessment.coefficients import measure_coefficients
from hybjax.cli.assessment.drift import summarize_columns
from hybjax.cli.io.provenance import collect_provenance
from hybjax.cli.io.result import FORMAT, UNFINISHED, Result, sort_by_importance
from hybjax.cli.jobs import CommandJob
from hybjax.cli.jobs.held_out import FittedFold, describe_fold, evaluate_folds
from hybjax.cli.jobs.plan import SearchPlan
from hybjax.cli.options import HOLDOUT, NESTED
from hybjax.data.parsing import get_value_type
from hybjax.estimators.base import BaseSearch

_MAX_EFFECT_CHARTS = 12  # four rows on a laptop screen


def _warn_of_leaks(job: CommandJob, plan: SearchPlan, final_search: BaseSearch) -> None:
    data, options = plan.data, plan.options
    # An identifier that the search left out cannot mislead the model.
    searched = data.X.columns.isin(plan.all_features) | final_search.support_
    X, y = data.X.loc[:, searched], plan.task.encode_rows(data)[0]

    def format_drop_option(concern: explain.Concern) -> str:
        return format_list_option("data.drop", [*options.data.drop, *concern.columns])

    if leak := explain.giveaway(final_search, X, y, groups=data.split_groups):
        job.warn(
            f"{leak.text} Leave out what would not be known when a prediction is "
            f"needed: {format_drop_option(leak)}."
        )
    if not options.time_series and (order := explain.follows_row_order(X, y)):
        job.warn(
            f"{order.text} If the rows are in time order, set time_series=true. If a "
            f"column only numbers them, set {format_drop_option(order)}."
        )


def _explain_model(plan: SearchPlan, final_search: BaseSearch) -> Result:
    data = plan.data
    table = final_search.explain(**plan.fit_arguments)
    # Directions and effects refer to the greater of two class labels.
    positive = plan.positive
    is_reversed = positive is not None and positive != data.y.max()
    if is_reversed:
        table["direction"] = -table["direction"]
    kept = table[table["kept"]].sort_values("loss_increase", ascending=False)
    effects = {}
    for column in kept.index[:_MAX_EFFECT_CHARTS]:
        curves = explain.effect(final_search.best_estimator_, data.X, column)
        curves = curves[~curves.index.isin([-np.inf, np.inf])]
        if len(curves) > 1:
            if is_reversed:
                curves = (1 - curves).set_axis([positive], axis=1)
            values = curves.index.tolist()
            effects[column] = {"values": values, "predictions": curves.to_dict("list")}
    rows = table.rename_axis("column").reset_index().astype(object)
    records = rows.where(rows.notna(), None).to_dict("records")
    return {"explanation": records, "effects": effects}


def _confirm_columns(
    job: CommandJob, plan: SearchPlan, final_search: BaseSearch, fdr: float
) -> list[Result] | None:
    """Return the rows of ``confirm_features``. An error is only a warning."""
    try:
        table = final_search.confirm_features(fdr=fdr, **plan.fit_arguments)
    except ValueError as error:
        job.warn(f"No column was tested for fdr={fdr}: {error}")
        return None
    return table.rename_axis("column").reset_index().to_dict("records")


def _unwrap_last_step(final_search: BaseSearch) -> Any:
    """Return the model's last step, without a threshold or a minimum prediction."""
    last_step = final_search.best_estimator_[-1]
    if isinstance(last_step, FixedThresholdClassifier):
        return last_step.estimator
    has_minimum = "min_prediction" in final_search.best_params_
    return last_step.regressor if has_minimum else last_step


def _get_threshold(final_search: BaseSearch, positive: Any) -> float | None:
    """Return the probability from which the model predicts ``positive``, if tuned."""
    step = final_search.best_estimator_[-1]
    if not isinstance(step, FixedThresholdClassifier):
        return None
    return step.threshold if step.pos_label == positive else 1 - step.threshold


def _describe_coefficients(
    plan: SearchPlan, final_search: BaseSearch, names: Sequence[str]
) -> Result | None:
    """Return the coefficients of the columns ``names``, if the model is linear."""
    task, positive = plan.task, plan.positive
    estimator = _unwrap_last_step(final_search)
    if getattr(final_search, "family_", "linear") != "linear":
        return None
    if (outputs := task.list_outputs(estimator, positive)) is None:
        return None
    transform = final_search.best_estimator_[:-1].transform
    rows = measure_coefficients(
        lambda X: task.compute_raw_scores(estimator, transform(X), positive),
        plan.data.X,
        names,
    )
    return {"type": task.coefficient_type, "outputs": outputs, "rows": rows}


def _describe_model(plan: SearchPlan, final_search: BaseSearch) -> Result:
    last_step = _unwrap_last_step(final_search)
    inner = getattr(last_step, "regressor", last_step)
    params = inner.get_params(deep=False)
    params.pop("estimators", None)  # an ensemble's members are in best_params_
    return {
        "features": final_search.get_feature_names_out(),
        "params": final_search.best_params_,
        "family": getattr(final_search, "family_", None),
        "ensemble_weights": getattr(final_search, "ensemble_weights_", None),
        "decision_threshold": _get_threshold(final_search, plan.positive),
        "cost": final_search.front_["cost"][final_search.front_["chosen"]].item(),
        "scoring": str(final_search.scoring_),
        "cv_score": final_search.best_score_,
        "estimator": {
            "class": f"{type(inner).__module__}.{type(inner).__name__}",
            "params": params,
            "standardise_target": inner is not last_step,
        },
        "front": final_search.front_.to_dict("records"),
    }


def _describe_table(plan: SearchPlan) -> Result:
    data = plan.data
    return {
        "source": data.source,
        "target": data.y.name,
        "task": data.task,
        "positive": plan.positive,
        "columns": {name: get_value_type(column) for name, column in data.X.items()},
        "header": data.header,
        "date_formats": data.date_formats,
        "literal_tokens": data.literal_tokens,
        "has_decimal_points": data.has_decimal_points,
    }


def _describe_folds(folds: Sequence[FittedFold]) -> Result:
    data, is_nested = folds[0].plan.data, len(folds) > 1
    row_count, test_count = len(data.y), sum(len(fold.plan.test.y) for fold in folds)
    train_count = row_count if is_nested else len(folds[0].plan.train.y)
    supports = np.array([fold.search.support_ for fold in folds])
    frequencies = dict(zip(data.X.columns, supports.mean(0), strict=True))
    return {
        "evaluation": NESTED if is_nested else HOLDOUT,
        "folds": list(map(describe_fold, folds)) if is_nested else None,
        "selection_frequency": frequencies if is_nested else None,
        "rows": {
            "train": train_count,
            "test": test_count,
            "unused": 0 if is_nested else row_count - train_count - test_count,
            "without_target": data.missing_target_count,
        },
    }


def build_result(
    job: CommandJob,
    final_search: BaseSearch,
    folds: Sequence[FittedFold],
    stop_reason: str,
) -> Result:
    """Return the result's content, and record its warnings in ``job``.

    ``final_search`` has its model fitted on all rows, and ``folds`` give its scores.
    ``stop_reason`` is the job's, which may have ended after ``final_search`` did.
    """
    plan = folds[0].plan.select_all_rows()
    features = final_search.get_feature_names_out().tolist()
    result = {
        "format": FORMAT,
        **_describe_model(plan, final_search),
        **_describe_table(plan),
        **_describe_folds(folds),
        "distributions": summarize_columns(plan.data.X[features]),
    }
    result |= {"explanation": None, "effects": {}, "confirmation": None}
    result["stop_reason"] = stop_reason
    _warn_of_leaks(job, plan, final_search)
    if stop_reason != "interrupted" and final_search.stop_reason_ not in UNFINISHED:
        try:
            if plan.options.explain:
                result |= _explain_model(plan, final_search)
            if (fdr := plan.options.fdr) is not None:
                result["confirmation"] = _confirm_columns(job, plan, final_search, fdr)
        except KeyboardInterrupt:
            result["stop_reason"] = "interrupted"
    names = [row["column"] for row in sort_by_importance(result)]
    result["coefficients"] = _describe_coefficients(plan, final_search, names)
    result |= evaluate_folds(job, folds, len(features))
    return result | collect_provenance(plan.options)
