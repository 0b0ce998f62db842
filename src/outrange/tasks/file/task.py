"""The task `file`: the rows of a user's own dataset."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from statistics import fmean
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from outrange.core.errors import InputError, located, shorten
from outrange.core.examples import Example, Prediction, Vocabulary, split_tokens
from outrange.core.formatting import plural
from outrange.core.options import Count, Options
from outrange.core.randomness import derive_rng
from outrange.tasks.base import ExampleSource
from outrange.tasks.baselines import Baselines
from outrange.tasks.file.dataset import dataset_of
from outrange.tasks.file.options import FileOptions
from outrange.tasks.file.rows import MAX_CHARACTERS, SIGN, SPELLINGS, Spelling
from outrange.tasks.tokens import TokenTask

LENGTHS = ("input_length", "target_length")
# A sample of the training range can have a few rows that are longer than all of train.
MAX_LONG_IN_VAL = 0.1
_NUMBER = re.compile(r"\b\d[\d.,]*\d")


class Learned(Options):
    """All that a stored run needs of its training file, to answer."""

    tokens: Literal["words", "characters"]
    symbols: tuple[str, ...]
    longest: Count
    """The most tokens of a row, with its marks."""
    longest_answer: Count


class FileTask(TokenTask[FileOptions]):
    """Each row has an input and a target. The model reads the input and =, and writes the target.

    jump twice =  ->  I_JUMP I_JUMP <end>
    """

    options_class = FileOptions

    def __init__(self, options: FileOptions) -> None:
        super().__init__(options)
        self.outside_splits = tuple(split for split in options.test if split != "id")
        self.apart_splits = ()  # a file that is named far counts like any other
        self.is_fed_back, self.data, self.is_stored = True, dataset_of(options), False

    @cached_property
    def learned(self) -> Learned:
        data = self.data
        return Learned(
            tokens=data.tokens,
            symbols=data.vocabulary.symbols,
            longest=self._longest("train"),
            longest_answer=int(data.lengths("train")[1].max()) + 1,
        )

    @cached_property
    def spelling(self) -> Spelling:
        return SPELLINGS[self.learned.tokens]

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return self.spelling.vocabulary(self.learned.symbols)

    # The splits.

    @property
    def example_source(self) -> "FileSource":
        return FileSource(self)

    def check_split(self, split: str) -> None:
        super().check_split(split)
        self.data.rows(split)

    def draw(self, split: str, count: int, rng: np.random.Generator) -> list[Example]:
        numbers = rng.choice(size := self.example_source.size(split), count, replace=count > size)
        return [self.row(split, number) for number in numbers.tolist()]

    def watched(self, tested: Iterable[str], seed: int) -> dict[str, list[Example]]:
        """Choose random rows, since a file may be sorted."""
        return {
            split: self.draw(split, len(first), derive_rng(seed, f"watched/{split}"))
            for split, first in super().watched(tested, seed).items()
        }

    def longest(self, split: str) -> int:
        """Give the most tokens of a row, and refuse one past the limit before a model runs."""
        if not self.is_stored:
            for name in (split, "val") if split == "train" else (split,):
                self.data.check_lengths(name)
        return self.learned.longest if split == "train" else self._longest(split)

    def _longest(self, split: str) -> int:
        return int(self.data.lengths(split).sum(axis=0).max()) + 2  # the sign and the end mark

    @cached_property
    def length_axis(self) -> str | None:
        """The length, if any, by which every outside row lies past all of training."""
        if not self.outside_splits:
            return None
        shortest = np.min([self.data.lengths(s).min(axis=1) for s in self.outside_splits], axis=0)
        is_past = shortest > self.data.lengths("train").max(axis=1)
        return LENGTHS[is_past.argmax()] if is_past.any() else None

    # Examples.

    def row(self, split: str, number: int) -> Example:
        rows = self.data.rows(split)
        return self._example(rows.inputs[number], rows.targets[number])

    def _example(self, given: str, answer: str) -> Example:
        spelling = self.spelling
        text, target = spelling.joined(given, SIGN), spelling.joined(answer, spelling.end)
        prompt, labels = self._ids(text), self._ids(target)
        lengths = dict(zip(LENGTHS, (len(prompt) - 1, len(labels) - 1), strict=True))
        return Example(text, target, lengths, prompt, labels)

    def _ids(self, text: str) -> NDArray[np.int64]:
        ids, tokens = self.vocabulary.ids, split_tokens(text, self.spelling.separator)
        unknown = ids[self.spelling.unknown]
        return np.array([ids.get(token, unknown) for token in tokens], np.int64)

    @cached_property
    def _places(self) -> dict[str, tuple[str, int]]:
        """Each input's split and row. A test split wins over training."""
        places: dict[str, tuple[str, int]] = {}
        for split in self.splits:
            # A stored run answers whether or not its files are still at hand.
            with suppress(*[InputError] if self.is_stored else []):
                places |= {text: (split, n) for n, text in enumerate(self.data.rows(split).inputs)}
        return places

    def solve(self, text: str) -> Example:
        """Find an input's row. One in no file has the target "", and room for a long answer."""
        given = self.spelling.bare_input(text)
        if len(given) > MAX_CHARACTERS:
            raise InputError(f"an input may have at most {MAX_CHARACTERS:,} characters.")
        if given in self._places:
            return self.row(*self._places[given])
        asked = self._example(given, "")
        room = np.full(2 * max(self.learned.longest_answer, len(asked.prompt)), asked.answer[-1])
        return Example(asked.input, "", {LENGTHS[0]: len(asked.prompt) - 1}, asked.prompt, room)

    def _bare(self, example: Example) -> str:
        return self.spelling.without_sign(example.input)

    def split_of(self, example: Example) -> str | None:
        return self._places.get(self._bare(example), (None,))[0]

    @cached_property
    def shortest(self) -> dict[str, int]:
        """The least length of each outside split, on the length axis."""
        if self.length_axis is None:
            return {}
        axis = LENGTHS.index(self.length_axis)
        return {s: int(self.data.lengths(s)[axis].min()) for s in self.outside_splits}

    # Scores, and what qualifies them.

    def score(self, example: Example, prediction: Prediction) -> dict[str, float]:
        return super().score(example, prediction) if example.target else {}

    def baselines(self, examples: Sequence[Example]) -> Baselines:
        found, spelling = super().baselines(examples), self.spelling
        answers = [self.data.trained_answers.get(self._bare(example)) for example in examples]
        if any(answers):
            texts = (spelling.joined(answer or "", spelling.end) for answer in answers)
            found["the answer in training"] = [Prediction(text, text) for text in texts]
        return found

    @cached_property
    def remark(self) -> str:  # type: ignore[override]
        unseen = {split: self._unseen(split) for split in ("id", *self.outside_splits)}
        texts = [text for split, new in unseen.items() for text in self._remarks(split, new)]
        if any(map(_longest_number, chain(*unseen.values()))):
            texts.append(
                "Each whole number became one token, so no model can read or write a new one. "
                'Set tokens = "characters" to have numbers read digit by digit.'
            )
        return " ".join(texts)

    def _unseen(self, split: str) -> list[set[str]]:
        """Give the symbols that training never shows, for each row that holds some."""
        rows, known = self.data.rows(split), set(self.vocabulary.symbols)
        pairs = zip(rows.inputs, rows.targets, strict=True)
        return [new for pair in pairs if (new := self.spelling.symbols(pair) - known)]

    def _remarks(self, split: str, unseen: Sequence[set[str]]) -> Iterator[str]:
        size = self.example_source.size(split)
        if repeats := self.data.repeats.get(split):
            yield (
                f"The file of {split} has {plural(size, 'different input')} in "
                f"{size + repeats:,} rows, and each counts once."
            )
        if unseen:
            yield (
                f"On {split}, {len(unseen):,} of {plural(size, 'row')} hold a symbol that "
                f"training never shows, such as {shorten(min(unseen[0]))!r}."
            )
        longest, trained = (self.data.lengths(name).max(axis=1) for name in (split, "train"))
        digits, trained_digits = map(_longest_number, (chain(*unseen), self.vocabulary.symbols))
        if split != "id" and (longest <= trained).all() and digits <= trained_digits:
            yield (
                f"No row of {split} is longer than those of training. If it was drawn as they "
                "were, it shows nothing beyond their range: name it id."
            )


@dataclass(frozen=True)
class FileSource(ExampleSource):
    """Hands a dataset's rows to runs, in their stored order whatever the seed."""

    task: FileTask

    def size(self, split: str) -> int:
        return len(self.task.data.rows(split))

    def stream(self, split: str, count: int, seed: int) -> Iterator[Example]:
        """Give the first rows, and none twice."""
        self.task.check_split(split)
        if count < 1:
            raise InputError(f"cannot draw {count:,} examples. Ask for 1 or more.")
        return (self.task.row(split, number) for number in range(min(count, self.size(split))))

    def training_set(self, seed: int) -> Sequence[Example]:
        return _Examples(self.task, "train")

    def trial_examples(self, count: int) -> list[Example]:
        """Give random symbols for a stored run, which may be far from its files."""
        if not self.task.is_stored:
            return super().trial_examples(count)
        learned, rng = self.task.learned, derive_rng(0, "trials")
        sizes = max(learned.longest - learned.longest_answer, 1), learned.longest_answer
        prompts, answers = (rng.integers(len(self.task.vocabulary), size=(count, n)) for n in sizes)
        return [self.task._from_ids(*pair, {}) for pair in zip(prompts, answers, strict=True)]

    def known_overlap(self, examples: Sequence[Example]) -> float:
        return fmean(
            self.task._bare(example) in self.task.data.trained_answers for example in examples
        )

    def splits_reached(self, example: Example) -> set[str | None]:
        """Add the outside splits that are no longer than the example, where length parts them."""
        length = int(example.coordinates.get(self.task.length_axis or "", 0))
        as_long = {split for split, shortest in self.task.shortest.items() if length >= shortest}
        return super().splits_reached(example) | as_long

    def check_val_in_range(self) -> None:
        if self.task.options.val is None or not self.task.outside_splits:
            return
        data = self.task.data
        mend = (
            "and training is tuned or stopped on val. Leave val out, so that it is held out of "
            "train, or give a file from the training range."
        )
        val = set(data.rows("val").inputs)
        for split in self.task.outside_splits:
            tested = set(data.rows(split).inputs)
            shared = (val & tested) - data.trained_answers.keys()
            if 2 * len(shared) > min(len(val), len(tested)):
                raise InputError(f"val holds {plural(len(shared), 'input')} of {split}, {mend}")
        if self.task.length_axis:
            lengths = data.lengths("val")[LENGTHS.index(self.task.length_axis)]
            if (longer := lengths >= min(self.task.shortest.values())).mean() > MAX_LONG_IN_VAL:
                rows = plural(int(longer.sum()), "row")
                raise InputError(f"val holds {rows} as long as the outside splits', {mend}")

    def state(self) -> dict[str, Any]:
        return self.task.learned.model_dump(mode="json")

    def restore(self, state: Mapping[str, Any]) -> None:
        with located("config.json: task_state"):
            self.task.learned, self.task.is_stored = Learned.parse(state), True


def _longest_number(symbols: Iterable[str]) -> int:
    """Count the characters of the longest number here, or give 0 if none has two digits."""
    return max(map(len, _NUMBER.findall(" ".join(symbols))), default=0)


@dataclass(frozen=True)
class _Examples(Sequence[Example]):
    task: FileTask
    split: str

    def __len__(self) -> int:
        return self.task.example_source.size(self.split)

    def __getitem__(self, number: int) -> Example:  # type: ignore[override]
        return self.task.row(self.split, number)
