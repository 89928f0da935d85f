"""Ridge regression."""

from hybjax.models.ridge.family import RidgeFamily

__all__ = ["RidgeFamily"]
