"""What a task says of its rule, and how its examples reach a run."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate, chain, islice
from types import MappingProxyType
from typing import Annotated, Any, ClassVar, Generic, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from outrange.core.errors import InputError, unknown
from outrange.core.examples import Diagnosis, Example, Prediction, Vocabulary, split_tokens
from outrange.core.metrics import PaperScore
from outrange.core.options import Count, Options
from outrange.core.randomness import derive_rng
from outrange.tasks import position_ids
from outrange.tasks.example_checks import about, blaming, check_examples

IN_RANGE_SPLITS = ("train", "val", "id")
FAR = "far"
MAX_SAMPLE = 10_000_000
# Examples are drawn a block at a time, so the nth is the same however many are asked for.
BLOCK = 1024
# The curves use a small sample of each split, to cost a few percent of the training time.
CURVE_EXAMPLES, CURVE_TOKENS = 128, 8192


Coordinate = int | float | str
TrainExamples = Annotated[Count, Field(le=MAX_SAMPLE)] | Literal["fresh"]


class TaskOptions(Options):
    """The options that every task has. Derive from it to give your task more, as fields."""

    train_examples: TrainExamples = 50_000
    """The size of a fixed training set, or "fresh" for new examples at every step."""


OptionsT = TypeVar("OptionsT", bound=TaskOptions)


class Task(ABC, Generic[OptionsT]):
    """A task is a known rule, with a range to train on and ranges to test on.

    Derive from it directly for a task of numbers, and from `TokenTask` for one of symbols. A
    subclass gives `draw`, `solve`, `split_of`, `score` and `baselines`, and names its `objective`,
    `headline` and `outside_splits`. Every other member has a default.

    Args:
        options: The task's options, which are an instance of `options_class`.
    """

    # The rule and its ranges.

    options_class: ClassVar[type[TaskOptions]] = TaskOptions
    """The class of its options, which a study sets in its `[[tasks]]` table."""
    revision: ClassVar[int] = 1
    """Raise it when the same options give other examples or scores: old runs are not reused."""
    objective: ClassVar[str]
    """What a model is trained for: "next-token", "regression" or "forecast"."""
    outside_splits: tuple[str, ...]
    """The names of the splits besides train, val and id."""
    axes: ClassVar[dict[str, str]] = {}
    """Integer coordinates and their labels: the report draws bars over one, a heatmap over two."""

    def __init__(self, options: OptionsT) -> None:
        self.options = options

    @classmethod
    def members(cls, options: Any) -> Mapping[str, TaskOptions]:
        """Give each task's options by its label, if one `[[tasks]]` table stands for several."""
        return {}

    @abstractmethod
    def draw(self, split: str, count: int, rng: np.random.Generator) -> list[Example]:
        """Draw `count` independent examples of a split, with `rng` as the only randomness."""

    @abstractmethod
    def solve(self, text: str) -> Example:
        """Give the example with this input, or raise InputError if it is no input of the task."""

    @abstractmethod
    def split_of(self, example: Example) -> str | None:
        """Name the test split whose range holds the example, if there is one."""

    def cells(self, split: str) -> Sequence[tuple[int, ...]]:
        """List the places on `axes` that a split covers."""
        return []

    def check_split(self, split: str) -> None:
        """Raise InputError for a split that cannot give examples."""
        if split not in self.splits:
            raise InputError(unknown("split", split, self.splits))

    @property
    def splits(self) -> tuple[str, ...]:
        """The names of all its splits: train, val, id and the outside ones."""
        return (*IN_RANGE_SPLITS, *self.outside_splits)

    @cached_property
    def apart_splits(self) -> tuple[str, ...]:
        """The outside splits that are tested only on request, and get a verdict of their own."""
        return (FAR,) if FAR in self.outside_splits else ()

    @cached_property
    def length_axis(self) -> str | None:
        """The coordinate that is a length, so that a verdict says to which length it holds."""
        return "length" if list(self.axes) == ["length"] else None

    def draw_at_length(self, length: int, count: int, rng: np.random.Generator) -> list[Example]:
        """Draw `count` examples of one length, which may lie between splits, to find `holds_to`.

        It gives none if no input has that length. By default it never gives any, and the ladder's
        examples are picked from many draws of each split.
        """
        return []

    def sample(self, split: str, count: int, seed: int) -> list[Example]:
        """Give the first `count` examples of a split, as a run with this seed gets them."""
        return list(self.example_source.stream(split, count, seed))

    @property
    def example_source(self) -> "ExampleSource":
        """The object that hands its examples to runs. Only a task of stored rows needs its own."""
        return ExampleSource(self)

    # What a model reads and writes.

    is_spelled: ClassVar[bool] = False
    """Whether inputs and answers are symbols of the `vocabulary`, and not numbers."""
    labels_next_tokens: bool = False
    """Whether each label is the input's next token, so that `train.loss_on = "all"` suits it."""
    max_position_id: int | None = None
    """Training shifts the position ids up at random, as far as this one. None is no shift."""

    @property
    def vocabulary(self) -> Vocabulary:
        """The symbols that a model reads and writes. A task of numbers needs none."""
        return Vocabulary()

    def spell(self, answer: NDArray[Any]) -> str:
        """Write a model's answer as text."""
        return " ".join(map(str, answer.tolist()))

    @cached_property
    def is_fed_back(self) -> bool:
        """Whether the model reads its answer's earlier tokens, and so can be teacher-forced."""
        return self.draw("val", 1, derive_rng(0, "form"))[0].is_fed_back

    def longest(self, split: str) -> int:
        """Give the greatest length of input and answer. By default it is that of a sample."""
        return max(example.length for example in self.example_source.block(split, 0, 0))

    def _check_symbols(self, examples: Sequence[Example]) -> None:
        """Refuse examples that do not fit the vocabulary, in a task that has one."""

    def check_reading_ahead(self) -> None:
        """Raise InputError if a language model, shown the whole input, would see labels."""

    def position_ids(self, prompt: Sequence[str]) -> Iterable[int]:
        """Give an id for each symbol of the prompt, and then for each of a fed-back answer.

        It is not shown the answer, so the ids cannot give that away. Ids past the answer's end
        are not used, and may be endless. The id 0 is never shifted.
        """
        raise NotImplementedError

    def position_shifts(
        self, room: NDArray[np.int64], rng: np.random.Generator
    ) -> NDArray[np.int64]:
        """Draw what to add to the ids of each example of a step, which is at most its `room`."""
        return rng.integers(room + 1)

    @cached_property
    def has_position_ids(self) -> bool:
        """Whether its examples have position ids. By default they do if it gives that method."""
        return type(self).position_ids is not Task.position_ids

    # How answers are judged.

    headline: str
    """The metric that the verdict rests on: a share from 0 to 1."""
    lower_is_better: ClassVar[tuple[str, ...]] = ()
    """The shares that count faults. A metric whose name ends in `_error` needs no mention."""
    needs_generation: ClassVar[bool] = False
    """Whether its headline rests on the model's own greedy answer."""
    families: tuple[str, ...] = ()
    """The values of the coordinate `family`. Each is judged apart, by its `squared_error`."""

    @abstractmethod
    def score(self, example: Example, prediction: Prediction) -> dict[str, float]:
        """Give each metric, from 0 to 1. One whose name ends in `_error` can have any size."""

    @abstractmethod
    def baselines(self, examples: Sequence[Example]) -> dict[str, list[Prediction]]:
        """Answer the examples without the rule, in each named way that a model must beat."""

    def chance(self, example: Example) -> dict[str, float]:
        """Give each metric's expected value for a random guess, where that is defined."""
        return {}

    def overlap_keys(self, examples: Sequence[Example]) -> dict[str, Sequence[Hashable]]:
        """Give the keys by which a test example is found to repeat a training one.

        Those under `overlap` stand for the input, and any under `normalized_overlap` for what a
        model sees of it.
        """
        return {"overlap": [example.input for example in examples]}

    @cached_property
    def causes(self) -> tuple[str, ...]:
        """Every cause that `diagnose` can give."""
        return ()

    def diagnose(
        self, example: Example, prediction: Prediction, seen: Collection[str] | None
    ) -> Diagnosis | None:
        """Say why an answer is wrong, if it is. `seen` are the tokens of training, where known."""
        return None

    def alignment(self, example: Example) -> dict[int, list[int]] | None:
        """Name the places in the prompt that each answer token comes from, to score attention."""
        return None

    # What its report shows.

    told: str = ""
    """What the model is told for free, as a sentence that stands beside its verdict."""
    remark: str = ""
    """What else a reader of its verdict should know, such as an easier form of the rule."""
    facts: Mapping[str, Any] = MappingProxyType({})
    """JSON values that are stored with each group, and reach `summary.json` and `results.csv`."""
    paper_score: PaperScore | None = None
    """The score by the task's paper. It stands beside the verdict, and has no part in it."""
    length_metrics: tuple[str, ...] = ()
    """The metrics that the figure `length` draws, besides the headline."""

    @cached_property
    def figures(self) -> tuple[str, ...]:
        """The kinds of figure that suit the task, in the report's order."""
        over_axes = {1: ["profile"], 2: ["heatmap"]}.get(len(self.axes), [])
        return (*over_axes, "scores", "causes", "loss")

    def watched(self, tested: Iterable[str], seed: int) -> dict[str, list[Example]]:
        """Choose the samples that get a curve during training, by the curve's name."""
        return {split: curve_sample(self, split, seed) for split in ["val", *tested]}


@dataclass(frozen=True)
class ExampleSource:
    """Hands a task's examples to runs: drawn a block at a time, and checked if they are a user's.

    A task whose examples are stored rows overrides it, and answers the questions about files.
    """

    task: Task[Any]

    def size(self, split: str) -> int | None:
        """Count a split's examples, or give None if there is no end to them."""
        size: int | Literal["fresh"] = self.task.options.train_examples
        return size if split == "train" and size != "fresh" else None

    def stream(self, split: str, count: int, seed: int) -> Iterator[Example]:
        """Give a split's first examples, drawn as they are used. Bad arguments fail at once."""
        self.task.check_split(split)
        if not 0 < count <= MAX_SAMPLE:
            raise InputError(f"cannot draw {count:,} examples. Ask for 1 to {MAX_SAMPLE:,}.")
        if count > (size := self.size(split) or count):
            raise InputError(
                f"the training set has only {size:,} examples. Ask for fewer, or set "
                "train_examples to more or to fresh."
            )
        blocks = (self.block(split, index, seed) for index in range(-(-count // BLOCK)))
        return islice(chain.from_iterable(blocks), count)

    def block(self, split: str, index: int, seed: int) -> list[Example]:
        """Draw one block of a split's examples, with their position ids."""
        task, rng = self.task, derive_rng(seed, f"examples/{split}", index)
        draw = task.draw if is_built_in(task) else partial(checked_draw, task)
        return position_ids.with_position_ids(task, draw(split, BLOCK, rng))

    def training_set(self, seed: int) -> Sequence[Example]:
        """Give all of a fixed training set."""
        return self.task.sample("train", self.size("train") or 0, seed)

    def trial_examples(self, count: int) -> list[Example]:
        """Give in-range examples to try a model's shapes, memory and kernels on, unscored."""
        return self.task.sample("val", count, 0)

    def known_overlap(self, examples: Sequence[Example]) -> float:
        """Give the share of these inputs that every model is trained on, whatever its seed."""
        return 0.0

    def splits_reached(self, example: Example) -> set[str | None]:
        """Name the splits in whose range lies an example that the starting weights trained on.

        It goes by the example's text, since their task may have other coordinates.
        """
        return {self.task.split_of(self.task.solve(example.input))}

    def check_val_in_range(self) -> None:
        """Raise InputError if `val`, on which runs are tuned, reaches into an outside split."""

    def state(self) -> dict[str, Any]:
        """Give the JSON that a run stores, so that it can answer without the task's files."""
        return {}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Take up the `state` of a stored run."""


def curve_sample(task: Task[Any], split: str, seed: int) -> list[Example]:
    """Give the few examples of a split on which its curve is measured."""
    size = task.example_source.size(split) if split == "train" else None
    examples = task.sample(split, min(size or CURVE_EXAMPLES, CURVE_EXAMPLES), seed)
    totals = accumulate(example.length for example in examples)
    return examples[: 1 + sum(total < CURVE_TOKENS for total in totals)]


def is_built_in(task: Task[Any]) -> bool:
    """Say whether outrange's own tests have checked the task, so that no study need do so."""
    return type(task).__module__.startswith("outrange.tasks.") and not task.options.references()


def checked_draw(
    task: Task[Any], split: str, count: int, rng: np.random.Generator
) -> list[Example]:
    """Draw a user's examples, and refuse any that is malformed or lies in the wrong range."""
    with blaming(task, "draw"):
        examples = task.draw(split, count, rng)
        check_examples(examples, count)
        task._check_symbols(examples)
    with blaming(task, "split_of"):
        for example in examples:
            check_side(task, split, example)
    return examples


def check_side(task: Task[Any], split: str, example: Example) -> None:
    """Refuse an example that lies on the other side of the training range than its split."""
    found = task.split_of(example)
    if split in IN_RANGE_SPLITS and found in task.outside_splits:
        raise InputError(
            f"{split} reaches into {found}: it holds {about(example)}, at "
            f"{dict(example.coordinates)}. Draw {split} from the training range alone."
        )
    if split not in IN_RANGE_SPLITS and found not in task.outside_splits:
        where = "the training range" if found in IN_RANGE_SPLITS else "no outside split"
        raise InputError(
            f"{split} lies in {where}: at {dict(example.coordinates)}, split_of gives "
            f"{found!r}. Keep the ranges apart, and have draw and split_of agree on them."
        )


def default_tests(task: Task[Any]) -> tuple[str, ...]:
    """Name the splits that are tested unless a study names others."""
    return ("id", *(split for split in task.outside_splits if split not in task.apart_splits))


def rows_by_family(task: Task[Any], examples: Sequence[Example]) -> dict[str, list[int]]:
    """Give the places of each family's examples, for the families that have some."""
    found = {
        family: [row for row, e in enumerate(examples) if e.coordinates["family"] == family]
        for family in task.families
    }
    return {family: rows for family, rows in found.items() if rows}


def symbols_in(task: Task[Any], ids: Iterable[NDArray[Any]]) -> set[str]:
    """Name the symbols that some prompts or answers hold. Those of numbers hold none."""
    symbols = task.vocabulary.symbols if task.objective == "next-token" else ()
    return {symbols[i] for i in set(np.concatenate(list(ids)).tolist())} if symbols else set()


def scored_part(task: Task[Any], example: Example, prediction: Prediction) -> Prediction:
    """Cut an answer at blanks after the place of the true end mark: the rest does not count."""
    if not (example.blanks and task.is_spelled and example.answer[-1] == task.vocabulary.end):
        return prediction
    separator = task.vocabulary.separator

    def cut(text: str) -> str:
        return separator.join(split_tokens(text, separator)[: len(example.answer)])

    generated = prediction.generated and cut(prediction.generated)
    return replace(prediction, forced=cut(prediction.forced), generated=generated)
