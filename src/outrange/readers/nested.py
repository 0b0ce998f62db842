"""Finds the text in cells that hold objects: nested columns, chats, and a server's replies.

An object is a tuple of pairs, as the reader of tables gives it.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from outrange.core.errors import InputError

CHAT_COLUMNS = ("messages", "conversations")
_SPEAKERS = {"human": "user", "gpt": "assistant", "model": "assistant", "developer": "system"}
# The keys that lead to the text in the replies of OpenAI's and Anthropic's APIs, and of vLLM.
_TOWARD_TEXT = ("body", "choices", "outputs", "output", "message", "content", "text")
_MAX_DEPTH = 8


class Turn(NamedTuple):
    """One message of a chat."""

    role: str
    """It is user, assistant or system, however the file calls those."""
    text: str


def cell_at(cells: Mapping[str, Any], column: str) -> Any:
    """Give a row's cell, or None. Dots in the name lead into objects, and numbers into lists."""
    if column in cells:
        return cells[column]
    first, *steps = column.split(".")
    cell = cells.get(first)
    for step in steps:
        if isinstance(cell, tuple):
            cell = {key.strip().lower(): part for key, part in cell}.get(step)
        elif isinstance(cell, list) and step.isdecimal() and 0 < int(step) <= len(cell):
            cell = cell[int(step) - 1]
        else:
            return None
    return cell


def text_columns(pairs: Iterable[tuple[str, Any]], depth: int = 0) -> Iterator[str]:
    """Name the columns that hold text or tokens, nested ones too, as `cell_at` takes them."""
    for key, cell in pairs:
        if isinstance(cell, list) and cell and isinstance(cell[0], tuple):
            cell = (("1", cell[0]),)
        if not isinstance(cell, tuple):
            yield from [key] if key and cell is not None else []
        elif depth < _MAX_DEPTH:
            yield from (f"{key}.{inner}" for inner in text_columns(cell, depth + 1))


def turns_of(cell: Any) -> list[Turn]:
    """Read a chat in OpenAI's form or ShareGPT's. Any other cell has no turns."""
    if not isinstance(cell, list):
        return []
    turns = []
    for message in cell:
        fields = dict(message) if isinstance(message, tuple) else {}
        role = fields.get("role", fields.get("from"))
        text = _content(fields.get("content", fields.get("value")))
        if not isinstance(role, str) or text is None:
            return []
        role = role.strip().lower()
        turns.append(Turn(_SPEAKERS.get(role, role), text))
    return turns


def _content(cell: Any) -> str | None:
    """Give a message's text, which may come in parts. Thoughts are parts without a text."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, list) and all(isinstance(part, tuple) for part in cell):
        texts = (dict(part).get("text") for part in cell)
        return "".join(text for text in texts if isinstance(text, str))
    return None


def reply_in(cell: Any) -> str | None:
    """Find the model's text in a chat or in a server's reply, or give None if it is neither."""
    if turns := turns_of(cell):
        return turns[-1].text if turns[-1].role == "assistant" else None
    for _ in range(_MAX_DEPTH):
        if isinstance(cell, list) and cell and all(isinstance(part, tuple) for part in cell):
            answers = [part for part in cell if dict(part).get("type") != "reasoning"]
            if len(answers) > 1:
                raise InputError(
                    f"the reply holds {len(answers)} answers. Keep one, such as the first."
                )
            cell = answers[0] if answers else ""
        if not isinstance(cell, tuple):
            return cell if isinstance(cell, str) else None
        fields = dict(cell)
        if fields.get("role") == "assistant":  # one that only thought has no content
            return _content(fields.get("content")) or ""
        cell = next((fields[key] for key in _TOWARD_TEXT if key in fields), None)
    return None
