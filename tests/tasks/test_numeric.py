"""The task `numeric`, against plain definitions."""

import json
import math
from functools import cache
from itertools import pairwise
from statistics import pstdev

import numpy as np
import pytest

import outrange
from outrange.tasks.numeric.families import FAMILIES
from outrange.tasks.numeric.file import parse_line, write_sequences
from outrange.verdicts.splits import score_all

TASK = outrange.make_task("numeric")
SPLITS = ("train", "val", "id", "hollow", "extrapolation")


@cache
def drawn(split):
    return TASK.sample(split, 450, 0)


def of(family, split="train"):
    return [example for example in drawn(split) if example.coordinates["family"] == family]


def is_prime(n):
    return n > 1 and all(n % factor for factor in range(2, math.isqrt(n) + 1))


def is_polynomial(terms, lead, *limits):
    _, *rest = np.polyfit(range(40), terms, len(limits))
    within = all(abs(value) <= limit for value, limit in zip(rest, limits, strict=True))
    return within and np.allclose(terms, np.polyval([lead, *rest], range(40)))


def is_noisy_wave(terms, cycles):
    angles = 2 * np.pi * cycles * np.arange(40) / 40
    basis = np.stack([np.sin(angles), np.cos(angles)], 1)
    fitted = np.linalg.lstsq(basis, terms)[0]
    amplitude, noise = np.hypot(*fitted), np.abs(terms - basis @ fitted).max()
    return 0.49 < amplitude < 5.1 and 0.02 < noise / amplitude < 0.07


DEFINITIONS = {
    "constant": lambda t, value: t == [value] * 40,
    "linear": lambda t, slope: is_polynomial(t, slope, 100),
    "quadratic": lambda t, a: is_polynomial(t, a, 20, 100),
    "logarithmic": lambda t, c: np.allclose(t, [math.log(n + c) for n in range(40)]),
    "prime": lambda t, first: t == list(filter(is_prime, range(first, t[-1] + 1))),
    "collatz": lambda t, start: (
        t[0] == start and all(b == (3 * a + 1 if a % 2 else a // 2) for a, b in pairwise(t))
    ),
    "fibonacci": lambda t, larger: (
        max(t[:2]) == larger and all(t[n] == t[n - 1] + t[n - 2] for n in range(2, 40))
    ),
    "sinusoid": is_noisy_wave,
    "geometric": lambda t, ratio: (
        abs(t[0]) <= 50
        and any(np.allclose(t, [t[0] * r**n for n in range(40)], atol=0) for r in (ratio, -ratio))
    ),
}


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_follows_its_definition(family):
    for example in of(family)[:8] + of(family, "extrapolation")[:8]:
        terms, first = example.sequence.tolist(), example.coordinates["first"]
        assert len(terms) == 40
        assert DEFINITIONS[family](terms, example.coordinates["parameter"])
        assert json.loads(f"[{example.input.split(',', 2)[2]}]") == terms[first : first + 30]
        assert json.loads(f"[{example.target}]") == terms[first + 30 : first + 35]


def test_the_last_training_primes_end_just_below_20000():
    assert len(list(filter(is_prime, range(FAMILIES["prime"].high, 20_000)))) == 40


@pytest.mark.parametrize("family", FAMILIES)
def test_splits_share_no_main_parameter(family):
    low, high = FAMILIES[family].low, FAMILIES[family].high
    places = {
        split: {(e.coordinates["parameter"] - low) / (high - low) for e in of(family, split)}
        for split in SPLITS
    }
    assert sum(map(len, places.values())) == len(set().union(*places.values()))
    assert all(0.6 <= place < 0.7 for place in places.pop("hollow"))
    assert all(1 < place <= 1.5 for place in places.pop("extrapolation"))
    assert all(0 <= p < 0.6 or 0.7 <= p <= 1 for own in places.values() for p in own)


@pytest.mark.parametrize("split", SPLITS[2:])
def test_an_input_alone_gives_its_example_and_split(split):
    for example in drawn(split)[:18]:
        assert TASK.solve(example.input) == example
        assert TASK.split_of(example) == split


def test_split_by_sequence_repeats_training_rows():
    task = outrange.make_task("numeric", {"split_by": "sequence", "families": ["fibonacci"]})
    train, test = (task.sample(split, 60, 0) for split in ("train", "id"))
    assert train[0].sequence[:6].tolist() == [0, 1, 1, 2, 3, 5]
    assert set(task.overlap_keys(test)["overlap"]) <= set(task.overlap_keys(train)["overlap"])
    assert task.outside_splits == ()


def test_lines_overlap_only_after_normalizing():
    train, test = (TASK.overlap_keys(of("linear", split)) for split in ("train", "hollow"))
    assert not set(test["overlap"]) & set(train["overlap"])
    assert set(test["normalized_overlap"]) <= set(train["normalized_overlap"])


def test_errors_and_baselines_by_hand():
    squares = [n * n for n in range(35)]
    example = TASK.solve(",".join(map(str, squares)))
    assert (example.family, example.target) == (0, "900,961,1024,1089,1156")
    last, line = (own[0] for own in TASK.baselines([example]).values())
    assert json.loads(f"[{last.forced}]") == [841] * 5
    misses = np.array([2, 6, 12, 20, 30]) / pstdev(squares[:30])
    scores = TASK.score(example, line)
    assert scores["squared_error"] == pytest.approx((misses**2).mean())
    assert scores["step_3_error"] == pytest.approx(misses[2] ** 2)


@pytest.mark.parametrize("answer", ["", "1,2", "a,b,c,d,e", "nan,inf,1e300,0,0"])
def test_a_malformed_answer_has_a_huge_but_finite_error(answer):
    error = TASK.score(drawn("id")[2], outrange.Prediction(answer))["squared_error"]
    assert 1e11 < error <= 1e12


def test_skill_is_against_the_better_baseline_and_absent_where_that_is_exact():
    examples = drawn("id")[:90]
    scored = score_all(TASK, examples, TASK.baselines(examples)["straight line"])
    skills = {family: own.skill for family, own in scored.families.items()}
    assert (skills["constant"], skills["linear"], skills["quadratic"]) == (None, None, 0)
    assert skills["collatz"] < 0
    assert scored.means["mean_skill"] == 0


def test_samples_can_be_scored(cli, tmp_path):
    splits = "id", "hollow", "extrapolation"
    lines = [cli("sample", "numeric", "--split", split, "-n", 450)[1] for split in splits]
    rows = [json.loads(line) for line in "".join(lines).splitlines()]
    file = tmp_path / "answers.jsonl"
    file.write_text("".join(json.dumps(row | {"pred": row["target"]}) + "\n" for row in rows))
    scored = json.loads(cli("score", "numeric", file, "--json")[1])
    assert (scored["verdict"], scored["family_skill"]["hollow"]["prime"]) == ("generalizes", 1)


def test_the_reports_file_is_written_and_read(tmp_path):
    write_sequences(tmp_path / "file.txt", drawn("id")[:9])
    lines = (tmp_path / "file.txt").read_text().splitlines()
    assert lines[7].startswith("noisy_sinusoidal,8,")
    for line, example in zip(lines, drawn("id"), strict=False):
        assert parse_line(line).label == example.coordinates["family"]
        assert TASK.solve(line).answer.tolist() == example.sequence[-5:].tolist()
    assert parse_line("arithmetic,6,1,2").label == "linear"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a number"),
        ("1,2,3", "at least 35 terms"),
        ("prime,5," + "7," * 30, "are not known"),
        ("primes,0,2,3", "Did you mean 'prime'"),
        ("prime,x,2,3", "not a whole number"),
        ("1,nan,3", "not a number"),
    ],
)
def test_a_bad_input_is_refused(text, message):
    with pytest.raises(outrange.InputError, match=message):
        TASK.solve(text)
