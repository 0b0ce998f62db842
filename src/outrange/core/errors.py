"""The one error that means "the input is wrong", and help with wording it."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from types import ModuleType


class InputError(ValueError):
    """Bad input. The message names the cause and the mend; the command line exits 2."""


def unknown(kind: str, name: str, choices: Iterable[str]) -> str:
    """A message for a name that is not among the choices, with the closest one if any is close."""
    known = list(choices)
    close = difflib.get_close_matches(name.lower(), known, n=1)
    guess = f" Did you mean {close[0]!r}?" if close else ""
    return f"unknown {kind} {name!r}.{guess} Choose from: {', '.join(known) or '(there are none)'}."


def shorten(text: str, limit: int = 40) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


@contextmanager
def located(where: object) -> Iterator[None]:
    """Put a file, line or key in front of any InputError raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from error


def import_extra(module: str, extra: str) -> ModuleType:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"this needs {module}, which is not installed. "
            f"In outrange's folder, run: pip install '.[{extra}]'"
        ) from error
