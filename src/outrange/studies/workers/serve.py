"""What a worker process runs: jobs come in on standard input; notes and outcomes go out."""

import io
import os
import pickle
import sys
import threading
from queue import SimpleQueue
from typing import Any, BinaryIO, NoReturn

from outrange.core.errors import InputError
from outrange.studies.workers.outcomes import CannotTravelError, Outcome


def serve(slot: int, threads: int) -> NoReturn:
    inbox, outbox = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # Whatever a user's code reads or prints stays out of the conversation.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    if isinstance(sys.stdout, io.TextIOWrapper):  # on Windows, a pipe gets a narrow code page
        sys.stdout.reconfigure(errors="backslashreplace")
    waiting: SimpleQueue[Any] = SimpleQueue()
    threading.Thread(target=_listen, args=(inbox, waiting), daemon=True).start()

    def send(message: object) -> None:
        sys.stdout.flush()
        try:
            outbox.write(pickle.dumps(message))
            outbox.flush()
        except OSError:  # the command has ended: EPIPE, or on Windows EINVAL
            os._exit(1)

    # Only now, so that the listener is already there during these seconds.
    import torch

    from outrange.engine.hardware import choose_device
    from outrange.runs.progress import Reporter
    from outrange.studies.workers.jobs import finish_job, unpack
    from outrange.studies.workers.patches import check_unpatched

    torch.set_num_threads(threads)
    while True:
        try:
            if not isinstance(order := waiting.get(), bytes):  # the survey that comes before jobs
                check_unpatched(order)
                send(Outcome())
                continue
            run, placement = unpack(order)
            name = placement.device if placement.device_is_named else "auto"
            # Only a cluster leaves the device open. Otherwise the command has said all this.
            device = choose_device(name, send if placement.device == "auto" else lambda text: None)
            if device == "cuda":  # which then means this GPU, so a run can resume on any worker
                torch.cuda.set_device(slot % torch.cuda.device_count())
            send(finish_job(run, device, placement.device_is_named, Reporter(False, send)))
        except CannotTravelError as error:
            send(type(error)(str(error)))
        except (InputError, OSError) as error:
            send(InputError(str(error)))


def _listen(inbox: BinaryIO, waiting: SimpleQueue[Any]) -> None:
    """The input closes however the parent ends, so no worker outlives it."""
    try:
        while True:
            waiting.put(pickle.load(inbox))
    finally:
        os._exit(1)


if __name__ == "__main__":
    serve(*map(int, sys.argv[1:]))
