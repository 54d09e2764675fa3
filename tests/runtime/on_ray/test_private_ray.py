"""Runs on a private Ray, through the command line. What needs no real process is tested on the scripted host."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest

from support import assert_one_curve, last_line, lines_of, newest, same_tensors, small_flags, train_small, until

slow = pytest.mark.slow
ENDLESS = {"run.total_steps": 1e9, "eval.every_steps": 0}


def flags(env="CartPole-v1", settings=None):
    return small_flags(env, {"run.dir": "run", "cluster.samplers": 2} | (settings or {}))


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def short():
    """A temporary folder whose path leaves room for Ray's sockets."""
    with TemporaryDirectory(dir="/tmp") as folder:
        yield Path(folder)


@slow
def test_smoke_passes_and_connects_to_nothing_but_loopback(tmp_path):
    trace = tmp_path / "trace"
    tracer = ["strace", "-f", "-qq", "--seccomp-bpf", "-e", "trace=connect,bind", "-o", trace]
    command = [*(tracer if shutil.which("strace") else []), sys.executable, "-m", "vmpo", "smoke"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=400)
    assert done.returncode == 0, done.stdout + done.stderr
    assert [line[:2] for line in done.stdout.splitlines()] == ["ok"] * 7
    assert "the learner starts: on c" in done.stdout
    if trace.exists():
        addresses = set(re.findall(r'inet_(?:addr|pton)\((?:AF_INET6, )?"(.*?)"', trace.read_text()))
        assert addresses
        assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_sync_on_ray_gives_the_weights_that_inline_does(start, run, tmp_path):
    settings = {"env.num_envs": 7, "cluster.samplers": 2, "run.total_steps": 2000, "eval.every_steps": 500}
    process = start("train", *flags("Pendulum-v1", settings))
    assert process.wait() == 0, process.stderr
    assert same_tensors(newest(run).learner, newest(train_small(tmp_path / "inline", "Pendulum-v1", settings)).learner)
    assert {line["sync/lag_max"] for line in lines_of(run)} == {0}
    assert "eval/return" in last_line(run)


@slow
def test_a_slow_start_on_one_machine_is_not_blamed_on_its_cpus(start):
    process = start("train", *flags(settings={"cluster.start_seconds": 0.01}))
    assert process.wait() == 1
    assert "still starting" in process.stderr
    assert "CPUs" not in process.stderr


def test_actors_have_names_threads_and_a_private_folder_and_ctrl_c_leaves_nothing(start, run, tmp_path, short):
    (reports := tmp_path / "reports").mkdir()
    settings = ENDLESS | {"env.kwargs.folder": reports, "run.checkpoint_seconds": 1e9, "sync.mode": "async"}
    variables = {"OMP_NUM_THREADS": "4", "RAY_TMPDIR": str(short)}
    process = start("train", *flags("toy_envs:Reporter", settings), env=variables)
    process.until(lambda: len(lines_of(run)) > 20)
    assert [path.stat().st_mode & 0o777 for path in short.iterdir()] == [0o700]
    assert (len(process.actors("Sampler")), len(process.actors("Learner"))) == (2, 1)
    assert not any("dashboard.py" in " ".join(each.cmdline()) for each in process.descendants())  # it probes clouds
    assert [path.name.rpartition("-")[2] for path in reports.iterdir()] == ["1", "1"]
    os.killpg(process.popen.pid, signal.SIGINT)
    assert process.wait() == 130
    assert "Traceback" not in process.stderr
    assert newest(run).counters.round == last_line(run)["round"]
    assert max(line["sync/lag_max"] for line in lines_of(run)) == 1
    until(lambda: not process.descendants())
    assert not list(short.iterdir())


def test_an_exception_in_an_env_from_the_working_folder_is_shown_once(start, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import gymnasium, toy_envs\n"
        "gymnasium.register('Jam-v0', toy_envs.Counter, kwargs={'fault': 'raise', 'at': 20})\n"
    )
    process = start("train", *flags("mine:Jam-v0"))
    assert process.wait() == 1
    assert process.stderr.count("Traceback") == process.stderr.count("ZeroDivisionError: the gearbox") == 1
    assert "toy_envs.py" in process.stderr
    assert "/ray/" not in process.stderr


@slow
def test_an_env_registered_only_in_the_users_script_reaches_the_samplers(start, run):
    code = (
        "import sys, gymnasium, toy_envs, vmpo.cli\n"
        "class Mine(toy_envs.Constant): pass\n"
        "gymnasium.register('Mine-v0', Mine)\n"
        "sys.exit(vmpo.cli.main())"
    )
    process = start("train", *flags("Mine-v0"), program=["-c", code])
    assert process.wait() == 0, process.stderr
    assert last_line(run)["env_steps"] == 320


@slow
def test_the_atari_preset_trains_a_round_of_pong_without_a_warning(start, run):
    small = ["--env.num_envs", "2", "--batch.unroll_length", "4", "--run.total_steps", "1"]
    process = start("train", "atari", *small, "--run.dir", str(run))
    assert process.wait() == 0, process.stderr
    assert "Warning" not in process.stderr
    assert last_line(run)["env_steps"] == 128


@slow
def test_a_killed_sampler_and_a_frozen_one_are_replaced(start, run):
    process = start(
        "train", *flags(settings=ENDLESS | {"sync.mode": "sync", "cluster.samplers": 3, "cluster.hang_seconds": 4})
    )
    process.until(lambda: lines_of(run))
    killed, frozen, _ = process.actors("Sampler")
    killed.kill()
    frozen.suspend()
    process.until(lambda: [last_line(run)[key] for key in ("samplers/restarts", "samplers/alive")] == [2, 3])
    process.until(lambda: frozen not in process.descendants())
    process.popen.terminate()
    assert process.wait() == 143
    assert last_line(run)["samplers/restarts"] == 2
    assert any(line["samplers/alive"] < 3 for line in lines_of(run))  # the others filled rounds meanwhile
    assert_one_curve(run)


@slow
def test_a_lost_learner_restarts_from_the_newest_checkpoint(start, run):
    process = start("train", *flags(settings=ENDLESS | {"sync.mode": "async", "run.checkpoint_seconds": 1}))
    process.until(lambda: lines_of(run) and newest(run).counters.round)
    process.actors("Learner")[0].kill()
    process.until(lambda: sum(line["learner/restarts"] for line in lines_of(run)) > 10)
    process.popen.terminate()
    assert process.wait() == 143
    assert_one_curve(run)
    assert newest(run).learner["agent.vector.statistics.count"] == last_line(run)["env_steps"]
    after = next(line for line in lines_of(run) if line["learner/restarts"])
    assert after["round"] > 1
    assert after["sync/log_prob_gap"] < 1e-5


@slow
@pytest.mark.parametrize("moment", ["while Ray starts", "before the first timed checkpoint", "after checkpoints"])
def test_a_killed_driver_leaves_no_process_and_resumes_as_one_curve(moment, start, run, short):
    seconds = 0.3 if moment == "after checkpoints" else 1e9
    settings = {"run.total_steps": 20_000, "run.checkpoint_seconds": seconds}
    process = start("train", *flags(settings=settings), env={"RAY_TMPDIR": str(short)})
    process.until(process.descendants if moment == "while Ray starts" else lambda: len(lines_of(run)) > 60)
    process.until(lambda: (run / "config.toml").exists() and len(process.descendants()) > 1)
    for sampler in process.actors("Sampler")[:1]:
        sampler.suspend()  # it cannot notice that the driver has gone
    process.popen.kill()
    until(lambda: not process.descendants())
    assert not list(short.iterdir())
    resumed = start("resume", "run")
    assert resumed.wait() == 0, resumed.stderr
    assert_one_curve(run)
    assert 20_000 <= last_line(run)["env_steps"] < 20_064


@slow
@pytest.mark.parametrize("whom", ["the process group, as timeout does", "every process, as Slurm does"])
def test_sigterm_that_reaches_rays_processes_too_saves_the_last_round(whom, start, run):
    process = start("train", *flags(settings=ENDLESS | {"run.checkpoint_seconds": 1e9}))
    process.until(lambda: len(lines_of(run)) > 3)
    descendants = process.descendants()  # noted while the driver lives, for the last line to find
    for each in descendants if "Slurm" in whom else []:
        with contextlib.suppress(psutil.NoSuchProcess):
            each.terminate()
    os.killpg(process.popen.pid, signal.SIGTERM)
    assert process.wait() == 143, process.stderr
    assert newest(run).counters.round == last_line(run)["round"]
    until(lambda: not process.descendants())


@slow
def test_an_env_can_terminate_a_process_of_its_own(start):
    process = start("train", *flags("toy_envs:Parent", {"eval.every_steps": 100}))
    assert process.wait() == 0, process.stderr


@slow
def test_one_usable_core_gives_one_sampler_and_a_long_tmpdir_works(start, run, tmp_path):
    (long := tmp_path / ("long" * 30)).mkdir()
    code = (
        "import os, sys, vmpo.cli; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); sys.exit(vmpo.cli.main())"
    )
    process = start("train", *flags(settings={"cluster.samplers": 0}), env={"TMPDIR": str(long)}, program=["-c", code])
    assert process.wait() == 0, process.stderr
    assert last_line(run)["samplers/alive"] == 1


@slow
@pytest.mark.parametrize("fails", ["", "step"])
def test_slow_envs_are_closed_and_rays_folder_stays_only_after_a_failure(fails, start, tmp_path, short):
    (still_open := tmp_path / "open").mkdir()
    settings = {"env.kwargs.folder": still_open, "env.kwargs.seconds": 0.8, "env.kwargs.fails": f'"{fails}"'}
    process = start("train", *flags("awkward_envs:Tracked", settings), env={"TMPDIR": str(short)})
    assert process.wait() == bool(fails), process.stderr
    left = [path for path in short.iterdir() if list(path.rglob("session_*"))]
    assert len(left) == bool(fails)
    assert all(f"logs are in {path}" in process.stderr for path in left)
    assert not list(still_open.iterdir())


@slow
def test_a_simulator_that_allows_one_copy_is_scored_once_its_sampler_has_closed(start, run, tmp_path):
    settings = {"env.num_envs": 1, "cluster.samplers": 1, "eval.every_steps": 100, "env.kwargs.port": tmp_path / "port"}
    process = start("train", *flags("awkward_envs:Solitary", settings))
    assert process.wait() == 0, process.stderr
    assert last_line(run)["eval/env_steps"] == 320


@slow
def test_sigterm_while_ray_starts_gives_its_status_and_leaves_no_process(start):
    process = start("train", *flags(settings=ENDLESS))
    process.until(lambda: len(process.descendants()) > 1)
    process.popen.terminate()
    until(lambda: process.descendants() is None or process.popen.poll() is not None)
    assert process.wait() == 143, process.stderr
    until(lambda: not process.descendants())


@slow
def test_sigterm_to_a_sampler_in_mid_step_is_no_error_of_the_env(start, run):
    process = start("train", *flags("awkward_envs:Sleepy", ENDLESS | {"sync.mode": "async", "cluster.samplers": 1}))
    process.until(lambda: lines_of(run))
    process.actors("Sampler")[0].terminate()
    process.until(lambda: last_line(run)["samplers/restarts"])


@slow
def test_a_hangup_of_the_whole_job_saves_the_last_round(start, run):
    process = start("train", *flags(settings=ENDLESS | {"run.checkpoint_seconds": 1e9}))
    process.until(lambda: len(lines_of(run)) > 3)
    os.killpg(process.popen.pid, signal.SIGHUP)
    assert process.wait() == 129, process.stderr
    assert newest(run).counters.round == last_line(run)["round"]


@slow
def test_a_sampler_with_two_cores_is_one_to_the_run_and_is_replaced_whole(start, run):
    wide = {"cluster.samplers": 1, "cluster.sampler_cores": 2, "env.num_envs": 7, "batch.batch_size": 7}
    process = start("train", *flags("Pendulum-v1", ENDLESS | wide | {"batch.t_target": 1}))
    process.until(lambda: any("episode/return" in line for line in lines_of(run)))
    ((part,), (lead,)) = process.actors("Sampler"), process.actors("WideSampler")
    part.kill()
    process.until(lambda: last_line(run)["samplers/restarts"] and lead not in process.descendants())
    ((part,), (lead,)) = process.actors("Sampler"), process.actors("WideSampler")
    lead.kill()
    process.until(lambda: last_line(run)["samplers/restarts"] == 2 and part not in process.descendants())
    process.popen.terminate()
    assert process.wait() == 143
    assert_one_curve(run)
    assert max(line["sync/log_prob_gap"] for line in lines_of(run)) < 1e-4  # so both parts had each round's weights
    assert last_line(run)["sync/dropped"] == 0


@slow
def test_an_error_in_one_part_of_a_wide_sampler_is_the_envs_own_and_every_env_is_closed(start, tmp_path):
    (still_open := tmp_path / "open").mkdir()
    settings = {"env.kwargs.folder": still_open, "env.kwargs.seconds": 0, "env.kwargs.fails": '"step"'}
    process = start(
        "train", *flags("awkward_envs:Tracked", settings | {"cluster.samplers": 1, "cluster.sampler_cores": 2})
    )
    assert process.wait() == 1
    assert process.stderr.count("Traceback") == 1
    assert not list(still_open.iterdir())
