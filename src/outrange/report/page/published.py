"""Published figures beside ours."""

from collections.abc import Sequence
from dataclasses import dataclass

from outrange.store.study_record import Published
from outrange.verdicts.cohorts import cohorts_of, pool
from outrange.verdicts.paper_scores import describes, without_paper_score
from outrange.verdicts.results import StoredGroup
from outrange.verdicts.splits import Scores
from outrange.verdicts.summary import GroupSummary


@dataclass(frozen=True)
class Ours:
    model: str
    scores: Scores
    baseline: Scores


@dataclass(frozen=True)
class PublishedRow:
    model: str
    theirs: Scores
    ours: list[Ours]
    """None where the study lacks the model; several where it has variants or several folders."""


@dataclass(frozen=True)
class Citation:
    """A published table, and the groups that it speaks of."""

    published: Published
    stored: list[StoredGroup]
    groups: list[GroupSummary]

    @property
    def tasks(self) -> list[str]:
        return list(dict.fromkeys(group.task for group in self.groups))

    @property
    def is_shared_note(self) -> bool:
        return not self.published.scores and len(self.tasks) > 1

    def rows(self, task: str | None = None) -> list[PublishedRow]:
        """Set its figures beside our scores on one task, or our means over all of its tasks."""
        stored = [group for group in self.stored if task in (None, group.task.label)]
        groups = [group for group in self.groups if task in (None, group.task)]
        return _rows(self.published, stored, groups)


def citations(stored: Sequence[StoredGroup], groups: Sequence[GroupSummary]) -> list[Citation]:
    """List each published table once, though every task and folder stores its own copy."""
    found: dict[str, Citation] = {}
    for kept, group in zip(stored, groups, strict=True):
        # A note is given each task's headline as its metric, which must not set the copies apart.
        own = {
            table.model_dump_json(exclude=None if table.scores else {"metric"}): table
            for table in without_paper_score(kept.task)
        }
        for key, table in own.items():
            citation = found.setdefault(key, Citation(table, [], []))
            citation.stored.append(kept)
            citation.groups.append(group)
    return list(found.values())


def _rows(
    published: Published, stored: Sequence[StoredGroup], groups: Sequence[GroupSummary]
) -> list[PublishedRow]:
    """Set published figures beside ours, which are means where the groups have several tasks."""

    def of(table: dict[str, Scores]) -> Scores:
        metric = published.metric
        return {split: scores[metric] for split, scores in table.items() if metric in scores}

    ours = []
    for cohort in cohorts_of(stored, groups):
        means = pool([member.summary for member in cohort.members])
        row = Ours(cohort.label, of(means.splits), of(means.baselines))
        ours.append((cohort.members[0].stored.entry, row))
    return [
        PublishedRow(
            model,
            theirs,
            [row for entry, row in ours if entry.model == model]
            or [row for entry, row in ours if describes(model, entry)],
        )
        for model, theirs in published.scores.items()
    ]
