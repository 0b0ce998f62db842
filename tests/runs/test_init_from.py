"""A run can start from another's weights, and its report counts what they were trained on."""

import gc
import json
import shutil

import pytest
from shortcuts import cheapen

import outrange
from helpers import USER_CODE, weights_of

LSTM = {"name": "lstm", "width": 16, "layers": 1}


@pytest.fixture(autouse=True)
def cheap(monkeypatch):
    cheapen(monkeypatch)


def run(out, lengths, steps=1, start=None, model=LSTM, task=None, **arguments):
    ranges = [[11, 14], [15, 18], [19, 22]]
    tests = [other for other in ranges if other != lengths]
    task = {"train_examples": "fresh", **(task or {})}
    study = {
        "tasks": [{"name": "majority", "train_lengths": lengths, "test_lengths": tests, **task}],
        "models": [model],
        "train": {"steps": steps, "learning_rate": 0.02, "warmup_steps": 1, "init_from": start},
        "eval": {"examples": 32, "curve_points": 1},
    }
    return outrange.run_study(study, out, progress=False, **arguments)


def test_it_starts_trained_and_the_earlier_range_is_no_outside_split(tmp_path):
    first = run(tmp_path / "a", [11, 14], steps=150)
    second = run(tmp_path / "b", [15, 18], start=first.runs[0])
    third = run(tmp_path / "c", [19, 22], start=second.runs[0])
    (cold,), (warm,) = run(tmp_path / "cold", [15, 18]).summary.groups, second.summary.groups
    assert warm.splits["id"]["exact_match"] > 0.8 > cold.splits["id"]["exact_match"]
    assert (cold.uninformative, warm.uninformative) == ([], ["11-14"])
    assert third.summary.groups[0].uninformative == ["11-14", "15-18"]
    assert third.summary.groups[0].verdict == "uninformative"
    fit = json.loads((third.runs[0] / "fit.json").read_text())
    assert (fit["examples_seen"], fit["examples_before"]) == (64, 151 * 64)
    assert f"{151 * 64:,}" in third.page.read_text()
    for file in "study.json", "summary.json", "report.html", "runs/*/config.json":
        assert str(tmp_path) not in next(third.folder.glob(file)).read_text()
    shutil.rmtree(first.folder)
    assert outrange.load(second.runs[0]).predict("1 1 0").target == "1 <end>"


def test_the_weights_name_the_run_and_not_their_place(tmp_path):
    first, other = (run(tmp_path / "a", [11, 14], steps).runs[0] for steps in (1, 2))
    moved = shutil.copytree(first, tmp_path / "moved")
    names = [run(tmp_path / "b", [15, 18], start=start).runs[0] for start in (first, moved, other)]
    assert names[0] == names[1] != names[2]
    assert len(weights_of(tmp_path / "b")) == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": LSTM | {"width": 8}}, "weights of another model"),
        ({"task": {"end_token": False, "begin_token": True}}, "other symbols"),
    ],
)
def test_weights_that_do_not_fit_are_refused(tmp_path, change, message):
    first = run(tmp_path / "a", [11, 14])
    with pytest.raises(outrange.InputError, match=f"init_from: .*{message}"):
        run(tmp_path / "b", [15, 18], start=first.runs[0], **change)
    with pytest.raises(outrange.InputError, match=r"init_from: .* is a whole study"):
        run(tmp_path / "b", [15, 18], start=first.folder)
    assert not (tmp_path / "b").exists()


def test_a_strangers_run_needs_trust(tmp_path, monkeypatch):
    model = {"name": f"{USER_CODE}:Recurrent"}
    (theirs,) = run(tmp_path / "a", [11, 14], model=model).runs
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    with pytest.raises(outrange.InputError, match="--trust-code"):
        run(tmp_path / "b", [15, 18], start=theirs, model=model)
    assert not run(tmp_path / "b", [15, 18], start=theirs, model=model, trust_code=True).failures


@pytest.mark.parametrize(
    ("earlier", "left_out"),
    [([19, 20], ["15-18", "19-22"]), ([5, 8], []), ([30, 32], ["15-18", "19-22"])],
)
def test_a_split_that_the_earlier_training_went_past_does_not_count(tmp_path, earlier, left_out):
    first = run(tmp_path / "a", earlier, task={"test_lengths": [[40, 41]]})
    (group,) = run(tmp_path / "b", [11, 14], start=first.runs[0]).summary.groups
    assert group.uninformative == left_out


def test_periods_that_the_earlier_training_went_past_do_not_count(tmp_path):
    def periodic(out, least, start=None):
        periods = {"train_periods": [least, least + 2], "hollow": [least + 1]}
        task = {"name": "periodic", **periods, "extrapolation": [least + 3]}
        study = {
            "tasks": [task],
            "models": [LSTM],
            "train": {"steps": 1, "init_from": start},
            "eval": {"examples": 32, "curve_points": 1},
        }
        return outrange.run_study(study, tmp_path / out, progress=False)

    first = periodic("a", 12).runs[0]
    assert periodic("b", 5, first).summary.groups[0].uninformative == ["extrapolation"]


@pytest.mark.parametrize("edit", [None, "input,target\n1,1\n"])
def test_a_start_whose_data_is_lost_is_refused_before_training(tmp_path, edit):
    def on_file(name, start=None):
        path = tmp_path / f"{name}.csv"
        path.write_text("input,target\n" + "".join(f"{n:b},{n % 2}\n" for n in range(200)))
        study = {
            "tasks": [{"name": "file", "train": str(path)}],
            "models": [LSTM],
            "train": {"steps": 1, "init_from": start},
        }
        return outrange.run_study(study, tmp_path / name, progress=False)

    (first,), data = on_file("first").runs, tmp_path / "first.csv"
    rows = data.read_text()
    data.write_text(edit) if edit else data.unlink()
    gc.collect()  # or the first study's rows may still be in memory, and would serve
    with pytest.raises(outrange.InputError, match=r"init_from: the training data of .* is gone"):
        on_file("second", first)
    assert not (tmp_path / "second").exists()
    data.unlink(missing_ok=True)
    (first / "first.csv").write_text(rows)
    assert not on_file("second", first).failures
