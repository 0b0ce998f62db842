"""Makes columns of the stored atlas again: `python scripts/rebuild_atlas.py --help`."""

from pathlib import Path
from typing import Annotated

import typer

from outrange.report.build import Report
from outrange.report.figures.canvas import styled
from outrange.report.figures.for_papers import draw_grid
from outrange.store.folders import RunFolder
from outrange.studies.atlas.protocol import atlas_study, known_models, protocol_for
from outrange.studies.atlas.stored import COLUMNS, Atlas, Origin, Result, stored_atlas
from outrange.studies.execution import run_study
from outrange.verdicts.findings import Verdict

PICTURE = Path(__file__).parents[1] / "docs" / "images" / "atlas.png"


def column_of(report: Report, commit: str, hardware: str) -> Atlas:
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
    return Atlas(origin=origin, results=list(map(Result.of, groups)))


def rebuild(
    out: Annotated[Path, typer.Argument(help="Each model gets a folder here, and resumes in it.")],
    commit: Annotated[str, typer.Option(help="The commit whose code trained the runs.")],
    hardware: Annotated[str, typer.Option(help="The machine, in words.")],
    models: Annotated[list[str] | None, typer.Argument(help="By default, all.")] = None,
    workers: Annotated[int | None, typer.Option(help="By default, one for each core.")] = None,
) -> None:
    """Profile models of the atlas, store each one's column as it ends, and draw the grid."""
    known = known_models(atlas_study())
    if strays := [name for name in models or () if name not in known]:
        raise typer.BadParameter(f"{strays[0]} is not in the atlas's study file. Add it there.")
    for name in models or known:
        study = protocol_for(name, {}, None, quick=False).study
        report = run_study(study, out / name, device="cpu", workers=workers)
        column_of(report, commit, hardware).write(COLUMNS / f"{name}.json")
    with styled():
        draw_grid(stored_atlas().results).savefig(PICTURE, dpi=130)


if __name__ == "__main__":
    typer.run(rebuild)
