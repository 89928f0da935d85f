"""The sentences about a result that the terminal summary and the page share."""

import shlex
from collections.abc import Collection
from pathlib import Path
from typing import Any

from hybjax.cli.io.result import Result
from hybjax.cli.report.formatting import (
    format_count,
    format_exact,
    format_metric,
    format_number,
    format_percent,
)
from hybjax.cli.report.measure import Measure
from hybjax.cli.tasks import make_saved_task
from hybjax.explain.concerns import MIN_HELD_OUT_ROWS

MODELS = {
    "selected": "kept columns",
    "all_features": "all features",
    "no_skill": "no skill",
    "last_value": "last value",
}
_FAMILIES = {
    "linear": "a linear model",
    "kernel": "a kernel model with a learned scale for each column",
    "trees": "gradient-boosted trees",
    "network": "a neural network",
    "no_skill": "the no-skill model, which predicts the same for every row",
}
# Of a loss. An RMSE that is 1% below no skill's is an R² of 0.02, a weak signal's.
_NEGLIGIBLE_FRACTION = 0.01
_CHANGES = {
    "worse": "The model does worse on the new rows, by more than chance explains.",
    "better": "The model does better on the new rows, by more than chance explains.",
    "consistent": "The two differ by no more than chance explains.",
}
_STOP_MESSAGES = {
    "interrupted": "The search was interrupted",
    "time_limit": "The search reached its time limit",
}


def _has_skill(result: Result) -> bool:
    """Return True if the chosen model beats no skill over the whole interval."""
    return (result["held_out"]["no_skill"]["low"] or 0) > 0


def _is_worse_than(result: Result, other: str) -> bool:
    return (result["held_out"].get(other, {}).get("high") or 0) < 0


def _is_inconclusive(result: Result, other: str) -> bool:
    """Return True if the interval holds zero, and a difference that would matter."""
    row = result["held_out"][other]
    if row["low"] is None or row["high"] is None:
        return True
    margin = max(-row["low"], row["high"])
    is_negligible = margin <= _NEGLIGIBLE_FRACTION * abs(row["loss"])
    is_precise = is_negligible and result["rows"]["test"] >= MIN_HELD_OUT_ROWS
    return row["low"] <= 0 <= row["high"] and not is_precise


def format_headline(result: Result) -> str:
    """Return one sentence on whether the features of ``result`` predict its target."""
    kept_count, target = len(result["features"]), result["target"]
    columns = f"{kept_count:,} of {format_count(len(result['columns']), 'column')}"
    if not kept_count:
        return f"No column is kept: the no-skill model predicts {target}"
    if _has_skill(result):
        return f"{columns} predict{'s' * (kept_count == 1)} {target}"
    if _is_inconclusive(result, "no_skill"):
        return f"Inconclusive: {columns} may or may not predict {target}"
    if _is_worse_than(result, "all_features"):
        return f"With {columns}, {target} is predicted no better than with no skill"
    return f"Nothing beats the no-skill model at predicting {target}"


def _describe_change(change: float, measure: Measure, reference: float) -> str:
    """Describe a ``change`` of ``measure``. A loss's is relative to ``reference``."""
    if measure.is_loss:  # which cannot fall by more than all of it
        amount = format_percent(abs(max(change / abs(reference), -1)))
    else:
        amount = format_number(abs(change), reference=0.1)
    return f"{amount} {'lower' if change < 0 else 'higher'}"


def _compare_models(result: Result, other: str, description: str) -> str:
    """Return the sentence that compares the chosen model's score with ``other``'s."""
    row, loss = result["held_out"][other], result["held_out"]["selected"]["loss"]
    measure = Measure(result["held_out_scoring"])
    if loss is None or row["loss"] is None:
        return f"It cannot be compared with {description}, since a score is undefined."
    if loss == row["loss"] and row["low"] == row["high"]:
        return f"It is the same as with {description}."
    if measure.is_loss and not row["loss"]:
        return f"With {description}, it is zero."
    change, high, low = (
        None if each is None else _describe_change(-each, measure, row["loss"])
        for each in measure.convert_difference(row)
    )
    interval = "too few rows for an interval"
    if low is not None and high is not None:
        interval = f"90% interval: {low} to {high}"
    ending = ", which is inconclusive" * _is_inconclusive(result, other)
    return f"It is {change} than with {description} ({interval}){ending}."


def _describe_gain_kept(result: Result) -> str:
    """Return how much of the all-columns model's gain over no skill is kept."""
    if (given_up := result["gain_given_up"]) is None:
        return "On these rows, the model of all columns does not beat no skill."
    subject = "The selected model keeps"
    amount = format_percent(1 - given_up["fraction"])
    sentence = f"{subject} {amount} of the all-columns model's gain over no skill"
    if given_up["low"] is None:
        return f"{sentence}, but whether there is such a gain is inconclusive."
    if given_up["low"] == given_up["high"]:
        return f"{sentence}."
    low, high = (format_percent(1 - given_up[end]) for end in ("high", "low"))
    return f"{sentence} (90% interval: {low} to {high})."


def format_verdict(result: Result) -> list[str]:
    """Return sentences that compare ``result`` with each baseline."""
    held_out, measure = result["held_out"], Measure(result["held_out_scoring"])
    rows = format_count(result["rows"]["test"], "held-out row")
    if result["folds"]:
        rows += f" in {len(result['folds'])} outer folds"
    value = format_metric(measure.convert_loss(held_out["selected"])[0], measure.name)
    sentences = [f"On {rows}, {measure.phrase} is {value}."]
    if result["features"]:
        sentences.append(_compare_models(result, "no_skill", "no skill"))
    if "last_value" in held_out:
        sentences.append(
            _compare_models(result, "last_value", "each group's last value")
        )
    if "all_features" in held_out:
        sentences.append(_compare_models(result, "all_features", "all columns"))
        sentences.append(_describe_gain_kept(result))
    return sentences


def _format_estimate(row: Result, measure: Measure) -> str:
    value, low, high = measure.convert_loss(row)
    text = format_metric(value, measure.name)
    if low is None or high is None:
        return text
    ends = (format_metric(end, measure.name) for end in (low, high))
    return f"{text} (90% interval: {' to '.join(ends)})"


def format_evaluation_verdict(evaluation: Result) -> list[str]:
    """Return sentences that compare the scores of ``evaluate=`` with the search's."""
    new, reported = evaluation["held_out"]["selected"], evaluation["reported"]
    measure = Measure(evaluation["scoring"])
    rows = format_count(evaluation["rows"]["test"], "new row")
    sentences = [
        f"On {rows}, {measure.phrase} is {_format_estimate(new, measure)}.",
        f"The search reported {_format_estimate(reported, measure)}.",
    ]
    change = evaluation["change"]
    return [*sentences, _CHANGES[change]] if change else sentences


def describe_classes(result: Result) -> str | None:
    """Return the precision and recall of the positive class of ``result``, if any."""
    if (classes := result.get("classes")) is None or result["positive"] is None:
        return None
    index = classes["labels"].index(result["positive"])
    if classes["precision"][index] is None:
        return f"The model predicts {result['positive']} for none of these rows."
    precision, recall = (
        format_number(classes[key][index], 0.1) for key in ("precision", "recall")
    )
    label = result["positive"]
    return f"For {label}, the precision is {precision} and the recall {recall}."


def list_confirmed(result: Result) -> list[str]:
    """Return the confirmed columns of ``result``, from the lowest q-value."""
    rows = [row for row in result["confirmation"] if row["confirmed"]]
    return [row["column"] for row in sorted(rows, key=lambda row: row["q_value"])]


def describe_confirmation(result: Result) -> str:
    """Return the number of confirmed columns of ``result``, and their error rate."""
    confirmed, rate = list_confirmed(result), format_percent(result["config"]["fdr"])
    subject = f"At a false discovery rate of {rate},"
    if not confirmed:
        return f"{subject} no column is confirmed."
    count = format_count(len(confirmed), "column")
    verb = "is" if len(confirmed) == 1 else "are"
    kept_count = len(set(confirmed).intersection(result["features"]))
    return f"{subject} {count} {verb} confirmed, of which the model keeps {kept_count}."


def count_rows(result: Result) -> int:
    """Return the number of rows that the saved model of ``result`` was fitted on."""
    rows = result["rows"]
    return rows["train"] + (0 if result["folds"] else rows["test"] + rows["unused"])


def _describe_threshold(result: Result) -> str | None:
    if (threshold := result["decision_threshold"]) is None:
        return None
    probability = format_number(threshold)
    return f"predicts {result['positive']} from a probability of {probability}"


def format_stop_notice(result: Result) -> str | None:
    """Return why the search of ``result`` stopped early, or None if it finished."""
    if (stop := _STOP_MESSAGES.get(result["stop_reason"])) is None:
        return None
    resume_hint = " The same command resumes it." * result["config"]["checkpoint"]
    return f"{stop}, and this is the best so far.{resume_hint}"


def describe_prediction(result: Result) -> str:
    """Return the name of the quantity that the effect charts of ``result`` show."""
    return make_saved_task(result).describe_prediction(result)


def describe_coefficients(result: Result) -> str:
    """Return the start of a sentence on what the coefficients of ``result`` are."""
    return make_saved_task(result).describe_coefficients(result)


def has_feature_costs(result: Result) -> bool:
    """Return True if the search of ``result`` had ``feature_costs``."""
    return result["config"]["feature_costs"] is not None


def describe_model(result: Result) -> str:
    """Return a description of the model family or the estimator of ``result``."""
    class_name = result["estimator"]["class"].rpartition(".")[2]
    if len(weights := result["ensemble_weights"] or {}) < 2:
        return _FAMILIES.get(result["family"], class_name)
    members = [f"{name} ({format_percent(weight)})" for name, weight in weights.items()]
    return f"an ensemble of {', '.join(members[:-1])} and {members[-1]}"


def _format_params(params: dict[str, Any], omitted: Collection[str]) -> str:
    """Format the scalar ``params`` not in ``omitted``. ``result.json`` has all."""
    return ", ".join(
        f"{name}={format_number(value) if isinstance(value, float) else value}"
        for name, value in params.items()
        if not isinstance(value, dict | list) and name not in omitted
    )


def _describe_backend(result: Result) -> str:
    """Return the back end, where each family's fits ran, and why."""
    families: dict[str, list[str]] = {}
    for family, platform in (result["platform"] or {}).items():
        device = platform if platform == "cpu" else result["device"]
        families.setdefault(device, []).append(family)
    if len(families) > 1:
        parts = (
            f"{', '.join(names)} on {device}" for device, names in families.items()
        )
        location = f" ({'; '.join(parts)})"
    else:
        location = f" on {next(iter(families), result['device'])}"
    reason = result["backend_reason"]
    return result["backend"] + location + (f": {reason}" if reason else "")


def collect_facts(result: Result) -> dict[str, str]:
    """Return the data, rows, search, back end and model of ``result``, by label."""
    rows = result["rows"]
    used = f"{rows['train']:,} searched, {rows['test']:,} held out"
    if result["folds"]:
        used += f" in {len(result['folds'])} outer folds that each repeat the search"
    if rows["unused"]:
        used += f", {rows['unused']:,} in neither, to keep groups or duplicates apart"
    if rows["without_target"]:
        used += f", {rows['without_target']:,} left out for having no target"
    iterations = format_count(result["n_iter"], "iteration")
    threshold = _describe_threshold(result)
    settings = _format_params(result["params"], ["threshold"] if threshold else [])
    return {
        "Data": f"{result['source']}, target {result['target']}",
        "Rows": used,
        "Search": f"{result['method']}, {iterations}, {result['seconds']:,.1f} s",
        "Back end": _describe_backend(result),
        "Model": ": ".join(filter(None, [describe_model(result), settings])),
    } | ({"Threshold": threshold} if threshold else {})


def format_choose_command(result: Result, directory: Path, row: dict[str, Any]) -> str:
    """Return the command that refits ``row`` of ``result``, saved in ``directory``."""
    selector = f"n_features={row['n_features']}"
    if has_feature_costs(result):
        selector = f"cost={format_exact(row['cost']).replace(',', '')}"
    return shlex.join(["hybjax", f"choose={directory}", selector, "output=OTHER"])


def format_predict_command(directory: Path) -> str:
    """Return the command that predicts with the result in ``directory``."""
    arguments = [f"predict={directory}", "data.path=NEW_FILE", "output=OTHER"]
    return shlex.join(["hybjax", *arguments])
