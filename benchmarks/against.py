"""Measures the speed of small runs, most of it in turns with an earlier source.

    mkdir earlier && git archive COMMIT | tar -x -C earlier
    python benchmarks/against.py earlier/src [PART...] [--record] [--machine TEXT]

The parts are rivals, steps, recent, study, matrix, growth, features and demo, and by default all.
`--record` stores their tables in the manual's results. Nothing else should run meanwhile.
"""

import argparse
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import cache
from itertools import cycle
from pathlib import Path
from statistics import geometric_mean, median

import torch

import outrange

ROOT = Path(__file__).absolute().parents[1]
OWN = ROOT / "src"
ONE_THREAD = {"OMP_NUM_THREADS": "1"}
TURNS, STEPS_IN_A_TURN = 5, 5
STEP_TASKS = {
    "mqar": {"length": 32, "pairs": 8, "symbols": 32, "train_examples": "fresh"},
    "parity-check": {"train_lengths": [1, 20], "test_lengths": [[21, 64], [65, 256]]},
}
RECENT_MIXERS = "path", "mamba3", "kda", "pd-ssm", "slstm", "mlstm"
TINY_STUDY = """
name = "tiny"
seeds = [0]
tasks = [{ name = "parity-check", train_lengths = [1, 20], test_lengths = [[21, 64]] }]
models = [{ name = "transformer", width = 32, layers = 1 }]
train = { steps = 100, batch_size = 32 }
eval = { examples = 100 }
"""


def start(source, *arguments, **variables):
    """Start Python on a source, with pipes to its input and output."""
    environment = {**os.environ, "PYTHONPATH": str(source), "PYTHONUNBUFFERED": "1", **variables}
    command, pipe = [sys.executable, *map(str, arguments)], subprocess.PIPE
    return subprocess.Popen(command, env=environment, text=True, stdin=pipe, stdout=pipe)


def table(caption, columns, rows):
    cells = [[c if isinstance(c, str) else f"{c:.2f}" for c in row] for row in rows]
    return {"caption": caption, "columns": columns, "rows": cells}


def rivals(earlier):
    names = ["atlas-torch", "atlas-compiled", "atlas-jax"]
    result = outrange.benchmark(names, device="cpu")
    rows = [
        [one.baseline, 32_000 / one.ours.median, 32_000 / one.theirs.median, one.speedup.median]
        for one in result.comparisons
    ]
    for name, cause in result.skipped.items():
        print(f"Skipped {name}: {cause}", file=sys.stderr)
    caption = "This is one step of the atlas's attention on `mqar`, on one thread."
    return [table(caption, ["Beside", "Our ms", "Their ms", "Speedup"], rows)]


def serve_steps():
    """Take steps of the case that each line of input describes, and print their CPU time."""
    try:
        from outrange.bench.cases import Case, our_work, path_of
        from outrange.engine.hardware import running_on
    except ImportError:  # where release 0.2.0 has them
        from outrange.bench.cases import Case
        from outrange.bench.sides import our_work, path_of
        from outrange.engine.devices.hardware import running_on

    with ExitStack() as running:

        @cache
        def work_of(line):
            case = Case("", "", *json.loads(line))
            running.close()
            running.enter_context(running_on(path := path_of(case, "cpu", log)))
            return our_work(case, path, log)

        for line in sys.stdin:
            work, started = work_of(line), time.process_time()
            for _ in range(STEPS_IN_A_TURN):
                work()
            print((time.process_time() - started) / STEPS_IN_A_TURN)


def log(text):
    print(text, file=sys.stderr)


def atlas_cases(others, only=None):
    """Give the task, model and training of the older mixers, and of others in their frame."""
    from outrange.studies.atlas.protocol import atlas_study, known_models
    from outrange.studies.spec.groups import expand

    atlas = atlas_study()
    known = known_models(atlas).values()
    models = [model for model in known if "mixer" in model and model["mixer"] not in RECENT_MIXERS]
    added = [{**models[0], "label": label, "mixer": mixer} for label, mixer in others.items()]
    models = [model for model in models if only in (None, model["label"])] + added
    train = {key: atlas.train[key] for key in ("optimizer", "batch_size", "precision")}
    for task in ({"name": name, **options} for name, options in STEP_TASKS.items()):
        study = atlas.model_copy(update={"tasks": [task], "models": models})
        for model, group in zip(models, expand(study, ROOT), strict=True):
            matched = {"ffn_width": group.trials[0].setup.model_part.options.ffn_width}
            parts = [
                (part["name"], {k: v for k, v in part.items() if k not in ("name", "label")})
                for part in (task, model | matched)
            ]
            yield model["label"], task["name"], [*parts, train]


def step_seconds(side, case):
    print(json.dumps(case), file=side.stdin, flush=True)
    return float(side.stdout.readline())


def steps(earlier):
    found, layer = {}, f"{ROOT / 'benchmarks' / 'plain_layer.py'}:GatedMean"
    with ExitStack() as stack:
        sides = [
            stack.enter_context(start(source, __file__, "--serve", **ONE_THREAD))
            for source in (earlier, OWN)
        ]
        for model, task, case in atlas_cases({"a plain layer": layer}):
            _, *turns = ([step_seconds(side, case) for side in sides] for _ in range(1 + TURNS))
            speedup = median(before / now for before, now in turns)
            found.setdefault(model, {})[task] = 1000 * median(now for _, now in turns), speedup
    rows = [[m, *(x for task in STEP_TASKS for x in by[task])] for m, by in found.items()]
    *mixers, plain = rows
    mean = ["Geometric mean", *map(geometric_mean, zip(*(row[1:] for row in mixers), strict=True))]
    columns = [f"{what} on `{task}`" for task in STEP_TASKS for what in ("Our ms", "Speedup")]
    caption = "This is one step of each mixer of 0.2.0 on one thread, and of a user's layer."
    return [table(caption, ["Mixer", *columns], [*mixers, mean, plain])]


def recent(earlier):
    cases = [*atlas_cases({name: name for name in RECENT_MIXERS}, "gated-deltanet")]
    found = {}
    with start(OWN, __file__, "--serve", **ONE_THREAD) as side:
        for model, task, case in cases:
            pair = next(known for _, own, known in cases if own == task), case
            _, *turns = ([step_seconds(side, one) for one in pair] for _ in range(1 + TURNS))
            share = median(ours / theirs for theirs, ours in turns)
            found.setdefault(model, []).extend([1000 * median(ours for _, ours in turns), share])
    columns = [f"{what} on `{task}`" for task in STEP_TASKS for what in ("Our ms", "Ratio")]
    caption = "This is a step in the atlas's frame, and its ratio to `gated-deltanet`'s."
    return [table(caption, ["Mixer", *columns], [[name, *found[name]] for name in RECENT_MIXERS])]


def time_study(source, study, out, **variables):
    """Give the seconds until `outrange run` prints its first result, and until it ends."""
    arguments = "-m", "outrange", "run", study, "--out", out, "--device", "cpu"
    started = time.monotonic()
    with start(source, *arguments, **variables) as process:
        first = process.stdout.readline()
        to_verdict = time.monotonic() - started
        log(first + process.stdout.read())
    if process.returncode:
        sys.exit(f"The study failed with {source}.")
    return to_verdict, time.monotonic() - started


def compared(caption, names, before, now):
    rows = [[n, old, new, new / old] for n, old, new in zip(names, before, now, strict=True)]
    return [table(caption, ["Work", "Earlier seconds", "Our seconds", "Our share"], rows)]


def study(earlier):
    times = {earlier: [], OWN: []}
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "tiny.toml")).write_text(TINY_STUDY)
        for source, _ in zip(cycle(times), range(6)):  # the first turn may compile kernels
            first, again = (time_study(source, file, f"{folder}/out", **ONE_THREAD) for _ in "12")
            times[source].append([*first, again[1]])
            shutil.rmtree(f"{folder}/out")
    names = "From the start to the verdict", "To the finished report", "Again, with nothing to do"
    best = ([*map(min, zip(*turns, strict=True))] for turns in times.values())
    return compared(
        "This is a study of 100 steps on one thread, at its best of three.", names, *best
    )


def demo(earlier):
    seconds = []
    for source in earlier, OWN:
        with tempfile.TemporaryDirectory() as folder:
            cold = {"NUMBA_CACHE_DIR": f"{folder}/kernels"}
            seconds.append(time_study(source, "quickstart", f"{folder}/out", **cold)[1:])
    return compared("This is a first `make demo`, which compiles kernels.", ["Demo"], *seconds)


def matrix(earlier):
    from dataclasses import replace

    from outrange.bench import compare
    from outrange.bench.cases import CASES, our_work, path_of
    from outrange.engine.hardware import running_on

    case = replace(CASES["paper"], train={**CASES["paper"].train, "precision": "fp32"})
    path, cpu = path_of(case, "cpu", log), torch.device("cpu")
    speeds, rate = {}, 0
    with running_on(path):
        (work := our_work(case, path, log))()
        for first, count in (1, 3), (4, 16), (20, 20):
            seconds = compare.seconds_of(work, count, cpu) / count
            speeds[f"{first + 1} to {first + count}"] = (
                compare.work_of_a_step(case, first, count)[1] / seconds
            )
            rate = max(rate, compare.matrix_rate(cpu, "fp32"))
    rows = [
        [steps, f"{ours / 1e9:.0f}", f"{rate / 1e9:.0f}", f"{ours / rate:.0%}"]
        for steps, ours in speeds.items()
    ]
    columns = ["Steps", "Our GFLOP/s", "The matrix rate", "Our share"]
    caption = f"This is the training of the paper's Transformer in fp32, on {path.threads} threads."
    return [table(caption, columns, rows)]


def features(earlier):
    script = ROOT / "benchmarks" / "features.py"
    with tempfile.TemporaryDirectory() as folder, start(OWN, script, folder, **ONE_THREAD) as child:
        rows = [json.loads(line) for line in child.stdout]
    if child.returncode:
        sys.exit("A feature failed.")
    caption = "This is the processor time of each feature in seconds, on one thread."
    return [table(caption, ["Feature", "Input", "By the command", "From Python"], rows)]


def growth(earlier):
    from scaling import TENFOLD

    rows = []
    for name in TENFOLD:
        with start(OWN, ROOT / "benchmarks" / "scaling.py", "study", name, **ONE_THREAD) as child:
            rows.append([name, *json.loads(child.stdout.read())])
    caption = "This is the processor time of a tiny study with its report."
    return [table(caption, ["Study", "Seconds", "Memory in GB"], rows)]


# Growth goes first, since a child's peak of memory starts from its parent's.
PARTS = {
    part.__name__: part for part in (growth, rivals, steps, recent, study, matrix, features, demo)
}


def record(part, tables, seconds, given):
    """Store a part's tables, and give them a place on the results page if they have none."""
    import results_page

    name, page = "scaling-time" if part == "growth" else f"speed-{part}", results_page.PAGE
    commit = subprocess.check_output(["git", "rev-parse", "--short", "HEAD"], cwd=ROOT, text=True)
    summary = {
        "command": f"python benchmarks/against.py {given.name}/src {part}",
        "machine": given.machine or torch.cpu.get_capabilities()["cpu_name"],
        "versions": f"Python {platform.python_version()} and torch {torch.__version__}",
        "time": f"{seconds:.0f} seconds",
        "release": outrange.__version__,
        "commit": commit.strip(),
        "transcribed": False,
        "tables": tables,
    }
    results_page.store(summary, page.with_suffix("") / f"{name}.json")
    text, place = page.read_text(encoding="utf-8"), f"<!-- results: {name} -->\n"
    if place not in text:
        text = text.replace("### Scaling\n", f"{place}<!-- end -->\n\n### Scaling\n")
        page.write_text(text, encoding="utf-8")
    results_page.main([])


def main():
    sys.path.append(str(ROOT / "tools"))
    from results_page import lay_out

    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("earlier", type=Path, help="The src folder of the earlier source.")
    parser.add_argument("parts", nargs="*", help=f"Any of {', '.join(PARTS)}.")
    parser.add_argument("--record", action="store_true", help="Store the tables in the manual.")
    parser.add_argument("--machine", help="By default, the processor's name.")
    given = parser.parse_args()
    if not (given.earlier / "outrange").is_dir() or set(given.parts) - set(PARTS):
        parser.error(f"Give a folder that holds outrange/, and any of {', '.join(PARTS)}.")
    given.name = given.earlier.absolute().parent.name
    for part in (part for part in PARTS if part in (given.parts or PARTS)):
        started = time.monotonic()
        tables = PARTS[part](given.earlier.absolute())
        for one in tables:
            print(f"{one['caption']}\n\n{lay_out(one)}\n", flush=True)
        if given.record:
            record(part, tables, time.monotonic() - started, given)


if __name__ == "__main__":
    serve_steps() if sys.argv[1:] == ["--serve"] else main()
