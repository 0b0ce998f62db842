import json
import re
import shutil

import pandas as pd
import pytest
from matplotlib.image import imread

import outrange
from helpers import SMALL_TASK, small_study
from outrange.report.figures.heatmaps import cell_means, draw_heatmaps, outline
from outrange.report.results import load_results
from outrange.report.samples import mark_wrong
from outrange.report.tidy import results_csv

LABEL = "<script>$x^ $ ../a_b%"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    study = small_study(name=LABEL, seeds=[0, 1, 2])
    study["tasks"][0]["label"] = LABEL
    study["models"] += [
        {"name": "user_code:Adder", "longest_period": 4, "label": LABEL},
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


def test_the_page_stands_alone_and_keeps_users_text_as_text(folder):
    page = (folder / "report.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;$x^" in page
    assert all(
        link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="(.*?)"', page)
    )
    assert page.index("learned the range, not the rule") < page.index("<table")
    assert "Training budgets differ" in page
    assert page.count("<img") == 3


def test_figures_come_as_png_and_pdf(folder):
    names = json.loads((folder / "summary.json").read_text())["figures"]
    assert [name.rpartition("-")[2] for name in names] == ["heatmap", "scores", "loss"]
    for name in names:
        assert imread(folder / "figures" / f"{name}.png").std() > 0.05
        assert (folder / "figures" / f"{name}.pdf").read_bytes().startswith(b"%PDF")


def test_the_heatmap_puts_p1_across_and_p2_up(folder):
    group = load_results([folder]).groups[0]
    shown = draw_heatmaps([group], ["x"]).axes[0].images[0].get_array()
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

    formula = result.summary.groups[0].model_copy(update={"model": "=1+1"})
    assert ",'=1+1," in results_csv([formula])


@pytest.mark.usefixtures("no_figures")
def test_only_its_own_stale_figures_are_removed(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    (copy / "figures" / "mine.png").touch()
    outrange.build_report(copy)
    assert [path.name for path in (copy / "figures").iterdir()] == ["mine.png"]


@pytest.mark.usefixtures("no_figures")
def test_overlap_unseen_tokens_and_trivial_splits_are_reported(tmp_path):
    def group_and_warnings(name, **options):
        study = small_study(tasks=[{"name": "coper", **SMALL_TASK, **options}])
        summary = outrange.run_study(study, tmp_path / name, progress=False).summary
        return summary.groups[0], " ".join(summary.warnings)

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
    assert "hollow of coper is uninformative" in warnings
