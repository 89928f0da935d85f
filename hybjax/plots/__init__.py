"""Plots of result tables. Each draws on ``ax``, or on new axes, and returns them."""

from hybjax.plots.search import plot_convergence, plot_front, plot_stability

__all__ = ["plot_convergence", "plot_front", "plot_stability"]
