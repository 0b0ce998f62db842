"""The verdicts that a model can get, and the typed findings that qualify one."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum


class Verdict(StrEnum):
    """What the evidence says of a model. Each is equal to its name as a string."""

    GENERALIZES = "generalizes"
    BRITTLE = "brittle"
    """It keeps its skill on every outside split, but not on some family of the challenge."""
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
        return self in (Verdict.GENERALIZES, Verdict.BRITTLE, Verdict.PARTIAL, Verdict.MEMORIZED)

    @property
    def is_of_stopped_run(self) -> bool:
        """Whether the run ended, or stands, short of the scores that judging needs."""
        return self in (Verdict.UNFINISHED, Verdict.DIVERGED, Verdict.FAILED)


def majority(verdicts: Sequence[Verdict]) -> tuple[Verdict, int]:
    """Give a group's verdict, and how many seeds have the commonest one."""
    verdict, count = Counter(verdicts).most_common(1)[0]
    return (verdict if 2 * count > len(verdicts) else Verdict.UNSTABLE), count


@dataclass(frozen=True)
class Finding:
    """A fact that a reader of a verdict should know, as data.

    Each kind is a frozen dataclass, and registers its words with `wording.sentence`.
    """

    @property
    def key(self) -> object:
        """What is the same for the same finding in another seed, whose figures may differ."""
        return type(self)


@dataclass(frozen=True)
class OnSplit(Finding):
    """A finding that each split can have once."""

    split: str

    @property
    def key(self) -> object:
        return type(self), self.split


# The evidence on one split


@dataclass(frozen=True)
class RepeatedRows(OnSplit):
    """Rows of a file were copies of others, and did not count."""

    rows: int


@dataclass(frozen=True)
class NotFinite(OnSplit):
    """The model's output was NaN or infinite on this share of the examples."""

    share: float


@dataclass(frozen=True)
class FailingEnd(OnSplit):
    """The longest examples fall short, although the split's mean does not."""

    length: int
    score: float
    """From that length on."""
    mean: float


@dataclass(frozen=True)
class NeedsTrueTokens(OnSplit):
    """The model is lost when it goes on from its own tokens."""

    generated_accuracy: float
    wholly_right: float | None


# What the verdict leaves out


@dataclass(frozen=True)
class LeftOut(Finding):
    """Splits do not count toward the verdict. Each subclass is a reason."""

    splits: tuple[str, ...]

    @property
    def key(self) -> object:
        return LeftOut, self.splits


@dataclass(frozen=True)
class TooFewExamples(LeftOut):
    """The splits are too small to show anything."""

    examples: int
    needed: int


@dataclass(frozen=True)
class TrainedOn(LeftOut):
    """This share of the splits' inputs was in the training set."""

    share: float


@dataclass(frozen=True)
class TrainedOnEarlier(LeftOut):
    """The starting weights were trained on the splits' range."""


@dataclass(frozen=True)
class SolvedByBaseline(LeftOut):
    """A trivial baseline leaves the model nothing to show."""


@dataclass(frozen=True)
class NotTested(LeftOut):
    """The splits would count, but have no scores."""

    @property
    def key(self) -> object:
        return NotTested


# How much the verdict says


@dataclass(frozen=True)
class NoOutsideSplit(Finding):
    """The task has no outside split that counts, and perhaps some that are judged apart."""

    apart: tuple[str, ...]


@dataclass(frozen=True)
class NoLongerSplit(Finding):
    """The verdict says nothing of inputs longer than those of training."""


@dataclass(frozen=True)
class Drifts(Finding):
    """The model loses most of its skill, but only far past its training range."""

    trained: int
    holds_to: int


@dataclass(frozen=True)
class NoLadder(Finding):
    """How far the verdict holds is estimated from the tests' own examples."""


@dataclass(frozen=True)
class FailsWhenShorter(Finding):
    """The model falls short on splits below its training range."""

    splits: tuple[str, ...]


@dataclass(frozen=True)
class FewWhollyRight(Finding):
    """The headline is good, but few of the model's own answers have no wrong token."""

    shares: Mapping[str, float | None]
    """By split."""


@dataclass(frozen=True)
class CloseToThreshold(Finding):
    """Other examples might put these splits on the other side of `generalizes`."""

    splits: tuple[str, ...]


@dataclass(frozen=True)
class ChangedThresholds(Finding):
    """The verdict was reached with other thresholds than the usual ones."""

    changes: Mapping[str, tuple[float, float]]
    """The value and the default, by name."""


@dataclass(frozen=True)
class Remark(Finding):
    """Words that came ready made, from a task or from a run's fit.json. They are only shown."""

    topic: str
    text: str

    @property
    def key(self) -> object:
        return Remark, self.topic


# The challenge


@dataclass(frozen=True)
class FailsOnFamily(Finding):
    """On a family of the challenge, the score is clearly under what `generalizes` allows."""

    family: str
    split: str | None
    """Where it fails in one split's range alone, that split."""
    examples: int
    score: float
    needed: float

    @property
    def key(self) -> object:
        return FailsOnFamily, self.family


@dataclass(frozen=True)
class NotChallenged(Finding):
    """The model would generalize, but has met no families."""

    is_possible: bool = True
    """False for a task of stored rows, which cannot answer new inputs."""


@dataclass(frozen=True)
class SearchFailed(Finding):
    """The tests settle the verdict, but the search for a smallest wrong input raised an error."""

    cause: str


# A group of seeds


@dataclass(frozen=True)
class InSomeSeeds(Finding):
    """Not every seed has this finding, or not with the same figures."""

    finding: Finding
    seed: int
    """The first that has it."""
    having: int
    seeds: int


@dataclass(frozen=True)
class AsVariant(Finding):
    """Another row's trained runs were tested with these options, or on the inputs of this file."""

    changes: Mapping[str, object]
    inputs: str | None
    changes_task: bool


@dataclass(frozen=True)
class Tuned(Finding):
    """These values won on the validation split."""

    trials: int
    values: Mapping[str, object]


@dataclass(frozen=True)
class WinnerAtEdge(Finding):
    """The value that won is the smallest or the largest that was tried."""

    option: str
    value: object
    is_smallest: bool


@dataclass(frozen=True)
class RatesThatFit(Finding):
    """The band of learning rates at which a trial fit the validation split."""

    rates: tuple[float, ...]
    others: Mapping[float, int]
    """The rates that did not, each with the most examples that it was given."""


class Trend(StrEnum):
    """What the validation loss did over the last half of training, the most hopeful first."""

    FALLING = "falling"
    FLAT = "flat"
    UNKNOWN = "unknown"
    RISING = "rising"
    """It rose, far above the training loss."""


@dataclass(frozen=True)
class DidNotFit(Finding):
    """Seeds did not fit their range in this many examples."""

    examples: int
    trend: Trend
    seeds: tuple[int, ...]
    """Empty if it is all of them."""
    more_steps: int | None
    """The `train.max_steps` to try next, where more training could help."""


@dataclass(frozen=True)
class SeedsDisagree(Finding):
    """No verdict holds for most seeds."""

    counts: Mapping[Verdict, int]


@dataclass(frozen=True)
class UnseenTokens(Finding):
    """Tokens that training never showed could alone take these splits under the threshold."""

    splits: tuple[str, ...]


@dataclass(frozen=True)
class StartedFromWeights(Finding):
    """Training went on from weights that had seen this many examples."""

    examples: int


@dataclass(frozen=True)
class DamagedCurves(Finding):
    """The training curves of these seeds cannot be read."""

    seeds: tuple[int, ...]


@dataclass(frozen=True)
class BaselinePassesPaper(Finding):
    """By the rule of the task's source, a trivial baseline has solved the task."""

    name: str
    metric: str
    solved_at: float
    baseline_name: str
    baseline: float


@dataclass(frozen=True)
class FromEarlierReport(Finding):
    """The runs are gone, so the scores are those that summary.json held."""


@dataclass(frozen=True)
class ByOlderRules(Finding):
    """The verdict is the first release's, and the runs that could check it are gone."""
