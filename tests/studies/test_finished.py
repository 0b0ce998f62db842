"""A finished study is reported again without torch, but never once anything has changed."""

import shutil
import subprocess
import sys

import pytest
from shortcuts import few_examples

import outrange
from helpers import SMALL_STUDY_TOML
from outrange.studies.finished import Command

FLAGS = ["small", "auto", None]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    (folder / "study.toml").write_text(SMALL_STUDY_TOML)
    with few_examples():
        return folder, outrange.run_study(folder / "study.toml", folder / "out", workers=0)


@pytest.fixture
def report(finished, tmp_path, monkeypatch):
    shutil.copytree(finished[0], tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return finished[1]


def command(tmp_path, overrides=None, flags=FLAGS):
    return Command("study.toml", tmp_path / "out", overrides or {}, flags)


def edit(folder, pattern, old, new):
    file = next(folder.glob(pattern))
    assert old in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(old, new, 1))


def test_the_command_prints_the_verdicts_without_torch(report, tmp_path):
    command(tmp_path).remember(report)
    program = "import sys; sys.modules['torch'] = None; from outrange.cli.main import main; main()"
    arguments = [sys.executable, "-c", program, "run", "study.toml", "--out", "out"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "all runs are done already\n")
    assert report.summary.groups[0].verdict in done.stdout


@pytest.mark.parametrize(
    ("pattern", "old", "new"),
    [
        ("study.toml", b"steps = 6", b"steps = 7"),
        ("out/study.json", b'"small"', b'"other"'),
        ("out/runs/*/weights.safetensors", b"head", b"tail"),
        ("out/runs/*/tests/*.parquet", b"PAR1", b"PAR2"),
    ],
)
def test_a_changed_file_takes_the_whole_way(report, tmp_path, pattern, old, new):
    command(tmp_path).remember(report)
    edit(tmp_path, pattern, old, new)
    assert command(tmp_path).report_again(None) is None


def test_other_settings_take_the_whole_way(report, tmp_path, monkeypatch):
    command(tmp_path).remember(report)
    assert command(tmp_path, {"seeds": [0, 1]}).report_again(None) is None
    assert command(tmp_path, flags=["paper", "auto", None]).report_again(None) is None
    assert command(tmp_path).report_again(None).summary.groups == report.summary.groups
    monkeypatch.setenv("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "1")
    assert command(tmp_path).report_again(None) is None


@pytest.mark.parametrize("overrides", [{"models.mixer": "mine.py:Layer"}, {}])
def test_a_study_with_code_or_a_data_file_is_not_remembered(report, tmp_path, overrides):
    if not overrides:
        edit(tmp_path, "out/runs/*/config.json", b'"cycles"', b'"path": "<0123abcd>/a.csv", "c"')
    command(tmp_path, overrides).remember(report)
    assert command(tmp_path, overrides).report_again(None) is None


def test_a_study_file_that_was_edited_during_the_command_is_not_remembered(report, tmp_path):
    started = command(tmp_path)
    edit(tmp_path, "study.toml", b"steps = 6", b"steps = 7")
    started.remember(report)
    edit(tmp_path, "study.toml", b"steps = 7", b"steps = 6")
    assert command(tmp_path).report_again(None) is None


def test_another_commands_verdicts_are_not_given(report, tmp_path):
    edit(tmp_path, "out/study.json", b'"small"', b'"other"')  # just after this one's report
    command(tmp_path).remember(report)
    assert command(tmp_path).report_again(pytest.fail) is None
