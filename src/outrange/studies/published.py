"""The [[published]] tables of a study: others' figures, which the report shows beside ours."""

from collections.abc import Sequence

from outrange.core.errors import located
from outrange.core.options import Options
from outrange.store.records import Published
from outrange.studies.groups import Group
from outrange.studies.study_file import Table


class PublishedTable(Options):
    source: str
    """Who published them."""
    task: str | None = None
    """The label of the task that they belong to. By default, every task."""
    metric: str | None = None
    """By default, the task's headline."""
    note: str = ""
    scores: dict[str, dict[str, float]] = {}
    """By model label and split, as in transformer = {id = 0.947}."""


def parse_published(tables: Sequence[Table]) -> list[PublishedTable]:
    with located("[[published]]"):
        return [PublishedTable.parse(table) for table in tables]


def published_for(group: Group, tables: Sequence[PublishedTable]) -> list[Published]:
    headline = group.trials[0].setup.task.headline
    return [
        Published(source=t.source, metric=t.metric or headline, note=t.note, scores=t.scores)
        for t in tables
        if t.task in (None, group.task_label)
    ]
