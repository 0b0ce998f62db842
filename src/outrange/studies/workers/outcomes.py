"""How a job ended. Results and failures are in the run's folder; this is the rest."""

from dataclasses import dataclass

LESS_MEMORY = "Lower train.batch_size, the model's size or the number of workers."


@dataclass(frozen=True)
class Outcome:
    held: bool = False
    """It was not begun, as when another process has one of its runs."""
    death: str = ""
    """The cause, if it kept killing its worker."""
    lost_gpu: bool = False
    """Its process can no longer use the GPU, and so must take no other job."""
