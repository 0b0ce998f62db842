"""Draws the figures that run across the tasks of a large study."""

from collections.abc import Collection, Iterator, Sequence

from outrange.report.figures.captions import OVERVIEW_CAPTIONS
from outrange.report.figures.causes import draw_causes
from outrange.report.figures.depths import draw_depths, draw_entropy_scores
from outrange.report.figures.heads import draw_top_heads
from outrange.report.figures.lengths import draw_lengths, draw_lengths_by_task
from outrange.report.figures.pictures import Picture, Sheet, render_sheets
from outrange.report.figures.programs import draw_programs
from outrange.report.figures.scheme import SHEET, Scheme
from outrange.report.selection import MAX_WITH_TABLES
from outrange.verdicts.cohorts import Cohort
from outrange.verdicts.splits import Scores
from outrange.verdicts.unlike_tasks import OUTSIDE

OVERVIEW_STEM = "0-overview"


def draw_overview(
    cohorts: Sequence[Cohort], models: Collection[str], scheme: Scheme
) -> list[Picture]:
    drawn = [cohort for cohort in cohorts if cohort.model in models]
    return render_sheets(overview_sheets(drawn, scheme), OVERVIEW_STEM, OVERVIEW_CAPTIONS)


def overview_sheets(cohorts: Sequence[Cohort], scheme: Scheme) -> Iterator[Sheet]:
    members = [member for cohort in cohorts for member in cohort.members]
    programs = [member.program for member in members if member.program]
    tasks = {member.summary.task for member in members}
    compares_programs = len({member.summary.task for member in members if member.program}) > 1
    for sheet, start in enumerate(range(0, len(cohorts), SHEET), 1):
        some = cohorts[start : start + SHEET]
        lines = {cohort.label: [member.stored for member in cohort.members] for cohort in some}
        if len(programs) == len(members) or len(tasks) > MAX_WITH_TABLES:
            counted = {
                label: [group for group in own if group.task.label not in some[0].left_out]
                for label, own in lines.items()
            }
            yield "length", sheet, draw_lengths(counted, "", scheme)
        else:
            groups = [group for own in lines.values() for group in own]
            yield "length-by-task", sheet, draw_lengths_by_task(groups, scheme)
        if compares_programs:
            yield "depth", sheet, draw_depths(some, scheme)
        yield "causes", sheet, draw_causes({c.label: _causes(c) for c in some}, "", scheme)
        if compares_programs:
            if sheet == 1:
                yield "programs", sheet, draw_programs(programs, scheme)
            yield "entropy", sheet, draw_entropy_scores(some, scheme)
        if not some[0].has_unlike_tasks:
            yield "heads", sheet, draw_top_heads(lines, scheme)


def _causes(cohort: Cohort) -> dict[str, Scores]:
    return {
        split: shares
        for split, shares in cohort.summarize().causes.items()
        if split in ("id", OUTSIDE) or not cohort.has_unlike_tasks
    }
