"""The README, the tutorials and the how-to pages run as they are written.

Only sizes are shrunk: each study's steps and examples. Figures are not drawn, and the lines that
install (`make`, `source`) are passed over.
"""

import json
import re
import shlex
import sys
from pathlib import Path
from types import ModuleType

import pytest
from shortcuts import few_examples

from outrange.studies import plan
from outrange.studies.spec.study_file import load_study

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
SIZES = {
    "train.steps": 2,
    "train.batch_size": 4,
    "tasks.train_examples": 16,
    "eval.examples": 10,
    "eval.curve_points": 1,
}


@pytest.fixture
def follow(cli, capsys, monkeypatch, tmp_path, no_figures):
    """Does what a page says, in an empty folder, and gives all that was printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        plan, "load_study", lambda study, size, own: load_study(study, size, {**own, **SIZES})
    )

    notebook = ModuleType("__main__")
    monkeypatch.setitem(sys.modules, "__main__", notebook)

    def command(line):
        program, *arguments = shlex.split(line, comments=True)
        if program in ("make", "source"):
            return ""
        assert program == "outrange", line
        target = None
        if ">" in arguments:
            *arguments, _, target = arguments
        code, output, errors = cli(*arguments)
        assert code == 0, f"{line}\n{errors}"
        assert line.partition("# → ")[2] in output, line
        if target:
            Path(target).write_text(output, encoding="utf-8")
        return output + errors

    def block(language, text):
        if file := re.match(r"# (\w+\.\w+)\n", text):
            Path(file[1]).write_text(text, encoding="utf-8")
            return ""
        if language == "text":  # what the command above it prints
            return ""
        if language == "python":
            exec(text, vars(notebook))
            return capsys.readouterr().out
        assert language == "sh", f"Name this block's file in its first line:\n{text}"
        return "".join(map(command, filter(None, text.splitlines())))

    def page(name, section=None):
        text = (ROOT / name).read_text(encoding="utf-8")
        if section:
            text = text.split(f"\n## {section}\n")[1].partition("\n## ")[0]
        blocks = BLOCK.findall(text)
        with few_examples(16):
            return "".join(block(*found) for found in blocks)

    return page


def models_in(folder):
    return [g["model"] for g in json.loads(Path(folder, "summary.json").read_text())["groups"]]


def test_the_readme_runs(follow):
    follow("README.md")
    assert models_in("out/mine") == ["transformer", "orbit"]
    assert models_in("out/layer") == ["transformer", "mine"]


def test_the_first_tutorial_runs(follow):
    printed = follow("docs/tutorial/first-verdict.md")
    assert models_in("out/parity") == ["transformer", "mine"]
    assert "4 of 6 runs are done already" in printed


def test_the_tour_runs(follow):
    printed = follow("docs/tutorial/tour.md")
    assert len(models_in("out/positions")) == 2
    assert "should be 14314" in printed


@pytest.mark.parametrize(
    ("page", "section", "expected"),
    [
        ("extending", "Look inside the trained model", "should be 5 4 <end>"),
        ("extending", "Edit it and run again", "0 to train"),
        ("own-task", "Add a baseline", "'last bit'"),
        ("own-model", "A model that needs no training", "generalizes"),
        ("training", "Your own optimizer", "Report: "),
        ("training", "Follow a model as it learns", "target='1 2 3 <end>'"),
        ("training", "Mix in other tasks", "(mix=none)"),
    ],
)
def test_a_how_to_runs(follow, page, section, expected):
    assert expected in follow(f"docs/how-to/{page}.md", section)


def test_a_plain_module_gets_to_a_verdict_in_its_own_loop(follow):
    assert "generalizes" in follow("docs/how-to/own-loop.md")
