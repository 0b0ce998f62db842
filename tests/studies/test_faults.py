"""Finished work is never lost, and nothing half-written counts as a result."""

import errno
import os
import random
import resource
import shutil
import signal
from functools import partial

import pytest
from commands import (
    TRANSFORMER,
    cheapen,
    die_at,
    ending,
    hanging,
    hanging_process,
    has_ended,
    results_of,
    run_apart,
    running,
    skip_page,
    wait_for,
    write_model,
    write_study,
)

import outrange
from helpers import weights_of


@pytest.fixture(autouse=True)
def cheap(monkeypatch):
    cheapen(monkeypatch)
    skip_page(monkeypatch)


def run(study, out, **overrides):
    return outrange.run_study(study, out, overrides=overrides, device="cpu")


def test_twenty_kills_change_nothing(tmp_path):
    study, out, rng = write_study(tmp_path), tmp_path / "out", random.Random(0)
    seeds, finished = list(range(6)), {}
    for _ in range(20):
        before = partial(die_at, rng.randint(3, 30))
        code, log = run_apart(study, out, f"--set=seeds={seeds}", before=before)
        assert code == -signal.SIGKILL, log
        for marker in [*out.glob("runs/*/fit.json"), *out.glob("runs/*/tests/*.json")]:
            written = marker.stat().st_mtime_ns
            assert finished.setdefault(marker, written) == written
    assert len(finished) > 3
    for folder in out, tmp_path / "calm":
        run(study, folder, seeds=seeds)
    assert results_of(out) == results_of(tmp_path / "calm")
    assert not [*out.glob("runs/**/*.partial"), *out.rglob("checkpoint.*")]


@pytest.mark.parametrize(
    ("number", "options"),
    [(signal.SIGINT, []), (signal.SIGINT, ["--workers=2"]), (signal.SIGTERM, ["--workers=2"])],
)
def test_a_signal_ends_it_with_one_line(tmp_path, capsys, number, options):
    (switch := tmp_path / "switch").touch()
    study = write_study(tmp_path, write_model(tmp_path / "mine.py", hanging(switch)))
    with running(study, tmp_path / "out", *options) as command:
        trainer = hanging_process(switch)
        os.killpg(command.pid, number)  # as a terminal does
        code, log = ending(command)
    assert code == 128 + number
    assert [line for line in log.splitlines() if not line.startswith("workers: ")] == [
        f"outrange: stopped by {number.name}. Run the same command to go on."
    ]
    wait_for(lambda: has_ended(trainer))
    switch.unlink()
    assert not run(study, tmp_path / "out").failures
    assert "resuming at step 2" in capsys.readouterr().err


def test_a_run_that_keeps_killing_its_worker_fails_alone(tmp_path):
    (switch := tmp_path / "switch").touch()
    killing = f"if os.path.exists('{switch}'): os.kill(os.getpid(), signal.SIGKILL)"
    study = write_study(tmp_path, write_model(tmp_path / "mine.py", killing), TRANSFORMER)
    code, log = run_apart(study, out := tmp_path / "out", "--workers=1")
    assert code == 1
    assert log.count("its worker was killed by SIGKILL; trying again") == 2
    report = outrange.build_report(out)
    assert [group.verdict for group in report.summary.groups].count("failed") == 1
    assert "its worker died 3 times" in report.failures[0]
    assert "when out of memory" in report.failures[0]
    switch.unlink()
    assert not run(study, out).failures


@pytest.mark.parametrize(
    "line", ["torch.empty(2**58)", "bytearray(2**60)", "raise torch.OutOfMemoryError('CUDA')"]
)
def test_running_out_of_memory_is_named(tmp_path, line):
    study = write_study(tmp_path, write_model(tmp_path / "mine.py", line))
    (failure,) = run(study, tmp_path / "out").failures
    assert "out of memory. Lower train.batch_size" in failure
    assert "mine.py, line 12" in failure


def limit_files(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


@pytest.mark.parametrize(
    ("file", "options"),
    [
        ("checkpoint.safetensors", ["--workers=1"]),
        (".parquet", ["--set=train.checkpoint_seconds=99"]),
    ],
)
def test_a_write_that_the_system_refuses_stops_the_study(tmp_path, file, options):
    model = TRANSFORMER if "checkpoint" in file else write_model(tmp_path / "mine.py")
    study, out = write_study(tmp_path, model), tmp_path / "out"
    code, log = run_apart(study, out, *options, before=partial(limit_files, 3500))
    assert code == 2
    assert f"{file}: File too large. Finished work is kept." in log
    assert "Traceback" not in log
    assert not [*out.rglob("*.partial"), *out.rglob(f"*{file}"), *out.rglob("failure.json")]


def test_a_full_disk_keeps_what_is_finished(tmp_path, monkeypatch):
    study, out = write_study(tmp_path, write_model(tmp_path / "mine.py")), tmp_path / "out"

    def fill_up(descriptor):
        if any(out.glob("runs/*/fit.json")):
            raise OSError(errno.ENOSPC, "")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fill_up)
        with pytest.raises(outrange.InputError, match=r"No space left on device.*Free some"):
            run(study, out, seeds=[0, 1])
    weights = weights_of(out)
    assert len(weights) == 1
    assert not run(study, out, seeds=[0, 1]).failures
    assert weights_of(out).items() > weights.items()


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """A finished study with every kind of file."""
    folder = tmp_path_factory.mktemp("whole")
    (folder / "mine.py").write_text("from outrange.models.transformer import Transformer")
    study = write_study(folder, TRANSFORMER.replace("transformer", "mine.py:Transformer"))
    text = study.read_text().replace('["hollow"]', "[]")
    task = '"copy", train_lengths = [1, 4], test_lengths = [[5, 6]]'
    study.write_text(text.replace('"periodic", train_periods = [4, 5]', task))
    with pytest.MonkeyPatch.context() as patch:
        cheapen(patch)
        skip_page(patch)
        run(study, folder / "out")
    return study, folder / "out"


@pytest.mark.parametrize(
    ("pattern", "notice"),
    [
        ("study.json", "it is written again"),
        ("runs/*/config.json", "it is written again"),
        ("runs/*/environment.json", "the record of the machine"),
        ("runs/*/fit.json", "the run is trained again"),
        ("runs/*/weights.safetensors", "the run is trained again"),
        ("runs/*/curves.csv", "it is set aside"),
        (f"runs/*/tests/{'?' * 16}.json", "that split is tested again"),
        ("runs/*/tests/*.parquet", "that split is tested again"),
        ("runs/*/tests/*.npz", "that split is tested again"),
        ("runs/*/sources/*/mine.py", None),
    ],
)
def test_a_cut_off_file_is_made_again(whole, tmp_path, capsys, pattern, notice):
    study, out = whole[0], shutil.copytree(whole[1], tmp_path / "out")
    (file,), weights = out.glob(pattern), weights_of(out)
    os.truncate(file, size := file.stat().st_size - 5)
    run(study, out)
    if file.name == "curves.csv":
        assert weights_of(out) == weights
        assert (file.exists(), file.with_suffix(".damaged").stat().st_size) == (False, size)
        shutil.copy(next(whole[1].glob(pattern)), file)
    assert notice is None or f"{file} was damaged, so {notice}" in capsys.readouterr().err
    assert results_of(out) == results_of(whole[1])
    assert (weights_of(out) != weights) == (notice == "the run is trained again")
    assert not file.exists() if "environment" in pattern else file.stat().st_size != size


def test_a_cut_off_checkpoint_starts_over(whole, tmp_path, capsys):
    study, out = whole[0], shutil.copytree(whole[1], tmp_path / "out")
    (folder,) = out.glob("runs/*")
    shutil.rmtree(folder / "tests")
    (folder / "fit.json").unlink()
    os.truncate((folder / "weights.safetensors").rename(folder / "checkpoint.safetensors"), 99)
    (folder / "failure.json").write_text('{"format": 1, "ca')
    run(study, out)
    assert "was damaged, so training starts over" in capsys.readouterr().err
    assert results_of(out) == results_of(whole[1])


def test_deleted_weights_are_trained_only_when_a_test_needs_them(whole, tmp_path):
    study, out = whole[0], shutil.copytree(whole[1], tmp_path / "out")
    next(out.glob("runs/*/weights.safetensors")).unlink()
    run(study, out)
    assert not weights_of(out)
    assert not run(study, out, **{"eval.examples": 5}).failures
    assert weights_of(out)


def test_a_second_command_does_the_rest_and_takes_over_from_a_dead_first(tmp_path):
    (switch := tmp_path / "switch").touch()
    study = write_study(tmp_path, write_model(tmp_path / "mine.py", hanging(switch)), TRANSFORMER)
    with running(study, out := tmp_path / "out") as first:
        hanging_process(switch)
        switch.unlink()
        with running(study, out) as second:
            wait_for(lambda: "waiting for another process" in second.log.read_text())
            assert len(weights_of(out)) == 1
            first.kill()
            code, log = ending(second)
    assert (code, log.count("trained in")) == (0, 2)
    assert "resuming at step 2" in log
