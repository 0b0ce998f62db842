"""Cohorts: one model's groups across tasks, and the means over them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from outrange.core.formatting import spell
from outrange.report.results import StoredGroup
from outrange.report.summary.programs import Program
from outrange.report.summary.records import CohortSummary, GroupSummary, Pooled, count_verdicts
from outrange.report.summary.unlike_tasks import are_unlike, with_outside
from outrange.scoring.splits import Scores


@dataclass(frozen=True)
class Member:
    stored: StoredGroup
    summary: GroupSummary
    program: Program | None


@dataclass(frozen=True)
class Cohort:
    model: str
    variant: str
    """The options in which its programs' tasks differ from the study's other programs'."""
    members: list[Member]
    has_unlike_tasks: bool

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
            return pool(list(map(with_outside, groups)) if self.has_unlike_tasks else groups)

        return CohortSummary(
            **dict(pooled([member.summary for member in self.members])),
            model=self.model,
            variant=self.variant,
            label=self.label,
            by_depth={depth: pooled(groups) for depth, groups in self.by_depth().items()},
        )


def cohorts_of(stored: Sequence[StoredGroup], summaries: Sequence[GroupSummary]) -> list[Cohort]:
    """Programs are pooled only within a format: a mean over formats would hide their effect."""
    members = [Member(s, g, Program.of(s)) for s, g in zip(stored, summaries, strict=True)]
    formats = [_format_of(member) for member in members if member.program]
    keys = dict.fromkeys(key for options in formats for key in options)
    differing = [key for key in keys if len({options.get(key) for options in formats}) > 1]
    found: dict[tuple[str, str], list[Member]] = {}
    for member in members:
        options = _format_of(member) if member.program else {}
        variant = ", ".join(f"{key}={options[key]}" for key in differing if key in options)
        found.setdefault((member.summary.model, variant), []).append(member)
    unlike = are_unlike(summaries)
    return [Cohort(model, variant, own, unlike) for (model, variant), own in found.items()]


def _format_of(member: Member) -> dict[str, str]:
    return {
        key: spell(value)
        for key, value in member.stored.task.config.options.items()
        if key != "program"
    }


def pool(groups: Sequence[GroupSummary]) -> Pooled:
    """Every task weighs the same, whatever its verdict."""

    def with_headline(table: Mapping[str, Scores], metric: str) -> dict[str, Scores]:
        return {split: {"headline": scores[metric], **scores} for split, scores in table.items()}

    return Pooled(
        tasks=len(groups),
        verdicts=count_verdicts(groups),
        splits=mean_by_split(with_headline(g.splits, g.headline) for g in groups),
        baselines=mean_by_split(with_headline(g.baselines, g.headline) for g in groups),
        causes=mean_by_split(group.causes for group in groups),
        outside_causes=mean_where_present([group.outside_causes for group in groups]),
    )


def mean_by_split(tables: Iterable[Mapping[str, Scores]]) -> dict[str, Scores]:
    found: dict[str, list[Scores]] = {}
    for table in tables:
        for split, scores in table.items():
            found.setdefault(split, []).append(scores)
    return {split: mean_where_present(scores) for split, scores in found.items()}


def mean_where_present(scores: Sequence[Scores]) -> Scores:
    names = dict.fromkeys(name for each in scores for name in each)
    return {name: fmean(each[name] for each in scores if name in each) for name in names}
