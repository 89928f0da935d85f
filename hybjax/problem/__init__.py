"""The immutable input of a search, which model families and searches share."""

from hybjax.problem.base import DEFAULT_TOLERANCE, Problem

__all__ = ["DEFAULT_TOLERANCE", "Problem"]
