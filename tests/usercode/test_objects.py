"""A class or a function will do wherever a name does."""

import importlib
import os
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import torch
from own_code import (
    PERIODIC,
    TINY,
    cell,
    groups,
    layer,
    name_of,
    quick,  # noqa: F401
    setup_of,
    task,
    train,
    weights,
    with_mixer,
    with_task,
    write,
)

import outrange
from outrange import InputError
from outrange.models.transformer import Transformer

pytestmark = pytest.mark.usefixtures("quick")
RICH = """
import dataclasses, enum, functools, re, typing
import numpy as np, torch, outrange

class Mode(enum.Enum):
    PLAIN = 1

@dataclasses.dataclass
class Settings:
    gain: float = 2.0
    names: frozenset = frozenset({"a", "b", "c"})

Pair = typing.NamedTuple("Pair", [("left", int)])
TABLE, VECTOR, PATTERN, SEEN = np.arange(3), torch.ones(2), re.compile("x"), []

@functools.cache
def factorial(n):
    return n * factorial(n - 1) if n else 1

class Twice(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return 2 * x

    @staticmethod
    def backward(context, gradient):
        return 2 * gradient

class Holder(typing.Generic[typing.TypeVar("T")]):
    pass

class Base(torch.nn.Linear, Holder):
    offset = 0.5

    @functools.cached_property
    def size(self):
        return factorial(3) + Mode.PLAIN.value + Pair(4).left + len(PATTERN.pattern)

    @torch.no_grad()
    def scale(self):
        return Settings().gain + float(TABLE[1] + VECTOR[0]) + self.offset + self.size

class Layer(Base):
    def __init__(self, width):
        super().__init__(width, width)

    def forward(self, x):
        SEEN.append(1)
        return Twice.apply(super().forward(x)) * self.scale()
"""


def name_of_cell(source):
    return name_of(with_mixer(cell(source)["Layer"]))


def test_the_same_cell_gives_the_same_run_and_the_users_objects_stay_as_they_were():
    first = cell(RICH)
    run = train(with_mixer(first["Layer"]))
    assert run.name == name_of(with_mixer(first["Layer"]))
    assert run.name == name_of_cell(f"\n\nunrelated = 7\nprint(unrelated)\n{RICH}")
    assert outrange.load(run).model.blocks[0].mixer.layer.scale() == 16.5
    first["Layer"](2)(torch.ones(2))
    assert first["SEEN"] == [1]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("2.0", "3.0"),
        ("PLAIN = 1", "PLAIN = 2"),
        ("arange(3)", "arange(4)"),
        ("torch.ones(2)", "torch.zeros(2)"),
        ("else 1", "else 2"),
        ("2 * gradient", "3 * gradient"),
        ("offset = 0.5", "offset = 0.6"),
        ("Pair(4)", "Pair(5)"),
        ("+ self.offset", "- self.offset"),
    ],
)
def test_whatever_a_cells_class_reaches_names_its_run(old, new):
    assert name_of_cell(RICH.replace(old, new)) != name_of_cell(RICH)


def test_a_run_keeps_its_own_class_when_another_takes_its_name(monkeypatch):
    main = sys.modules["__main__"]
    monkeypatch.setattr(main, "Layer", cell(layer(factor="2"))["Layer"], raising=False)
    run = train(with_mixer("__main__:Layer"))
    expected = outrange.load(run).logits("3143")
    monkeypatch.setattr(main, "Layer", cell(layer(factor="-9"))["Layer"])
    assert torch.equal(outrange.load(run).logits("3143"), expected)


def test_a_cells_task_takes_its_neighbors_and_data_along_and_no_path(tmp_path):
    write({"project/helpers_of_mine.py": "ONE = 1", "project/step": "2"})
    os.chdir("project")
    top = "HERE = Path.cwd()\ndef one():\n    import helpers_of_mine as h\n    return h.ONE"
    source = task("one() + int((HERE / 'step').read_text())", top)
    mine = cell(compile(source, tmp_path / "project/script.py", "exec"))["Mine"]
    run = Path(shutil.move(train(with_task(mine)), tmp_path))
    write({"helpers_of_mine.py": "ONE = 5"})
    assert name_of(with_task(mine)) != run.name
    os.chdir(tmp_path)
    shutil.rmtree("project")
    assert outrange.predict(run, "000000").target == "3"
    assert not [p for p in run.rglob("*") if p.is_file() and bytes(tmp_path) in p.read_bytes()]


@pytest.fixture
def module(monkeypatch, tmp_path):
    write({"own_layers.py": layer("SCALE = 2", factor="SCALE")})
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("own_layers")
    del sys.modules["own_layers"]


def gain(mixer):
    built = setup_of(with_mixer(mixer)).new_model(0).blocks[0].mixer.layer
    x = torch.ones(8)
    return round((built(x) / torch.nn.Linear.forward(built, x)).mean().item())


def test_a_modules_class_is_its_file_until_the_program_changes_it(module):
    child = cell("class Child(Base): pass", Base=module.Layer)["Child"]
    spellings = module.Layer, "own_layers:Layer", "own_layers.py:Layer"
    (name,) = {name_of(with_mixer(mixer)) for mixer in spellings}
    assert gain(child) == 2
    module.SCALE = 3
    assert (gain(module.Layer), gain(child), gain("own_layers.py:Layer")) == (3, 3, 2)
    assert name_of(with_mixer(module.Layer)) != name
    module.SCALE = 2
    write({"own_layers.py": layer("SCALE = 4", factor="SCALE")})
    assert (gain(module.Layer), gain(child)) == (4, 4)


def test_a_module_that_was_edited_before_any_study_runs_as_edited(module):
    write({"own_layers.py": layer(factor="7")})
    assert gain(module.Layer) == 7


def test_objects_stand_in_lists_grids_and_overrides():
    one, other = (cell(layer(factor=factor))["Layer"] for factor in "12")

    def product(a, b, cycle):
        return a * b

    mine = cell(task("1"))["Mine"]
    study = {
        "tasks": ["copy", mine, {"name": "coper", "rule": product}],
        "models": [{**TINY, "only_for": [mine]}, {"name": Transformer, "label": "plain"}, "lstm"],
        "grid": {"models.0.mixer": (one, other, [one, "attention"]), "models.0.layers": [2]},
    }
    found = groups(study)
    assert [group.model_label for group in found if group.task_label == "Mine"] == [
        "transformer (position=none, mixer=Layer)",
        "transformer (position=none, mixer=Layer #2)",
        'transformer (position=rope, mixer=["Layer","attention"])',
        "plain",
        "lstm",
    ]
    assert found[-2].trials[0].setup.model_part.name == "transformer"
    assert found[-1].trials[0].setup.task.solve("23+4=").target.startswith("82")
    assert outrange.sample(mine, n=1)[0].target.isdigit()
    overrides = {"tasks": [PERIODIC], "models": [TINY], "models.mixer": other, "train.steps": 1}
    (group,) = outrange.plan_study(
        {"tasks": ["copy"], "models": ["lstm"]}, overrides=overrides
    ).groups
    assert group.model == "transformer"


def test_a_compiled_function_is_known_by_its_plain_one():
    top = "import torch\nscale = torch.compile(lambda: {}, backend='eager')"
    assert [gain(cell(layer(top.format(n), factor="scale()"))["Layer"]) for n in (2, 3)] == [2, 3]


def test_a_partial_and_a_closure_are_named_by_their_values():
    def scaled(factor):
        return lambda a, b, cycle: a * factor

    def rule(a, b, cycle, factor):
        return a * factor

    rules = [scaled(1), scaled(2), partial(rule, factor=1), partial(rule, factor=2)]
    names = [name_of(with_task("coper", rule=rule)) for rule in [*rules, scaled(1)]]
    assert (len(set(names)), names[-1]) == (4, names[0])


@pytest.mark.parametrize(
    ("mixer", "message"),
    [
        (torch.nn.Linear(8, 8), "In place of an instance, give its class"),
        (cell(layer(factor="globals().get('SCALE', 1)"))["Layer"], r"forward calls globals\(\)"),
        (cell(layer("import threading; LOCK = threading.Lock()", "LOCK"))["Layer"], "uses `LOCK`"),
    ],
)
def test_what_cannot_be_stored_is_named(mixer, message):
    with pytest.raises(InputError, match=message):
        groups(with_mixer(mixer))


def test_labels_are_the_users_words_and_hold_no_path(tmp_path):
    write({"a/layer.py": layer(), "b/layer.py": layer(factor="2")})
    models = [
        *({**TINY, "mixer": f"{tmp_path}/{folder}/layer.py:Layer"} for folder in "ab"),
        {**TINY, "label": "mine (best, so far)"},
        *({"name": name, "label": "big"} for name in ("mamba", "lstm")),
    ]
    found = groups({"tasks": [PERIODIC], "models": models})
    assert [group.model_label for group in found] == [
        "transformer (mixer=a/layer.py:Layer)",
        "transformer (mixer=b/layer.py:Layer)",
        "mine (best, so far)",
        "mamba (big)",
        "lstm (big)",
    ]
    assert "transformer (mine (best, so far))" in found[2].model.names


def test_a_cell_without_a_file_runs_in_a_new_process_and_on_a_worker(case):
    source = (case(14) / "cell.py").read_text().replace('"out",', '"out", workers=1,')
    source = source.replace("20", "2").replace("100", "4").replace('"width": 32', '"width": 8')
    done = subprocess.run(
        [sys.executable, "-c", source], capture_output=True, text=True, check=False
    )
    assert (done.returncode, "in this process" in done.stderr) == (0, False), done.stderr
    (run,) = Path("out/runs").iterdir()
    assert weights(run)
    assert outrange.predict(run, "3143143").input == "3143143"
