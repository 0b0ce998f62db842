"""What a run stores of its training."""

from typing import Annotated, NamedTuple

from pydantic import AfterValidator

from outrange.core.credentials import scrubbed
from outrange.core.privacy import shareable
from outrange.store.records.base import Part, Record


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
    follows_layers: bool = False
    """Training took in the auxiliary losses, marks and state of a user's layers. 0.2.0 did not."""


class Progress(Record):
    """Kept up to date while a run trains."""

    step: int
    steps: int
    seconds: float


class Stage(NamedTuple):
    """A stretch of a curriculum."""

    step: int
    """How many steps came before it."""
    limit: int | None
    """The greatest length that it trains on; None for the whole training range."""
    drawn: int
    """How many training examples had been drawn by its end, with those that were too long."""


class FitRecord(Record):
    """Written last: with it, training is finished."""

    diverged: bool = False
    parameters: int
    state_size: int | None = None
    """The numbers that it carries from one decoding step to the next, if it has a cache."""
    state_length: int | None = None
    """After how many tokens they were counted, if they grow."""
    steps: int = 0
    examples_seen: int = 0
    examples_before: int = 0
    """Those that its starting weights were trained on, with `init_from`."""
    seconds: float = 0.0
    val_loss: float | None = None
    built_in: Annotated[str, AfterValidator(shareable)] = ""
    """What the model's design gives it for free."""
    curriculum: list[Stage] = []
    notes: dict[str, Annotated[str, AfterValidator(shareable)]] = {}
    """What about its training qualifies its verdict, by subject."""


class Failure(Record):
    cause: Annotated[str, AfterValidator(scrubbed), AfterValidator(shareable)]
    traceback: Annotated[str, AfterValidator(scrubbed), AfterValidator(shareable)]
