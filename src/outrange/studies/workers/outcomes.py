"""How a job ended. Results and failures are in the run's folder; this is the rest."""

from dataclasses import dataclass

from outrange.core.errors import InputError

LESS_MEMORY = "Lower train.batch_size, the model's size or the number of workers."


class CannotTravelError(InputError):
    """A job holds something that another process cannot get."""


class PatchedError(CannotTravelError):
    """The program has changed something in a library, and a worker lacks the change."""


@dataclass(frozen=True)
class Outcome:
    held: bool = False
    """It was not begun, as when another process has one of its runs."""
    death: str = ""
    """The cause, if it kept killing its worker."""
    lost_gpu: bool = False
    """Its process can no longer use the GPU, and so must take no other job."""
