"""What `make train` runs needs nothing that only Linux has."""

import os
import platform
import shutil
import subprocess
import sys

import psutil
import pytest

import vmpo
from support import HELPERS, small_flags

WITHOUT_LINUX = {"PYTHONPATH": str(HELPERS / "without_linux")}
# With bfloat16 the learner asks what the processor can do.
SETTINGS = {"env.physics": "lanes", "learner.precision": "bfloat16", "eval.every_steps": 100, "eval.episodes": 1}
NO_BFLOAT16 = "has no bfloat16 instructions"
HIDING = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /proc && mount -t tmpfs none /sys && exec "$@"', "-"]


def train_command(run, backend):
    flags = small_flags("Ant-v5", SETTINGS | {"cluster.backend": backend, "run.dir": run})
    return ["train", "ant-local", *map(str, flags)]


def assert_trained_and_evaluated(run):
    lines = vmpo.read_metrics(run)
    assert lines[-1]["env_steps"] >= 300
    assert any("eval/return" in line for line in lines)


def test_the_machine_is_described_without_linux():
    script = "from vmpo.system import cpus, hardware, memory; memory.keep_freed_memory(); "
    script += "print(cpus.usable_cores(), memory.memory_limit(), hardware.processor())"
    said = subprocess.check_output([sys.executable, "-c", script], env=os.environ | WITHOUT_LINUX, text=True)
    assert said.split() == [str(os.cpu_count()), str(psutil.virtual_memory().total), platform.machine()]


@pytest.mark.slow
def test_ant_trains_on_a_private_ray_without_linux(start, tmp_path):
    process = start(*train_command(tmp_path / "run", "ray"), env=WITHOUT_LINUX)
    assert process.wait() == 0, process.stderr
    assert NO_BFLOAT16 in process.stdout
    assert_trained_and_evaluated(tmp_path / "run")


@pytest.mark.slow
def test_ant_trains_inline_where_proc_and_sys_are_really_empty(tmp_path):
    if not shutil.which("unshare") or subprocess.run([*HIDING, "true"], capture_output=True).returncode:
        pytest.skip("it needs Linux and root, to make a mount namespace")
    command = [*HIDING, sys.executable, "-m", "vmpo", *train_command(tmp_path / "run", "inline")]
    ended = subprocess.run(command, env=os.environ | WITHOUT_LINUX, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    assert NO_BFLOAT16 in ended.stdout
    assert_trained_and_evaluated(tmp_path / "run")
