import os
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from outrange.cli.main import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def seeded():
    """Otherwise a test's random numbers would depend on which tests ran before it."""
    torch.default_generator.manual_seed(0)


@pytest.fixture
def outside_data():
    if "OUTRANGE_DATA" not in os.environ:
        pytest.skip("OUTRANGE_DATA does not name the outside data")
    return Path(os.environ["OUTRANGE_DATA"])


@pytest.fixture
def no_figures(monkeypatch):
    """Drawing takes most of a tiny study's time."""
    monkeypatch.setattr("outrange.report.build.draw_task", lambda *arguments: [])
    monkeypatch.setattr("outrange.report.build.draw_overview", lambda *arguments: [])


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs a command in this process, and gives its exit code, output and errors."""

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["outrange", *map(str, arguments)])
        monkeypatch.setattr(sys, "path", list(sys.path))
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or 0, *capsys.readouterr()

    return call
