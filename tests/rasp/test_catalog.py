"""The enumerator, the catalog, selection, and the `rasp` commands."""

import json
import math
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from rebuild_rasp_catalog import measure_all

import outrange
from outrange import enumerate_programs, parse_program, program_catalog, select_programs
from outrange.rasp.language import SEMANTICS
from outrange.rasp.measures import Outputs, may_overflow


@pytest.mark.parametrize(
    ("semantics", "probe_length", "by_depth", "by_size"),
    [
        ("thesis", 3, [1, 11, 1577], [1, 1, 2, 3, 11, 15, 20, 105, 210, 305, 884, 2843, 5122]),
        ("thesis", 5, [1, 11, 1682], [1, 1, 2, 3, 11, 15, 20, 105, 216, 312, 914, 2960, 5465]),
        ("causal", 5, [1, 10, 1957], [1, 1, 2, 3, 11, 13, 17, 97, 200, 224, 812, 2713, 3896]),
    ],
)
def test_counts(semantics, probe_length, by_depth, by_size):
    probes = {"semantics": semantics, "probe_length": probe_length, "long_probes": 0}
    assert enumerate_programs(max_depth=3, **probes).counts == by_depth
    assert enumerate_programs(max_size=13, **probes).counts == by_size


def test_long_probes_part_what_short_ones_merge():
    assert enumerate_programs(max_depth=3, semantics="thesis", probe_length=3).counts[2] > 1577


@pytest.mark.parametrize("semantics", SEMANTICS)
def test_programs_are_well_typed_at_their_level_and_all_differ(semantics):
    found = enumerate_programs(max_size=9, semantics=semantics, probe_length=3, long_probes=0)
    probes = [np.array(list(product((0, 1), repeat=n))) for n in (1, 2, 3)]
    behaviors = {
        b"".join(
            outrange.run_program_batch(str(p), inputs, semantics).tobytes() for inputs in probes
        )
        for p in found.programs
    }
    assert len(behaviors) == sum(found.counts)
    assert Counter(p.size for p in found.programs) == dict(enumerate(found.counts, 1))


def test_by_depth_keeps_a_smallest_program():
    by_depth = enumerate_programs(max_depth=3, long_probes=0).by_behavior
    for key, smallest in enumerate_programs(max_size=11, long_probes=0).by_behavior.items():
        if key in by_depth and by_depth[key].depth == smallest.depth:
            assert by_depth[key].size == smallest.size


def test_measures_of_known_programs():
    def outputs(text, lengths=(21, 30)):
        return Outputs(parse_program(text), "causal", lengths)

    indices, copy = outputs("indices(inp)"), outputs("inp")
    assert indices.entropy == pytest.approx(math.log2(10), abs=1e-4)
    assert outputs("inp", (3, 3)).entropy == pytest.approx(3, abs=0.01)
    assert (indices.length_only, copy.length_only) == (True, False)
    assert [indices.needs_unseen([lengths]) for lengths in [(1, 30), (26, 35)]] == [False, True]
    assert (indices.needs_unseen([(31, 31)]), copy.needs_unseen([(91, 100)])) == (True, False)
    assert copy.digest == outputs("tok_map(inp, zero, add)").digest != indices.digest


@pytest.mark.parametrize("semantics", SEMANTICS)
def test_the_catalog_holds_what_is_measured_today(semantics):
    catalog = program_catalog(semantics)
    assert {entry.depth for entry in catalog} == set(range(1, 8))
    shallow = enumerate_programs(max_depth=3, semantics=semantics).programs
    assert {e.program for e in catalog if e.depth <= 3} == set(map(str, shallow))
    assert not any(may_overflow(parse_program(entry.program), 100) for entry in catalog)

    sample = [*catalog[:14], *catalog[14::200]]
    again = list(measure_all((parse_program(entry.program) for entry in sample), semantics))
    assert again[:14] == sample[:14]
    for stored, measured in zip(sample, again, strict=True):
        # A program's twin may lie outside the sample.
        assert replace(measured, distinct=measured.distinct and stored.distinct) == stored


def test_selection_takes_the_highest_entropy_and_a_seed_breaks_ties():
    chosen = select_programs([3], 30)
    others = [entry for entry in program_catalog() if entry.depth == 3 and entry not in chosen]
    assert min(entry.entropy for entry in chosen) >= max(entry.entropy for entry in others)
    assert select_programs([3], 10) == chosen[:10] != select_programs([3], 10, seed=1)
    assert list(Counter(entry.depth for entry in select_programs()).values()) == [1, 10, *[30] * 5]


def test_selection_by_controls():
    chosen = select_programs(needs_unseen=False, distinct=True, length_only=False)
    assert {(e.needs_unseen, e.distinct, e.length_only) for e in chosen} == {(False, True, False)}
    assert {entry.depth for entry in chosen} == set(range(1, 8))


def test_commands(cli):
    width = "sel_width(select(inp, inp, intersection))"
    assert cli("rasp", "eval", width, "0,1,1") == (0, "[0, 1, 2]\n", "")
    assert cli("rasp", "eval", width, "0,1,1", "--semantics", "thesis")[1] == "[0, 2, 2]\n"
    assert cli("rasp", "eval", "inp", "-1,2")[1] == "[-1, 2]\n"

    enumeration = ["rasp", "enumerate", "--max-depth", 2, "--long-probes", 0]
    assert json.loads(cli(*enumeration, "--json")[1])["counts"] == [1, 10]
    assert cli(*enumeration)[1].split()[-2:] == ["all", "11"]
    assert cli(*enumeration, "--programs")[1].startswith("inp\nindices(inp)\n")

    selection = ["rasp", "select", "--depth", 2, "--depth", 5, "--per-depth", 1, "--length-only"]
    rows = json.loads(cli(*selection, "--json")[1])
    assert [(row["depth"], row["length_only"]) for row in rows] == [(2, True), (5, True)]
    assert rows[1]["program"] in cli(*selection)[1]


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("eval full(inp) 0,1", "at character 9"),
        ("eval inp 0,1 --semantics casual", "Did you mean 'causal'"),
        ("enumerate", "either"),
        ("enumerate --max-depth 2 --max-size 2", "either"),
        ("enumerate --max-depth 4", "--max-size"),
        ("enumerate --max-depth 0", "1 to 3"),
        ("enumerate --max-size 18", "1 to 17"),
        ("enumerate --max-depth 2 --probe-length 30", "1 to 8"),
        ("enumerate --max-depth 2 --long-probes -1", "0 to 64"),
        ("select --depth 8", "1 to 7"),
        ("select --per-depth 0", "1 or more"),
    ],
)
def test_refusals(cli, command, message):
    code, output, errors = cli("rasp", *command.split())
    assert (code, output) == (2, "")
    assert message in errors


def test_the_commands_need_no_torch():
    code = """
import sys
from outrange.cli.app import app
for command in "eval inp 0", "enumerate --max-depth 2", "select --depth 1":
    app(["rasp", *command.split()], standalone_mode=False)
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
