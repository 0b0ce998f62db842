"""A card's findings in a few plain sentences."""

from collections import Counter
from collections.abc import Iterator, Sequence

from outrange.core.formatting import plural, series, some_of
from outrange.studies.atlas.card import TaskCard
from outrange.studies.atlas.standing import Standing, level

REFERENCE = "attention"
# With fewer tasks, many layers have the same verdicts.
MIN_TASKS_FOR_LIKENESS = 6
ABILITIES = {
    "parity-check": "tracks parity",
    "word-problem": "composes permutations",
    "mqar": "recalls values by their keys",
    "induction": "recalls what followed a trigger",
    "copy": "copies",
    "majority": "counts to find a majority",
    "dyck": "closes nested brackets",
    "modular-arithmetic": "evaluates arithmetic modulo 5",
    "binary-addition": "adds binary numbers",
    "periodic": "continues new periods",
    "coper": "adds strings of new periods",
    "rasp": "runs a RASP-L program",
}
_SHORT_OF_THE_RULE = {
    "partial": "Outside the training range, it loses some of its skill on {}.",
    "memorized": "It fits, but fails on a test outside the training range, on {}.",
    "did-not-fit": "At this budget it does not fit {}.",
    "unstable": "Its seeds disagree on {}.",
    "diverged": "Its training diverged on {}.",
}


def sentences(tasks: Sequence[TaskCard]) -> list[str]:
    found = [_ability(task) for task in tasks if task.verdict == "generalizes"]
    for verdict, sentence in _SHORT_OF_THE_RULE.items():
        if names := [_with_reach(task) for task in tasks if task.verdict == verdict]:
            found.append(sentence.format(series(names)))
    if names := [t.task for t in tasks if t.verdict not in ("generalizes", *_SHORT_OF_THE_RULE)]:
        found.append(f"It has no verdict on {series(names)}.")
    return [*found, *_against_reference(tasks), *_likeness(tasks)]


def _with_reach(task: TaskCard) -> str:
    return task.task if task.holds_to is None else f"{task.task} (holds to {task.holds_to:,})"


def _ability(task: TaskCard) -> str:
    reach = "" if task.holds_to is None else f" to length {task.holds_to:,}"
    if alike := [peer.model for peer in task.others if peer.verdict == "generalizes"]:
        company = f"like {some_of(alike)}"
    elif once := [peer.model for peer in task.others if "generalizes" in peer.seed_verdicts]:
        company = f"like one seed of {some_of(once)}"
    else:
        company = "which no other model in the atlas does"
    return f"It {ABILITIES[task.task]}{reach}, {company}."


def _against_reference(tasks: Sequence[TaskCard]) -> Iterator[str]:
    def where_reference_is(standing: Standing) -> list[str]:
        return [
            task.task
            for task in tasks
            if any((peer.model, peer.standing) == (REFERENCE, standing) for peer in task.peers)
        ]

    better, worse = where_reference_is("behind"), where_reference_is("ahead")
    if better and worse:
        yield f"It does better than {REFERENCE} on {series(better)}, and worse on {series(worse)}."
    elif better:
        yield f"It does better than {REFERENCE} on {series(better)}."
    elif worse:
        yield f"It does worse than {REFERENCE} on {series(worse)}."


def _likeness(tasks: Sequence[TaskCard]) -> Iterator[str]:
    same = Counter(p.model for task in tasks for p in task.others if p.verdict == task.verdict)
    fits_any = any(level(task) for task in tasks)  # all that fit nothing are alike
    if same and fits_any and len(tasks) >= MIN_TASKS_FOR_LIKENESS:
        most = max(same.values())
        nearest = [model for model, agreeing in same.items() if agreeing == most]
        yield (
            f"It is most like {some_of(nearest)}, with the same verdict on {most} of "
            f"{plural(len(tasks), 'task')}."
        )
