"""Kernel ridge with a Matérn 3/2 kernel that learns a length scale for each column.

``features`` transforms the columns, and ``table`` keeps them on a device. ``learning``
fits their scales, ``metric_learning`` combines the selected ones linearly, ``ridge``
solves for the model at given scales, and ``model`` exports it to scikit-learn.
"""

from hybjax.families.kernel.family import KernelFamily

__all__ = ["KernelFamily"]
