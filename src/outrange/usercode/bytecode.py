"""What compiled code mentions."""

import dis
from collections.abc import Callable, Iterator
from itertools import pairwise
from types import CodeType
from typing import Any


def nested(code: CodeType) -> Iterator[CodeType]:
    """It, and every function and class in it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested(constant)


def imports(code: CodeType) -> Iterator[str]:
    """What may be a module in each of its own import statements, with dots where it is relative."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for level, members, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            yield (module := "." * level.argval + step.argval)
            parent = f"{module}." if step.argval else module
            yield from (parent + member for member in members.argval or ())


def global_names(code: CodeType) -> list[str]:
    steps = (step for part in nested(code) for step in dis.get_instructions(part))
    return sorted({step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")})


def named_constants(code: CodeType) -> Iterator[tuple[str, Any]]:
    """The constants that it assigns to a name, or passes as the last keywords of a call."""
    for part in nested(code):
        steps = [step for step in dis.get_instructions(part) if step.opname != "EXTENDED_ARG"]
        for place, step in enumerate(steps):
            if step.opname.startswith("STORE_") and place:
                # Before an attribute is stored, its object is loaded.
                names, end = [step.argval], place - (step.opname == "STORE_ATTR")
            elif step.opname == "KW_NAMES":
                names, end = part.co_consts[step.arg or 0], place
            elif step.opname == "CALL_KW":
                names, end = steps[place - 1].argval, place - 1
            else:
                continue
            for name, given in zip(
                reversed(names), reversed(steps[max(end - 16, 0) : end]), strict=False
            ):
                if given.opname != "LOAD_CONST":
                    break
                yield name, given.argval


def without_line_number(body: CodeType) -> list[tuple[str, Any]]:
    """The steps of a class's body, but for the one by which Python 3.13 and later note its line."""
    steps = [step for step in dis.get_instructions(body) if step.opname != "EXTENDED_ARG"]
    pairs = pairwise(steps)
    return [(step.opname, step.argval) for step, then in pairs if then.argval != "__firstlineno__"]


def with_constants(change: Callable[[Any], Any], code: CodeType) -> CodeType:
    def changed(value: Any) -> Any:
        if isinstance(value, CodeType):
            return with_constants(change, value)
        return tuple(map(changed, value)) if isinstance(value, tuple) else change(value)

    return code.replace(co_consts=changed(code.co_consts))
