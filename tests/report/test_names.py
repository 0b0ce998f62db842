"""Whatever a user calls things stays text, in every file of a report and in the terminal."""

import csv
import html
import io
import json
import shutil
import subprocess

from matplotlib.figure import Figure
from matplotlib.image import imread
from matplotlib.text import Text
from shortcuts import few_examples

from helpers import small_study
from outrange import run_study
from outrange.report.frames import results_frame
from outrange.report.latex import latex_table

NAMES = ["<script>", "=1+1", "$x^", "a_b%", "../x"]
# A second dollar sign would open math in a figure, and the rest would steer a terminal or TeX.
ALL = " ".join(NAMES) + " $ [red]\\end{&#~"
STEERING = "\x1b[2J\n\n"
MODEL = """
import outrange

class Options(outrange.Options):
    word: str = ""

class Ones(outrange.Predictor):
    options_class = Options

    def predict(self, examples):
        return [outrange.Prediction("1" * len(e.target)) for e in examples]
"""
STUDY = """
name = {text}
description = {text}
seeds = [0]
tasks = [{{ name = "periodic", label = {text} }}]
models = [{{ name = "=ones.py:Ones", label = {text} }}]
grid = {{ "models.word" = {names} }}
eval = {{ examples = 10 }}
published = [{{ source = {text}, note = {text}, scores = {{ {text} = {{ id = 0.5 }} }} }}]
"""


def test_names_stay_text_and_write_nothing_outside(tmp_path, monkeypatch, cli):
    home = tmp_path / "a" / "b"
    home.mkdir(parents=True)
    monkeypatch.chdir(home)
    (home / "=ones.py").write_text(MODEL)
    study = STUDY.format(text=json.dumps(ALL + STEERING), names=json.dumps(NAMES))
    (home / "study.toml").write_text(study)
    before, out, drawn, save = set(tmp_path.rglob("*")), home / "out", [], Figure.savefig

    def watched(figure, *arguments, **options):
        drawn.extend(figure.findobj(Text))
        save(figure, *arguments, **options)

    monkeypatch.setattr(Figure, "savefig", watched)
    with few_examples():
        code, terminal, errors = cli("run", "study.toml", "--out", "out")
    assert code == 0, errors
    assert {path for path in tmp_path.rglob("*") if not path.is_relative_to(out)} == before
    assert (terminal.count(ALL), "\x1b" in terminal) == (1 + len(NAMES), False)

    page = (out / "report.html").read_text()
    assert "<script" not in page
    for opening in "<title>", "<h1>", '"soft">', "Published: ", '"soft note">', "<th>":
        assert opening + html.escape(ALL) in page

    rows = list(csv.DictReader(io.StringIO((out / "results.csv").read_text())))
    assert not any(cell.startswith("=") for row in rows for cell in row.values())
    assert {row["grid_word"].lstrip("'") for row in rows} == set(NAMES)
    assert results_frame(out)["grid_word"].unique().tolist() == NAMES

    assert any(ALL in text.get_text() for text in drawn)
    assert not any(text.get_parse_math() for text in drawn if "$" in text.get_text())
    names = json.loads((out / "summary.json").read_text())["figures"]
    assert [name.rpartition("-")[2] for name in names] == ["profile", "scores"]
    for name in names:
        assert imread(out / "figures" / f"{name}.png").std() > 0.05
        assert (out / "figures" / f"{name}.pdf").read_bytes().startswith(b"%PDF")

    escaped = r"\textless{}script\textgreater{} =1+1 \$x\textasciicircum{} a\_b\% ../x"
    assert (out / "results.tex").read_text().count(escaped) == 1 + len(NAMES)
    if shutil.which("pdflatex"):
        (out / "paper.tex").write_text(latex_table(out, standalone=True))
        command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
        compiled = subprocess.run(command, cwd=out, capture_output=True, check=False)
        assert compiled.returncode == 0, compiled.stdout


def test_labels_with_slashes_are_shown_as_written(tmp_path, cli, no_figures):
    labels = [r"$\alpha=1$ $\beta=2$", r"$\alpha=9$ $\beta=2$", "gates (+/-) w/o conv", "/p/ /b/"]
    models = [{"name": "lstm", "layers": 1, "width": 8, "label": label} for label in labels]
    study = small_study(name=f"+/- w/o {tmp_path}/rows", models=models)
    with few_examples():
        for _ in range(2):  # its name is stored without the folders, and it still resumes
            summary = run_study(study, tmp_path, progress=False).summary
    assert (summary.name, [group.model for group in summary.groups]) == ("+/- w/o rows", labels)
    terminal = cli("report", tmp_path)[1]
    assert all(label in terminal for label in labels)
