"""Skill by family, for a task whose error differs too much between families to be pooled."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from statistics import fmean

ERROR = "squared_error"
MEAN_SKILL = "mean_skill"
# A baseline with less error than this is wrong by rounding alone.
EXACT = 1e-12


@dataclass(frozen=True)
class FamilyScores:
    n: int
    metrics: dict[str, float]
    baselines: dict[str, dict[str, float]]

    @property
    def skill(self) -> float | None:
        return skill_of(self.metrics, self.baselines)


def least_error(baselines: Mapping[str, Mapping[str, float]]) -> float:
    return min(scores[ERROR] for scores in baselines.values())


def skill_of(
    metrics: Mapping[str, float], baselines: Mapping[str, Mapping[str, float]]
) -> float | None:
    """1 − error / the better baseline's error; None where that baseline is exact."""
    least = least_error(baselines)
    return None if least < EXACT else 1 - metrics[ERROR] / least


def pooled(families: Collection[FamilyScores]) -> tuple[dict[str, float], dict[str, float]]:
    """The metric that sums up the families, if there are any: the model's, and any baseline's.

    A family that loses to its baseline counts as 0, so that it cannot outweigh the others.
    """
    if not families:
        return {}, {}
    judged = [max(skill, 0.0) for family in families if (skill := family.skill) is not None]
    # Where every baseline is exact, it scores 1, which makes the split uninformative.
    return {MEAN_SKILL: fmean(judged or [0.0])}, {MEAN_SKILL: float(not judged)}
