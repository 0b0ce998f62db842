"""Makes the stored atlas again: `python scripts/rebuild_atlas.py --help`."""

from pathlib import Path
from typing import Annotated

import typer

from outrange.report.build import Report
from outrange.report.figures.canvas import styled
from outrange.report.figures.for_papers import draw_grid
from outrange.store.folders import RunFolder
from outrange.studies.atlas.protocol import atlas_study
from outrange.studies.atlas.stored import BARE, FILE, Atlas, Origin, Result
from outrange.studies.execution import run_study
from outrange.verdicts.findings import Verdict


def atlas_of(report: Report, commit: str, hardware: str) -> Atlas:
    groups = report.summary.groups
    runs = [run for group in groups for run in group.runs]
    if report.failures or any(run.verdict == Verdict.UNFINISHED for run in runs):
        raise SystemExit(f"Some runs did not finish, so nothing is stored: {report.page}")
    environment = RunFolder(report.runs[0]).environment()
    origin = Origin(
        command="python scripts/rebuild_atlas.py DIR",
        commit=commit,
        hardware=hardware,
        versions=environment.versions if environment else {},
        train_seconds=round(sum(run.train_seconds or 0 for run in runs)),
    )
    return Atlas(origin=origin, results=list(map(Result.of, groups)), is_older=False)


def rebuild(
    out: Annotated[Path, typer.Argument(help="The study's folder. Finished runs are kept.")],
    commit: Annotated[str, typer.Option(help="The commit whose code trained the runs.")],
    hardware: Annotated[str, typer.Option(help="The machine, in words.")],
    picture: Annotated[Path, typer.Option(help="Where the grid is drawn.")] = Path(
        "docs/images/atlas.png"
    ),
) -> None:
    """Run the atlas by the current protocol, store its summary, and draw its grid."""
    report = run_study(atlas_study(), out, device="cpu")
    atlas_of(report, commit, hardware).write(FILE)
    groups = [
        group.model_copy(update={"model": group.model.removesuffix(BARE)})
        for group in report.summary.groups
    ]
    with styled():
        draw_grid(groups).savefig(picture, dpi=130)


if __name__ == "__main__":
    typer.run(rebuild)
