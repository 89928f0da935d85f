"""What each value of ``preset`` changes in a search."""

import math
from typing import NamedTuple

from hybjax.targets import Target


class Preset(NamedTuple):
    """How much time a search spends on accuracy.

    Attributes
    ----------
    medium_fold_count : int or None
        The folds of a table that is neither short nor tall. None is the usual five.
    held_out_rows : int
        Folds are used until they have held out this many rows.
    kernel_size_factor : int
        Multiplies the kernel's landmarks, and the rows of a wide table's ARD steps.
    max_tuned_classes : float
        With more, a family that has parameters for each class makes the fewest fits.
    tunes_trees : bool
        Whether the trees' regularization is tuned.
    refines_subset : bool
        Whether a swarm refines the winning family's subset.
    extra_members : tuple of str
        Families that are fitted on the chosen subset only, for the ensemble.
    shows_progress : bool
    """

    medium_fold_count: int | None = 3  # every row is held out, in half the time of five
    held_out_rows: int = 4000  # which separate losses to well within the slack
    kernel_size_factor: int = 1
    max_tuned_classes: float = 8  # above it, one fit takes as long as a binary search
    tunes_trees: bool = False
    refines_subset: bool = False
    extra_members: tuple[str, ...] = ()
    shows_progress: bool = False

    def has_many_classes(self, target: Target) -> bool:
        """Return True if ``target`` has more than ``max_tuned_classes`` classes."""
        return target.raw_score_count > self.max_tuned_classes


PRESETS = {
    "default": Preset(),
    "best": Preset(
        medium_fold_count=None,
        held_out_rows=16_000,  # halves a score's standard error
        kernel_size_factor=2,  # lowers a smooth table's loss by 1 to 3%
        max_tuned_classes=math.inf,
        tunes_trees=True,
        refines_subset=True,
        extra_members=("network",),
        shows_progress=True,
    ),
}
