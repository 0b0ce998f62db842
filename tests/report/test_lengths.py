"""The report on length tasks, and on studies of many tasks."""

import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from shortcuts import few_examples, unrendered

import outrange
from helpers import SMALL_TRANSFORMER, small_study
from outrange.report.figures.answers import draw_causes
from outrange.report.figures.attention import draw_heads, draw_maps, draw_top_heads
from outrange.report.figures.lengths import draw_lengths, draw_lengths_by_task
from outrange.report.figures.looks import Scheme
from outrange.report.figures.programs import draw_depths, draw_entropy_scores, draw_programs
from outrange.report.page.samples import sample_of
from outrange.verdicts.cohorts import cohorts_of
from outrange.verdicts.evidence.attention import Attention
from outrange.verdicts.groups import summarize_group
from outrange.verdicts.results import load_results

LABEL = "=<script>$x^ $"
LENGTHS = {"train_lengths": [2, 3], "test_lengths": [[1, 1], [6, 7]], "train_examples": 64}
NOTE = {"source": "Someone 2025", "note": "Near 0 outside."}
PROGRAMS = ["inp", "tok_map(inp, one, add)", "indices(inp)"]
TASKS = 24


@pytest.fixture(scope="module", autouse=True)
def quick():
    with few_examples(), unrendered():
        yield


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("three")
    study = small_study(
        seeds=[0, 1],
        tasks=[{"name": "rasp", "program": program, **LENGTHS} for program in PROGRAMS],
        models=[{"name": "transformer", **SMALL_TRANSFORMER, "label": LABEL}],
        train={"steps": 25, "batch_size": 8, "learning_rate": 0.02, "warmup_steps": 0},
        published=[NOTE],
    )
    study["tasks"][2]["oracle_length"] = True
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("outrange.report.build.draw_task", lambda *arguments: [])
        outrange.run_study(study, folder, progress=False)
    return folder


def relabeled(small, folder, tasks=TASKS, change=lambda number, task: None):
    """A study of many tasks, which takes turns with the stored runs of three."""
    shutil.copytree(small, folder, dirs_exist_ok=True)
    text = (small / "study.json").read_text()
    study = json.loads(text) | {"tasks": [], "groups": []}
    for number in range(tasks):
        task, group = (json.loads(text)[key][number % 3] for key in ("tasks", "groups"))
        task["label"] = group["task"] = f"{LABEL} {number + 1}"
        task["config"]["options"]["oracle_length"] = False
        task["headline"] = "exact_match"
        change(number, task)
        study["tasks"].append(task)
        study["groups"].append(group)
    (folder / "study.json").write_text(json.dumps(study))
    return folder


@pytest.fixture(scope="module")
def large(small, tmp_path_factory):
    return relabeled(small, tmp_path_factory.mktemp("many"))


@pytest.fixture(scope="module")
def groups(small):
    return load_results([small]).groups


@pytest.fixture(scope="module")
def cohort(large):
    stored = load_results([large]).groups[:3]
    (found,) = cohorts_of(stored, list(map(summarize_group, stored)))
    return found


def answers(groups, *splits):
    return pd.concat(run.examples(s) for group in groups for run in group.runs for s in splits)


def share(groups, cause, *splits):
    return answers(groups, *splits)["cause"].fillna("").eq(cause).mean()


def test_causes_and_facts_reach_the_summary_and_the_csv(small, groups):
    summary = json.loads((small / "summary.json").read_text())
    table = pd.read_csv(small / "results.csv")
    for group, stored, program in zip(summary["groups"], groups, PROGRAMS, strict=True):
        rows = table[table["fact_program"] == program]
        assert set(rows["fact_depth"]) == {outrange.parse_program(program).depth}
        assert group["facts"]["program"] == program
        for split, shares in group["causes"].items():
            assert sum(shares.values()) + group["splits"][split]["exact_match"] == pytest.approx(1)
            for cause, value in shares.items():
                own = rows[(rows["split"] == split) & (rows["metric"] == f"cause:{cause}")]
                assert value == pytest.approx(share([stored], cause, split))
                assert value == pytest.approx(own["value"].mean())
        assert group["main_cause"] in set(answers([stored], "1-1", "6-7")["cause"].mode())


@pytest.mark.usefixtures("no_figures")
def test_means_across_tasks_agree_with_the_stored_answers(large, groups):
    (pooled,) = outrange.build_report(large).summary.across_tasks
    assert pooled.tasks == sum(pooled.verdicts.values()) == TASKS
    assert sum(map(bool, pooled.outside_causes.values())) > 1
    for cause, value in pooled.outside_causes.items():
        assert value == pytest.approx(share(groups, cause, "1-1", "6-7"))
    assert {depth: own.tasks for depth, own in pooled.by_depth.items()} == {1: 8, 2: 16}
    deep = answers(groups[1:], "id")["exact_match"].mean()
    assert pooled.by_depth[2].splits["id"]["headline"] == pytest.approx(deep)


@pytest.mark.usefixtures("no_figures")
def test_formats_are_not_pooled(small, tmp_path):
    def change(number, task):
        task["config"]["options"]["end_token"] = number < 4

    summary = outrange.build_report(relabeled(small, tmp_path, 6, change)).summary
    found = [(pooled.variant, pooled.tasks) for pooled in summary.across_tasks]
    assert found == [("end_token=true", 4), ("end_token=false", 2)]


def test_a_large_report_is_bounded_and_keeps_users_text_as_text(large, cli):
    code, out, _ = cli("report", large)
    assert code == 0
    assert len(out.splitlines()) < 25
    assert "depth 2" in out
    kinds = [
        n.rpartition("-")[2] for n in json.loads((large / "summary.json").read_text())["figures"]
    ]
    assert kinds[:6] == ["length", "depth", "causes", "programs", "entropy", "heads"]
    assert kinds[6:] == ["length", "heads", "attention"] * 3
    page = (large / "report.html").read_text()
    assert "<script" not in page
    assert page.count('id="task-') == 3
    assert page.count(NOTE["note"]) == 1
    assert len(re.findall(r"&lt;script&gt;\$x\^ \$ \d+(?:</a>)?\s*<code>", page)) == TASKS
    assert set(re.findall('href="#(.*?)"', page)) <= set(re.findall('id="(.*?)"', page))
    assert pd.read_csv(large / "results.csv")["task"].str.startswith("'=").all()


def test_a_shared_note_shows_once_in_a_small_study(small):
    page = (small / "report.html").read_text()
    assert page.count(NOTE["note"]) == 1
    assert "Every task" not in page


@pytest.mark.usefixtures("no_figures")
def test_shared_published_scores_stand_beside_our_mean(small, groups, tmp_path):
    def change(number, task):
        task["published"][0] |= {"metric": "exact_match", "scores": {"transformer": {"id": 0.5}}}

    page = outrange.build_report(relabeled(small, tmp_path, 6, change)).page.read_text()
    (ours,) = re.findall(r">ours</td>\s*<td>(.*?)<", page)
    assert ours == f"{100 * answers(groups, 'id')['exact_match'].mean():.1f}"
    assert page.count('id="task-') == 6


@pytest.mark.usefixtures("no_figures")
def test_detail_chooses_the_tasks(large, cli):
    assert cli("report", large, "--detail", 17, "--detail", f"{LABEL} 5")[0] == 0
    assert re.findall(r'id="task-(\d+)', (large / "report.html").read_text()) == ["5", "17"]
    code, _, errors = cli("report", large, "--detail", 25)
    assert code == 2
    assert "from 1 to 24" in errors


@pytest.mark.parametrize("tasks", [6, TASKS])
def test_a_study_that_has_only_begun_can_be_reported(small, tmp_path, cli, monkeypatch, tasks):
    monkeypatch.setattr("outrange.report.figures.gallery.draw_programs", lambda *_: None)
    shutil.rmtree(relabeled(small, tmp_path, tasks) / "runs")
    (tmp_path / "summary.json").unlink()
    code, out, _ = cli("report", tmp_path)
    assert code == 0
    assert f"{tasks} unfinished" in out


def test_the_length_figures_join_each_lengths_mean(groups):
    def check(axes, own, metric):
        means = 100 * answers(own, "id", "1-1", "6-7").groupby("length")[metric].mean()
        assert dict(axes.lines[0].get_xydata()) == pytest.approx(dict(means))
        assert (axes.patches[0].get_x(), axes.patches[0].get_width()) == (1.5, 2)

    # With one seed, every task has the same inputs, so pooling examples weighs tasks alike.
    first = [replace(group, runs=group.runs[:1]) for group in groups]
    check(draw_lengths({"m": first}, "", Scheme()).axes[2], first, "token_accuracy")
    check(draw_lengths_by_task(first, Scheme()).axes[2], first[2:], "oracle_exact_match")


def test_the_figures_across_programs_agree_with_the_stored_answers(cohort, groups):
    in_range = draw_depths([cohort], Scheme()).axes[1].lines[2].get_ydata()
    by_depth = [answers(own, "id")["oracle_exact_match"].mean() for own in (groups[:1], groups[1:])]
    assert in_range == pytest.approx(100 * np.array(by_depth))

    points = np.concatenate(
        [n.get_xydata() for n in draw_entropy_scores([cohort], Scheme()).axes[1].lines]
    )
    expected = [
        (g.entry.facts["entropy"], 100 * answers([g], "1-1", "6-7")["oracle_exact_match"].mean())
        for g in groups
    ]
    assert np.sort(points, axis=0) == pytest.approx(np.sort(expected, axis=0))

    counts = draw_programs([member.program for member in cohort.members] * 2, Scheme()).axes[0]
    assert np.sum([bars.datavalues for bars in counts.containers], axis=0).tolist() == [1, 2]

    bars = draw_causes({"m": cohort.summarize().causes}, "", Scheme()).axes[0].containers
    assert bars[0].datavalues[0] == pytest.approx(100 * answers(groups, "id")["exact_match"].mean())
    assert bars[1].datavalues[1] == pytest.approx(100 * share(groups, "did-not-stop", "1-1"))


def test_the_attention_figures_show_the_stored_arrays(groups):
    run = groups[0].runs[0]
    stored = [record for _, record in Attention().stored(run.folder, run.entry.tests)]
    table = draw_heads(groups[:1], Scheme()).axes[1].images[0].get_array().data
    assert table == pytest.approx(np.array([[*a.aligned[0], a.aligned_chance] for a in stored]))

    head = stored[0].aligned[0].argmax()
    followed = draw_top_heads({"m": groups[:1]}, Scheme()).axes[1].lines[2].get_ydata()
    assert followed == pytest.approx([a.aligned[0, head] for a in stored])
    for axes, found in zip(
        draw_maps(groups[0], Scheme()).axes, [stored[0], stored[-1]], strict=False
    ):
        assert np.array_equal(axes.images[0].get_array(), found.maps[0, head])


def test_a_sample_keeps_columns_and_shows_a_late_mistake(groups):
    right = " ".join(map(str, range(100)))
    row = {"input": "=", "target": f"{right} <end>", "pred": f"{right} 7", "generated": None}
    sample = sample_of(
        "91-100", row | {"cause": "did-not-stop", "first_wrong": 100}, groups[0].task
    )
    (shown, _), wrong = sample.answers["forced"]
    assert (sample.skipped, sample.cut, wrong) == (88, 0, ("    7 ", False))
    assert sample.target == f"{shown}<end>"
    assert shown.startswith("88 89 ")


def test_score_prints_causes(cli, tmp_path):
    rows = [
        {
            "input": e.input,
            "target": e.target,
            "pred": e.target.replace("<end>", "1", number % 4 == 0),
        }
        for number, e in enumerate(outrange.sample("copy", "id", 8, 0))
    ]
    (tmp_path / "answers.jsonl").write_text("\n".join(map(json.dumps, rows)))
    code, out, _ = cli("score", "copy", tmp_path / "answers.jsonl")
    assert code == 0
    assert re.search(r"did-not-stop +25\.0", out)
