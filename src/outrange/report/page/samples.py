"""Sample answers, with the wrong tokens marked."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby, zip_longest
from typing import Any

from outrange.core.errors import shorten
from outrange.core.examples import split_tokens
from outrange.store.study_record import TaskEntry
from outrange.verdicts.evidence.challenge import StoredChallenge
from outrange.verdicts.results import StoredGroup

PER_SPLIT = 2
MAX_TOKENS, MAX_SCRATCHPAD = 72, 400
# Where the first wrong token is known, a shorter stretch around it is shown.
WINDOW, LEAD = 32, 12


@dataclass(frozen=True)
class SampleAnswer:
    split: str
    input: str
    target: str
    answers: dict[str, list[tuple[str, bool]]]
    """By how it was made: stretches of text, and whether each is right."""
    skipped: int
    """How many tokens are left out at the start. All of them are right."""
    cut: int
    """How many tokens of the target are left out at the end."""
    cause: str | None
    first_wrong: int | None
    scratchpads: dict[str, str]
    """The true one and the model's own, by label, if the task has them."""


def samples_of(group: StoredGroup) -> list[SampleAnswer]:
    """Take the first seed's counterexample, and each split's first wrong and first right answer."""
    if (run := group.first_tested) is None:
        return []
    task, wrong, right = group.task, list[SampleAnswer](), list[SampleAnswer]()
    challenge = StoredChallenge(run.folder, run.entry.tests).read()
    if challenge and (found := challenge.counterexample):
        smallest: dict[Hashable, Any] = {"input": found.input, "target": found.target}
        smallest |= (
            {"pred": None, "generated": found.answer}
            if task.is_fed_back
            else {"pred": found.answer}
        )
        wrong.append(sample_of("smallest wrong", smallest, task))
    for split in run.tests:
        table = run.examples(split)
        is_wrong = table[task.headline] < 1 if task.headline in table else table.index < 0
        missed = table[is_wrong].head(PER_SPLIT if is_wrong.all() else 1)
        met = table[~is_wrong].head(PER_SPLIT - len(missed))
        for samples, rows in (wrong, missed), (right, met):
            samples += [sample_of(split, row, task) for row in rows.to_dict("records")]
    return wrong + right


def sample_of(split: str, row: Mapping[Hashable, Any], task: TaskEntry) -> SampleAnswer:
    separator = task.separator
    scratchpads = {
        label: shorten(row[column], MAX_SCRATCHPAD)
        for label, column in [("true steps", "scratchpad"), ("own steps", "own_scratchpad")]
        if isinstance(row.get(column), str)
    }
    is_forced = task.is_fed_back and not scratchpads
    columns = {"forced": "pred", "generated": "generated"} if is_forced else {"answer": "pred"}
    cause = row["cause"] if isinstance(row.get("cause"), str) else None
    first_wrong = int(row["first_wrong"]) if cause else None
    start = first_wrong - LEAD if first_wrong and first_wrong >= 2 * LEAD else 0
    stop = start + (WINDOW if "cause" in row else MAX_TOKENS)
    whole = split_tokens(row["target"], separator)
    target = whole[start:stop]
    answers = {
        kind: split_tokens(row[column], separator)[start:stop]
        for kind, column in columns.items()
        if isinstance(row[column], str)
    }
    # Tokens of any width stand in columns, so each answer lies under its target.
    widths = [max(map(len, same)) for same in zip_longest(target, *answers.values(), fillvalue="")]
    return SampleAnswer(
        split=split,
        input=row["input"],
        target=separator.join(token.rjust(n) for token, n in zip(target, widths, strict=False)),
        answers={kind: mark_wrong(own, target, separator, widths) for kind, own in answers.items()},
        skipped=start,
        cut=max(0, len(whole) - stop),
        cause=cause,
        first_wrong=first_wrong,
        scratchpads=scratchpads,
    )


def mark_wrong(
    answer: Sequence[str], target: Sequence[str], separator: str, widths: Sequence[int]
) -> list[tuple[str, bool]]:
    """Cut an answer into right and wrong stretches. A missing token is shown as ∅."""
    columns = [
        ((given or "∅").rjust(width) + separator, given == right)
        for (given, right), width in zip(zip_longest(answer, target), widths, strict=False)
    ]
    return [
        ("".join(text for text, _ in stretch), right)
        for right, stretch in groupby(columns, lambda column: column[1])
    ]
