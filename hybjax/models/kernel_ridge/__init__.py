"""Kernel ridge regression."""

from hybjax.models.kernel_ridge.family import KernelRidgeFamily

__all__ = ["KernelRidgeFamily"]
