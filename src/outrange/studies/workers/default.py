"""Where jobs go when no option says: small runs to a worker for each core, the others here."""

import os
from collections.abc import Iterator, Sequence

from outrange.engine.limits import cores_at_hand, memory_at_hand
from outrange.runs.progress import Reporter
from outrange.runs.run import Run
from outrange.runs.sizes import Sizes
from outrange.studies.workers.jobs import Finisher, Placement, finish_here
from outrange.studies.workers.local import local_workers
from outrange.studies.workers.outcomes import CannotTravelError, Outcome

# Starting a worker takes as long as this many steps of a small model.
MIN_STEPS_TO_SHARE = 500
# A worker with torch loaded, and the largest pass of a small run: orbit, tested on long inputs.
WORKER_BYTES = 2e9


def workers_at_hand() -> int:
    """OMP_NUM_THREADS is how people keep a program to a few cores, so it counts here too."""
    threads = os.environ.get("OMP_NUM_THREADS", "")
    cores = min(cores_at_hand(), int(threads)) if threads.isdecimal() else cores_at_hand()
    return int(min(cores, memory_at_hand() // WORKER_BYTES))


def _steps_left(run: Run) -> int:
    return run.setup.train.steps if run.setup.train and not run.folder.fit() else 0


def default_finisher(placement: Placement, reporter: Reporter) -> Finisher:
    count, sizes = workers_at_hand() if placement.device == "cpu" else 1, Sizes()

    def finish(runs: Sequence[Run]) -> Iterator[tuple[Run, Outcome]]:
        left = {id(run): run for run in runs}
        small = [run for run in runs if count > 1 and sizes.is_small(run.setup)]
        small.sort(key=_steps_left, reverse=True)  # so that no worker ends long after the others
        if sum(map(_steps_left, small[1:])) >= MIN_STEPS_TO_SHARE:
            asked = min(count, len(small))
            with local_workers(asked, placement, reporter, stay_on=CannotTravelError) as workers:
                for run, outcome in workers(small):
                    yield left.pop(id(run)), outcome
        yield from finish_here(list(left.values()), placement, reporter)

    return finish
