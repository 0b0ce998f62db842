"""When the numba kernels run, and what a faulty cache of them does."""

import errno
import os
import runpy
import sys
from functools import cache

import numba
import numpy as np
import pytest
import torch

import outrange
from helpers import CPU, SMALL_MODELS, small_study
from outrange.engine.hardware import running_on
from outrange.models.ops import backends
from outrange.models.ops.cpu.launching import kernel
from outrange.models.ops.stages import through


@pytest.mark.parametrize(
    "model",
    [
        {"name": "transformer", **SMALL_MODELS["transformer"], "ffn_width": 512},
        {"name": "mamba", **SMALL_MODELS["mamba"]},
        {"name": "orbit-machine", "width": 16},
    ],
    ids=lambda model: model["name"],
)
def test_tuned_false_runs_and_predicts_without_numba(model, tmp_path, monkeypatch, no_figures):
    task = {"name": "parity-check", "train_lengths": [1, 4], "test_lengths": [[5, 5]]}
    study = small_study(tasks=[task], models=[model], eval={"examples": 2, "curve_points": 1})
    study["train"] = {"steps": 1, "batch_size": 8, "tuned": False}
    for name in "attention", "laps", "products", "selective_scan", "stack_scan", "stages":
        monkeypatch.setitem(sys.modules, f"outrange.models.ops.cpu.{name}", None)
        monkeypatch.delattr(f"outrange.models.ops.cpu.{name}", raising=False)
    (run,) = outrange.run_study(study, tmp_path, progress=False).runs
    assert outrange.load(run).predict("1 0 1").target


def test_the_kernels_are_on_again_after_a_plain_run():
    x = torch.randn(1024, 16, requires_grad=True)
    with running_on(CPU.model_copy(update={"tuned": False})):
        assert through(x, torch.nn.GELU()).grad_fn.name() == "GeluBackward0"
    assert through(x, torch.nn.GELU()).grad_fn.name() == "_StagesBackward"


@pytest.fixture
def doubled(tmp_path, monkeypatch):
    """Runs a kernel as a new process would, from the cache in `tmp_path`."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    source = tmp_path / "twice.py"
    source.write_text("def twice(x):\n    x[0] *= 2\n")

    def call():
        twice = kernel(runpy.run_path(str(source), run_name="__main__")["twice"])
        twice(x := np.ones(1))
        return x[0], sum(twice.stats.cache_hits.values())

    return call


@pytest.mark.parametrize(("suffix", "left"), [("nbi", b""), ("nbc", b"\x80\x05damaged")])
def test_a_damaged_cache_of_kernels_is_made_again(suffix, left, doubled, tmp_path, caplog):
    assert doubled() == (2, 0)
    (file,) = tmp_path.rglob(f"*.{suffix}")
    file.write_bytes(left)
    assert [doubled(), doubled()] == [(2, 0), (2, 1)]
    (notice,) = caplog.messages
    assert f"{file.parent} has a file that cannot be read" in notice


def test_a_full_disk_under_the_cache_leaves_no_stale_kernel(doubled, tmp_path, caplog):
    replace = os.replace

    def replace_until_full(source, target):
        if target.endswith(".nbc"):
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(source, target)

    assert doubled() == (2, 0)
    (tmp_path / "twice.py").write_text("def twice(x):\n    x[0] *= 200\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "replace", replace_until_full)
        assert doubled() == (200, 0)
    assert "cannot be written (No space left on device)" in caplog.text
    assert doubled() == (200, 0)


def test_with_numbas_compiler_off_layers_take_torchs_forms(monkeypatch, caplog):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    monkeypatch.setattr(backends, "_numba_compiles", cache(backends._numba_compiles.__wrapped__))
    x = torch.randn(1024, 16, requires_grad=True)
    assert [through(x, torch.nn.GELU()).grad_fn.name() for _ in range(2)] == ["GeluBackward0"] * 2
    (notice,) = caplog.messages
    assert "NUMBA_DISABLE_JIT" in notice
