"""The one place where findings become English."""

import json
from functools import singledispatch
from typing import Self

from outrange.core.formatting import metric_name, percent, plural, seed_count, series
from outrange.verdicts import findings
from outrange.verdicts.findings import Finding, Trend


@singledispatch
def sentence(finding: Finding) -> str:
    """Say a finding in whole sentences. A new kind adds its own with `@sentence.register`."""
    raise NotImplementedError(f"{type(finding).__name__} has registered no sentence")


class Note(str):
    """A finding's sentence that still knows its finding, so that no code has to read the words.

    It is stored as plain text, and a note that is read from a file is a plain string.
    """

    finding: Finding

    @classmethod
    def of(cls, finding: Finding) -> Self:
        note = cls(sentence(finding))
        note.finding = finding
        return note


def is_about(note: str, *kinds: type[Finding]) -> bool:
    """Tell whether a note was made from a finding of one of these kinds."""
    return isinstance(note, Note) and isinstance(note.finding, kinds)


def reach_phrase(holds_to: int | None, fails_at: int | None, unit: str = "") -> str:
    """Say in a few words how far a verdict holds, or nothing if that is not known."""
    least = "at least " if fails_at is None else ""
    return "" if holds_to is None else f"holds to {least}{unit}{holds_to:,}"


# The evidence on one split


@sentence.register
def _(found: findings.RepeatedRows) -> str:
    return (
        f"On {found.split}, {plural(found.rows, 'row')} with a repeated input did not count "
        "toward the verdict."
    )


@sentence.register
def _(found: findings.NotFinite) -> str:
    return (
        f"The model's output is not finite on {percent(found.share)}% of the {found.split} "
        "examples, so they do not show what it learned. Look for an overflow."
    )


@sentence.register
def _(found: findings.FailingEnd) -> str:
    return (
        f"On {found.split} it scores {percent(found.score)}% from length {found.length} on. "
        f"Shorter examples lift the mean to {percent(found.mean)}%."
    )


@sentence.register
def _(found: findings.NeedsTrueTokens) -> str:
    return (
        f"On {found.split} it needs the true earlier tokens: its own answers have a generated "
        f"accuracy of {percent(found.generated_accuracy)}%, and an exact match of "
        f"{percent(found.wholly_right)}%."
    )


# What the verdict leaves out


def _leaves_out(found: findings.LeftOut, reason: str) -> str:
    return f"The verdict leaves out {series(found.splits)}: {reason}."


@sentence.register
def _(found: findings.TooFewExamples) -> str:
    reason = f"too few examples ({found.examples}, where a split needs {found.needed})"
    return _leaves_out(found, reason)


@sentence.register
def _(found: findings.TrainedOn) -> str:
    return _leaves_out(found, f"{percent(found.share)}% of the inputs were trained on")


@sentence.register
def _(found: findings.TrainedOnEarlier) -> str:
    return _leaves_out(found, "the starting weights were trained on that range")


@sentence.register
def _(found: findings.SolvedByBaseline) -> str:
    return _leaves_out(found, "a trivial baseline already solves it")


@sentence.register
def _(found: findings.NotTested) -> str:
    return _leaves_out(found, "not tested")


# How much the verdict says


@sentence.register
def _(found: findings.NoOutsideSplit) -> str:
    if not found.apart:
        return "The task has no split outside the training range."
    return (
        f"Outside the training range the task has only {series(found.apart)}, which is judged "
        "apart, and is tested only where eval.splits names it."
    )


@sentence.register
def _(found: findings.NoLongerSplit) -> str:
    return "No split in the verdict is longer than the training range."


@sentence.register
def _(found: findings.Drifts) -> str:
    return (
        f"It was trained up to length {found.trained:,}, and loses most of its skill only past "
        f"{found.holds_to:,}. That is partial, and not memorized."
    )


@sentence.register
def _(found: findings.NoLadder) -> str:
    return (
        "How far it holds is estimated from the test examples, and not from a ladder of lengths, "
        "so other examples may give another length."
    )


@sentence.register
def _(found: findings.FailsWhenShorter) -> str:
    return f"It falls short below the training range, on {series(found.splits)}."


@sentence.register
def _(found: findings.FewWhollyRight) -> str:
    shares = [f"{percent(share)}% on {split}" for split, share in found.shares.items()]
    return f"Few of its own answers are wholly right: exact match is {series(shares)}."


@sentence.register
def _(found: findings.CloseToThreshold) -> str:
    return (
        f"On {series(found.splits)} the score is within sampling noise of the threshold for "
        "generalizes. More examples would settle it."
    )


@sentence.register
def _(found: findings.ChangedThresholds) -> str:
    changes = [
        f"{name} = {value:g} (by default {default:g})"
        for name, (value, default) in found.changes.items()
    ]
    return f"The thresholds were changed: {series(changes)}."


@sentence.register
def _(found: findings.Remark) -> str:
    return found.text


# The challenge


@sentence.register
def _(found: findings.FailsOnFamily) -> str:
    where = f" of {found.split}" if found.split else ""
    return (
        f'On the family "{found.family}" it scores {percent(found.score)}% over '
        f"{plural(found.examples, 'input')}{where}, where generalizes needs "
        f"{percent(found.needed)}%."
    )


@sentence.register
def _(found: findings.NotChallenged) -> str:
    if not found.is_possible:
        return "It was not challenged, since its task has only stored rows to ask about."
    return (
        "It was not challenged, so the verdict rests on random inputs alone. "
        "Running its study again challenges it, from its stored weights."
    )


@sentence.register
def _(found: findings.SearchFailed) -> str:
    return f"The search for its smallest wrong input failed: {found.cause}"


# A group of seeds


@sentence.register
def _(found: findings.InSomeSeeds) -> str:
    said = sentence(found.finding)
    if found.having == 1:
        return f"Seed {found.seed}: {said}"
    return f"In {seed_count(found.having, found.seeds)}, such as seed {found.seed}: {said}"


def _setting(option: str, value: object) -> str:
    return f"{option} = {json.dumps(value)}"


@sentence.register
def _(found: findings.AsVariant) -> str:
    settings = [_setting(*pair) for pair in found.changes.items()]
    ways = [f"with {series(settings)}"] if settings else []
    ways += [f"on the inputs of {found.inputs}"] if found.inputs else []
    said = f"This variant was not trained. It tests the trained weights {' '.join(ways)}."
    if found.changes_task:
        return f"{said} Its id is drawn with those options too."
    caution = " To choose a variant by its outside score is tuning on the test split."
    return said + caution * bool(settings)


@sentence.register
def _(found: findings.Tuned) -> str:
    settings = [_setting(*pair) for pair in found.values.items()]
    return f"Tuned on val over {found.trials} trials: {series(settings)} won."


@sentence.register
def _(found: findings.WinnerAtEdge) -> str:
    return (
        f"{_setting(found.option, found.value)} is at the edge of its grid, so a "
        f"{'smaller' if found.is_smallest else 'larger'} value may do better."
    )


@sentence.register
def _(found: findings.RatesThatFit) -> str:
    by_budget: dict[int, list[str]] = {}
    for rate, examples in found.others.items():
        by_budget.setdefault(examples, []).append(f"{rate:g}")
    others = [f"{series(rates)} in {plural(n, 'example')}" for n, rates in by_budget.items()]
    rates = series([f"{rate:g}" for rate in found.rates])
    said = f"It fit val at the learning rate{'s' if len(found.rates) > 1 else ''} {rates}"
    return f"{said}, and not at {', nor at '.join(others)}." if others else f"{said}."


_TRENDS = {
    Trend.FALLING: "the validation loss was still falling",
    Trend.FLAT: "the validation loss was not falling, though it can still drop late",
    Trend.UNKNOWN: "the curves cannot show whether the loss was still falling",
    Trend.RISING: "the validation loss was rising, far above the training loss. A larger training "
    "set is likelier to help than more steps",
}


@sentence.register
def _(found: findings.DidNotFit) -> str:
    seeds = [str(seed) for seed in found.seeds]
    who = f"Seed{'s' if len(seeds) > 1 else ''} {series(seeds)}" if seeds else "It"
    said = f"{who} did not fit in {plural(found.examples, 'example')}, and {_TRENDS[found.trend]}."
    if found.more_steps is None:
        return said
    return f"{said} To go on, run it again with --set train.max_steps={found.more_steps}."


@sentence.register
def _(found: findings.SeedsDisagree) -> str:
    parts = [f"{verdict} in {count}" for verdict, count in found.counts.items()]
    return f"No verdict holds for most of its {sum(found.counts.values())} seeds: {series(parts)}."


@sentence.register
def _(found: findings.UnseenTokens) -> str:
    return (
        f"Many answers on {series(found.splits)} need a token that training never showed. "
        "They count as wrong, even if the model has learned the rule."
    )


@sentence.register
def _(found: findings.StartedFromWeights) -> str:
    return (
        f"It started from weights that were trained on {plural(found.examples, 'example')}, "
        "which count among the examples seen."
    )


@sentence.register
def _(found: findings.DamagedCurves) -> str:
    seeds = series(list(map(str, found.seeds)))
    return f"The curves of seed {seeds} are damaged, so they are set aside."


@sentence.register
def _(found: findings.BaselinePassesPaper) -> str:
    return (
        f"The paper calls {percent(found.solved_at)}% {metric_name(found.metric)} on {found.name} "
        f'solved, but the baseline "{found.baseline_name}" scores {percent(found.baseline)}%.'
    )


@sentence.register
def _(found: findings.FromEarlierReport) -> str:
    return "Some of its files in runs/ are missing, so these scores come from the earlier report."


@sentence.register
def _(found: findings.ByOlderRules) -> str:
    return (
        "An older outrange reached this verdict from means alone. Without the runs, it cannot be "
        "checked against today's rules."
    )
