"""Runs that join a real Ray of several nodes."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import vmpo
from ray_cluster import Cluster
from support import HELPERS, assert_one_curve, last_line, latest, lines_of, newest, running, small_flags, titled, until

pytestmark = pytest.mark.slow


def actors(node, role):
    return titled(psutil.Process(node["raylet"]).children(recursive=True), role)


def listening(process):
    return [each.laddr for each in process.net_connections() if each.status == psutil.CONN_LISTEN]


@pytest.fixture
def cluster(tmp_path):
    yield (cluster := Cluster(tmp_path))
    cluster.close()


@pytest.fixture
def train(cluster, start, tmp_path):
    """Train on an env that only the driver's working folder has, in a module that imports its neighbour."""
    (work := tmp_path / "work").mkdir()
    shutil.copy(HELPERS / "toy_envs.py", work / "neighbour.py")
    (work / "mine.py").write_text("from neighbour import Reporter\n")
    (tmp_path / "reports").mkdir()

    def train(settings, env="mine:Reporter", variables=None, **options):
        keys = {"cluster.address": cluster.address, "run.dir": tmp_path / "run", "run.total_steps": 1e9}
        keys |= {"env.kwargs.folder": tmp_path / "reports", "eval.every_steps": 0, "learner.device": "auto"}
        flags = small_flags(env, keys | settings)
        return start("train", *flags, cwd=work, env=cluster.env | (variables or {}), **options)

    return train


def test_a_run_spreads_over_nodes_and_outlives_one_and_takes_in_another(cluster, train, tmp_path):
    def sampled_on():
        return {path.name.partition("-")[0] for path in (tmp_path / "reports").iterdir()}

    run, head, gpu, spot = tmp_path / "run", cluster.add(1), cluster.add(2, gpus=1), cluster.add(1)
    process = train({"sync.mode": "async", "cluster.samplers": 3})
    process.until(lambda: lines_of(run) and sampled_on() == {head["id"], gpu["id"], spot["id"]})
    assert [len(actors(node, "Learner")) for node in (head, gpu, spot)] == [0, 1, 0]
    assert [len(actors(node, "Sampler")) for node in (head, gpu, spot)] == [1, 1, 1]

    cluster.order(remove=spot["id"])
    process.until(lambda: sum(line["samplers/alive"] == 2 for line in lines_of(run)) > 10)
    late = cluster.add(1)
    process.until(lambda: late["id"] in sampled_on() and last_line(run)["samplers/alive"] == 3)
    assert last_line(run)["samplers/restarts"] == 1

    process.popen.send_signal(signal.SIGINT)
    assert process.wait() == 130
    assert newest(run).counters.round == last_line(run)["round"]
    assert_one_curve(run)
    until(lambda: not any(actors(node, role) for node in (head, gpu, late) for role in ("Sampler", "Learner")))
    assert len(running(psutil.Process(node["raylet"]) for node in (head, gpu, late))) == 3  # the cluster stays up


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_two_replicas_on_two_nodes_learn_cartpole_and_go_on_after_one_is_killed(mode, cluster, start, tmp_path):
    run, nodes = tmp_path / "run", [cluster.add(2, gpus=1), cluster.add(1, gpus=1)]
    flags = [
        "--env.id",
        "CartPole-v1",
        "--sync.mode",
        mode,
        "--learner.replicas",
        2,
        "--cluster.address",
        cluster.address,
    ]
    flags += ["--run.dir", run, "--run.checkpoint_seconds", 1, "--run.total_steps", 150_000]
    process = start("train", *flags, "--eval.every_steps", 10_000, "--run.target_return", 400, env=cluster.env)
    process.until(lambda: len(lines_of(run)) >= 3)
    first = [actors(node, "Learner") for node in nodes]
    assert list(map(len, first)) == [1, 1]
    assert len(listening(first[0][0])) == len(listening(first[1][0]))  # the first has closed the store's port
    first[mode == "sync"][0].kill()
    process.until(lambda: last_line(run).get("learner/restarts"))
    until(lambda: not running(first[0] + first[1]))
    assert process.wait() == 0
    assert process.stdout.count("2 replicas of the learner on cpu") == 2
    assert newest(run).counters.score >= 400
    assert last_line(run)["learner/restarts"] == 1
    assert_one_curve(run)

    more = {"run.total_steps": last_line(run)["env_steps"] + 1, "run.target_return": 501, "eval.every_steps": 10**9}
    before = newest(run).learner["optimiser.steps"]
    vmpo.resume(run, more | {"learner.replicas": 1, "cluster.backend": "inline"}, quiet=True)
    assert newest(run).learner["optimiser.steps"] == before + 16


# An env and a loss that note which GPUs their actor can see.
WITNESSES = """
import os, pathlib, psutil, neighbour, vmpo

def note():
    title = psutil.Process().cmdline()[0]
    if title.startswith("ray::"):
        name = title.removeprefix("ray::").partition(".")[0] + f"-{os.getpid()}"
        pathlib.Path(FOLDER, f"{name}={os.environ['CUDA_VISIBLE_DEVICES']}").touch()

class Env(neighbour.Reporter):
    def __init__(self, folder):
        super().__init__(folder)
        note()

class Loss(vmpo.Objective):
    def __init__(self, *given):
        super().__init__(*given)
        note()
"""


@pytest.mark.parametrize(("gpus", "learners", "envs"), [(2, ["4", "5"], ""), (0, ["", ""], "4,5")])
def test_replicas_on_one_node_meet_in_a_file_and_see_only_their_own_gpus(
    gpus, learners, envs, cluster, train, tmp_path
):
    # With GPUs the run reserves a place on a cluster of two nodes. Without, it has one node and reserves none.
    nodes = [cluster.add(3, gpus, CUDA_VISIBLE_DEVICES="4,5"), *([cluster.add(0)] if gpus else [])]
    earlier = set(Path(nodes[0]["temp"]).glob("replicas-*/*"))
    (notes := tmp_path / "notes").mkdir()
    (tmp_path / "work" / "witnesses.py").write_text(f"FOLDER = {str(notes)!r}{WITNESSES}")
    settings = {"learner.replicas": 2, "cluster.samplers": 1, "eval.every_steps": 100}
    process = train(settings | {"loss.objective": "witnesses:Loss"}, "witnesses:Env")
    process.until(lambda: lines_of(tmp_path / "run") and any(notes.glob("Evaluator-*")))

    def seen_by(role):
        return sorted(path.name.partition("=")[2] for path in notes.glob(f"{role}-*"))

    assert (seen_by("Learner"), seen_by("Sampler"), seen_by("Evaluator")) == (learners, [envs], [envs])
    (store,) = set(Path(nodes[0]["temp"]).glob("replicas-*/*")) - earlier
    assert store.parent.stat().st_mode & 0o777 == 0o700
    assert len({len(listening(each)) for each in actors(nodes[0], "Learner")}) == 1


def test_two_runs_of_a_comparison_share_a_cluster_whose_head_holds_one_learner(cluster, start, tmp_path):
    nodes = cluster.add(1), cluster.add(3)
    flags = small_flags(settings={"cluster.address": cluster.address, "run.total_steps": 1e9})
    process = start("compare", *flags, "--seeds", 1, "--parallel", 2, "--out", tmp_path / "out", env=cluster.env)
    process.until(lambda: sum(bool(lines_of(run)) for run in tmp_path.glob("out/*/seed-0")) == 2)
    assert [[len(actors(node, role)) for node in nodes] for role in ("Learner", "Sampler")] == [[1, 1], [0, 2]]
    process.popen.terminate()
    assert process.wait() == 143
    assert all(newest(run).counters.round == last_line(run)["round"] for run in tmp_path.glob("out/*/seed-0"))


OWN_SCRIPT = """
import sys, torch, vmpo, vmpo.cli
from neighbour import Reporter

class Env(Reporter):
    pass

class Net(torch.nn.Linear):
    def __init__(self, space):
        super().__init__(space.shape[0], 4)

class Loss(vmpo.Objective):
    def __call__(self, *given):
        loss = super().__call__(*given)
        loss.terms["own"] = loss.eta * 0 + 7
        return loss

sys.exit(vmpo.cli.main())
"""


def test_what_only_the_calling_script_defines_trains_on_another_node(cluster, train, tmp_path):
    nodes = cluster.add(1), cluster.add(2, gpus=1)
    (tmp_path / "work" / "script.py").write_text(OWN_SCRIPT)
    settings = {
        "cluster.samplers": 2,
        "loss.objective": "__main__:Loss",
        "run.total_steps": 500,
        "eval.every_steps": 400,
    }
    process = train(settings | {"policy.encoder": "__main__:Net"}, "__main__:Env", program=["script.py"])
    assert process.wait() == 0, process.stderr
    assert last_line(tmp_path / "run")["loss/own"] == 7
    assert last_line(tmp_path / "run")["eval/return"] == 20
    assert {path.name.partition("-")[0] for path in (tmp_path / "reports").iterdir()} == {node["id"] for node in nodes}


# The driver pauses before it hands over the third round, once all its results are ready.
PAUSING = """
import pathlib, sys, time, vmpo.cli
from vmpo.runtime.actor_runtime import ActorRuntime
load, calls, pause = ActorRuntime.load, [], pathlib.Path("paused")
def pausing_load(self, pieces):
    calls.append(1)
    if len(calls) == 3:
        pause.touch()
        while pause.exists():
            time.sleep(0.1)
    load(self, pieces)
ActorRuntime.load = pausing_load
sys.exit(vmpo.cli.main())
"""


def test_a_task_whose_model_lies_beside_it_trains_in_lanes_on_another_node(cluster, start, tmp_path):
    cluster.add(0), cluster.add(2)
    (work := tmp_path / "work").mkdir()
    for source, name in (("go1.py", "my_robot.py"), ("go1.xml", "go1.xml")):
        shutil.copy(Path(vmpo.__file__).with_name("robots") / source, work / name)
    with (work / "my_robot.py").open("a") as code:
        code.write(f"""
class Far(Walk):
    def info(self, sim):
        return {{"is_a_copy": not __file__.startswith({str(work)!r}), "lanes": sim.in_lanes, "progress": self.progress}}
""")
    keys = {"cluster.address": cluster.address, "run.dir": tmp_path / "run", "env.kwargs.max_episode_steps": 5}
    keys |= {"run.total_steps": 1000, "eval.every_steps": 1000, "eval.episodes": 1}
    # Ray puts the driver's working folder on its workers' path, which on one machine would hide a missing upload.
    assert start("train", *small_flags("my_robot:Far", keys), env=cluster.env | {"PYTHONPATH": str(work)}).wait() == 0
    line = latest(tmp_path / "run")
    assert (line["info/is_a_copy"], line["info/lanes"]) == (1, 1)
    assert 0.7 < line["info/progress"] < 1
    assert "eval/return" in line


def test_a_node_may_die_between_its_result_and_the_fetch(cluster, train, tmp_path):
    cluster.add(2)
    spot, run, pause = cluster.add(1), tmp_path / "run", tmp_path / "work" / "paused"
    # Results this large stay in their node's object store. Small ones travel with the reply.
    settings = {"cluster.samplers": 2, "batch.unroll_length": 1500}
    process = train(settings, program=["-c", PAUSING])
    process.until(pause.exists)
    cluster.order(remove=spot["id"])
    pause.unlink()
    process.until(lambda: len(lines_of(run)) >= 5)
    assert last_line(run)["sync/dropped"] == 4
    assert last_line(run)["learner/restarts"] == 0
    assert all(line["sync/unrolls_at_lag_0"] == 8 for line in lines_of(run))


def test_a_cluster_that_is_too_small_is_asked_for_more_then_given_up_on(cluster, train):
    cluster.add(2)
    process = train({"cluster.samplers": 6, "cluster.min_samplers": 4, "cluster.start_seconds": 30})
    process.until(lambda: "waiting (" in process.stderr)
    status = [sys.executable, "-m", "ray.scripts.scripts", "status", "--address", cluster.address]
    demand = subprocess.check_output(status, env=os.environ | cluster.env, text=True)
    assert "{'CPU': 1.0}: 5+ pending" in demand  # what an autoscaler acts on
    assert process.wait() == 1
    assert "1 of at least 4 samplers" in process.stderr
    assert "needs 7 CPUs; the cluster has 2" in process.stderr


def test_a_run_starts_with_its_minimum_and_grows(cluster, train, tmp_path):
    cluster.add(2)
    process, run = train({"cluster.samplers": 3}), tmp_path / "run"
    process.until(lambda: lines_of(run))
    assert last_line(run)["samplers/alive"] == 1
    cluster.add(2)
    process.until(lambda: last_line(run)["samplers/alive"] == 3)


def test_mistakes_on_a_cluster_are_named_at_the_start(cluster, train, tmp_path):
    cluster.add(1)
    process = train({"learner.device": "cuda"})
    assert process.wait() == 2
    assert "no GPU" in process.stderr

    (installed := tmp_path / "site-packages").mkdir()
    shutil.copy(HELPERS / "toy_envs.py", installed / "only_here.py")
    process = train({}, "only_here:Reporter", {"PYTHONPATH": str(installed)})
    assert process.wait() == 2
    assert "no module 'only_here'" in process.stderr
    assert "cluster.ship" in process.stderr
    process = train(
        {"cluster.ship": "only_here", "run.total_steps": 100}, "only_here:Reporter", {"PYTHONPATH": str(installed)}
    )
    assert process.wait() == 0, process.stderr

    (fake := tmp_path / "old" / "mujoco-3.0.0.dist-info").mkdir(parents=True)
    (fake / "METADATA").write_text("Name: mujoco\nVersion: 3.0.0\n")
    node = cluster.add(1, PYTHONPATH=str(fake.parent))
    process = train({"run.dir": tmp_path / "another"})
    assert process.wait() == 2
    assert node["id"][:8] in process.stderr
    assert "mujoco is 3.0.0" in process.stderr


def test_a_bad_node_that_joins_later_is_avoided(cluster, train, tmp_path):
    head, run = cluster.add(3), tmp_path / "run"
    process = train({"cluster.samplers": 4})
    process.until(lambda: lines_of(run))
    (fake := tmp_path / "old" / "mujoco-3.0.0.dist-info").mkdir(parents=True)
    (fake / "METADATA").write_text("Name: mujoco\nVersion: 3.0.0\n")
    cluster.add(2, PYTHONPATH=str(fake.parent))
    process.until(lambda: "going on with 2 samplers" in process.stderr)
    actors(head, "Sampler")[0].kill()
    process.until(lambda: [last_line(run)[key] for key in ("samplers/restarts", "samplers/alive")] == [1, 2])
    assert process.stderr.count("mujoco is 3.0.0") == 10
