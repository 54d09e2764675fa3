"""Add and remove the nodes of a real Ray on this machine."""

import contextlib
import json
import os
import secrets
import shutil
import subprocess
import sys
from pathlib import Path

import psutil


class Cluster:
    def __init__(self, folder):
        # With this file in its home, Ray does not ask the clouds' metadata addresses where it is.
        (home := folder / "ray-home").mkdir()
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        self.env = {"HOME": str(home), "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(16)}
        self.env |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "PYTHONPATH": ""}  # loopback only, and no toy_envs
        self.env["RES_OPTIONS"] = "attempts:0"  # replicas would ask a name server about loopback
        server = shutil.copy(Path(__file__).with_name("cluster_server.py"), home)
        self.server = subprocess.Popen(
            [sys.executable, server],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            cwd=home,
            env=os.environ | self.env,
        )

    def order(self, **order):
        print(json.dumps(order), file=self.server.stdin, flush=True)
        return json.loads(
            next(line for line in self.server.stdout if line.startswith("answer ")).removeprefix("answer ")
        )

    def add(self, cpus, gpus=0, **env):
        node = self.order(num_cpus=cpus, num_gpus=gpus, env=env)
        self.address = node["address"]
        return node

    def close(self):
        processes = psutil.Process(self.server.pid).children(recursive=True)
        self.server.communicate(timeout=60)
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
