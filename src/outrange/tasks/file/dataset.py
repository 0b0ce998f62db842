"""A dataset's splits, read once for all the tasks of a study that name the same files."""

import json
from functools import cached_property
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from outrange.core.errors import InputError
from outrange.core.examples import Vocabulary
from outrange.core.randomness import derive_rng
from outrange.tasks.file.options import READ_ANEW, FileOptions, digest
from outrange.tasks.file.rows import SPELLINGS, Rows, Spelling, named, placed_rows, read_file

MAX_SYMBOLS = 65_536
_LOADED = WeakValueDictionary[str, "Dataset"]()


def dataset_of(options: FileOptions) -> "Dataset":
    key = json.dumps(options.model_dump(mode="json"))
    return _LOADED.setdefault(key, Dataset(options))


class Dataset:
    """Each file is read when it is first needed. No seed has a part in the splits."""

    def __init__(self, options: FileOptions) -> None:
        self.options = options
        self.repeats: dict[str, int] = {}
        """For each test file that was read, the rows that repeat an input and are left out."""
        self._splits: dict[str, Rows] = {}
        self._lengths: dict[str, NDArray[np.int64]] = {}

    def rows(self, split: str) -> Rows:
        if split not in self._splits:
            if split == "train" or split not in self.options.paths:
                self._splits |= self._divided()
            else:
                (rows := self._read(split)).tidy(self.spelling)
                if split == "val":  # only its first rows are used, and a file may be sorted
                    self._splits[split] = rows.pick(_shuffled(len(rows)))
                else:
                    self._splits[split] = rows.without_repeats()
                    self.repeats[split] = len(rows) - len(self._splits[split])
        return self._splits[split]

    def lengths(self, split: str) -> NDArray[np.int64]:
        """Count the tokens of each input, and in a second row those of each target."""
        if split not in self._lengths:
            rows, count = self.rows(split), self.spelling.count
            self._lengths[split] = np.array([[*map(count, c)] for c in (rows.inputs, rows.targets)])
        return self._lengths[split]

    def check_lengths(self, split: str) -> None:
        """Refuse a row past `max_tokens`: attention on it could take hours."""
        lengths, limit, spelling = self.lengths(split), self.options.max_tokens, self.spelling
        if lengths.max() <= limit:
            return
        column, row = map(int, np.unravel_index(lengths.argmax(), lengths.shape))
        wanted = self.rows(split).inputs[row], self.rows(split).targets[row]
        source = split if split in self.options.paths else "train"
        place = next(
            place
            for place, given, target in placed_rows(self.options, source)
            if (spelling.bare_input(given), spelling.tidy(target)) == wanted
        )
        raise InputError(
            f"{named(self.options, source)}: {place}: {self.options.columns[column]!r} has "
            f"{lengths.max():,} tokens, past the limit of {limit:,}. Remove the row, or raise "
            "max_tokens if your models can take that length."
        )

    @cached_property
    def tokens(self) -> str:
        if self.options.tokens != "auto":
            return self.options.tokens
        pairs = zip(self._whole.inputs, self._whole.targets, strict=True)
        spaced = sum(" " in given or " " in target for given, target in pairs)
        return "words" if 2 * spaced > len(self._whole) else "characters"

    @property
    def spelling(self) -> Spelling:
        return SPELLINGS[self.tokens]

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """Of training alone, so that no test file changes the weights."""
        rows, spelling = self.rows("train"), self.spelling
        symbols = spelling.symbols(rows.inputs) | spelling.symbols(rows.targets)
        if len(symbols) > MAX_SYMBOLS:
            raise InputError(
                f"{named(self.options, 'train')}: there are {len(symbols):,} different "
                f"{self.tokens}, past the limit of {MAX_SYMBOLS:,}. "
                'Set tokens = "characters", or split the words.'
            )
        return spelling.vocabulary(symbols)

    @cached_property
    def trained_answers(self) -> dict[str, str]:
        rows = self.rows("train")
        return dict(zip(rows.inputs, rows.targets, strict=True))

    @cached_property
    def _whole(self) -> Rows:
        return self._read("train")

    def _read(self, split: str) -> Rows:
        self._check_digest(split)
        rows = read_file(self.options, split)
        self._check_digest(split)
        return rows

    def _check_digest(self, split: str) -> None:
        named_by = self.options.digests[split].removesuffix(READ_ANEW)
        if digest(self.options.paths[split]) != named_by:
            raise InputError(
                f"{named(self.options, split)} is not what the run was named by: "
                "its digest differs. If you edited it, run the study again."
            )

    def _divided(self) -> dict[str, Rows]:
        """Hold `val` and `id` out of the training file, with every row of their inputs."""
        (whole := self._whole).tidy(self.spelling)
        lacking = [split for split in ("id", "val") if split not in self.options.paths]
        row_of = dict(zip(whole.inputs, range(len(whole)), strict=True)) if lacking else {}
        if lacking and len(row_of) <= len(lacking):
            raise InputError(
                f"{named(self.options, 'train')}: there are too few different inputs "
                f"({len(row_of)}) to hold some out. Add rows, or give files for val and test.id."
            )
        size, distinct = max(1, min(self.options.held_out, len(row_of) // 10)), [*row_of.values()]
        chosen = [distinct[n] for n in _shuffled(len(distinct))[: size * len(lacking)]]
        splits = {s: whole.pick(chosen[n * size : (n + 1) * size]) for n, s in enumerate(lacking)}
        held = {whole.inputs[row] for row in chosen}
        rest = whole.pick(row for row, given in enumerate(whole.inputs) if given not in held)
        if len(rest) > self.options.train_examples:
            rest = rest.pick(sorted(_shuffled(len(rest))[: self.options.train_examples]))
        return {"train": rest, **splits}


def _shuffled(count: int) -> list[int]:
    order: list[int] = derive_rng(0, "rows").permutation(count).tolist()
    return order
