"""Makes the stored atlas again: `python scripts/rebuild_atlas.py --help`."""

from pathlib import Path
from typing import Annotated

import typer

from outrange.report.build import Report
from outrange.report.figures.canvas import styled
from outrange.report.figures.for_papers import draw_grid
from outrange.store.folders import RunFolder
from outrange.studies.atlas.stored import FILE, STUDY, Atlas, Origin, Result
from outrange.studies.execution import run_study
from outrange.verdicts.findings import Verdict


def atlas_of(report: Report, commit: str, hardware: str) -> Atlas:
    groups = report.summary.groups
    runs = [run for group in groups for run in group.runs]
    if report.failures or any(run.verdict == Verdict.UNFINISHED for run in runs):
        raise SystemExit(f"Some runs did not finish, so nothing is stored: {report.page}")
    environment = RunFolder(report.runs[0]).environment()
    origin = Origin(
        command=f"outrange run {STUDY} --out DIR",
        commit=commit,
        hardware=hardware,
        versions=environment.versions if environment else {},
        train_seconds=round(sum(run.train_seconds or 0 for run in runs)),
    )
    return Atlas(origin=origin, results=list(map(Result.of, groups)), has_ladders=True)


def rebuild(
    out: Annotated[Path, typer.Argument(help="The study's folder. Finished runs are kept.")],
    commit: Annotated[str, typer.Option(help="The commit whose code trained the runs.")],
    hardware: Annotated[str, typer.Option(help="The machine, in words.")],
    picture: Annotated[Path, typer.Option(help="Where the grid is drawn.")] = Path(
        "docs/images/atlas.png"
    ),
) -> None:
    """Run the atlas, store its summary in the package, and draw its grid."""
    report = run_study(STUDY, out, device="cpu")
    atlas_of(report, commit, hardware).write(FILE)
    with styled():
        draw_grid(report.summary.groups).savefig(picture, dpi=130)


if __name__ == "__main__":
    typer.run(rebuild)
