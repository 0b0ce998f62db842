"""Reads TOML from a user: a study file's text, and KEY=VALUE as typed after --set."""

import re
import tomllib
import unicodedata
from collections.abc import Iterable
from typing import Any

from outrange.core.errors import InputError, shorten

MAX_DEPTH = 16
TOO_DEEP = f"it is nested deeper than the limit of {MAX_DEPTH}."
# A string may lack its end, so that no text is gone through twice.
_STRING_OR_COMMENT = re.compile(
    r'''"""(?:\\.|[^\\])*?(?:"{3,5}|\\?\Z)|"(?:\\.|[^"\\\n])*"?|#[^\n]*'''
    r"""|'''.*?(?:'{3,5}|\Z)|'[^'\n]*'?""",
    re.DOTALL,
)


def parse_toml(text: str) -> dict[str, Any]:
    """Parse a user's TOML. Too deep a text raises InputError, and other faults tomllib's."""
    # tomllib's time and memory grow with the square of a dotted key's length.
    if any(part.count(".") > 2 * MAX_DEPTH for part in re.split(r"[=,\n]", _syntax_of(text))):
        raise InputError(TOO_DEEP)
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise InputError(TOO_DEEP) from None


def mend_for(text: str) -> str:
    """Say how to mend invalid TOML. Editors and web pages put in characters that look right."""
    for number, line in enumerate(_syntax_of(text).split("\n"), 1):
        if stray := re.search(r"[^\x00-\x7f]", line):
            name = unicodedata.name(stray[0], "character").lower()
            if "quotation" in name:
                return f'Line {number} has a curly quote ({name}). Type a straight one: ".'
            mend = "Type a plain space." if stray[0].isspace() else "Take it out, or quote it."
            return f"Line {number} has a {name} (U+{ord(stray[0]):04X}). {mend}"
    if re.search(r"[\u2018-\u201f]", text):
        return "Mend that line. A string must end with a straight quote, and not a curly one."
    return "Mend that line."


def _syntax_of(text: str) -> str:
    return _STRING_OR_COMMENT.sub(lambda found: "\n" * found[0].count("\n"), text)


def parse_assignments(assignments: Iterable[str]) -> dict[str, Any]:
    """Read each KEY=VALUE, as typed after --set."""
    values = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not (key and equals):
            raise InputError(f"--set {shorten(assignment)!r} is not of the form KEY=VALUE.")
        values[key] = _parse_value(key, text)
    return values


def _parse_value(key: str, text: str) -> Any:
    """Read a TOML value. Words need no quotes, since the shell would eat them."""
    try:
        return parse_toml(f"value = {text}")["value"]
    except InputError as error:
        if set(text) & set("{[\n"):
            raise InputError(f"--set {shorten(key)}: {error}") from None
        return text
    except ValueError:
        inner = text[1:-1]
        if text == f"[{inner}]" and not set(inner) & set("[]"):
            return [_parse_value(key, item.strip()) for item in inner.split(",")]
        return text
