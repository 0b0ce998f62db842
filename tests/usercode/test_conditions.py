"""A run's name covers the variables, packages and tests for files that its code depends on."""

import json
import os
import pickle
import shutil
import sys
from pathlib import Path

import pytest
import torch
from own_code import (
    as_a_stranger,
    cell,
    edit_config,
    layer,
    name_of,
    quick,  # noqa: F401
    setup_of,
    train,
    weights,
    with_mixer,
    write,
)

import outrange
from outrange import InputError
from outrange.store.folders import fingerprint

pytestmark = pytest.mark.usefixtures("quick")
MINE = with_mixer("layer.py:Layer")
TEXT = "3143143"
TOP = "import os\nfrom os import environ, getenv\nfrom pathlib import Path\n"
SWITCHES = {
    "at import": ("KIND = os.environ.get('KIND')", "KIND"),
    "in forward": ("", "environ.get('KIND')"),
    "getenv": ("", "getenv('KI' + 'nd'.upper())"),
    "whether it is set": ("", "'KIND' in os.environ"),
    "in a copy": ("", "dict(os.environ).get('KIND')"),
    "by its start": ("", "[name for name in environ if name.startswith('KIND_')]"),
    "os.path.exists": ("", "os.path.exists('flag')"),
    "Path.is_file": ("", "Path('flag').is_file()"),
}


def switched(test, top=""):
    return layer(TOP + top, factor=f"(-5 if {test} else 1)")


def switch_on(monkeypatch):
    monkeypatch.setenv("KIND", "PLANTED")
    monkeypatch.setenv("KIND_OF_LAYER", "PLANTED")
    Path("flag").touch()


@pytest.mark.parametrize("is_live", [False, True])
@pytest.mark.parametrize(("top", "test"), SWITCHES.values(), ids=SWITCHES)
def test_a_switch_names_the_run_and_no_other_variable_does(monkeypatch, top, test, is_live):
    def name():
        write({"layer.py": switched(test, top)})
        return name_of(with_mixer(cell(switched(test, top))["Layer"]) if is_live else MINE)

    before = name()
    monkeypatch.setenv("UNRELATED", "1")
    assert name() == before
    switch_on(monkeypatch)
    assert name() != before


@pytest.mark.parametrize("test", ["getenv('KIND')", "os.path.exists('flag')"])
def test_each_run_loads_with_the_switch_as_it_was_trained(monkeypatch, capsys, test):
    write({"layer.py": switched(test)})
    off = train(MINE)
    expected = [outrange.load(off).logits(TEXT)]
    switch_on(monkeypatch)
    on = train(MINE)
    assert "so it is trained again" in capsys.readouterr().err
    assert weights(off) != weights(on) == weights(train(MINE, "new"))
    assert "PLANTED" not in (on / "config.json").read_text()
    expected.append(outrange.load(on).logits(TEXT))
    assert torch.equal(outrange.load(off).logits(TEXT), expected[0])
    monkeypatch.delenv("KIND")
    Path("flag").unlink()
    assert torch.equal(outrange.load(on).logits(TEXT), expected[1])
    if "KIND" in test:
        as_a_stranger(monkeypatch)
        with pytest.raises(InputError, match="Set KIND to that value"):
            outrange.load(on, trust_code=True).logits(TEXT)


@pytest.mark.parametrize("test", ["getenv('KIND')", "os.path.exists('flag')"])
def test_a_switch_that_is_first_read_in_training_counts_too(monkeypatch, capsys, test):
    write({"layer.py": switched(f"self.training and {test}")})
    before = weights(train(MINE))
    assert (weights(train(MINE)), "done already" in capsys.readouterr().err) == (before, True)
    switch_on(monkeypatch)
    assert weights(train(MINE)) == weights(train(MINE, "new")) != before


def test_a_worker_on_another_machine_gets_the_studys_variables(monkeypatch):
    write(
        {
            "layer.py": layer(
                TOP,
                "self.early = getenv('KIND')",
                "self.training and setattr(self, 'late', getenv('LATE'))",
            )
        }
    )
    monkeypatch.setenv("KIND", "a")
    monkeypatch.setenv("LATE", "b")
    sent = pickle.dumps(setup_of(MINE))
    monkeypatch.delenv("KIND")
    monkeypatch.delenv("LATE")
    monkeypatch.setattr("outrange.usercode.namespaces._Finder.namespaces", {})
    for name in [name for name in sys.modules if name.startswith("_outrange_user_")]:
        monkeypatch.delitem(sys.modules, name)
    mixer = pickle.loads(sent).new_model(0).blocks[0].mixer.layer
    mixer(torch.ones(8))
    assert (mixer.early, mixer.late) == ("a", "b")


def test_logs_caches_and_the_machines_own_variables_name_no_run(monkeypatch):
    top = TOP + "if not os.path.exists('logs'): os.mkdir('logs')\nJOB = getenv('SLURM_JOB_ID')\n"
    write({"layer.py": layer(top + "open('log', 'a' if Path('log').exists() else 'w').close()")})
    before = name_of(MINE)
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert name_of(MINE) == before


@pytest.fixture
def install(monkeypatch):
    def install(version, factor, has_metadata=False):
        site = Path(version, "site-packages").absolute()
        write({site / "own_kernels.py": f"__version__ = '{version}'\ndef mix(): return {factor}"})
        if has_metadata:
            info = site / f"other_name-{version}.dist-info"
            write({info / "METADATA": f"Name: other-name\nVersion: {version}\n"})
            write({info / "RECORD": "own_kernels.py,,\n"})
        monkeypatch.syspath_prepend(site)
        sys.modules.pop("own_kernels", None)

    yield install
    sys.modules.pop("own_kernels", None)


def test_an_upgraded_package_trains_again_and_says_why(install, capsys):
    write({"layer.py": layer("import own_kernels", factor="own_kernels.mix()")})
    install("1.0", 0)
    before = train(MINE)
    install("2.0", 1)
    assert weights(train(MINE)) != weights(before)
    assert "the package own_kernels is 2.0 " in capsys.readouterr().err
    with pytest.warns(UserWarning, match=r"trained with own_kernels 1\.0"):
        outrange.load(before)


@pytest.mark.parametrize(
    "parts",
    [
        {"top": "from own_kernels import mix", "factor": "mix()"},
        {"forward": "if len(x) == 99: import own_kernels"},
    ],
)
def test_a_cells_packages_are_recorded_with_their_versions(install, parts):
    install("1.0", 1, has_metadata=True)
    (code,) = setup_of(with_mixer(cell(layer(**parts))["Layer"])).config(0).code.values()
    assert code.conditions == {"package own_kernels": "1.0"}


def as_released(run):
    """As 0.2.0 left it: named by its files alone, with no record of conditions."""
    setup, config = setup_of(MINE), json.loads((run / "config.json").read_text())
    ((reference, code),) = config["code"].items()
    digest, identity = code["digest"], json.loads(json.dumps(setup.identity))
    identity["model"]["options"]["mixer"] = f"{digest}:Layer"
    run = Path(shutil.move(run, run.with_name(fingerprint({**identity, "seed": 0}))))
    (run / Path(reference).parent).rename(run / "sources" / digest)
    del code["conditions"]

    def renamed(config):
        config["model"]["options"]["mixer"] = reference = f"sources/{digest}/layer.py:Layer"
        config["code"] = {reference: code}

    edit_config(run, renamed)
    return run


def test_a_released_run_is_kept_if_its_loss_repeats_and_then_has_its_conditions(install):
    write({"layer.py": layer("import own_kernels", factor="own_kernels.mix()")})
    install("1.0", 1)
    released = as_released(train(MINE))
    install("2.0", -5)
    assert train(MINE) != released
    install("1.1", 1)
    assert train(MINE) == train(MINE) == released
    install("1.2", 1)
    assert train(MINE) != released


def test_a_released_run_is_not_kept_for_a_variable_that_acts_in_training_alone(monkeypatch):
    write({"layer.py": switched("KIND and self.training", "KIND = getenv('KIND')")})
    released = as_released(train(MINE))
    with monkeypatch.context() as patch:
        patch.setenv("KIND", "1")
        assert weights(train(MINE)) != weights(released)
    assert (train(MINE), "KIND" in os.environ) == (released, False)


def test_a_released_run_is_not_kept_for_a_variable_that_only_training_reads(monkeypatch):
    write({"layer.py": switched("self.training and getenv('KIND')")})
    before = weights(run := train(MINE))

    def forget_conditions(config):
        next(iter(config["code"].values())).update(conditions=None, late=[])

    edit_config(run, forget_conditions)
    monkeypatch.setenv("KIND", "1")
    assert weights(train(MINE)) != before


ANNOTATED = """
import dataclasses, outrange
class MineOptions(outrange.Options):
    gain: int = 1

@dataclasses.dataclass
class Settings:
    size: int = 2
"""


def test_blank_lines_above_annotated_classes_change_no_name():
    source = layer(ANNOTATED, factor="MineOptions().gain * Settings().size")
    source = source.replace("(nn.Linear):", "(nn.Linear):\n    offset: float = 0.0")
    assert len({name_of(with_mixer(cell(top + source)["Layer"])) for top in ("", "\n\n")}) == 1


@pytest.mark.parametrize(
    "test", ["os.environb.get(b'KIND')", "Template('$KIND').safe_substitute(environ)"]
)
def test_other_ways_to_read_a_variable_name_the_run(monkeypatch, test):
    write({"layer.py": switched(test, "from string import Template")})
    before = name_of(MINE)
    switch_on(monkeypatch)
    assert name_of(MINE) != before


CHANGES = {
    "if unset": "if 'KIND' not in environ: environ['KIND'] = 'a'\nassert getenv('KIND') == 'a'",
    "written back": "environ['KIND'] = getenv('KIND', 'a')\nassert getenv('KIND') == 'a'",
    "a default": "getenv('KIND'); environ.setdefault('KIND', 'a'); assert getenv('KIND') == 'a'",
    "by a library": "getenv('KIND') or own_setter.load()\nassert getenv('KIND') == 'a'",
    "taken out": "environ.setdefault('KIND', 'a'); environ.pop('KIND'); assert not getenv('KIND')",
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_code_sees_its_own_change_to_a_variable_and_keeps_its_name(monkeypatch, change):
    monkeypatch.setenv("KIND", "")  # so that it is put back
    monkeypatch.delenv("KIND")
    write({"site-packages/own_setter.py": "import os\ndef load(): os.environ['KIND'] = 'a'"})
    monkeypatch.syspath_prepend("site-packages")
    write({"layer.py": layer(TOP + "import own_setter\n" + change)})
    before = name_of(MINE)
    assert name_of(MINE) == before
    assert pickle.loads(pickle.dumps(os.stat)) is os.stat
