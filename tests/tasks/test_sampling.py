"""A seed's examples: the same in every release, and drawn as they are used."""

import hashlib
import json
import tracemalloc

import pytest

import outrange
from outrange.tasks.base import is_built_in
from outrange.tasks.checks import check_contract

# Made by `digest` with the first release.
RELEASED = [
    ("coper", {}, "ec60a8d45505"),
    ("coper", {"rule": "convolution", "cycles": 1}, "54b1beb9c36e"),
    ("periodic", {}, "385af8f7c2ef"),
    ("doubling", {}, "9ac3fde456c6"),
    ("sine", {}, "40a18e13b26a"),
    ("numeric", {}, "4b29741233db"),
    ("rasp", {}, "bfd75d680d49"),
    ("copy", {"anchors": "mnemonics", "begin_token": True}, "80bc7fd14c26"),
    ("reverse", {"end_token": False}, "b1b0d0edad9f"),
    ("sort", {"unique": True, "spell_digits": True}, "2a54dfa9072d"),
    ("majority", {}, "83d6d2c4fe86"),
    ("mode", {"repeated": True}, "a3d07a2a498e"),
    ("parity", {}, "dbe17fda9a15"),
    ("count", {}, "7ccf6ff4bbab"),
    ("addition", {"anchors": "index-hints", "reversed": True}, "d2c373ef0162"),
]


def digest(task):
    found = hashlib.sha256(repr(task.vocabulary.symbols).encode())
    for split in "train", task.outside_splits[0]:
        for example in task.sample(split, 50, 3):
            # A float's last digits can depend on the CPU.
            numbers = [f"{n:.5g}" for n in (*example.prompt, *example.answer)]
            row = example.as_row() if isinstance(task, outrange.TokenTask) else None
            found.update(repr([row, numbers]).encode())
    return found.hexdigest()[:12]


@pytest.mark.parametrize(("name", "options", "released"), RELEASED)
def test_a_seed_gives_the_released_examples(name, options, released):
    assert digest(outrange.make_task(name, options)) == released


@pytest.mark.parametrize(("name", "options"), [row[:2] for row in RELEASED])
def test_built_in_tasks_pass_the_checks_that_studies_spare_them(name, options):
    task = outrange.make_task(name, options)
    assert is_built_in(task)
    check_contract(task, task.outside_splits)


def test_a_stream_refuses_when_called_and_draws_only_what_is_used():
    task = outrange.make_task("copy")
    with pytest.raises(outrange.InputError, match="unknown split"):
        task.example_source.stream("long", 1, 0)
    assert next(task.example_source.stream("id", 10_000_000, 0)) == task.sample("id", 1, 0)[0]


def test_sample_needs_no_more_memory_for_more_rows(cli, monkeypatch):
    rows = 0

    def count(text, **_):
        nonlocal rows
        rows += "input" in json.loads(text)

    def peak(n):
        tracemalloc.start()
        try:
            assert cli("sample", "coper", "-n", n, "--set", "cycles=40")[0] == 0
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    outrange.make_task("coper")
    monkeypatch.setattr("builtins.print", count)  # captured output would itself grow
    assert peak(5000) < 1.5 * peak(1000)
    assert rows == 6000
