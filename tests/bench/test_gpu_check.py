"""The logic of `make gpu-check`, with stages that need no GPU."""

import json
import runpy
from pathlib import Path

import pytest
import torch

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "gpu_check.py"))
Stage, check = SCRIPT["Stage"], SCRIPT["check"]
without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="it would start the whole check")


def speedup(name, median):
    text = json.dumps({"comparisons": [{"speedup": {"median": median}}]})
    return Stage(name, 60, ["-c", f"print({text!r})"])


def states(folder):
    return [one["state"] for one in json.loads((folder / "results.json").read_text()).values()]


def test_it_goes_on_after_a_failure_and_writes_as_it_goes(tmp_path):
    planned = [
        Stage("fails", 60, ["-c", "raise SystemExit('broken')"]),
        Stage("hangs", 0.2, ["-c", "import time; time.sleep(600)"]),
        Stage("reads", 60, ["-c", f"print(open({str(tmp_path / 'results.json')!r}).read())"]),
        speedup("paper", 19),
    ]
    assert not check(planned, tmp_path)
    assert states(tmp_path) == ["failed", "ran out of time", "passed", "missed its target"]
    assert list(json.loads((tmp_path / "reads.out").read_text())) == ["fails", "hangs"]
    assert (tmp_path / "fails.log").read_text() == "broken\n"


def test_it_passes_only_with_every_target_met_in_time(tmp_path):
    planned = [speedup("paper", 20), speedup("mamba", 1)]
    assert check(planned, tmp_path)
    assert not check(planned, tmp_path, total_seconds=0)
    assert states(tmp_path) == ["not begun"] * 2


@without_gpu
def test_its_commands_lack_nothing_but_the_gpu(cli, tmp_path):
    for stage in (one for one in SCRIPT["stages"](tmp_path) if "outrange" in one.arguments):
        code, _, errors = cli(*stage.arguments[2:])
        assert (code, "the device 'cuda' is not available" in errors) == (2, True)
    assert SCRIPT["main"](str(tmp_path)) == 2
