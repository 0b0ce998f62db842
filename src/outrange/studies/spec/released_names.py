"""Gives a study's trials the names under which its folder has stored them, where that is safe.

A run keeps its name when only the comments of its code are edited, and when a release names runs
in another way.

Before 0.3.0, no model had `mark_start`. Such a run is kept unless its task cannot be learned
without the mark. `runs/migrations.py` judges the runs of users' code.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import islice, product
from typing import Any

from outrange.runs.migrations import (
    as_earlier_releases_named,
    change_of_conditions,
    code_by_reference,
    doubt_about,
    unrecorded_conditions,
)
from outrange.runs.setups import Setup
from outrange.runs.start_marks import starts_of, stored_mark
from outrange.store.folders import RunFolder, StudyFolder
from outrange.studies.spec.groups import TUNING_SEED, Group, Trial
from outrange.usercode.restoring import COPY
from outrange.usercode.storing import CodeConfig, NamedCode

MAX_NAMES_TRIED = 1000
Forms = set[tuple[str, str]]
"""Stored forms of some code: for each, what named its runs, and the digest of its files."""


def keep_released_names(
    groups: Sequence[Group], seeds: Sequence[int], folder: StudyFolder, note: Callable[[str], None]
) -> list[Group]:
    def stored(setup: Setup) -> list[RunFolder]:
        runs = (folder.run(setup.run_name(seed)) for seed in {*seeds, TUNING_SEED})
        return [run for run in runs if (run.path / "config.json").exists()]

    def named(group: Group, trial: Trial) -> Trial:
        setup, *uncommented = _names_but_for_comments(trial.setup, earlier_forms)
        trial = replace(trial, setup=setup) if setup.code else trial
        if stored(setup):
            return trial
        for released in [*uncommented, *as_earlier_releases_named(setup)]:
            if not (old := stored(released)):
                continue
            if doubt := next(filter(None, (doubt_about(released, run) for run in old)), None):
                say_why(group.label, doubt)
                return trial
            if unrecorded := unrecorded_conditions(released, old[0]):
                note(
                    f"{group.label}: its stored runs did not record the {unrecorded}, and are "
                    "kept. If that differed in their training, train them in a new folder."
                )
            return replace(trial, setup=released)
        if change := setup.code and change_of_conditions(setup, [c for *_, c in stored_code()]):
            say_why(group.label, change)
        return trial

    @cache
    def say_why(label: str, reason: str) -> None:
        note(f"{label}: {reason}, so it is trained again. The old runs stay in {folder.path}.")

    @cache
    def stored_code() -> list[tuple[RunFolder, str, CodeConfig]]:
        return [(run, *pair) for run in folder.runs() for pair in code_by_reference(run).items()]

    def earlier_forms(code: NamedCode) -> Forms:
        if id(code) not in forms:
            forms[id(code)] = _earlier_forms(code, stored_code())
        return forms[id(code)]

    def kept(group: Group) -> tuple[Trial, ...]:
        """All of its trials have the mark or none, so that tuning compares like with like."""
        trials = tuple(named(group, trial) for trial in group.trials)
        if any(stored(trial.setup) for trial in trials if trial.unmarked):
            return trials
        plain = {
            number: named(group, Trial(trial.values, trial.unmarked))
            for number, trial in enumerate(trials)
            if trial.unmarked and trial.unmarked.run_name(TUNING_SEED) not in asked
        }
        old = [run for trial in plain.values() for run in stored(trial.setup)]
        if not old or any(stored_mark(run) != "auto" for run in old):
            return trials
        if starts_of(trials[0].setup).need_telling_apart:
            note(
                f"{group.label}: the stored model could not tell apart equal tokens at the start, "
                "as this task needs, so it is trained again with mark_start. The old runs stay, "
                f"as in {old[0].path}"
            )
            return trials
        note(
            f"{group.label}: its stored runs have no mark on the first token, and are kept. "
            "Set mark_start = true to train it with one, as in a new folder."
        )
        return tuple(plain.get(number, trial) for number, trial in enumerate(trials))

    forms: dict[int, Forms] = {}
    # A model that is compared with its unmarked twin must not share that twin's runs.
    asked = {trial.run_name for group in groups for trial in group.trials if not trial.unmarked}
    return [replace(group, trials=kept(group)) for group in groups]


def _earlier_forms(code: NamedCode, stored: Sequence[tuple[RunFolder, str, CodeConfig]]) -> Forms:
    """Find the stored forms of the same program, among those that met the same conditions."""
    forms = Forms()
    for run, reference, config in stored:
        if not (copy := COPY.fullmatch(reference)) or (form := (copy[1], config.digest)) in forms:
            continue
        is_comparable = copy[3] == code.code.name and not code.changes_since(config)
        if is_comparable and code.differs_only_in_comments(config, copy[1], run.path):
            forms.add(form)
    return forms


def _names_but_for_comments(setup: Setup, forms: Callable[[NamedCode], Forms]) -> Iterator[Setup]:
    """Yield the setup under its own name, and then under those that its code had before edits."""
    if not any(map(forms, codes := list(setup.code.values()))):
        yield setup
        return
    names = [dict.fromkeys([c.named_by, *sorted(name for name, _ in forms(c))]) for c in codes]
    for chosen in islice(product(*names), MAX_NAMES_TRIED):
        changes = {
            code.stored_reference: {
                "named_by": name,
                "earlier_digests": frozenset(digest for _, digest in forms(code)),
            }
            for code, name in zip(codes, chosen, strict=True)
        }
        yield setup.with_code(partial(_changed, changes))


def _changed(changes: dict[str, dict[str, Any]], code: NamedCode) -> NamedCode:
    return replace(code, **changes[code.stored_reference])
