"""Garbled files are found and named, and a study's folder is never taken by another."""

import errno
import fcntl
import json
import shutil
import threading
from pathlib import Path

import pytest
import torch
from shortcuts import cheapen

import outrange
from helpers import small_setup, small_study, weights_of
from outrange.core.privacy import shareable
from outrange.engine.checkpoints import load_weights, save_weights
from outrange.store.folders import RunFolder
from outrange.store.repairs import repair_run
from outrange.studies import execution


@pytest.fixture(autouse=True)
def cheap(monkeypatch):
    cheapen(monkeypatch)


def run(out, **changes):
    return outrange.run_study(small_study(**changes), out)


@pytest.fixture
def folder(tmp_path):
    run(tmp_path / "out")
    return next(tmp_path.glob("out/runs/*"))


def zero_some(path):
    content = bytearray(path.read_bytes())
    content[-3000:-2000] = bytes(1000)
    path.write_bytes(content)


@pytest.mark.parametrize(
    "garble",
    [
        lambda lines: [lines[0], lines[1].rpartition(",")[0] + ",oops", *lines[2:]],
        lambda lines: [lines[0], "1.5,val,2,", *lines[2:]],
        lambda lines: ["a,b", "1,2"],
    ],
)
def test_garbled_curves_are_set_aside(folder, cli, capsys, garble):
    curves, out = folder / "curves.csv", folder.parents[1]
    curves.write_text(text := "\n".join(garble(curves.read_text().splitlines())) + "\n")
    code, *printed = cli("report", out)
    assert (code, "curves" in "".join(printed)) == (0, True)
    weights = weights_of(out)
    run(out)
    assert "curves.csv was damaged, so it is set aside" in capsys.readouterr().err
    assert ((folder / "curves.damaged").read_text(), weights_of(out)) == (text, weights)


@pytest.mark.parametrize("text", ["{}", "[]", '{"format": 1, "parameters": "many"}'])
def test_a_garbled_fit_is_blamed_alone(folder, capsys, text):
    curves = (folder / "curves.csv").read_text()
    (folder / "fit.json").write_text(text)
    capsys.readouterr()
    assert not run(folder.parents[1]).failures
    (blamed,) = [line for line in capsys.readouterr().err.splitlines() if "damaged" in line]
    assert "fit.json was damaged, so the run is trained again" in blamed
    assert (folder / "curves.csv").read_text() == curves


def test_a_run_of_a_newer_format_is_not_taken_for_damage(folder):
    (folder / "fit.json").write_text('{"format": 2}')
    with pytest.raises(outrange.InputError, match="newer format 2"):
        run(folder.parents[1])
    assert list(folder.glob("tests/*.json"))


def test_zeroed_weights_do_not_answer_and_are_trained_again(folder):
    whole = (folder / "weights.safetensors").read_bytes()
    zero_some(folder / "weights.safetensors")
    with pytest.raises(outrange.InputError, match=r"weights\.safetensors is missing or damaged"):
        outrange.predict(folder, "12+34=")
    run(folder.parents[1])
    assert (folder / "weights.safetensors").read_bytes() == whole


def test_a_zeroed_checkpoint_is_not_gone_on_from(folder, capsys):
    whole = (folder / "weights.safetensors").read_bytes()
    shutil.rmtree(folder / "tests")
    (folder / "fit.json").unlink()
    zero_some(shutil.copy(folder / "before-decay.safetensors", folder / "checkpoint.safetensors"))
    run(folder.parents[1])
    assert "checkpoint.safetensors was damaged" in capsys.readouterr().err
    assert (folder / "weights.safetensors").read_bytes() == whole


def test_every_changed_bit_of_the_weights_is_found(tmp_path):
    model, path = torch.nn.Linear(2, 2), tmp_path / "weights.safetensors"
    save_weights(path, model)
    whole = path.read_bytes()
    for place in range(len(whole) - 24, len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(outrange.InputError, match="damaged"):
            load_weights(path, model)


def test_another_models_weights_are_named_as_such(tmp_path):
    save_weights(path := tmp_path / "weights.safetensors", small_setup().new_model(0))
    with pytest.raises(outrange.InputError, match="another model: size mismatch for"):
        load_weights(path, small_setup(options={"ffn_width": 8}).new_model(0))


def test_a_study_of_another_name_is_refused(folder):
    out = folder.parents[1]
    before = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
    for start in outrange.run_study, outrange.plan_study:
        with pytest.raises(outrange.InputError, match="holds the study 'small'"):
            start(small_study(name="other", seeds=[1]), out)
    assert {path: path.read_bytes() for path in out.rglob("*") if path.is_file()} == before


def test_of_two_studies_that_start_at_once_one_is_refused(tmp_path, monkeypatch):
    """The second gets past every early look before the first has written anything."""
    open_executor = execution.open_executor

    def let_the_other_in(*arguments):
        monkeypatch.setattr(execution, "open_executor", open_executor)
        other = threading.Thread(target=run, args=[tmp_path], kwargs={"name": "first"})
        other.start()
        other.join()
        return open_executor(*arguments)

    monkeypatch.setattr(execution, "open_executor", let_the_other_in)
    with pytest.raises(outrange.InputError, match="holds the study 'first'"):
        run(tmp_path, name="second", seeds=[1])
    assert json.loads((tmp_path / "summary.json").read_text())["name"] == "first"
    assert len(weights_of(tmp_path)) == 1


@pytest.mark.parametrize("name", ["study.json", "results.csv"])
def test_another_programs_runs_make_no_study_folder(tmp_path, name):
    (tmp_path / "runs" / "exp1").mkdir(parents=True)
    (tmp_path / "runs" / "exp1" / "fit.json").write_text("{}")
    (tmp_path / name).write_text("mine")
    with pytest.raises(outrange.InputError, match=name):
        run(tmp_path)
    assert (tmp_path / name).read_text() == "mine"


def test_a_disk_without_locks_is_refused_and_leaves_no_stale_lock(tmp_path, monkeypatch):
    def no_flock(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    with monkeypatch.context() as patch:
        patch.setattr(fcntl, "flock", no_flock)
        with pytest.raises(outrange.InputError, match="has no locks"):
            run(tmp_path)
    assert not run(tmp_path).failures


@pytest.mark.parametrize(
    ("text", "shared"),
    [
        ('  File "/home/ann/lab/mine.py", line 3', '  File "mine.py", line 3'),
        ("/home/ann/my lab/mine.py, line 3: no", "mine.py, line 3: no"),
        ("cannot read '/data/a.txt' or ~/b/c.txt", "cannot read 'a.txt' or c.txt"),
        (r"C:\Users\Ann Lee\mine.py:Layer", "mine.py:Layer"),
        ("\x1b[31mred\x07\nnext", " [31mred \nnext"),
        ("a / b, 1/2/3, runs/x/y and https://a.org/b/c", None),
        ("file:///home/ann/a.py in /usr/lib:/home/ann/lib", "file://a.py in lib:lib"),
        (r"\\server\ann\lab\mine.py", "mine.py"),
        (f"/a/ or {Path(__file__)}", "/a/ or test_damage.py"),
        (r"$f:\mathbb{R}\to\mathbb{R}$, \alpha\beta and ~\a\b", None),
        ("/p/ vs /b/, +/-/*, /gated/plain and train/dev/test", None),
    ],
)
def test_shared_text_loses_paths_and_control_characters(text, shared):
    assert shareable(text) == (shared or text)


def test_a_users_files_among_the_tests_outlast_a_repair(folder):
    own = [folder / "tests" / name for name in ("notes.json", "plot.png")]
    for path in own:
        path.write_text("mine")
    zero_some(folder / "weights.safetensors")
    assert not run(folder.parents[1]).failures
    assert [path.read_text() for path in own] == ["mine"] * 2


def test_a_link_in_place_of_a_run_must_lead_to_that_run(folder, tmp_path):
    moved = folder.rename(tmp_path / folder.name)
    folder.symlink_to(moved)
    assert repair_run(RunFolder(folder)) == []
    (own := tmp_path / "model").mkdir()
    (own / "config.json").write_text("mine")
    folder.unlink()
    folder.symlink_to(own)
    with pytest.raises(outrange.InputError, match="which is not that run's folder"):
        run(folder.parents[1])
    assert (own / "config.json").read_text() == "mine"
