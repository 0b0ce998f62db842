"""Only figures whose inputs have changed are drawn, and the report equals a fresh one."""

import json
import shutil
import subprocess
import sys

import matplotlib
import pytest
from shortcuts import few_examples

import outrange
from helpers import small_study
from outrange.report import pictures
from outrange.report.album import RECORD

LENGTHS = {"train_lengths": [2, 3], "train_examples": 64}
STUDY = small_study(
    tasks=[
        {"name": "copy", "test_lengths": [[5, 6]], **LENGTHS},
        {"name": "reverse", "test_lengths": [[7, 8]], **LENGTHS},
    ],
    models=[{"name": "lstm", "width": 8, "layers": 1}],
)
COPY, REVERSE = "1-copy-loss", "2-reverse-loss"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A finished study, cut down to one figure for each task."""
    folder = tmp_path_factory.mktemp("study")
    with few_examples(), pytest.MonkeyPatch.context() as patch:
        patch.setattr("outrange.report.build.draw_task", lambda *arguments: [])
        outrange.run_study(STUDY, folder, progress=False)
    edit_study(folder, lambda study: [task.update(figures=["loss"]) for task in study["tasks"]])
    return outrange.build_report(folder).folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy")


@pytest.fixture
def drawn(monkeypatch, original):
    """The names of the figures that are drawn from here on."""
    names, render = [], pictures.render_figure

    def noting(figure, name, caption):
        names.append(name)
        return render(figure, name, caption)

    monkeypatch.setattr(pictures, "render_figure", noting)
    return names


def edit_study(folder, change):
    change(study := json.loads((folder / "study.json").read_text()))
    (folder / "study.json").write_text(json.dumps(study))


def contents(folder):
    paths = [*folder.glob("re*.*"), folder / "summary.json", *folder.glob("figures/*")]
    return {path.relative_to(folder): path.read_bytes() for path in paths}


def edit_curves(folder, task, change):
    study = json.loads((folder / "study.json").read_text())
    path = folder / "runs" / study["groups"][task]["runs"][0]["run"] / "curves.csv"
    path.write_text(change(path.read_text()))


def test_a_report_with_nothing_to_draw_does_not_import_matplotlib(original, folder):
    script = (
        "import sys, outrange; outrange.build_report(sys.argv[1]); "
        "print({'matplotlib', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, folder], text=True) == "set()\n"
    assert contents(folder) == contents(original)


@pytest.mark.parametrize(
    ("name", "left", "redrawn"),
    [
        (f"figures/{COPY}.png", None, [COPY]),
        (f"figures/{REVERSE}.pdf", b"", [REVERSE]),
        ("report.html", None, []),
        ("results.csv", b"", []),
        (RECORD, b"{", [COPY, REVERSE]),
    ],
)
def test_a_deleted_or_damaged_file_is_made_again(original, folder, drawn, name, left, redrawn):
    (folder / name).unlink() if left is None else (folder / name).write_bytes(left)
    outrange.build_report(folder)
    assert (drawn, contents(folder)) == (redrawn, contents(original))


@pytest.mark.parametrize(
    ("task", "change", "redrawn"),
    [
        (1, lambda text: text.replace("\n6,", "\n9,"), [REVERSE]),
        # The first task's new split takes the color that the second task's had.
        (0, lambda text: text.replace(",val,", ",other,"), [COPY, REVERSE]),
    ],
)
def test_only_what_has_changed_is_drawn(original, folder, drawn, task, change, redrawn):
    edit_curves(folder, task, change)
    outrange.build_report(folder)
    outrange.build_report(folder)
    assert drawn == redrawn
    fresh = outrange.build_report(folder, out=folder.with_name("fresh")).folder
    assert contents(original) != contents(folder) == contents(fresh)


def test_other_settings_of_matplotlib_draw_again(original, folder):
    with matplotlib.rc_context({"axes.facecolor": "yellow"}):
        outrange.build_report(folder)
    assert contents(folder) != contents(original)


def test_other_drawing_code_draws_again(original, folder, tmp_path):
    package = shutil.copytree(outrange.__path__[0], tmp_path / "outrange")
    looks = package / "report/figures/looks.py"
    looks.write_text(looks.read_text().replace("#AAAAAA", "#00AAAA"))
    subprocess.run([sys.executable, "-m", "outrange", "report", folder], cwd=tmp_path, check=True)
    assert contents(folder) != contents(original)


def test_the_verdicts_come_before_the_figures(folder, drawn):
    shutil.rmtree(folder / "figures")
    report = outrange.build_report(folder, on_verdicts=drawn.append)
    assert (drawn[0].groups, drawn[1:]) == (report.summary.groups, [COPY, REVERSE])
