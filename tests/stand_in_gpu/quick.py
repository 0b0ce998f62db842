"""The real `cuda` branches, on the stand-in. run.py runs this file."""

import json
import sys
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path

import pytest
import torch
from commands import ForkedWorker, write_model
from fake_cuda import GPU
from shortcuts import cheapen, skip_page

import outrange
from outrange.engine.checks import check_untrained
from outrange.studies import patches, plan
from outrange.studies.spec.study_file import load_study
from outrange.studies.workers import local, process

LAYERS = Path(__file__).with_name("layers.py")
SMALL = {"name": "transformer", "width": 16, "layers": 1, "heads": 2, "ffn_width": 16}


@pytest.fixture(autouse=True)
def fresh(monkeypatch):
    cheapen(monkeypatch)
    skip_page(monkeypatch)
    monkeypatch.setattr(patches, "_PACKAGES", ())  # a forked worker has every patch
    monkeypatch.setattr(torch.cuda, "noted", set(), raising=False)
    yield
    GPU.has_bf16, GPU.has_asserted = True, False


def own(name):
    return SMALL | {"mixer": f"{LAYERS}:{name}", "label": name}


def study_of(*models, **train):
    return {
        "seeds": [0],
        "tasks": [{"name": "parity-check", "train_lengths": [3, 3], "test_lengths": [[4, 5]]}],
        "models": list(models),
        "train": {"steps": 2, "batch_size": 4, "curriculum": "none", **train},
        "eval": {"examples": 4, "curve_points": 1},
    }


def trained(folder, model, device="auto", **train):
    """The run's folder, and its stored code path."""
    report = outrange.run_study(study_of(model, **train), folder, device=device, workers=0)
    assert not report.failures
    (file,) = folder.glob("runs/*/environment.json")
    return file.parent, json.loads(file.read_text())["code_path"]


def types_in(run):
    """Where the model is, and the type that its first linear layer computes in."""
    found = []
    layer = next(part for part in run.model.modules() if isinstance(part, torch.nn.Linear))
    layer.register_forward_hook(lambda *given: found.append(given[-1]))
    run.predict(run.task.sample("id", 1, 0)[0].input)
    return found[0].device.type, found[0].dtype


@pytest.mark.filterwarnings("ignore:.*fork")
def test_small_runs_share_the_gpu_and_one_that_lacks_memory_goes_again_alone(tmp_path, monkeypatch):
    """It forks, so like the next it must precede any backward pass in this process."""

    def launch(*arguments):
        with redirect_stdout(sys.__stdout__):
            return ForkedWorker(*arguments)

    def do_here(runs, *rest):
        alone.extend(runs)
        return []

    import_module("torch._dynamo")
    import_module("outrange.studies.execution")  # so that it keeps the real do_here
    alone, budgets = [], tmp_path / "budgets"
    budgets.mkdir()
    monkeypatch.setattr(process, "launch", launch)
    monkeypatch.setattr(local, "do_here", do_here)
    monkeypatch.setattr(local, "MIN_STEPS_TO_SHARE", 1)
    monkeypatch.setattr(local, "cores_at_hand", lambda: 2)
    monkeypatch.setattr(local, "memory_at_hand", lambda: 64e9)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    note_budget = f"pathlib.Path('{budgets}', str(int(budget(batch.tokens.device)))).touch()"
    write_model(tmp_path / "noting.py", note_budget, "from outrange.engine.limits import budget")
    write_model(tmp_path / "greedy.py", "raise torch.OutOfMemoryError('CUDA out of memory')")
    models = [{"name": f"{tmp_path / name}.py:Mine"} for name in ("noting", "greedy")]
    outrange.run_study(study_of(*models), tmp_path / "out")
    assert [int(file.name) for file in budgets.iterdir()] == [(16 << 30) // 3 // 2]
    assert ["greedy" in run.label for run in alone] == [True]
    assert len(list(tmp_path.glob("out/runs/*/weights.safetensors"))) == 1


@pytest.mark.filterwarnings("ignore:.*fork")
def test_an_assert_fails_only_its_own_run(tmp_path, monkeypatch):
    """The first is in this process, and the second in the worker that takes over from it."""
    # Forking saves seconds of imports. It must precede any backward pass, so this test is early.
    import_module("torch._dynamo")
    with redirect_stdout(sys.__stdout__):  # a worker closes the file that pytest captures in
        workers = [ForkedWorker(0, 1), ForkedWorker(0, 1)]
    monkeypatch.setattr(process, "launch", lambda *arguments: workers.pop())
    again = own("Asserting") | {"label": "again", "ffn_width": 8}
    report = outrange.run_study(study_of(own("Asserting"), again, SMALL), tmp_path)
    assert ["device-side assert" in failure for failure in report.failures] == [True, True]
    assert len(list(tmp_path.glob("runs/*/weights.safetensors"))) == 1


def test_a_run_takes_the_gpu_in_bf16_and_loads_so_wherever_it_can(tmp_path):
    run, path = trained(tmp_path, SMALL)
    assert (path["device"], path["precision"], path["tuned"]) == ("cuda", "bf16", True)
    assert types_in(outrange.load(run)) == ("cuda", torch.bfloat16)
    assert types_in(outrange.load(run, device="cpu")) == ("cpu", torch.bfloat16)
    GPU.has_bf16 = False
    assert types_in(outrange.load(run)) == ("cuda", torch.float32)


def test_a_model_that_prefers_the_cpu_stays_there_unless_a_device_is_named(tmp_path):
    write_model(file := tmp_path / "mine.py")
    file.write_text(f"{file.read_text()}\n    prefers_cpu = True\n")
    run, path = trained(tmp_path / "auto", model := {"name": f"{file}:Mine"})
    assert (path["device"], outrange.load(run).model.table.weight.is_cpu) == ("cpu", True)
    assert trained(tmp_path / "named", model, "cuda")[1]["device"] == "cuda"


def test_a_run_of_a_cpu_stays_in_fp32_on_a_gpu(tmp_path):
    run, _ = trained(tmp_path, SMALL, "cpu", tuned=False)
    assert types_in(outrange.load(run)) == ("cuda", torch.float32)


def test_a_users_layer_computes_in_true_fp32(tmp_path):
    torch.backends.cuda.matmul.allow_tf32 = True  # as many scripts do
    run = outrange.load(trained(tmp_path, own("Watched"))[0])
    run.predict(text := run.task.sample("id", 1, 0)[0].input)
    run.logits(text)
    exact = torch.float32, "ieee", "ieee", "ieee"
    assert torch.cuda.noted == {("forward", *exact), ("backward", *exact)}
    assert torch.backends.cuda.matmul.allow_tf32
    assert torch.backends.cudnn.allow_tf32


def test_a_users_layer_that_needs_bf16_gets_it(tmp_path, capsys):
    assert trained(tmp_path, own("NeedsBf16"))[1]["precision"] == "bf16"
    assert "since it fails in fp32: this kernel only" in capsys.readouterr().err


def test_a_profile_has_a_way_for_a_layer_that_needs_bf16(cli, monkeypatch, tmp_path):
    sizes = {"train.steps": 1, "train.batch_size": 2, "eval.examples": 4, "eval.curve_points": 1}
    sizes["train.max_steps"] = 0
    monkeypatch.setattr(plan, "load_study", lambda study, size, _: load_study(study, size, sizes))
    command = "profile", f"{LAYERS}:NeedsBf16", "--out", tmp_path, "--tasks=parity-check", "--quick"
    with monkeypatch.context() as patch:
        patch.setattr(plan, "check_untrained", check_untrained)  # which `cheapen` leaves out
        code, _, errors = cli(*command)
    assert (code, "--precision bf16" in errors) == (2, True)
    code, output, _ = cli(*command, "--precision=bf16")
    assert (code, "It computes in bf16" in output) == (0, True)


def test_after_an_assert_a_run_that_cannot_go_to_a_worker_says_why(tmp_path, monkeypatch):
    monkeypatch.setattr("cloudpickle.dumps", lambda job: 1 / 0)
    report = outrange.run_study(study_of(own("Asserting"), SMALL), tmp_path)
    _, second = report.failures
    assert "an earlier fault on the GPU" in second
