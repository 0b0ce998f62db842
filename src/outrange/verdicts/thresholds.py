"""The thresholds of a verdict, which a study can change."""

from typing import Self

from pydantic import Field, model_validator

from outrange.core.options import Options, Share


class Thresholds(Options):
    """The levels of skill that part one verdict from another.

    Skill is 0 at the best trivial baseline's score, and 1 for a perfect one.
    """

    fit: Share = Field(0.75, gt=0)
    """A seed whose `id` skill is lower did not fit."""
    generalizes: Share = 0.9
    """The share of its `id` skill that a seed must keep outside, to generalize."""
    memorized: Share = 0.5
    """A seed that keeps less than this share of its `id` skill memorized."""
    uninformative: Share = Field(0.99, gt=0)
    """A split whose baseline scores this much is left out of the verdict."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.memorized > self.generalizes:
            raise ValueError("memorized is above generalizes. Lower it.")
        return self

    def skill(self, score: float, baseline: float) -> float | None:
        """Turn a score into skill, or None where the baseline leaves nothing to show."""
        return None if baseline >= self.uninformative else (score - baseline) / (1 - baseline)

    def changes(self) -> dict[str, tuple[float, float]]:
        """Give the value and the default of each threshold that was changed."""
        return {
            name: (value, default)
            for name, value in self
            if value != (default := Thresholds.model_fields[name].default)
        }
