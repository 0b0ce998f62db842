"""Commands in processes of their own, forked from one that has loaded torch already."""

import ctypes
import gc
import json
import multiprocessing
import os
import signal
import sys
import time
import warnings
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from itertools import count

import psutil
import pytest
import torch
from shortcuts import cheapen, skip_page

from outrange.cli.main import main
from outrange.studies import patches
from outrange.studies.workers import process
from outrange.studies.workers.serve import serve

PRELOADED = [
    *("outrange.cli.main", "outrange.studies.execution", "outrange.studies.workers.cluster"),
    *("outrange.models.transformer", "outrange.tasks.periodic.single", "distributed", "pytest"),
    *("torch._dynamo", "torch.profiler._cupti_monitor", "email.policy", "pyarrow.pandas_compat"),
    "pandas.core.arrays.arrow.extension_types",
]
# A process that has used a GPU cannot be forked, and a fresh server costs seconds.
FORKS_ITSELF = sys.platform == "linux" and not torch.cuda.device_count()
FORKER = multiprocessing.get_context("fork" if FORKS_ITSELF else "forkserver")
FORKER.set_forkserver_preload(PRELOADED)
PATIENCE = 180
_numbers = count()


def _end_openmp_threads():
    """A forked process would wait forever for the threads that an earlier test left here."""
    for path in {part.path for part in psutil.Process().memory_maps() if "libgomp" in part.path}:
        ctypes.CDLL(path).omp_pause_resource_all(2)


STUDY = """
name = "tiny"
seeds = [0]
tasks = [{{name = "periodic", train_periods = [4, 5], train_examples = 64}}]
models = [{}]
train = {{steps = 4, batch_size = 4, checkpoint_seconds = 0}}
eval = {{examples = 4, curve_points = 1, splits = ["hollow"], generate = false}}
"""
TRANSFORMER = (
    '{name = "transformer", width = 8, layers = 1, heads = 1, ffn_width = 8, dropout = 0.1}'
)
MODEL = """import itertools, os, pathlib, signal, time, torch, outrange
{imports}
class Mine(outrange.TokenModel):
    def __init__(self, options, vocabulary):
        super().__init__(options, vocabulary)
        self.table = torch.nn.Embedding(len(vocabulary), len(vocabulary))
        self.counter = itertools.count(1)  # no checkpoint holds it, so each attempt counts anew

    def forward(self, batch):
        if self.training and torch.is_grad_enabled():
            step = next(self.counter)
            {in_training}
        return self.table(batch.tokens)
"""


def write_study(folder, *models):
    (folder / "study.toml").write_text(STUDY.format(", ".join(models or [TRANSFORMER])))
    return folder / "study.toml"


def write_model(file, in_training="pass", imports=""):
    file.write_text(MODEL.format(in_training=in_training, imports=imports))
    return f'{{name = "{file}:Mine"}}'


def hanging(switch):
    """A line for write_model: while `switch` exists, step 3 writes its process's id and waits."""
    return (
        f"if step == 3 and os.path.exists('{switch}'): "
        f"pathlib.Path('{switch}').write_text(str(os.getpid())); time.sleep({PATIENCE})"
    )


def hanging_process(switch):
    return psutil.Process(int(wait_for(switch.read_text)))


def die_at(moment):
    """Each write has two moments: just before its file is renamed, and just after."""
    moments, replace = count(1), os.replace

    def pass_moment():
        if next(moments) == moment:
            os.kill(os.getpid(), signal.SIGKILL)

    def replace_or_die(source, target):
        pass_moment()
        replace(source, target)
        pass_moment()

    os.replace = replace_or_die


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


def has_ended(other):
    with suppress(psutil.NoSuchProcess):
        return other.status() == psutil.STATUS_ZOMBIE
    return True


def results_of(out):
    """All that a study gives, but for its timings."""
    kinds = "*/weights.safetensors", "*/curves.csv", "*/tests/*.parquet"
    files = [path for kind in kinds for path in (out / "runs").glob(kind)]
    summary = json.loads(
        (out / "summary.json").read_text(),
        object_hook=lambda values: {k: v for k, v in values.items() if not k.endswith("seconds")},
    )
    assert files
    return summary, {path.relative_to(out): path.read_bytes() for path in files}


class ForkedWorker:
    """Stands in for the Popen of a new worker, to save the seconds that torch takes to load."""

    def __init__(self, slot, threads, workers=1):
        (inbox, stdin), (stdout, outbox) = os.pipe(), os.pipe()
        self.pid = os.fork()
        if not self.pid:
            try:
                gc.freeze()
                os.setpgid(0, 0)
                os.dup2(inbox, 0)
                os.dup2(outbox, 1)
                os.closerange(3, 1024)
                serve(slot, threads, workers)
            finally:
                os._exit(1)
        os.close(inbox)
        os.close(outbox)
        self.stdin, self.stdout = os.fdopen(stdin, "wb"), os.fdopen(stdout, "rb")

    def kill(self):
        os.kill(self.pid, 9)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.stdout.close()
        with suppress(BrokenPipeError):
            self.stdin.close()
        self.returncode = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])


def patch_only_the_command():
    """A `before` that replaces torch.sigmoid, though not for the workers that are forked."""
    launch, sigmoid, torch.sigmoid = process.launch, torch.sigmoid, torch.tanh
    patches._is_watched = lambda name: name == "torch"

    def launch_without(*arguments):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(torch, "sigmoid", sigmoid)
            return launch(*arguments)

    process.launch = launch_without


def _child(log, action, before):
    gc.freeze()  # a collection would copy every page of the parent
    os.setsid()
    os.dup2(os.open(log, os.O_WRONLY), 2)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    cheapen(pytest.MonkeyPatch())
    skip_page(pytest.MonkeyPatch())
    process.launch = ForkedWorker
    patches._PACKAGES = ()  # a forked worker has every patch, and looking takes time
    if before:
        before()
    action()


@contextmanager
def started(folder, action, before=None):
    """A process with its standard error in `log`. `before` is called in it first."""
    log = folder / f"{next(_numbers)}.log"
    log.touch()
    if FORKS_ITSELF:
        _end_openmp_threads()
    child = FORKER.Process(target=_child, args=(log, action, before))
    with warnings.catch_warnings(action="ignore"):  # of forking beside xdist's threads
        for module in PRELOADED:
            with suppress(ImportError):
                import_module(module)
        child.start()
    child.log = log
    try:
        yield child
    finally:
        child.kill()
        child.join()


def _main(arguments):
    sys.argv = ["outrange", *map(str, arguments)]
    main()


def running(study, out, *options, before=None):
    arguments = ["run", study, "--out", out, "--device=cpu", *options]
    return started(study.parent, partial(_main, arguments), before)


def ending(child):
    child.join(PATIENCE)
    return child.exitcode, child.log.read_text()


def run_apart(study, out, *options, before=None):
    with running(study, out, *options, before=before) as child:
        return ending(child)
