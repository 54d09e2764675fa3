"""Ordinary envs whose observations, actions or arguments are easy to read in another way than they are meant."""

from typing import ClassVar

import gymnasium
import numpy as np
import torch
from gymnasium.envs.mujoco.ant_v5 import AntEnv
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import batch_space


def numbers(*shape, dtype="float32"):
    return Box(0, 2**64 - 1, shape, np.uint64) if dtype == "uint64" else Box(-np.inf, np.inf, shape, dtype)


class Coin(gymnasium.Env):
    """Call the side that is shown, eight times. The best return is 8, and guessing earns 4."""

    observation_space = numbers(1)
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.calls = 0
        return self.toss(), {}

    def step(self, action):
        self.calls += 1
        reward = self.pay(action)
        return self.toss(), reward, self.calls == 8, False, {}

    def toss(self):
        self.side = int(self.np_random.integers(2))
        return self.show(self.side)

    def show(self, side):
        return np.array([side], np.float32)

    def pay(self, action):
        return float(action == self.side)


class Gravity(Coin):
    """The side is a tiny number, beside two that never change."""

    observation_space = numbers(3)

    def show(self, side):
        return np.array([1e-5 * side, 9.81, 0], np.float32)


class Dated(Coin):
    """The side is added to a large number, in one part of a Dict."""

    def __init__(self, dtype="float64", start=1_700_000_000):
        self.dtype, self.start = dtype, start
        self.observation_space = Dict(date=numbers(1, 2, dtype=dtype), wind=numbers(1))

    def show(self, side):
        return {"date": np.array([[self.start + side, 3]], self.dtype), "wind": np.zeros(1, np.float32)}


class DatedAndMasked(Dated):
    """It allows only the right call, and keeps every other that any copy is given."""

    forbidden: ClassVar = []

    def __init__(self):
        super().__init__()
        self.observation_space["allowed"] = Box(0, 1, (2,))

    def show(self, side):
        return super().show(side) | {"allowed": np.eye(2, dtype=np.float32)[side]}

    def pay(self, action):
        self.forbidden.extend([action] * int(action != self.side))
        return 1.0


class DateEncoder(torch.nn.Linear):
    def __init__(self, space):
        super().__init__(2, 8)

    def forward(self, observations):
        return super().forward(observations["date"][:, 0]).tanh()


class Board(Coin):
    """The side is a code of 0 or 1 in the first plane."""

    def __init__(self, shape=(6, 6, 3), dtype="uint8"):
        self.observation_space = Box(0, 255, tuple(shape), np.dtype(dtype).type)

    def show(self, side):
        board = np.zeros(self.observation_space.shape, self.observation_space.dtype)
        board.flat[0] = side
        return board


class Goal(Coin):
    """As in a goal env, one part is itself called observation."""

    observation_space = Dict(observation=numbers(2, 6, 6), pose=numbers(4, 4))

    def show(self, side):
        return {name: np.full(part.shape, side, np.float32) for name, part in self.observation_space.items()}


class Amount(Coin):
    """Its action is one number, which is also its reward."""

    def __init__(self, dtype, low, high):
        self.action_space = Box(float(low), float(high), (1,), np.dtype(dtype).type)

    def pay(self, action):
        assert self.action_space.contains(action)
        return float(action[0])


class Lopsided(Coin):
    """The second of many choices is the call. The first has nearly all the options, and only its last is allowed."""

    def __init__(self, mixed=False):
        choices = MultiDiscrete([1500] + [2] * 70)
        self.action_space = Dict(choices=choices, force=Box(-1, 1, (1,))) if mixed else choices
        self.observation_space, self.mixed = Dict(allowed=Box(0, 1, (1640,)), side=numbers(1)), mixed

    def show(self, side):
        return {"allowed": (np.arange(1640) >= 1499).astype(np.float32), "side": super().show(side)}

    def pay(self, action):
        assert self.action_space.contains(action)
        return super().pay((action["choices"] if self.mixed else action)[1])


class Restarting(VectorEnv):
    """Episodes of four steps that pay 1 each. It resets in the same step, and its metadata does not say so."""

    single_observation_space, single_action_space = numbers(1), Discrete(2)

    def __init__(self, num_envs, gives_last=True):
        self.num_envs, self.gives_last = num_envs, gives_last
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)

    def reset(self, *, seed=None, options=None):
        self.age = np.zeros(self.num_envs, np.float32)
        return self.age[:, None], {}

    def step(self, actions):
        last = self.age + 1
        self.age, over = last % 4, last == 4
        info = {"final_obs": last[:, None]} if self.gives_last and over.any() else {}
        return self.age[:, None], np.ones(self.num_envs), over, np.zeros_like(over), info


class Endless(Coin):
    def step(self, action):
        return self.toss(), 0.0, False, False, {}


class Derivative(Coin):
    """Autograd works out its reward of 3. That and its observation are left as tensors that autograd follows."""

    def show(self, side):
        return torch.tensor([float(side)], requires_grad=True)

    def pay(self, action):
        place = torch.ones((), requires_grad=True)
        return torch.autograd.grad(place**3, place, create_graph=True)[0]


class Modal(Coin):
    """It changes one of torch's modes when it is made or when it steps, and then relies on that."""

    def __init__(self, mode, when):
        self.mode, self.when = mode, when
        self.change("made")

    def change(self, now):
        if now == self.when:
            torch.set_default_dtype(torch.float64) if self.mode == "dtype" else torch.set_grad_enabled(False)

    def pay(self, action):
        self.change("stepped")
        return float(torch.ones(()).dtype == torch.float64 if self.mode == "dtype" else not torch.is_grad_enabled())


class IntSeeded(Coin):
    def reset(self, *, seed=None, options=None):
        return super().reset(seed=None if seed is None else int(np.int32(seed)))


class Loose(Coin):
    """It gives the same values as its space would, in other types and shapes. `picture` may spoil one."""

    observation_space = Dict(level=numbers(1), picture=Box(0, 255, (5, 6, 3), np.uint8), side=Discrete(2))

    def __init__(self, shape=(5, 6, 3), shade=200):
        self.picture = np.full(shape, shade)

    def show(self, side):
        return {"level": 0.5, "picture": self.picture, "side": np.array([float(side)])}


class Typed(Coin):
    """It pays 1 if its arguments are of the kinds that it asks for."""

    def __init__(self, size: tuple[int, int], walls: tuple[tuple[int, int], ...], goal: np.ndarray, names: list[str]):
        self.given = size, walls, type(goal), names

    def pay(self, action):
        return float(self.given == ((2, 3), ((0, 1), (1, 1)), np.ndarray, ["a"]))


gymnasium.register("Typed-v0", "misread_envs:Typed")


class Calendar(Coin):
    def __init__(self, start):
        self.start = start

    def pay(self, action):
        return float(self.start == "2021-03-01")


class OwnAnt(AntEnv):
    def __init__(self):
        super().__init__(xml_file="ant.xml")


gymnasium.register("OwnAnt-v0", AntEnv, kwargs={"xml_file": "ant.xml"})


def tumbler(motor):
    """A MuJoCo model with one motor, which has these attributes."""
    return f"""<mujoco><worldbody><geom type="plane" size="5 5 1"/>
    <body pos="0 0 0.4"><freejoint/><geom type="sphere" size="0.2"/>
    <body><joint name="tail" armature="1"/><geom type="sphere" pos="0.3 0 0" size="0.1"/></body></body>
    </worldbody><actuator><motor joint="tail" {motor}/></actuator></mujoco>"""
