"""How a report shows a scorer: an error as a loss, and F1 or AUC as itself."""

from dataclasses import dataclass

from hybjax.cli.io.result import Result
from hybjax.metrics import convert_score_to_loss, get_loss_name


@dataclass(frozen=True)
class Measure:
    """The display of the scorer named ``scoring``."""

    scoring: str

    @property
    def is_loss(self) -> bool:
        """True if lower values are better."""
        return convert_score_to_loss(self.scoring, 0) == 0

    @property
    def name(self) -> str:
        return get_loss_name(self.scoring).removeprefix("1 - ")

    @property
    def phrase(self) -> str:
        """The name as the subject of a sentence: "the RMSE", or "Harrell's C"."""
        return self.name if "'s " in self.name else f"the {self.name}"

    def convert_score(self, score: float | None) -> float | None:
        """Return the displayed value of a scikit-learn ``score``."""
        return -score if self.is_loss and score is not None else score

    def get_difference_scale(self, score: float | None) -> float:
        """Return the magnitude that sets the decimals of differences from ``score``.

        They get one more decimal than a loss, or three decimals of a score up to 1.
        """
        return abs(score or 0) / 10 if self.is_loss else 0.1

    def convert_loss(self, row: Result) -> list[float | None]:
        """Return the displayed value of a ``held_out`` row, and its interval's ends."""
        values = [row[key] for key in ("loss", "loss_low", "loss_high")]
        if self.is_loss:
            return values
        value, high, low = (None if each is None else 1 - each for each in values)
        return [value, low, high]

    def convert_difference(self, row: Result) -> list[float | None]:
        """Return a ``held_out`` row less the selected model's, and its interval."""
        values = [row[key] for key in ("difference", "low", "high")]
        if self.is_loss:
            return values
        value, high, low = (None if each is None else -each for each in values)
        return [value, low, high]
