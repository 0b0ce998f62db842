"""Raising a class's `revision` renames every run that is built from that class."""

from dataclasses import replace
from typing import get_args

import pytest
from shortcuts import cheapen, skip_page

import outrange
from helpers import small_setup, small_study
from outrange.models import MODELS
from outrange.models.fanformer import Fanformer
from outrange.models.frames.attention_stack import Position
from outrange.models.mixers import MIXERS
from outrange.models.transformer import Transformer
from outrange.tasks import TASKS

NEEDED = {"hf": {"checkpoint": "owner/name"}}
CASES = [
    *((name, NEEDED.get(name, {})) for name in MODELS.entries),
    *(("transformer", {"mixer": name}) for name in MIXERS.entries),
    *(("transformer", {"position": name}) for name in get_args(Position)),
    ("fanformer", {"mixer": ["gla", "sliding-window"], "layers": 2}),
    ("orbit", {"layers": 1}),
]


def names_with_each_raised(setup, parts):
    """The run's name now, and after each class of these objects has had its revision raised."""
    kinds = {base for part in parts for base in type(part).__mro__ if hasattr(base, "revision")}
    names = {}
    for kind in kinds:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(kind, "revision", kind.revision + 1)
            names[kind.__name__] = replace(setup).run_name(0)
    return setup.run_name(0), names


@pytest.mark.parametrize(("model", "options"), CASES, ids=str)
def test_every_part_of_a_model_renames_its_runs(model, options):
    setup = small_setup(model, options, task_name="numeric" if model == "hybrid" else "coper")
    network = setup.model_part.kind(setup.model_part.options, setup.task.vocabulary)
    name, raised = names_with_each_raised(setup, network.modules())
    assert type(network).__name__ in raised
    assert [kind for kind in raised if raised[kind] == name] == []


@pytest.mark.parametrize("task", sorted(set(TASKS.entries) - {"file", "rasp"}))
def test_every_part_of_a_task_renames_its_runs(task):
    setup = small_setup(task_name=task)
    name, raised = names_with_each_raised(setup, [setup.task, *vars(setup.task).values()])
    assert type(setup.task).__name__ in raised
    assert [kind for kind in raised if raised[kind] == name] == []


def test_a_mixer_renames_the_model_that_shares_its_starting_weights_and_no_other(monkeypatch):
    before = [small_setup(model).run_name(0) for model in ("lstm", "mamba")]
    monkeypatch.setattr(MIXERS.load("lstm"), "revision", 2)
    after = [small_setup(model).run_name(0) for model in ("lstm", "mamba")]
    assert (after[0] != before[0], after[1]) == (True, before[1])


def test_a_revision_does_not_hide_that_of_its_base(monkeypatch):
    monkeypatch.setattr(Fanformer, "revision", 2)
    name = small_setup("fanformer").run_name(0)
    monkeypatch.setattr(Transformer, "revision", 2)
    assert small_setup("fanformer").run_name(0) != name


@pytest.mark.parametrize("model", [{"name": "mamba"}, {"name": "transformer", "mixer": "mamba"}])
def test_weights_are_not_loaded_into_a_mixer_that_has_changed(tmp_path, monkeypatch, model):
    cheapen(monkeypatch)
    skip_page(monkeypatch)
    study = small_study(models=[model | {"width": 8, "layers": 1}], train={"steps": 1})
    (old,) = outrange.run_study(study, tmp_path).runs
    monkeypatch.setattr(MIXERS.load("mamba"), "revision", 2)
    with pytest.raises(outrange.InputError, match="which has changed since"):
        outrange.load(old)
    (new,) = outrange.run_study(study, tmp_path).runs
    assert outrange.predict(new, "12+34=").target == "46"
