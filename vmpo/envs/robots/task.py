"""What a user writes to train a robot. docs/own-robot.md has an example."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import mujoco
import numpy as np
from gymnasium import Space

from vmpo.errors import EnvError
from vmpo.physics.batch import Batch

Arrays = np.ndarray | Mapping[str, np.ndarray | float]


class Task(ABC):
    """A MuJoCo env, written once for N envs at a time. `sim` is a `Batch` of them, and each array has a row for each.

    Every batch has an instance of its own, which is made with `env.kwargs`, so what a task remembers goes on `self`.
    A step calls `act`, steps the physics, and calls `reward`, `terminated` and `observe`, once each and in that order.
    """

    frame_skip: int = 1  # MuJoCo's time steps in one step
    max_episode_steps: int | None = 1000
    action_space: Space | None = None  # of one env. By default, -1 to 1 for each actuator
    progress: float = 1.0  # the share of the run's budget that is spent. It is 1 in evaluation
    rng: np.random.Generator  # seeded by the run. `reset` is given the same one

    @abstractmethod
    def model(self) -> mujoco.MjModel: ...

    def setup(self, sim: Batch) -> None:  # noqa: B027
        """Called once, before any reset: the place to make arrays of `sim.nsim` rows."""

    def reset(self, sim: Batch, ids: np.ndarray, rng: np.random.Generator) -> None:  # noqa: B027
        """The envs `ids` start anew, from the model's first state. `set_const` and `forward` follow."""

    def act(self, sim: Batch, actions: np.ndarray) -> None:
        """Set `sim.ctrl` from the actions, [N, A]. By default -1 to 1 is laid over each ctrlrange."""
        low, high = sim.model.actuator_ctrlrange.T
        if (low >= high).any():
            name = sim.model.actuator(index := int(np.argmax(low >= high))).name or f"number {index}"
            raise EnvError(f"the actuator {name} has no ctrlrange. Give it one, or write {type(self).__name__}.act")
        sim.ctrl[:] = (low + high) / 2 + (high - low) / 2 * actions

    @abstractmethod
    def observe(self, sim: Batch) -> Arrays:
        """[N, ...], or a dict of them. The observation space is read from the first one."""

    @abstractmethod
    def reward(self, sim: Batch, actions: np.ndarray) -> Arrays:
        """[N], or a dict of terms that are added up. Each term's sum over an episode is logged as reward/NAME."""

    def terminated(self, sim: Batch) -> np.ndarray:
        """[N] booleans."""
        return np.zeros(sim.nsim, bool)

    def info(self, sim: Batch) -> Mapping[str, np.ndarray]:
        """A dict of [N], which is read at an episode's end and logged as info/KEY."""
        return {}

    def reseed(self, ids: np.ndarray, seeds: Sequence[int | None]) -> None:
        """Take a seed for each of these envs. None asks for no change."""
        if (given := [seed for seed in seeds if seed is not None]) or not hasattr(self, "rng"):
            self.rng = np.random.default_rng(given or None)
