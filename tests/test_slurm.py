"""The real batch script, with stand-ins for the commands that it runs. rehearsals/ has a real Slurm and Ray."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from vmpo.cli import _parse

SCRIPT = Path(__file__).parents[1] / "experiments" / "slurm.sbatch"
# Each stand-in first writes down its arguments and its environment.
RECORD = """#!/bin/bash
call=$CALLS/${0##*/}-$SLURMD_NODENAME
printf '%s\\0' "$@" >"$call.arguments"; env -0 >"$call.environment"
"""
STAND_INS = {
    "vmpo": """
        [[ $STATUS ]] && exit "$STATUS"
        trap 'echo >>"$CALLS/stops"; stopped=1' TERM
        touch "$CALLS/training"
        until [[ $stopped && ! -e $CALLS/slow ]]; do sleep 0.01; done
        [[ $SAVES ]] && mkdir -p "${!#}/checkpoints" && touch "${!#}/checkpoints/round-$SAVES.pt"
        exit "${STATUS_WHEN_STOPPED:-143}"
    """,
    "scontrol": """
        [[ $1 == show ]] && echo "   NodeAddr=$3 NodeHostName=$3" && exit
        echo "$*" >>"$CALLS/requeues"
        exit "${REFUSES:-0}"
    """,
    # As on Debian and Ubuntu, a node's own name leads to loopback.
    "getent": """
        [[ $2 == "$SLURMD_NODENAME" ]] && echo "127.0.1.1 STREAM $2" && exit
        [[ $2 == node1 && $SLURMD_NODENAME != "$LOST" ]] && printf '192.0.2.7 STREAM node1\\n192.0.2.7 DGRAM\\n'
    """,
    # Three nodes of different sizes. Each hears all the input, and the first to fail ends the rest.
    "srun": """
        while [[ $1 == --* ]]; do shift; done
        mkfifo "$CALLS"/input{1,2,3}
        tee -p "$CALLS"/input{1,2,3} <&0 >/dev/null &
        copier=$! tasks=()
        for n in 1 2 3; do
            SLURMD_NODENAME=node$n SLURM_CPUS_ON_NODE=$((2 * n)) SLURM_GPUS_ON_NODE=$n "$@" <"$CALLS/input$n" &
            tasks+=($!)
        done
        for n in 1 2 3; do wait -n "${tasks[@]}" 2>/dev/null; (($? == 1)) && kill -KILL "${tasks[@]}" $copier; done
    """,
    "ray": """
        [[ $SLURMD_NODENAME == "$BROKEN" ]] && echo "no room for Ray" && exit 1
        echo $$ >"$call.pid"
        while [[ -e $CALLS/slow ]]; do sleep 0.01; done
        cp ~/ray_bootstrap_config.yaml "$call.home"
        for word; do [[ $word == --temp-dir=* ]] && folder=${word#*=}; done
        mkdir -p "$folder" && chmod 777 "$folder"
        printf 192.0.2.7:4321 >"$folder/ray_current_cluster"
        exec sleep 60
    """,
}
NODES = ("node1", "node2", "node3")


def wait_for(path):
    deadline = time.monotonic() + 30
    while not path.exists():
        assert time.monotonic() < deadline, path.name
        time.sleep(0.01)


class Job:
    def __init__(self, root):
        self.root, self.calls, self.process = root, root / "calls", None
        for name in ("bin", "calls", "tmp"):
            (root / name).mkdir()
        for name, text in STAND_INS.items():
            (root / "bin" / name).write_text(RECORD + text)
            (root / "bin" / name).chmod(0o755)

    def start(self, *arguments, **variables):
        given = {"JOB_ID": "7", "JOB_NUM_NODES": "1", "JOB_NODELIST": "node1", "CPUS_ON_NODE": "2"}
        environment = {f"SLURM_{name}": value for name, value in given.items()} | {
            "SLURMD_NODENAME": "node1",
            "PATH": f"{self.root / 'bin'}:{os.environ['PATH']}",
            "HOME": str(self.root),
            "CALLS": str(self.calls),
            "RAY_TMPDIR": str(self.root / "tmp"),
        }
        environment |= {name: str(value) for name, value in variables.items()}
        with (self.root / "log").open("w") as log:
            self.process = subprocess.Popen(
                [SCRIPT, *arguments], cwd=self.root, env=environment, stderr=log, start_new_session=True
            )

    def run(self, *arguments, **variables):
        self.start(*arguments, **{"STATUS": 0} | variables)
        return self.process.wait(30)

    def stop(self, number, **variables):
        self.start("ant", **variables)
        wait_for(self.calls / "training")
        self.process.send_signal(number)
        return self.process.wait(30)

    def arguments(self, name, node="node1"):
        return (self.calls / f"{name}-{node}.arguments").read_text().split("\0")[:-1]

    def environment(self, name, node="node1"):
        entries = (self.calls / f"{name}-{node}.environment").read_text().split("\0")[:-1]
        return dict(entry.split("=", 1) for entry in entries)

    def has_run(self, folder):
        (self.root / folder).mkdir(parents=True)
        (self.root / folder / "config.toml").touch()

    @property
    def command(self):
        """As vmpo itself reads it."""
        return _parse(self.arguments("vmpo"))

    @property
    def requeues(self):
        return (self.calls / "requeues").read_text().splitlines() if (self.calls / "requeues").exists() else []

    @property
    def log(self):
        return (self.root / "log").read_text()

    def rays(self):
        """Those that still run."""
        ids = {int(path.read_text()) for path in self.calls.glob("ray-*.pid")}
        everything = psutil.process_iter(["status"])
        return [each for each in everything if each.pid in ids and each.info["status"] != psutil.STATUS_ZOMBIE]


@pytest.fixture
def job(tmp_path):
    yield (job := Job(tmp_path))
    if job.process.poll() is None:
        os.killpg(job.process.pid, signal.SIGKILL)
    for ray in job.rays():
        ray.kill()


def test_one_node_trains_on_a_private_ray_with_the_arguments_intact(job):
    assert job.run("my config.toml", "--env.kwargs.note", "two  words *", "--env.kwargs.none", "") == 0
    assert (job.command.command, job.command.config) == ("train", "my config.toml")
    expected = {"env.kwargs.note": "two  words *", "env.kwargs.none": "", "run.dir": "runs/slurm-7"}
    assert (expected | {"cluster.address": ""}).items() <= job.command.overrides.items()
    assert not list(job.calls.glob("srun*"))


@pytest.mark.parametrize(
    ("gpus", "flags", "device"), [("", [], "cpu"), (2, [], "cuda"), (2, ["--learner.device=cpu"], "cpu")]
)
def test_the_learner_takes_the_jobs_gpu_unless_told_otherwise(job, gpus, flags, device):
    job.run(*flags, SLURM_GPUS_ON_NODE=gpus)
    assert job.command.overrides["learner.device"] == device


@pytest.mark.parametrize(("per", "megabytes"), [("NODE", 1000), ("CPU", 500), ("GPU", 250)])
def test_ray_is_held_to_what_the_job_was_given(job, per, megabytes):
    job.run(SLURM_GPUS_ON_NODE=4, **{f"SLURM_MEM_PER_{per}": megabytes})
    environment = job.environment("vmpo")
    assert json.loads(environment["RAY_OVERRIDE_RESOURCES"]) == {"CPU": 2, "GPU": 4}
    assert int(environment["RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES"]) == 300 * 2**20


def test_a_restart_resumes_with_the_flags_and_without_the_preset(job):
    job.has_run("runs/slurm-7")
    job.run("--run.seed", "3", "ant", "--learner.compile", "--sync.mode=async", SLURM_RESTART_COUNT=1)
    assert (job.command.command, job.command.run_dir) == ("resume", "runs/slurm-7")
    assert {"run.seed": 3, "learner.compile": True, "sync.mode": "async"}.items() <= job.command.overrides.items()


def test_a_restart_trains_if_the_first_start_wrote_nothing(job):
    job.run("ant", SLURM_RESTART_COUNT=1)
    assert (job.command.command, job.command.config) == ("train", "ant")


def test_a_new_job_does_not_resume_an_older_job_with_its_id(job):
    job.has_run("runs/slurm-7")
    job.run("ant")
    assert job.command.command == "train"


@pytest.mark.parametrize("flags", [["--run.dir", "my run"], ["--run.dir=my run"], ["--run.dir=~/my run"]])
def test_a_new_job_goes_on_with_a_named_run_on_its_own_resources(job, flags):
    job.has_run("my run")
    job.run("ant", *flags)
    assert job.command.command == "resume"
    assert job.root / job.command.run_dir == job.root / "my run"
    assert {"cluster.address": "", "cluster.samplers": 0}.items() <= job.command.overrides.items()


@pytest.mark.parametrize("status", [0, 1, 2, 143])
def test_a_run_that_ends_by_itself_gives_its_status_and_is_not_requeued(job, status):
    assert job.run("ant", STATUS=status) == status
    assert not job.requeues


@pytest.mark.parametrize("restarts", [0, 5])
def test_the_warning_saves_and_requeues(job, restarts):
    assert job.stop(signal.SIGUSR1, SAVES=4, SLURM_RESTART_COUNT=restarts) == 143
    assert job.requeues == ["requeue 7"]


def test_only_a_first_start_is_requeued_with_nothing_saved(job):
    job.stop(signal.SIGUSR1, SLURM_RESTART_COUNT=1)
    assert not job.requeues
    assert "longer --time" in job.log
    (job.calls / "training").unlink()
    job.stop(signal.SIGUSR1)
    assert job.requeues


@pytest.mark.parametrize("status", [0, 1])
def test_a_run_that_finishes_or_fails_after_the_warning_is_not_requeued(job, status):
    assert job.stop(signal.SIGUSR1, SAVES=4, STATUS_WHEN_STOPPED=status) == status
    assert not job.requeues


def test_a_task_of_an_array_requeues_only_itself(job):
    job.stop(signal.SIGUSR1, SLURM_ARRAY_JOB_ID=7, SLURM_ARRAY_TASK_ID=2)
    assert job.requeues == ["requeue 7_2"]
    assert job.command.overrides["run.dir"] == "runs/slurm-7_2"


def test_a_refused_requeue_says_how_to_go_on(job):
    assert job.stop(signal.SIGUSR1, REFUSES=1) == 143
    assert "--run.dir 'runs/slurm-7'" in job.log


def test_scancel_saves_and_does_not_requeue(job):
    assert job.stop(signal.SIGTERM, SAVES=4) == 143
    assert not job.requeues
    assert (job.root / "runs/slurm-7/checkpoints/round-4.pt").exists()


def test_scancel_during_the_warnings_save_lets_it_finish_and_does_not_requeue(job):
    (job.calls / "slow").touch()
    job.start("ant", SAVES=4)
    wait_for(job.calls / "training")
    job.process.send_signal(signal.SIGUSR1)
    wait_for(job.calls / "stops")
    job.process.terminate()
    time.sleep(0.2)
    (job.calls / "slow").unlink()
    assert job.process.wait(30) == 143
    assert not job.requeues
    assert (job.calls / "stops").read_text() == "\n"


def test_several_nodes_join_one_ray_that_ends_with_the_run(job):
    assert job.stop(signal.SIGUSR1, SLURM_JOB_NUM_NODES=3) == 143
    assert job.requeues
    assert job.command.overrides["cluster.address"] == "192.0.2.7:4321"
    assert {"--head", "--node-ip-address=192.0.2.7", "--port=0"} <= set(job.arguments("ray"))
    token = job.environment("vmpo")["RAY_AUTH_TOKEN"]
    assert len(token) == 64
    assert token not in "".join(job.arguments("srun"))
    for number, node in enumerate(NODES, 1):
        environment = job.environment("ray", node)
        assert ("--address=192.0.2.7:4321" in job.arguments("ray", node)) == (number > 1)
        assert json.loads(environment["RAY_OVERRIDE_RESOURCES"]) == {"CPU": 2 * number, "GPU": number}
        assert environment["RAY_AUTH_TOKEN"] == token
        assert environment["RAY_USAGE_STATS_REPORT_URL"] == ""
        assert (job.calls / f"ray-{node}.home").read_text() == "{}\n"
    assert not (job.root / "ray_bootstrap_config.yaml").exists()
    assert not job.rays()
    assert not list((job.root / "tmp").iterdir())


def test_a_warning_while_ray_starts_is_not_lost(job):
    (job.calls / "slow").touch()
    job.start("ant", SLURM_JOB_NUM_NODES=3)
    wait_for(job.calls / "ray-node1.pid")
    job.process.send_signal(signal.SIGUSR1)
    (job.calls / "slow").unlink()
    assert job.process.wait(30) == 143
    assert job.requeues
    assert not job.rays()


def test_a_failed_run_keeps_rays_logs(job):
    assert job.run(SLURM_JOB_NUM_NODES=3, STATUS=1) == 1
    folders = list((job.root / "tmp").iterdir())
    assert len(folders) == 3
    assert all(str(folder) in job.log for folder in folders)
    assert not job.rays()
    assert {folder.stat().st_mode & 0o777 for folder in folders} == {0o700}


def test_a_node_that_cannot_start_ray_fails_the_job_with_the_reason(job):
    assert job.run(SLURM_JOB_NUM_NODES=3, BROKEN="node3") == 1
    assert "no room for Ray" in job.log
    assert not list(job.calls.glob("vmpo*"))
    assert not job.requeues


def test_a_node_that_cannot_find_the_head_fails_the_job_with_the_reason(job):
    assert job.run(SLURM_JOB_NUM_NODES=3, LOST="node2") == 1
    assert "node2 cannot look up node1" in job.log
    assert not list(job.calls.glob("vmpo*"))


def test_outside_a_job_it_says_to_use_sbatch(job):
    assert job.run("ant", SLURM_JOB_ID="") == 2
    assert "sbatch" in job.log.partition(":")[2]
