"""Model families: all that a search knows of a type of model."""

from hybjax.families.base import ModelFamily
from hybjax.families.messages import (
    FamilyTraits,
    Fidelity,
    FitBatch,
    FitResult,
    Importance,
    Proposal,
    RefitTask,
    Resources,
    State,
    Trial,
    TuningStep,
)
from hybjax.families.registry import get_family, list_family_names, register_family

__all__ = [
    "FamilyTraits",
    "Fidelity",
    "FitBatch",
    "FitResult",
    "Importance",
    "ModelFamily",
    "Proposal",
    "RefitTask",
    "Resources",
    "State",
    "Trial",
    "TuningStep",
    "get_family",
    "list_family_names",
    "register_family",
]
