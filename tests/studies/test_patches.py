"""A run's name means the same weights with any workers, whatever the program has patched."""

from contextlib import contextmanager
from functools import partial, wraps

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from commands import TRANSFORMER, patch_only_the_command, run_apart, write_model, write_study
from shortcuts import cheapen, skip_page
from torch.utils.flop_counter import FlopCounterMode

import outrange
from helpers import weights_of
from outrange.models.ops.elementwise import Dropout
from outrange.models.transformer import Transformer
from outrange.studies import patches
from outrange.studies.workers import local


@pytest.fixture(scope="module")
def watched_modules():
    """Looking through all of torch for each patch would take seconds."""
    names = {"torch", "torch._tensor", "torch.nn", "torch.nn.functional"}
    names |= {"torch.nn.modules.linear", "numpy", "numpy.random", Dropout.__module__}
    return [name for name in names if patches._is_watched(name)]


@pytest.fixture
def found_after(watched_modules, monkeypatch):
    """What a process without the change finds in the survey of one with it."""
    monkeypatch.setattr(patches, "_is_watched", lambda name: name in watched_modules)

    def find(change, device="cpu"):
        with change:
            theirs = patches.survey(device)
        return patches.first_patch(theirs)

    return find


@contextmanager
def replaced(name, value):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(name, value, raising=False)
        yield


REPLACEMENTS = {
    "torch.nn.functional.silu": F.relu,
    "torch.nn.functional.gelu": wraps(F.gelu)(lambda x: x),
    "torch.nn.functional.elu": partial(F.elu, alpha=2),
    "torch.nn.functional.max_pool1d": F.max_pool2d,
    "torch.nn.functional.softplus": torch.no_grad()(F.softplus),
    "torch.sigmoid": torch.tanh,
    "torch.my_gate": lambda x: x,
    "torch.Tensor.softmax": torch.Tensor.log_softmax,
    "torch.nn.LayerNorm": torch.nn.RMSNorm,
    "torch.nn.modules.linear.Linear.reset_parameters": lambda self: None,
    "numpy.exp": np.exp2,
    "numpy.sort": np.flip,
    "numpy.pi": 3.0,
    "numpy.random.default_rng": np.random.RandomState,
    f"{Dropout.__module__}.Dropout.forward": torch.nn.ReLU.forward,
    f"{Dropout.__module__}.LEVELS": 1,
}


@pytest.mark.parametrize("name", REPLACEMENTS)
def test_a_replacement_is_found(found_after, name):
    assert found_after(replaced(name, REPLACEMENTS[name])) == name


@contextmanager
def setting(change, value, back):
    change(value)
    try:
        yield
    finally:
        change(back)


SETTINGS = {
    "default dtype": lambda: setting(torch.set_default_dtype, torch.float64, torch.float32),
    "default device": lambda: torch.device("meta"),
    "deterministic": lambda: setting(torch.use_deterministic_algorithms, True, False),
    "autocast": lambda: torch.autocast("cpu"),
    "mkldnn.enabled": lambda: replaced("torch.backends.mkldnn.enabled", False),
    "sdp_enabled": lambda: torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH),
    "forward hooks": lambda: torch.nn.modules.module.register_module_forward_hook(print),
    "handling of errors": lambda: np.errstate(over="raise"),
}


@pytest.mark.parametrize("words", SETTINGS)
def test_a_global_setting_is_found(found_after, words):
    @contextmanager
    def change():
        with SETTINGS[words]():
            yield

    assert words in found_after(change())


def test_a_setting_that_a_run_on_cuda_makes_for_itself_is_no_patch(found_after):
    assert found_after(SETTINGS["deterministic"](), "cuda") is None


def test_what_torch_changes_in_itself_is_no_patch(found_after):
    class Plain(torch.optim.Rprop):  # no other test makes one, so its `step` is not wrapped yet
        __module__ = "torch"

    with replaced("torch.Plain", Plain):
        Plain([torch.zeros(1, requires_grad=True)])  # which wraps its class's `step`
        used = patches.survey()
        del Plain.step
        assert patches.first_patch(used) is None
        Plain.step = torch.optim.SGD.step
        patched = patches.survey()
        del Plain.step
        assert patches.first_patch(patched).endswith("Plain.step")


def test_what_the_compiler_registers_when_an_optimizer_loads_it_is_no_patch():
    name = "torch.compiler._cache.CacheInfo.pgo_artifacts"
    with replaced(name, property(torch.compiler.is_compiling)):
        theirs = patches.survey()
    assert patches.first_patch(theirs) is None


def test_a_study_with_a_users_code_leaves_nothing_that_looks_like_a_patch(tmp_path, monkeypatch):
    cheapen(monkeypatch)
    skip_page(monkeypatch)
    before = patches.survey()
    study = write_study(tmp_path, write_model(tmp_path / "mine.py"))
    outrange.load(outrange.run_study(study, tmp_path / "out", device="cpu").runs[0])
    assert patches.first_patch(before) is None


def test_a_patched_programs_runs_have_the_patch_with_default_workers(tmp_path, monkeypatch, capsys):
    """The workers are real, since a forked one would have the patch."""
    cheapen(monkeypatch)
    skip_page(monkeypatch)
    monkeypatch.setattr(F, "silu", F.relu)
    monkeypatch.setattr(local, "MIN_STEPS_TO_SHARE", 1)
    monkeypatch.setattr(local, "workers_at_hand", lambda: 2)
    monkeypatch.setattr(local, "cores_at_hand", lambda: 1)
    study = write_study(tmp_path, '{name = "mamba", width = 8, layers = 1}')
    found = []
    for seeds in [0], [0, 1]:
        out = tmp_path / str(len(seeds))
        report = outrange.run_study(study, out, overrides={"seeds": seeds}, device="cpu")
        found.append((report.runs[0].name, weights_of(out)[report.runs[0].name][0]))
    assert found[0] == found[1]
    notice = "go on in this process, since this program has changed torch.nn.functional.silu"
    assert capsys.readouterr().err.count(notice) == 1


def test_workers_that_were_asked_for_give_way_to_a_patch(tmp_path):
    options = "--workers=1", "--set=tune={'train.clip_norm'=[1.0,2.0]}"
    study = write_study(tmp_path, TRANSFORMER)
    code, log = run_apart(study, tmp_path / "out", *options, before=patch_only_the_command)
    assert (code, log.count("since this program has changed torch.sigmoid")) == (0, 1), log
    assert len(list(tmp_path.glob("out/runs/*/tests/*.parquet"))) == 2


def test_a_patched_and_an_unpatched_program_do_not_take_each_others_runs(tmp_path, monkeypatch):
    cheapen(monkeypatch)
    skip_page(monkeypatch)
    study = write_study(tmp_path, '{name = "mamba", width = 8, layers = 1}')

    def run_in(folder):
        (run,) = outrange.run_study(study, tmp_path / folder, device="cpu").runs
        return run.name, (run / "weights.safetensors").read_bytes()

    plain = run_in("plain first")
    with replaced("torch.nn.functional.silu", F.relu):
        patched = run_in("patched first")
        assert run_in("plain first") == patched
    assert run_in("patched first") == plain
    assert (plain[0] != patched[0], plain[1] != patched[1]) == (True, True)


def patches_with(change):
    with change:
        return patches.deciding_patches("cpu")


@pytest.mark.parametrize("name", [name for name in REPLACEMENTS if "outrange" not in name])
def test_a_replacement_enters_the_names_of_runs(name):
    assert list(patches_with(replaced(name, REPLACEMENTS[name]))) == [name]


def test_a_replaced_method_of_a_built_in_model_enters_the_names_of_runs():
    name = f"{Transformer.__module__}.Transformer.forward"
    assert list(patches_with(replaced(name, lambda self, batch: batch))) == [name]


@pytest.mark.parametrize("words", SETTINGS)
def test_only_a_setting_that_changes_more_than_rounding_enters_the_names_of_runs(words):
    is_deciding = words in ("default dtype", "default device", "forward hooks")
    found = patches_with(SETTINGS[words]())
    assert (bool(found), words in str(list(found))) == (is_deciding, is_deciding)


@pytest.mark.parametrize(
    "source",
    [
        "silu = lambda x: x * {}",
        "SLOPE = {}\nsilu = lambda x: (lambda: x * SLOPE)()",
        "SLOPE = torch.tensor([{}])\nsilu = lambda x: x * SLOPE",
        "def scale(x): return scale(x) * {}\ndef silu(x): return scale(x)",
        "silu = (lambda slope: lambda x: x * slope)({})",
        "silu = torch.no_grad()(lambda x: x * {})",
        "silu = partial(torch.nn.functional.elu, alpha={})",
        "silu = torch.nn.LeakyReLU({})",
        "class Act:\n def of(self, x): return x * self.a\nact = Act(); act.a = {}; silu = act.of",
    ],
)
def test_a_patch_is_known_by_what_it_does_and_not_by_where_it_stands(source):
    def digests(number, above=""):
        cell = {"__name__": "__main__", "torch": torch, "partial": partial}
        exec(above + source.format(number), cell)
        return patches_with(replaced("torch.nn.functional.silu", cell["silu"]))

    assert digests(2) == digests(2, above="\n\n") != digests(3)


def test_an_unpatched_program_has_no_patches_whatever_it_has_used():
    for kind in "models", "tasks":
        for entry in outrange.catalog(kind):
            outrange.show(f"{kind}.{entry.name}")
    weight = torch.zeros(1, requires_grad=True)
    torch.optim.AdamW([weight]).step()  # which loads torch's compiler, and that wraps much
    assert patches_with(FlopCounterMode(display=False)) == {}
    assert patches_with(replaced("torch.Tensor.__repr__", lambda self: "a tensor")) == {}
