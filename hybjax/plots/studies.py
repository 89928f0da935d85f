"""Plots of the Fbeta study (paper 2's figures 1 to 5) and of the comparisons."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from hybjax.plots.style import prepare_axes

MAX_CATEGORICAL_COLOURS = 5  # more series get a sequential colormap
FILL_FRACTION = 0.85  # of the distance between ticks, which separates their groups
LEGEND_STYLE: dict[str, Any] = {"frameon": False, "fontsize": "small"}
LEGEND_ROWS = 10


def _assign_colours(groups: Any) -> list[tuple[str, pd.DataFrame, Any]]:
    """Return the label, the rows and the colour of each of ``groups``."""
    if len(groups) <= MAX_CATEGORICAL_COLOURS:
        colours = colormaps["tab10"](np.arange(len(groups)))
    else:  # without the palest yellow
        colours = colormaps["viridis"](np.linspace(0, 0.95, len(groups)))
    return [
        (str(name).replace("$", r"\$"), rows, colour)  # a dollar would start mathtext
        for (name, rows), colour in zip(groups, colours, strict=True)
    ]


def plot_lines(
    table: pd.DataFrame, x: str, y: str, by: str, ax: Axes | None = None
) -> Axes:
    """Plot ``table[y]`` against ``table[x]`` on ``ax``, one line per ``by``."""
    ax = prepare_axes(ax, x, y)
    is_categorical = table[x].dtype == "category"
    for label, rows, colour in _assign_colours(table.groupby(by, observed=True)):
        x_values = rows[x].astype(str) if is_categorical else rows[x]
        ax.plot(x_values, rows[y], color=colour, label=label)
    if is_categorical:
        ax.tick_params(axis="x", labelrotation=90)
    ax.legend(title=by, ncols=2, **LEGEND_STYLE)
    return ax


def _draw_violins(ax: Axes, samples: list, positions: np.ndarray, width: float) -> Any:
    return ax.violinplot(samples, positions, widths=width, showextrema=False)["bodies"]


def _draw_boxes(ax: Axes, samples: list, positions: np.ndarray, width: float) -> Any:
    artists = ax.boxplot(
        samples,
        positions=positions,
        widths=FILL_FRACTION * width,
        patch_artist=True,
        showfliers=False,
        medianprops={"color": "black"},
    )
    return artists["boxes"]


def plot_distributions(
    table: pd.DataFrame,
    x: str,
    y: str,
    by: str,
    ax: Axes | None = None,
    *,
    violins: bool = False,
) -> Axes:
    """Plot the distribution of ``table[y]`` at each value of ``x``, on ``ax``.

    Each value of the column ``by`` gets a box, or a violin if ``violins`` is set.
    """
    ax = prepare_axes(ax, x, y)
    ticks = np.unique(table[x])
    series = _assign_colours(table.groupby(by, observed=True))
    draw, width = _draw_violins if violins else _draw_boxes, FILL_FRACTION / len(series)
    for index, (_, rows, colour) in enumerate(series):
        samples = [sample.to_numpy() for _, sample in rows.groupby(x)[y]]
        offset = (index - (len(series) - 1) / 2) * width
        positions = np.searchsorted(ticks, np.unique(rows[x])) + offset
        for shape in draw(ax, samples, positions, width):
            shape.set(facecolor=colour, alpha=0.9)
    ax.set_xticks(range(len(ticks)), [f"{tick:g}" for tick in ticks])
    handles = [Patch(color=colour, label=label) for label, _, colour in series]
    placement: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    ax.legend(handles=handles, title=by, **placement, **LEGEND_STYLE)
    return ax


def plot_curves(
    runs: pd.DataFrame, column: str, label: str, ax: Axes | None = None
) -> Axes:
    """Plot each method's mean and range of ``runs[column]`` by iteration, on ``ax``.

    ``label`` names the y axis. A run that stopped early keeps its last value.
    """
    ax = prepare_axes(ax, "iteration", label)
    for method, rows, colour in _assign_colours(runs.groupby("method", sort=False)):
        curves = pd.DataFrame(map(list, rows[column]), dtype=float).ffill(axis=1)
        if curves.isna().all(axis=None):
            continue
        ax.plot(curves.mean(), color=colour, label=method)
        low, high = curves.min(), curves.max()
        ax.fill_between(curves.columns, low, high, color=colour, alpha=0.15, lw=0)
    if ax.lines:
        ax.legend(ncols=1 + len(ax.lines) // LEGEND_ROWS, **LEGEND_STYLE)
    return ax
