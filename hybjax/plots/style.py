"""The colours and the axis style that all plots share."""

from matplotlib.axes import Axes

PRIMARY, ACCENT, MUTED = "#1f5f8b", "#d1495b", "#8a97a3"


def prepare_axes(ax: Axes | None, xlabel: str, ylabel: str) -> Axes:
    """Return ``ax``, or new axes, styled and labelled ``xlabel`` and ``ylabel``."""
    if ax is None:
        # pyplot starts a GUI backend, which callers that pass axes do not need.
        from matplotlib import pyplot

        ax = pyplot.subplots(layout="constrained")[1]
    ax.set(xlabel=xlabel, ylabel=ylabel, axisbelow=True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.25)
    return ax
