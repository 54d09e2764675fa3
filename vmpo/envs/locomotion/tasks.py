"""gymnasium's MuJoCo tasks over many rows at once: what each observes, rewards and calls healthy.

A task reads its settings from one real gymnasium env, so it takes the same keyword arguments.
Sums keep gymnasium's order and dtypes, so that the results agree to the last digits.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from vmpo.physics.serial import Rows


class Locomotion(ABC):
    reads: tuple[str, ...] = ()  # the fields of MjData that it needs, besides qpos and qvel
    gaussian_reset = False  # how the first velocities are drawn
    hidden_positions = 1  # the leading coordinates that say where the body is

    def __init__(self, env: Any) -> None:
        self.env = env

    def first_state(self, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        env, noise = self.env, self.env._reset_noise_scale
        qpos = env.init_qpos + random.uniform(-noise, noise, env.model.nq)
        if self.gaussian_reset:
            return qpos, env.init_qvel + noise * random.standard_normal(env.model.nv)
        return qpos, env.init_qvel + random.uniform(-noise, noise, env.model.nv)

    def observe(self, rows: Rows) -> np.ndarray:
        skip = self.hidden_positions if self.env._exclude_current_positions_from_observation else 0
        parts = [rows["qpos"][:, skip:], *self.senses(rows)]
        return np.concatenate([part.reshape(len(part), -1) for part in parts], axis=1)

    def outcome(self, rows: Rows, speed: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rewards and terminations, each [N]."""
        env, healthy = self.env, self.healthy(rows)
        reward = env._forward_reward_weight * speed + healthy * getattr(env, "_healthy_reward", 0.0)
        return reward - self.cost(rows, actions), ~healthy & getattr(env, "_terminate_when_unhealthy", False)

    def x(self, rows: Rows) -> np.ndarray:
        """How far forward each body is."""
        return rows["qpos"][:, 0]

    def senses(self, rows: Rows) -> list[np.ndarray]:
        """The parts of the observation that follow the positions."""
        return [rows["qvel"]]

    def cost(self, rows: Rows, actions: np.ndarray) -> np.ndarray:
        return self.env._ctrl_cost_weight * _sum_of_squares(actions)

    @abstractmethod
    def healthy(self, rows: Rows) -> np.ndarray: ...


class Ant(Locomotion):
    reads = ("xpos", "cfrc_ext")
    gaussian_reset = True
    hidden_positions = 2

    def x(self, rows: Rows) -> np.ndarray:
        return rows["xpos"][:, self.env.model.body(self.env._main_body).id, 0]

    def senses(self, rows: Rows) -> list[np.ndarray]:
        contacts = [self._contacts(rows)[:, 1:]] if self.env._include_cfrc_ext_in_observation else []
        return [rows["qvel"], *contacts]

    def cost(self, rows: Rows, actions: np.ndarray) -> np.ndarray:
        return super().cost(rows, actions) + self.env._contact_cost_weight * _sum_of_squares(self._contacts(rows))

    def healthy(self, rows: Rows) -> np.ndarray:
        (low, high), z = self.env._healthy_z_range, rows["qpos"][:, 2]
        return np.isfinite(rows["qpos"]).all(1) & np.isfinite(rows["qvel"]).all(1) & (low <= z) & (z <= high)

    def _contacts(self, rows: Rows) -> np.ndarray:
        return rows["cfrc_ext"].clip(*self.env._contact_force_range)


class HalfCheetah(Locomotion):
    gaussian_reset = True

    def healthy(self, rows: Rows) -> np.ndarray:
        return np.ones(len(rows["qpos"]), bool)


class Walker2d(Locomotion):
    def senses(self, rows: Rows) -> list[np.ndarray]:
        return [rows["qvel"].clip(-10, 10)]

    def healthy(self, rows: Rows) -> np.ndarray:
        z, angle = rows["qpos"][:, 1], rows["qpos"][:, 2]
        return _inside(z, self.env._healthy_z_range) & _inside(angle, self.env._healthy_angle_range)


class Hopper(Walker2d):
    def healthy(self, rows: Rows) -> np.ndarray:
        state = np.concatenate([rows["qpos"][:, 2:], rows["qvel"]], axis=1)
        return super().healthy(rows) & _inside(state, self.env._healthy_state_range).all(1)


class Humanoid(Locomotion):
    reads = ("xipos", "cinert", "cvel", "qfrc_actuator", "cfrc_ext")
    hidden_positions = 2

    def x(self, rows: Rows) -> np.ndarray:
        mass = self.env.model.body_mass
        return np.einsum("b,nb->n", mass, rows["xipos"][:, :, 0]) / mass.sum()

    def senses(self, rows: Rows) -> list[np.ndarray]:
        skipped = {"cinert": 1, "cvel": 1, "qfrc_actuator": 6, "cfrc_ext": 1}  # the world, or the free joint
        included = [name for name in skipped if getattr(self.env, f"_include_{name}_in_observation")]
        return [rows["qvel"], *(rows[name][:, skipped[name] :] for name in included)]

    def cost(self, rows: Rows, actions: np.ndarray) -> np.ndarray:
        contact = self.env._contact_cost_weight * _sum_of_squares(rows["cfrc_ext"])
        return super().cost(rows, actions.astype(float)) + contact.clip(*self.env._contact_cost_range)

    def healthy(self, rows: Rows) -> np.ndarray:
        return _inside(rows["qpos"][:, 2], self.env._healthy_z_range)


LOCOMOTION: dict[str, type[Locomotion]] = {
    "Ant-v5": Ant,
    "HalfCheetah-v5": HalfCheetah,
    "Hopper-v5": Hopper,
    "Humanoid-v5": Humanoid,
    "Walker2d-v5": Walker2d,
}


def _sum_of_squares(values: np.ndarray) -> np.ndarray:
    return np.square(values).reshape(len(values), -1).sum(1)


def _inside(values: np.ndarray, bounds: tuple[float, float]) -> np.ndarray:
    return (bounds[0] < values) & (values < bounds[1])
