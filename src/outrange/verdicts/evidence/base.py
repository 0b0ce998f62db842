"""What a kind of evidence is: how it is collected from a model, its record, and its findings."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Generic, Protocol, TypeVar

from numpy.typing import NDArray
from pydantic import TypeAdapter, ValidationError

from outrange.core.examples import Example, Prediction
from outrange.store.folders import RunFolder
from outrange.store.records import DamagedError, Record
from outrange.tasks.base import Task
from outrange.verdicts.findings import Finding

RecordT = TypeVar("RecordT")

# A model's inside is probed on no longer example, since attention maps grow with the square of it.
MAX_PROBED_TOKENS = 1024


class ModelUnderTest(Protocol):
    """All that evidence may ask of a model. It needs no torch, so a plain function can give it."""

    def predict(self, examples: Sequence[Example], generate: bool) -> list[Prediction]:
        """Its answers as text, with their losses if it has any. `generate` also decodes freely."""

    def probes(self, example: Example, *names: str) -> dict[str, NDArray[Any]]:
        """Those of the named views of its inside that it has, as in `TokenModel.probes`."""


@dataclass(frozen=True)
class SeenInTraining:
    """What a model has met of its tests in training. By default, nothing is known."""

    keys: Mapping[str, set[Hashable]] = field(default_factory=dict)
    """By kind of overlap, the tests' keys that were trained on."""
    tokens: set[str] | None = None
    """The tokens that were trained on; None where that says nothing."""
    outside_splits: set[str] = field(default_factory=set)
    """Those in or past whose range the starting weights had been trained."""
    through_others: Mapping[str, dict[str, float]] = field(default_factory=dict)
    """By split and task that was mixed in, the share of the split whose length that task shows."""


@dataclass(frozen=True)
class SplitTest:
    """One split's examples, which every kind of evidence is collected on."""

    task: Task[Any]
    split: str
    examples: Sequence[Example]
    seed: int
    generate: bool = True
    """Whether the study asks for the model's own greedy answers."""
    seen: SeenInTraining = field(default_factory=SeenInTraining)


@dataclass(frozen=True)
class StoredTest:
    """Where one test's evidence lies in a run's folder."""

    folder: RunFolder
    name: str
    extras: dict[str, Any] = field(default_factory=dict)
    """Small records that wait to be written inside the split's own, by their keys there."""

    def file(self, ending: str) -> Path:
        return self.folder.path / "tests" / f"{self.name}.{ending}"

    @property
    def is_finished(self) -> bool:
        return self.file("json").exists()


class _EvidenceFile(Record):
    found: Any
    """None if the model had nothing to show, so that it is not asked again."""


class EvidenceKind(ABC, Generic[RecordT]):
    """One kind of evidence. It needs a name, the type of its record, `collect` and `findings`.

    The record is a dataclass or a pydantic model, and is stored as `tests/TEST.NAME.json`. A
    finished run that lacks that file gets it from its stored weights, without training.
    """

    name: ClassVar[str]
    record_type: type[RecordT]

    def suits(self, task: Task[Any]) -> bool:
        """Whether it is collected on this task."""
        return True

    def applies_to(self, split: str) -> bool:
        """Whether it is collected on this split. Evidence about a whole run takes `id` alone."""
        return True

    @abstractmethod
    def collect(self, model: ModelUnderTest, test: SplitTest) -> RecordT | None:
        """Ask the model, and make the record. None where this model or task has none to give."""

    def findings(self, records: Iterable[tuple[str, RecordT]]) -> Iterable[Finding]:
        """What a reader of the verdict should know, from each split and its record."""
        return ()

    def save(self, record: RecordT | None, place: StoredTest) -> None:
        _EvidenceFile(found=record).write(place.file(f"{self.name}.json"))

    def read(self, place: StoredTest) -> RecordT | None:
        stored = _EvidenceFile.read(path := place.file(f"{self.name}.json"))
        return self._parse(stored.found, path) if stored else None

    def is_stored(self, place: StoredTest) -> bool:
        """Whether collecting it can be skipped. A damaged record is collected again."""
        try:
            self.read(place)
        except DamagedError:
            return False
        return place.file(f"{self.name}.json").exists()

    def stored(self, folder: RunFolder, tests: Mapping[str, str]) -> Iterator[tuple[str, RecordT]]:
        """Each finished split that has a record, with it. They are read only as they are used."""
        for split, name in tests.items():
            place = StoredTest(folder, name)
            if place.is_finished and (record := self.read(place)) is not None:
                yield split, record

    def _parse(self, values: Any, path: Path) -> RecordT | None:
        try:
            return None if values is None else TypeAdapter(self.record_type).validate_python(values)
        except ValidationError as error:
            raise DamagedError(f"{path} is damaged. Delete it and run the study again.") from error


class PartOfEveryTest(EvidenceKind[RecordT]):
    """A kind that every release has collected with each test, so a finished test lacks none."""

    def is_stored(self, place: StoredTest) -> bool:
        return place.is_finished
