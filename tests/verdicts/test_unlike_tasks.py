"""The overview of a study whose tasks have different splits."""

import re
import shutil

import pytest
from shortcuts import few_examples, unrendered

import outrange
from helpers import SMALL_TRANSFORMER, small_study
from outrange.verdicts.cohorts import shared_splits, with_outside
from outrange.verdicts.notes import is_of_tuning, qualified
from outrange.verdicts.summarizing import summarize

TESTED = [[[4, 5]], [[4, 5], [6, 7]], [[6, 7]], [[8, 9]]]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    sizes = {"train_lengths": [2, 3], "train_examples": 64}
    tasks = [{"name": "parity-check", "test_lengths": tested, **sizes} for tested in TESTED]
    tasks.append({"name": "rasp", "program": "inp", "test_lengths": [[6, 7]], **sizes})
    study = small_study(
        seeds=[0],
        tasks=tasks,
        models=[{"name": "transformer", **SMALL_TRANSFORMER}],
        train={"steps": 2, "batch_size": 4},
        tune={"train.learning_rate": [0.001, 0.002]},
    )
    with few_examples(12), unrendered(), pytest.MonkeyPatch.context() as patch:
        patch.setattr("outrange.report.build.draw_task", lambda *arguments: [])
        yield outrange.run_study(study, tmp_path_factory.mktemp("unlike"), progress=False)


def test_each_task_counts_once_in_the_mean_outside(report):
    answers = outrange.examples_frame(report.folder).query("split != 'id'")
    by_task = answers.groupby(["task", "split"])["exact_match"].mean().groupby("task").mean()
    (pooled,) = report.summary.across_tasks
    assert by_task.nunique() > 1
    assert pooled.splits["mean outside"]["headline"] == pytest.approx(by_task.mean())


@pytest.mark.parametrize("left_out", ["apart", "uninformative"])
def test_a_split_that_the_verdict_leaves_out_is_not_in_the_mean(report, left_out):
    splits = {"id": {"score": 1.0}, "near": {"score": 0.5}, "far": {"score": 0.0}}
    group = report.summary.groups[0].model_copy(update={"splits": splits, left_out: ["far"]})
    assert with_outside(group).splits["mean outside"] == {"score": 0.5}


def test_tables_across_tasks_have_no_column_of_one_tasks_split(report, cli):
    overview = report.page.read_text().partition("Across tasks")[2].partition('id="task-')[0]
    assert overview.count("<th>mean outside</th>") >= 2
    assert "<th>6-7</th>" not in overview
    assert re.search(r"\bid\s+mean outside", cli("report", report.folder)[1])


def test_one_program_gets_no_figures_across_programs(report):
    assert report.summary.figures == ["0-overview-length-by-task", "0-overview-causes"]


def test_notes_on_tuning_alone_earn_no_star(report):
    groups = report.summary.groups
    assert all(len(group.notes) >= 2 for group in groups)  # the winner, and that it is at an edge
    stars = report.page.read_text().count("*</b>")
    # The note on a model that did not fit only explains its verdict.
    others = [[note for note in group.notes if "did not fit" not in note] for group in groups]
    assert stars == sum(len(notes) > 2 for notes in others) < len(groups)


def test_an_edge_earns_a_star_where_another_winner_is_inside_its_grid(report):
    group = report.summary.groups[0]
    won, at_edge = (note for note in group.notes if "learning_rate" in note)
    groups = [group.model_copy(update={"notes": notes}) for notes in ([won], [won, at_edge])]
    assert qualified(groups) == groups[1:]


def test_a_report_without_its_runs_still_knows_its_notes_on_tuning(report, tmp_path):
    shutil.copytree(report.folder, tmp_path / "shared", ignore=shutil.ignore_patterns("runs"))
    group = summarize([tmp_path / "shared"]).groups[0]
    assert "earlier report" in group.notes[-1]
    tuning = [note for note in group.notes if "learning_rate" in note]
    assert (list(filter(is_of_tuning, group.notes)), len(tuning)) == (tuning, 2)


def scored_only_on(group, *splits):
    return group.model_copy(update={"splits": {name: group.splits[name] for name in splits}})


def test_tasks_that_will_share_a_split_are_alike_before_it_is_tested(report):
    near, both, far = report.summary.groups[:3]
    assert shared_splits([near, scored_only_on(both, "id", "6-7")]) == ["id", "4-5", "6-7"]
    assert shared_splits([near, scored_only_on(far, "id")]) == ["id", "mean outside"]
