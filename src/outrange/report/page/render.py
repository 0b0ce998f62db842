"""Renders report.html, one file that needs no network and no script."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from outrange.core import formatting
from outrange.core.privacy import shareable
from outrange.report import wording
from outrange.report.featured import MAX_SEEDS, MAX_WITH_TABLES
from outrange.report.page.evidence_tables import TABLES, EvidenceTable
from outrange.report.page.published import citations
from outrange.report.page.samples import samples_of
from outrange.report.pictures import Picture
from outrange.report.wording import MARKS
from outrange.verdicts.cohorts import OUTSIDE, Program, shared_splits, with_outside
from outrange.verdicts.findings import Verdict
from outrange.verdicts.notes import groups_by_note, merged_notes, qualified
from outrange.verdicts.paper_scores import paper_tables
from outrange.verdicts.results import Results, StoredGroup
from outrange.verdicts.splits import Scores, average
from outrange.verdicts.summary import (
    MAX_MODELS,
    GroupSummary,
    Summary,
    by_task,
    count_verdicts,
    families_of,
    has_overview,
    splits_of,
)

MAX_COLUMNS, MAX_COLUMNS_IN_WORDS = 24, 4

Pair = tuple[str, str]
"""A task and a model."""


@dataclass(frozen=True)
class Grid:
    """The grid of verdicts that opens the page, and where each note on them stands."""

    rows: dict[str, list[GroupSummary | None]]
    columns: list[str]
    """The models, or the tasks where models are too many for columns."""
    anchors: dict[Pair, str]
    """Where each group's evidence is."""
    notes: list[str]
    """Those that stand under the grid. The others are one group's own, and on its card."""
    numbers: dict[str, int]
    """By a group's note, its number among them."""
    starred: set[Pair]

    @property
    def in_words(self) -> bool:
        return len(self.columns) <= MAX_COLUMNS_IN_WORDS

    def has_star(self, group: GroupSummary) -> bool:
        return (group.task, group.model) in self.starred

    def anchor(self, group: GroupSummary) -> str:
        return self.anchors[group.task, group.model]

    def own_notes(self, group: GroupSummary) -> Iterator[str]:
        return (note for note in group.notes if note not in self.numbers)

    def note_numbers(self, group: GroupSummary) -> list[int]:
        return sorted(self.numbers[note] for note in group.notes if note in self.numbers)


def grid_of(groups: Sequence[GroupSummary], with_cards: Collection[Pair]) -> Grid:
    """Lay out the grid. `with_cards` are the groups that have a card to hold their own notes."""
    cells = {(group.task, group.model): group for group in groups}
    tasks, models = (list(dict.fromkeys(labels)) for labels in zip(*cells, strict=True))
    if is_turned := len(models) > max(MAX_COLUMNS, len(tasks)):
        rows = {model: [cells.get((task, model)) for task in tasks] for model in models}
    else:
        rows = {task: [cells.get((task, model)) for model in models] for task in tasks}
    shared = [
        note
        for note, (first, *others) in groups_by_note(groups).items()
        if others or (first.task, first.model) not in with_cards
    ]
    lines = merged_notes(groups, shared)
    return Grid(
        rows,
        tasks if is_turned else models,
        {pair: f"evidence-{number}" for number, pair in enumerate(cells, 1)},
        lines,
        # The last line of a list that was cut says where the rest are.
        {note: min(number, len(lines)) for number, note in enumerate(shared, 1)},
        {(group.task, group.model) for group in qualified(groups)},
    )


@dataclass(frozen=True)
class Section:
    """One task's part of the page."""

    number: int
    stored: Sequence[StoredGroup]
    groups: Sequence[GroupSummary]
    models: Collection[str]
    """Those that are shown one by one: in figures and sample answers."""
    pictures: Sequence[Picture]
    featured: bool

    @property
    def program(self) -> Program | None:
        return Program.of(self.stored[0])

    @property
    def families(self) -> list[str]:
        return families_of(self.groups)

    @property
    def evidence_tables(self) -> list[EvidenceTable]:
        return [tabulate(self.stored, self.groups) for tabulate in TABLES]

    @property
    def has_cards(self) -> bool:
        """Whether each model's evidence is put into words, besides its row in the table."""
        return len(self.groups) <= max(MAX_MODELS, len(self.models))

    @property
    def folds_seeds(self) -> bool:
        """Whether a row for each seed would bury the means."""
        return len(self.models) < len(self.groups) or any(
            len(group.seeds) > MAX_SEEDS for group in self.groups
        )

    @cached_property
    def baselines(self) -> dict[str, dict[str, Scores]]:
        """Every baseline, by name and split, averaged over the runs."""
        found: dict[str, dict[str, list[Scores]]] = {}
        for run in (run for group in self.stored for run in group.runs):
            for split, test in run.tests.items():
                for name, scores in test.baselines.items():
                    found.setdefault(name, {}).setdefault(split, []).append(scores)
        return {
            name: {split: average(scores) for split, scores in splits.items()}
            for name, splits in found.items()
        }


def notebook_table(summary: Summary, failures: list[str]) -> str:
    """Render the table that a notebook shows for a report."""
    return template("notebook.html").render(
        summary=summary,
        failures=failures,
        tasks=by_task(summary.groups),
        splits_of=splits_of,
        merged_notes=merged_notes,
        paper_tables=paper_tables(summary.groups),
    )


def render_page(
    results: Results,
    summary: Summary,
    sections: Sequence[Section],
    overview: Sequence[Picture],
    earlier: Sequence[Picture],
) -> str:
    """Render report.html. `earlier` are pictures that are kept from an earlier report."""
    is_large, cited = has_overview(len(sections)), citations(results.groups, summary.groups)
    detailed = [s for s in sections if s.featured or len(sections) <= MAX_WITH_TABLES]
    with_cards = {(g.task, g.model) for s in detailed if s.has_cards for g in s.groups}
    return template("report.html").render(
        grid=grid_of(summary.groups, with_cards),
        summary=summary,
        studies=results.studies,
        sections=sections,
        detailed=detailed,
        is_large=is_large,
        overview=overview,
        earlier=earlier,
        further_metrics=_further_metrics(results.groups),
        paper_tables=paper_tables(summary.groups),
        cited_on_top=[c for c in cited if is_large or c.is_shared_note],
        cited_with_tasks=[c for c in cited if not (is_large or c.is_shared_note)],
        has_few_models=len(summary.across_tasks) <= MAX_MODELS,
        gaps={(gap.task, gap.model, gap.split): gap for gap in summary.differences},
        count_verdicts=count_verdicts,
        splits_of=splits_of,
        shared_splits=shared_splits,
        with_outside=with_outside,
        outside=OUTSIDE,
        samples_of=samples_of,
        machines_of=_machines_of,
    )


def _further_metrics(groups: Sequence[StoredGroup]) -> list[str]:
    """List the metrics that every task asks to have shown, and that are no task's headline."""
    headlines = {group.task.headline for group in groups}
    shared = set.intersection(*(set(group.task.length_metrics) for group in groups)) - headlines
    return [metric for metric in groups[0].task.length_metrics if metric in shared]


@cache
def template(name: str) -> Template:
    """Load a template once, since compiling it takes longer than a small report does."""
    templates = Environment(
        loader=PackageLoader("outrange.report.page"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(
        percent=formatting.percent,
        score=formatting.score,
        score_range=formatting.score_range,
        plural=formatting.plural,
        some_of=formatting.some_of,
        points=formatting.points,
        metric_heading=formatting.metric_heading,
        thousands=formatting.count,
        duration=formatting.duration,
        metric_name=formatting.metric_name,
        settings=_settings,
        skill=_skill,
    )
    templates.globals.update(
        wording=wording, marks=MARKS, Verdict=Verdict, seed_count=formatting.seed_count
    )
    return templates.get_template(name)


def _skill(skill: float | None) -> str:
    """Spell a skill so that only no error at all reads as 1, and one far below 0 is short."""
    if skill is None:
        return "–"
    return (
        f"{min(skill, 0.999) if skill < 1 else skill:z.3f}" if abs(skill) < 10 else f"{skill:.3g}"
    )


def _settings(values: dict[str, Any]) -> str:
    return ", ".join(f"{key} = {json.dumps(value)}" for key, value in values.items()) or "none"


def _machines_of(group: StoredGroup) -> list[str]:
    described = [
        f"{found.hardware} ({found.code_path.device}, {found.code_path.precision}, "
        f"threads: {found.code_path.threads}); "
        + ", ".join(f"{name} {version}" for name, version in found.versions.items())
        for run in group.runs
        if (found := run.folder.environment())
    ]
    return list(dict.fromkeys(map(shareable, described)))
