"""Finds the fields that a live class's code never uses, so that a run need not store them.

An object keeps all of its fields unless every mention of it goes straight on to one of them, as in
`args.width` or `config["width"]`. Code that passes it on whole may use any.
"""

import dis
import inspect
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterable
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

from pydantic import BaseModel

from outrange.core.references import leaves
from outrange.usercode import bytecode
from outrange.usercode.fingerprints import Fingerprint, home_of, is_users_function
from outrange.usercode.libraries import is_library

Chain = tuple[str, ...]
"""The steps that follow a name, such as (".model", "[width"). A whole use has none."""
_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
_CONSTANT = ("LOAD_CONST", "LOAD_SMALL_INT")
_CALL = ("PRECALL", "CALL")
_PLAIN_BASES = {*Namespace.__mro__, SimpleNamespace, BaseModel}
_OWN_WAYS = ("__getattr__", "__getattribute__", "__getstate__", "__setstate__", "__reduce__")


def used_fields(reached: Fingerprint) -> dict[int, dict[Any, Any]]:
    """For each dictionary of fields that has unused ones, by its id, a copy without them."""
    codes = [part for function in reached.functions for part in bytecode.nested(function.__code__)]
    chains, names, trimmed = _chains(codes, with_locals=False), defaultdict(list), {}
    texts = {text for text in leaves([code.co_consts for code in codes]) if type(text) is str}

    def trim(value: Any, uses: set[Chain]) -> None:
        if (fields := _fields(value)) is None or (wanted := _wanted(value, uses)) is None:
            return
        trimmed[id(fields)] = {key: item for key, item in fields.items() if key in wanted}
        for key, item in trimmed[id(fields)].items():
            if reached.visits[id(item)] == 1:
                trim(item, wanted[key])

    for name, value in reached.named:
        names[id(value)].append(name)
    for value in {id(value): value for _, value in reached.named}.values():
        own = names[id(value)]
        is_known = len(own) == reached.visits[id(value)] and texts.isdisjoint(own)
        if is_known and (type(value) is dict or reached.visits[id(_fields(value))] <= 1):
            trim(value, {chain for name in own for chain in chains.get(name, [()])})
    return trimmed


def _fields(value: Any) -> dict[Any, Any] | None:
    """None where a library, or the object's own way of pickling, may need any of them."""
    if type(value) is dict:
        return value
    own = [kind for kind in type(value).__mro__ if kind not in _PLAIN_BASES]
    if any(is_library(home_of(kind)) or vars(kind).keys() & _OWN_WAYS for kind in own):
        return None
    return None if callable(value) or inspect.ismodule(value) else getattr(value, "__dict__", None)


def _wanted(value: Any, uses: set[Chain]) -> dict[str, set[Chain]] | None:
    """The uses of each field, with those in the methods that are called. None if all are needed."""
    wanted: dict[str, set[Chain]] = defaultdict(set)
    pending, followed = list(uses), set()
    while pending:
        if not (chain := pending.pop()) or (chain[0][0] == "[") != (type(value) is dict):
            return None
        wanted[name := chain[0][1:]].add(chain[1:])
        member = None if type(value) is dict else inspect.getattr_static(type(value), name, None)
        method = member.fget if isinstance(member, property) else member
        if name.startswith("__") or (hasattr(method, "__get__") and not _is_plain(method)):
            return None
        if isinstance(method, FunctionType) and name not in followed:
            followed.add(name)
            code = method.__code__
            pending += _chains(bytecode.nested(code), with_locals=True).get(code.co_varnames[0], [])
    return wanted


def _is_plain(method: Any) -> bool:
    if not (isinstance(method, FunctionType) and is_users_function(method)):
        return False
    return method.__code__.co_argcount > 0 and "super" not in method.__code__.co_names


def _chains(codes: Iterable[CodeType], with_locals: bool) -> dict[str, set[Chain]]:
    """How each name is used, whether it is a variable's or an attribute's."""
    found: dict[str, set[Chain]] = defaultdict(set)
    for code in codes:
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        for place, step in enumerate(steps, 1):
            is_local = "FAST" in step.opname or step.opname == "LOAD_CLOSURE"
            if (
                "LOAD_" in step.opname
                and step.opname not in _CONSTANT
                and (with_locals or not is_local)
            ):
                *earlier, last = step.argval if type(step.argval) is tuple else [step.argval]
                found[last].add(_chain(steps[place : place + 32]))
                for name in earlier:
                    found[name].add(())
    return found


def _chain(steps: list[dis.Instruction]) -> Chain:
    names = [step.opname for step in steps[:4]] + [""] * 4
    if names[0] == "LOAD_CONST" and type(steps[0].argval) is str:
        is_item = names[1] == "BINARY_SUBSCR" or (names[1] and steps[1].argrepr == "[]")
        return (f"[{steps[0].argval}", *_chain(steps[2:])) if is_item else ()
    if names[0] not in _ATTRIBUTE:
        return ()
    if steps[0].argval == "get" and names[1] == "LOAD_CONST" and type(steps[1].argval) is str:
        call = 3 if names[2] in _CONSTANT else 2
        if names[call] in _CALL and steps[call].arg == call - 1:
            return (f"[{steps[1].argval}",)
    return (f".{steps[0].argval}", *_chain(steps[1:]))
