"""Whether one result is better than another, by more than their seeds differ."""

from statistics import median_low
from typing import Literal

from outrange.studies.atlas.stored import Result

Standing = Literal["ahead", "level", "behind"]

LEVELS = {"diverged": 0, "did-not-fit": 0, "memorized": 1, "partial": 2, "generalizes": 3}
SKILL_MARGIN, REACH_RATIO = 0.05, 1.5


def level(result: Result) -> int | None:
    """That of the middle seed, so `unstable` has one too. None where a seed has no verdict."""
    if any(seed.verdict not in LEVELS for seed in result.seeds):
        return LEVELS.get(result.verdict)
    return median_low(LEVELS[seed.verdict] for seed in result.seeds)


def standing(result: Result, other: Result) -> Standing | None:
    """Where `result` stands against `other`, if both have a verdict."""
    own, theirs = level(result), level(other)
    if own is None or theirs is None:
        return None
    if own != theirs:
        return "ahead" if own > theirs else "behind"
    # The outside scores of a model that did not fit mean nothing.
    leads, trails = _leads(result, other), _leads(other, result)
    if not own or leads == trails:
        return "level"
    return "ahead" if leads else "behind"


def _leads(result: Result, other: Result) -> bool:
    """In skill or in reach, with its worst seed against the other's best."""
    own, theirs = ([max(s.outside_skill or 0, 0) for s in r.seeds] for r in (result, other))
    reach, rival = ([seed.holds_to or 0 for seed in r.seeds] for r in (result, other))
    holds_further = all(rival) and min(reach) > REACH_RATIO * max(rival)
    return holds_further or min(own) > max(theirs) + SKILL_MARGIN
