"""The verdicts that a model can get, and the typed findings that qualify one."""

from collections.abc import Hashable
from dataclasses import dataclass
from enum import StrEnum


class Verdict(StrEnum):
    """What the evidence says of a model. Each is equal to its name as a string."""

    GENERALIZES = "generalizes"
    PARTIAL = "partial"
    MEMORIZED = "memorized"
    UNSTABLE = "unstable"
    """No verdict holds for most seeds."""
    FIT = "fit"
    """It fit, and the task has no range outside."""
    DID_NOT_FIT = "did-not-fit"
    UNINFORMATIVE = "uninformative"
    UNFINISHED = "unfinished"
    DIVERGED = "diverged"
    FAILED = "failed"

    def __repr__(self) -> str:
        return repr(self.value)

    @property
    def is_of_outside(self) -> bool:
        """Whether the model fit its range, and was then judged outside it."""
        return self in (Verdict.GENERALIZES, Verdict.PARTIAL, Verdict.MEMORIZED)

    @property
    def is_of_stopped_run(self) -> bool:
        """Whether the run ended, or stands, short of the scores that judging needs."""
        return self in (Verdict.UNFINISHED, Verdict.DIVERGED, Verdict.FAILED)


@dataclass(frozen=True)
class Finding:
    """A fact that a reader of a verdict should know, as data.

    Each kind is a frozen dataclass, and registers its words with `wording.sentence`.
    """

    @property
    def key(self) -> Hashable:
        """What is the same for the same finding in another seed, whose figures may differ."""
        return type(self)


@dataclass(frozen=True)
class OnSplit(Finding):
    """A finding that each split can have once."""

    split: str

    @property
    def key(self) -> Hashable:
        return type(self), self.split
