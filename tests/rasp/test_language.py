"""The parser, the printer and the batched interpreter, held to a plain one."""

import json
import math
import operator
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outrange import InputError, Program, parse_program, run_program, run_program_batch
from outrange.rasp.language import PREDICATES, REDUCTIONS, SEMANTICS, WORDS
from outrange.rasp.measures import may_overflow

PLAIN_LEAVES = {
    "zero": 0,
    "one": 1,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "is_equal": operator.eq,
    "less_than": operator.lt,
    "intersection": lambda k, q: k != 0 and q != 0,
    "union": lambda k, q: k != 0 or q != 0,
    "xunion": lambda k, q: (k != 0) != (q != 0),
}


def plain(program, inp, semantics):
    """The definitions, one position at a time, on Python's integers."""

    def select(keys, queries, holds):
        return [
            [holds(key, query) and (semantics == "thesis" or j <= i) for j, key in enumerate(keys)]
            for i, query in enumerate(queries)
        ]

    def reduce(row, values, default, reduction):
        chosen = [value for value, selected in zip(values, row, strict=True) if selected]
        if not chosen:
            return default
        if reduction == "aggr_mean":
            rounding = math.floor if semantics == "thesis" else math.trunc
            return rounding(Fraction(sum(chosen), len(chosen)))
        if semantics == "thesis":
            chosen += [default] * row.count(False)
        return max(chosen) if reduction == "aggr_max" else min(chosen)

    def checked(values):
        if not all(-(2**63) <= value < 2**63 for value in values):
            raise OverflowError
        return values

    calls = {
        "inp": lambda: inp,
        "indices": lambda x: list(range(len(x))),
        "full": lambda x, constant: [constant] * len(x),
        "tok_map": lambda x, constant, op: checked([op(value, constant) for value in x]),
        "seq_map": lambda x, y, op: checked(list(map(op, x, y))),
        "select": select,
        "sel_width": lambda rows: [sum(row) for row in rows],
        "kqv": lambda k, q, v, holds, *rest: [reduce(row, v, *rest) for row in select(k, q, holds)],
    }
    if program.word not in calls:
        return PLAIN_LEAVES.get(program.word, program.word)
    return calls[program.word](*(plain(part, inp, semantics) for part in program.arguments))


@st.composite
def programs(draw, kind="sequence", depth=4):
    words = [word for word, signature in WORDS.items() if signature.kind == kind]
    word = "inp" if kind == "sequence" and depth <= 1 else draw(st.sampled_from(words[::-1]))
    return Program(word, tuple(draw(programs(part, depth - 1)) for part in WORDS[word].parameters))


@st.composite
def batches(draw):
    edges = [sign * 2**bits + step for bits in (7, 15, 31) for sign in (1, -1) for step in (-1, 0)]
    pools = [[0, 1], range(-3, 4), [0, 1, -1, *edges], [0, 1, -1, 2**62, 2**63 - 1, -(2**63)]]
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    shape = draw(st.integers(1, 3)), draw(st.sampled_from([1, 2, 5, 9, 17, 26]))
    return rng.choice(np.array(draw(st.sampled_from(pools)), np.int64), shape)


def assert_agrees(program, inputs, semantics):
    try:
        expected = [plain(program, row, semantics) for row in inputs.tolist()]
    except OverflowError:
        with pytest.raises(InputError, match="overflows 64 bits"):
            run_program_batch(program, inputs, semantics)
    else:
        assert run_program_batch(program, inputs, semantics).tolist() == expected


@pytest.mark.parametrize("semantics", SEMANTICS)
@settings(max_examples=150)
@given(program=programs(), inputs=batches())
def test_the_batched_interpreter_agrees_with_a_plain_one(semantics, program, inputs):
    assert_agrees(program, inputs, semantics)


@pytest.mark.parametrize("semantics", SEMANTICS)
@pytest.mark.parametrize("predicate", PREDICATES)
def test_long_inputs_outgrow_narrow_integers(semantics, predicate):
    inputs = np.ones((1, 140), np.int64)
    inputs[0, [3, 70]] = 0
    texts = [f"kqv(inp, inp, indices(inp), {predicate}, one, {name})" for name in REDUCTIONS]
    for text in [*texts, f"sel_width(select(inp, indices(inp), {predicate}))"]:
        assert_agrees(parse_program(text), inputs, semantics)


@pytest.mark.parametrize("semantics", SEMANTICS)
def test_outside_rows(outside_data, semantics):
    lines = (outside_data / "rasp" / f"{semantics}.jsonl").read_text().splitlines()
    assert lines
    for row in map(json.loads, lines):
        assert run_program(row["program"], row["input"], semantics) == row["output"], row


@given(programs())
def test_a_printed_program_is_read_back(program):
    assert parse_program(str(program)) == program
    assert parse_program(str(program).replace(" ", "").replace("(", " (\n")) == program


def test_depth_and_size():
    program = parse_program("sel_width(select(inp, inp, intersection))")
    assert (program.depth, program.size) == (3, 5)


@pytest.mark.parametrize(
    ("text", "marked", "message"),
    [
        ("", "", "expected a sequence, found the end"),
        ("indeces(inp)", "indeces", "Did you mean 'indices'"),
        ("seq_map(inp, inp, union)", "union", "expected an operator, found the predicate union"),
        ("sel_width(select(inp, inp, add))", "add", "expected a predicate, found the operator"),
        ("select(inp, inp, union)", "select", "expected a sequence, found the selector"),
        ("sel_width(inp)", "inp", "expected a selector"),
        ("full(inp, 1)", "1", "Choose from: zero, one"),
        ("full(inp)", ")", r"Write full\(sequence, constant\)"),
        ("indices(inp, inp)", ",", r"expected '\)'"),
        ("indices(inp", "", "found the end"),
        ("inp()", "(", "takes no arguments"),
        ("inp inp", "inp", "Remove the rest"),
        ("indices(" * 50 + "inp" + ")" * 50, "inp", "nested past the limit of 50"),
    ],
)
def test_a_bad_program_is_refused_with_its_place_marked(text, marked, message):
    with pytest.raises(InputError, match=message) as refusal:
        parse_program(text)
    _, excerpt, caret = str(refusal.value).split("\n")
    rest = excerpt[caret.index("^") :]
    assert rest.startswith(marked) if marked else not rest


def test_ten_thousand_nested_calls_are_refused():
    with pytest.raises(InputError, match="past the limit"):
        parse_program("indices(" * 10_000 + "inp" + ")" * 10_000)


def test_overflow_is_an_error_even_where_the_value_is_not_used():
    text = "indices(inp)"
    for _ in range(4):
        text = f"seq_map({text}, {text}, multiply)"
    assert run_program(text, [0] * 16)[-1] == 15**16
    assert not may_overflow(parse_program(text), 15)
    for overflowing in text, f"full({text}, one)":
        assert may_overflow(parse_program(overflowing), 17)
        with pytest.raises(InputError, match="overflows 64 bits on an input of length 17"):
            run_program(overflowing, [0] * 17)


@pytest.mark.parametrize(
    "values", ["", "0,,1", "0,x", "0110", [0.5], [2**63], "9" * 5000, [0] * 4097]
)
def test_a_bad_input_is_refused(values):
    with pytest.raises(InputError, match="input"):
        run_program("inp", values)
