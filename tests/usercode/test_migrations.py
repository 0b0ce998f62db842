"""Stored code finds outrange's classes after they have moved, and its digest does not notice."""

import sys
from pathlib import Path
from types import ModuleType

import pytest

import outrange
from outrange.usercode.data import DataFiles
from outrange.usercode.fingerprints import Fingerprint
from outrange.usercode.namespaces import Namespace
from outrange.usercode.registry import Registry


@pytest.mark.parametrize("moved", [outrange.TokenModel, outrange.InputError, Registry])
def test_a_digest_does_not_depend_on_the_module_of_one_of_our_classes(moved, monkeypatch):
    before = Fingerprint([moved], Path.cwd(), False).digest
    home = ModuleType("outrange.elsewhere")
    setattr(home, moved.__name__, moved)
    monkeypatch.setitem(sys.modules, home.__name__, home)
    monkeypatch.setattr(moved, "__module__", home.__name__)
    assert Fingerprint([moved], Path.cwd(), False).digest == before
    assert Fingerprint([outrange.Regressor], Path.cwd(), False).digest != before


def load(tmp_path, source, is_stored):
    (tmp_path / "mine.py").write_text(source)
    namespace = Namespace(DataFiles([tmp_path]))
    namespace.add("mine", tmp_path / "mine.py")
    namespace.data.is_stored = is_stored
    return namespace.load("mine")


def test_a_stored_file_imports_from_the_modules_of_its_own_release(tmp_path):
    source = (
        "from outrange.core.registry import Registry\n"
        "from outrange.models.numeric.forecaster import Forecaster\n"
        "from outrange.core import errors\n"
    )
    mine = load(tmp_path, source, is_stored=True)
    assert (mine.Registry, mine.Forecaster) == (Registry, outrange.Forecaster)
    assert mine.errors.InputError is outrange.InputError
    with pytest.raises(outrange.InputError, match=r"outrange\.core\.registry"):
        load(tmp_path, source, is_stored=False)
