"""Any RASP-L program as a length task."""

from collections.abc import Iterable
from functools import cached_property
from itertools import islice
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, StrictBool, model_validator

from outrange.core.errors import InputError, located
from outrange.core.options import Count, Natural, NotInRunName, Options
from outrange.rasp.catalog import DEPTHS, find_entry, select_programs
from outrange.rasp.interpreter import MAX_LENGTH, run_program_batch
from outrange.rasp.language import Semantics
from outrange.rasp.measures import Outputs, check_overflow, reachable_values
from outrange.rasp.operations import RaspOverflowError
from outrange.rasp.parser import parse_program
from outrange.tasks.length.base import Integers, LengthOptions, LengthTask

DEFAULT_PROGRAM = "sel_width(select(inp, inp, intersection))"
MAX_ANSWER_VALUES = 65_536

Control = Annotated[StrictBool | None, NotInRunName]


class SelectionOptions(Options):
    depths: Annotated[tuple[Annotated[Count, Field(le=DEPTHS[-1])], ...], NotInRunName] = ()
    """In a study, in place of `program`: one task for each program that the catalog selects at
    these depths, from 1 to 7."""
    per_depth: Annotated[Count, NotInRunName] = 30
    """At most this many programs of each depth, highest entropy first."""
    selection_seed: Annotated[Natural, NotInRunName] = 0
    """Breaks ties in entropy."""
    needs_unseen: Control = None
    """false selects only programs whose test answers hold no integer unseen in training."""
    distinct: Control = None
    """true selects only programs that differ from every simpler one on the training data."""
    length_only: Control = None
    """false selects only programs whose output depends on more than the length."""


class RaspOptions(SelectionOptions, LengthOptions):
    # Printed anew, so that spacing cannot change a run's name.
    program: Annotated[str, AfterValidator(lambda text: str(parse_program(text)))] = DEFAULT_PROGRAM
    """The rule, in RASP-L."""
    semantics: Semantics = "causal"
    """causal (a selector sees no later position) or thesis (it sees them all)."""

    @model_validator(mode="after")
    def _typed_or_selected(self) -> Self:
        if self.depths and self.program != DEFAULT_PROGRAM:
            raise ValueError("both program and depths are set. Remove one, or set depths = [].")
        given = self.model_fields_set & set(SelectionOptions.model_fields)
        if given and "depths" not in given:
            raise ValueError(f"{min(given)} selects from the catalog. Add depths = [3, 4], say.")
        return self


class Rasp(LengthTask[RaspOptions]):
    """The output of a RASP-L program on a binary string.

    With the default program:

    1 0 1 1 =  ->  1 0 2 3 <end>

    From Zhou et al. 2024, with the programs of Cheng 2025.
    """

    options_class = RaspOptions
    open_ended = True
    figures = (*LengthTask.figures, "programs")

    def __init__(self, options: RaspOptions) -> None:
        if options.depths:
            raise InputError(
                "depths stands for several tasks, so only a study can have it. "
                "Set program to one that `outrange rasp select` prints."
            )
        super().__init__(options)
        self.program = parse_program(options.program)

    @classmethod
    def members(cls, options: RaspOptions) -> dict[str, RaspOptions]:
        shared = options.model_dump(exclude=set(SelectionOptions.model_fields))
        members = {}
        for depth in sorted(set(options.depths)):
            ranked = select_programs(
                [depth],
                None,
                semantics=options.semantics,
                needs_unseen=options.needs_unseen,
                distinct=options.distinct,
                length_only=options.length_only,
                seed=options.selection_seed,
            )
            candidates = (RaspOptions.parse(shared | {"program": e.program}) for e in ranked)
            fitting = (own for own in candidates if cls(own)._meets(options))
            for number, own in enumerate(islice(fitting, min(options.per_depth, len(ranked))), 1):
                members[f"depth {depth}, no. {number}"] = own
        if options.depths and not members:
            raise InputError(
                f"no program of depths {list(options.depths)} meets the controls at these lengths. "
                "Remove a control, or add a depth."
            )
        return members

    def _meets(self, controls: SelectionOptions) -> bool:
        """Say whether the controls hold at the study's lengths, which may not be the catalog's."""
        try:
            for _, longest in self.options.train_lengths, *self.options.test_lengths:
                check_overflow(self.program, self.options.semantics, longest)
        except RaspOverflowError:
            return False
        wanted = controls.model_dump(include={"needs_unseen", "length_only"}, exclude_none=True)
        return all(self.facts[name] == value for name, value in wanted.items())

    @cached_property
    def facts(self) -> dict[str, Any]:  # type: ignore[override]
        """The program's measures at this task's lengths. `distinct` is the catalog's, or None."""
        outputs = Outputs(self.program, self.options.semantics, self.options.train_lengths)
        entry = find_entry(self.program, self.options.semantics)
        try:
            needs_unseen = outputs.needs_unseen(self.options.test_lengths)
        except RaspOverflowError:  # in a range that the study does not test, or it was refused
            needs_unseen = True
        return {
            "program": self.options.program,
            "depth": self.program.depth,
            "size": self.program.size,
            "entropy": outputs.entropy,
            "needs_unseen": needs_unseen,
            "distinct": entry.distinct if entry else None,
            "length_only": outputs.length_only,
        }

    @property
    def answer_values(self) -> Iterable[int]:
        values = reachable_values(self.program, self.options.semantics, self.options.train_lengths)
        if len(values) > MAX_ANSWER_VALUES:
            raise InputError(
                f"the program's answers hold {len(values):,} different integers, past the limit of "
                f"{MAX_ANSWER_VALUES:,} tokens. Set spell_digits = true."
            )
        return values

    def answers(self, inputs: Integers) -> Integers:
        return run_program_batch(self.program, inputs, self.options.semantics)

    def check_length(self, length: int) -> None:
        super().check_length(length)
        if length > MAX_LENGTH:
            raise InputError(f"the length {length:,} is past RASP-L's limit of {MAX_LENGTH:,}.")

    def check_split(self, split: str) -> None:
        super().check_split(split)
        with located(f"the split {split}"):
            check_overflow(self.program, self.options.semantics, self.cells(split)[-1][0])
