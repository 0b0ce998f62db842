"""Lays out the manual's page of the atlas's cells. tools/results_page.py writes it."""

from collections import Counter

from markdown_text import table

from outrange.core.errors import shorten
from outrange.core.formatting import count, percent, plural, series
from outrange.studies.atlas.stored import COLUMNS, Atlas

NOTICE = "<!-- `make docs` writes this page from studies/atlas/columns/. -->"
INTRODUCTION = """\
This page has the figures behind each cell of [the atlas](atlas.md), with the best models of a task
first. The [verdicts](verdicts.md#verdicts) are those of seeds 0, 1 and 2. The
[examples needed](../how-to/budget.md#read-the-result) are the least budget at which two seeds fit.
Scores are means over the seeds, in percent, and `outside` is also a mean over the outside splits.
A counterexample is the shortest input that any seed was found to get wrong, by its tests or by
[the challenge](challenge.md). A long counterexample is cut here, and is
whole in the `peers` of a [profile's card](../how-to/profile.md#use-the-card-in-a-program)."""
HEADER = [
    "Model",
    "Verdicts",
    "Holds to",
    "Examples needed",
    "Inside",
    "Outside",
    "Counterexample",
]
MAX_INPUT, MAX_ANSWER = 80, 40


def atlas_text(atlas):
    """Give the page's text."""
    counts = Counter(result.verdict for result in atlas.results)
    each = series([f"`{verdict}` in {n}" for verdict, n in counts.most_common()])
    origin = atlas.origin
    parts = [NOTICE, "# The atlas, cell by cell", INTRODUCTION]
    parts.append(f"There are {plural(counts.total(), 'cell')}. The verdict is {each}.")
    parts.append(
        f"> `{origin.command}` ran on {origin.hardware}, with Python {origin.versions['python']} "
        f"and torch {origin.versions['torch']}. These figures are from release "
        f"{origin.versions['outrange']}. They were measured at commit {origin.commit}."
    )
    if len(machines := by_machine(atlas)) > 1:
        parts.append(table(["Machine", "Models"], [[*row] for row in machines.items()]))
    for task in dict.fromkeys(result.task for result in atlas.results):
        results = atlas.best_first(task)
        inside, outside = map(percent, results[0].baselines)
        baselines = f"The best trivial baseline scores {inside} inside and {outside} outside."
        parts += [f"## {task}", baselines, table(HEADER, list(map(row_of, results)))]
    return "\n\n".join(parts) + "\n"


def by_machine(atlas):
    models = {}
    for name in atlas.models:
        hardware = Atlas.read(COLUMNS / f"{name}.json").origin.hardware
        models.setdefault(hardware[0].upper() + hardware[1:], []).append(f"`{name}`")
    return {machine: ", ".join(names) for machine, names in models.items()}


def row_of(result):
    verdicts = [seed.verdict for seed in result.seeds]
    return [
        f"`{result.model}`",
        verdicts[0] if len(set(verdicts)) == 1 else "; ".join(verdicts),
        *map(count, (result.holds_to, result.examples_needed)),
        *map(percent, (result.inside, result.outside)),
        describe(result.counterexample) if result.counterexample else "",
    ]


def describe(wrong):
    answer, target = (shorten(text, MAX_ANSWER) or " " for text in (wrong.answer, wrong.target))
    return f"`{shorten(wrong.input, MAX_INPUT)}` gives `{answer}` for `{target}`"
