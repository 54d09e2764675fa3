"""The commands of docs/cloud.md, with Ray's real launcher and no cloud.

Two SSH servers on loopback stand in for a head and a worker, each with its own home folder and process list.
The cluster file is experiments/clusters/own-machines.yaml without its setup commands: the nodes use this Python's
packages.
"""

import json
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

import vmpo
from rehearsal import HEAD, OWN_PROCESSES, PATH, REPOSITORY, WORKER, User

pytestmark = pytest.mark.rehearsal("rsync", "ssh", "sshd")

SUBMIT = REPOSITORY / "experiments" / "submit.py"
STEPS = 20_000

# Only the head is given this module, so a sampler on the worker can have it only from vmpo.
ENV_MODULE = """\
import gymnasium

gymnasium.register("Pole-v0", "gymnasium.envs.classic_control:CartPoleEnv", max_episode_steps=200)
"""
# Each node has two CPUs and the learner holds one, so these samplers cannot start without the worker.
CLUSTER = "--cluster.samplers 3 --cluster.min_samplers 3 --cluster.start_seconds 120"
TRAIN = f"--env.id my_env:Pole-v0 {CLUSTER} --run.total_steps {STEPS}"


def start_machine(home, address, key):
    """Start an SSH server that admits `key`, in a process namespace that `ray stop` cannot see out of."""
    home.mkdir()
    (home / ".bashrc").write_text(f"export PATH={shlex.quote(PATH)}\n")
    settings = home / "sshd_config"
    settings.write_text(
        f"ListenAddress {address}\nHostKey {key}\nAuthorizedKeysFile {key}.pub\nStrictModes no\n"
        f"AuthenticationMethods publickey\nPidFile none\nSetEnv RAY_TMPDIR={home}\n"
    )
    # ssh and sshd take `~` from the user database and not from HOME, so the machine sees one of its own.
    users = home / "passwd"
    users.write_text(f"root:*:0:0::{home}:/bin/bash\nsshd:*:65534:65534::/run/sshd:/bin/false\n")
    sshd = f"{shutil.which('sshd', path=PATH)} -D -f {settings} -E {home}/sshd.log"
    # The shell stays as the namespace's first process, to reap Ray's orphans.
    subprocess.Popen([*OWN_PROCESSES, "bash", "-c", f"mount --bind {users} /etc/passwd && {sshd}; exit"])


def write_cluster_file(path, key):
    cluster = yaml.safe_load((REPOSITORY / "experiments/clusters/own-machines.yaml").read_text())
    cluster["cluster_name"] = "vmpo-rehearsal"
    cluster["provider"].update(head_ip=HEAD, worker_ips=[WORKER])
    cluster["auth"].update(ssh_user="root", ssh_private_key=str(key))
    cluster["setup_commands"] = []
    for role, address in (("head", HEAD), ("worker", WORKER)):
        cluster[f"{role}_start_ray_commands"][-1] += (
            f" --node-ip-address={address} --num-cpus=2 --num-gpus=0 --object-store-memory=200000000"
        )
    # A worker takes the head's folder by default. On one disk, it would unpack a job's files over the driver's.
    cluster["worker_start_ray_commands"][-1] += f" --temp-dir={path.parent}/worker/ray"
    path.write_text(yaml.safe_dump(cluster))


def check_run(laptop, name, steps):
    """The copy of a run on the laptop has spent its budget on all three samplers, and can be evaluated."""
    last = vmpo.read_metrics(laptop.home / "runs" / name)[-1]
    assert last["env_steps"] >= steps
    assert last["samplers/alive"] == 3
    score = json.loads(laptop.run(f"vmpo eval runs/{name} --episodes 3 --json --trust", laptop.home))
    assert score["episodes"] == 3


def test_a_cluster_is_started_trained_on_fetched_from_and_shut_down():
    laptop = User()
    root = laptop.root
    key, cluster, project = root / "key", root / "cluster.yaml", laptop.home / "project"
    Path("/run/sshd").mkdir(mode=0o755)
    laptop.run(f"ssh-keygen -q -t ed25519 -N '' -f {key}")
    start_machine(root / "head", HEAD, key)
    start_machine(root / "worker", WORKER, key)
    write_cluster_file(cluster, key)
    project.mkdir()
    for folder in (laptop.home, project):
        (folder / "my_env.py").write_text(ENV_MODULE)
    shutil.copy(SUBMIT, project)

    laptop.run(f"ray up {cluster} --yes")
    laptop.run(f"ray rsync-up {cluster} {project}/my_env.py ~/my_env.py")
    laptop.run(f"ray submit {cluster} experiments/submit.py -- {TRAIN} --run.dir runs/submit")
    laptop.run(f"ray submit {cluster} experiments/submit.py -- resume runs/submit --run.total_steps {2 * STEPS}")
    # The head's dashboard listens on loopback, where `ray dashboard` would forward it from a real cluster.
    laptop.run(
        f"ray job submit --address http://127.0.0.1:8265 --working-dir {project} -- "
        f"python submit.py {TRAIN} --run.dir {root}/head/runs/job"
    )
    laptop.run(f"ray rsync-down {cluster} ~/runs/ {laptop.home}/runs/")
    laptop.run(f"ray down {cluster} --yes")
    check_run(laptop, "submit", 2 * STEPS)
    check_run(laptop, "job", STEPS)
