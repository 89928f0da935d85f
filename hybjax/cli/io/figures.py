"""Grids of plots, saved as image files."""

from collections.abc import Callable
from pathlib import Path

from matplotlib.figure import Figure

from hybjax.storage import write_atomically

_MAX_PANEL_COLUMNS = 2
_PANEL_WIDTH, _PANEL_HEIGHT, _MIN_WIDTH = 6.5, 4.2, 9  # inches, including legends


def save_figure(path: Path, *panels: Callable) -> None:
    """Write a PNG to ``path``. Each of ``panels`` draws on the axes it is passed."""
    column_count = min(_MAX_PANEL_COLUMNS, len(panels))
    row_count = len(panels) // column_count
    size = max(_PANEL_WIDTH * column_count, _MIN_WIDTH), _PANEL_HEIGHT * row_count
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots(row_count, column_count, squeeze=False)
    for draw_panel, ax in zip(panels, axes.flat, strict=True):
        draw_panel(ax)
    with write_atomically(path) as file:
        figure.savefig(file, format="png", dpi=80)
