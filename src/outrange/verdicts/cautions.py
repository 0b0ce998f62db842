"""What a reader must know before trusting or comparing the verdicts."""

from collections.abc import Iterator, Sequence
from typing import Any

from outrange.core.formatting import percent, series, some_of, spell
from outrange.verdicts.cohorts import tasks_lacking_scores
from outrange.verdicts.results import StoredGroup
from outrange.verdicts.summary import (
    MAX_GROUPS,
    MAX_MODELS,
    GroupSummary,
    by_task,
    has_overview,
    splits_of,
)

MAX_SIZE_RATIO = 2
MAX_RECIPES = 6
# These keys of [train] say how a run is computed. The steps have the warning on budgets.
_NOT_OF_RECIPE = (
    *("steps", "max_steps", "tuned", "runs_at_once", "threads", "checkpoint_seconds"),
    "keep_every",
)
# Earlier releases did not store these, since they had no other way to train.
_FIRST_RECIPE = {
    "schedule": "linear",
    "weight_decay_on": "all",
    "curriculum": "none",
    "stop_check_steps": 0,
    "init_from": None,
    "parameter_groups": [],
    "mix": [],
}
# Where the second key differs, the first adds nothing.
_DETAILS = {"curriculum_": "curriculum", "stop_check_examples": "stop_check_steps"}


def warnings_for(stored: Sequence[StoredGroup], groups: Sequence[GroupSummary]) -> list[str]:
    """Give the warnings of a whole study, from its groups and their summaries."""
    tasks = by_task(groups)
    is_large = has_overview(len(tasks)) or len(groups) > MAX_GROUPS
    parts = [groups] if is_large else list(tasks.values())
    return [*(line for own in parts for line in _warnings(own)), *_recipe_warnings(stored)]


def _some_tasks(labels: Sequence[str], tasks: int) -> str:
    return series(labels) if len(labels) <= 2 else f"{len(labels)} of {tasks} tasks"


def _recipe_warnings(groups: Sequence[StoredGroup]) -> Iterator[str]:
    """Name each difference in training once, with the tasks on which it holds."""
    trained: dict[str, list[StoredGroup]] = {}
    for group in groups:
        if group.entry.train:
            trained.setdefault(group.task.label, []).append(group)
    tasks_with: dict[str, list[str]] = {}
    for task, own in trained.items():
        if difference := _recipe_difference(own):
            tasks_with.setdefault(difference, []).append(task)
    for difference, labels in tasks_with.items():
        yield f"Training recipes differ on {_some_tasks(labels, len(trained))}: {difference}."


def _recipe_difference(groups: Sequence[StoredGroup]) -> str:
    """Say which of one task's models had which settings, or nothing if all had the same."""
    recipes = [_FIRST_RECIPE | (group.entry.train or {}) for group in groups]
    # What the study varies for every model is in their labels, or in their notes on tuning.
    varied = set.intersection(*map(_varied_keys, groups))
    keys = [key for key in _differing_keys(recipes) if key not in (*varied, *_NOT_OF_RECIPE)]
    if not keys:
        return ""
    models: dict[str, list[str]] = {}
    for group, recipe in zip(groups, recipes, strict=True):
        settings = series([f"{key} = {spell(recipe[key])}" for key in keys])
        models.setdefault(settings, []).append(group.model)
    parts = [
        f"{some_of(names)} {'has' if len(names) == 1 else 'have'} {settings}"
        for settings, names in models.items()
    ]
    if len(parts) > MAX_RECIPES:
        parts[MAX_RECIPES:] = ["study.json has the others"]
    return "; ".join(parts)


def _differing_keys(recipes: Sequence[dict[str, Any]]) -> list[str]:
    shared = [key for key in recipes[0] if all(key in recipe for recipe in recipes)]
    keys = [key for key in shared if any(recipe[key] != recipes[0][key] for recipe in recipes)]
    details = tuple(start for start, key in _DETAILS.items() if key in keys)
    return [key for key in keys if not key.startswith(details)]


def _varied_keys(group: StoredGroup) -> set[str]:
    tuned = (key.rpartition(".")[2] for trial in group.entry.trials for key in trial.values)
    return {*group.entry.grid, *tuned}


def _warnings(groups: Sequence[GroupSummary]) -> Iterator[str]:
    """Give one warning for each kind and split, however many tasks and models it holds for."""
    tasks = by_task(groups)

    def on(having: Sequence[GroupSummary]) -> str:
        return _some_tasks(list(by_task(having)), len(tasks))

    def at_most(shares: Sequence[float]) -> str:
        return f"{'up to ' if min(shares) < max(shares) else ''}{percent(max(shares))}%"

    if uneven := [group for own in tasks.values() if _is_uneven(own) for group in own]:
        yield f"Training budgets differ on {on(uneven)}: {_budgets(uneven)}."
    if unlike := [group for own in tasks.values() if _differ_in_size(own) for group in own]:
        yield f"Parameters differ more than twofold on {on(unlike)}: {_sizes(unlike)}."
    for split in splits_of(groups):
        if having := [group for group in groups if group.overlap.get(split)]:
            share = at_most([group.overlap[split] for group in having])
            yield f"On {on(having)}, {share} of the {split} inputs were in the training set."
        if having := [group for group in groups if group.unseen_tokens.get(split)]:
            share = at_most([group.unseen_tokens[split] for group in having])
            yield f"On {on(having)}, {share} of {split} answers hold a token never trained on."
    if not has_overview(len(tasks)):
        yield from dict.fromkeys(text for group in groups for text in _repeated_families(group))
    elif lacking := tasks_lacking_scores(groups):
        yield (
            f"The means across tasks leave out {_some_tasks(lacking, len(tasks))} for every model, "
            "since some model lacks scores there."
        )
    if having := [g for g in groups if g.splits and not all(run.splits for run in g.runs)]:
        whose = some_of(list(dict.fromkeys(group.model for group in having)))
        yield f"On {on(having)}, the means of {whose} lack seeds that have no scores."


def _repeated_families(group: GroupSummary) -> Iterator[str]:
    if repeated := [name for name, own in group.families.items() if own.repeats_training]:
        yield (
            f"{group.task}: after normalizing, nearly every test window of {series(repeated)} "
            "was trained on, so those scores say nothing about generalization."
        )


def _differ_in_size(groups: Sequence[GroupSummary]) -> bool:
    sizes = [group.parameters for group in groups if group.parameters]
    return bool(sizes) and max(sizes) > MAX_SIZE_RATIO * min(sizes)


def _sizes(groups: Sequence[GroupSummary]) -> str:
    sizes = sorted((group.parameters, group.model) for group in groups if group.parameters)
    return " and ".join(f"{model} has {size:,}" for size, model in (sizes[0], sizes[-1]))


def _is_uneven(groups: Sequence[GroupSummary]) -> bool:
    """Tell whether budgets differ, other than by doubling under one ceiling."""
    trained = [group for group in groups if group.examples_seen]
    if len(ceilings := {group.max_steps for group in trained}) == 1 and None not in ceilings:
        return False
    return len({group.examples_seen for group in trained}) > 1


def _budgets(groups: Sequence[GroupSummary]) -> str:
    seen = dict.fromkeys((g.model, g.examples_seen) for g in groups if g.examples_seen)
    if len(seen) > MAX_MODELS:
        counts = [count for _, count in seen]
        return f"models saw {min(counts):,} to {max(counts):,} examples"
    return "; ".join(f"{model} saw {count:,} examples" for model, count in seen)
