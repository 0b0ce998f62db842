"""study.json: all that a report needs besides the runs."""

from itertools import count
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from outrange.core.metrics import PaperScore
from outrange.core.privacy import shareable
from outrange.store.migrations import fill_in_group, fill_in_task
from outrange.store.records import ComponentConfig, Part, Record

_FILE_NAME = r"^[\w-]+$"


def shareable_values(value: Any) -> Any:
    """With every text in it made shareable, and put on one line."""
    if isinstance(value, dict):
        return {shareable_values(key): shareable_values(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [shareable_values(item) for item in value]
    return shareable(value).replace("\n", " ") if isinstance(value, str) else value


Text = Annotated[str, AfterValidator(shareable_values)]
Values = Annotated[dict[str, Any], AfterValidator(shareable_values)]


class Budget(Part):
    """How a run stood on `val` after one of the budgets that `train.max_steps` gave it."""

    run: str = Field(pattern=_FILE_NAME)
    steps: int
    examples: int
    val_loss: float
    val_skill: float | None
    """None if it diverged."""
    fits: bool
    is_enough: bool
    """The rule for stopping was met here, so a higher ceiling would add nothing."""


class RunEntry(Part):
    seed: int
    run: str = Field(pattern=_FILE_NAME)
    tests: dict[str, Annotated[str, Field(pattern=_FILE_NAME)]]
    """For each split, the name of its files in the run's tests/ folder."""
    budgets: list[Budget] = []
    """Those that it has finished, if it doubles."""


class TrialEntry(Part):
    values: Values
    run: str = Field(pattern=_FILE_NAME)
    chosen: bool
    budgets: list[Budget] = []


class Published(Part):
    """Others' figures, to show beside ours."""

    source: Text
    metric: str
    note: Text
    scores: dict[Text, dict[str, float]]
    """By model label and split."""


def _shareable_config(config: ComponentConfig) -> ComponentConfig:
    return ComponentConfig.model_validate(shareable_values(config.model_dump()))


class TaskEntry(Part):
    """What a task declares, so that a report needs none of its code. Task has the meanings."""

    label: str
    names: list[Text]
    """Every name that it answers to, besides its label."""
    config: Annotated[ComponentConfig, AfterValidator(_shareable_config)]
    headline: str
    separator: str
    axes: dict[str, str]
    cells: dict[str, list[tuple[int, ...]]]
    """By tested split."""
    outside_splits: list[str]
    """Tested or not."""
    apart_splits: list[str]
    length_axis: str | None
    length_metrics: list[str]
    lower_is_better: list[str]
    needs_generation: bool
    is_fed_back: bool
    told: Text
    remark: Text = ""
    paper_score: PaperScore | None = None
    fixed_splits: list[str] = []
    """Those on which every seed is tested with the same examples."""
    can_be_challenged: bool
    figures: list[str]
    published: list[Published]

    _fill_in = model_validator(mode="before")(fill_in_task)


class GroupEntry(Part):
    task: str
    model: str
    title: Text
    """The model's label without the options that tell it from its namesakes."""
    names: list[Text]
    """Every name that the model answers to, besides its label."""
    grid: Values
    """The model's values from [grid], by the last part of their keys."""
    model_options: Values
    train: Values | None
    runs: list[RunEntry]
    trials: list[TrialEntry]
    facts: Values = {}
    """What the task says of itself, such as a program's depth and entropy."""
    variant: Values = {}
    """For a row of [[eval.variants]], its table. Its runs are those of another group."""

    _fill_in = model_validator(mode="before")(fill_in_group)


def _shareable_labels(labels: list[str]) -> dict[str, str]:
    """Two labels that differed only in a folder are told apart by a number."""
    found: dict[str, str] = {}
    taken: set[str] = set()
    for label in dict.fromkeys(labels):
        plain = shareable_values(label)
        choices = (plain if number == 1 else f"{plain} #{number}" for number in count(1))
        found[label] = next(choice for choice in choices if choice not in taken)
        taken.add(found[label])
    return found


class StudyRecord(Record):
    name: Text
    description: Text
    thresholds: dict[str, float]
    tasks: list[TaskEntry]
    groups: list[GroupEntry]

    @model_validator(mode="after")
    def _with_shareable_labels(self) -> Self:
        tasks = _shareable_labels([task.label for task in self.tasks])
        models = _shareable_labels([group.model for group in self.groups])
        self.tasks[:] = [
            task.model_copy(update={"label": tasks[task.label]}) for task in self.tasks
        ]
        self.groups[:] = [
            group.model_copy(update={"task": tasks[group.task], "model": models[group.model]})
            for group in self.groups
        ]
        return self
