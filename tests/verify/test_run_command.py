"""`wfverify run` as a user starts it: on one core, on several, and on a Dask cluster on this machine's loopback."""

import errno
import json
import os
import shlex
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
from typer.testing import CliRunner

from wfverify import WrightFisher, machine
from wfverify.cli import app
from wfverify.runner import cluster
from wfverify.runner import run as runner
from wfverify.runner.workers import Stopped, Workers

SUITE = """
[[check]]
name = "values"
check = "lineage_values"
psis = [4]
taus = [0.5]

[[check]]
name = "draws"
check = "draw_law"
psi = 4
pi = [0.3, 0.7]
x0 = [1, 0]
tau = 0.1
draws = 3e6
"""
LONG = ["--draws", "3e7"]
# Progress is saved after every task, so that a short run shows what a long one would.
# A shell's background job ignores SIGINT, and its children would inherit that.
WFVERIFY = """
import signal, wfverify.cli, wfverify.runner.run
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGINT])
wfverify.runner.run.SECONDS_BETWEEN_SAVES = 0
wfverify.cli.app()
"""
LOOPBACK = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.toml").write_text(SUITE)


def run(*arguments):
    local = [] if {"--workers", "--scheduler"} & {*arguments} else ["--workers", "1"]
    return CliRunner().invoke(app, ["run", "mine.toml", *arguments, *local])


def outcomes(out="out"):
    return {f["name"]: f["outcome"] for f in json.loads(Path(out, "results.json").read_text())["findings"]}


@pytest.fixture(scope="module")
def expected(tmp_path_factory):
    """The outcomes of the long run on one core, undisturbed."""
    device = tmp_path_factory.mktemp("expected")
    (device / "mine.toml").write_text(SUITE)
    result = CliRunner().invoke(app, ["run", str(device / "mine.toml"), "--out", str(device), "--workers", "1", *LONG])
    assert result.exit_code == 0, result.output
    return outcomes(device)


@pytest.fixture
def start():
    with ExitStack() as stack:

        def start(*arguments, **options):
            process = stack.enter_context(subprocess.Popen([sys.executable, *arguments], text=True, **options))
            stack.callback(process.kill)
            start.processes.append(process)
            return process

        start.processes = []
        yield start


def wait_until(condition):
    deadline = time.monotonic() + 180
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def is_under_way():
    return any(Path("out/.progress").glob("*/1.npz"))


def test_a_run_writes_its_three_files_and_the_command_that_repeats_each_check():
    result = run("--seed", "5", "--verbose")
    assert result.exit_code == 0
    assert "[2/2] draws" in result.stderr
    assert sorted(path.name for path in Path("out").iterdir()) == ["index.html", "junit.xml", "results.json"]
    command = json.loads(Path("out/results.json").read_text())["findings"][1]["command"]
    assert CliRunner().invoke(app, [*shlex.split(command)[1:], "--workers", "1"]).exit_code == 0
    assert outcomes("out/repeat") == {"draws": outcomes()["draws"]}
    assert run("--seed", "6", "--out", "other").exit_code == 0
    assert outcomes("other")["draws"] != outcomes()["draws"]


def test_listing_runs_nothing():
    assert "values  log q_m agrees" in run("--list").stdout
    assert not Path("out").exists()


def test_a_check_that_raises_fails_the_run_and_the_others_go_on(monkeypatch):
    monkeypatch.setattr(WrightFisher, "noise", lambda *_, **__: 1 / 0)
    result = run()
    assert result.exit_code == 1
    assert "ZeroDivisionError" in result.stdout
    assert (outcomes()["values"]["passed"], outcomes()["draws"]) == (True, None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["ful"], "the nearest is 'full'"),
        (["gpu"], "needs --device gpu"),
        (["--only", "drawz"], "the nearest is 'draws'"),
        (["--draws", "1e20"], "--draws must be"),
        (["--draws", "nan"], "--draws must be"),
        (["--out", "mine.toml"], "cannot write"),
        (["--scheduler", "nonsense://127.0.0.1:1"], "cannot reach"),
    ],
)
def test_bad_usage_is_exit_2(arguments, message):
    result = run(*arguments)
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert message in result.stderr


@pytest.mark.parametrize("writes_that_succeed", [0, 2])
def test_a_full_disk_leaves_earlier_results_whole(monkeypatch, writes_that_succeed):
    assert run("--draws", "1000").exit_code == 0
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    room = iter(range(writes_that_succeed))

    def fsync(_file):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr(runner, "SECONDS_BETWEEN_SAVES", 1e9)
    result = run("--draws", "2000")
    assert result.exit_code == 2
    assert "No space left" in result.stderr
    assert {path: path.read_bytes() for path in Path("out").iterdir() if path.is_file()} == before


@pytest.mark.parametrize(("stop", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)])
def test_a_stopped_run_on_two_workers_resumes_on_one_to_the_same_results(start, expected, stop, status):
    process = start("-c", WFVERIFY, "run", "mine.toml", "--workers", "2", *LONG, stderr=subprocess.PIPE)
    wait_until(is_under_way)
    family = [psutil.Process(process.pid), *psutil.Process(process.pid).children()]
    assert not [connection for member in family for connection in member.net_connections()]
    process.send_signal(stop)
    # The workers share this pipe, so it closes only when they too have gone.
    assert "Traceback" not in process.communicate(timeout=60)[1]
    assert process.returncode == status

    result = run(*LONG)
    assert "draws: resuming with" in result.stderr
    assert outcomes() == expected
    assert not Path("out/.progress").exists()


def test_progress_of_another_seed_or_a_damaged_file_is_not_taken_up(monkeypatch):
    assert run("--out", "whole").exit_code == 0
    with monkeypatch.context() as patch:
        patch.setattr(runner, "SECONDS_BETWEEN_SAVES", 0)
        patch.setattr(runner.Run, "discard_progress", lambda self: None)
        run()
    assert "resuming" not in run("--seed", "1").stderr
    for path in Path("out/.progress").glob("*/*"):
        path.write_bytes(path.read_bytes()[:100])
    assert "resuming" not in run().stderr
    assert outcomes() == outcomes("whole")


@pytest.fixture
def scheduler(start):
    """Its address, and a function that starts a worker."""
    pytest.importorskip("distributed")
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    file = Path("scheduler.json")
    start("-m", "distributed.cli.dask_scheduler", *LOOPBACK, "--port", "0", "--scheduler-file", file, **quiet)
    wait_until(lambda: file.exists() and file.read_text().endswith("}"))
    address = json.loads(file.read_text())["address"]

    def workers(count, **environment):
        import distributed

        options = [address, *LOOPBACK, "--nthreads", "1", "--no-nanny", "--local-directory", "."]
        with distributed.Client(address) as client:
            wanted = len(client.nthreads()) + count
            arguments = ["-m", "distributed.cli.dask_worker", *options]
            started = [start(*arguments, env=os.environ | environment, **quiet) for _ in range(count)]
            client.wait_for_workers(wanted, timeout=120)
        return started

    return address, workers


def test_a_cluster_gives_the_same_results_though_a_worker_is_killed(start, scheduler, expected):
    address, workers = scheduler
    victim, _ = workers(2)
    process = start("-c", WFVERIFY, "run", "mine.toml", "--scheduler", address, *LONG, stdout=subprocess.DEVNULL)
    wait_until(is_under_way)
    victim.kill()
    assert not Path("out/results.json").exists()
    assert process.wait(timeout=180) == 0
    assert outcomes() == expected


def test_a_cluster_with_no_workers_or_another_version_is_refused(scheduler, monkeypatch):
    address, workers = scheduler
    monkeypatch.setattr(cluster, "FIRST_WORKER_SECONDS", 0.2)
    result = run("--scheduler", address)
    assert (result.exit_code, "has no workers" in result.stderr) == (2, True)

    older = Path("older/wfverify-0.0.1.dist-info")
    older.mkdir(parents=True)
    (older / "METADATA").write_text("Metadata-Version: 2.1\nName: wfverify\nVersion: 0.0.1\n")
    workers(1, PYTHONPATH=str(older.parent.resolve()))
    result = run("--scheduler", address)
    assert (result.exit_code, "has wfverify 0.0.1" in result.stderr) == (2, True)


def test_an_unreachable_scheduler_is_refused(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(cluster, "CONNECT_SECONDS", 0.3)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        result = run("--scheduler", f"tcp://127.0.0.1:{closed.getsockname()[1]}")
    assert (result.exit_code, "cannot reach a Dask scheduler" in result.stderr) == (2, True)


def test_a_lost_scheduler_stops_the_run_with_its_progress_kept(start, scheduler):
    address, workers = scheduler
    workers(1)
    process = start(
        "-c", WFVERIFY, "run", "mine.toml", "--scheduler", address, "--draws", "1e9", stderr=subprocess.PIPE
    )
    wait_until(is_under_way)
    start.processes[0].kill()
    assert "again to resume" in process.communicate(timeout=120)[1]
    assert process.returncode == 2
    assert is_under_way()


def test_a_task_refuses_a_worker_that_joined_with_other_code():
    with ThreadPoolExecutor(1) as executor, pytest.raises(Stopped, match=r"this machine has 0\.0\.1"):
        list(Workers(machine.describe(), 1, executor, release="0.0.1").map(abs, [1]))
