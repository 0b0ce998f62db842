"""The members of a user's task that studies read, and the names that it is free to use."""

import json

import pytest
from shortcuts import cheapen, skip_page

import outrange
from helpers import small_study


class ShiftOptions(outrange.LengthOptions):
    by: int = 0


class Shift(outrange.LengthTask):
    options_class = ShiftOptions
    alphabet = 3
    # A rule may well have parts of these names.
    size, block, state, stream = 3, 2, "start", ()

    def __init__(self, options):
        super().__init__(options)
        self.facts = {"shift": options.by}

    @classmethod
    def members(cls, options):
        return (
            {} if options.by else {f"by {n}": options.model_copy(update={"by": n}) for n in (1, 2)}
        )

    def answers(self, inputs):
        return (inputs + self.options.by) % self.size


@pytest.mark.parametrize(("by", "shifts"), [(0, [1, 2]), (2, [2])])
def test_a_table_stands_for_its_members_and_their_facts_are_stored(
    by, shifts, tmp_path, monkeypatch
):
    cheapen(monkeypatch)
    skip_page(monkeypatch)
    table = {"name": f"{__file__}:Shift", "by": by, "train_lengths": [2, 3], "train_examples": 16}
    study = small_study(tasks=[table | {"test_lengths": [[4, 4]]}], train={"steps": 1})
    assert not outrange.run_study(study, tmp_path, progress=False).failures
    groups = json.loads((tmp_path / "study.json").read_text())["groups"]
    assert [group["facts"] for group in groups] == [{"shift": shift} for shift in shifts]
