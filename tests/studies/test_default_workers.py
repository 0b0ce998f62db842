"""With no option, small runs get a worker for each core, and the results stay the same."""

import io
import json

import pytest
import torch
from commands import TRANSFORMER, results_of, run_apart, write_model, write_study
from rich.console import Console

from helpers import small_setup
from outrange.engine import limits
from outrange.engine.code_paths import choose_path
from outrange.runs import progress
from outrange.runs.progress import Reporter, StepNews
from outrange.store.folders import StudyFolder
from outrange.studies.atlas.protocol import protocol_for
from outrange.studies.budgets import Course
from outrange.studies.spec.groups import expand
from outrange.studies.spec.study_file import Study
from outrange.studies.workers import jobs, local

GIGABYTE = 1 << 30


def two_cores():
    local.MIN_STEPS_TO_SHARE = 4
    local.workers_at_hand = local.cores_at_hand = lambda: 2
    torch.set_num_threads(2)


def test_results_do_not_depend_on_the_number_of_workers(tmp_path):
    study, logs = write_study(tmp_path), {}
    for name, options in {"default": [], "here": ["--workers=0"], "one": ["--workers=1"]}.items():
        arguments = study, tmp_path / name, "--set=seeds=[0,1]", *options
        code, logs[name] = run_apart(*arguments, before=two_cores)
        assert code == 0
        assert results_of(tmp_path / name) == results_of(tmp_path / "default")
        for file in (tmp_path / name).glob("runs/*/environment.json"):
            assert json.loads(file.read_text())["code_path"]["threads"] == 1
    assert ("workers: 2" in logs["default"], "workers" in logs["here"]) == (True, False)


@pytest.mark.parametrize("setting", ["train.steps=3", "train.threads=2"], ids=["short", "large"])
def test_short_studies_and_large_runs_stay_in_the_process(tmp_path, setting):
    options = "--set=seeds=[0,1]", f"--set={setting}"
    code, log = run_apart(write_study(tmp_path), tmp_path / "out", *options, before=two_cores)
    assert (code, "workers" in log) == (0, False)


@pytest.mark.parametrize("way", ["dumps", "loads"])
def test_what_cannot_travel_is_done_in_the_process(tmp_path, way):
    def before():
        two_cores()
        setattr(*((jobs.cloudpickle, way) if way == "dumps" else (jobs.os, "chdir")), broken)

    def broken(*arguments):
        if way == "loads":
            jobs.pickle.loads = lambda order: 1 / 0
        else:
            raise TypeError("cannot pickle")

    study = write_study(tmp_path, TRANSFORMER, write_model(tmp_path / "mine.py"))
    code, log = run_apart(study, tmp_path / "out", before=before)
    assert (code, "go on in this process" in log) == (0, True), log
    assert len(list(tmp_path.glob("out/runs/*/tests/*.parquet"))) == 4


V2, V1 = "0::/job/step\n", "5:memory:/job/step\n3:cpu,cpuacct:/job/step\n0::/\n"


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """It has 8 cores and 64 GB, and the control groups that the test lays out."""
    monkeypatch.setattr(limits, "CGROUPS", tmp_path)
    monkeypatch.setattr(limits, "OWN_CGROUP", tmp_path / "own")
    monkeypatch.setattr(limits.loky, "cpu_count", lambda: 8)
    memory = limits.psutil.virtual_memory()._replace(available=64 * GIGABYTE)
    monkeypatch.setattr(limits.psutil, "virtual_memory", lambda: memory)
    for name in "OMP_NUM_THREADS", "SLURM_MEM_PER_NODE":
        monkeypatch.delenv(name, raising=False)

    def lay_out(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n".replace("\n\n", "\n"))

    return lay_out


@pytest.mark.parametrize(
    ("files", "gigabytes"),
    [
        ({}, 64),
        ({"own": V2, "job/memory.max": "max", "job/memory.current": GIGABYTE}, 64),
        ({"own": V2, "job/memory.max": 5 * GIGABYTE, "job/step/memory.max": 9 * GIGABYTE}, 5),
        ({"own": V2, "job/memory.high": GIGABYTE, "job/memory.current": 2 * GIGABYTE}, 0),
        (
            {
                "own": V2,
                "job/memory.max": 8 * GIGABYTE,
                "job/memory.current": 7 * GIGABYTE,
                "job/memory.stat": f"anon 5\ninactive_file {GIGABYTE}\nactive_file {GIGABYTE}",
            },
            3,
        ),
        (
            {
                "own": V1,  # Docker shows the container's own group as the root
                "memory/memory.limit_in_bytes": 8 * GIGABYTE,
                "memory/memory.usage_in_bytes": 5 * GIGABYTE,
                "memory/memory.stat": f"inactive_file 0\ntotal_inactive_file {GIGABYTE}",
            },
            4,
        ),
        ({"own": V1, "memory/job/memory.limit_in_bytes": 9223372036854771712}, 64),
    ],
)
def test_the_memory_at_hand_is_what_the_tightest_limit_leaves(machine, files, gigabytes):
    machine(files)
    assert limits.memory_at_hand() == gigabytes * GIGABYTE


def quota_v1(microseconds):
    folder = "cpu,cpuacct/job/cpu.cfs"
    return {"own": V1, f"{folder}_quota_us": microseconds, f"{folder}_period_us": 100_000}


@pytest.mark.parametrize(
    ("variables", "files", "expected"),
    [
        ({}, {"own": V2, "job/cpu.max": "max 100000"}, 8),
        ({}, {"own": V2, "job/cpu.max": "250000 100000"}, 3),
        ({}, quota_v1(-1), 8),
        ({}, quota_v1(200_000), 2),
        ({}, {"own": V2, "job/memory.max": int(3.5 * local.WORKER_BYTES)}, 3),
        ({"OMP_NUM_THREADS": "2"}, {}, 2),
        ({"SLURM_MEM_PER_NODE": "1000"}, {}, 0),
    ],
)
def test_workers_keep_within_the_cores_and_the_memory(
    machine, monkeypatch, variables, files, expected
):
    machine(files)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert local.workers_at_hand() == expected


@pytest.fixture
def pools(machine, monkeypatch, tmp_path):
    """Gives the device, workers and runs of each pool, on the machine with a GPU added."""

    def of(study, free=80, is_named=False):
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda gpu: (free * GIGABYTE, None))
        monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
        study, folder = Study.parse(study), StudyFolder(tmp_path)
        groups = expand(study, tmp_path)
        runs = [Course(group, folder).seed_run(seed) for group in groups for seed in study.seeds]
        found = local.worker_pools(runs, jobs.Placement("cuda", is_named))
        return [(place.device, workers, len(shared)) for place, workers, shared in found]

    return of


def ten_seeds(model="transformer", **train):
    tables = {"tasks": ["parity-check"], "models": [model], "train": {"batch_size": 4, **train}}
    return {"name": "study", "seeds": list(range(10)), **tables}


@pytest.mark.parametrize(
    ("train", "gpu_gigabytes", "host_gigabytes", "workers"),
    [
        ({}, 80, 64, 8),
        ({}, 16, 64, 3),
        ({}, 6, 64, 0),
        ({}, 80, 8, 2),
        ({"steps": 10}, 80, 64, 0),
        ({"batch_size": 60_000, "threads": 1}, 80, 64, 0),
        ({"runs_at_once": 1}, 80, 64, 0),
        ({"runs_at_once": 5, "batch_size": 60_000, "steps": 10}, 16, 64, 5),
        ({"runs_at_once": 5}, 80, 8, 2),
    ],
)
def test_runs_share_a_gpu_within_its_memory_and_the_hosts(
    machine, pools, train, gpu_gigabytes, host_gigabytes, workers
):
    machine({"own": V2, "job/memory.max": host_gigabytes * GIGABYTE})
    assert pools(ten_seeds(**train), gpu_gigabytes) == ([("cuda", workers, 10)] if workers else [])


def test_a_profiles_runs_share_a_gpu(pools):
    study = protocol_for("attention", {}, None, quick=True).study
    assert pools(study) == [("cuda", 8, len(study["tasks"]))]


def test_the_orbit_machine_takes_the_cores_unless_a_gpu_is_named(pools):
    assert pools(ten_seeds("orbit-machine")) == [("cpu", 8, 10)]
    assert pools(ten_seeds("orbit-machine"), is_named=True) == [("cuda", 8, 10)]


@pytest.mark.parametrize(
    ("train", "files", "threads"),
    [
        ({}, {}, 1),
        ({"batch_size": 60_000}, {}, 6),
        ({"batch_size": 60_000}, quota_v1(200_000), 2),
        ({"threads": 3}, quota_v1(200_000), 3),
    ],
)
def test_a_small_run_takes_one_thread_and_a_large_one_its_quota(
    machine, monkeypatch, train, files, threads
):
    machine(files)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 6)
    setup = small_setup(train=train)
    assert choose_path(setup.new_model(0), setup.task, setup.train, "cpu", print).threads == threads


@pytest.mark.parametrize("is_terminal", [True, False])
def test_each_worker_s_run_shows_its_time_left(monkeypatch, is_terminal):
    console = Console(file=io.StringIO(), force_terminal=is_terminal, width=100)
    monkeypatch.setattr(progress, "Console", lambda **options: console)
    reporter = Reporter(True)
    for step, seconds in (0, 0), (25, 30):
        for label in "first", "second":
            reporter.note(StepNews(label, 100, step, seconds))
    reporter.note("a line, under which the bars are drawn again")
    if is_terminal:
        reporter._show_step._bars.refresh()
    for label in "first", "second":
        reporter.note(StepNews(label, 100, is_over=True))
    lines = [line for line in console.file.getvalue().splitlines() if "0:01:30 left" in line]
    assert all(any(label in line for line in lines) for label in ("first", "second"))
