"""Scores and a verdict for predictions that were made elsewhere."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any

from outrange.core.errors import InputError, located, shorten
from outrange.core.examples import Example, Prediction, split_tokens
from outrange.core.formatting import count, plural
from outrange.readers.answers import (
    Answer,
    Spelling,
    count_answers,
    is_number,
    question_in_chat,
    read_answers,
)
from outrange.readers.predictions import (
    LOST_IN_NUMBERS,
    SAVE_AS_TEXT,
    PredictionRow,
    check_not_saved_as_numbers,
    is_same_number,
    name_of,
    read_predictions,
)
from outrange.tasks import make_task
from outrange.tasks.base import Task
from outrange.verdicts.findings import Verdict
from outrange.verdicts.judging import judge
from outrange.verdicts.splits import Scores, best_baseline, cause_shares, diagnose, score_all
from outrange.verdicts.tested import Criteria, evidence_from_rows
from outrange.verdicts.thresholds import Thresholds
from outrange.verdicts.wording import sentence


@dataclass(frozen=True)
class ScoredFile:
    """The verdict on a file of predictions, and the scores behind it."""

    headline: str
    """The metric that the verdict goes by."""
    verdict: Verdict
    """Whether the model learned the rule, in one word."""
    far_verdict: Verdict | None
    """That of the splits which the task judges apart, if the file has any."""
    holds_to: int | None
    """For a task with lengths, the greatest tested one up to which the threshold is kept."""
    fails_at: int | None
    """The next tested length, if it is not kept there."""
    notes: list[str]
    """What qualifies the verdict."""
    warnings: list[str]
    """What was done to read the file's answers, and what is odd about them."""
    splits: dict[str, Scores]
    """For each split, `n` and the mean of each metric."""
    baselines: dict[str, Scores]
    """For each split, the best baseline's score on each metric."""
    skill: dict[str, float | None]
    """For each split, 0 at the best baseline and 1 when perfect."""
    causes: dict[str, Scores]
    """For each split, the share of answers that are wrong by each cause that the task knows."""
    family_skill: dict[str, dict[str, float | None]]
    """For each split, the skill on each of the task's families; None where a baseline is exact."""


@dataclass(frozen=True, slots=True)
class _AnsweredRow:
    written: PredictionRow
    split: str
    example: Example
    pred: Answer
    generated: Answer | None

    @property
    def prediction(self) -> Prediction:
        return Prediction(self.pred.text, self.generated.text if self.generated else None)

    @property
    def is_foreign(self) -> bool:
        return self.pred.is_foreign or bool(self.generated and self.generated.is_foreign)

    @property
    def at_best(self) -> Prediction:
        """The prediction if each answer that could not be read were right."""
        texts = (
            answer and (self.example.target if answer.is_foreign else answer.text)
            for answer in (self.pred, self.generated)
        )
        return Prediction(next(texts) or "", next(texts))


def score(
    task: str | type,
    file: str | PathLike[str] | Iterable[Any],
    options: Mapping[str, Any] | None = None,
    thresholds: Thresholds | None = None,
    *,
    force: bool = False,
) -> ScoredFile:
    """Score a table of `input`, `target` and `pred`. Each row's split follows from its input.

    A file is refused if its answers look damaged, or if the verdict depends on answers that
    cannot be read.

    Args:
        task: The task's name, or its class.
        file: A table with a row for each prediction: the path of a file such as JSON Lines or
            CSV, a list of dicts, or a pandas DataFrame.
        options: The task's options, as they were when the inputs were made.
        thresholds: The verdict's thresholds, if not the usual ones.
        force: Whether to count such answers as wrong, and not refuse the file.
    """
    rule, thresholds = make_task(task, options), thresholds or Thresholds()
    written, on_columns = read_predictions(file)
    with located(name_of(file)):
        rows, on_answers = _answer_rows(rule, written, force)
        warnings = on_columns + on_answers
        scored = _score(rule, rows, [row.prediction for row in rows], thresholds, warnings)
        if not force and (foreign := _describe_foreign(rows)):
            best = _score(rule, rows, [row.at_best for row in rows], thresholds, warnings)
            if (best.verdict, best.far_verdict) != (scored.verdict, scored.far_verdict):
                raise InputError(
                    f"{foreign} The verdict depends on them. Keep only the answer in each row, "
                    "spelled as the target is, or add --force to count them as wrong."
                )
    return scored


def _score(
    task: Task[Any],
    rows: Sequence[_AnsweredRow],
    answers: Sequence[Prediction],
    thresholds: Thresholds,
    warnings: list[str],
) -> ScoredFile:
    splits, baselines, evidence, causes, family_skill = {}, {}, {}, {}, {}
    for name in task.splits:
        pairs = [(r.example, a) for r, a in zip(rows, answers, strict=True) if r.split == name]
        if not pairs:
            continue
        examples, predictions = zip(*pairs, strict=True)
        scored = score_all(task, examples, predictions)
        splits[name] = {"n": len(examples), **scored.means}
        baselines[name] = {
            metric: best_baseline(scored.baselines, metric, task.lower_is_better)[1]
            for metric in scored.means
        }
        evidence[name] = evidence_from_rows(task, name, examples, predictions, scored)
        causes[name] = cause_shares(task, [diagnose(task, *pair, None) for pair in pairs])
        family_skill[name] = {family: own.skill for family, own in scored.families.items()}
    found = judge(evidence, Criteria.of(task), thresholds)
    return ScoredFile(
        headline=task.headline,
        verdict=found.verdict,
        far_verdict=found.far_verdict,
        holds_to=found.reach.holds_to,
        fails_at=found.reach.fails_at,
        notes=list(map(sentence, found.findings)),
        warnings=warnings,
        splits=splits,
        baselines=baselines,
        skill=found.skill,
        causes=causes,
        family_skill=family_skill,
    )


def _answer_rows(
    task: Task[Any], rows: Sequence[PredictionRow], force: bool
) -> tuple[list[_AnsweredRow], list[str]]:
    """Match a file's rows with the task's examples, and say how the answers were read."""
    examples, in_chats = [], 0
    for row in rows:
        with located(row.place):
            try:
                examples.append(_example_of(task, row.input))
            except InputError:
                if (question := question_in_chat(row.input)) is None:
                    raise
                examples.append(_example_of(task, question))
                in_chats += 1
    spelling = _spelling_of(task, examples)
    forms = [spelling.end in row.target for row in rows]
    targets = read_answers([row.target for row in rows], examples, spelling, forms)
    preds = read_answers([row.pred for row in rows], examples, spelling, forms)
    generated = read_answers([row.generated or "" for row in rows], examples, spelling, forms)
    if task.vocabulary.scratchpad_mark:
        # Beside a generated answer, `pred` is teacher-forced: the true steps gave it away.
        preds = [
            p if r.generated is None else g for r, p, g in zip(rows, preds, generated, strict=True)
        ]
        targets, preds, generated = (
            [_final(answer, task, spelling) for answer in some]
            for some in (targets, preds, generated)
        )
    answered = []
    for row, example, target, pred, own in zip(
        rows, examples, targets, preds, generated, strict=True
    ):
        with located(row.place):
            _check_target(task, row.target, target.text, example, spelling)
            split = _split_of(task, example)
        first, second = (_counted(it, example, spelling, row.is_from_harness) for it in (pred, own))
        answered.append(
            _AnsweredRow(row, split, example, first, None if row.generated is None else second)
        )
    if not force:
        _check_single_answers(answered, spelling)
        from_cells = [row for row in answered if not row.written.is_from_harness]
        check_not_saved_as_numbers(
            [(r.written.place, r.written.pred, _packed(r.example, spelling)) for r in from_cells]
        )
    notes = [*_cleaning_notes(answered), *_length_notes(answered, spelling)]
    if in_chats:
        notes.insert(0, f"The input was taken from a chat's prompt in {plural(in_chats, 'row')}.")
    return answered, notes


def _example_of(task: Task[Any], given: str) -> Example:
    if not (example := task.solve(given)).target:
        raise InputError(
            "the input is in none of the task's files. "
            "Name the files that the predictions were made for."
        )
    return example


def _spelling_of(task: Task[Any], examples: Sequence[Example]) -> Spelling:
    known, is_spelled = task.vocabulary, task.is_spelled
    has_commas = any("," in example.target for example in examples)
    separator = known.separator if is_spelled else "," if has_commas else " "
    used = {token for e in examples for token in split_tokens(e.target, separator)}
    end = "" if known.end is None else known.symbols[known.end]
    symbols = frozenset(known.symbols)
    return Spelling(symbols | used, separator, end, not is_spelled or not used <= symbols)


def _final(answer: Answer, task: Task[Any], spelling: Spelling) -> Answer:
    """Give an answer without its scratchpad, if it has one."""
    if (parts := task.vocabulary.split_scratchpad(answer.text)) is None:
        return answer
    return Answer(parts[1], answer.changes, not spelling.spells(parts[1]))


def _packed(example: Example, spelling: Spelling) -> str:
    """Write the target as one word."""
    return "".join(spelling.tokens(example.target)).removesuffix(spelling.end)


def _check_single_answers(rows: Sequence[_AnsweredRow], spelling: Spelling) -> None:
    """Refuse rows of several answers, which would pass for one that fails to stop."""
    sizes = Counter(row.split for row in rows)
    for column in "pred", "generated":
        several = Counter[str]()
        first: dict[str, tuple[str, int]] = {}
        for row in rows:
            text = getattr(row.written, column) or ""
            if (answers := count_answers(text, row.example.target, spelling)) > 1:
                several[row.split] += 1
                first.setdefault(row.split, (row.written.place, answers))
        for split, (place, answers) in first.items():
            if 2 * several[split] > sizes[split]:
                raise InputError(
                    f"{place}: {column} seems to hold {answers} answers, and so several in most "
                    f"rows of {split}. Keep one answer in each row, such as the first or the "
                    "commonest. If each list is the tokens of one answer, add --force."
                )


def _check_target(
    task: Task[Any], written: str, read: str, example: Example, spelling: Spelling
) -> None:
    def plain(text: str) -> list[str]:
        return unicodedata.normalize("NFC", spelling.without_end(text)).split()

    # Read as a reply, a dataset's own target could lose words such as "Answer:".
    if example.target == read or plain(example.target) == plain(written):
        return
    mend = "Give the options that the file was made with, as in --set rule=NAME or symbols=N"
    if task.example_source.size("id") is not None:
        mend = "Name the files that the predictions were made for, and give an input one target"
    if is_same_number(written, _packed(example, spelling)):
        mend = f"It was saved as a number, which loses {LOST_IN_NUMBERS}. {SAVE_AS_TEXT}"
    raise InputError(
        f"the target {shorten(written, 24)!r} ({len(written)} characters) disagrees with the "
        f"task's rule, which gives {shorten(example.target, 24)!r} ({len(example.target)}). {mend}."
    )


def _split_of(task: Task[Any], example: Example) -> str:
    split = task.split_of(example)
    if split is None:
        raise InputError(
            f"the input lies in no split ({dict(example.coordinates)}). "
            "Widen the task's ranges with --set."
        )
    return split


def _counted(answer: Answer, example: Example, spelling: Spelling, is_reply: bool) -> Answer:
    """Cut an answer that has ended to its target's length, since a study reads no further.

    The harness does the same with every reply, since it cannot stop a model in time.
    """
    tokens, size = spelling.tokens(answer.text), len(spelling.tokens(example.target))
    if len(tokens) <= size or not (is_reply or spelling.end in list(tokens[:size])):
        return answer
    text = spelling.separator.join(tokens[:size])
    change = "Tokens past the answer's end were left out"
    return Answer(text, (*answer.changes, change), answer.is_foreign and not spelling.spells(text))


def _describe_foreign(rows: Sequence[_AnsweredRow]) -> str | None:
    foreign = [row for row in rows if row.is_foreign]
    if not foreign:
        return None
    first = foreign[0]
    text = first.written.pred if first.pred.is_foreign else first.written.generated or ""
    hint = " (a spreadsheet's number?)" if is_number(text) and "." in text else ""
    return (
        f"{count(len(foreign))} of {plural(len(rows), 'row')} have an answer that is not in the "
        f"task's form, such as {shorten(text, 60)!r}{hint} at {first.written.place}, where the "
        f"target is {shorten(first.example.target, 24)!r}."
    )


def _cleaning_notes(rows: Sequence[_AnsweredRow]) -> Iterator[str]:
    times, first = Counter[str](), dict[str, str]()
    for row in rows:
        for change in dict.fromkeys(row.pred.changes + (row.generated or row.pred).changes):
            times[change] += 1
            first.setdefault(change, row.written.place)
    for change, number in times.items():
        yield f"{change} in {plural(number, 'row')}, first at {first[change]}."
    if empty := [row for row in rows if not row.pred.text]:
        place = empty[0].written.place
        yield f"An empty answer counts as wrong in {plural(len(empty), 'row')}, first at {place}."
    if foreign := _describe_foreign(rows):
        yield f"{foreign} Those count as wrong."


def _length_notes(rows: Sequence[_AnsweredRow], spelling: Spelling) -> Iterator[str]:
    """Warn of a shifted or cut column, which shows only by its answers' lengths."""
    sizes = Counter(row.split for row in rows)
    found: dict[tuple[str, str], list[_AnsweredRow]] = {}
    for row in rows:
        excess = len(spelling.tokens(row.pred.text)) - len(spelling.tokens(row.example.target))
        if excess and not row.pred.is_foreign:
            found.setdefault((row.split, "longer" if excess > 0 else "shorter"), []).append(row)
    for (split, how), some in found.items():
        if len(some) > max(sizes[split] / 5, 2):
            yield (
                f"On {split}, {count(len(some))} of {plural(sizes[split], 'answer')} are {how} "
                f"than their targets, first at {some[0].written.place}."
            )
