"""Multilayer perceptrons, trained for all splits and settings in one batch.

``features`` prepares the inputs, ``training`` is the compiled loop, and ``export``
joins the trained networks into one of scikit-learn's.
"""

from hybjax.families.network.family import NetworkFamily

__all__ = ["NetworkFamily"]
