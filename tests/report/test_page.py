import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from shortcuts import few_examples, unrendered

import outrange
from helpers import SMALL_TASK, small_study
from outrange.report.featured import select
from outrange.report.figures.heatmaps import cell_means, draw_heatmaps, outline
from outrange.report.figures.looks import Scheme
from outrange.report.figures.losses import draw_losses
from outrange.report.figures.scores import draw_models
from outrange.report.frames import results_frame
from outrange.report.latex import latex_table
from outrange.report.page.samples import mark_wrong
from outrange.verdicts.results import load_results
from outrange.verdicts.summary import Summary


@pytest.fixture(scope="module", autouse=True)
def quick():
    with few_examples(), unrendered():
        yield


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    study = small_study(seeds=[0, 1, 2])
    study["models"] += [
        {"name": "user_code:Adder", "longest_period": 4},
        {"name": "user_code:Recurrent", "train": {"steps": 3}},
    ]
    study["eval"]["splits"] = ["hollow", "extrapolation", "far"]
    outrange.run_study(study, folder, progress=False)
    return folder


def test_the_summary_agrees_with_the_stored_answers(folder):
    summary = json.loads((folder / "summary.json").read_text())
    group = summary["groups"][0]
    assert (summary["format"], group["seeds"], group["verdict_count"]) == (1, [0, 1, 2], 3)
    assert [found["verdict"] for found in summary["groups"]][:2] == ["did-not-fit", "memorized"]
    stored = load_results([folder]).groups[0]
    for split, means in group["splits"].items():
        rows = pd.concat(run.examples(split) for run in stored.runs)
        for metric, column in ("token_accuracy", "pred"), ("generated_accuracy", "generated"):
            shares = [
                sum(a == b for a, b in zip(answer, target, strict=True)) / len(target)
                for answer, target in zip(rows[column], rows["target"], strict=True)
            ]
            assert means[metric] == pytest.approx(sum(shares) / len(shares))
    assert set(group["overlap"].values()) == set(group["unseen_tokens"].values()) == {0}


def test_every_model_gets_the_examples_that_sample_prints(folder):
    inputs = [example.input for example in outrange.sample("coper", "id", 24, 1, SMALL_TASK)]
    for group in load_results([folder]).groups:
        assert group.runs[1].examples("id")["input"].tolist() == inputs


def test_the_csv_has_every_seed(folder):
    table = pd.read_csv(folder / "results.csv")
    rows = table.query("model == 'transformer' and split == 'id' and metric == 'token_accuracy'")
    group = json.loads((folder / "summary.json").read_text())["groups"][0]
    assert rows["seed"].tolist() == [0, 1, 2]
    assert rows["value"].mean() == pytest.approx(group["splits"]["id"]["token_accuracy"])


def test_the_page_stands_alone(folder):
    page = (folder / "report.html").read_text()
    assert "<script" not in page
    assert all(
        link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="(.*?)"', page)
    )
    assert page.index("<table") == page.index('<table class="grid')
    assert "Training budgets differ" in page
    assert re.findall(r"figures/1-coper-(\w+).pdf", page) == ["heatmap", "scores", "loss"]


def test_the_heatmap_puts_p1_across_and_p2_up(folder):
    group = load_results([folder]).groups[0]
    shown = draw_heatmaps([group], ["x"], Scheme()).axes[0].images[0].get_array()
    means = cell_means(group)
    assert means[2, 5] != means[5, 2]
    assert all(shown[p2 - 2, p1 - 2] == 100 * mean for (p1, p2), mean in means.items())


def test_an_outline_leaves_out_inner_edges():
    edges = {frozenset(edge) for edge in outline([(0, 0), (1, 0)])}
    assert len(edges) == 6
    assert frozenset([(1.5, -0.5), (1.5, 0.5)]) in edges
    assert frozenset([(0.5, -0.5), (0.5, 0.5)]) not in edges


def test_wrong_tokens_are_marked():
    assert mark_wrong("1294", "12345", "", [1] * 5) == [
        ("12", True),
        ("9", False),
        ("4", True),
        ("∅", False),
    ]
    assert mark_wrong(["10", "7"], ["10", "18"], " ", [2, 2]) == [("10 ", True), (" 7 ", False)]


@pytest.mark.usefixtures("no_figures")
def test_folders_are_compared(folder, tmp_path):
    first, second = (shutil.copytree(folder, tmp_path / name) for name in "ab")
    result = outrange.build_report(first, second)
    assert result.page == first / "comparison" / "report.html"
    labels = [group.model for group in result.summary.groups]
    assert (labels[0], labels[3]) == ("transformer [a]", "transformer [b]")
    assert len({group.task for group in result.summary.groups}) == 1


@pytest.mark.usefixtures("no_figures")
def test_overlap_unseen_tokens_and_trivial_splits_are_reported(tmp_path):
    def group_and_warnings(name, **options):
        study = small_study(tasks=[{"name": "coper", **SMALL_TASK, **options}])
        study["eval"] |= {"generate": False, "curve_points": 1}
        summary = outrange.run_study(study, tmp_path / name, progress=False).summary
        return summary.groups[0], " ".join(summary.warnings + summary.groups[0].notes)

    group, warnings = group_and_warnings("binary", modulus=2)
    trained = outrange.sample("coper", "train", 256, 0, {**SMALL_TASK, "modulus": 2})
    assert 0 < group.overlap["id"] < 1
    assert len({example.input for example in trained}) < 256
    assert "inputs were in the training set" in warnings

    group, warnings = group_and_warnings("one", modulus=36, train_examples=1)
    assert group.unseen_tokens["id"] > 0.8
    assert "a token never trained on" in warnings

    coprime = {"rule": "circular-convolution", "train_range": [11, 13], "hollow": [[11, 13]]}
    group, warnings = group_and_warnings("constant", **coprime, whole_range=[10, 13])
    assert group.uninformative == ["hollow"]
    assert "leaves out hollow: a trivial baseline" in warnings
    assert latex_table(tmp_path / "constant").count(r"\dag") == 2


def test_the_frame_is_the_csv_and_keeps_a_seed_without_scores(folder, tmp_path):
    written = pd.read_csv(folder / "results.csv")
    pd.testing.assert_frame_equal(results_frame(folder), written, check_dtype=False)

    copy = shutil.copytree(folder, tmp_path / "copy")
    shutil.rmtree(copy / "runs" / written["run"][0])
    (copy / "summary.json").unlink()
    frame = results_frame(copy, folder)
    (lost,) = frame.query("model == 'transformer [copy]' and seed == 0").itertuples()
    assert (lost.verdict, np.isnan(lost.value), frame["model"].nunique()) == ("unfinished", True, 6)
    assert frame["parameters"].dtype == "Int64"
    assert latex_table(copy, splits=["id"]).count(r"\scriptsize 2 of 3 &") == 1


def test_the_latex_table_has_means_intervals_baselines_and_verdicts(folder):
    assert latex_table(folder) == (folder / "results.tex").read_text()
    text = latex_table(folder, metric="token_accuracy", splits=["hollow"], tasks=[1], cost=False)
    rows = results_frame(folder).query(
        "model == 'transformer' and split == 'hollow' and metric == 'token_accuracy'"
    )
    mean, baseline = 100 * rows[["value", "baseline"]].mean()
    group = Summary.read(folder / "summary.json").groups[0]
    low, high = 100 * np.array(group.intervals["hollow"]["token_accuracy"])
    assert high >= 100 * stats.ttest_1samp(rows["value"], 0).confidence_interval().high - 1e-9
    text = text.replace(r"\par \scriptsize ", "")
    assert (
        rf"transformer & {mean:.1f} {low:.1f}\textendash{{}}{high:.1f} & did-not-fit 3 of 3" in text
    )
    assert rf"best baseline & {baseline:.1f} &  \\" in text
    assert r"user\_code:Adder & " in text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"metric": "exact"}, "Choose from: first_cycle_accuracy"),
        ({"splits": ["holow"]}, "Did you mean 'hollow'"),
        ({"splits": "id"}, "Give a list"),
        ({"tasks": [2]}, "from 1 to 1"),
    ],
)
def test_a_table_that_cannot_be_made_is_refused(folder, options, message):
    with pytest.raises(outrange.InputError, match=message):
        latex_table(folder, **options)


def test_the_loss_figure_has_every_seed_with_gaps_between(folder):
    group = load_results([folder]).groups[0]
    curves = [run.folder.curves().query("split == 'train'")["loss"] for run in group.runs]
    (axes,) = draw_losses([group], Scheme()).axes
    line = next(line for line in axes.lines if line.get_color() == "#AAAAAA")
    expected = [loss for curve in curves for loss in (*curve, np.nan)]
    assert line.get_ydata() == pytest.approx(expected, nan_ok=True)


def many(folder, tasks, models, seeds):
    """Summaries of a large study, in which only the eighth model differs."""
    first, other, _ = Summary.read(folder / "summary.json").groups
    return [
        (other if model == 7 else first).model_copy(
            update={"task": f"t{task}", "model": f"m{model}", "runs": first.runs[:1] * seeds}
        )
        for task in range(tasks)
        for model in range(models)
    ]


@pytest.mark.parametrize(
    ("shape", "tasks", "models", "lean"),
    [
        ((1, 1, 1000), 1, 1, False),
        ((1, 27, 3), 1, 27, False),
        ((1, 200, 5), 1, 6, False),
        ((4, 9, 3), 4, 9, False),
        ((10, 10, 10), 3, 3, True),
        ((200, 1, 5), 3, 1, True),
    ],
)
def test_figures_are_bounded_and_show_each_verdict(folder, shape, tasks, models, lean):
    shown = select(many(folder, *shape))
    assert (len(shown.tasks), len(shown.models["t0"]), shown.lean) == (tasks, models, lean)
    assert ("m7" in shown.models["t0"]) == (models > 1)


def test_detail_chooses_models_and_one_figure_has_them_all(folder):
    groups = many(folder, 1, 200, 5)
    assert select(groups, ["m3", "m90"]).models == {"t0": {"m3", "m90"}}
    _, _, unfit, memorized = draw_models(groups, Scheme()).axes[1].lines
    scores = [100 * groups[7].splits[s][groups[7].headline] for s in ("id", "extrapolation")]
    assert (len(unfit.get_xdata()), memorized.get_xydata().tolist()) == (199, [scores])


def test_a_large_grid_keeps_every_model_and_seed(folder, tmp_path, cli):
    study = json.loads((shutil.copytree(folder, tmp_path / "x") / "study.json").read_text())
    study["groups"] = [study["groups"][0] | {"model": f"m{n}"} for n in range(45)]
    (tmp_path / "x" / "study.json").write_text(json.dumps(study))
    code, out, _ = cli("report", tmp_path / "x")
    assert (code, "5 more models. In all: 45 did-not-fit." in out) == (0, True)
    page, latex = ((tmp_path / "x" / name).read_text() for name in ("report.html", "results.tex"))
    assert (page.count('href="#evidence'), page.count("<img"), page.count("<th>seed ")) == (
        45,
        4,
        135,
    )
    assert len(re.findall(r"^m\d+ ", latex[latex.index(r"\endfoot") :], re.M)) == 45
