"""The score that a task's source reports: ours, the baseline's and the published one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Protocol

from outrange.core.formatting import percent, spell
from outrange.core.metrics import PaperScore
from outrange.store.study_record import GroupEntry, Published, TaskEntry
from outrange.verdicts.findings import BaselinePassesPaper, Finding
from outrange.verdicts.results import StoredGroup
from outrange.verdicts.splits import Scores
from outrange.verdicts.summary import GroupSummary, PaperResult

Table = tuple[list[str], list[list[str]]]
"""A header and rows, which start with the task and the model."""


class _Scored(Protocol):
    @property
    def metrics(self) -> Scores: ...
    @property
    def baselines(self) -> dict[str, Scores]: ...


def paper_result(
    declared: PaperScore | None, tests: Mapping[int, Mapping[str, _Scored]]
) -> PaperResult | None:
    """Compute the declared score from `tests`, by seed and split, if any seed has all it takes."""
    if declared is None:
        return None
    metric, weights = declared.metric, declared.weights

    def mean(by_split: Sequence[Scores]) -> float:
        return fmean([scores[metric] for scores in by_split], list(weights.values()))

    whole = {
        seed: [own[split] for split in weights]
        for seed, own in tests.items()
        if all(split in own and metric in own[split].metrics for split in weights)
    }
    if not whole:
        return None
    seeds = {seed: mean([test.metrics for test in own]) for seed, own in whole.items()}
    every = [test.baselines for own in whole.values() for test in own]
    baselines = {
        name: fmean(mean([test.baselines[name] for test in own]) for own in whole.values())
        for name in every[0]
        if all(metric in found.get(name, ()) for found in every)
    }
    name = max(baselines, key=baselines.__getitem__, default="none")
    return PaperResult(
        name=declared.name,
        metric=metric,
        solved_at=declared.solved_at,
        mean=fmean(seeds.values()),
        best=max(seeds.values()),
        seeds=seeds,
        baseline=baselines.get(name, 0.0),
        baseline_name=name,
    )


def paper_score_of(group: StoredGroup) -> PaperResult | None:
    """Give a group's score, with the figures that its study cites for the same model."""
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


def paper_findings(found: PaperResult | None) -> Iterator[Finding]:
    """Give a finding if a trivial baseline would pass by the paper's own rule."""
    if found and found.baseline >= found.solved_at:
        yield BaselinePassesPaper(
            found.name, found.metric, found.solved_at, found.baseline_name, found.baseline
        )


def paper_tables(groups: Sequence[GroupSummary]) -> dict[str, Table]:
    """Lay the groups' scores out in tables, by heading."""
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
    """Give the task's published tables, less those that `paper_tables` shows whole."""
    for table in task.published:
        columns = {(table.metric, split) for scores in table.scores.values() for split in scores}
        paper = task.paper_score
        if not (paper and columns == {(paper.metric, paper.name)}):
            yield table
        elif table.note:
            yield table.model_copy(update={"scores": {}})


def describes(written: str, entry: GroupEntry) -> bool:
    """Tell whether a published row's name, such as lstm (layers=2), is true of a group."""
    name, _, rest = written.partition(" (")
    claims = set(filter(None, rest.removesuffix(")").split(", ")))
    values = {**(entry.train or {}), **entry.model_options}
    true = {f"{key}={spell(value)}" for key, value in values.items()}
    true |= {claim for claim in claims if f"{name} ({claim})" in entry.names}
    return written in entry.names or (name in entry.names and claims <= true)
