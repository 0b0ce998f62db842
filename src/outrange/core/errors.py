"""The one error that means "the input is wrong", and help with wording it."""

import difflib
import re
import shlex
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType


class InputError(ValueError):
    """The error for bad input, whose message names the cause and the mend.

    The command line prints the message and exits 2. Raise it from your own task's `solve`.
    """


def unknown(kind: str, name: str, choices: Iterable[str]) -> str:
    """A message for a name that is not among the choices, with the closest one if any is close."""
    known = list(choices)
    longer = [choice for choice in known if choice.startswith(f"{name.lower()}-")]
    close = longer if len(longer) == 1 else difflib.get_close_matches(name.lower(), known, n=1)
    guess = f" Did you mean {close[0]!r}?" if close else ""
    return f"unknown {kind} {name!r}.{guess} Choose from: {', '.join(known) or '(there are none)'}."


def shorten(text: str, limit: int = 40) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def first_line(error: Exception) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0].rstrip(".")


@contextmanager
def located(where: object) -> Iterator[None]:
    """Put a file, line or key in front of any InputError raised inside."""
    try:
        yield
    except InputError as error:
        error.args = (f"{where}: {error}",)  # the same error, so that Python shows one traceback
        raise


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional library, or say how to install the extra that has it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            f"this needs {module}, which cannot be imported ({error}). {_how_to_install(extra)}"
        ) from error


def _how_to_install(extra: str) -> str:
    """Give the command for the extra's own requirements, since outrange is on no index."""
    from importlib import metadata  # slow to import, and --help does without it

    try:
        declared = [line.partition(";") for line in metadata.requires("outrange") or []]
    except metadata.PackageNotFoundError:
        declared = []
    marker = rf"extra == ['\"]{re.escape(extra)}['\"]"
    # Double quotes keep >= from the shell, on Windows too.
    wanted = [f'"{name.strip()}"' for name, _, when in declared if re.search(marker, when)]
    if not wanted:
        return f"In outrange's source folder, run: pip install '.[{extra}]'"
    python = f'"{sys.executable}"' if sys.platform == "win32" else shlex.quote(sys.executable)
    # An environment made by uv has no pip.
    pip = f"{python} -m pip install" if find_spec("pip") else f"uv pip install --python {python}"
    return f"Install the extra {extra!r} with: {pip} {' '.join(wanted)}"
