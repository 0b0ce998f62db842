"""Gives each model, split and cause one color, marker and name in all figures of a report.

Models have cool colors, outside splits warm ones, and the parts of a stacked bar pale ones.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from outrange.core.formatting import metric_name

if TYPE_CHECKING:
    from matplotlib.lines import Line2D

SHEET = 9
"""The most models in one figure."""

# From the palettes of Okabe and Ito and of Paul Tol, which survive color blindness, and then more.
_MODELS = (
    *("#0072B2", "#CC79A7", "#56B4E9", "#332288", "#44AA99", "#882255", "#999933", "#AA4499"),
    *("#225555", "#7F77DD", "#00B5C8", "#EE3377", "#4B6A88", "#6A3D9A", "#8FB339", "#003F6B"),
    *("#B39DDB", "#5C5C1F", "#E78AC3", "#1B4FFF"),
)
_SPLITS = ("#E69F00", "#8C510A", "#F4937A", "#C9B400", "#5A2D0C", "#FF6E1A", "#C49A6C")
_PARTS = ("#99DDFF", "#EEDD88", "#FFAABB", "#BBCC66", "#CCBBEE", "#FFCC99", "#AAE3D0", "#BBBBBB")
# Lines stay apart in gray print too.
_MARKERS = "osD^vPX<>"


class Look(NamedTuple):
    color: str
    marker: str

    def handle(self) -> "Line2D":
        """Make its entry for a legend."""
        from matplotlib.lines import Line2D  # a report with nothing to draw has a scheme too

        return Line2D([], [], color=self.color, marker=self.marker, markersize=3)


_FIXED_SPLITS = {
    "train": Look("#AAAAAA", "."),
    "val": Look("#666666", "+"),
    "id": Look("#111111", "x"),
    "hollow": Look("#D55E00", "*"),
}


GivenLook = tuple[str, str, int]
"""A kind of thing, such as "split", the name of one, and the number of its look."""


class Scheme:
    """Hands out the looks of one report.

    A name gets its look when it is first drawn, and keeps it. `models` get the first looks.
    `splits` and `metrics` give others names to show. With `splits`, only those are drawn.
    """

    def __init__(
        self,
        models: Iterable[str] = (),
        splits: Mapping[str, str] | None = None,
        metrics: Mapping[str, str] | None = None,
    ) -> None:
        self._numbers = {"model": {name: n for n, name in enumerate(dict.fromkeys(models))}}
        self._given: dict[GivenLook, None] = {}
        self._split_names, self._metric_names = splits or {}, metrics or {}

    def model(self, label: str) -> Look:
        return _look(self._number("model", label), _MODELS)

    def split(self, name: str) -> Look:
        if name in _FIXED_SPLITS:
            return _FIXED_SPLITS[name]
        return _look(self._number("split", name), _SPLITS)

    def part(self, name: str) -> str:
        return _PARTS[self._number("part", name) % len(_PARTS)]

    def _number(self, kind: str, name: str) -> int:
        numbers = self._numbers.setdefault(kind, {})
        self._given[kind, name, numbers.setdefault(name, len(numbers))] = None
        return numbers[name]

    @contextmanager
    def noting_looks(self) -> Iterator[Iterable[GivenLook]]:
        """Collect the looks that are handed out inside, in order."""
        self._given = {}
        yield self._given
        self._given = {}

    def gives_again(self, looks: Iterable[GivenLook]) -> bool:
        """Ask for looks as an earlier drawing did, and say whether they are still the same."""
        return all(self._number(kind, name) == number for kind, name, number in looks)

    def shows(self, split: str) -> bool:
        return not self._split_names or split in ("train", "val", *self._split_names)

    def split_name(self, split: str, unless_renamed: str = "") -> str:
        name = self._split_names.get(split, split)
        return (unless_renamed or name) if name == split else name

    def split_names(self, splits: Iterable[str]) -> list[str]:
        return list(map(self.split_name, splits))

    def metric_name(self, metric: str) -> str:
        return self._metric_names.get(metric) or metric_name(metric)


def _look(number: int, colors: tuple[str, ...]) -> Look:
    """Past the last color, the markers still tell names apart."""
    return Look(colors[number % len(colors)], _MARKERS[number % len(_MARKERS)])
