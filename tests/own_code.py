"""Tiny studies of a user's own code, for the tests of names, objects and trust."""

import json
import textwrap
from pathlib import Path

import pytest
from shortcuts import cheapen, skip_page

import outrange
from outrange.studies.spec.groups import expand
from outrange.studies.spec.study_file import load_study

PERIODIC = {"name": "periodic", "train_periods": [4, 5], "train_examples": 64}
TINY = {"name": "transformer", "width": 8, "layers": 1, "ffn_width": 8}
QUICK = {
    "train.steps": 2,
    "train.batch_size": 4,
    "eval.examples": 4,
    "eval.curve_points": 1,
    "tasks.train_examples": 64,
}
LAYER = """
from torch import nn
{top}

class Layer(nn.Linear):
    def __init__(self, width):
        super().__init__(width, width)
        {init}

    def forward(self, x):
        {forward}
        return super().forward(x) * {factor}
"""
TASK = """
import functools, gzip
from pathlib import Path
import numpy as np, pandas as pd
import outrange
{top}

class MineOptions(outrange.TaskOptions):
    file: str = ""

class Mine(outrange.TokenTask):
    options_class = MineOptions
    outside_splits = ("extrapolation",)
    vocabulary = outrange.Vocabulary(tuple("0123456789"))

    def draw(self, split, count, rng):
        length = 9 if split == "extrapolation" else 6
        return [self.solve(self.spell(row)) for row in rng.integers(10, size=(count, length))]

    def solve(self, text):
        prompt = self.vocabulary.encode(text)
        answer = (prompt[-1:] + int({step})) % 10
        return outrange.Example(text, self.spell(answer), {{}}, prompt, answer)

    def split_of(self, example):
        return "id" if len(example.input) < 7 else "extrapolation"
"""


@pytest.fixture
def quick(monkeypatch, tmp_path):
    """In an empty working directory, without the model checks or the report's pictures."""
    cheapen(monkeypatch)
    skip_page(monkeypatch)
    monkeypatch.chdir(tmp_path)
    # As in a notebook. From Python 3.13, pydantic would look for a cell's classes in that file.
    monkeypatch.delattr("__main__.__file__", raising=False)


def layer(top="", init="", forward="", factor="1"):
    return LAYER.format(top=top, init=init, forward=forward, factor=factor)


def task(step, top=""):
    return TASK.format(step=step, top=top)


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(textwrap.dedent(text))


def cell(source, **given):
    """Its globals, as if a notebook had run it."""
    scope = {"__name__": "__main__", **given}
    exec(source, scope)
    return scope


def with_mixer(mixer, **options):
    return {"tasks": [PERIODIC], "models": [{**TINY, "mixer": mixer, **options}]}


def with_task(name, **options):
    return {"tasks": [{"name": name, "train_examples": 64, **options}], "models": [TINY]}


def groups(study):
    file = load_study(study, "small", QUICK)
    return expand(file.study, file.base)


def setup_of(study):
    return groups(study)[0].trials[0].setup


def name_of(study):
    return setup_of(study).run_name(0)


def train(study, out="out", **options):
    """The folder of the first run."""
    report = outrange.run_study(study, out, overrides=QUICK, device="cpu", **options)
    assert not report.failures
    return Path(out, "runs", report.summary.groups[0].runs[0].run).absolute()


def weights(run):
    return (run / "weights.safetensors").read_bytes()


def edit_config(run, change):
    config = json.loads((run / "config.json").read_text())
    change(config)
    (run / "config.json").write_text(json.dumps(config))


def as_a_stranger(monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(Path.cwd() / "their state"))
