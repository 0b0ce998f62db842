"""Task `rasp`, and one [[tasks]] table that stands for many programs."""

import json

import pytest

import outrange
from helpers import small_study
from outrange import InputError, make_task
from outrange.studies.spec.groups import expand
from outrange.studies.spec.study_file import load_study

SHORT = {"train_lengths": [4, 6], "test_lengths": [[8, 9]], "train_examples": 64}


def squared(text, times):
    return squared(f"seq_map({text}, {text}, multiply)", times - 1) if times else text


def groups_of(table, overrides=None, **changes):
    study = small_study(tasks=[{"name": "rasp", **table}], **changes)
    file = load_study(study, "small", overrides or {})
    return expand(file.study, file.base)


@pytest.mark.parametrize("semantics", ["thesis", "causal"])
def test_targets_are_the_programs_outputs(semantics):
    program = "seq_map(inp, sel_width(select(inp, inp, is_equal)), subtract)"
    task = make_task("rasp", {"program": program, "semantics": semantics})
    for example in task.sample("train", 200, 0):
        output = outrange.run_program(program, example.input.removesuffix("="), semantics)
        assert example.target.split() == [*map(str, output), "<end>"]
        assert task.spell(example.answer) == example.target


def test_integers_as_tokens_or_as_digits():
    options = {"program": "tok_map(indices(inp), one, subtract)", **SHORT}
    task = make_task("rasp", options)
    example = task.solve("0000000")
    assert example.target == "-1 0 1 2 3 4 5 <end>"
    assert task.spell(example.answer) == "-1 0 1 2 3 4 <other> <end>"
    assert (
        make_task("rasp", options | {"spell_digits": True}).solve("00").target == "- 1 , 0 , <end>"
    )


def test_neither_test_lengths_nor_spacing_retrains():
    first, second = (
        groups_of(table)[0].trials[0].setup
        for table in (
            {"program": "indices(inp)"},
            {"program": " indices( inp )", "test_lengths": [[200, 210]]},
        )
    )
    assert first.run_name(0) == second.run_name(0)
    assert first.task.vocabulary == second.task.vocabulary


def test_overflow_at_a_test_length_is_refused_before_training():
    task = {"name": "rasp", "program": squared("indices(inp)", 4), "train_lengths": [4, 6]}
    with pytest.raises(InputError, match="overflows 64 bits on an input of length 50"):
        outrange.plan_study(small_study(tasks=[task | {"test_lengths": [[41, 50]]}]))


def test_one_table_gives_a_task_for_each_selected_program():
    table = {"semantics": "thesis", "depths": [1, 3], "per_depth": 9, "label": "mine"}
    groups = groups_of(table | {"eval": {"examples": 5}}, {"tasks.per_depth": 2})
    assert [group.task_label for group in groups] == [
        "mine (depth 1, no. 1)",
        "mine (depth 3, no. 1)",
        "mine (depth 3, no. 2)",
    ]
    selected = outrange.select_programs([1, 3], 2, semantics="thesis")
    assert [group.facts for group in groups] == list(map(vars, selected))
    assert {group.eval.examples for group in groups} == {5}
    (typed,) = groups_of({"semantics": "thesis", "program": selected[1].program})
    assert typed.trials == groups[1].trials


def test_a_grid_reaches_every_member():
    grid = {"task.0.end_token": [True, False], "task.per_depth": [1, 2]}
    labels = [group.task_label for group in groups_of({"depths": [2]}, grid=grid)]
    ends = "true", "false"
    assert labels == [f"rasp (depth 2, no. {n}, end_token={end})" for n in (1, 2) for end in ends]


def test_controls_hold_on_the_studys_own_lengths():
    lengths = {"train_lengths": [1, 1], "test_lengths": [[8, 9]]}
    table = {"depths": [3], "per_depth": 6, "needs_unseen": False, "length_only": False}
    facts = [group.facts for group in groups_of(table | lengths)]
    assert [(own["needs_unseen"], own["length_only"]) for own in facts] == [(False, False)] * 6
    by_catalog = outrange.select_programs([3], 6, needs_unseen=False, length_only=False)
    assert [own["program"] for own in facts] != [entry.program for entry in by_catalog]


def test_a_study_stores_each_programs_facts(tmp_path, no_figures):
    tasks = [{"name": "rasp", "depths": [1, 4], "per_depth": 1, **SHORT}]
    report = outrange.run_study(small_study(tasks=tasks), tmp_path, progress=False)
    assert not report.failures
    groups = json.loads((tmp_path / "study.json").read_text())["groups"]
    assert [group["facts"]["depth"] for group in groups] == [1, 4]
    run = tmp_path / "runs" / groups[0]["runs"][0]["run"]
    assert outrange.predict(run, "0110").target == "0 1 1 0 <end>"


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"program": "full(inp)"}, "program: at character 9"),
        ({"program": "inp", "depths": [3]}, "both program and depths"),
        ({"per_depth": 3}, "Add depths"),
        ({"depths": [8]}, "from 1 to 7"),
        ({"depths": [1], "length_only": True}, "no program of depths"),
    ],
)
def test_refusals(table, message):
    with pytest.raises(InputError, match=message):
        groups_of(table)


def test_a_selection_is_not_one_task():
    with pytest.raises(InputError, match="only a study"):
        make_task("rasp", {"depths": [3]})
