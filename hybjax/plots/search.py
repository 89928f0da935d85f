"""Plots of one search's fitted attributes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from hybjax.plots.style import ACCENT, MUTED, PRIMARY, prepare_axes

_LOG_SCALE_RATIO = 30  # from this ratio on, a linear scale compresses the small sizes
_MAX_LABEL_LENGTH = 40  # characters, which leave space for the bars


def plot_front(front: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Plot the scores in ``front``, a search's ``front_``, on ``ax``.

    The x axis is the cost if the features have costs, and otherwise their number.
    """
    sizes = front["n_features"]
    x = front.get("cost", sizes)
    has_costs = (x != sizes).any()
    ax = prepare_axes(
        ax, "cost" if has_costs else "features", "score (higher is better)"
    )
    ax.plot(x, front["score"], marker="o", markersize=4, color=PRIMARY)
    chosen = front["chosen"]
    ax.scatter(
        x[chosen],
        front["score"][chosen],
        s=150,
        facecolors="none",
        edgecolors=ACCENT,
        linewidths=2,
        label=f"chosen: {x[chosen].iloc[0]:g}",
    )
    if x.max() > _LOG_SCALE_RATIO * x.min() > 0:
        ax.set_xscale("log")
        ax.xaxis.set(
            major_locator=LogLocator(subs=(1, 3)),
            major_formatter=StrMethodFormatter("{x:g}"),
            minor_formatter=NullFormatter(),
        )
    else:
        ax.xaxis.set_major_locator(MaxNLocator(integer=not has_costs))
    ax.legend(frameon=False)
    return ax


def plot_convergence(history: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Plot the best score by iteration in ``history`` on ``ax``, one line per stage.

    ``history`` is a search's ``history_``.
    """
    ax = prepare_axes(ax, "iteration", "cross-validated score")
    ax.set_prop_cycle(color=(PRIMARY, ACCENT, MUTED))
    for stage, rows in history.groupby("stage", sort=False):
        label = f"best so far ({stage})"
        ax.step(rows["iteration"], rows["best_score"], where="post", label=label)
    if "top_score" in history:
        label = "best of the iteration"
        ax.scatter(history["iteration"], history["top_score"], 8, MUTED, label=label)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False)
    return ax


def plot_stability(
    stability: pd.Series,
    kept: Sequence[str] = (),
    ax: Axes | None = None,
    *,
    top: int = 25,
) -> Axes:
    """Plot the ``top`` values of ``stability``, a search's ``stability_``, on ``ax``.

    The features in ``kept`` come first, and are highlighted.
    """
    ax = prepare_axes(ax, str(stability.name or "fraction"), "")
    is_kept = stability.index.isin(kept)
    order = np.lexsort((-stability.to_numpy(), ~is_kept))[:top]
    bar_indices = np.arange(len(order))
    ax.barh(
        bar_indices,
        stability.iloc[order],
        color=np.where(is_kept[order], PRIMARY, MUTED),
    )
    names = [str(name)[:_MAX_LABEL_LENGTH] for name in stability.index[order]]
    ax.set_yticks(bar_indices, names, parse_math=False)
    ax.set(xlim=(0, 1), ylim=(len(order) - 0.4, -0.6))
    ax.grid(False, axis="y")
    return ax
