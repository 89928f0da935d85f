"""Paper 2's Fbeta study: the swarm alone, scored against known relevant features."""

from hybjax.studies.fbeta.study import fbeta_study

__all__ = ["fbeta_study"]
