"""Published figures stand only beside the task and options that they were published for."""

import pytest

from helpers import small_study
from outrange import InputError
from outrange.studies.spec.groups import expand
from outrange.studies.spec.published import published_by_task
from outrange.studies.spec.study_file import built_in_studies, load_study

TABLE = {"source": "Someone", "scores": {"transformer": {"id": 0.9}}}


def cited(source, size="small", **overrides):
    """For each of the study's tasks, whether it has published figures."""
    changes = {key.replace("__", "."): value for key, value in overrides.items()}
    file = load_study(source, size, changes)
    found = published_by_task(file, load_study(source, size, {}), expand(file.study, file.base))
    return [bool(tables) for tables in found.values()]


@pytest.mark.parametrize(
    ("overrides", "shown"),
    [
        ({}, True),
        ({"train__steps": 5, "tasks__train_examples": 64, "tasks__modulus": 5}, True),
        ({"tasks": [{"name": "coper", "rule": "alternating"}]}, True),
        ({"tasks__rule": "add"}, False),
        ({"tasks__hollow": [[3, 3]]}, False),
        ({"tasks": [{"name": "periodic"}]}, False),
    ],
)
def test_they_follow_overrides(overrides, shown):
    assert cited("coper-alternating", **overrides) == [shown]


def test_they_do_not_pass_to_a_task_that_takes_anothers_options():
    assert cited("coper-density") == [True, True]
    assert cited("coper-density", tasks__hollow=[[3, 4], [4, 4]]) == [False, True]


def test_they_follow_an_edited_copy_of_a_built_in_study(tmp_path):
    text, copy = built_in_studies()["coper-alternating"].read_text(), tmp_path / "mine.toml"
    copy.write_text(text.replace("steps = ", "steps = 1"))
    assert cited(copy) == [True]
    copy.write_text(text.replace('rule = "alternating"', 'rule = "add"'))
    assert cited(copy) == cited(copy, "paper") == [False]


@pytest.mark.parametrize(
    ("table", "shown"),
    [
        ({}, [False, True]),
        ({"task": "coper"}, [False, True]),
        ({"task": "coper (rule=alternating)"}, [True, False]),
        ({"options": {"rule": "alternating"}}, [True, False]),
        ({"options": {}}, [True, True]),
    ],
)
def test_in_a_grid_they_stand_at_one_point(table, shown):
    grid = {"tasks.rule": ["alternating", "add"]}
    assert cited(small_study(grid=grid, published=[TABLE | table])) == shown


def test_a_table_that_is_given_with_the_overrides_is_for_their_task():
    assert cited(small_study(published=[TABLE]), tasks__rule="alternating") == [False]
    assert cited(small_study(), tasks__rule="alternating", published=[TABLE]) == [True]


def test_a_table_of_programs_keeps_them_with_fewer_programs_but_not_another_format():
    fewer = {"tasks__per_depth": 1, "tasks__depths": [1]}
    assert cited("rasp-mnemonics", **fewer) == [True]
    assert cited("rasp-mnemonics", **fewer, tasks__end_token=False) == [False]


def test_an_unknown_option_is_refused():
    with pytest.raises(InputError, match="rul"):
        cited(small_study(published=[TABLE | {"options": {"rul": "add"}}]))
