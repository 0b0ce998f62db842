"""Trains the hybrid model that ships in the package: `python scripts/rebuild_hybrid.py [DIR]`."""

import shutil
import sys
from pathlib import Path

from outrange.forecast.hybrid import SHIPPED
from outrange.studies.execution import run_study

FILES = ("config.json", "environment.json", "fit.json", "weights.safetensors")


def ship(out: Path, target: Path = SHIPPED) -> None:
    """Run the study in `out`, and copy its one run's model."""
    report = run_study("numeric", out, size="shipped", device="cpu")
    (run,) = report.summary.groups[0].runs
    if not run.splits:
        raise SystemExit(f"the run ended as {run.verdict}, so nothing is shipped: {report.page}")
    target.mkdir(parents=True, exist_ok=True)
    for name in FILES:
        shutil.copyfile(out / "runs" / run.run / name, target / name)
    print(f"The model is in {target}, and its report in {report.page}")


if __name__ == "__main__":
    ship(Path(sys.argv[1] if len(sys.argv) > 1 else "out/shipped"))
