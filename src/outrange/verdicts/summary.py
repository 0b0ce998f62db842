"""summary.json: each group's verdict, and the numbers behind it."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

from pydantic import WrapValidator

from outrange.core.errors import InputError
from outrange.core.formatting import metric_name
from outrange.store.records import Part, Record
from outrange.verdicts.evidence.challenge import Challenge, Counterexample
from outrange.verdicts.findings import Verdict
from outrange.verdicts.intervals import Interval
from outrange.verdicts.splits import Scores
from outrange.verdicts.wording import Note, reach_phrase

NEARLY_ALL = 0.95
MAX_WITHOUT_OVERVIEW = 4
MAX_MODELS = 9
"""A task with no more models than this, which fill one sheet, always shows each of them."""
MAX_GROUPS = 27
"""With more in the featured tasks together, the other tasks show only featured models."""

# Pydantic would copy a Note into a plain string, which has lost its finding.
_Note = Annotated[str, WrapValidator(lambda it, check: it if isinstance(it, Note) else check(it))]


class FamilySeed(Part):
    """One seed's error on one family and split."""

    error: float
    baseline: float
    """The better baseline's error."""
    skill: float | None


class FamilySplit(Part):
    """Means over the seeds that have scores."""

    metrics: Scores
    baselines: dict[str, Scores]
    skill: float | None
    """None where a baseline is exact."""
    interval: Interval | None
    overlaps: Scores
    gate: Scores
    seeds: dict[int, FamilySeed]

    @property
    def wins(self) -> int:
        """How many seeds beat both baselines."""
        return sum((seed.skill or 0) > 0 for seed in self.seeds.values())


class FamilySummary(Part):
    """A group's verdict on one family of number sequences, and its scores by split."""

    verdict: Verdict | None
    """None where a baseline is exact, or there is no outside split."""
    verdict_count: int
    splits: dict[str, FamilySplit]

    @property
    def repeats_training(self) -> bool:
        shares = (split.overlaps.get("normalized_overlap", 0) for split in self.splits.values())
        return min(shares) >= NEARLY_ALL


@dataclass(frozen=True)
class PaperResult:
    """The score that a task's source reports, beside that of the best trivial baseline."""

    name: str
    metric: str
    solved_at: float
    mean: float
    best: float
    """Of the seeds. It is chosen on the tests, so it flatters a model, as some papers do."""
    seeds: dict[int, float]
    baseline: float
    baseline_name: str
    published: dict[str, float] = field(default_factory=dict)
    """The study's published figures for this model, by source."""

    @property
    def heading(self) -> str:
        return f"The paper's score, {metric_name(self.metric)} on {self.name}"


class SeedSummary(Part):
    """One seed's verdict and scores."""

    seed: int
    run: str
    tests: dict[str, str] | None = None
    """The names of the tests' files, by split."""
    verdict: Verdict
    far_verdict: Verdict | None
    holds_to: int | None = None
    fails_at: int | None = None
    notes: list[str] = []
    failure: str | None
    splits: dict[str, Scores]
    baselines: dict[str, Scores]
    """The best baseline's score, by split and metric."""
    skill: dict[str, float | None]
    parameters: int | None
    state_size: int | None = None
    state_length: int | None = None
    examples_seen: int | None
    examples_needed: int | None = None
    """With `train.max_steps`, the first budget at which it fit."""
    train_seconds: float | None
    test_seconds: float
    causes: dict[str, Scores] = {}
    """By split and cause: the share of all answers that are wrong by it."""
    challenge: Challenge | None = None
    """None if it did not fit, has no range outside, or has not been challenged."""


class GroupSummary(Part):
    """The verdict of one model on one task, and its scores over the seeds."""

    task: str
    model: str
    verdict: Verdict
    verdict_count: int
    """How many seeds have the commonest verdict."""
    far_verdict: Verdict | None
    far_verdict_count: int
    apart: list[str] = []
    """The tested splits that `far_verdict` is of."""
    holds_to: int | None = None
    """From the training range upward, the greatest rung of lengths that most seeds hold to."""
    fails_at: int | None = None
    """The next rung, if they fail there. Without one, they hold at least that far."""
    notes: list[_Note] = []
    """What qualifies the verdict, or why there is none."""
    seeds: list[int]
    headline: str
    splits: dict[str, Scores]
    """Means over the seeds that have scores."""
    intervals: dict[str, dict[str, Interval | None]]
    baselines: dict[str, Scores]
    uninformative: list[str]
    """The tested splits that the verdict leaves out."""
    overlap: dict[str, float]
    unseen_tokens: dict[str, float]
    parameters: int | None
    state_size: int | None = None
    """The numbers that it carries from one decoding step to the next, if it has a cache."""
    state_length: int | None = None
    """After how many tokens they were counted, if they grow."""
    examples_seen: int | None
    examples_needed: int | None = None
    """With `train.max_steps`, the least budget at which more than half of its seeds had fit."""
    max_steps: int | None = None
    """The ceiling of its doubling, if it doubled."""
    more_steps: int | None = None
    """The `train.max_steps` to try next, if a seed did not fit and more training could help."""
    rates_that_fit: list[float] = []
    """With `train.max_steps`, the learning rates of [tune] at which a trial fit `val`."""
    train_seconds: float | None
    """The mean of one seed."""
    built_in: str
    """What the model's design gives it for free."""
    thresholds: dict[str, float]
    grid: dict[str, Any] = {}
    """The model's values from [grid]."""
    facts: dict[str, Any] = {}
    causes: dict[str, Scores] = {}
    outside_causes: Scores = {}
    """The mean over the outside splits."""
    main_cause: str | None = None
    """The commonest outside the range; None if no answer there is wrong by a known cause."""
    families: dict[str, FamilySummary] = {}
    paper_score: PaperResult | None = None
    """The figure that the task's source reports, where it has one of its own."""
    runs: list[SeedSummary]

    @property
    def apart_verdict(self) -> str:
        return f"{', '.join(self.apart)}: {self.far_verdict}" if self.far_verdict else ""

    @property
    def reach(self) -> str:
        return reach_phrase(self.holds_to, self.fails_at)

    @property
    def counterexample(self) -> Counterexample | None:
        """The shortest input that any seed was found to get wrong."""
        found = (run.challenge.counterexample for run in self.runs if run.challenge)
        return min(filter(None, found), key=lambda one: len(one.input), default=None)

    @property
    def planned_splits(self) -> set[str]:
        """The splits that it will have scores on once every run has been tested."""
        return {*self.splits, *(split for run in self.runs for split in run.tests or ())}

    def family_split(self, family: str, split: str) -> FamilySplit | None:
        return self.families[family].splits.get(split) if family in self.families else None


class Pooled(Part):
    """Means over tasks. The metric `headline` takes each task's own."""

    tasks: int
    verdicts: dict[Verdict, int]
    splits: dict[str, Scores]
    baselines: dict[str, Scores]
    causes: dict[str, Scores]
    outside_causes: Scores


class CohortSummary(Pooled):
    """One model's means over tasks."""

    model: str
    variant: str
    label: str
    by_depth: dict[int, Pooled]


class Difference(Part):
    """A model's headline score less the reference's, paired by seed."""

    task: str
    model: str
    reference: str
    split: str
    metric: str
    seeds: int
    mean: float
    interval: Interval | None


class Summary(Record):
    """A study's verdicts and scores, as summary.json holds them."""

    name: str
    groups: list[GroupSummary]
    differences: list[Difference] = []
    across_tasks: list[CohortSummary] = []
    warnings: list[str]
    figures: list[str]
    detail: list[str] = []
    """The tasks and models whose figures were asked for."""


def read_summary(folder: Path) -> Summary | None:
    """Read a folder's summary.json, or give None if it has none that can be read."""
    try:
        return Summary.read(folder / "summary.json")
    except InputError:
        return None


def outside_means(by_split: Mapping[str, Scores], apart: Collection[str]) -> Scores:
    """Average over the outside splits that are not judged apart, all weighing the same."""
    outside = [scores for split, scores in by_split.items() if split not in ("id", *apart)]
    return average_shares(outside)


def average_shares(shares: Sequence[Scores]) -> Scores:
    """Average the shares of causes. A cause that one of them lacks did not occur there."""
    names = dict.fromkeys(name for each in shares for name in each)
    return {name: fmean(each.get(name, 0.0) for each in shares) for name in names}


def by_task(groups: Sequence[GroupSummary]) -> Mapping[str, list[GroupSummary]]:
    tasks: dict[str, list[GroupSummary]] = {}
    for group in groups:
        tasks.setdefault(group.task, []).append(group)
    return tasks


def count_verdicts(groups: Sequence[GroupSummary]) -> dict[Verdict, int]:
    return dict(Counter(group.verdict for group in groups).most_common())


def families_of(groups: Sequence[GroupSummary]) -> list[str]:
    return list(dict.fromkeys(family for group in groups for family in group.families))


def splits_of(groups: Sequence[GroupSummary]) -> list[str]:
    return list(dict.fromkeys(split for group in groups for split in group.splits))


def has_overview(tasks: int) -> bool:
    """Tell whether a study has so many tasks that it is summed up across them."""
    return tasks > MAX_WITHOUT_OVERVIEW
