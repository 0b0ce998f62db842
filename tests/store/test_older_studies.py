"""What is filled in for an older study.json is what today's tasks declare."""

import pytest

from helpers import small_study
from outrange.store.folders import StudyFolder
from outrange.store.study_record import StudyRecord
from outrange.studies.plan import check_study
from outrange.studies.recording import study_record

OLD_TASK_KEYS = ("label", "config", "headline", "separator", "axes", "cells", "published")


@pytest.mark.parametrize(
    "task",
    [
        {"name": "coper"},
        {"name": "periodic"},
        {"name": "doubling"},
        {"name": "sine"},
        {"name": "numeric"},
        {"name": "numeric", "split_by": "sequence"},
        {"name": "copy", "oracle_length": True},
        {"name": "rasp", "program": "inp"},
    ],
    ids=str,
)
def test_the_migration_agrees_with_the_task(task, tmp_path):
    models = [{"name": "user_code:Adder"}]
    study = small_study(tasks=[task], models=models, eval={"splits": ["id"]})
    today = study_record(check_study(study, "small", {}, "cpu", None, False), StudyFolder(tmp_path))
    stored = today.model_dump(mode="json")
    (new,), (group,) = stored["tasks"], stored["groups"]
    old = {key: new[key] for key in OLD_TASK_KEYS} | {"draws_curve": task["name"] == "sine"}
    group["family"] = group.pop("title")
    del group["names"]
    migrated = StudyRecord.model_validate(stored | {"tasks": [old]})
    # These change nothing where the task has no such metric, or no fed-back answer.
    unchecked = {"names", "lower_is_better", "is_fed_back"}
    assert migrated.tasks[0].model_dump(exclude=unchecked) == today.tasks[0].model_dump(
        exclude=unchecked
    )
    assert set(migrated.tasks[0].lower_is_better) >= set(new["lower_is_better"])
    assert migrated.groups[0].title == today.groups[0].title
