"""Rendering of ``report.html`` from a result."""

from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from hybjax.cli.io.result import Result, sort_by_importance
from hybjax.cli.report import formatting, sentences
from hybjax.cli.report.charts import Axis, CountAxis, DateAxis, make_size_axis
from hybjax.cli.report.measure import Measure
from hybjax.data.names import format_truncated_list
from hybjax.families.ensemble import sum_weights

_FILTERS = ("count", "exact", "metric", "number", "percent", "probability", "ratio")
_MAX_CATEGORIES = 8  # their rows are as high as a curve's chart
_MAX_CURVES = 6  # in one chart: the style sheet has as many colours


def _prepare_quality(result: Result) -> dict[str, Any]:
    held_out, measure = result["held_out"], Measure(result["held_out_scoring"])
    values = {name: measure.convert_loss(row) for name, row in held_out.items()}
    metrics = held_out["selected"]["metrics"]
    return {
        "measure": measure,
        "estimates": values,
        "axis": Axis.from_values([0, *chain(*values.values())]),
        "metrics": [name for name in metrics if name != measure.name],
    }


def _prepare_frequencies(result: Result, kept: list[str]) -> list[tuple[str, float]]:
    """Return the kept columns, and others that an outer fold chose, by frequency."""
    frequencies = result["selection_frequency"] or {}
    others = [name for name in frequencies if frequencies[name] and name not in kept]
    names = [*kept, *others] if frequencies else []
    return sorted(((name, frequencies[name]) for name in names), key=lambda x: -x[1])


def _prepare_confirmation(result: Result) -> list[dict[str, Any]]:
    """Return the tested groups that are confirmed or kept, from the lowest q-value."""
    groups: dict[int, dict[str, Any]] = {}
    for row in result["confirmation"] or []:
        group = groups.setdefault(row["group"], row | {"columns": [], "is_kept": False})
        group["columns"].append(row["column"])
        group["is_kept"] |= row["column"] in result["features"]
    shown = [each for each in groups.values() if each["confirmed"] or each["is_kept"]]
    return sorted(shown, key=lambda group: group["q_value"])


def _prepare_calibration(result: Result) -> dict[str, Any] | None:
    if not (bins := result.get("classes", {}).get("calibration")):
        return None
    highest = max(*bins["predicted"], *bins["observed"]) or 1
    return bins | {"highest": highest, "axis": Axis.from_values([0, highest])}


def _prepare_survival(result: Result) -> dict[str, Any] | None:
    """Return the corners of each risk group's step function, and the axes."""
    if (groups := result.get("risk_groups")) is None:
        return None
    curves = [
        (
            np.repeat([0, *group["time"]], 2)[1:],
            np.repeat([1, *group["survival"]], 2)[:-1],
        )
        for group in groups
    ]
    x_axis = Axis.from_values([0, *(group["time"][-1] for group in groups)])
    return {"curves": curves, "x": x_axis, "y": Axis.from_values([0, 1])}


def _prepare_importance(kept: list[dict[str, Any]]) -> dict[str, Any]:
    rows = [row for row in kept if row.get("loss_increase") is not None]
    bounds = [row[bound] for row in rows for bound in ("low", "loss_increase", "high")]
    return {"rows": rows, "axis": Axis.from_values([0, *bounds])}


def _prepare_effects(result: Result) -> dict[str, Any]:
    """Return the effect charts. They share a scale, so a weak effect looks flat."""
    ranges: dict[str, float] = {}
    for effect in result["effects"].values():
        for label, curve in effect["predictions"].items():
            ranges[label] = ranges.get(label, 0) + max(curve) - min(curve)
    labels = sorted(sorted(ranges, key=lambda label: -ranges[label])[:_MAX_CURVES])
    charts = []
    for column, effect in result["effects"].items():
        values, column_type = effect["values"], result["columns"][column]
        axis = None
        if column_type == "date":
            axis = DateAxis.from_values(values)
        elif column_type == "number":
            is_count = all(value % 1 == 0 for value in values)
            axis = (CountAxis if is_count else Axis).from_values(values)
        curves = [effect["predictions"][label] for label in labels]
        if axis is None:
            most_frequent = range(min(len(values), _MAX_CATEGORIES))
            order = sorted(most_frequent, key=curves[0].__getitem__, reverse=True)
            values, *curves = ([each[i] for i in order] for each in (values, *curves))
        charts.append({"column": column, "x": values, "curves": curves, "axis": axis})
    heights = (y for chart in charts for curve in chart["curves"] for y in curve)
    return {"charts": charts, "labels": labels, "axis": Axis.from_values(heights)}


def _prepare_dropped(result: Result, kept: list[dict[str, Any]]) -> dict[str, Any]:
    rows = [row for row in result["explanation"] or [] if not row["kept"]]
    rows.sort(key=lambda row: row["rank"])
    substitutes: dict[str, list[str]] = {row["column"]: [] for row in kept}
    for row in rows:
        if row["stands_in_for"] is not None:
            substitutes[row["stands_in_for"]].append(row["column"])
    return {
        "names": [row["column"] for row in rows],
        "substitutes": {
            name: columns for name, columns in substitutes.items() if columns
        },
        "without_substitute": [
            name for name, columns in substitutes.items() if not columns
        ],
    }


def _prepare_sizes(result: Result, measure: Measure, directory: Path) -> dict[str, Any]:
    rows = []
    previous_features: list[str] = []
    for row in result["front"]:
        current_set, previous_set = set(row["features"]), set(previous_features)
        families = sum_weights(row.get("family"), row["params"])
        display_values = {
            "x": row["cost"]
            if sentences.has_feature_costs(result)
            else row["n_features"],
            "value": measure.convert_score(row["score"]),
            "model": " + ".join(map(str, families)).replace("_", " "),
            "added": [name for name in row["features"] if name not in previous_set],
            "removed": [name for name in previous_features if name not in current_set],
        }
        rows.append(row | display_values)
        previous_features = row["features"]
    index = next(index for index, row in enumerate(rows) if row["chosen"])
    neighbour = rows[index - 1] if index else rows[min(1, len(rows) - 1)]
    return {
        "rows": rows,
        "chosen": rows[index],
        "x": make_size_axis([row["x"] for row in rows]),
        "y": Axis.from_values(row["value"] for row in rows),
        "command": sentences.format_choose_command(result, directory, neighbour),
    }


@cache
def _load_template() -> Template:
    environment = Environment(
        loader=PackageLoader("hybjax.cli.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        f"format_{name}": getattr(formatting, f"format_{name}") for name in _FILTERS
    }
    environment.filters["format_list"] = format_truncated_list
    return environment.get_template("page.html")


def render_html(result: Result, directory: Path) -> str:
    """Return the page for ``result``. Its commands refer to ``directory``."""
    kept = sort_by_importance(result)
    names, measure = [row["column"] for row in kept], Measure(result["scoring"])
    return _load_template().render(
        result=result,
        sentences=sentences,
        directory=directory,
        file_name=Path(result["source"]).name,
        measure=measure,
        kept=names,
        quality=_prepare_quality(result),
        frequencies=_prepare_frequencies(result, names),
        confirmation=_prepare_confirmation(result),
        survival=_prepare_survival(result),
        unit_axis=Axis(0, 1),
        calibration=_prepare_calibration(result),
        importance=_prepare_importance(kept),
        effects=_prepare_effects(result),
        dropped=_prepare_dropped(result, kept),
        sizes=_prepare_sizes(result, measure, directory),
    )
