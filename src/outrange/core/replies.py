"""Reads a language model's free text as an answer.

Each task for lm-evaluation-harness gets a copy of this file, so it imports nothing of outrange.
"""

from collections.abc import Mapping, Sequence
from operator import eq
from typing import Any

STOP = "\n"


def symbols_of(text: str, separator: str) -> list[str]:
    """With no separator, each character is one."""
    bare = text.strip()
    return [part for part in bare.split(separator) if part] if separator else list(bare)


def bytes_read(target: str) -> int:
    """How much of a reply counts, so that no score depends on when decoding was cut off."""
    return len(target.encode()) + 4


def scratchpad_room(scratchpad: str) -> int:
    """How many bytes a model's own steps may take."""
    return 2 * len(scratchpad.encode())


def after_scratchpad(text: str, scratchpad: str, separator: str) -> str | None:
    """What follows the mark with which `scratchpad` ends. None if the reply has no such mark."""
    if not scratchpad:
        return text
    mark = separator + symbols_of(scratchpad, separator)[-1]
    steps, found, rest = (separator + text.partition(STOP)[0]).partition(mark + separator)
    fits = len((steps + mark).encode()) <= scratchpad_room(scratchpad)
    return separator + rest if found and fits else None


def read_reply(text: str, target: str, separator: str, end: str) -> list[str]:
    """No more symbols than the target has. The line's end stands for `end`, if there is one."""
    line, limit = text.partition(STOP)[0].encode(), bytes_read(target)
    symbols = symbols_of(line[:limit].decode(errors="replace"), separator)
    if end and len(line) < limit:
        symbols.append(end)
    return symbols[: len(symbols_of(target, separator))]


def score_reply(doc: Mapping[str, Any], results: Sequence[str]) -> dict[str, float]:
    """The harness's `process_results`."""
    target = symbols_of(doc["target"], doc["separator"])
    final = after_scratchpad(results[0], doc.get("scratchpad", ""), doc["separator"])
    answer = read_reply(final or results[0], doc["target"], doc["separator"], doc["end"])
    return {
        "exact_match": float(answer == target),
        "generated_accuracy": sum(map(eq, answer, target)) / len(target),
    }
