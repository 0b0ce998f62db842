import traceback

import pytest

import outrange
from helpers import small_study


def printed(study):
    with pytest.raises(outrange.InputError) as refusal:
        outrange.plan_study(study)
    return "".join(traceback.format_exception(refusal.value))


def test_a_wrong_key_prints_one_traceback_with_its_whole_place():
    text = printed(small_study(models=[{"name": "transformer", "widht": 8}]))
    assert text.count("Traceback") == 1
    assert "model transformer: unknown key 'widht'" in text


def test_a_fault_in_a_users_file_keeps_its_own_traceback(tmp_path):
    (tmp_path / "mine.py").write_text("Layer = 1 / 0\n")
    text = printed(small_study(models=[{"name": "transformer", "mixer": f"{tmp_path}/mine.py:L"}]))
    assert text.count("Traceback") == 2
    assert "Layer = 1 / 0" in text
