"""Calls that Windows answers otherwise, against stand-ins that follow CPython's source."""

import errno
import io
import os
import pickle
import platform
import subprocess
from pathlib import Path

import pytest

from outrange.core.files import link_file, write_file
from outrange.studies.workers.process import Outcome, WorkerProcess

CREATE_NEW_PROCESS_GROUP, ACCESS_VIOLATION = 0x200, 0xC0000005


class ClosedPipe(io.BytesIO):
    def flush(self):
        raise OSError(errno.EINVAL, "Invalid argument")


@pytest.fixture
def children(monkeypatch):
    """Two lists: whether each next worker is alive, and the options of each launch so far."""
    alive, launches = [], []

    class Child:
        returncode = ACCESS_VIOLATION

        def __init__(self, arguments, **options):
            launches.append(options)
            self.stdin = io.BytesIO() if alive.pop(0) else ClosedPipe()
            self.stdout = io.BytesIO(pickle.dumps(Outcome()))

        def __enter__(self):
            return self

        def __exit__(self, *error):
            self.stdin.flush()

    monkeypatch.setattr(platform, "system", lambda: "Windows")
    monkeypatch.setattr(subprocess, "Popen", Child)
    return alive, launches


def test_a_worker_gets_a_process_group_of_its_own_and_a_dead_one_is_replaced(children):
    (alive, launches), notes = children, []
    alive += [False, True]
    assert WorkerProcess(0, 1).do(b"job", "run", notes.append) == Outcome()
    assert notes == ["run: its worker exited with status 0xc0000005; trying again"]
    assert [options["creationflags"] for options in launches] == [CREATE_NEW_PROCESS_GROUP] * 2


def refusal(number):
    error = PermissionError(errno.EACCES, "refused")
    error.winerror = number
    return error


@pytest.mark.parametrize("refused", [["symlink_to"], ["symlink_to", "hardlink_to"]])
def test_a_file_is_linked_without_the_privilege(tmp_path, monkeypatch, refused):
    def refuse(*arguments):
        raise refusal(1314)

    for name in refused:
        monkeypatch.setattr(Path, name, refuse)
    (tmp_path / "rows.csv").write_text("1,2")
    link_file(tmp_path / "rows.csv", tmp_path / "link.csv")
    assert (tmp_path / "link.csv").read_text() == "1,2"


def test_a_file_that_a_reader_has_open_is_replaced_once_it_is_closed(tmp_path, monkeypatch):
    refusals = [refusal(5), refusal(32)]

    def replace(source, target):
        if refusals:
            raise refusals.pop()
        os.rename(source, target)  # noqa: PTH104

    monkeypatch.setattr(Path, "replace", replace)
    write_file(tmp_path / "curves.csv", "step")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [
        ("curves.csv", "step")
    ]
