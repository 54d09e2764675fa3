import signal
import subprocess
import sys

from vmpo.runtime.on_ray import cleanup_process


def waiting_with(argument):
    return subprocess.Popen([sys.executable, "-c", "import sys; sys.stdin.read()", argument], stdin=subprocess.PIPE)


def test_a_worker_that_starts_as_ray_ends_is_ended_too_and_nothing_else(tmp_path):
    (folder := tmp_path / "vmpo").mkdir()
    with (
        waiting_with(f"--temp-dir={folder}/ray") as worker,
        waiting_with(f"--temp-dir={folder}-2/ray") as of_another_run,
        waiting_with(f"{folder}/ray/logs") as reader,
    ):
        cleanup_process.finish(cleanup_process.start(folder), keep_folder=False)
    assert [each.returncode for each in (worker, of_another_run, reader)] == [-signal.SIGKILL, 0, 0]
    assert not folder.exists()
