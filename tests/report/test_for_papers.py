"""Math in labels, a table in a paper's style, lines that coincide, and tuning's trials."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb
from matplotlib.mathtext import MathTextParser
from matplotlib.text import Text
from shortcuts import few_examples

import outrange
from helpers import EXAMPLES, small_study
from outrange.core.escaping import for_latex
from outrange.report.figures.canvas import Figure, named, wrap

MATH = [r"minGRU$^\pm$", r"$\alpha = 1$ and $x_i^{2}$", r"$\frac{a}{\sqrt{d}}$", r"2$\times$"]
TEXT = [
    *("$5 and $6", "$5-$6", "5$ or 6$", "$HOME/$USER", "$$x$$", r"$x$ for $5", r"\$x$"),
    *(r"$\input{x}$", r"$\alphax$", "$^^5cinput$", "$x^a^b$", "$x_a^b_c$", "$x^$", "${x$", "$x}{$"),
    *("$x%$", "$x&y$", "$x#$", r"$x\\y$", r"$\frac{a}$", r"$x^\log$", "$é_1$", "$x~y$"),
]


@pytest.mark.parametrize("label", MATH)
def test_valid_math_is_kept_and_never_broken_across_lines(label):
    assert for_latex(f"{label} a_b") == rf"{label} a\_b"
    assert all(line.count("$") % 2 == 0 for line in wrap(label, 6).splitlines())
    MathTextParser("path").parse(label)


@pytest.mark.parametrize("label", TEXT)
def test_anything_else_stays_text(label):
    assert for_latex(label).count(r"\$") == label.count("$")


def test_each_of_many_lines_that_coincide_shows():
    figure, colors = Figure(), ["#ff0000", "#00ff00", "#0000ff", "#ff00ff", "#00ffff"]
    axes = figure.add_subplot()
    for color in colors:
        axes.plot([0, 1, 2], [100, 100, 0], color=color, lw=3)
    list(named([("length", 1, figure)], "1"))
    (canvas := FigureCanvasAgg(figure)).draw()
    pixels = np.asarray(canvas.buffer_rgba())[..., :3] / 255
    counts = [(pixels == to_rgb(color)).all(-1).sum() for color in colors]
    assert min(counts) > max(counts) / 2


def test_the_manuals_table_and_trials(tmp_path, monkeypatch, no_figures):
    monkeypatch.chdir(tmp_path)
    lstm = {"name": "lstm", "layers": 1, "width": 8}
    models = [{**lstm, "label": "lstm"}, {**lstm, "label": "ours", "width": 12}]
    study = small_study(models=models, seeds=[0, 1], tune={"train.learning_rate": [1e-4, 3e-2]})
    with few_examples():
        outrange.run_study(study, "out/paper", workers=0, progress=False)
    manual = (EXAMPLES.with_name("docs") / "how-to" / "report.md").read_text(encoding="utf-8")
    exec(re.search(r"^names = .*?(?=^```)", manual, re.M | re.S)[0], made := {"outrange": outrange})

    trials = made["trials"]
    assert trials["tune_train.learning_rate"].tolist() == [1e-4, 3e-2] * 2
    best = trials.groupby("model").val_loss.transform("min")
    assert trials.chosen.tolist() == (trials.val_loss == best).tolist()

    names, metric = {"lstm": "LSTM", "ours": MATH[0]}, "token_accuracy"
    table = outrange.latex_table("out/paper", models=names, metric=metric, bold=True, plain=True)
    rows = outrange.results_frame("out/paper").query("split == 'id' and metric == @metric")
    scores = 100 * rows.groupby("model").value.agg(["mean", "std"])
    assert scores["mean"].round(1).is_unique
    for model, (mean, deviation) in scores.iterrows():
        cell = rf"{mean:.1f} $\pm$ {deviation:.1f}"
        cell = rf"\textbf{{{cell}}}" if mean == scores["mean"].max() else cell
        assert f"{names[model]} & {cell} &" in table
    assert r"\par" not in table

    drawn = outrange.figures("out/paper", models={"lstm": TEXT[0], "ours": MATH[0]})
    texts = [text for figure in drawn.values() for text in figure.findobj(Text)]
    parsed = {
        (t.get_text().split("\n")[0], t.get_parse_math()) for t in texts if "$" in t.get_text()
    }
    assert parsed == {(TEXT[0], False), (MATH[0], True)}

    if shutil.which("pdflatex"):
        labels = "\n\n".join([*map(for_latex, MATH + TEXT), r"\end{document}"])
        (tmp_path / "paper.tex").write_text(
            made["table"].replace(r"\end{document}", labels), "utf-8"
        )
        command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
        compiled = subprocess.run(command, capture_output=True, check=False)
        assert compiled.returncode == 0, compiled.stdout
