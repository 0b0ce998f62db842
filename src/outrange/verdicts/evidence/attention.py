"""Evidence of what each attention head does: its scores on a few examples, and the maps of one."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from outrange.core.errors import InputError
from outrange.core.examples import Example
from outrange.core.files import replacing
from outrange.verdicts.evidence.base import (
    MAX_PROBED_TOKENS,
    ModelUnderTest,
    PartOfEveryTest,
    SplitTest,
    StoredTest,
)

EXAMPLES = 8
TELLING_LENGTH = 32  # long enough to show a pattern, and short enough to name the tokens
_ARCHIVE = "attention.npz"


@dataclass(frozen=True)
class HeadScores:
    """Each head's mean scores, over the answer steps that have such places; NaN if none has."""

    induction: NDArray[np.float32]
    """layers × heads: the attention on places that follow an earlier copy of the token read."""
    aligned: NDArray[np.float32]
    """layers × heads: the attention on the input's place that is aligned with the next token."""
    induction_chance: float
    aligned_chance: float
    """What a head that attends evenly would score."""

    @classmethod
    def read(cls, place: StoredTest) -> Self | None:
        """Read this class's fields from a test's NumPy archive. None if it has no archive."""
        path = place.file(_ARCHIVE)
        try:
            with path.open("rb") as file, np.load(file) as archive:
                arrays = {field.name: archive[field.name] for field in fields(cls)}
        except FileNotFoundError:
            return None
        except (OSError, ValueError, KeyError, EOFError, BadZipFile, zlib.error) as error:
            raise InputError(f"{path} is damaged. Delete it.") from error
        return cls(**{name: a if a.ndim > 1 else a.tolist() for name, a in arrays.items()})


@dataclass(frozen=True)
class HeadAttention(HeadScores):
    """The scores, with maps. These are large, so the scores can be read without them."""

    tokens: list[str]
    """One example: its prompt and its whole answer."""
    answer_start: int
    maps: NDArray[np.float16]
    """layers × heads × answer steps × places, on that example. Step k predicts answer token k."""

    @property
    def tokens_read(self) -> list[str]:
        """One for each place of the maps."""
        return self.tokens[: self.maps.shape[-1]]


class Attention(PartOfEveryTest[HeadAttention]):
    """The record is a NumPy archive. It is drawn, and gives no findings."""

    name = "attention"
    record_type = HeadAttention

    def collect(self, model: ModelUnderTest, test: SplitTest) -> HeadAttention | None:
        """The true earlier tokens are given, and examples are chosen whatever their scores."""
        if not (chosen := [e for e in test.examples if e.length <= MAX_PROBED_TOKENS][:EXAMPLES]):
            return None
        induction, aligned = _Mass(), _Mass()
        # The last one's maps are kept.
        for example in sorted(chosen, key=lambda one: -abs(one.length - TELLING_LENGTH)):
            if (alignment := test.task.alignment(example)) is None:
                return None
            if (found := model.probes(example, "attention").get("attention")) is None:
                return None
            times = example.label_positions
            maps = found[:, :, times].astype(np.float32, copy=False)
            induction.add(maps, _induction_places(example), times)
            aligned.add(maps, _aligned_places(example, alignment), times)
        symbols = test.task.vocabulary.symbols
        return HeadAttention(
            induction=induction.by_head,
            aligned=aligned.by_head,
            induction_chance=induction.chance,
            aligned_chance=aligned.chance,
            tokens=[symbols[token] for token in (*example.prompt, *example.answer)],
            answer_start=len(example.prompt),
            maps=maps.astype(np.float16),
        )

    def save(self, record: HeadAttention | None, place: StoredTest) -> None:
        if record:
            arrays: dict[str, Any] = vars(record)
            with replacing(place.file(_ARCHIVE)) as partial, partial.open("wb") as file:
                np.savez_compressed(file, **arrays)

    def read(self, place: StoredTest) -> HeadAttention | None:
        return HeadAttention.read(place)


class _Mass:
    """The mean attention on some places, over the steps that have any."""

    def __init__(self) -> None:
        self._sums: list[NDArray[np.float32]] = []
        self._even: list[float] = []

    def add(
        self, maps: NDArray[np.float32], places: NDArray[np.bool_], times: NDArray[np.int64]
    ) -> None:
        self._sums.append((maps * places).sum(axis=(2, 3)))
        self._even += (places.sum(axis=1) / (times + 1))[places.any(axis=1)].tolist()

    @property
    def by_head(self) -> NDArray[np.float32]:
        means: NDArray[np.float32] = np.sum(self._sums, axis=0) / (len(self._even) or np.nan)
        return means

    @property
    def chance(self) -> float:
        return sum(self._even) / (len(self._even) or np.nan)


def _induction_places(example: Example) -> NDArray[np.bool_]:
    """answer steps × places: those just after an earlier copy of the step's own token."""
    tokens = example.given
    follows = np.zeros((len(tokens), len(tokens)), bool)
    follows[:, 1:] = tokens[:, None] == tokens[:-1]
    places: NDArray[np.bool_] = np.tril(follows)[example.label_positions]
    return places


def _aligned_places(example: Example, alignment: Mapping[int, list[int]]) -> NDArray[np.bool_]:
    places = np.zeros((len(example.answer), len(example.given)), bool)
    for step, aligned in alignment.items():
        places[step, aligned] = True
    return places
