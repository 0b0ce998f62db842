"""An exception in a user's code, said in one line with its place."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from outrange.core.errors import InputError
from outrange.usercode.conditions import MARK
from outrange.usercode.libraries import FOUNDATIONS, is_library

named_libraries: set[str] = set()
"""Installed packages that a study has named. Their lines are shown as a user's are."""


def describe_fault(error: BaseException) -> str:
    """An exception in one line, at the deepest line of a user's file that it passed through."""
    return f"{_place(error)}{type(error).__name__}: {error}"


def _place(error: BaseException) -> str:
    lines = [
        (frame, line) for frame, line in traceback.walk_tb(error.__traceback__) if _is_users(frame)
    ]
    return f"{lines[-1][0].f_code.co_filename}, line {lines[-1][1]}: " if lines else ""


def _is_users(frame: FrameType) -> bool:
    name = str(frame.f_globals.get("__name__"))
    if MARK in frame.f_builtins or name.partition(".")[0] in named_libraries - FOUNDATIONS:
        return True
    return name in sys.modules and not is_library(sys.modules[name])


@contextmanager
def faults_as_input_errors() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (Exception, SystemExit) as error:
        raise InputError(f"it cannot run. {describe_fault(error)}") from error


@contextmanager
def faults_on_import(what: object) -> Iterator[None]:
    try:
        yield
    except SystemExit as error:
        raise InputError(
            f"{_place(error)}this file exits when it is imported. "
            'Put what it does as a script under `if __name__ == "__main__":`.'
        ) from error
    except Exception as error:
        raise InputError(f"cannot load {what}: {describe_fault(error)}") from error
