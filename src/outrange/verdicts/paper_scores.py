"""The score that a task's source reports: ours, the baseline's and the published one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from outrange.core.formatting import percent, spell
from outrange.store.study_record import GroupEntry, Published, TaskEntry
from outrange.verdicts.results import StoredGroup
from outrange.verdicts.source_scores import PaperResult, paper_result
from outrange.verdicts.summary import GroupSummary

Table = tuple[list[str], list[list[str]]]
"""A header and rows, which start with the task and the model."""


def paper_score_of(group: StoredGroup) -> PaperResult | None:
    found = paper_result(group.task.paper_score, {run.entry.seed: run.tests for run in group.runs})
    if found is None:
        return None
    published = {
        table.source: scores[found.name]
        for table in group.task.published
        # A row that has the model's own label comes last, and so wins.
        for model, scores in sorted(table.scores.items(), key=lambda row: row[0] == group.model)
        if table.metric == found.metric and found.name in scores
        if model == group.entry.model or describes(model, group.entry)
    }
    return replace(found, published=published)


def paper_tables(groups: Sequence[GroupSummary]) -> dict[str, Table]:
    """By heading."""
    by_heading: dict[str, list[tuple[GroupSummary, PaperResult]]] = {}
    for group in groups:
        if found := group.paper_score:
            by_heading.setdefault(found.heading, []).append((group, found))
    return {heading: _table(own) for heading, own in by_heading.items()}


def _table(results: Sequence[tuple[GroupSummary, PaperResult]]) -> Table:
    sources = list(dict.fromkeys(source for _, found in results for source in found.published))
    rows = [
        [
            *(group.task, group.model),
            *map(percent, (found.mean, found.best, found.baseline)),
            *(percent(found.published.get(source)) for source in sources),
        ]
        for group, found in results
    ]
    return ["task", "model", "mean", "best seed", "baseline", *sources], rows


def without_paper_score(task: TaskEntry) -> Iterator[Published]:
    """The task's published tables, less those that the table of the paper's score shows whole."""
    for table in task.published:
        columns = {(table.metric, split) for scores in table.scores.values() for split in scores}
        paper = task.paper_score
        if not (paper and columns == {(paper.metric, paper.name)}):
            yield table
        elif table.note:
            yield table.model_copy(update={"scores": {}})


def describes(written: str, entry: GroupEntry) -> bool:
    """Whether all that a row of [published.scores] says, as in lstm (layers=2), is true of it."""
    name, _, rest = written.partition(" (")
    claims = set(filter(None, rest.removesuffix(")").split(", ")))
    values = {**(entry.train or {}), **entry.model_options}
    true = {f"{key}={spell(value)}" for key, value in values.items()}
    true |= {claim for claim in claims if f"{name} ({claim})" in entry.names}
    return written in entry.names or (name in entry.names and claims <= true)
