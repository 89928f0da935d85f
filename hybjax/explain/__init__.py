"""Feature effects, held-out comparisons and data diagnostics of a fitted model."""

from hybjax.explain.concerns import (
    Concern,
    ConcernWarning,
    follows_row_order,
    giveaway,
    too_few_rows,
)
from hybjax.explain.effects import effect
from hybjax.explain.held_out import compare, no_skill, quoted_metrics

__all__ = [
    "Concern",
    "ConcernWarning",
    "compare",
    "effect",
    "follows_row_order",
    "giveaway",
    "no_skill",
    "quoted_metrics",
    "too_few_rows",
]
