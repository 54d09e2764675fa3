"""Each test here runs in a pytest of its own, in new network, process and mount namespaces.

So nothing that it starts can reach another host, stop a Ray or a Slurm that is already running, or outlive the test.
"""

import os
import shutil
import subprocess
import sys
import tempfile

import pytest

from rehearsal import FOLDER_VARIABLE, OWN_PROCESSES, PATH, is_isolated

ISOLATE = [*OWN_PROCESSES, "--net"]


def pytest_runtest_setup(item):
    if item.config.option.markexpr != "rehearsal":
        pytest.skip("it takes minutes, so only `make rehearse` runs it")
    programs = ("ip", "ray", "unshare", "vmpo", *item.get_closest_marker("rehearsal").args)
    if missing := [program for program in programs if not shutil.which(program, path=PATH)]:
        pytest.skip(f"not installed: {', '.join(missing)}")
    if subprocess.run([*ISOLATE, "true"], capture_output=True).returncode:
        pytest.skip("it needs root, to make its namespaces")


def pytest_pyfunc_call(pyfuncitem):
    if FOLDER_VARIABLE in os.environ:
        assert is_isolated()
        subprocess.run("ip link set lo up && mount -t tmpfs tmpfs /run", shell=True, check=True, env={"PATH": PATH})
        return None  # pytest goes on to call the test

    folder = tempfile.mkdtemp(prefix="vmpo-", dir="/tmp")  # short, since Ray puts Unix sockets below it
    command = [*ISOLATE, sys.executable, "-m", "pytest", "-m", "rehearsal", pyfuncitem.nodeid]
    if subprocess.call(command, cwd=pyfuncitem.config.rootpath, env=os.environ | {FOLDER_VARIABLE: folder}):
        pytest.fail(f"the rehearsal failed. Its output is below, and its files are in {folder}", pytrace=False)
    shutil.rmtree(folder, ignore_errors=True)
    return True
