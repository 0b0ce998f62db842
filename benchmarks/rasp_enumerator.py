"""The enumerator's time and memory, each case in a process of its own."""

import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

from outrange import enumerate_programs

CASES = [
    {goal: last, "semantics": semantics, "long_probes": long_probes}
    for goal, last in [("max_depth", 3), ("max_size", 17)]
    for semantics in ["thesis", "causal"]
    for long_probes in [0, 16]
]


def measure(case: dict) -> str:
    wall, cpu = time.perf_counter(), time.process_time()
    counts = enumerate_programs(**case).counts
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
    return f"{case}: {wall:.2f} s, {cpu:.2f} CPU s, {peak:.0f} MB, {sum(counts):,} = {counts}"


if __name__ == "__main__":
    with ProcessPoolExecutor(max_workers=1, max_tasks_per_child=1) as pool:
        for line in pool.map(measure, CASES):
            print(line, flush=True)
