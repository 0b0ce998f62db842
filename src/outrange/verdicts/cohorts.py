"""One model's groups across tasks (a cohort), and the means that can compare those tasks."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Self

from outrange.core.formatting import spell
from outrange.store.records import Part
from outrange.verdicts.results import StoredGroup
from outrange.verdicts.splits import Scores, average
from outrange.verdicts.summary import (
    CohortSummary,
    GroupSummary,
    Pooled,
    by_task,
    count_verdicts,
    splits_of,
)

OUTSIDE = "mean outside"


class Program(Part):
    """What a task's facts say of its program."""

    program: str
    depth: int
    entropy: float
    needs_unseen: bool
    distinct: bool | None
    length_only: bool

    @classmethod
    def of(cls, group: StoredGroup) -> Self | None:
        """Read the facts, or give None unless the task says that it is a program."""
        return cls.model_validate(group.entry.facts) if "programs" in group.task.figures else None

    @property
    def failed_controls(self) -> list[str]:
        failed = {
            "needs unseen": self.needs_unseen,
            "not distinct": self.distinct is False,
            "length only": self.length_only,
        }
        return [name for name, fails in failed.items() if fails]


@dataclass(frozen=True)
class Member:
    """One task of a cohort, as it is stored and as it was judged."""

    stored: StoredGroup
    summary: GroupSummary
    program: Program | None


@dataclass(frozen=True)
class Cohort:
    """One model's groups on the tasks of a study."""

    model: str
    variant: str
    """The options in which its programs' tasks differ from the study's other programs'."""
    members: list[Member]
    has_unlike_tasks: bool
    left_out: Collection[str]
    """The tasks that are in no model's means."""

    @property
    def label(self) -> str:
        return f"{self.model}; {self.variant}" if self.variant else self.model

    def by_depth(self) -> dict[int, list[GroupSummary]]:
        found: dict[int, list[GroupSummary]] = {}
        for member in self.members:
            if member.program:
                found.setdefault(member.program.depth, []).append(member.summary)
        return dict(sorted(found.items()))

    def summarize(self) -> CohortSummary:
        def pooled(groups: list[GroupSummary]) -> Pooled:
            groups = list(map(with_outside, groups)) if self.has_unlike_tasks else groups
            return pool(groups, self.left_out)

        return CohortSummary(
            **dict(pooled([member.summary for member in self.members])),
            model=self.model,
            variant=self.variant,
            label=self.label,
            by_depth={depth: pooled(groups) for depth, groups in self.by_depth().items()},
        )


def cohorts_of(stored: Sequence[StoredGroup], summaries: Sequence[GroupSummary]) -> list[Cohort]:
    """Sort groups by model, and programs by format too, whose effect a mean would hide."""
    members = [Member(s, g, Program.of(s)) for s, g in zip(stored, summaries, strict=True)]
    formats = [_format_of(member) for member in members if member.program]
    keys = dict.fromkeys(key for options in formats for key in options)
    differing = [key for key in keys if len({options.get(key) for options in formats}) > 1]
    found: dict[tuple[str, str], list[Member]] = {}
    for member in members:
        options = _format_of(member) if member.program else {}
        variant = ", ".join(f"{key}={options[key]}" for key in differing if key in options)
        found.setdefault((member.summary.model, variant), []).append(member)
    unlike, left_out = _are_unlike(summaries), tasks_lacking_scores(summaries)
    return [Cohort(*key, own, unlike, left_out) for key, own in found.items()]


def tasks_lacking_scores(groups: Sequence[GroupSummary]) -> list[str]:
    """Name the tasks on which some model has not got the scores that another has.

    In the means, such a task would count against the others alone, so failing would pay.
    """
    scored = {group.model for group in groups if group.splits}

    def lacks(group: GroupSummary, rivals: Sequence[GroupSummary]) -> bool:
        stopped = any(run.verdict.is_of_stopped_run for run in group.runs)
        has_fewer = any(rival.splits.keys() - group.splits.keys() for rival in rivals)
        return stopped and has_fewer and group.model in scored

    return [task for task, own in by_task(groups).items() if any(lacks(g, own) for g in own)]


def _format_of(member: Member) -> dict[str, str]:
    return {
        key: spell(value)
        for key, value in member.stored.task.config.options.items()
        if key != "program"
    }


def pool(groups: Sequence[GroupSummary], left_out: Collection[str] = ()) -> Pooled:
    """Give the means over the tasks that count, all weighing the same, and the verdicts of all."""
    counted = [group for group in groups if group.splits and group.task not in left_out]

    def with_headline(table: Mapping[str, Scores], metric: str) -> dict[str, Scores]:
        return {split: {"headline": scores[metric], **scores} for split, scores in table.items()}

    return Pooled(
        tasks=len(counted),
        verdicts=count_verdicts(groups),
        splits=mean_by_split(with_headline(g.splits, g.headline) for g in counted),
        baselines=mean_by_split(with_headline(g.baselines, g.headline) for g in counted),
        causes=mean_by_split(group.causes for group in counted),
        outside_causes=mean_where_present([group.outside_causes for group in counted]),
    )


def mean_by_split(tables: Iterable[Mapping[str, Scores]]) -> dict[str, Scores]:
    found: dict[str, list[Scores]] = {}
    for table in tables:
        for split, scores in table.items():
            found.setdefault(split, []).append(scores)
    return {split: mean_where_present(scores) for split, scores in found.items()}


def mean_where_present(scores: Sequence[Scores]) -> Scores:
    """Average each metric over the scores that have it."""
    names = dict.fromkeys(name for each in scores for name in each)
    return {name: fmean(each[name] for each in scores if name in each) for name in names}


def _are_unlike(groups: Sequence[GroupSummary]) -> bool:
    """Tell whether the tasks share no outside split, so that only a mean can compare them."""
    outside = [own for group in groups if (own := group.planned_splits - {"id"})]
    return bool(outside) and not set.intersection(*outside)


def shared_splits(groups: Sequence[GroupSummary]) -> list[str]:
    """Give the columns of a table that holds several tasks."""
    return ["id", OUTSIDE] if _are_unlike(groups) else splits_of(groups)


def counted_outside(group: GroupSummary) -> list[str]:
    """Give the outside splits that count for a group's verdict."""
    left_out = ("id", *group.uninformative, *group.apart)
    return [split for split in group.splits if split not in left_out]


def with_outside(group: GroupSummary) -> GroupSummary:
    """Give a group one more split: the mean over the outside splits that count."""
    counted = counted_outside(group)

    def with_mean(by_split: dict[str, Scores]) -> dict[str, Scores]:
        outside = [scores for split, scores in by_split.items() if split in counted]
        return {**by_split, OUTSIDE: average(outside)} if outside else by_split

    causes = {OUTSIDE: group.outside_causes} if group.outside_causes else {}
    return group.model_copy(
        update={
            "splits": with_mean(group.splits),
            "baselines": with_mean(group.baselines),
            "causes": group.causes | causes,
        }
    )
