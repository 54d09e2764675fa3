import os
import select
import signal
import subprocess
import sys
import time
from unittest.mock import Mock

import pytest

import vmpo
from support import HELPERS, last_line, lines_of, newest, small_config, small_flags, until
from vmpo.roles.sampler import Sampler
from vmpo.system.clock import Clock


def test_a_signal_saves_and_gives_its_status_when_the_reader_of_the_output_has_gone(tmp_path):
    flags = small_flags(settings={"cluster.backend": "inline", "run.dir": tmp_path, "run.total_steps": 1e9})
    command = [sys.executable, "-m", "vmpo", "train", *map(str, flags)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        process.stdout.close()
        until(lambda: lines_of(tmp_path) or process.poll() is not None)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    assert newest(tmp_path).counters.round == last_line(tmp_path)["round"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_saves_and_exits(number, tmp_path, start):
    settings = {"cluster.backend": "inline", "run.total_steps": 1e9, "run.checkpoint_seconds": 1e9, "run.dir": "run"}
    process = start("train", *small_flags(settings=settings))
    process.until(lambda: lines_of(tmp_path / "run"))
    process.popen.send_signal(number)
    assert process.wait() == 128 + number
    assert "vmpo resume run" in process.stderr
    assert newest(tmp_path / "run").counters.round == last_line(tmp_path / "run")["round"]


def test_sighup_is_left_ignored_under_nohup(tmp_path, start):
    code = "import signal, sys, vmpo.cli; signal.signal(signal.SIGHUP, signal.SIG_IGN); sys.exit(vmpo.cli.main())"
    settings = {"cluster.backend": "inline", "run.total_steps": 1e9, "run.dir": "run"}
    process = start("train", *small_flags(settings=settings), program=["-c", code])
    process.until(lambda: lines_of(tmp_path / "run"))
    process.popen.send_signal(signal.SIGHUP)
    process.popen.terminate()
    assert process.wait() == 143


@pytest.mark.parametrize("console", ["full", "closed terminal", "unread pipe"])
def test_a_broken_console_stops_neither_the_run_nor_an_env_that_prints(console, tmp_path, monkeypatch):
    monkeypatch.setattr("vmpo.system.console._READER_SECONDS", 0.01)
    reader, writer = os.openpty() if console == "closed terminal" else os.pipe()
    with open("/dev/full" if console == "full" else writer, "w") as stream, monkeypatch.context() as patch:  # noqa: PTH123
        patch.setattr(sys, "stdout", stream)
        if console == "closed terminal":
            patch.setattr(Sampler, "pull", lambda *given, pull=Sampler.pull: (os.dup2(0, reader), pull(*given)))
        vmpo.train(small_config("awkward_envs:Chatty", {"run.dir": tmp_path}))
    assert newest(tmp_path).counters.env_steps == 320


def test_time_spent_suspended_is_not_spent_from_the_budget(monkeypatch):
    wall, work = (
        iter([0, 0.25, 500, 520]),
        iter([0, 0, 0.1, 20.1]),
    )  # a tick, a suspension, and a call that holds the GIL
    with monkeypatch.context() as patch:
        patch.setattr("vmpo.system.clock.time", Mock(monotonic=wall.__next__, process_time=work.__next__))
        clock = Clock()
        assert [clock(), clock(), clock()] == pytest.approx([0.25, 1.25, 21.25])


@pytest.mark.slow
def test_a_run_that_was_suspended_has_a_gap_in_its_wall_time_alone(tmp_path, start):
    settings = {"cluster.backend": "inline", "run.total_steps": 1e9, "run.dir": (run := tmp_path / "run")}
    process = start("train", *small_flags(settings=settings))
    process.until(lambda: lines_of(run))
    process.popen.send_signal(signal.SIGSTOP)
    time.sleep(4)
    process.popen.send_signal(signal.SIGCONT)
    woken = time.time()
    process.until(lambda: last_line(run)["unix_time"] > woken + 0.5)
    first, *_, last = lines_of(run)
    assert last["unix_time"] - first["unix_time"] - (last["seconds"] - first["seconds"]) > 2.5


def test_a_signal_ends_a_run_whose_terminal_nobody_reads(tmp_path):
    code = "import sys, vmpo.cli, vmpo.system.console as c; c._READER_SECONDS = 0.1; sys.exit(vmpo.cli.main())"
    settings = {"cluster.backend": "inline", "run.dir": tmp_path, "run.total_steps": 1e9}
    command = [sys.executable, "-c", code, "train", *map(str, small_flags("awkward_envs:Chatty", settings))]
    reader, terminal = os.openpty()
    process = subprocess.Popen(command, stdout=terminal, stderr=terminal, cwd=HELPERS)
    try:
        until(lambda: len(lines_of(tmp_path)) > 3 and not select.select([], [terminal], [], 0)[1])
        process.terminate()
        assert process.wait(60) == 143
    finally:
        process.kill()
        os.close(reader), os.close(terminal)
