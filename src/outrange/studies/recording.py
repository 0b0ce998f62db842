"""What study.json says of a study: all that its report needs besides the runs."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from outrange.core.credentials import without_credentials
from outrange.runs.run import Run
from outrange.store.folders import StudyFolder
from outrange.store.records import ComponentConfig
from outrange.store.study_record import (
    Budget,
    GroupEntry,
    Published,
    RunEntry,
    StudyRecord,
    TaskEntry,
    TrialEntry,
)
from outrange.studies.budgets import Course, has_enough
from outrange.studies.plan import CheckedStudy
from outrange.studies.spec.groups import Group
from outrange.studies.spec.variants import VariantRow
from outrange.tasks.base import Task
from outrange.tasks.fair_inputs import can_be_challenged


def study_record(checked: CheckedStudy, folder: StudyFolder) -> StudyRecord:
    entries = [_group_entry(group, checked.study.seeds, folder) for group in checked.groups]
    rows = [[entry] for entry in entries] + [[]]
    for row in checked.variants:
        entry = _variant_entry(row, entries[row.number], checked, folder)
        # A variant of the model stands under it, and one of the task comes after all the tasks.
        rows[row.number if entry.task == entries[row.number].task else -1].append(entry)
    tasks = {group.task_label: group for group in checked.groups}
    for row in checked.variants:
        tasks.setdefault(row.group.task_label, row.group)
    return StudyRecord(
        name=checked.study.name,
        description=checked.study.description,
        thresholds=checked.thresholds.model_dump(),
        tasks=[_task_entry(group, checked) for group in tasks.values()],
        groups=[entry for own in rows for entry in own],
    )


def _task_entry(group: Group, checked: CheckedStudy) -> TaskEntry:
    setup = group.trials[0].setup
    label, config, splits = (
        group.task_label,
        setup.task_part.stored(),
        group.eval.counts(setup.task),
    )
    published = checked.published.get(label, [])
    return task_entry(setup.task, label, list(group.task.names), config, list(splits), published)


def task_entry(
    task: Task[Any],
    label: str,
    names: list[str],
    config: ComponentConfig,
    splits: Sequence[str],
    published: list[Published],
) -> TaskEntry:
    """Write down what a task declares, so that a report needs none of its code."""
    return TaskEntry(
        label=label,
        names=names,
        config=config,
        headline=task.headline,
        separator=task.vocabulary.separator if len(task.vocabulary) else " ",
        axes=task.axes,
        cells={split: list(task.cells(split)) for split in splits},
        outside_splits=list(task.outside_splits),
        apart_splits=list(task.apart_splits),
        length_axis=task.length_axis,
        length_metrics=list(task.length_metrics),
        lower_is_better=list(task.lower_is_better),
        needs_generation=task.needs_generation,
        is_fed_back=task.is_fed_back,
        told=task.told,
        fixed_splits=[split for split in splits if task.example_source.size(split) is not None],
        can_be_challenged=can_be_challenged(task),
        remark=task.remark,
        paper_score=task.paper_score,
        figures=list(task.figures),
        published=published,
    )


def _group_entry(group: Group, seeds: Sequence[int], folder: StudyFolder) -> GroupEntry:
    course = Course(group, folder)
    config, tests = course.chosen.setup.config(seeds[0]), group.eval.test_names(course.chosen.setup)
    return GroupEntry(
        task=group.task_label,
        model=group.model_label,
        title=group.model.title,
        names=list(group.model.names),
        grid=dict(group.grid),
        facts=group.facts,
        model_options=config.model.options,
        train=config.train,
        runs=[
            RunEntry(
                seed=seed,
                run=course.seed_run(seed).folder.path.name,
                tests=tests,
                budgets=_budgets(group, course.doublings(seed)),
            )
            for seed in seeds
        ],
        trials=[
            TrialEntry(
                values=one.trial.values,
                run=one.runs[-1].folder.path.name,
                chosen=one.trial is course.winner,
                budgets=_budgets(group, one.runs),
            )
            for one in course.tried
        ],
    )


def _variant_entry(
    row: VariantRow, trained: GroupEntry, checked: CheckedStudy, folder: StudyFolder
) -> GroupEntry:
    """Give the trained group's entry with the variant's labels, options and tests."""
    course, group = Course(checked.groups[row.number], folder), row.group
    runs = [row.run_of(course.seed_run(entry.seed)) for entry in trained.runs]
    table = row.variant.model_dump(mode="json", exclude_defaults=True, exclude={"only_for"})
    if row.variant.inputs:
        table["inputs"] = Path(row.variant.inputs).name
    own = {
        "task": group.task_label,
        "model": group.model_label,
        "title": group.model.title,
        "names": list(group.model.names),
        "grid": dict(group.grid),
        "facts": group.facts,
        "model_options": runs[0].setup.model_part.stored().options,
        "variant": without_credentials(table),
        "runs": [
            entry.model_copy(update={"tests": run.test_names()})
            for entry, run in zip(trained.runs, runs, strict=True)
        ],
    }
    return GroupEntry.model_validate(dict(trained) | own)


def _budgets(group: Group, runs: Sequence[Run]) -> list[Budget]:
    return [
        Budget(
            run=run.folder.path.name,
            steps=fit.steps,
            examples=fit.examples_seen,
            val_loss=fit.val_loss,
            val_skill=fit.val_skill,
            fits=fit.fits(group.thresholds.fit),
            is_enough=has_enough(runs[:number], group.thresholds.fit),
        )
        for number, run in enumerate(runs if group.doubles else (), 1)
        if run.is_done() and (fit := run.folder.fit()) and fit.val_loss is not None
    ]
