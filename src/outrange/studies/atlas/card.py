"""A card sets a layer's results beside those of the known layers, in a table and in words."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, Self

from outrange.core.escaping import printable, without_controls
from outrange.core.formatting import count, percent, plural, series, some_of
from outrange.report.page.render import template
from outrange.store.records import Part
from outrange.studies.atlas.stored import Atlas, Origin, Result, Standing, level, standing
from outrange.verdicts.findings import Verdict

HEADER = "task", "verdict", "holds to", "id", "outside", "place", "best known (stored)"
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
    inside: float | None
    outside: float | None
    standing: Standing | None
    """Where this peer stands against the layer. None if one lacks a verdict, or it is the layer."""


class TaskCard(Result):
    peers: list[Peer]
    """The known layers' results on this task, with the best first."""
    place: int | None
    """One more than the number of peers that are ahead."""
    notes: list[str]

    @classmethod
    def beside(cls, result: Result, atlas: Atlas, notes: list[str]) -> Self:
        known = sorted(atlas.on(result.task), key=lambda r: (-(level(r) or 0), -(r.outside or 0)))
        peers = [
            Peer(
                **peer.model_dump(include=set(Peer.model_fields)),
                seed_verdicts=[seed.verdict for seed in peer.seeds],
                standing=None if peer.model == result.model else standing(peer, result),
            )
            for peer in known
        ]
        ahead = sum(peer.standing == "ahead" for peer in peers)
        place = None if level(result) is None else ahead + 1
        return cls(**dict(result), peers=peers, place=place, notes=notes)

    @property
    def others(self) -> list[Peer]:
        return [peer for peer in self.peers if peer.model != self.model]

    @property
    def place_in_words(self) -> str:
        if self.place is None:
            return "–"
        is_shared = any(peer.standing == "level" for peer in self.peers)
        return f"{'=' if is_shared else ''}{self.place} of {len(self.others) + 1}"

    @property
    def best_known(self) -> str:
        best = self.others[0].verdict
        return f"{best}: {some_of([p.model for p in self.others if p.verdict == best], most=2)}"


class Card(Part):
    """A card holds what `profile` finds. Printed, it is the card that the command shows."""

    layer: str
    """The name of the layer that was profiled."""
    seeds: list[int]
    """The seeds that it was trained on."""
    quick: bool
    """Whether it was a quick profile, with one seed."""
    tasks: list[TaskCard]
    """For each task, the layer's verdict, scores and place, and the known layers' figures."""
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

    def rows(self) -> Iterator[list[str]]:
        """Give the text of the card's table, with a row for each task."""
        for task in self.tasks:
            agreeing = f" {task.verdict_count}/{len(self.seeds)}" if len(self.seeds) > 1 else ""
            yield [
                *(task.task, task.verdict + agreeing, count(task.holds_to)),
                *map(_beside_baseline, (task.inside, task.outside), task.baselines),
                *(task.place_in_words, task.best_known),
            ]

    @property
    def heading(self) -> str:
        """The line above the table."""
        return printable(f"{self.layer}: scores in %, with the best trivial baseline in brackets")

    @property
    def closing(self) -> str:
        """The text below the table: the notes, the page's path and the sentences."""
        lines = [*(f"Note: {note}" for note in self.notes), f"Card: {self.page}", ""]
        return "\n".join(map(printable, [*lines, *self.sentences]))

    def __repr__(self) -> str:
        rows = [list(HEADER), *self.rows()]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
        return "\n".join([self.heading, *table, "", self.closing])

    __str__ = __repr__

    def _repr_html_(self) -> str:
        return without_controls(template("card_notebook.html").render(card=self, header=HEADER))


def _beside_baseline(score: float | None, baseline: float | None) -> str:
    return percent(None) if score is None else f"{percent(score)} [{percent(baseline)}]"


def card_page(card: Card, atlas: Atlas) -> str:
    known = list(dict.fromkeys(result.model for result in atlas.results))
    return without_controls(template("card.html").render(card=card, header=HEADER, known=known))


def sentences(tasks: Sequence[TaskCard]) -> list[str]:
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
    if alike := [peer.model for peer in task.others if peer.verdict == Verdict.GENERALIZES]:
        company = f"like {some_of(alike)}"
    elif once := [peer.model for peer in task.others if Verdict.GENERALIZES in peer.seed_verdicts]:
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
