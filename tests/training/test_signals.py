import signal
import subprocess
import sys

import pytest

from support import last_line, lines_of, newest, small_flags, until


def test_a_signal_saves_and_gives_its_status_when_the_reader_of_the_output_has_gone(tmp_path):
    flags = small_flags(settings={"cluster.backend": "inline", "run.dir": tmp_path, "run.total_steps": 1e9})
    command = [sys.executable, "-m", "vmpo", "train", *map(str, flags)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        process.stdout.close()
        until(lambda: lines_of(tmp_path) or process.poll() is not None)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130 and newest(tmp_path).counters.round == last_line(tmp_path)["round"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_exits(number, tmp_path, start):
    settings = {"cluster.backend": "inline", "run.total_steps": 1e9, "run.checkpoint_seconds": 1e9, "run.dir": "run"}
    process = start("train", *small_flags(settings=settings))
    process.until(lambda: lines_of(tmp_path / "run"))
    process.popen.send_signal(number)
    assert process.wait() == 128 + number and "vmpo resume run" in process.stderr
    assert newest(tmp_path / "run").counters.round == last_line(tmp_path / "run")["round"]
