"""experiments/slurm.sbatch under a real Slurm.

A slurmctld and two slurmd run on loopback, each node with its own host name and process list. The nodes have
three GPUs in name only.
"""

import json
import re
import shlex
import subprocess
import time
from contextlib import contextmanager, suppress
from itertools import pairwise

import psutil
import pytest

import vmpo
from rehearsal import COMMAND_SECONDS, HEAD, OWN_PROCESSES, REPOSITORY, WORKER, User
from support import until

pytestmark = pytest.mark.rehearsal("munged", "sbatch", "slurmctld", "slurmd")

SCRIPT = REPOSITORY / "experiments" / "slurm.sbatch"
NODES = {"first": HEAD, "second": WORKER}
SETTINGS = f"""\
ClusterName=rehearsal
SlurmctldHost=localhost
AuthInfo=socket={{root}}/munge.socket,cred_expire=10  # a requeued job waits this long
StateSaveLocation={{root}}/state
SlurmdSpoolDir={{root}}/spool-%n
SlurmdPidFile={{root}}/slurmd-%n.pid
SlurmdLogFile={{root}}/slurmd-%n.log
SlurmdParameters=config_overrides  # the nodes claim more than the machine has
ProctrackType=proctrack/linuxproc  # cgroups would reach outside the namespaces
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SchedulerParameters=sched_interval=2,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
MessageTimeout=60
MinJobAge=0
GresTypes=gpu
NodeName=first NodeAddr={HEAD} Port=6820 CPUs=4 RealMemory=8000 Gres=gpu:1
NodeName=second NodeAddr={WORKER} Port=6821 CPUs=4 RealMemory=8000 Gres=gpu:2
PartitionName=main Nodes=ALL Default=YES
PartitionName=urgent Nodes=ALL PriorityTier=2
"""
GPUS = "NodeName=first Name=gpu File=/dev/null\nNodeName=second Name=gpu File=/dev/null,/dev/zero\n"
# Each sampler notes what it sees. A round takes a while, so that a stop finds work that no checkpoint has.
ENV_MODULE = """\
import json, os, pathlib, time

import gymnasium, ray


def make(note):
    if ray.is_initialized():
        resources = ray.cluster_resources()
        seen = {"note": note, "home": os.environ["HOME"], "node": os.environ["SLURMD_NODENAME"]}
        seen |= {key: resources.get(key, 0) for key in ("CPU", "GPU", "object_store_memory")}
        with pathlib.Path(__file__).with_name(f"seen-{os.environ['SLURM_JOB_ID']}").open("a") as file:
            print(json.dumps(seen), file=file)
    return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), lambda reward: time.sleep(1e-3) or reward)
"""
NOTE = "two  words"
# With no timed checkpoints, only a save on the signal can keep a round.
TRAIN = f"--env.id my_env:make --env.kwargs.note '{NOTE}' --env.num_envs 6 --run.checkpoint_seconds 1e6"
MEGABYTES = 3000


def wait_until(condition):
    until(lambda: time.sleep(1) or condition(), COMMAND_SECONDS)  # seldom, since each check starts a process


class Job:
    def __init__(self, user, options, flags="", folder=""):
        flags += f" --run.dir {shlex.quote(folder)}" if folder else ""
        submit = f"sbatch --parsable --mem {MEGABYTES} -t 30 {options} {SCRIPT} {TRAIN} {flags}"
        self.user, self.id = user, user.run(submit, user.home).strip()
        self.folder = user.home / (folder or f"runs/slurm-{self.id}")

    def __getitem__(self, field):
        return dict(re.findall(r"(\w+)=(\S*)", self.user.ask(f"scontrol show job {self.id}")))[field]

    @property
    def log(self):
        path = self.user.home / f"slurm-{self.id}.out"
        return path.read_text() if path.exists() else ""

    @property
    def rounds(self):
        return len(vmpo.read_metrics(self.folder))

    def first_rounds(self):
        """The round that each start of the job went on from."""
        return [int(number) for number in re.findall(r"learner on \S+, from round (\d+)", self.log)]

    def wait_for_training(self, start=1):
        """Wait until that start has trained two rounds."""

        def has_trained():
            assert self["JobState"] not in ("FAILED", "COMPLETED", "TIMEOUT"), self.log
            firsts = self.first_rounds()
            return len(firsts) >= start and self.rounds >= firsts[start - 1] + 2

        wait_until(has_trained)

    def bring_time_limit_forward(self):
        """It is then so near that Slurm sends the warning at its next check."""
        self.user.run(f"scontrol update JobId={self.id} EndTime=now+170")

    def assert_ends(self, state, status, restarts=0):
        wait_until(lambda: self["JobState"] not in ("PENDING", "RUNNING", "COMPLETING"))
        assert (self["JobState"], self["ExitCode"], self["Restarts"]) == (state, f"{status}:0", str(restarts)), self.log

    def assert_resources(self, nodes, cpus, gpus=0):
        """The samplers ran on these nodes, in a Ray that had only what the job was given."""
        seen = [json.loads(line) for line in (self.user.home / f"seen-{self.id}").read_text().splitlines()]
        expected = {"note": NOTE, "home": str(self.user.home), "CPU": cpus, "GPU": gpus}
        assert {each["node"] for each in seen} == nodes
        for each in seen:
            assert expected.items() <= each.items()
            assert each["object_store_memory"] <= 0.3 * len(nodes) * MEGABYTES * 2**20

    def assert_saves(self, count):
        """Each stop saved, each start went on from there, and the curve is whole. Returns the steps at the stops."""
        lines = vmpo.read_metrics(self.folder)
        assert [line["round"] for line in lines] == list(range(1, len(lines) + 1))
        assert all(before["env_steps"] < after["env_steps"] for before, after in pairwise(lines))
        saved = [int(steps.replace(",", "")) for steps in re.findall(r"stopped, with ([\d,]+) steps", self.log)]
        assert len(saved) == count, self.log
        assert all(saved), self.log
        resumed = [lines[number - 1]["env_steps"] for number in self.first_rounds()[1:]]
        assert saved == [*resumed, lines[-1]["env_steps"]][:count], self.log
        return saved


def ray_processes():
    commands = [" ".join(process.info["cmdline"] or []) for process in psutil.process_iter(["cmdline"])]
    return [command for command in commands if re.search(r"/ray/|^ray::", command)]


@contextmanager
def slurm():
    """A user of a new Slurm, whose jobs must leave no process of Ray's behind."""
    user = User()
    root = user.root
    user.environment |= {"SLURM_CONF": str(root / "slurm.conf"), "RAY_worker_niceness": "0"}
    (user.home / "my_env.py").write_text(ENV_MODULE)
    (root / "slurm.conf").write_text(SETTINGS.format(root=root))
    (root / "gres.conf").write_text(GPUS)
    (root / "hosts").write_text("127.0.0.1 localhost\n" + "".join(f"{ip} {name}\n" for name, ip in NODES.items()))
    user.run(f"mount --bind {root}/hosts /etc/hosts")
    user.run(f"ip address add {HEAD}/8 dev lo")  # with 127.0.0.1 alone, Slurm is told that there is no IPv4
    user.run(f"mungekey --create --keyfile {root}/munge.key")
    files = " ".join(f"--{kind}-file {root}/munge.{kind}" for kind in ("key", "log", "pid", "seed"))
    user.run(f"munged --force --origin 127.0.0.1 --socket {root}/munge.socket {files}")
    daemons = {"localhost": "slurmctld -D"} | {name: f"slurmd -D -N {name}" for name in NODES}
    for host, daemon in daemons.items():
        # The shell stays as the namespace's first process, to reap orphans.
        script = f"hostname {host} && {daemon} &>{root}/{host}.out; exit"
        subprocess.Popen([*OWN_PROCESSES, "--uts", "bash", "-c", script], env=user.environment, cwd=root)
    wait_until(lambda: user.ask("sinfo -hN -p main -o %T").split() == ["idle"] * 2)
    yield user
    wait_until(lambda: not ray_processes())


def test_one_node_goes_on_after_a_time_limit_a_preemption_and_scancel():
    with slurm() as user:
        job = Job(user, "-w first -c 1")
        job.wait_for_training()
        job.bring_time_limit_forward()
        job.wait_for_training(start=2)
        user.run("sbatch -p urgent -w first -c 4 --mem 8000 --wrap true", user.home)
        job.wait_for_training(start=3)
        user.run(f"scancel {job.id}")
        job.assert_ends("CANCELLED", 143, restarts=2)
        job.assert_resources({"first"}, cpus=1)
        steps = job.assert_saves(3)[-1]

        last = Job(user, "-c 2", f"--run.total_steps {steps + 1}", str(job.folder))
        last.assert_ends("COMPLETED", 0)
        last.assert_saves(0)
        assert last.first_rounds() == [last.rounds - 1], last.log


def test_two_nodes_go_on_after_two_time_limits_and_scancel():
    with slurm() as user:
        job = Job(user, "-N 2 -c 2 --gpus 3", "--learner.device cpu", "runs/two nodes")
        for start in (1, 2):
            job.wait_for_training(start)
            job.bring_time_limit_forward()
        job.wait_for_training(start=3)
        user.run(f"scancel {job.id}")
        job.assert_ends("CANCELLED", 143, restarts=2)
        job.assert_resources(set(NODES), cpus=4, gpus=3)
        steps = job.assert_saves(3)[-1]

        last = Job(user, "-w second -c 1", f"--run.total_steps {steps + 1}", "runs/two nodes")
        last.assert_ends("COMPLETED", 0)
        last.assert_resources({"second"}, cpus=1)
        last.assert_saves(0)


def test_neighbours_on_the_same_nodes_leave_each_other_alone():
    with slurm() as user:
        long, short = Job(user, "-N 2 -c 1"), Job(user, "-N 2 -c 1", "--run.total_steps 1e4")
        long.wait_for_training()
        short.assert_ends("COMPLETED", 0)
        rounds = long.rounds
        wait_until(lambda: long.rounds > rounds + 1)
        assert vmpo.read_metrics(long.folder)[-1]["samplers/restarts"] == 0
        user.run(f"scancel --batch --signal TERM {long.id}")
        long.assert_ends("FAILED", 143)
        long.assert_saves(1)


def test_bad_starts_are_begun_again_or_give_their_status():
    """A job that is killed before its first checkpoint and requeued by hand, and one with a bad key."""
    with slurm() as user:
        job = Job(user, "-c 1", "--run.total_steps 1e3")
        wait_until((job.folder / "config.toml").exists)
        for process in psutil.Process().children(recursive=True):  # scancel would let it stop in order
            with suppress(psutil.NoSuchProcess):
                if process.cmdline()[-1:] == [f"runs/slurm-{job.id}"]:
                    process.kill()
        job.assert_ends("FAILED", 137)
        assert not list(job.folder.glob("checkpoints/*.pt"))
        user.run(f"scontrol requeue {job.id}")
        job.assert_ends("COMPLETED", 0, restarts=1)
        job.assert_saves(0)
        Job(user, "-N 2 -c 1", "--run.sede 1").assert_ends("FAILED", 2)
