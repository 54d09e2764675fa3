"""Envs whose figures mislead a careless trainer. Each docstring has the true ones."""

import atexit
import ctypes
import os

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete

NOTHING = np.zeros(1, np.float32)


class Blank(gymnasium.Env):
    """Nothing to see, two actions, and a count of the episode's steps."""

    observation_space, action_space = Box(-np.inf, np.inf, (1,)), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return NOTHING, {}

    def step(self, action):
        self.steps += 1
        return NOTHING, *self.outcome(action), False, self.info()

    def info(self):
        return {}


class Lottery(Blank):
    """A ticket costs 1, and one in 500 wins 100,000. So it is worth 199, and staying out is worth 0."""

    def __init__(self, odds=500, prize=1e5):
        self.odds, self.prize = odds, prize

    def outcome(self, buys):
        return (self.prize if self.np_random.integers(self.odds) == 0 else -1.0) if buys else 0.0, True


class Wait(Blank):
    """Each step costs 1, and is the last with a chance of 1 in `mean`, whatever is done. The return is -`mean`."""

    def __init__(self, mean=50):
        self.mean = mean

    def outcome(self, _):
        return -1.0, self.np_random.integers(self.mean) == 0

    def info(self):
        return {"waited": self.steps}


class Coin(Blank):
    """One step, whose reward has a mean of 0. `skip` changes which random numbers it gets, and nothing else."""

    def __init__(self, skip=0, rare=False):
        self.skip, self.rare = skip, rare

    def outcome(self, _):
        draw = self.np_random.standard_normal(self.skip + 1)[-1]
        return float(draw > 2) if self.rare else draw, True


class Brittle(Blank):
    """Ten steps that cost 1 each. Any step may give a NaN, with the chance `risk`."""

    def __init__(self, risk=0.0):
        self.risk = risk

    def outcome(self, _):
        return np.nan if self.np_random.random() < self.risk else -1.0, self.steps == 10


def brittles(num_envs, risk):
    return gymnasium.vector.SyncVectorEnv([lambda: Brittle(risk)] * num_envs)


class Winner(Blank):
    """One step, which is won with the chance `wins`. Only then has the info anything to say."""

    def __init__(self, wins=0.2):
        self.wins = wins

    def outcome(self, _):
        self.won = self.np_random.random() < self.wins
        return float(self.won), True

    def info(self):
        return {"is_success": True, "prize": 7} if self.won else {}


class Zigzag(Blank):
    """It costs 1 a step until both actions have been tried, or for 20 steps. One fixed action scores -20."""

    def outcome(self, action):
        self.tried = {int(action), *(self.tried if self.steps > 1 else ())}
        return -1.0, len(self.tried) == 2 or self.steps == 20


class Wage(Blank):
    """Three steps, each of which pays `wage`."""

    def __init__(self, wage=1.0):
        self.wage = wage

    def outcome(self, _):
        return self.wage, self.steps == 3


class Loud(Wage):
    """It greets in every way that a simulator does."""

    def __init__(self):
        super().__init__()
        print("greetings from Python")
        os.system("echo greetings from a child")
        ctypes.CDLL(None).printf(b"greetings from C\n")
        atexit.register(print, "greetings at exit")


class Client(Wage):
    """It needs the right key, and like many a client it repeats a wrong one."""

    def __init__(self, api_key, server="", max_tokens=1):
        super().__init__()
        if not str(api_key).startswith("right"):
            raise PermissionError(f"{server} rejects {api_key}")


class Oddments(Wage):
    """Spaces that a new run reads otherwise than the runs in fixtures/ did, or refuses."""

    observation_space = Dict(
        board=Box(0, 255, (8, 6, 7), np.uint8),
        codes=Box(0, 255, (7, 7, 3), np.uint8),
        numbers=Box(0, 1e10, (3,), float),
    )
    action_space = Dict(amount=Box(-(2**15), 2**15 - 1, (1,), np.int16), picks=MultiDiscrete([90, 2, 2, 2, 2, 2]))

    def seen(self):
        board, codes = (self.np_random.integers(0, 9, shape, np.uint8) for shape in ((8, 6, 7), (7, 7, 3)))
        return {"board": board, "codes": codes, "numbers": np.array([9.81, 1e9 + self.steps, self.np_random.random()])}

    def reset(self, **given):
        super().reset(**given)
        return self.seen(), {}

    def step(self, action):
        _, *rest = super().step(action)
        return self.seen(), *rest
