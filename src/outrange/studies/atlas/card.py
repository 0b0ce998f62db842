"""A layer's card: its result on each task, beside the stored ones of the known layers."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal, Self

from outrange.core.escaping import printable, without_controls
from outrange.core.formatting import count, percent, some_of
from outrange.report.page.render import template
from outrange.store.records import Part
from outrange.studies.atlas.standing import Standing, level, standing
from outrange.studies.atlas.stored import Atlas, Origin, Result

HEADER = "task", "verdict", "holds to", "id", "outside", "place", "best known (stored)"


class Peer(Part):
    model: str
    source: Literal["stored atlas"] = "stored atlas"
    verdict: str
    seed_verdicts: list[str]
    holds_to: int | None
    inside: float | None
    outside: float | None
    standing: Standing | None
    """Where this peer stands against the layer. None if one lacks a verdict, or it is the layer."""


class TaskCard(Result):
    peers: list[Peer]
    """The best first."""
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
    """What `profile` finds. Printed, it is the card that the command shows."""

    layer: str
    seeds: list[int]
    quick: bool
    tasks: list[TaskCard]
    sentences: list[str]
    notes: list[str]
    failures: list[str]
    """Each run that failed, with its cause."""
    atlas: Origin
    page: Path

    def rows(self) -> Iterator[list[str]]:
        for task in self.tasks:
            agreeing = f" {task.verdict_count}/{len(self.seeds)}" if len(self.seeds) > 1 else ""
            yield [
                *(task.task, task.verdict + agreeing, count(task.holds_to)),
                *map(_beside_baseline, (task.inside, task.outside), task.baselines),
                *(task.place_in_words, task.best_known),
            ]

    @property
    def heading(self) -> str:
        return printable(f"{self.layer}: scores in %, with the best trivial baseline in brackets")

    @property
    def closing(self) -> str:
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
