"""Ordinary slips that must not give a confident verdict, through whole studies."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest
from shortcuts import few_examples

import outrange
from helpers import SMALL_TRANSFORMER, small_study

pytestmark = pytest.mark.usefixtures("no_figures")
PER_TOKEN = """
import outrange

class Running(outrange.LengthTask):
    form = {form!r}

    def answers(self, inputs):
        return inputs.cumsum(axis=1) % 2

class Short(outrange.Predictor):
    def predict(self, examples):
        right = [e.coordinates["length"] <= 45 for e in examples]
        return [outrange.Prediction(e.target if r else "0") for e, r in zip(examples, right)]
"""


@pytest.fixture
def run(cli):
    """The summary, the terminal's text and the page of the study in the working directory."""

    def run(*assignments):
        sets = [part for assignment in assignments for part in ("--set", assignment)]
        code, terminal, errors = cli("run", "study.toml", "--out", "out", *sets)
        assert code == 0, errors
        summary = json.loads(Path("out/summary.json").read_text())
        return summary, terminal, Path("out/report.html").read_text()

    return run


def test_an_outside_split_that_was_trained_on_gives_no_verdict(case, cli):
    case(16)
    code, _, errors = cli("run", "study.toml", "--out", "out")
    assert (code, "train reaches into extrapolation" in errors) == (2, True)


def test_a_stored_split_that_was_trained_on_is_left_out(case, run, cli):
    case(36)
    with few_examples():
        assert run("tasks.test_lengths=[[11,20]]")[0]["groups"][0]["verdict"] == "generalizes"
    for path in Path("out").glob("runs/*/tests/*.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"overlap": 0.75}))
    terminal = cli("report", "out")[1]
    assert "uninformative" in terminal
    assert "leaves out 11-20: 75.0% of the inputs were trained on" in terminal


def test_wrong_answers_of_its_own_are_no_fit(case, run):
    case(18)
    summary, terminal, _ = run()
    assert summary["groups"][0]["verdict"] == "did-not-fit"
    assert "generated accuracy of 0.0%, and an exact match of 0.0%" in terminal

    Path("model.py").write_text(Path("model.py").read_text().replace(", w) for", ") for"))
    assert "exact match is 0.0% on id" in run()[1]


@pytest.mark.parametrize("seeds", ["[0, 2]", "[0]"])
def test_guessers_do_not_differ(case, run, seeds):
    case(20)
    summary, _, page = run(f"seeds={seeds}")
    assert all(gap["interval"][0] < 0 < gap["interval"][1] for gap in summary["differences"])
    assert not re.search(r"<b>[+-]\d", page)
    assert "±" not in page + Path("out/results.tex").read_text().replace(r"\pm", "±")


@pytest.mark.parametrize(
    ("lengths", "reach"),
    [("[[32, 32], [128, 128], [1024, 1024]]", (192, 256)), ("[[32, 32], [250, 259]]", (192, 259))],
)
def test_the_verdict_says_how_far_it_holds(case, run, lengths, reach):
    case(21)
    with few_examples():
        summary, terminal, page = run(f"tasks.test_lengths={lengths}")
    (group,) = summary["groups"]
    assert (group["verdict"], group["holds_to"], group["fails_at"]) == ("partial", *reach)
    for text in terminal, page:
        assert f"holds to length {reach[0]}, and not at {reach[1]:,}" in text
    assert f"holds to {reach[0]}" in Path("out/results.tex").read_text()


@pytest.mark.parametrize("lengths", ["[[41, 50], [91, 100]]", "[[81, 95]]"])
def test_output_that_is_not_finite_is_not_memorizing(case, run, cli, lengths):
    case(30)
    with few_examples():
        summary, terminal, page = run(f"tasks.test_lengths={lengths}")
    assert summary["groups"][0]["verdict"] == "uninformative"
    assert "output is not finite on" in terminal
    assert "learned the range, not the rule" not in page

    for path in Path("out").glob("runs/*/tests/*.parquet"):  # as the first release stored them
        record = path.with_suffix(".json")
        test, table = json.loads(record.read_text()), pd.read_parquet(path)
        del test["not_finite"]
        test["causes"]["wrong-content"] += test["causes"].pop("not-finite", 0)
        record.write_text(json.dumps(test))
        table["cause"] = table["cause"].replace("not-finite", "wrong-content")
        table.drop(columns="not_finite", errors="ignore").to_parquet(path)
    assert cli("report", "out")[1] == terminal


@pytest.mark.parametrize(
    ("assignments", "verdict", "words"),
    [
        (['eval.splits=["id","1-10"]'], "generalizes", "leaves out 11-20, 41-50 and 91-100"),
        (["tasks.test_lengths=[[1,20]]"], "generalizes", "No split in the verdict is longer"),
        (["eval.examples=1", "tasks.test_lengths=[[1,20]]"], "uninformative", "too few examples"),
        (["eval.examples_by_split={41-50=2,91-100=2}"], "uninformative", "too few examples"),
        (["verdict.generalizes=0", "verdict.memorized=0"], "generalizes", "generalizes = 0 (by"),
    ],
)
def test_a_weakened_test_is_named(case, run, assignments, verdict, words):
    case(36)
    with few_examples():
        summary, terminal, page = run(*assignments)
    assert summary["groups"][0]["verdict"] == verdict
    assert words in terminal
    assert words in page


@pytest.mark.parametrize("form", ["each-token", "blanks"])
def test_labels_that_are_not_fed_back_go_through_the_same_report(case, run, form):
    case(36)
    Path("running.py").write_text(PER_TOKEN.format(form=form))
    with few_examples():
        summary, _, page = run("tasks.name=running.py:Running", "models.name=running.py:Short")
    assert summary["groups"][0]["holds_to"] == 32
    assert (page.count("<dt>answer</dt>"), "forced" in page) == (11, False)
    assert "<mark>" in page


def test_sizes_and_tuning_stand_beside_the_verdict(tmp_path, cli):
    models = [{"name": "lstm", "width": width, "layers": 1} for width in (8, 32)]
    study = small_study(models=models, tune={"train.learning_rate": [1e-9, 1e-2]})
    with few_examples():
        report = outrange.run_study(study, tmp_path, progress=False)
    for text in cli("report", tmp_path)[1], report._repr_html_():
        assert "Parameters differ more than twofold on coper: lstm (width=8) has" in text
        assert "train.learning_rate = 0.01 won" in text
        assert "at the edge of its grid, so a larger value" in text


def test_alike_sizes_and_a_winner_inside_its_grid_need_no_warning(tmp_path):
    models = [{"name": "transformer", **SMALL_TRANSFORMER, "ffn_width": n} for n in (16, 20)]
    study = small_study(models=models, tune={"train.learning_rate": [1e-9, 1e-2, 30.0]})
    study["train"]["warmup_steps"] = 0
    with few_examples():
        text = outrange.run_study(study, tmp_path, progress=False)._repr_html_()
    assert ("0.01 won" in text, "edge" in text, "twofold" in text) == (True, False, False)
