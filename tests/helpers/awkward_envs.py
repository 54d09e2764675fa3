"""Envs with the habits of real ones that a trainer must bear. Name one as awkward_envs:Name."""

import fcntl
import os
import random
import sys
import time
from itertools import count
from pathlib import Path

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Dict, Discrete
from gymnasium.wrappers import NormalizeObservation, RecordEpisodeStatistics

from toy_envs import Constant, Marksman


class Glitch(Marksman):
    """One step of all the copies, the `at`-th, has `size` for its reward, or the episode after it shows that."""

    steps = count()

    def __init__(self, part="", at=0, size=0.0):
        super().__init__()
        self.part, self.at, self.size, self.now = part, at, size, False

    def reset(self, *, seed=None, options=None):
        seen, info = super().reset(seed=seed)
        seen[0] = self.size if self.now and self.part == "observation" else seen[0]
        return seen, info

    def step(self, action):
        seen, reward, *rest = super().step(action)
        self.now = next(Glitch.steps) == self.at
        return seen, self.size if self.now and self.part == "reward" else reward, *rest


class Unseeded(Marksman):
    def step(self, action):
        noise = random.random() + np.random.rand() + torch.rand(()).item()
        seen, reward, *rest = super().step(action)
        return seen, reward + noise, *rest


class Boxed(Marksman):
    """Gives its reward and flags in arrays."""

    def __init__(self, shape=(1,)):
        super().__init__()
        self.shape = shape

    def step(self, action):
        seen, *scalars, info = super().step(action)
        return seen, *(np.full(self.shape, each) for each in scalars), info


class Dated(Marksman):
    def __init__(self, where):
        super().__init__()
        self.where = where

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0 if self.where == "reset" else slice(None)]

    def step(self, action):
        return *super().step(action)[:3], {}


class Leaver(Marksman):
    def step(self, action):
        sys.exit(0)


class Roamer(Marksman):
    """Moves to `home` when it is made, and needs to be there."""

    def __init__(self, home):
        super().__init__()
        os.chdir(home)

    def step(self, action):
        Path("note").read_text()
        return super().step(action)


class Stray(Constant):
    """Shows a category that it does not have: at a termination, or in mid-episode."""

    def __init__(self, length):
        super().__init__(length)
        self.observation_space = Dict(room=Discrete(3, start=1))

    def reset(self, *, seed=None, options=None):
        return {"room": 3}, super().reset(seed=seed)[1]

    def step(self, action):
        return {"room": 4}, *super().step(action)[1:]


class Tracked(Constant):
    """Keeps a file in `folder` while it is open. It may be slow to close, fail to, or fail otherwise."""

    def __init__(self, folder, seconds=0.0, fails=""):
        super().__init__(length=5)
        if fails == "fifth copy" and len(list(Path(folder).iterdir())) == 4:
            raise OSError("no licence left")
        self.file, self.seconds, self.fails = Path(folder, os.urandom(8).hex()), seconds, fails
        self.file.touch()

    def step(self, action):
        assert self.fails != "step"
        return super().step(action)

    def close(self):
        time.sleep(self.seconds)
        self.file.unlink()
        assert self.fails != "close"


class Solitary(Marksman):
    def __init__(self, port):
        super().__init__()
        self.port = os.open(port, os.O_CREAT)
        try:
            fcntl.flock(self.port, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            self.close()
            raise

    def close(self):
        os.close(self.port)


class Heavy(Constant):
    def __init__(self):
        super().__init__()
        self.map = np.ones(2**20)


class Chatty(Constant):
    def step(self, action):
        print("a step" * 100)
        return super().step(action)


class Sleepy(Constant):
    def step(self, action):
        time.sleep(0.01)
        return super().step(action)


class Sized(Constant):
    def __init__(self, size):
        super().__init__(size + 1)


def normalising():
    return RecordEpisodeStatistics(NormalizeObservation(gymnasium.make("CartPole-v1")))
