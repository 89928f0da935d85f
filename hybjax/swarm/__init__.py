"""The swarm: pure JAX functions on one state, which know nothing of models or data.

``state`` has the types and the ``Method`` protocol, and ``core`` the step that every
method shares. ``published`` and ``adaptive`` are the methods. The rest are operators.
"""

from hybjax.swarm.adaptive import Adaptive
from hybjax.swarm.core import ask, init, tell
from hybjax.swarm.limits import make_limits
from hybjax.swarm.published import Ga, Hyb, Pso
from hybjax.swarm.registry import METHODS, as_method, get_method_name
from hybjax.swarm.state import Candidates, Limits, Method, SortKey, State, Swarm

__all__ = [
    "METHODS",
    "Adaptive",
    "Candidates",
    "Ga",
    "Hyb",
    "Limits",
    "Method",
    "Pso",
    "SortKey",
    "State",
    "Swarm",
    "as_method",
    "ask",
    "get_method_name",
    "init",
    "make_limits",
    "tell",
]
