"""Rendering of the terminal summaries of a result and of an evaluation."""

import textwrap
from collections.abc import Iterable
from pathlib import Path

from hybjax.cli.io.result import EVALUATION, REPORT, Result, sort_by_importance
from hybjax.cli.report import sentences
from hybjax.cli.report.formatting import format_exact, format_metric
from hybjax.cli.report.measure import Measure
from hybjax.data.names import format_truncated_list

_WIDTH = 88
_MAX_NAMES = 30  # four lines or so; the report has them all


def _format_table(
    rows_by_label: dict[str, Result], scoring: str, count_key: str, count_title: str
) -> list[str]:
    """Return the aligned lines of ``held_out`` rows, with a column ``count_key``."""
    measure = Measure(scoring)
    titles = dict.fromkeys(
        title for row in rows_by_label.values() for title in row["metrics"]
    )
    quoted = [title for title in titles if title != measure.name]
    rows = [["model", count_title, f"held-out {measure.name}", *quoted]]
    for label, row in rows_by_label.items():
        value = format_metric(measure.convert_loss(row)[0], measure.name)
        metrics = [format_metric(row["metrics"].get(each), each) for each in quoted]
        rows.append([label, format_exact(row[count_key]), value, *metrics])
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [
        "  ".join([name.ljust(first), *map(str.rjust, values, widths)])
        for name, *values in rows
    ]


def _wrap_sentences(texts: Iterable[str | None]) -> list[str]:
    return textwrap.wrap(" ".join(filter(None, texts)), _WIDTH, break_on_hyphens=False)


def render_summary(result: Result, directory: Path) -> str:
    """Return the summary of ``result``, whose files are in ``directory``."""
    kept = [row["column"] for row in sort_by_importance(result)]
    facts = {"Kept": format_truncated_list(kept, max_items=_MAX_NAMES) or "no column"}
    if result["confirmation"] is not None:
        names = format_truncated_list(
            sentences.list_confirmed(result), max_items=_MAX_NAMES
        )
        facts["Confirmed"] = f"{names or 'no column'} (fdr={result['config']['fdr']:g})"
    if sentences.has_feature_costs(result):
        facts["Cost"] = format_exact(result["cost"])
    verdict = [
        *sentences.format_verdict(result),
        sentences.describe_classes(result),
        sentences.format_stop_notice(result),
    ]
    models = {sentences.MODELS[name]: row for name, row in result["held_out"].items()}
    paragraphs = [
        [sentences.format_headline(result)],
        [
            f"{name:<9} {text}"
            for name, text in (facts | sentences.collect_facts(result)).items()
        ],
        _format_table(models, result["held_out_scoring"], "n_features", "columns"),
        _wrap_sentences(verdict),
        [f"The model, refitted on all rows, and {REPORT} are in {directory}"],
    ]
    return "\n\n".join(map("\n".join, paragraphs))


def render_evaluation(evaluation: Result, directory: Path) -> str:
    """Return the summary of ``evaluation``, which is written to ``directory``."""
    held_out, count = evaluation["held_out"], {"rows": evaluation["rows"]["test"]}
    models = {
        "as reported": evaluation["reported"],
        "on the new rows": held_out["selected"] | count,
        "no skill on them": held_out["no_skill"] | count,
    }
    verdict = [
        *sentences.format_evaluation_verdict(evaluation),
        sentences.describe_classes(evaluation),
    ]
    if missing_count := evaluation["rows"]["without_target"]:
        verdict.append(f"Rows without a target are left out: {missing_count:,}.")
    if drifted := list(evaluation["drift"]):
        verdict.append(
            f"Unlike training: {format_truncated_list(drifted, max_items=_MAX_NAMES)}."
        )
    paragraphs = [
        _format_table(models, evaluation["scoring"], "rows", "rows"),
        _wrap_sentences(verdict),
        [f"Wrote {directory / EVALUATION}"],
    ]
    return "\n\n".join(map("\n".join, paragraphs))
