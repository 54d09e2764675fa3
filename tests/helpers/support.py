"""What several test files share."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

import vmpo
from vmpo.envs.probe import probe
from vmpo.learning.batches import assemble
from vmpo.roles.learner import Learner
from vmpo.roles.sampler import Sampler
from vmpo.storage.checkpoints import newest_checkpoint
from vmpo.storage.metrics import read_rounds

HELPERS = Path(__file__).parent
TESTS = HELPERS.parent
SMALL = {
    "env.num_envs": 8,
    "batch.unroll_length": 8,
    "batch.batch_size": 4,
    "batch.t_target": 2,
    "batch.epochs": 1,
    "run.total_steps": 300,
    "learner.device": "cpu",
    "learner.precision": "float32",  # so that a preset gives the same digits on any processor
}


def small_config(env="CartPole-v1", settings=None, preset=None, **kwargs):
    """Rounds of 8 unrolls of 8 steps, inline. `kwargs` go to the env."""
    own = {"env.id": env, "env.kwargs": kwargs, "cluster.backend": "inline"}
    return vmpo.load_config(preset, SMALL | own | (settings or {}))


def small_flags(env="CartPole-v1", settings=None):
    return [text for key, value in (SMALL | {"env.id": env} | (settings or {})).items() for text in (f"--{key}", value)]


def train_small(folder, env="CartPole-v1", settings=None, **kwargs):
    return vmpo.train(small_config(env, {"run.dir": folder} | (settings or {}), **kwargs), quiet=True)


def sampler_for(config, seed=0, stagger=False):
    sampler = Sampler(config, probe(config.env), [config.env.num_envs], np.random.SeedSequence(seed))
    if not stagger:
        sampler.groups[0].cut_at[:] = np.inf
    return sampler


def learner_for(config, *saved):
    return Learner(config, probe(config.env), *saved)


def as_batch(unrolls, device="cpu"):
    return assemble([(unrolls, slice(None))], torch.device(device))


def train_on(learner, unrolls, progress=0.0):
    """Any unrolls will do, again and again: they are passed off as fresh."""
    learner.load([(unrolls._replace(version=learner.version), slice(None))])
    return learner.train(progress)


def lines_of(run):
    return read_rounds(Path(run))


def last_line(run):
    return (lines_of(run) or [{}])[-1]


def latest(run):
    """Each metric's last value. Not every round has episodes to log."""
    return {key: value for line in lines_of(run) for key, value in line.items()}


def newest(run):
    return newest_checkpoint(Path(run))


def same_tensors(left, right):
    return left.keys() == right.keys() and all(torch.equal(left[name], right[name]) for name in left)


def assert_one_curve(run):
    """Every round once and in order, and TensorBoard agrees."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    lines = lines_of(run)
    assert [line["round"] for line in lines] == list(range(1, len(lines) + 1))
    for key in ("env_steps", "seconds"):
        assert all(np.diff([line[key] for line in lines]) > 0)
    events = EventAccumulator(str(run), size_guidance={"scalars": 0}).Reload()
    assert [event.step for event in events.Scalars("loss/value")] == [line["env_steps"] for line in lines]


def until(condition, seconds=180):
    """Wait for a true value. The deadline only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return value


def running(processes):
    alive = []
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                alive.append(process)
    return alive


def titled(processes, role):
    """Those that `ps` shows under a role's name."""
    found = []
    for process in processes:
        with contextlib.suppress(psutil.Error):
            if " ".join(process.cmdline()).startswith(f"ray::{role}"):
                found.append(process)
    return found


class Process:
    """`vmpo ...` as a user runs it."""

    def __init__(self, arguments, output, cwd, env=None, program=("-m", "vmpo")):
        self.out, self.err = output.with_suffix(".out"), output.with_suffix(".err")
        self.seen = set()
        with self.out.open("w") as out, self.err.open("w") as err:
            self.popen = subprocess.Popen(
                [sys.executable, *program, *map(str, arguments)],
                stdout=out,
                stderr=err,
                cwd=cwd,
                env=os.environ | {"PYTHONPATH": str(HELPERS)} | (env or {}),
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),  # the tests may run under nohup
            )

    @property
    def stdout(self):
        return self.out.read_text()

    @property
    def stderr(self):
        return self.err.read_text()

    def descendants(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            if self.popen.poll() is None:
                self.seen.update(psutil.Process(self.popen.pid).children(recursive=True))
        return running(self.seen)

    def actors(self, role):
        return titled(self.descendants(), role)

    def until(self, condition):
        def holds():
            ended = self.popen.poll() is not None
            value = condition()
            assert value or not ended, f"vmpo ended with {self.popen.returncode}:\n{self.stderr}"
            return value

        return until(holds)

    def wait(self):
        return self.popen.wait(300)

    def end(self):
        left = self.descendants()
        self.popen.kill()
        self.popen.wait()
        for process in left:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


both_presets = pytest.mark.parametrize("preset", [None, "ant"], ids=["defaults", "paper"])


NARROW = {"policy.hidden": [16], "policy.value_hidden": [24]}


def pendulum(preset=None, settings=None):
    config = small_config("Pendulum-v1", NARROW | (settings or {}), preset, max_episode_steps=5)
    return config, sampler_for(config, stagger=True).sample(0)[1]


EVERY_ROUND = {"run.checkpoint_seconds": 0}


def saved_rounds(run):
    return sorted(run.glob("checkpoints/round-*.pt"))


def whole_episodes(report, task=0):
    """The sums over a sampler's result, whatever the cohort."""
    episodes = [each for (own, _), each in report.episodes.items() if own == task]
    return tuple(sum(getattr(each, name) for each in episodes) for name in ("count", "return_sum", "length_sum"))
