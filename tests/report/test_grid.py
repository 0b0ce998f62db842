"""The grid that opens the page, one meaning for each color, and a paper's choice of figures."""

import re

import numpy as np
import pytest
from matplotlib.figure import Figure
from shortcuts import few_examples, unrendered

import outrange
from helpers import SMALL_TRANSFORMER, small_study
from outrange.report.figures.looks import Scheme
from outrange.report.figures.scores import draw_states
from outrange.report.paper_subset import choose
from outrange.verdicts.evidence.attention import Attention
from outrange.verdicts.results import load_results

LENGTHS = {"train_lengths": [2, 4], "train_examples": 64}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    tasks = [
        {"name": "copy", "test_lengths": [[5, 6], [30, 31]], **LENGTHS},
        {"name": "reverse", "test_lengths": [[5, 6]], **LENGTHS},
    ]
    models = [
        {"name": "transformer", **SMALL_TRANSFORMER, "label": "first", "only_for": ["copy"]},
        {"name": "lstm", "width": 8, "layers": 1, "label": "<second>"},
        {"name": "lstm", "width": 48, "layers": 1, "label": "third"},
    ]
    study = small_study(tasks=tasks, models=models, seeds=[0, 1])
    study["eval"].pop("splits", None)
    with few_examples(), unrendered():
        outrange.run_study(study, folder, progress=False)
    return folder


@pytest.fixture(scope="module")
def drawn(folder):
    return outrange.figures(folder)


def legend_of(figure):
    legend = figure.legends[0]
    pairs = zip(legend.get_texts(), legend.legend_handles, strict=True)
    return {text.get_text(): handle for text, handle in pairs}


def test_each_cell_has_its_verdict_and_leads_to_evidence(folder):
    page = (folder / "report.html").read_text()
    cells = re.findall(r'<td class="([\w-]+)"><a href="#(evidence-\d+)"', page)
    groups = outrange.results_frame(folder).groupby(["task", "model"], sort=False)
    assert [verdict for verdict, _ in cells] == groups["verdict"].first().tolist()
    assert [page.count(f'id="{anchor}"') for _, anchor in cells] == [1] * 5
    assert "<second>" not in page


def test_each_warning_stands_once(folder):
    warnings = re.findall(r"<li[^>]*>([^<]{30,})</li>", (folder / "report.html").read_text())
    assert warnings
    assert len(warnings) == len(set(warnings))


def test_a_model_keeps_its_color_where_another_is_missing(drawn):
    assert all(isinstance(figure, Figure) for figure in drawn.values())
    copy, reverse = (legend_of(drawn[f"{stem}-length"]) for stem in ("1-copy", "2-reverse"))
    assert len({copy[name].get_color() for name in ("first", "<second>", "third")}) == 3
    assert all(
        copy[name].get_color() == reverse[name].get_color() for name in ("<second>", "third")
    )


def test_no_color_serves_both_a_model_and_a_split():
    scheme = Scheme()
    models = {scheme.model(str(number)).color for number in range(20)}
    splits = {scheme.split(name).color for name in ("train", "val", "id", "hollow", *"abcdefg")}
    assert (len(models), len(splits), models & splits) == (20, 11, set())


def test_far_lengths_get_a_log_axis_and_losses_share_theirs(drawn):
    scales = [drawn[f"{stem}-length"].axes[0].get_xscale() for stem in ("1-copy", "2-reverse")]
    assert scales == ["log", "linear"]
    panels = drawn["1-copy-loss"].axes
    assert (len(panels), len({(axes.get_xlim(), axes.get_ylim()) for axes in panels})) == (3, 1)


def test_the_attention_picture_is_not_of_the_shortest_example(folder):
    run = load_results([folder]).groups[0].runs[0]
    lengths = run.examples("id")["length"][:8]
    shown = dict(Attention().stored(run.folder, run.entry.tests))["id"]
    assert len(shown.tokens) - shown.answer_start - 1 == lengths.max() > lengths.min()


def test_a_paper_chooses_orders_and_names_what_is_drawn(folder):
    choice = {"models": {"third": "Ours", "first": "Theirs"}, "tasks": {"copy": "Copying"}}
    choice |= {"splits": {"id": "seen", "5-6": "longer"}, "metric": "token_accuracy"}
    chosen = outrange.figures(folder, **choice)
    (grid,) = chosen["0-overview-grid"].axes
    labels = [text.get_text() for text in (*grid.get_xticklabels(), *grid.get_yticklabels())]
    assert labels == ["Ours", "Theirs", "Copying"]
    (axes,) = chosen["1-copying-length"].axes
    rows = outrange.examples_frame(folder).query("task == 'copy' and model == 'third'")
    means = rows.query("length < 30").groupby(["length", "seed"])["token_accuracy"].mean()
    expected = 100 * means.groupby("length").mean()
    assert axes.lines[0].get_xydata() == pytest.approx(np.array(list(expected.items())))
    table = outrange.latex_table(folder, **choice)
    assert table.index("Ours") < table.index("Theirs")
    assert all(word in table for word in ("Copying", "seen", "longer"))
    assert not any(word in table for word in ("third", "second", "30-31", "reverse"))


def test_a_figure_that_is_saved_later_has_fonts_that_publishers_take(drawn, tmp_path):
    drawn["0-overview-grid"].savefig(tmp_path / "grid.pdf")
    assert b"/Type3" not in (tmp_path / "grid.pdf").read_bytes()


def test_a_table_leaves_out_a_task_without_the_chosen_splits(folder):
    table = outrange.latex_table(folder, splits=["30-31"], models=np.array(["third", "first"]))
    assert ("copy" in table, "reverse" in table) == (True, False)


def test_a_line_across_state_sizes_takes_the_new_name(folder):
    chosen = choose([folder], ["reverse"], {"<second>": "A", "third": "B"}, None, None)
    assert list(legend_of(draw_states(chosen.stored, chosen.groups, Scheme())))[:2] == ["A", "B"]


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"models": ["thrid"]}, "third"),
        ({"models": "third"}, "Give a list"),
        ({"models": {"first": "A", "third": "A"}}, "both be named"),
        ({"models": ["first"], "tasks": ["reverse"]}, "none of those models"),
        ({"splits": ["7-8"]}, "7-8"),
        ({"metric": "loss"}, "loss"),
    ],
)
def test_a_choice_that_cannot_be_drawn_is_refused(folder, choice, message):
    with pytest.raises(outrange.InputError, match=message):
        outrange.figures(folder, **choice)
