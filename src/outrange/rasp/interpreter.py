"""Runs a program on one input, or on many at once."""

import re
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from outrange.core.errors import InputError, shorten
from outrange.rasp import operations
from outrange.rasp.language import CONSTANTS, Program, Semantics, check_semantics
from outrange.rasp.operations import RaspOverflowError, Selector, Values
from outrange.rasp.parser import parse_program

MAX_LENGTH = 4096
_INT64 = np.iinfo(np.int64)


def run_program(
    program: Program | str, values: Sequence[int] | str, semantics: str = "causal"
) -> list[int]:
    """Runs a RASP-L program on one input, and gives its output.

    Args:
        program: The program, parsed or as text.
        values: The input, as integers or as text such as "0,1,1".
        semantics: "causal", where a position sees none after it, or "thesis", where it sees all.
    """
    row = _read_input(values) if isinstance(values, str) else values
    for value in row:
        if not (isinstance(value, int | np.integer) and _INT64.min <= value <= _INT64.max):
            raise InputError(f"the input holds {shorten(repr(value))}. Give 64-bit integers.")
    output: list[int] = run_program_batch(program, np.array([row], np.int64), semantics)[0].tolist()
    return output


def run_program_batch(
    program: Program | str, inputs: NDArray[np.integer], semantics: str = "causal"
) -> NDArray[np.int64]:
    """Runs a RASP-L program on many inputs of one length, and gives outputs of the same shape.

    Args:
        program: The program, parsed or as text.
        inputs: An array of integers, examples × positions.
        semantics: "causal" or "thesis", as in `run_program`.
    """
    tree = parse_program(program) if isinstance(program, str) else program
    if inputs.ndim != 2 or not np.can_cast(inputs.dtype, np.int64) or not len(inputs):
        raise InputError("the inputs must be an array of integers, examples × positions.")
    if not 0 < inputs.shape[1] <= MAX_LENGTH:
        raise InputError(f"the input has {inputs.shape[1]:,} values. Give 1 to {MAX_LENGTH:,}.")
    columns = operations.narrow(np.ascontiguousarray(inputs.T))
    outputs = Interpreter(columns, check_semantics(semantics)).run(tree)
    return outputs.T.astype(np.int64, order="C")


class Interpreter:
    """Runs programs on fixed inputs, positions × examples. A repeated part is computed once."""

    def __init__(self, inputs: Values, semantics: Semantics) -> None:
        self.inputs = inputs
        self.semantics = semantics
        self._shallow: dict[Program, Values] = {}

    def run(self, program: Program) -> Values:
        return self._sequence(program, {})

    def _sequence(self, program: Program, known: dict[Program, Values]) -> Values:
        # Only a few dozen programs are this shallow, and most others are built on them.
        store = self._shallow if program.depth <= 2 else known
        if (values := store.get(program)) is None:
            values = store[program] = self._compute(program, known)
        return values

    def _compute(self, program: Program, known: dict[Program, Values]) -> Values:
        def run(part: Program) -> Values:
            return self._sequence(part, known)

        match program.word, program.arguments:
            case "inp", ():
                return self.inputs
            case "indices", (x,):
                return operations.indices(run(x))
            case "full", (x, constant):
                return operations.full(run(x), CONSTANTS[constant.word])
            case "tok_map", (x, constant, _):
                constants = operations.full(self.inputs, CONSTANTS[constant.word])
                return _combine(program, run(x), constants)
            case "seq_map", (x, y, _):
                return _combine(program, run(x), run(y))
            case "sel_width", (Program("select", (k, q, predicate)),):
                return Selector(run(k), run(q), predicate.word, self.semantics).width
            case "kqv", (k, q, v, predicate, default, reduction):
                selector = Selector(run(k), run(q), predicate.word, self.semantics)
                reduced = selector.reduce(run(v), reduction.word)
                return selector.with_default(reduced, reduction.word, CONSTANTS[default.word])
        raise InputError(f"{shorten(str(program))} is not a sequence. Use parse_program.")


def _combine(program: Program, left: Values, right: Values) -> Values:
    try:
        return operations.combine(left, right, program.arguments[-1].word)
    except RaspOverflowError:
        raise RaspOverflowError(
            f"{shorten(str(program), 80)} overflows 64 bits on an input of length {len(left)}. "
            "Use shorter inputs, smaller values or fewer products."
        ) from None


def _read_input(text: str) -> list[int]:
    inner = text.strip().removeprefix("[").removesuffix("]").strip()
    items = re.split(r"\s*,\s*|\s+", inner) if inner else []
    if re.fullmatch(r"0[0-9]+", inner):  # bits without commas, most likely
        raise InputError(
            f"the input {shorten(inner)!r} would be one integer. Write the input as in 0,1,1."
        )
    for number, item in enumerate(items, 1):
        if not re.fullmatch(r"[-+]?[0-9]{1,19}", item):
            raise InputError(
                f"value {number} of the input, {shorten(item)!r}, is not a 64-bit integer. "
                "Write the input as in 0,1,1."
            )
    return [int(item) for item in items]
