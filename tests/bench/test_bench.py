"""The benchmark's logic and its baselines' fairness. No time is asserted."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib.metadata import distribution

import pytest
import torch

from helpers import SMALL_TASK, SMALL_TRANSFORMER, shaken
from outrange import TokenBatch
from outrange.bench import compare, recurrence
from outrange.bench.cases import CASES, our_work, path_of, their_work
from outrange.bench.recurrence import RECURRENCE_CASES
from outrange.models.base import count_parameters
from outrange.studies.atlas.protocol import known_models
from outrange.studies.spec.groups import expand
from outrange.studies.spec.study_file import load_study

TRAINED = [name for name, case in CASES.items() if case.kind == "training" and case.network]
BRISK = {"batch_size": 4, "warmup_steps": 2, "learning_rate": 0.03, "weight_decay": 0.5}
ATLAS_STEP = CASES["atlas-torch"]


@pytest.fixture(autouse=True)
def tiny(monkeypatch):
    for name, case in CASES.items():
        if case.loop:
            monkeypatch.setitem(CASES, name, replace(case, train=case.train | BRISK))
            continue
        model, options = case.model
        sizes = SMALL_TRANSFORMER if model == "transformer" else {"width": 16, "layers": 1}
        task = {"train_lengths": [2, 4]} if case.task[0] == "copy" else SMALL_TASK
        smaller = replace(
            case,
            task=(case.task[0], {**case.task[1], **task}),
            model=(model, {**options, **sizes}),
            train={**case.train, "batch_size": 4},
        )
        monkeypatch.setitem(CASES, name, smaller)
    monkeypatch.setattr(compare, "ProcessPoolExecutor", lambda *_: ThreadPoolExecutor(1))
    monkeypatch.setattr(torch, "compile", lambda function, **options: function)  # it takes a minute
    monkeypatch.setattr(compare, "TURN_SECONDS", 1e-9)
    monkeypatch.setattr(recurrence, "EXAMPLES", 2)
    monkeypatch.setattr(recurrence, "LENGTH", 45)
    monkeypatch.setattr(compare, "CPU_MATRIX_SIDE", 32)
    their_work.cache_clear()


def test_it_compares_every_case_and_skips_a_missing_baseline(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "mambapy.mamba", None)
    monkeypatch.setitem(sys.modules, "jax", None)
    code, output, _ = cli("bench", "--json", "--repeats", 1, "--device", "cpu")
    result = json.loads(output)
    assert code == 0
    assert "pip install" in result["skipped"]["mamba"]
    names = [name for name in CASES | RECURRENCE_CASES if name not in ("mamba", "atlas-jax")]
    assert [one["name"] for one in result["comparisons"]] == names


@pytest.mark.parametrize(("name", "examples"), [("rwkv", 4), ("decoding", 4)])
def test_the_figures_are_those_of_a_scripted_clock(monkeypatch, name, examples):
    # After a turn to start up, the slower side's step of 1 s makes three steps a turn.
    ours, theirs = iter([2, 0.5, 1, 2, 4]), iter([2, 1, 6, 3, 12])
    monkeypatch.setattr(compare, "TURN_SECONDS", 2.5)
    monkeypatch.setattr(compare, "seconds_of", lambda work, times, device: next(ours))
    monkeypatch.setattr(compare, "matrix_rate", lambda device, precision: 1e9)
    monkeypatch.setattr(compare, "time_theirs", lambda name, path, times: next(theirs))
    (found,) = compare.benchmark([name], device="cpu", progress=False).comparisons
    assert found.ours == compare.Spread(3 * examples / 2, 3 * examples / 4, 3 * examples / 1)
    assert found.theirs == compare.Spread(3 * examples / 6, 3 * examples / 12, 3 * examples / 3)
    assert found.speedup == compare.Spread(3, 1.5, 6)


def test_the_table_has_a_row_for_each_one_named(cli):
    code, output, _ = cli("bench", "mamba", "--device", "cpu")
    assert (code, "mambapy" in output, "rwkv" in output) == (0, True, False)


@pytest.mark.parametrize(
    ("arguments", "cause"), [(["mamab"], "Did you mean 'mamba'"), (["--repeats", 0], "1 to 100")]
)
def test_bad_input_is_refused(cli, arguments, cause):
    code, _, errors = cli("bench", *arguments)
    assert (code, cause in errors) == (2, True)


@pytest.mark.parametrize("name", TRAINED)
def test_a_baseline_has_the_size_of_ours(name):
    ours = CASES[name].setup().new_model(0)
    theirs = CASES[name].network(ours)
    trained = sum(p.numel() for p in theirs.parameters() if p.requires_grad)
    unused = 2 * ours.options.width if name == "thesis" else 0  # OPT skips two positions
    assert trained - unused == count_parameters(ours)


@pytest.mark.parametrize("name", ["atlas-torch", "atlas-compiled", "atlas-jax"])
def test_a_rival_of_the_atlass_step_has_our_losses(name, monkeypatch):
    if name == "atlas-jax":
        pytest.importorskip("jax")
    path = path_of(CASES[name], "cpu", print)
    ours = our_work(CASES[name], path, print)
    expected = [ours().item() for _ in range(5)]
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: name == "atlas-compiled")
    theirs = their_work(name, path)
    assert [theirs() for _ in range(5)] == pytest.approx(expected, rel=2e-4)


def test_the_atlass_step_has_the_atlass_model_and_batch():
    file = load_study("atlas", "small", {})
    (name, options), model = ATLAS_STEP.task, known_models(file.study)["attention"]
    study = file.study.model_copy(update={"tasks": [{"name": name, **options}], "models": [model]})
    atlas, timed = expand(study, file.base)[0].trials[0].setup, ATLAS_STEP.setup()
    assert timed.identity["model"] == atlas.identity["model"]
    assert (timed.train.batch_size, timed.train.optimizer) == (atlas.train.batch_size, "muon")


def test_the_step_loop_computes_our_rwkv():
    setup = CASES["rwkv"].setup()
    batch, _ = TokenBatch.collate(setup.task.sample("id", 3, 0), torch.device("cpu"))
    ours, theirs = (shaken(setup.new_model(0)) for _ in range(2))
    torch.testing.assert_close(CASES["rwkv"].network(theirs)(batch.tokens), ours(batch))


@pytest.mark.parametrize("name", RECURRENCE_CASES)
def test_flas_forms_are_timed_on_the_gradients_that_ours_gives(name):
    cpu = torch.device("cpu")
    theirs = recurrence.their_work(RECURRENCE_CASES[name], cpu)
    torch.testing.assert_close(recurrence.our_work(cpu)(), theirs(), rtol=1e-4, atol=1e-4)


def test_without_fla_its_rows_are_skipped_with_the_command_that_installs_it(monkeypatch):
    monkeypatch.setattr(recurrence, "distribution", lambda name: distribution(f"no-{name}"))
    recurrence.fla_naive.cache_clear()
    result = compare.benchmark(["chunked"], device="cpu", progress=False)
    assert not result.comparisons
    assert "pip install fla-core" in result.skipped["chunked"]
