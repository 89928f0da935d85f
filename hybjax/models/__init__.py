"""JAX solvers that replace the ``fit`` of particular scikit-learn estimators."""

from hybjax.models import glm, kernel_ridge, logistic, ridge  # noqa: F401 (they register)
from hybjax.models.base import (
    Family,
    FamilyReader,
    Fit,
    Fold,
    Shape,
    Unsupported,
    refit_settings,
    register,
)

__all__ = [
    "Family",
    "FamilyReader",
    "Fit",
    "Fold",
    "Shape",
    "Unsupported",
    "refit_settings",
    "register",
]
