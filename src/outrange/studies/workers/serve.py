"""What a worker process runs: jobs come in on standard input; notes and outcomes go out."""

import gc
import io
import os
import pickle
import sys
import threading
from queue import SimpleQueue
from typing import Any, BinaryIO, NoReturn

from outrange.core.errors import InputError
from outrange.studies.workers.process import CannotTravelError, Outcome, PatchedError


def serve(slot: int, threads: int, workers: int) -> NoReturn:
    """Do jobs until the input closes. This is number `slot` of the machine's `workers`."""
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

    gc.disable()  # imports make next to no garbage, and what they make lives as long as the worker
    # Only now, so that the listener is already there during these seconds.
    import torch

    from outrange.runs.progress import Reporter
    from outrange.studies.patches import first_patch
    from outrange.studies.workers.jobs import do_job, take_device, unpack

    gc.freeze()
    gc.enable()
    torch.set_num_threads(threads)
    while True:
        try:
            if not isinstance(order := waiting.get(), bytes):  # the survey that comes before jobs
                if patch := first_patch(order):
                    raise PatchedError(
                        f"this program has changed {patch}, and a worker would lack the change."
                    )
                send(Outcome())
                continue
            run, placement = unpack(order)
            placement = take_device(placement, slot, workers, send)
            send(do_job(run, placement, Reporter(False, send)))
        except CannotTravelError as error:
            send(type(error)(str(error)))
        except (InputError, OSError) as error:
            send(InputError(str(error)))


def _listen(inbox: BinaryIO, waiting: SimpleQueue[Any]) -> None:
    """Queue the orders. The input closes however the parent ends, so no worker outlives it."""
    try:
        while True:
            waiting.put(pickle.load(inbox))
    finally:
        os._exit(1)


if __name__ == "__main__":
    serve(*map(int, sys.argv[1:]))
