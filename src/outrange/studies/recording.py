"""What study.json says of a study: all that its report needs besides the runs."""

from collections.abc import Sequence

from outrange.store.folders import StudyFolder
from outrange.store.study_record import GroupEntry, RunEntry, StudyRecord, TaskEntry, TrialEntry
from outrange.studies.plan import CheckedStudy
from outrange.studies.spec.groups import Group


def study_record(checked: CheckedStudy, folder: StudyFolder) -> StudyRecord:
    tasks = {group.task_label: group for group in checked.groups}
    return StudyRecord(
        name=checked.study.name,
        description=checked.study.description,
        thresholds=checked.thresholds.model_dump(),
        tasks=[_task_entry(group, checked) for group in tasks.values()],
        groups=[_group_entry(group, checked.study.seeds, folder) for group in checked.groups],
    )


def _task_entry(group: Group, checked: CheckedStudy) -> TaskEntry:
    setup = group.trials[0].setup
    task = setup.task
    return TaskEntry(
        label=group.task_label,
        names=list(group.task.names),
        config=setup.task_part.stored(),
        headline=task.headline,
        separator=task.vocabulary.separator if len(task.vocabulary) else " ",
        axes=task.axes,
        cells={split: list(task.cells(split)) for split in group.eval.counts(task)},
        outside_splits=list(task.outside_splits),
        apart_splits=list(task.apart_splits),
        length_axis=task.length_axis,
        length_metrics=list(task.length_metrics),
        lower_is_better=list(task.lower_is_better),
        needs_generation=task.needs_generation,
        is_fed_back=task.is_fed_back,
        told=task.told,
        fixed_splits=[
            split
            for split in group.eval.counts(task)
            if task.example_source.size(split) is not None
        ],
        remark=task.remark,
        paper_score=task.paper_score,
        figures=list(task.figures),
        published=checked.published[group.task_label],
    )


def _group_entry(group: Group, seeds: Sequence[int], folder: StudyFolder) -> GroupEntry:
    runs, best = group.seed_runs(seeds, folder), group.best_trial(folder)
    config, tests = runs[0].setup.config(seeds[0]), group.eval.test_names(runs[0].setup)
    return GroupEntry(
        task=group.task_label,
        model=group.model_label,
        title=group.model.title,
        names=list(group.model.names),
        grid=dict(group.grid),
        facts=group.facts,
        model_options=config.model.options,
        train=config.train,
        runs=[RunEntry(seed=run.seed, run=run.folder.path.name, tests=tests) for run in runs],
        trials=[
            TrialEntry(values=trial.values, run=trial.run_name, chosen=trial is best)
            for trial in group.competing
        ],
    )
