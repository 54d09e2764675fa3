"""What the tests in rehearsals/ share: two addresses on loopback, and a user who runs commands."""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

REPOSITORY = Path(__file__).resolve().parents[2]
PATH = f"{Path(sys.executable).parent}:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
OWN_PROCESSES = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
FOLDER_VARIABLE = "VMPO_REHEARSAL_FOLDER"
HEAD, WORKER = "127.0.0.2", "127.0.0.3"
COMMAND_SECONDS = 600


def is_isolated():
    """Whether this process is the first of its namespace, and has no network but loopback."""
    networks = {name for name, interface in psutil.net_if_stats().items() if interface.isup}
    return os.getpid() == 1 and networks <= {"lo"}


class User:
    """Runs commands with a home folder of its own, and keeps their output in one log."""

    def __init__(self):
        assert is_isolated(), "these commands could reach other hosts, and stop other people's processes"
        self.root = Path(os.environ[FOLDER_VARIABLE])
        self.home, self.log = self.root / "laptop", self.root / "commands.log"
        self.home.mkdir()
        self.environment = {
            "HOME": str(self.home),
            "LANG": "C.UTF-8",
            "PATH": PATH,
            "RAY_USAGE_STATS_ENABLED": "0",
            "TMPDIR": str(self.home),
        }

    def run(self, command, folder=REPOSITORY):
        """Run a command that must succeed, and return its standard output."""
        with self.log.open("a") as log, tempfile.TemporaryFile("w+") as output:
            print(f"$ {command}", file=log, flush=True)
            # Files and not pipes: ssh leaves a process behind that would hold a pipe open.
            status = subprocess.call(
                ["timeout", str(COMMAND_SECONDS), *shlex.split(command)],
                cwd=folder,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=log,
            )
            output.seek(0)
            text = output.read()
            log.write(text)
        assert status == 0, f"{command} ended with status {status}, after:\n{self.log.read_text()[-3000:]}"
        return text

    def ask(self, command):
        """The output of a command that is polled. It may fail, and is not logged."""
        return subprocess.run(shlex.split(command), env=self.environment, capture_output=True, text=True).stdout
