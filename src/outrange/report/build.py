"""Builds everything that a reader sees from what the runs stored."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from outrange.core.errors import InputError
from outrange.core.escaping import without_controls
from outrange.core.files import check_writable
from outrange.report.album import Album, draw_overview, draw_task
from outrange.report.featured import Selection, labels_for, select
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
from outrange.verdicts.cohorts import cohorts_of
from outrange.verdicts.results import Results, load_results, study_folders
from outrange.verdicts.summarizing import summarize
from outrange.verdicts.summary import Summary, by_task, count_verdicts, has_overview, read_summary

MAX_IN_REPR = 4


@dataclass(frozen=True, repr=False)
class Report:
    """The result of a study or a comparison: its verdicts, and where its files are."""

    page: Path
    """The path of report.html."""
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
        """The folder that holds the report."""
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
    on_verdicts: Callable[[Summary], object] | None = None,
) -> Report:
    """Report on one study folder, or compare several.

    Without `out`, one folder gets its own report, and several get `comparison/` in the first.
    In a large study only some tasks and models get figures. `detail` chooses them: tasks by
    label or number, and models by label. Figures that the folder holds already are not drawn again.
    `on_verdicts` is called with the summary before any are drawn, so its `figures` is empty.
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
        summary = summarize(results)
        shown = select(summary.groups, labels_for(detail, results.groups))
        if on_verdicts:
            on_verdicts(summary)
        summary = summary.model_copy(update={"detail": shareable_values(detail), "figures": []})
        models = (g.model for g in summary.groups if g.model in shown.models[g.task])
        album = Album(target, Scheme(models))
        files, earlier = _compose(results, summary, shown, album, [target, paths[0]])
        kept = {name for picture in earlier for name in picture.files if (target / name).exists()}
        if any(g.earlier and g.study.path.resolve() == target.resolve() for g in results.groups):
            notices = complete_report(target, files)
        else:
            notices = write_report(target, {n: c for n, c in files.items() if n not in kept}, kept)
            album.save()
    runs = [run.folder.path for group in results.groups for run in group.runs]
    return Report(target / PAGE, summary, _failures(results, summary), runs, notices)


def _compose(
    results: Results, summary: Summary, shown: Selection, album: Album, places: Sequence[Path]
) -> tuple[dict[str, bytes], list[Picture]]:
    """Make every file, by its path, and list the figures in `summary`.

    It also gives the pictures that it took from an earlier report in `places`.
    """
    groups, overview = summary.groups, []
    if has_overview(len(tasks := by_task(groups))):
        overview = draw_overview(cohorts_of(results.groups, groups), shown.across_tasks, album)
    sections = []
    for number, (task, summaries) in enumerate(tasks.items(), 1):
        stored = [group for group in results.groups if group.task.label == task]
        is_featured = task in shown.tasks
        pictures = draw_task(number, stored, summaries, shown, album) if is_featured else []
        sections.append(
            Section(number, stored, summaries, shown.models[task], pictures, is_featured)
        )
    drawn = overview + [picture for section in sections for picture in section.pictures]
    summary.figures.extend(picture.name for picture in drawn)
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
    return files | {name: text.encode() for name, text in documents.items()}, earlier


def _earlier_pictures(summary: Summary, places: Sequence[Path]) -> list[Picture]:
    """Find what a report of these very scores drew and this one cannot, as without the curves."""

    def subject(of: Summary) -> object:
        scores = [(g.task, g.model, [(run.run, run.splits) for run in g.runs]) for g in of.groups]
        return scores, of.detail

    for place in places:
        if (earlier := read_summary(place)) and subject(earlier) == subject(summary):
            lacking = [name for name in earlier.figures if name not in summary.figures]
            return [picture for name in lacking if (picture := read_picture(place, name))]
    return []


def _failures(results: Results, summary: Summary) -> list[str]:
    found = []
    failed = [(s.run, s.tests) for group in summary.groups for s in group.runs if s.failure]
    for group in results.groups:
        runs = {
            f"seed {run.entry.seed}": run.failure()
            for run in group.runs
            if len(run.tests) < len(run.entry.tests) or (run.entry.run, run.entry.tests) in failed
        }
        for number, trial in enumerate(group.entry.trials, 1):
            if not trial.chosen:
                runs[f"trial {number}"] = group.study.run(trial.run).failure()
        found += [
            f"{group.model} on {group.task.label}, {name}: {failure.cause}"
            for name, failure in runs.items()
            if failure
        ]
    return found
