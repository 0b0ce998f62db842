"""A large built-in model is planned without being built, and examples are drawn only once."""

from dataclasses import replace

import pytest
from shortcuts import cheapen, skip_page

import outrange
from helpers import EXAMPLES, SMALL_MODELS, SMALL_TASK, small_setup, small_study
from outrange.models.base import count_parameters
from outrange.runs import overlap, sizes
from outrange.runs.sizes import Sizes
from outrange.store.folders import StudyFolder


@pytest.mark.parametrize("model", SMALL_MODELS)
def test_an_outline_has_the_parameters_of_the_model(model):
    setup = small_setup(model)
    assert Sizes().parameters(setup) == count_parameters(setup.new_model(0))


@pytest.mark.parametrize(
    ("mixer", "layers"),
    [
        ("attention", 2),
        (["gla", "gla", "attention"], 3),
        (f"{EXAMPLES}/stick_breaking.py:StickBreaking", 6),
    ],
)
def test_a_twin_keeps_every_kind_of_layer(monkeypatch, mixer, layers):
    setup = small_setup(options={"layers": 6, "mixer": mixer})
    assert Sizes().twin(setup, 2) == (setup, 1)
    monkeypatch.setattr(sizes, "LARGE_MODEL", 1)
    twin, deeper = Sizes().twin(setup, 2)
    assert (len(twin.new_model(0).blocks), deeper) == (layers, 6 / layers)
    assert replace(twin, model_part=setup.model_part) == setup


@pytest.mark.parametrize("size", ["fresh", 20])
def test_the_overlap_counted_in_training_is_that_of_drawing_again(monkeypatch, tmp_path, size):
    cheapen(monkeypatch)
    skip_page(monkeypatch)
    task = {"name": "coper", **SMALL_TASK, "modulus": 2, "train_examples": size}
    study, draw = small_study(tasks=[task]), overlap.examples_trained_on

    def overlaps():
        outrange.run_study(study, tmp_path, progress=False)
        folder = StudyFolder(tmp_path)
        (entry,) = folder.record().groups[0].runs
        return {s: folder.run(entry.run).test(name).overlap for s, name in entry.tests.items()}

    monkeypatch.setattr(overlap, "examples_trained_on", None)
    watched = overlaps()
    assert 0 < watched["id"] < 1
    for file in tmp_path.glob("runs/*/tests/*"):
        file.unlink()
    monkeypatch.setattr(overlap, "examples_trained_on", draw)
    assert overlaps() == watched
