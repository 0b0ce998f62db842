"""The JSON files of a study folder. docs/store.md describes them for readers of other programs."""

import json
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field

from outrange.core.errors import InputError
from outrange.store.files import write_file

FORMAT = 1
_FILE_NAME = r"^[\w-]+$"


class Part(BaseModel):
    # A loss that is not finite is stored as the string "NaN" or "Infinity", which is valid JSON.
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings")


class Record(Part):
    indent: ClassVar[int | None] = 1

    format: int = FORMAT

    def write(self, path: Path) -> None:
        write_file(path, self.model_dump_json(indent=self.indent) + "\n")

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """The record, or None if it was never written."""
        try:
            values = json.loads(path.read_bytes())
            if values["format"] <= FORMAT:
                return cls.model_validate(values)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{path} is damaged, or is not a file of outrange. "
                "Move it away and run the study again."
            ) from error
        raise InputError(f"{path} has the newer format {values['format']}. Upgrade outrange.")


class ComponentConfig(Part):
    name: str
    revision: int
    options: dict[str, Any]


class RunConfig(Record):
    seed: int
    task: ComponentConfig
    model: ComponentConfig
    train: dict[str, Any] | None


class CodePath(Part):
    """What has to stay the same for a resumed run to repeat bit for bit."""

    device: str
    precision: str
    threads: int
    tuned: bool = True
    """False on the plain path: padded batches, and no GPU kernels but torch's own choice."""
    compiled: bool = False
    batched: bool = False
    """It was trained in one computation with other runs, so it repeats only up to rounding."""


class Environment(Record):
    code_path: CodePath
    hardware: str
    versions: dict[str, str]


class FitRecord(Record):
    """Written last: with it, training is finished."""

    diverged: bool = False
    parameters: int
    steps: int = 0
    examples_seen: int = 0
    seconds: float = 0.0
    val_loss: float | None = None
    built_in: str = ""
    """What the model's design gives it for free."""


class Reading(Part):
    """Where a model read on one example."""

    prompt: list[str]
    weights: list[list[list[float]]]
    """heads × answer steps × places; the first place is a begin mark before the prompt."""


class FamilyRecord(Part):
    """A split's scores on one family of sequences."""

    n: int
    metrics: dict[str, float]
    baselines: dict[str, dict[str, float]]
    overlaps: dict[str, float]
    """The share of windows that were trained on: `overlap`, and `normalized_overlap`."""
    gate: dict[str, float]
    """The mean weight of each of the model's estimates, at the first step."""


class SplitRecord(Record):
    """Written after the split's per-example scores: with it, the test is finished."""

    indent = None  # a reading would take thousands of lines

    split: str
    n: int
    metrics: dict[str, float]
    loss: float | None
    baselines: dict[str, dict[str, float]]
    overlap: float
    """The share of test inputs that were trained on."""
    unseen_tokens: float
    """The share of test answers that hold a token never seen in training."""
    seconds: float
    reading: Reading | None = None
    causes: dict[str, float] = {}
    """For each cause that the task tells apart, the share of all answers that are wrong by it."""
    families: dict[str, FamilyRecord] = {}


class Failure(Record):
    cause: str
    traceback: str


class RunEntry(Part):
    seed: int
    run: str = Field(pattern=_FILE_NAME)
    tests: dict[str, str]
    """For each split, the name of its files in the run's tests/ folder."""


class TrialEntry(Part):
    values: dict[str, Any]
    run: str = Field(pattern=_FILE_NAME)
    chosen: bool


class Published(Part):
    """Others' figures, to show beside ours."""

    source: str
    metric: str
    note: str
    scores: dict[str, dict[str, float]]
    """By model label and split."""


class TaskEntry(Part):
    """What a report needs to know of a task, so that it needs none of the task's code."""

    label: str
    config: ComponentConfig
    headline: str
    separator: str
    axes: dict[str, str]
    cells: dict[str, list[tuple[int, ...]]]
    draws_curve: bool
    published: list[Published]


class GroupEntry(Part):
    task: str
    model: str
    family: str
    """The model's name, with the user's label if it has one."""
    grid: dict[str, Any]
    """The model's values from [grid], by the last part of their keys."""
    model_options: dict[str, Any]
    train: dict[str, Any] | None
    runs: list[RunEntry]
    trials: list[TrialEntry]
    facts: dict[str, Any] = {}
    """What the task says of itself, such as a program's depth and entropy."""


class StudyRecord(Record):
    name: str
    description: str
    thresholds: dict[str, float]
    tasks: list[TaskEntry]
    groups: list[GroupEntry]
