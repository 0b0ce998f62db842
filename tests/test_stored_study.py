"""Studies that afd6685 stored: every later release must report, predict and resume them."""

import json
import shutil
from pathlib import Path

import pytest

import outrange
from helpers import weights_of

FIXTURES = Path(__file__).with_name("fixtures")
pytestmark = pytest.mark.usefixtures("no_figures")


def files_of(out, pattern):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in out.glob(pattern)}


def test_a_folder_without_a_report_is_opened_and_resumed(tmp_path, capsys):
    out = shutil.copytree(FIXTURES / "format-1", tmp_path / "out")
    finished, midway = outrange.build_report(out).summary.groups[0].runs
    stored = json.loads(next(out.glob(f"runs/{finished.run}/tests/*.json")).read_text())
    assert (finished.splits[stored["split"]], midway.verdict) == (stored["metrics"], "unfinished")
    assert outrange.predict(out / "runs" / finished.run, "12+345=").target == "466557"

    weights = weights_of(out)
    report = outrange.run_study(FIXTURES / "stored_study.toml", out, device="cpu")
    log = capsys.readouterr().err
    assert "seed 1: resuming at step 5" in log
    assert "seed 0" not in log
    assert weights_of(out).items() > weights.items()
    kept, resumed = report.summary.groups[0].runs
    assert kept == finished
    assert (resumed.run, resumed.examples_seen) == (midway.run, 64)


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Seven kinds of model, on a machine that has not trained them."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    folder = shutil.copytree(FIXTURES / "verdicts", tmp_path / "copy", copy_function=shutil.copy)
    return folder / "format-1"


def test_its_report_keeps_the_verdicts_and_scores(stored):
    then = json.loads((stored / "summary.json").read_text())["groups"]
    now = outrange.build_report(stored).summary.groups
    assert [now[row].verdict for row in (0, 1, -1)] == ["generalizes", "memorized", "unfinished"]
    assert [group.splits for group in now] == [group["splits"] for group in then]
    assert len(outrange.examples_frame(stored)) == 6 * 2 * 40
    assert set(outrange.curves_frame(stored).step) == {150, 300}


def test_its_runs_answer_as_they_did(stored):
    for run, answers in json.loads((stored.parent / "answers.json").read_text()).items():
        folder = stored / "runs" / run
        loaded = outrange.load(folder, trust_code=(folder / "sources").exists())
        assert {text: loaded.predict(text).answer for text in answers} == answers


def test_it_resumes_and_trains_nothing_again(stored, capsys):
    weights, tests = weights_of(stored), files_of(stored, "runs/*/tests/*")
    report = outrange.run_study(stored.parent / "study.toml", stored, device="cpu")
    log = capsys.readouterr().err
    assert log.count("trained in") == 1
    assert all(group.runs[0].challenge for group in report.summary.groups[:2])
    assert "resuming at step 280" in log
    assert weights_of(stored).items() > weights.items()
    assert files_of(stored, "runs/*/tests/*").items() > tests.items()
    assert len(list(stored.glob("runs/*"))) == 7
    assert report.summary.groups[-1].verdict == "generalizes"
