"""Workers, shards and Dask give the results of a plain run."""

import asyncio
import json
import os
import shutil
import signal
import socket
from contextlib import ExitStack, contextmanager
from functools import partial

import dask
import distributed
import psutil
import pytest
import torch
from commands import (
    TRANSFORMER,
    cheapen,
    ending,
    hanging,
    hanging_process,
    has_ended,
    patch_only_the_command,
    results_of,
    run_apart,
    running,
    skip_page,
    started,
    wait_for,
    write_model,
    write_study,
)
from own_code import QUICK, cell, layer, train, with_mixer

import outrange
from helpers import weights_of
from outrange.studies.workers import cluster, cluster_task, local
from outrange.studies.workers.process import Outcome
from outrange.studies.workers.shards import Shard


@pytest.fixture(autouse=True)
def cheap(monkeypatch):
    cheapen(monkeypatch)
    skip_page(monkeypatch)


def run(study, out, overrides=None, **options):
    return outrange.run_study(study, out, overrides=overrides, device="cpu", **options)


def flags(overrides):
    return [f"--set={key}={value}" for key, value in overrides.items()]


@pytest.fixture
def tuned(tmp_path):
    study = write_study(tmp_path)
    study.write_text(study.read_text() + "tune.train.learning_rate = [0.001, 0.1]")
    run(study, tmp_path / "plain", {"seeds": [0, 1, 2]})
    return study, results_of(tmp_path / "plain")


def test_shards_end_with_the_whole_report_in_turn_apart_or_at_once(tuned, tmp_path):
    (study, expected), seeds = tuned, {"seeds": [0, 1, 2]}
    for done, shard in enumerate(["3/3", "1/3", "2/3"], 1):
        (group,) = run(study, tmp_path / "in turn", seeds, shard=shard).summary.groups
        assert sum(seed.verdict != "unfinished" for seed in group.runs) == done
    assert results_of(tmp_path / "in turn") == expected

    for number in 1, 2:
        run(study, tmp_path / str(number), seeds, shard=f"{number}/2")
        shutil.copytree(tmp_path / f"{number}/runs", tmp_path / "merged/runs", dirs_exist_ok=True)
    weights = weights_of(tmp_path / "merged")
    run(study, tmp_path / "merged", seeds)
    assert (weights_of(tmp_path / "merged"), results_of(tmp_path / "merged")) == (weights, expected)

    out = tmp_path / "at once"
    with ExitStack() as stack:
        shards = [running(study, out, *flags(seeds), f"--shard={i}/3") for i in range(3)]
        codes, logs = zip(*map(ending, list(map(stack.enter_context, shards))), strict=True)
    assert codes == (0, 0, 0)
    assert "".join(logs).count("trained in") == 4
    assert results_of(out) == expected


@pytest.mark.parametrize("first", [0, 1])
def test_shards_count_from_zero_or_one(first):
    shares = [Shard.parse(f"{number}/3").of(range(8)) for number in range(first, first + 3)]
    assert sorted(shares) == [[0, 3, 6], [1, 4, 7], [2, 5]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--shard=4/3"], "'4/3' is not a shard"),
        (["--shard=0/0"], "is not a shard"),
        (["--shard=2"], "as in --shard 2/8"),
        (["--workers=-1"], "Give --workers 0 or more"),
        (["--workers=2", "--scheduler=127.0.0.1:1"], "Give --workers or --scheduler"),
        (["--scheduler="], "address is empty"),
    ],
)
def test_bad_options_are_refused(cli, tmp_path, options, message):
    code, _, error = cli("run", "quickstart", "--out", tmp_path / "out", *options)
    assert (code, message in error) == (2, True)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("torch_threads", "asked", "expected"), [(64, 3, (3, 2)), (64, 20, (8, 1)), (1, 2, (2, 1))]
)
def test_cores_are_not_oversubscribed(monkeypatch, torch_threads, asked, expected):
    monkeypatch.setattr(local, "cores_at_hand", lambda: 8)
    monkeypatch.setattr(torch, "get_num_threads", lambda: torch_threads)
    assert local.share_cores(asked) == expected


def two_gpus_and_three_cores(folder):
    local.cores_at_hand = lambda: 3
    torch.cuda.device_count, torch.cuda.is_available = lambda: 2, lambda: True
    torch.cuda.get_arch_list = list
    torch.cuda.set_device = lambda index: (folder / f"{os.getpid()}.gpu").write_text(str(index))
    outrange.studies.workers.jobs.do_job = partial(finish_with_the_others, folder)


def finish_with_the_others(folder, *arguments):
    wait_for(lambda: len(list(folder.glob("*.gpu"))) == 3)
    return Outcome()


def test_workers_take_the_gpus_in_turn(tmp_path):
    options = "--set=seeds=[0,1,2]", "--workers=3", "--device=cuda"
    before = partial(two_gpus_and_three_cores, tmp_path)
    code, log = run_apart(write_study(tmp_path), tmp_path / "out", *options, before=before)
    assert code == 0, log
    assert sorted(file.read_text() for file in tmp_path.glob("*.gpu")) == ["0", "0", "1"]


def test_a_real_worker_process_keeps_chatter_out_of_the_output(tmp_path, capfd, monkeypatch):
    monkeypatch.setattr(local, "survey", lambda device: None)  # or `cheap` keeps the run here
    (tmp_path / "mine.py").write_text(
        "import outrange\nclass Mine(outrange.Predictor):\n    def predict(self, examples):\n"
        "        print('chatter')\n        return [outrange.Prediction(e.target) for e in examples]"
    )
    report = run(write_study(tmp_path, '{name = "mine.py:Mine"}'), tmp_path / "out", workers=1)
    output, log = capfd.readouterr()
    assert (output, "chatter" in log, "testing on id" in log) == ("", True, True)
    assert report.summary.groups[0].splits["id"]["exact_match"] == 1


def test_a_dead_worker_is_replaced(tmp_path):
    (switch := tmp_path / "switch").touch()
    study = write_study(tmp_path, write_model(tmp_path / "mine.py", hanging(switch)), TRANSFORMER)
    with running(study, tmp_path / "out", "--workers=2") as command:
        worker = hanging_process(switch)
        switch.unlink()
        worker.kill()
        code, log = ending(command)
    assert (code, "resuming at step 2" in log) == (0, True)
    run(study, tmp_path / "plain")
    assert results_of(tmp_path / "out") == results_of(tmp_path / "plain")


def test_a_run_that_kills_its_worker_fails_alone(tmp_path):
    study = write_study(tmp_path, write_model(tmp_path / "mine.py", "os._exit(7)"), TRANSFORMER)
    assert run_apart(study, tmp_path / "out", "--workers=1")[0] == 1
    report = outrange.build_report(tmp_path / "out")
    assert [group.verdict for group in report.summary.groups].count("failed") == 1
    assert "exited with status 7" in report.failures[0]


def test_a_run_that_gets_further_between_deaths_goes_on(tmp_path):
    model = write_model(tmp_path / "mine.py", "if step == 2: os._exit(7)")
    study = write_study(tmp_path, model)
    code, log = run_apart(study, tmp_path / "out", "--workers=1", "--set=train.steps=6")
    assert (code, "resuming at step 5" in log) == (0, True), log


def serve_dask(kind, **options):
    async def serve():
        async with kind(host="127.0.0.1", dashboard_address="127.0.0.1:0", **options) as server:
            await server.finished()

    # The scheduler's pages and the profiler take seconds to load and to run.
    settings = {"scheduler.http.routes": [], "worker.http.routes": []}
    settings |= {"worker.profile.enabled": False, "scheduler.allowed-failures": 1}
    with dask.config.set({f"distributed.{key}": value for key, value in settings.items()}):
        asyncio.run(serve())


@contextmanager
def dask_cluster(folder, workers, before=None):
    """The scheduler's address, and the processes: its own first."""
    file = folder / "scheduler.json"
    scheduler = partial(serve_dask, distributed.Scheduler, port=0, scheduler_file=file)
    with ExitStack() as stack:
        members = [stack.enter_context(started(folder, scheduler))]
        wait_for(lambda: file.exists() and file.read_text().endswith("}"))
        address = json.loads(file.read_text())["address"]
        options = {"scheduler_ip": address, "nthreads": 1, "local_directory": str(folder)}
        worker = partial(serve_dask, distributed.Worker, **options)
        members += [stack.enter_context(started(folder, worker, before)) for _ in range(workers)]
        yield address, members


def test_dask_gets_the_users_files_and_outlives_a_worker(tmp_path):
    (switch := tmp_path / "switch").touch()
    (own := tmp_path / "own" / "parts").mkdir(parents=True)
    (own / "beside.py").write_text("SEVEN = 7")
    model = write_model(own.parent / "mine.py", hanging(switch), "from parts.beside import SEVEN")
    study = write_study(tmp_path, model, TRANSFORMER)
    out, hidden = tmp_path / "out", tmp_path / "hidden"
    before = partial(hide_once_packed, own.parent, hidden)
    with (
        dask_cluster(tmp_path, 2) as (address, _),
        running(study, out, f"--scheduler={address}", before=before) as command,
    ):
        trainer = hanging_process(switch)
        switch.unlink()
        trainer.parent().kill()
        code, log = ending(command)
    assert (code, "resuming at step 2" in log) == (0, True), log
    assert has_ended(trainer)
    hidden.rename(own.parent)
    assert run_apart(study, tmp_path / "plain")[0] == 0
    assert results_of(out) == results_of(tmp_path / "plain")


def run_a_cell(address, folder):
    study = with_mixer(cell(layer("SCALE = 3", factor="SCALE"))["Layer"])
    study["train"] = {"max_steps": 2 * QUICK["train.steps"]}
    train(study, folder / "out", scheduler=address)
    train(study, folder / "plain")


def test_a_class_from_a_notebook_goes_to_dask_and_doubles_there(tmp_path):
    with (
        dask_cluster(tmp_path, 1) as (address, _),
        started(tmp_path, partial(run_a_cell, address, tmp_path)) as notebook,
    ):
        code, log = ending(notebook)
    assert code == 0, log
    assert results_of(tmp_path / "out") == results_of(tmp_path / "plain")


def hide_once_packed(folder, hidden):
    """Then the workers cannot have read the files themselves."""
    pack = cluster.pack

    def pack_and_hide(job, placement):
        packed = pack(job, placement)
        if folder.exists():
            shutil.move(folder, hidden)
        return packed

    cluster.pack = pack_and_hide


def test_on_dask_a_stop_ends_the_run_and_deaths_are_explained(tmp_path):
    (switch := tmp_path / "switch").touch()
    study = write_study(tmp_path, write_model(tmp_path / "mine.py", hanging(switch)))

    def next_trainer():
        trainer = hanging_process(switch)
        shutil.copyfile(os.devnull, switch)
        return trainer

    with dask_cluster(tmp_path, 3) as (address, (scheduler, *_)):
        with running(study, tmp_path / "stopped", f"--scheduler={address}") as command:
            trainer = next_trainer()
            command.terminate()
            assert ending(command)[0] == 128 + signal.SIGTERM
        wait_for(lambda: has_ended(trainer))

        # A resumed model would count its steps anew, and never reach the third.
        options = f"--scheduler={address}", "--set=train.checkpoint_seconds=999"
        with running(study, tmp_path / "deadly", *options) as command:
            for _ in range(2):
                # If the trainer still held its lock, the job would come back as a new one.
                trainer = next_trainer()
                (worker := trainer.parent()).suspend()
                trainer.kill()
                wait_for(partial(has_ended, trainer))
                worker.kill()
            code, log = ending(command)
        assert (code, "failed: 2 Dask workers died while they had it" in log) == (1, True), log

        with running(study, tmp_path / "lost", options[0]) as command:
            next_trainer()
            scheduler.kill()
            code, log = ending(command)
        assert (code, "lost the Dask scheduler" in log, "Traceback" in log) == (2, True, False), log


def test_time_limits_on_dask_do_not_fail_a_run_that_gets_further(tmp_path):
    (switch := tmp_path / "switch").touch()
    study = write_study(tmp_path, write_model(tmp_path / "mine.py", hanging(switch)))
    with (
        dask_cluster(tmp_path, 3) as (address, _),
        running(
            study, tmp_path / "out", f"--scheduler={address}", "--set=train.steps=6"
        ) as command,
    ):
        for _ in range(2):  # one more than allowed-failures
            trainer = hanging_process(switch)
            shutil.copyfile(os.devnull, switch)
            trainer.parent().kill()
        code, log = ending(command)
    assert (code, "resuming at step 4" in log) == (0, True), log


def test_neither_the_command_nor_its_workers_listen_on_any_address(tmp_path):
    (switch := tmp_path / "switch").touch()
    study = write_study(tmp_path, write_model(tmp_path / "mine.py", hanging(switch)))
    with (
        dask_cluster(tmp_path, 1) as (address, members),
        running(study, tmp_path / "out", f"--scheduler={address}") as command,
    ):
        trainer = hanging_process(switch)
        assert [listening(trainer.pid), listening(command.pid)] == [set(), set()]
        assert [listening(member.pid) for member in members] == [{"127.0.0.1"}] * 2


def test_a_patched_program_sends_no_run_to_dask(tmp_path):
    with dask_cluster(tmp_path, 0) as (address, _):
        arguments = write_study(tmp_path), tmp_path / "out", f"--scheduler={address}"
        code, log = run_apart(*arguments, before=patch_only_the_command)
    assert (code, "cluster, since this program has changed torch.sigmoid" in log) == (2, True), log


def listening(pid):
    sockets = psutil.Process(pid).net_connections("inet")
    return {one.laddr.ip for one in sockets if one.status == psutil.CONN_LISTEN}


def test_a_scheduler_that_is_no_address_is_refused_before_dask_starts_one(tmp_path):
    with pytest.raises(outrange.InputError, match=r"such as cluster\.scheduler_address"):
        run(write_study(tmp_path), tmp_path / "out", scheduler=True)


def see_an_older_copy():
    cluster_task.read_stamp = lambda folder: 1


def test_a_dask_worker_that_cannot_see_the_folder_is_named(tmp_path):
    with dask_cluster(tmp_path, 1, see_an_older_copy) as (address, _):
        code, log = run_apart(write_study(tmp_path), tmp_path / "out", f"--scheduler={address}")
    assert code == 2
    assert "the Dask worker at tcp://127.0.0.1:" in log
    assert f"cannot see {tmp_path / 'out'}. Give --out a folder on storage" in log


def be_impatient():
    cluster.CONNECT_SECONDS = 0.2


def test_an_unreachable_scheduler_is_named(tmp_path):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        option = f"--scheduler=127.0.0.1:{unused.getsockname()[1]}"
        code, log = run_apart(write_study(tmp_path), tmp_path / "out", option, before=be_impatient)
    assert (code, log.count("\n")) == (2, 1)
    assert "cannot reach a Dask scheduler at 127.0.0.1:" in log
    assert not (tmp_path / "out").exists()
