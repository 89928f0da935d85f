"""Gradient-boosted trees by LightGBM, with native categories and missing values."""

from hybjax.families.trees.family import TreesFamily

__all__ = ["TreesFamily"]
