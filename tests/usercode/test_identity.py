"""A run's name covers the user's code that it reaches and the data that it reads."""

import gzip
import hashlib
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from own_code import (
    as_a_stranger,
    groups,
    layer,
    name_of,
    quick,  # noqa: F401
    setup_of,
    task,
    train,
    weights,
    with_mixer,
    with_task,
    write,
)
from safetensors.numpy import save_file

import outrange
from outrange import InputError

pytestmark = pytest.mark.usefixtures("quick")
MINE = with_mixer("layer.py:Layer")


def replace_in(file, old, new):
    Path(file).write_text(Path(file).read_text().replace(old, new))


@pytest.mark.parametrize(
    ("number", "edit"),
    [
        (1, lambda: shutil.copy("common.edited", "common.py")),
        (2, lambda: write({"step.txt": "3"})),
        (37, lambda: replace_in("mine/base.py", "x.cumsum(1)", "0 * x")),
    ],
)
def test_an_edit_trains_again_and_gives_what_a_new_folder_gives(case, number, edit):
    case(number)
    before = train("study.toml")
    edit()
    after = train("study.toml")
    assert weights(before) != weights(after) == weights(train("study.toml", "new"))


def mixes(setup):
    mixer = setup.new_model(0).blocks[0].mixer.layer
    return not torch.equal(mixer(torch.ones(1, 2, 32)), mixer(torch.zeros(1, 2, 32)))


def test_neighbors_of_one_name_never_mix(case):
    case(3)
    assert [mixes(group.trials[0].setup) for group in groups("study.toml")] == [True, False]


def test_the_working_directory_does_not_shadow_a_neighbor(case, monkeypatch):
    monkeypatch.syspath_prepend(case(29))
    outside = setup_of("variant/study.toml")
    os.chdir("variant")
    assert (mixes(outside), outside.run_name(0)) == (False, name_of("study.toml"))


def test_a_copied_run_holds_its_neighbors(case):
    case(4)
    moved = shutil.move(train("study.toml"), "moved")
    shutil.rmtree("code")
    assert outrange.predict(moved, "3143143").input == "3143143"


@pytest.mark.parametrize(("file", "line"), [("layer.py", 7), ("exits.py", 18)])
def test_a_file_that_exits_on_import_is_refused(case, cli, file, line):
    case(33)
    code, _, error = cli("run", "study.toml", "--out=out", f"--set=models.mixer={file}:Layer")
    assert (code, f"{file}, line {line}: this file exits when it is imported" in error) == (2, True)


REACHED = {
    "a neighbor's neighbor": {"top": "from first import SCALE", "factor": "SCALE"},
    "inside a function": {"forward": "import first", "factor": "first.SCALE"},
    "in a branch that is not taken yet": {"forward": "if self.training: import deep.scale"},
    "by importlib": {
        "top": "import importlib",
        "factor": "importlib.import_module('deep.' + 'scale').SCALE",
    },
    "through sys.path": {
        "top": "import sys, os; sys.path.append(os.path.dirname(__file__) + '/deep'); import scale",
        "factor": "scale.SCALE",
    },
    "by runpy": {"top": "import runpy; runpy.run_path('deep/scale.py')"},
}


@pytest.mark.parametrize("parts", REACHED.values(), ids=REACHED)
def test_code_counts_however_it_is_reached(parts):
    write({"layer.py": layer(**parts), "first.py": "from deep.scale import SCALE"})
    write({"deep/scale.py": "SCALE = 1", "unrelated.py": ""})
    before, path = name_of(MINE), list(sys.path)
    write({"unrelated.py": "print(1)"})
    assert name_of(MINE) == before
    write({"deep/scale.py": "SCALE = 2"})
    assert (name_of(MINE) != before, sys.path) == (True, path)


def test_a_lone_file_is_named_by_its_bytes_alone():
    script = "\nif __name__ == '__main__':\n    import plots\n"
    write({"layer.py": layer("import numpy, json", "open('log', 'a').close()") + script})
    write({"plots.py": "x = 1"})
    digest = hashlib.sha256(Path("layer.py").read_bytes()).hexdigest()[:16]
    assert setup_of(MINE).identity["model"]["options"]["mixer"] == f"{digest}:Layer"


def write_step(step):
    write({"step.txt": str(step), "code/step.txt": str(step), "step.csv": f"step\n{step}"})
    np.save("step.npy", step)
    Path("step.gz").write_bytes(gzip.compress(b"%d" % step, mtime=0))
    save_file({"step": np.array(step)}, "step.safetensors")


READS = {
    "beside the file": ("Path(__file__).with_name('step.txt').read_text()", ""),
    "above the file": ("(Path(__file__).parents[1] / 'step.txt').read_text()", ""),
    "from the working directory": ("(Path.cwd() / 'step.txt').read_text()", ""),
    "at import": ("STEP", "STEP = np.loadtxt('step.txt')"),
    "numpy": ("np.load('step.npy')", ""),
    "gzip": ("gzip.decompress(Path('step.gz').read_bytes())", ""),
    "cached pandas": ("f()", "f = functools.cache(lambda: pd.read_csv('step.csv').step[0])"),
    "compiled reader": (
        "load_file('step.safetensors')['step']",
        "from safetensors.numpy import load_file",
    ),
    "absolute": ("Path('HERE/step.txt').read_text()", ""),
    "absolute folder": ("Path(DATA + 'step.txt').read_text()", "DATA = 'HERE/code/'"),
    "an option": ("Path(self.options.file).read_text()", ""),
}


@pytest.mark.parametrize(("step", "top"), READS.values(), ids=READS)
def test_data_names_a_run_and_goes_with_it(tmp_path, monkeypatch, step, top):
    write({"project/code/task.py": task(step, top).replace("HERE", f"{tmp_path}/project")})
    os.chdir("project")
    study = with_task("code/task.py:Mine", file=f"{tmp_path}/project/step.txt")
    write_step(1)
    before = name_of(study)
    write_step(3)
    run = shutil.move(train(study), tmp_path)
    assert Path(run).name != before
    assert (
        str(tmp_path)
        not in Path(run, "config.json").read_text() + Path("out/study.json").read_text()
    )

    os.chdir(tmp_path)
    shutil.rmtree("project")
    write_step(5)
    as_a_stranger(monkeypatch)
    assert outrange.predict(run, "000000", trust_code=True).target == "3"


def test_each_task_of_a_grid_is_named_by_its_own_file_though_they_share_a_cache():
    top = "read = functools.cache(lambda name: Path(name).read_text())"
    write({"task.py": task("int(read(self.options.file)) + int(read('all'))", top)})
    write({"a": "1", "b": "2", "all": "0"})
    study = with_task("task.py:Mine") | {"grid": {"tasks.file": ["a", "b"]}}

    def changed_by(files):
        before = [group.trials[0].run_name for group in groups(study)]
        write(files)
        return [g.trials[0].run_name != name for g, name in zip(groups(study), before, strict=True)]

    assert changed_by({"a": "3"}) == [True, False]
    assert changed_by({"all": "3"}) == [True, True]


def test_data_that_is_edited_during_a_study_does_not_reach_it():
    write({"task.py": task("Path('step').read_text()"), "step": "1"})
    setup = setup_of(with_task("task.py:Mine"))
    write({"step": "2"})
    with pytest.raises(InputError, match="is not the step that this study has read before"):
        setup.task.solve("000000")


def test_a_file_that_is_first_read_in_training_counts_too(capsys):
    factor = "(float(Path('scale').read_text()) if self.training else 1)"
    write({"layer.py": layer("from pathlib import Path", factor=factor), "scale": "1"})
    before = weights(train(MINE))
    assert (weights(train(MINE)), "done already" in capsys.readouterr().err) == (before, True)
    write({"scale": "-5"})
    assert weights(train(MINE)) == weights(train(MINE, "new")) != before
    assert [weights(old) for old in Path("out/runs").glob("*-outdated-*")] == [before]


def test_large_data_is_hashed_and_not_copied(monkeypatch):
    write({"task.py": task("STEP", "STEP = Path('big').read_text()[0]"), "big": "3" * (2**24 + 1)})
    run = train(with_task("task.py:Mine"))
    assert not list(run.glob("sources/*/big"))
    assert outrange.predict(run, "000000").target == "3"
    as_a_stranger(monkeypatch)
    with pytest.raises(
        InputError, match=r"needs the data file big\. A run holds those of up to 16"
    ):
        outrange.load(run, trust_code=True)
