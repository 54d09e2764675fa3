"""Tiny envs with known answers. Name one as toy_envs:Name."""

import os
import subprocess
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.wrappers import TransformObservation


def _picture(answer, random):
    image = random.integers(0, 60, (12, 12, 3), dtype=np.uint8)
    image[4 * answer : 4 * answer + 4, random.integers(12)] = 255
    return image


# Ways to show one of three answers: the space, and the observation for an answer.
SIGNS = {
    "box": (Box(-1, 3, (2, 2)), lambda answer, random: np.float32([[0, answer], [random.random(), 1]])),
    "far": (Box(0, 2e4, (1,), np.float64), lambda answer, _: np.array([1e4 + 0.1 * answer])),
    "tiny": (Box(-1, 1, (1,)), lambda answer, _: np.float32([1e-4 * answer])),
    "integers": (Box(-9, 9, (), np.int16), lambda answer, _: np.int16(answer - 5)),
    "discrete": (Discrete(3, start=-7), lambda answer, _: answer - 7),
    "multi_discrete": (
        MultiDiscrete([[2, 3]], start=[[0, 10]]),
        lambda answer, random: np.array([[random.integers(2), answer + 10]]),
    ),
    "multi_binary": (MultiBinary(2), lambda answer, _: np.int8([answer % 2, answer // 2])),
    "nested": (
        Dict([("z", Box(0, 1, (2,))), ("a", Tuple([Discrete(2), Dict(b=Discrete(3, start=1))]))]),
        lambda answer, random: {"a": (0, {"b": answer + 1}), "z": random.random(2, np.float32)},
    ),
    "pixels": (Box(0, 255, (12, 12, 3), np.uint8), _picture),
    "pixels_and_box": (
        Tuple([Box(0, 1, (1,)), Box(0, 255, (12, 12, 3), np.uint8)]),
        lambda answer, random: (random.random(1, np.float32), _picture(answer, random)),
    ),
}
# Ways to give it: the space, and whether an action gives that answer.
REPLIES = {
    "discrete": (Discrete(3, start=5), lambda action, answer: action == answer + 5),
    "multi_discrete": (
        MultiDiscrete([3, 2], start=[-1, 4]),
        lambda action, answer: list(action) == [answer - 1, 4 + answer % 2],
    ),
    "multi_binary": (MultiBinary((1, 2)), lambda action, answer: list(action[0]) == [answer % 2, answer // 2]),
    "box": (Box(-1, 1, (1, 1)), lambda action, answer: abs(action[0, 0] - 0.6 * (answer - 1)) < 0.3),
    "lopsided": (Box(100, 400, (1,)), lambda action, answer: abs(action[0] - 150 - 100 * answer) < 50),
    "integers": (Box(1, 3, (1,), np.int32), lambda action, answer: action[0] == answer + 1),
    "mixed": (
        Dict([("z", Discrete(3, start=5)), ("a", Tuple([Box(0, 4, (1,)), MultiBinary(1)]))]),
        lambda action, answer: action["z"] == answer + 5 and (action["a"][0][0] > 2) == (answer == 1),
    ),
}


class Quiz(gymnasium.Env):
    """Questions with three answers each. An episode earns `offset`, and `scale` more if all replies are right."""

    def __init__(self, sign="box", reply="discrete", scale=1.0, offset=0.0, questions=10):
        self.observation_space, self.show = SIGNS[sign]
        self.action_space, self.is_right = REPLIES[reply]
        self.scale, self.offset, self.questions = scale, offset, questions

    def ask(self):
        self.answer = int(self.np_random.integers(3))
        return self.show(self.answer, self.np_random)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.asked = 0
        return self.ask(), {}

    def step(self, action):
        reward = (self.scale * bool(self.is_right(action, self.answer)) + self.offset) / self.questions
        self.asked += 1
        return self.ask(), reward, self.asked == self.questions, False, {}


class Recall(gymnasium.Env):
    """A cue, up to `delay` steps of nothing, then a question. Remembering earns 1, and guessing 0.5."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}  # noqa: RUF012

    def __init__(self, delay=10, render_mode=None):
        self.observation_space, self.action_space = Box(-1, 1, (2,)), Discrete(2)
        self.delay, self.render_mode = delay, render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cue, self.left = int(self.np_random.integers(2)), int(self.np_random.integers(1, self.delay + 1))
        return np.float32([2 * self.cue - 1, 0]), {}

    def step(self, action):
        self.left -= 1
        ended = self.left < 0
        return np.float32([0, self.left == 0]), float(ended and action == self.cue), ended, False, {}

    def render(self):
        return np.full((16, 16, 3), 20 * (self.left + 1), np.uint8)


def blind_cartpole():
    """CartPole with its velocities hidden."""
    return TransformObservation(gymnasium.make("CartPole-v1"), lambda seen: seen[::2], Box(-5, 5, (2,)))


class Counter(gymnasium.Env):
    """Observes [episode, step, a number of its own], and pays 100 x episode + step. It can misbehave at a step."""

    def __init__(self, length=0, fault="", at=3, every=1):
        self.observation_space, self.action_space = Box(-np.inf, np.inf, (3,)), Box(-0.1, 0.3, (2,))
        self.length, self.fault, self.at, self.every = length, fault, at, every
        self.episode, self.actions = -1, []

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episode, self.steps, self.own = self.episode + 1, 0, self.np_random.random()
        return self.observe(), {}

    def misbehaves(self, fault):
        return self.fault == fault and self.steps == self.at and self.episode % self.every == 0

    def observe(self):
        return np.float32([self.episode, self.steps, np.nan if self.misbehaves("observation") else self.own])

    def step(self, action):
        self.actions = [*self.actions[-99:], action.copy()]
        self.steps += 1
        if self.misbehaves("raise"):
            raise ZeroDivisionError("the gearbox jammed")
        reward = np.inf if self.misbehaves("reward") else 100.0 * self.episode + self.steps
        return self.observe(), reward, self.steps == self.length, False, {"ragged": np.zeros(self.steps % 3 + 1)}


class Meddler(Counter):
    """A Counter that edits the action it is given, and returns one array again and again."""

    def observe(self):
        self.kept = getattr(self, "kept", np.zeros(3, np.float32))
        self.kept[:] = super().observe()
        return self.kept

    def step(self, action):
        result = super().step(action)
        action[:] = 99
        return result


class Constant(gymnasium.Env):
    """One observation, and a reward of 1. After `length` steps it terminates, if that is given."""

    def __init__(self, length=0):
        self.observation_space, self.action_space, self.length = Box(0, 1, (1,)), Discrete(2), length

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.ones(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        return np.ones(1, np.float32), 1.0, self.steps == self.length, False, {}


class Uneven(Constant):
    """Each instance keeps to episodes of 1 step, or of 50."""

    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        self.length = self.length or (1, 50)[self.np_random.integers(2)]
        return result


class Wordy(Constant):
    def __init__(self, side):
        super().__init__()
        setattr(self, f"{side}_space", Dict(note=gymnasium.spaces.Text(5)))


class Parent(Constant):
    """Starts a program and ends it, as an env does with a simulator."""

    def __init__(self):
        super().__init__(length=20)
        child = subprocess.Popen(["sleep", "60"])
        child.terminate()
        child.wait(30)


class Reporter(Constant):
    """Leaves a file in `folder` that names the node and the threads of each process that steps it."""

    def __init__(self, folder):
        super().__init__(length=20)
        self.folder, self.has_reported = folder, False

    def step(self, action):
        if not self.has_reported:
            import ray
            import torch

            node = ray.get_runtime_context().get_node_id()
            Path(self.folder, f"{node}-{os.getpid()}-{torch.get_num_threads()}").touch()
            self.has_reported = True
        return super().step(action)


class Bolting(gymnasium.Wrapper):
    """Carries a MuJoCo body 30 m forward before each step."""

    def step(self, action):
        self.unwrapped.data.qpos[0] += 30
        return super().step(action)


class Marksman(gymnasium.Env):
    """One step: give the number that is shown, times `side`. A miss costs its size, times `stake`."""

    observation_space = Box(-1, 1, (2,), np.float64)
    action_space = Box(-1, 1, (1,))

    def __init__(self, side=1, stake=1):
        self.side, self.stake = side, stake

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.shown = self.np_random.uniform(-0.8, 0.8)
        return np.array([self.shown, self.side]), {}

    def step(self, action):
        return np.zeros(2), -self.stake * abs(float(action[0]) - self.side * self.shown), True, False, {}


class Gamble(gymnasium.Env):
    """One step: take nothing, or a bet with a spread of 1 that loses 0.05 on average."""

    observation_space = Box(0, 1, (1,), np.float64)
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1), {}

    def step(self, action):
        return np.ones(1), self.np_random.normal(-0.05, 1) if action else 0.0, True, False, {}


class Informer(Constant):
    """Episodes of 4 steps, whose info only tells `worth` at the last of them."""

    def __init__(self, worth=0.25):
        super().__init__(length=4)
        self.worth = worth

    def step(self, action):
        *outcome, _ = super().step(action)
        worth = self.worth if self.steps == 4 else 99.0
        info = {"is_success": np.bool_(self.steps == 4), "success": "maybe", "worth": np.float32([worth])}
        return *outcome, info | {"stats": {"steps": self.steps}, "several": np.zeros(2), "unknown": np.nan}


class Briefed(Constant):
    def __init__(self):
        super().__init__()
        self.observation_space = Dict(x=self.observation_space, mission=gymnasium.spaces.Text(5))


class Timed(Constant):
    """Keeps its time limit to itself."""

    def step(self, action):
        seen, reward, *_ = super().step(action)
        return seen, reward, False, self.steps == 16, {}


class Doors(gymnasium.Env):
    """Two choices, of 2 and of 4 doors, some of which are locked. A higher door pays more, and a locked one raises."""

    def __init__(self, where="info", mixed=False):
        self.where, self.mixed, self.action_space = where, mixed, MultiDiscrete([2, 4], start=[0, 10])
        if mixed:
            self.action_space = Tuple([self.action_space, Box(-1, 1, (1,))])
        self.observation_space = Dict({"x": Box(0, 1, (1,))} | ({"open": MultiBinary(6)} if where == "obs" else {}))

    def show(self):
        self.open = tuple(np.int8(self.np_random.permutation(n) < self.np_random.integers(1, n + 1)) for n in (2, 4))
        seen = {"x": self.np_random.random(1, np.float32)}
        if self.where == "obs":
            return seen | {"open": np.concatenate(self.open)}, {}
        return seen, {"open": self.open}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.show()

    def step(self, action):
        first, second = (action[0] if self.mixed else action) - [0, 10]
        assert self.open[0][first], "that door is locked"
        assert self.open[1][second], "that door is locked"
        self.steps += 1
        seen, info = self.show()
        return seen, float(first + second), self.steps == 5, False, info if self.steps < 5 else {}


class Privileged(gymnasium.Env):
    """Guess two signs in each of three steps. One is `shown`. The other is a `secret`, which also brings 2 if it is 1.

    Knowing both earns 9 an episode on average, and knowing only the shown one 7.5.
    """

    action_space = MultiDiscrete([2, 2])

    def __init__(self, picture=False, masked=False):
        self.picture, self.masked = picture, masked
        secret = Box(0, 255, (6, 6, 1), np.uint8) if picture else Dict(choice=Discrete(2), number=Box(-1, 1, (1,)))
        self.observation_space = Dict(
            secret=secret, shown=Box(0, 1, (1,)), **({"open": MultiBinary(4)} if masked else {})
        )

    def observation(self, shown, secret):
        hidden = {"choice": secret, "number": np.float32([2 * secret - 1])}
        parts = {"secret": np.full((6, 6, 1), 200 * secret, np.uint8) if self.picture else hidden}
        return parts | {"shown": np.float32([shown])} | ({"open": np.int8([1, 1, 0, 1])} if self.masked else {})

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.signs = 0, self.np_random.integers(2, size=2)
        return self.observation(*self.signs), {}

    def step(self, action):
        reward = float((action == self.signs).sum() + 2 * self.signs[1])
        self.steps, self.signs = self.steps + 1, self.np_random.integers(2, size=2)
        return self.observation(*self.signs), reward, self.steps == 3, False, {}


def counters(num_envs, mode="NextStep", limit=0, **kwargs):
    def make():
        return gymnasium.wrappers.TimeLimit(Counter(**kwargs), limit) if limit else Counter(**kwargs)

    return gymnasium.vector.SyncVectorEnv([make] * num_envs, autoreset_mode=mode)
