"""The swarm that learns from its own history.

``window`` keeps the history, ``surrogate`` is a regression on it, and ``method`` draws
candidates with its help.
"""

from hybjax.swarm.adaptive.method import Adaptive

__all__ = ["Adaptive"]
