"""The README and the tour run as they are written, and every link in the manual leads somewhere.

Only sizes are shrunk: each study's steps and examples. Figures are not drawn, and the lines that
install (`make`, `pip`) are passed over.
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
PAGES = [
    ROOT / "README.md",
    ROOT / "CONTRIBUTING.md",
    ROOT / "CHANGELOG.md",
    *sorted(ROOT.glob("docs/*.md")),
]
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
        if program in ("make", "pip"):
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
        if language == "python":
            exec(text, vars(notebook))
            return capsys.readouterr().out
        assert language == "sh", f"Name this block's file in its first line:\n{text}"
        return "".join(map(command, filter(None, text.splitlines())))

    def page(name):
        blocks = BLOCK.findall((ROOT / name).read_text(encoding="utf-8"))
        with few_examples(16):
            return "".join(block(*found) for found in blocks)

    return page


def models_in(folder):
    return [g["model"] for g in json.loads(Path(folder, "summary.json").read_text())["groups"]]


def test_the_readme_runs(follow):
    follow("README.md")
    assert models_in("out/mine") == ["transformer", "orbit"]
    assert models_in("out/layer") == ["transformer", "mine"]


def test_the_tour_runs(follow):
    printed = follow("docs/tour.md")
    assert len(models_in("out/positions")) == 2
    assert "4 of 6 runs are done already" in printed
    assert "should be 14314" in printed


def prose(page):
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for link in re.findall(r"]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        if "://" not in link:
            file, _, anchor = link.partition("#")
            yield link, (page.parent / file).resolve() if file else page.resolve(), anchor


def test_every_link_and_anchor_resolves():
    broken = [
        f"{page.name}: {link}"
        for page in PAGES
        for link, target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_readme_leads_to_every_page():
    linked = {target for _, target, _ in links(PAGES[0])}
    assert [page.name for page in PAGES[1:] if page.resolve() not in linked] == []
