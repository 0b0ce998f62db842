"""A card sets layers' results beside each other and the known ones, in tables and in words."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal, Self

from outrange.core.escaping import printable, without_controls
from outrange.core.formatting import count, percent, plural, points, series, some_of
from outrange.report.page.render import template
from outrange.store.records import Part
from outrange.studies.atlas.stored import (
    OWN_RECIPE,
    Atlas,
    Origin,
    Result,
    Standing,
    level,
    standing,
)
from outrange.verdicts.evidence.challenge import Counterexample
from outrange.verdicts.findings import Verdict
from outrange.verdicts.summary import Difference

REFERENCE = "attention"
# With fewer learned tasks, many layers have the same verdicts.
MIN_TASKS_FOR_LIKENESS = 4
ABILITIES = {
    "parity-check": "tracks parity",
    "word-problem": "composes permutations",
    "flip-flop": "remembers the last bit that was written",
    "mqar": "recalls values by their keys",
    "induction": "recalls what followed a trigger",
    "n-back": "recalls a key's earlier values",
    "copy": "copies",
    "majority": "counts to find a majority",
    "dyck": "closes nested brackets",
    "binary-addition": "adds binary numbers",
    "periodic": "continues new periods",
    "coper": "adds strings of new periods",
}
_SHORT_OF_THE_RULE = {
    Verdict.BRITTLE: "It passes its tests, but the challenge finds it brittle, on {}.",
    Verdict.PARTIAL: "Outside the training range, it loses some of its skill on {}.",
    Verdict.MEMORIZED: "It fits, but fails on a test outside the training range, on {}.",
    Verdict.DID_NOT_FIT: "At this budget it does not fit {}.",
    Verdict.UNSTABLE: "Its seeds disagree on {}.",
    Verdict.DIVERGED: "Its training diverged on {}.",
}


class Peer(Part):
    model: str
    source: Literal["stored atlas"] = "stored atlas"
    verdict: Verdict
    seed_verdicts: list[Verdict]
    holds_to: int | None
    examples_needed: int | None
    inside: float | None
    outside: float | None
    counterexample: Counterexample | None
    standing: Standing | None
    """Where this peer stands against the layer. None if the two cannot be compared."""


class TaskCard(Result):
    """One layer's result on one task, beside those of the known layers."""

    peers: list[Peer]
    """The known layers' results on this task, with the best first."""
    place: int | None
    """One more than the number of peers that are ahead. None if it did not fit, or has no peer."""
    notes: list[str]

    @classmethod
    def beside(
        cls,
        result: Result,
        atlas: Atlas,
        notes: list[str],
        comparable: Collection[str] | None = None,
    ) -> Self:
        """Place a result among the known layers, or among the `comparable` ones alone."""
        known = atlas.best_first(result.task)
        rivals = {*([peer.model for peer in known] if comparable is None else comparable)}
        rivals -= {result.model, OWN_RECIPE}
        peers = [
            Peer(
                **peer.model_dump(include=set(Peer.model_fields)),
                seed_verdicts=[seed.verdict for seed in peer.seeds],
                standing=standing(peer, result) if peer.model in rivals else None,
            )
            for peer in known
        ]
        ahead = sum(peer.standing == "ahead" for peer in peers)
        place = ahead + 1 if level(result) and rivals else None
        return cls(**dict(result), peers=peers, place=place, notes=notes)

    @property
    def others(self) -> list[Peer]:
        return [peer for peer in self.peers if peer.model != self.model]

    @property
    def rivals(self) -> list[Peer]:
        """The peers that it can be compared with."""
        return [peer for peer in self.peers if peer.standing]

    @property
    def place_in_words(self) -> str:
        """A shared place is given in full, so that joint last does not read as a high place."""
        if self.place is None:
            return "–"
        last = self.place + sum(peer.standing == "level" for peer in self.peers)
        span = f"{self.place}–{last}" if last > self.place else self.place
        return f"{span} of {len(self.rivals) + 1}"

    @property
    def best_known(self) -> str:
        if not self.others:
            return "–"
        best = self.others[0].verdict
        return f"{best}: {some_of([p.model for p in self.others if p.verdict == best], most=2)}"


class Card(Part):
    """A card holds what `profile` finds. Printed, it is the card that the command shows."""

    layer: str
    """The name of the layer that was profiled, or the names of all in one phrase."""
    layers: list[str]
    """The name of each layer."""
    seeds: list[int]
    """The seeds that it was trained on."""
    quick: bool
    """Whether it was a quick profile, with one seed and a lower ceiling on its steps."""
    tasks: list[TaskCard]
    """For each task and layer, its verdict, scores and place, and the known layers' figures."""
    differences: list[Difference]
    """For each task and split, each further layer's score less the first's, paired by seed."""
    counterexamples: list[str]
    """A sentence on each input that a layer was found to get wrong."""
    sentences: list[str]
    """What those figures show, in a few sentences."""
    notes: list[str]
    """What qualifies the comparison."""
    failures: list[str]
    """Each run that failed, with its cause."""
    atlas: Origin
    """The command, commit, machine and versions that made the stored atlas."""
    page: Path
    """The path of the card as a web page."""

    def tables(self) -> Iterator[tuple[str, list[str], list[list[str]]]]:
        """Give the heading, the header and the rows of each of the card's tables."""
        yield self.heading, self.header, list(self.rows())
        gaps: dict[tuple[str, str, str], list[str]] = {}
        for gap in self.differences:
            ends = f" ({' to '.join(map(points, gap.interval))})" if gap.interval else ""
            cell = f"{gap.split}: {points(gap.mean)}{ends}"
            gaps.setdefault((gap.task, gap.model, gap.reference), []).append(cell)
        if width := max(map(len, gaps.values()), default=0):
            rows = [
                [task, printable(f"{model} − {reference}"), *cells, *[""] * (width - len(cells))]
                for (task, model, reference), cells in gaps.items()
            ]
            header = ["task", "difference", "inside", "outside", *[""] * width][: width + 2]
            yield "Differences in points, paired by seed, with 95% intervals", header, rows

    @property
    def header(self) -> list[str]:
        """The names of the columns of `rows`."""
        named = ["task", "layer"] if self.layers[1:] else ["task"]
        scores = "verdict", "holds to", "examples needed", "id", "outside"
        return [*named, *scores, "place", "best known (stored)"]

    def rows(self) -> Iterator[list[str]]:
        """Give the text of the card's first table, with a row for each task and layer."""
        for task in self.tasks:
            agreeing = f" {task.verdict_count}/{len(self.seeds)}" if len(self.seeds) > 1 else ""
            yield [
                *([task.task, printable(task.model)] if self.layers[1:] else [task.task]),
                *(task.verdict + agreeing, count(task.holds_to), count(task.examples_needed)),
                *map(_beside_baseline, (task.inside, task.outside), task.baselines),
                *(task.place_in_words, task.best_known),
            ]

    @property
    def heading(self) -> str:
        """The line above the first table."""
        return printable(f"{self.layer}: scores in %, with the best trivial baseline in brackets")

    @property
    def closing(self) -> str:
        """The text below the tables: counterexamples, notes, the page's path and sentences."""
        notes = (f"Note: {note}" for note in self.notes)
        lines = [*self.counterexamples, *notes, f"Card: {self.page}", ""]
        return "\n".join(map(printable, [*lines, *self.sentences]))

    def __repr__(self) -> str:
        lines = []
        for heading, header, rows in self.tables():
            widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
            table = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in [header, *rows])
            lines += [heading, *table, ""]
        return "\n".join([*lines, self.closing])

    __str__ = __repr__

    def _repr_html_(self) -> str:
        return without_controls(template("card_notebook.html").render(card=self))


def _beside_baseline(score: float | None, baseline: float | None) -> str:
    return percent(None) if score is None else f"{percent(score)} [{percent(baseline)}]"


def card_page(card: Card, atlas: Atlas) -> str:
    return without_controls(template("card.html").render(card=card, known=atlas.models))


def sentences(tasks: Sequence[TaskCard]) -> list[str]:
    """Say what each layer has learned, and how each further one differs from the first."""
    by_layer: dict[str, list[TaskCard]] = {}
    for task in tasks:
        by_layer.setdefault(task.model, []).append(task)
    first, *others = by_layer.values()
    if not others:
        return _of_layer(first)
    found = [f"{layer}: {' '.join(_of_layer(own))}" for layer, own in by_layer.items()]
    return found + [_against_first(own, first) for own in others]


def _against_first(own: Sequence[TaskCard], first: Sequence[TaskCard]) -> str:
    theirs = {task.task: task for task in first}
    standings = {t.task: standing(t, theirs[t.task]) for t in own if t.task in theirs}
    layer, reference = own[0].model, first[0].model
    unclear = f"No task clearly sets {layer} apart from {reference}."
    return _comparison(layer, reference, standings) or unclear


def _comparison(who: str, reference: str, standings: Mapping[str, Standing | None]) -> str:
    """Say on which tasks one is ahead of a reference and on which behind, if on any."""
    better, worse = ([t for t in standings if standings[t] == s] for s in ("ahead", "behind"))
    if better:
        rest = f", and worse on {series(worse)}" if worse else ""
        return f"{who} does better than {reference} on {series(better)}{rest}."
    return f"{who} does worse than {reference} on {series(worse)}." if worse else ""


def _of_layer(tasks: Sequence[TaskCard]) -> list[str]:
    found = [_ability(task) for task in tasks if task.verdict == Verdict.GENERALIZES]
    for verdict, sentence in _SHORT_OF_THE_RULE.items():
        if names := [_with_reach(task) for task in tasks if task.verdict == verdict]:
            found.append(sentence.format(series(names)))
    if names := [
        t.task for t in tasks if t.verdict not in (Verdict.GENERALIZES, *_SHORT_OF_THE_RULE)
    ]:
        found.append(f"It has no verdict on {series(names)}.")
    return [*found, *_against_reference(tasks), *_likeness(tasks)]


def _with_reach(task: TaskCard) -> str:
    return task.task if task.holds_to is None else f"{task.task} (holds to {task.holds_to:,})"


def _ability(task: TaskCard) -> str:
    reach = "" if task.holds_to is None else f" to length {task.holds_to:,}"
    ability = ABILITIES.get(task.task, f"solves {task.task}")
    if alike := [peer.model for peer in task.others if peer.verdict == Verdict.GENERALIZES]:
        company = f"like {some_of(alike)}"
    elif once := [peer.model for peer in task.others if Verdict.GENERALIZES in peer.seed_verdicts]:
        company = f"like one seed of {some_of(once)}"
    elif task.rivals and all(p.standing or p.model == OWN_RECIPE for p in task.others):
        company = "which no other model in the atlas does"
    else:  # the others might, if they were trained in the same way
        return f"It {ability}{reach}."
    return f"It {ability}{reach}, {company}."


def _against_reference(tasks: Sequence[TaskCard]) -> Iterator[str]:
    mirrored: dict[Standing | None, Standing] = {"ahead": "behind", "behind": "ahead"}
    standings = {
        t.task: mirrored.get(p.standing) for t in tasks for p in t.peers if p.model == REFERENCE
    }
    if sentence := _comparison("It", REFERENCE, standings):
        yield sentence


def _likeness(tasks: Sequence[TaskCard]) -> Iterator[str]:
    """Name the nearest known layers. A shared failure to fit shows no likeness."""
    learned = [task for task in tasks if task.verdict.is_of_outside and task.rivals]
    same = Counter(p.model for task in learned for p in task.rivals if p.verdict == task.verdict)
    most = max(same.values(), default=0)
    if len(learned) >= MIN_TASKS_FOR_LIKENESS and 2 * most > len(learned):
        nearest = [model for model, agreeing in same.items() if agreeing == most]
        yield (
            f"It is most like {some_of(nearest)}, with the same verdict on {most} of the "
            f"{plural(len(learned), 'task')} that it fits and has a place on."
        )
