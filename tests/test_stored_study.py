"""A study that an earlier release stored: every later one must open, report and resume it."""

import shutil
from pathlib import Path

import pytest

import outrange
from helpers import weights_of

FIXTURES = Path(__file__).with_name("fixtures")


@pytest.mark.usefixtures("no_figures")
@pytest.mark.parametrize("stored", sorted(FIXTURES.glob("format-*")), ids=lambda path: path.name)
def test_it_is_opened_reported_and_resumed(stored, tmp_path, capsys):
    out = shutil.copytree(stored, tmp_path / "out")
    finished, midway = outrange.build_report(out).summary.groups[0].runs
    assert (finished.verdict, midway.verdict) == ("did-not-fit", "unfinished")
    assert outrange.predict(out / "runs" / finished.run, "12+345=").target == "466557"

    weights = weights_of(out)
    report = outrange.run_study(FIXTURES / "stored_study.toml", out, device="cpu")
    log = capsys.readouterr().err
    assert "seed 1: resuming at step 5" in log
    assert "seed 0" not in log
    assert weights_of(out).items() > weights.items()
    kept, resumed = report.summary.groups[0].runs
    assert kept == finished
    assert (resumed.run, resumed.verdict, resumed.examples_seen) == (midway.run, "did-not-fit", 64)
