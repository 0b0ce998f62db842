"""Reads study folders into groups of runs, ready to be compared."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from statistics import fmean

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from outrange.core.errors import InputError
from outrange.store.folders import RunFolder, StudyFolder
from outrange.store.records import Failure, FitRecord, SplitRecord
from outrange.store.study_record import (
    GroupEntry,
    RunEntry,
    StudyRecord,
    TaskEntry,
    shareable_values,
)
from outrange.verdicts.findings import Verdict
from outrange.verdicts.splits import NOT_FINITE, Scores, best_baseline
from outrange.verdicts.summary import GroupSummary, SeedSummary, read_summary
from outrange.verdicts.tested import Criteria
from outrange.verdicts.thresholds import Thresholds


@dataclass(frozen=True)
class StoredRun:
    """What one seed's folder holds so far."""

    entry: RunEntry
    folder: RunFolder
    fit: FitRecord | None
    tests: dict[str, SplitRecord]
    """The finished ones, by split."""

    def failure(self) -> Failure | None:
        """Give what stopped its training, or else its own tests or challenge."""
        if (stored := self.folder.failure()) is None:
            return None
        found = stored.of(self.entry.tests)
        return found if found and (found.tests or len(self.tests) < len(self.entry.tests)) else None

    def examples(self, split: str) -> pd.DataFrame:
        table = self.folder.examples(self.entry.tests[split])
        if self._misnames_causes(split):
            table.loc[table["cause"].notna() & ~np.isfinite(table["loss"]), "cause"] = NOT_FINITE
        return table

    def causes(self, split: str) -> Scores:
        if not self._misnames_causes(split):
            return self.tests[split].causes
        counts, test = self.examples(split)["cause"].value_counts(), self.tests[split]
        return {cause: counts.get(cause, 0) / test.n for cause in [*test.causes, NOT_FINITE]}

    def _misnames_causes(self, split: str) -> bool:
        """Tell whether the first release diagnosed tokens from NaN like any others here."""
        test = self.tests[split]
        return bool(test.causes) and test.not_finite is None and not test.is_finite

    def columns(self, split: str) -> dict[str, NDArray[np.float64]]:
        return self.folder.columns(self.entry.tests[split])

    def numbers(self, names: list[str], splits: Iterable[str]) -> NDArray[np.float64]:
        """Give the named columns of these splits, with a row for each example."""
        tables = [np.column_stack([own[n] for n in names]) for own in map(self.columns, splits)]
        return np.concatenate([np.empty((0, len(names))), *tables])


@dataclass(frozen=True)
class StoredGroup:
    """The runs of one model on one task."""

    task: TaskEntry
    entry: GroupEntry
    origin: str
    """What follows its label where folders are compared."""
    study: StudyFolder
    thresholds: Thresholds
    runs: list[StoredRun]
    earlier: GroupSummary | None
    """Its summary in the folder's report, if that has scores whose runs are no longer there."""
    longest: int = 0
    """The most steps that any group of its study may take."""

    @property
    def model(self) -> str:
        return self.entry.model + self.origin

    @property
    def criteria(self) -> Criteria:
        return Criteria.of(self.task)

    @property
    def first_tested(self) -> StoredRun | None:
        return next((run for run in self.runs if run.tests), None)

    def draws(self, figure: str) -> bool:
        """Tell whether the task asks for this kind of figure, and there are scores to draw."""
        return figure in self.task.figures and self.first_tested is not None

    def means_by(
        self, coordinate: str, metrics: Sequence[str], pools: Mapping[int, float] | None = None
    ) -> pd.DataFrame:
        """Average each metric by seed, and by the coordinate's value or that value's pool."""
        columns = list(dict.fromkeys([coordinate, *metrics]))
        seeds = [run.numbers(columns, run.tests) for run in self.runs]
        table = pd.DataFrame(np.concatenate(seeds), columns=columns)
        table["seed"] = np.repeat([run.entry.seed for run in self.runs], list(map(len, seeds)))
        if pools:
            table[coordinate] = table[coordinate].map(pools).fillna(table[coordinate])
        return table.groupby(["seed", coordinate]).mean()

    def best_baseline(self, test: SplitRecord, metric: str) -> float:
        return best_baseline(test.baselines, metric, self.task.lower_is_better)[1]

    def best_baselines(self, metric: str) -> dict[str, float]:
        """Give the best baseline's score on each split, as a mean over seeds."""
        found: dict[str, list[float]] = {}
        for run in self.runs:
            for split, test in run.tests.items():
                found.setdefault(split, []).append(self.best_baseline(test, metric))
        return {split: fmean(scores) for split, scores in found.items()}


@dataclass(frozen=True)
class Results:
    """Study folders as they were read, before any judging."""

    studies: list[StudyRecord]
    groups: list[StoredGroup]


def study_folders(folders: Sequence[str | PathLike[str]]) -> list[Path]:
    """Check that each folder holds a study, and give each once."""
    paths = list({Path(folder).resolve(): Path(folder) for folder in folders}.values())
    if not paths:
        raise InputError("there is nothing to report on. Name at least one study folder.")
    for path in paths:
        if not (path / "study.json").exists():
            raise InputError(
                f"{path} is not a study folder: it has no study.json. "
                "Name the folder that `outrange run` was given as --out."
            )
    return paths


def load_results(folders: Sequence[str | PathLike[str]]) -> Results:
    """Read the records of study folders. Examples are read only when they are asked for."""
    paths, studies, groups = study_folders(folders), [], []
    tasks: dict[str, TaskEntry] = {}
    for path, origin in zip(paths, _origins(paths), strict=True):
        folder = StudyFolder(path)
        if (record := folder.record()) is None:
            raise InputError(f"{path} has lost its study.json. Run the study again.")
        studies.append(record)
        own_tasks = {task.label: _distinguish(task, tasks, origin) for task in record.tasks}
        thresholds, reported = Thresholds.parse(record.thresholds), _reported_by_run(path)
        longest = max(map(ceiling_of, record.groups), default=0)
        for entry in record.groups:
            task, runs = own_tasks[entry.task], [_load_run(run, folder) for run in entry.runs]
            if earlier := _with_lost_scores(reported, entry, task, runs):
                runs = list(map(_with_examples_only, runs))
            stored = StoredGroup(task, entry, origin, folder, thresholds, runs, earlier, longest)
            groups.append(stored)
    return Results(studies, groups)


def ceiling_of(entry: GroupEntry) -> int:
    """Give the most steps that one of a group's runs may take."""
    return max(int((entry.train or {}).get(key, 0)) for key in ("steps", "max_steps"))


def _origins(paths: Sequence[Path]) -> list[str]:
    """Label each folder by name, and by number where names are alike. A path is private."""
    if len(paths) == 1:
        return [""]
    names = [shareable_values(path.resolve().name) for path in paths]
    if len(set(names)) < len(names):
        names = [f"{number}: {name}" for number, name in enumerate(names, 1)]
    return [f" [{name}]" for name in names]


def _distinguish(task: TaskEntry, known: dict[str, TaskEntry], origin: str) -> TaskEntry:
    """Let the tasks of two folders keep one label only where they are the same task."""
    if known.setdefault(task.label, task).config == task.config:
        return task
    return task.model_copy(update={"label": task.label + origin})


def _load_run(entry: RunEntry, study: StudyFolder) -> StoredRun:
    folder = study.run(entry.run)
    tests = {split: test for split, name in entry.tests.items() if (test := folder.test(name))}
    return StoredRun(entry, folder, folder.fit(), tests)


def _with_examples_only(run: StoredRun) -> StoredRun:
    tests = {
        s: test for s, test in run.tests.items() if run.folder.has_examples(run.entry.tests[s])
    }
    return StoredRun(run.entry, run.folder, run.fit, tests)


def _reported_by_run(folder: Path) -> dict[str, list[tuple[GroupSummary, SeedSummary]]]:
    found: dict[str, list[tuple[GroupSummary, SeedSummary]]] = {}
    for group in summary.groups if (summary := read_summary(folder)) else ():
        for seed in group.runs:
            found.setdefault(seed.run, []).append((group, seed))
    return found


def _with_lost_scores(
    reported: dict[str, list[tuple[GroupSummary, SeedSummary]]],
    entry: GroupEntry,
    task: TaskEntry,
    runs: Sequence[StoredRun],
) -> GroupSummary | None:
    for run in runs:
        # Groups that differ only in how they are tested share their runs.
        candidates = sorted(
            reported.get(run.entry.run, []),
            key=lambda pair: (pair[0].task != entry.task, pair[0].model != entry.model),
        )
        for group, seed in candidates:
            if group.headline == task.headline and _is_lost(seed, run):
                return group
    return None


def _is_lost(seed: SeedSummary, run: StoredRun) -> bool:
    """Tell whether the report knows more of these very tests than the run's folder does."""
    if seed.tests not in (None, run.entry.tests) or not set(seed.splits) <= set(run.entry.tests):
        return False
    if seed.verdict in (Verdict.DIVERGED, Verdict.FAILED) and not run.folder.path.exists():
        return True
    if seed.tests is None and not run.tests and any(run.folder.path.glob("tests/*.json")):
        return False  # it did not name its tests, and the folder has others
    has_all = set(seed.splits) <= set(_with_examples_only(run).tests)
    return not has_all or bool(seed.splits and run.fit is None)
