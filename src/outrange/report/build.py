"""Builds everything that a reader sees from what the runs stored."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from outrange.core.errors import InputError
from outrange.core.escaping import without_controls
from outrange.core.files import check_writable
from outrange.report.featured import has_overview, labels_for, select
from outrange.report.figures.gallery import draw_overview, draw_task
from outrange.report.figures.looks import Scheme
from outrange.report.frames import results_csv
from outrange.report.latex import results_tex
from outrange.report.ownership import (
    CSV,
    PAGE,
    SUMMARY,
    TEX,
    OwnFiles,
    check_report_replaceable,
    complete_report,
    write_report,
)
from outrange.report.page.render import Section, notebook_table, render_page
from outrange.report.paper_subset import Choice
from outrange.report.pictures import Picture, read_picture
from outrange.store.study_record import shareable_values
from outrange.verdicts.cautions import warnings_for
from outrange.verdicts.cohorts import cohorts_of
from outrange.verdicts.differences import differences
from outrange.verdicts.groups import summarize_group
from outrange.verdicts.results import Results, load_results, study_folders
from outrange.verdicts.summary import Summary, by_task, count_verdicts, read_summary

MAX_IN_REPR = 4


@dataclass(frozen=True, repr=False)
class Report:
    page: Path
    summary: Summary
    """What summary.json holds."""
    failures: list[str]
    """Each run that failed, with its cause."""
    runs: list[Path] = field(default_factory=list)
    """Each seed's folder, in the order of the summary's groups."""
    notices: list[str] = field(default_factory=list)
    """What became of the folder's earlier report."""

    @property
    def folder(self) -> Path:
        return self.page.parent

    def __repr__(self) -> str:
        groups = self.summary.groups
        if len(groups) > MAX_IN_REPR:
            found = [f"{n} {verdict}" for verdict, n in count_verdicts(groups).items()]
        else:
            found = [f"{group.model} on {group.task}: {group.verdict}" for group in groups]
        return f"<Report {self.summary.name!r}: {'; '.join(found)}. See {self.page}>"

    def _repr_html_(self) -> str:
        return without_controls(notebook_table(self.summary, self.failures))


def build_report(
    *folders: str | PathLike[str],
    out: str | PathLike[str] | None = None,
    detail: Sequence[str] = (),
) -> Report:
    """Report on one study folder, or compare several.

    Without `out`, one folder gets its own report, and several get `comparison/` in the first.
    In a large study only some tasks and models get figures. `detail` chooses them: tasks by
    label or number, and models by label.
    """
    paths = study_folders(folders)
    target = Path(out or (paths[0] if len(paths) == 1 else paths[0] / "comparison"))
    if (target / "study.json").exists() and target.resolve() != paths[0].resolve():
        raise InputError(f"{target} holds another study. Choose another folder with --out.")
    check_writable(target)
    if not (target / "study.json").exists():
        check_report_replaceable(target)  # so that a folder of the user's is left as it was
    # One at a time, so that the last report to be written has every command's runs.
    with OwnFiles(target).locked():
        results = load_results(paths)
        summary, files, earlier = _compose(results, detail, [target, paths[0]])
        kept = {name for picture in earlier for name in picture.files if (target / name).exists()}
        if any(g.earlier and g.study.path.resolve() == target.resolve() for g in results.groups):
            notices = complete_report(target, files)
        else:
            notices = write_report(target, {n: c for n, c in files.items() if n not in kept}, kept)
    runs = [run.folder.path for group in results.groups for run in group.runs]
    return Report(target / PAGE, summary, _failures(results), runs, notices)


def _compose(
    results: Results, detail: Sequence[str], places: Sequence[Path]
) -> tuple[Summary, dict[str, bytes], list[Picture]]:
    """The summary, every file by its path, and the figures taken from a report in `places`."""
    groups = [summarize_group(group) for group in results.groups]
    tasks, cohorts = by_task(groups), cohorts_of(results.groups, groups)
    shown = select(groups, labels_for(detail, results.groups))
    scheme = Scheme(group.model for group in groups if group.model in shown.models[group.task])
    overview = (
        draw_overview(cohorts, shown.across_tasks, scheme) if has_overview(len(tasks)) else []
    )
    sections = []
    for number, (task, summaries) in enumerate(tasks.items(), 1):
        stored = [group for group in results.groups if group.task.label == task]
        is_featured = task in shown.tasks
        pictures = draw_task(number, stored, summaries, shown, scheme) if is_featured else []
        sections.append(
            Section(number, stored, summaries, shown.models[task], pictures, is_featured)
        )
    drawn = overview + [picture for section in sections for picture in section.pictures]
    summary = Summary(
        name=" and ".join(dict.fromkeys(study.name for study in results.studies)),
        groups=groups,
        differences=differences(results.groups, groups),
        across_tasks=[cohort.summarize() for cohort in cohorts],
        warnings=warnings_for(results.groups, groups),
        figures=[picture.name for picture in drawn],
        detail=shareable_values(detail),
    )
    earlier = _earlier_pictures(summary, places)
    summary.figures.extend(picture.name for picture in earlier)
    files = {name: data for picture in drawn + earlier for name, data in picture.files.items()}
    page = render_page(results, summary, sections, overview, earlier)
    documents = {
        CSV: results_csv(groups),
        TEX: results_tex(Choice(results.groups, groups)),
        PAGE: without_controls(page),
        SUMMARY: without_controls(summary.model_dump_json(indent=1) + "\n"),
    }
    return summary, files | {name: text.encode() for name, text in documents.items()}, earlier


def _earlier_pictures(summary: Summary, places: Sequence[Path]) -> list[Picture]:
    """What a report of these very scores drew and this one cannot, as when curves are missing."""

    def subject(of: Summary) -> object:
        scores = [(g.task, g.model, [(run.run, run.splits) for run in g.runs]) for g in of.groups]
        return scores, of.detail

    for place in places:
        if (earlier := read_summary(place)) and subject(earlier) == subject(summary):
            lacking = [name for name in earlier.figures if name not in summary.figures]
            return [picture for name in lacking if (picture := read_picture(place, name))]
    return []


def _failures(results: Results) -> list[str]:
    found = []
    for group in results.groups:
        unfinished = [run for run in group.runs if len(run.tests) < len(run.entry.tests)]
        runs = {f"seed {run.entry.seed}": run.folder for run in unfinished}
        for number, trial in enumerate(group.entry.trials, 1):
            if not trial.chosen:
                runs[f"trial {number}"] = group.study.run(trial.run)
        found += [
            f"{group.model} on {group.task.label}, {name}: {failure.cause}"
            for name, folder in runs.items()
            if (failure := folder.failure())
        ]
    return found
