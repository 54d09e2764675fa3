"""gymnasium's six MuJoCo locomotion tasks as `Task`s.

Terms keep gymnasium's dtypes, so that the results agree to the last digits.
"""

from abc import abstractmethod
from collections.abc import Collection
from typing import Any

import mujoco
import numpy as np

from vmpo.envs.robots.counterpart import Counterpart
from vmpo.envs.robots.listed_contacts import list_ground_contacts
from vmpo.physics.batch import Batch


class Locomotion(Counterpart):
    generator = np.random.default_rng
    gaussian_reset = False  # how the first velocities are drawn
    level_axes = "x"  # along which the body travels. They lead qpos

    def __init__(self, env: Any, info_keys: Collection[str]) -> None:
        super().__init__(env, info_keys)
        self.frame_skip = self.env.frame_skip

    def model(self) -> mujoco.MjModel:
        list_ground_contacts(self.env)
        return self.env.model

    def reset(self, sim: Batch, ids: np.ndarray, rng: np.random.Generator) -> None:
        env, noise, qpos, qvel = self.env, self.env._reset_noise_scale, sim.qpos, sim.qvel
        nq, nv = qpos.shape[1], qvel.shape[1]
        sim.qacc_warmstart[ids] = 0  # an older MuJoCo's mj_forward leaves one, which would change the last digits
        for index in ids.tolist():
            random = self.streams[index]
            qpos[index] = env.init_qpos + random.uniform(-noise, noise, nq)
            drawn = noise * random.standard_normal(nv) if self.gaussian_reset else random.uniform(-noise, noise, nv)
            qvel[index] = env.init_qvel + drawn

    def act(self, sim: Batch, actions: np.ndarray) -> None:
        sim.ctrl[:], self._before = actions, self.place(sim).copy()

    def observe(self, sim: Batch) -> np.ndarray:
        skip = len(self.level_axes) if self.env._exclude_current_positions_from_observation else 0
        return np.concatenate([part.reshape(sim.nsim, -1) for part in (sim.qpos[:, skip:], *self.senses(sim))], axis=1)

    def reward(self, sim: Batch, actions: np.ndarray) -> dict[str, np.ndarray]:
        env, self._healthy = self.env, self.healthy(sim)
        self._velocity = (self.place(sim) - self._before) / env.dt
        self._terms = {"forward": env._forward_reward_weight * self._velocity[:, 0]}
        if hasattr(env, "_healthy_reward"):
            self._terms["survive"] = self._healthy * env._healthy_reward
        self._terms |= {name: -cost for name, cost in self.costs(sim, actions).items()}
        return self._terms

    def terminated(self, sim: Batch) -> np.ndarray:
        return ~self._healthy & getattr(self.env, "_terminate_when_unhealthy", False)

    def info(self, sim: Batch) -> dict[str, np.ndarray]:
        found = {f"reward_{name}": values for name, values in self._terms.items()} | self.distances(sim)
        for index, axis in enumerate(self.level_axes):
            found |= {f"{axis}_position": sim.qpos[:, index], f"{axis}_velocity": self._velocity[:, index]}
        return {key: values for key, values in found.items() if key in self.info_keys}

    def place(self, sim: Batch) -> np.ndarray:
        """[N, level axes]: where each body is."""
        return sim.qpos[:, :1]

    def distances(self, sim: Batch) -> dict[str, np.ndarray]:
        return {}

    def senses(self, sim: Batch) -> list[np.ndarray]:
        """The parts of the observation that follow the positions."""
        return [sim.qvel]

    def costs(self, sim: Batch, actions: np.ndarray) -> dict[str, np.ndarray]:
        return {"ctrl": self.env._ctrl_cost_weight * _sum_of_squares(actions)}

    @abstractmethod
    def healthy(self, sim: Batch) -> np.ndarray: ...


class HalfCheetah(Locomotion):
    gaussian_reset = True

    def healthy(self, sim: Batch) -> np.ndarray:
        return np.ones(sim.nsim, bool)


class Walker2d(Locomotion):
    def distances(self, sim: Batch) -> dict[str, np.ndarray]:
        return {"z_distance_from_origin": sim.qpos[:, 1] - self.env.init_qpos[1]}

    def senses(self, sim: Batch) -> list[np.ndarray]:
        return [sim.qvel.clip(-10, 10)]

    def healthy(self, sim: Batch) -> np.ndarray:
        z, angle = sim.qpos[:, 1], sim.qpos[:, 2]
        return _inside(z, self.env._healthy_z_range) & _inside(angle, self.env._healthy_angle_range)


class Hopper(Walker2d):
    def healthy(self, sim: Batch) -> np.ndarray:
        state = np.concatenate([sim.qpos[:, 2:], sim.qvel], axis=1)
        return super().healthy(sim) & _inside(state, self.env._healthy_state_range).all(1)


class Floating(Locomotion):
    level_axes = "xy"

    def distances(self, sim: Batch) -> dict[str, np.ndarray]:
        return {"distance_from_origin": np.linalg.norm(sim.qpos[:, :2], axis=1)}

    def observe(self, sim: Batch) -> np.ndarray:
        observations = super().observe(sim)
        if self.env._include_cfrc_ext_in_observation:  # gymnasium works out those forces only in a step
            observations[sim.time == 0, -sim.cfrc_ext[0, 1:].size :] = 0
        return observations


class Ant(Floating):
    gaussian_reset = True

    def setup(self, sim: Batch) -> None:
        self._main_body = sim.model.body(self.env._main_body).id

    def place(self, sim: Batch) -> np.ndarray:
        return sim.xpos[:, self._main_body, :2]

    def senses(self, sim: Batch) -> list[np.ndarray]:
        return [sim.qvel, *([self._contacts(sim)[:, 1:]] if self.env._include_cfrc_ext_in_observation else [])]

    def costs(self, sim: Batch, actions: np.ndarray) -> dict[str, np.ndarray]:
        contact = self.env._contact_cost_weight * _sum_of_squares(self._contacts(sim))
        return super().costs(sim, actions) | {"contact": contact}

    def healthy(self, sim: Batch) -> np.ndarray:
        (low, high), z = self.env._healthy_z_range, sim.qpos[:, 2]
        return (low <= z) & (z <= high)  # and finite, as MuJoCo sees to

    def _contacts(self, sim: Batch) -> np.ndarray:
        return sim.cfrc_ext.clip(*self.env._contact_force_range)


class Humanoid(Floating):
    def place(self, sim: Batch) -> np.ndarray:
        mass = self.env.model.body_mass
        return np.einsum("b,nbi->ni", mass, sim.xipos[:, :, :2]) / mass.sum()

    def senses(self, sim: Batch) -> list[np.ndarray]:
        skipped = {"cinert": 1, "cvel": 1, "qfrc_actuator": 6, "cfrc_ext": 1}  # the world, or the free joint
        included = [name for name in skipped if getattr(self.env, f"_include_{name}_in_observation")]
        return [sim.qvel, *(sim.bind(name)[:, skipped[name] :] for name in included)]

    def costs(self, sim: Batch, actions: np.ndarray) -> dict[str, np.ndarray]:
        contact = self.env._contact_cost_weight * _sum_of_squares(sim.cfrc_ext)
        return super().costs(sim, actions.astype(float)) | {"contact": contact.clip(*self.env._contact_cost_range)}

    def healthy(self, sim: Batch) -> np.ndarray:
        return _inside(sim.qpos[:, 2], self.env._healthy_z_range)


class HumanoidStandup(Humanoid):
    def act(self, sim: Batch, actions: np.ndarray) -> None:
        sim.ctrl[:] = actions

    def reward(self, sim: Batch, actions: np.ndarray) -> dict[str, np.ndarray]:
        env = self.env
        self._terms = {
            "linup": sim.qpos[:, 2] / env.model.opt.timestep,
            "quadctrl": -env._ctrl_cost_weight * _sum_of_squares(sim.ctrl),
            "impact": -(env._impact_cost_weight * _sum_of_squares(sim.cfrc_ext)).clip(*env._impact_cost_range),
        }
        return self._terms | {"survive": np.ones(sim.nsim)}

    def terminated(self, sim: Batch) -> np.ndarray:
        return np.zeros(sim.nsim, bool)

    def info(self, sim: Batch) -> dict[str, np.ndarray]:
        found = {f"reward_{name}": values for name, values in self._terms.items()}
        found |= {"x_position": sim.qpos[:, 0], "y_position": sim.qpos[:, 1]}
        found["z_distance_from_origin"] = sim.qpos[:, 2] - self.env.init_qpos[2]
        return {key: values for key, values in found.items() if key in self.info_keys}


GYMNASIUM_TASKS: dict[str, type[Locomotion]] = {
    "Ant-v5": Ant,
    "HalfCheetah-v5": HalfCheetah,
    "Hopper-v5": Hopper,
    "Humanoid-v5": Humanoid,
    "HumanoidStandup-v5": HumanoidStandup,
    "Walker2d-v5": Walker2d,
}


def _sum_of_squares(values: np.ndarray) -> np.ndarray:
    rows = values.reshape(len(values), -1)
    # einsum is quicker, but adds in another order, which would show in float32.
    return np.einsum("ij,ij->i", rows, rows) if rows.dtype == float else np.square(rows).sum(1)


def _inside(values: np.ndarray, bounds: tuple[float, float]) -> np.ndarray:
    return (bounds[0] < values) & (values < bounds[1])
