"""Decides which tasks and models a report features, so that its size and time stay bounded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from outrange.core.errors import InputError, shorten
from outrange.verdicts.results import StoredGroup
from outrange.verdicts.summary import MAX_GROUPS, MAX_MODELS, GroupSummary, by_task, has_overview

MAX_WITH_TABLES = 20
"""With more tasks than this, only the featured ones have a section."""
FEATURED_TASKS = 3
FEATURED_MODELS = 6
MAX_RUNS = 300
"""With more, in several tasks, the report is lean."""
LEAN_MODELS = 3
MAX_SEEDS = 10
"""With more, a group's seeds are folded away."""


@dataclass(frozen=True)
class Selection:
    """What gets figures of its own. Every table has every model."""

    tasks: set[str]
    models: dict[str, set[str]]
    """By task."""
    across_tasks: set[str]
    """The models in the overview's figures."""
    brief: bool
    """Whether the tasks get only the figures that add to the overview and the tables."""
    lean: bool
    """Whether they get one figure of all their models, and one of a few."""


def select(groups: Sequence[GroupSummary], asked: Sequence[str] = ()) -> Selection:
    """Pick what gets figures. `asked` names tasks, by number or label, and models, by label."""
    tasks, known = by_task(groups), {group.model for group in groups}
    named_models = {name for name in asked if name in known and name not in tasks}
    hint = f" A model's label, such as {groups[0].model!r}, works too."
    named = {task_named(n, list(tasks), "--detail", hint) for n in asked if n not in named_models}
    featured = set(tasks)
    if has_overview(len(tasks)):
        scored = {task: own for task, own in tasks.items() if any(g.splits for g in own)} or tasks
        verdicts = {task: own[0].verdict for task, own in scored.items()}
        featured = named or _spread(verdicts, FEATURED_TASKS)

    drawn = sum(len(tasks[task]) for task in featured)
    is_lean = not asked and len(tasks) > 1 and sum(len(g.runs) for g in groups) > MAX_RUNS

    def models_of(own: Sequence[GroupSummary], lean: bool) -> set[str]:
        models = {group.model for group in own}
        if not lean and (len(models) <= MAX_MODELS or drawn <= MAX_GROUPS):
            return models
        verdicts = {group.model: group.verdict for group in own if group.splits}
        chosen = _spread(
            verdicts or {own[0].model: own[0].verdict}, LEAN_MODELS if lean else FEATURED_MODELS
        )
        return named_models & models or chosen

    models = {task: models_of(own, is_lean) for task, own in tasks.items()}
    is_part = any(len(models[task]) < len(own) for task, own in tasks.items())
    return Selection(
        tasks=featured,
        models=models,
        across_tasks=models_of(groups, is_lean and len(known) > MAX_MODELS),
        brief=not asked and (has_overview(len(tasks)) or is_part),
        lean=is_lean,
    )


def _spread(verdicts: Mapping[str, str], count: int) -> set[str]:
    """Pick the first label of each verdict, and then some from all over the study."""
    labels = list(verdicts)
    firsts: dict[str, str] = {}
    for label, verdict in verdicts.items():
        firsts.setdefault(verdict, label)
    others = [labels[len(labels) * eighths // 8] for eighths in (4, 2, 6, 1, 7, 3, 5)]
    return set(list(dict.fromkeys([*firsts.values(), labels[-1], *others]))[:count])


def labels_for(asked: Sequence[str], groups: Sequence[StoredGroup]) -> list[str]:
    """Replace each other name of a task or model by the labels that it stands for."""
    labels = {label for group in groups for label in (group.task.label, group.model)}
    found = []
    for name in asked:
        own = [group.task.label for group in groups if name in group.task.names]
        own = own or [group.model for group in groups if name in group.entry.names]
        found += [name] if name in labels or not own else own
    return list(dict.fromkeys(found))


def task_named(name: str, labels: Sequence[str], option: str, hint: str = "") -> str:
    by_name = {str(n): label for n, label in enumerate(labels, 1)} | {it: it for it in labels}
    if name not in by_name:
        raise InputError(
            f"{option} {shorten(name)!r} names no task. Give a number from 1 to {len(labels)}, "
            f"or a whole label, such as {labels[0]!r}.{hint}"
        )
    return by_name[name]
