"""Sample answers, with the wrong tokens marked."""

from dataclasses import dataclass
from itertools import groupby, zip_longest

from outrange.core.examples import split_tokens
from outrange.report.results import StoredGroup

PER_SPLIT = 2
MAX_TOKENS = 72


@dataclass(frozen=True)
class Sample:
    split: str
    input: str
    target: str
    answers: dict[str, list[tuple[str, bool]]]
    """By how it was made: stretches of text, and whether each is right."""
    cut: int
    """How many tokens of the target are not shown."""


def samples_of(group: StoredGroup) -> list[Sample]:
    """The first examples of the first seed that has any: never picked by their score."""
    run, separator = next((run for run in group.runs if run.tests), None), group.task.separator
    if run is None:
        return []
    samples = []
    for split in run.tests:
        for row in run.examples(split).head(PER_SPLIT).to_dict("records"):
            target = split_tokens(row["target"], separator)
            answers = {"forced": row["pred"], "generated": row["generated"]}
            marked = {
                kind: mark_wrong(answer, row["target"], separator)
                for kind, answer in answers.items()
                if isinstance(answer, str)
            }
            shown, cut = separator.join(target[:MAX_TOKENS]), max(0, len(target) - MAX_TOKENS)
            samples.append(Sample(split, row["input"], shown, marked, cut))
    return samples


def mark_wrong(answer: str, target: str, separator: str) -> list[tuple[str, bool]]:
    tokens = (split_tokens(text, separator)[:MAX_TOKENS] for text in (answer, target))
    return [
        ("".join((given or "∅") + separator for given, _ in stretch), right)
        for right, stretch in groupby(zip_longest(*tokens), lambda pair: pair[0] == pair[1])
    ]
