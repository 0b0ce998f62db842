"""What is asked of torch on a GPU, with the CPU standing in for one."""

import warnings

import pytest
import torch
import torch.nn.functional as F

from helpers import CPU, objective_of, small_setup
from outrange.engine import hardware
from outrange.engine.hardware import running_on
from outrange.engine.loop import TrainingRun, train

OFF, WARNS, RAISES = range(3)


@pytest.fixture
def as_gpu(monkeypatch):
    monkeypatch.setattr(hardware, "needs_determinism", lambda path: True)


def train_with(hook, folder):
    """The weights, and the notices."""
    objective, notices = objective_of(small_setup(options={"dropout": 0.1})), []
    objective.model.norm.register_forward_hook(lambda layer, inputs, x: hook(x))
    with running_on(CPU):
        train(TrainingRun(objective, 0, folder / "none", {}, 1, id, notify=notices.append))
        with torch.no_grad():
            objective.predict(objective.task.sample("id", 2, 0), False)
    return torch.nn.utils.parameters_to_vector(objective.model.parameters()), notices


def test_only_cuda_needs_it():
    paths = [CPU.model_copy(update={"device": name}) for name in ("cpu", "mps", "cuda", "cuda:1")]
    assert [hardware.needs_determinism(path) for path in paths] == [False, False, True, True]


def test_steps_insist_on_it_and_testing_asks_for_it(as_gpu, tmp_path):
    modes = []
    _, notices = train_with(lambda x: modes.append(torch.get_deterministic_debug_mode()), tmp_path)
    assert (modes, notices) == ([RAISES] * 6 + [WARNS], [])


@pytest.mark.parametrize("mode", [OFF, WARNS, RAISES])
def test_the_caller_gets_its_settings_back_after_a_fault(as_gpu, monkeypatch, tmp_path, mode):
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", True)
    torch.set_deterministic_debug_mode(mode)
    try:
        with pytest.raises(ZeroDivisionError):
            train_with(lambda x: 1 / torch.backends.cudnn.benchmark, tmp_path)
        assert torch.get_deterministic_debug_mode() == mode
        assert torch.backends.cudnn.benchmark
        assert torch.utils.deterministic.fill_uninitialized_memory
    finally:
        torch.use_deterministic_algorithms(False)


def put(x):
    return x.clone().put_(torch.tensor([0]), torch.zeros(1))


def unpool(x):
    return F.max_unpool1d(*F.max_pool1d(x, 2, return_indices=True), 2)


@pytest.mark.parametrize("layer", [put, unpool])
def test_a_layer_with_no_deterministic_form_trains_and_is_named_once(monkeypatch, tmp_path, layer):
    expected, _ = train_with(layer, tmp_path)
    monkeypatch.setattr(hardware, "needs_determinism", lambda path: True)
    with warnings.catch_warnings(action="error"):
        weights, (notice,) = train_with(layer, tmp_path)
    assert "may not repeat" in notice
    assert layer.__name__ in notice
    torch.testing.assert_close(weights, expected)
