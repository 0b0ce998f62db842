"""Which published figures stand at the top of the page, and which with their task."""

from collections.abc import Sequence
from dataclasses import dataclass

from outrange.report.comparisons import PublishedRow, published_rows
from outrange.report.results import StoredGroup
from outrange.report.summary import GroupSummary
from outrange.store.records import Published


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
        """Beside our scores on one task, or our means over all of its tasks."""
        stored = [group for group in self.stored if task in (None, group.task.label)]
        groups = [group for group in self.groups if task in (None, group.task)]
        return published_rows(self.published, stored, groups)


def citations(stored: Sequence[StoredGroup], groups: Sequence[GroupSummary]) -> list[Citation]:
    """Each once, though every task and folder stores its own copy."""
    found: dict[str, Citation] = {}
    for kept, group in zip(stored, groups, strict=True):
        # A note is given each task's headline as its metric, which must not set the copies apart.
        own = {
            table.model_dump_json(exclude=None if table.scores else {"metric"}): table
            for table in kept.task.published
        }
        for key, table in own.items():
            citation = found.setdefault(key, Citation(table, [], []))
            citation.stored.append(kept)
            citation.groups.append(group)
    return list(found.values())
