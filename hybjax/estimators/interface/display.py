"""A fitted search in a notebook. Users' labels are escaped, so they stay text."""

from html import escape
from typing import Any

import numpy as np
import pandas as pd

from hybjax.data.names import format_truncated_list
from hybjax.metrics import convert_score_to_loss, get_loss_name
from hybjax.metrics.names import get_scorer_name

MAX_NAMED_COLUMNS = 60  # columns that are named in the summary
MAX_ROWS = 25  # of the front: the chosen row's neighbours


def _format_number(value: float) -> str:
    """Format ``value`` with four significant digits, or in full if it is large."""
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _convert_to_loss(search: Any, score: Any) -> tuple[str, Any]:
    """Return the score as a positive loss, where the scorer's name says how."""
    if get_scorer_name(search.scoring_) is None:
        return "score", score
    return get_loss_name(search.scoring_), convert_score_to_loss(search.scoring_, score)


def _render_front(search: Any) -> str:
    front = search.front_
    title, values = _convert_to_loss(search, front["score"])
    table = pd.DataFrame(
        {
            "": np.where(front["chosen"], "chosen", ""),
            "columns": front["n_features"],
            "cost": front["cost"].map(_format_number),
            title: values.map(_format_number),
            "family": front.get("family"),
            "features": front["features"].map(format_truncated_list),
        }
    ).dropna(axis=1)
    if search.feature_costs is None:
        table = table.drop(columns="cost")
    start = np.clip(front["chosen"].argmax() - MAX_ROWS // 2, 0, None)
    with pd.option_context("display.max_colwidth", None):
        return table.iloc[start : start + MAX_ROWS].to_html(index=False, border=0)


def render_html(search: Any) -> str:
    """Return an HTML summary of the fitted ``search`` and its front."""
    kept = search.get_feature_names_out()
    title, value = _convert_to_loss(search, search.best_score_)
    names = [f"<code>{escape(str(name))}</code>" for name in kept]
    listed = format_truncated_list(names, max_items=MAX_NAMED_COLUMNS)
    return (
        f"<div><p><strong>{escape(type(search).__name__)}</strong> keeps "
        f"{len(kept):,} of {search.n_features_in_:,} columns. Its {escape(title)} is "
        f"{_format_number(value)}.</p><p>{listed}</p>{_render_front(search)}</div>"
    )
