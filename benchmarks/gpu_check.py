"""The GPU tests, the quickstart and the benchmarks, within ten minutes and with no network.

    python benchmarks/gpu_check.py [FOLDER]

Each stage's output goes to a file as it is written, and results.json is rewritten after each
stage. The exit code is 1 unless every stage passed and the speed target was met.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
TOTAL_SECONDS = 570
SPEEDUP_TARGETS = {"paper": 20}


class Stage(NamedTuple):
    name: str
    seconds: float
    arguments: Sequence[str]
    """For Python."""


def stages(scratch: Path) -> list[Stage]:
    """The most telling come first, since the last may find no time left."""
    tests = ["-m", "pytest", "tests/engine/test_speed_paths.py", "-p", "no:cacheprovider", "-k"]
    quickstart = ["run", "quickstart", "--out", str(scratch / "quickstart")]

    def outrange(*arguments: str) -> list[str]:
        return ["-m", "outrange", *arguments, "--device", "cuda", "--json"]

    def bench(name: str) -> Stage:
        return Stage(name, 150, outrange("bench", name, "--repeats", "1"))

    return [
        Stage("tests", 150, [*tests, "gpu"]),
        Stage("quickstart", 120, outrange(*quickstart)),
        *map(bench, SPEEDUP_TARGETS),
        Stage("fla", 150, [*tests, "keep_flas_kernels"]),
        *map(bench, ["thesis", "mamba", "rwkv", "decoding"]),
    ]


def run_stage(stage: Stage, seconds: float, folder: Path) -> str:
    paths = [str(ROOT / "src"), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "PYTHONUNBUFFERED": "1"}
    with (
        (folder / f"{stage.name}.out").open("w") as output,
        (folder / f"{stage.name}.log").open("w") as log,
        subprocess.Popen(
            [sys.executable, *stage.arguments],
            stdout=output,
            stderr=log,
            cwd=ROOT,
            env=environment,
            process_group=0,  # so that a benchmark's baseline ends with it
        ) as child,
    ):
        try:
            return "failed" if child.wait(seconds) else "passed"
        except subprocess.TimeoutExpired:
            return "ran out of time"
        finally:
            if child.poll() is None:
                os.killpg(child.pid, signal.SIGKILL)


def check(planned: Sequence[Stage], folder: Path, total_seconds: float = TOTAL_SECONDS) -> bool:
    folder.mkdir(parents=True, exist_ok=True)
    deadline, results = time.monotonic() + total_seconds, {}
    for stage in planned:
        started = time.monotonic()
        seconds = min(stage.seconds, deadline - started)
        result = {"state": run_stage(stage, seconds, folder) if seconds > 0 else "not begun"}
        if result["state"] == "passed" and (target := SPEEDUP_TARGETS.get(stage.name)):
            (found,) = json.loads((folder / f"{stage.name}.out").read_text())["comparisons"]
            result |= {"speedup": found["speedup"]["median"], "target": target}
            result["state"] = "passed" if result["speedup"] >= target else "missed its target"
        results[stage.name] = result | {"seconds": round(time.monotonic() - started)}
        (folder / "results.json").write_text(json.dumps(results, indent=2))
        print(f"{stage.name}: {results[stage.name]}", flush=True)
    return all(result["state"] == "passed" for result in results.values())


def main(folder: str = "out/gpu-check") -> int:
    import torch

    if not torch.cuda.is_available():
        print("gpu-check: torch sees no CUDA GPU here.", file=sys.stderr)
        return 2
    with tempfile.TemporaryDirectory() as scratch:
        return int(not check(stages(Path(scratch)), Path(folder)))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
