"""The model families by name."""

from hybjax.families.base import ModelFamily
from hybjax.families.kernel import KernelFamily
from hybjax.families.linear import LinearFamily
from hybjax.families.network import NetworkFamily
from hybjax.families.no_skill import NoSkillFamily
from hybjax.families.trees import TreesFamily

DEFAULT_FAMILIES = ("linear", "kernel", "trees")

# From the simplest, which wins a tie.
_FAMILIES: dict[str, ModelFamily] = {
    "linear": LinearFamily(),
    "kernel": KernelFamily(),
    "trees": TreesFamily(),
    "network": NetworkFamily(),
}


def register_family(family: ModelFamily) -> None:
    """Let ``families=`` take ``family.name`` in all later searches."""
    if not isinstance(family, ModelFamily) or not isinstance(family.name, str):
        raise TypeError(
            f"register_family takes a ModelFamily instance with a name, not {family!r}."
        )
    _FAMILIES[family.name] = family


def list_family_names() -> list[str]:
    """Return the names that ``families=`` takes, simplest first."""
    return list(_FAMILIES)


def get_family(name: str) -> ModelFamily:
    """Return the family of a searched or a saved model."""
    if name == NoSkillFamily.name:
        return NoSkillFamily()
    if name not in _FAMILIES:
        raise ValueError(
            f"The family {name!r} is not one of {list_family_names()}. Pass it to "
            "hybjax.families.register_family first."
        )
    return _FAMILIES[name]
