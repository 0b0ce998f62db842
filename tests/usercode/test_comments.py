"""An edit of comments or blank lines trains nothing again, and any other edit does."""

import shutil
import sys
from pathlib import Path
from types import ModuleType

import pytest
from shortcuts import cheapen

import outrange
from helpers import SMALL_TRANSFORMER, small_study, weights_of

FIXTURES = Path(__file__).parents[1] / "fixtures"
LAYER = '''import torch
from common import SCALE


class Layer(torch.nn.Module):
    """It scales."""

    def __init__(self, width):
        super().__init__()
        self.linear, self.name = torch.nn.Linear(width, width), "# a text"

    def forward(self, x):
        return SCALE * self.linear(x)
'''


@pytest.fixture
def run(tmp_path, monkeypatch):
    cheapen(monkeypatch)
    monkeypatch.chdir(tmp_path)

    def run(layer=LAYER, common="SCALE = 2\n", seeds=(0,)):
        Path("layer.py").write_text(layer)
        Path("common.py").write_text(common, encoding="utf-8")
        models = [{"name": "transformer", **SMALL_TRANSFORMER, "mixer": "layer.py:Layer"}]
        study = small_study(models=models, seeds=list(seeds))
        assert not outrange.run_study(study, "out", workers=0, progress=False).failures
        return weights_of(Path("out"))

    return run


def test_comments_come_and_go_and_nothing_is_trained_again(run):
    trained, commented = run(seeds=[0, 1]), f"# A note.\n\n{LAYER}  # Another.\n"
    assert run(commented) == trained
    assert run(commented, "\nSCALE = 2  # twice\n", seeds=[0, 1]) == trained
    for folder in Path("out/runs").iterdir():
        assert next(folder.glob("sources/*/layer.py")).read_text() == commented
        outrange.load(folder)
    assert run(seeds=[0, 1]) == trained


def test_an_edit_of_the_program_or_of_a_text_in_it_trains_again(run):
    run()
    assert len(run(common="SCALE = 3  # thrice\n")) == 2
    assert len(run(LAYER.replace("# a text", "# another"))) == 3
    assert len(run(LAYER.replace("It scales.", "A docstring may be a prompt."))) == 4


def test_an_indentation_or_a_coding_line_that_changes_the_program_trains_again(run):
    common = "SCALE = len('\N{LATIN SMALL LETTER E WITH ACUTE}')\nif not SCALE:\n    pass\n"
    run(common=f"{common}SCALE += 1\n")
    assert len(run(common=f"# coding: utf-8\n{common}SCALE += 1\n")) == 1
    assert len(run(common=f"# coding: latin-1\n{common}SCALE += 1\n")) == 2
    assert len(run(common=f"{common}    SCALE += 1\n")) == 3


def test_a_stored_copy_that_was_edited_is_not_believed(run):
    run()
    edited = LAYER.replace("SCALE *", "SCALE +")
    next(Path("out").glob("runs/*/sources/*/layer.py")).write_text(edited)
    assert len(run(edited)) == 2


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="Python 3.11 stored its classes")
def test_a_run_of_release_0_2_0_keeps_its_name_after_a_comment(tmp_path, monkeypatch, no_figures):
    monkeypatch.chdir(shutil.copytree(FIXTURES / "notebook", tmp_path / "copy"))
    monkeypatch.setitem(sys.modules, "__main__", notebook := ModuleType("__main__"))
    Path("layer.py").write_text("# A later note.\n" + Path("layer.py").read_text())
    exec(compile(Path("cell.py").read_text(), "<cell>", "exec"), vars(notebook))
    tasks, models = notebook.study["tasks"], notebook.study["models"]
    study = notebook.study | {"tasks": tasks[:1], "models": [models[0] | {"mark_start": False}]}
    assert outrange.plan_study(study, "study", device="cpu").groups[0].to_train == 0
