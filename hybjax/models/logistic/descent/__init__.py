"""A specialized logistic solver, in which the folds share steps and Hessians."""

from hybjax.models.logistic.descent.rounds import MAX_HESSIAN_SIDE
from hybjax.models.logistic.descent.solver import DescentSolver

__all__ = ["MAX_HESSIAN_SIDE", "DescentSolver"]
