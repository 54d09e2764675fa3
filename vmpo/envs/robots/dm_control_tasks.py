"""Five domains of the DeepMind Control Suite (Tassa et al., 2018) as `Task`s, under Shimmy's ids."""

import math
from abc import abstractmethod
from collections.abc import Collection
from typing import Any

import mujoco
import numpy as np

from vmpo.envs.robots.counterpart import Counterpart
from vmpo.physics.batch import Batch

Observation = dict[str, np.ndarray]


class Domain(Counterpart):
    generator = np.random.RandomState

    def __init__(self, env: Any, info_keys: Collection[str]) -> None:
        super().__init__(env, info_keys)
        self.settings, inner = self.env.task, self.env._env
        self.frame_skip, limit = inner._n_sub_steps, min(inner._step_limit, self.max_episode_steps or math.inf)
        self.max_episode_steps = math.ceil(limit) if limit < math.inf else None

    def model(self) -> mujoco.MjModel:
        return self.env.physics.model.ptr

    def setup(self, sim: Batch) -> None:
        self.torso = mujoco.mj_name2id(sim.model, mujoco.mjtObj.mjOBJ_BODY, "torso")
        self._drawn, self._ranges = _random_coordinates(sim.model)

    def reset(self, sim: Batch, ids: np.ndarray, rng: np.random.Generator) -> None:
        sim.qacc_warmstart[ids] = 0  # an older MuJoCo's mj_forward leaves one, which would change the last digits
        for index in ids.tolist():
            self.draw(sim.qpos[index], sim.qvel[index], self.streams[index])

    def draw(self, qpos: np.ndarray, qvel: np.ndarray, random: np.random.RandomState) -> None:
        """One env's first state."""
        qpos[self._drawn] = random.uniform(*self._ranges)

    def act(self, sim: Batch, actions: np.ndarray) -> None:
        sim.ctrl[:] = actions

    def reward(self, sim: Batch, actions: np.ndarray) -> np.ndarray:
        sim.forward(stage=mujoco.mjtStage.mjSTAGE_VEL)  # the suite reads places and speeds from after the step
        return self.score(sim)

    @abstractmethod
    def score(self, sim: Batch) -> np.ndarray:
        """[N], from 0 to 1."""


class Cartpole(Domain):
    def draw(self, qpos: np.ndarray, qvel: np.ndarray, random: np.random.RandomState) -> None:
        further_poles = len(qpos) - 2
        if self.settings._swing_up:
            qpos[:] = random.normal([0, np.pi] + [0] * further_poles, [0.01, 0.01] + [0.1] * further_poles)
        else:
            reach = np.array([0.1, 0.034] + [0.034] * further_poles)
            qpos[:] = random.uniform(-reach, reach)
        qvel[:] = random.normal(0, 0.01, len(qvel))

    def observe(self, sim: Batch) -> Observation:
        poles = sim.xmat[:, 2:, [8, 2]].reshape(sim.nsim, -1)  # each one's cosine and sine
        return {"position": np.hstack([sim.qpos[:, :1], poles]), "velocity": sim.qvel}

    def score(self, sim: Batch) -> np.ndarray:
        place, cosines = sim.qpos[:, 0], sim.xmat[:, 2:, 8]
        if self.settings._sparse:
            return ((abs(place) <= 0.25) & ((cosines >= 0.995) & (cosines <= 1)).all(1)).astype(float)
        centred, slow = _bell(place / 2), _bell(sim.qvel[:, 1:] / 5).min(1)
        return (1 + cosines.mean(1)) / 2 * (1 + centred) / 2 * (1 + slow) / 2 * _gentle(sim)


class Cheetah(Domain):
    def setup(self, sim: Batch) -> None:
        self._drawn = np.flatnonzero(sim.model.jnt_limited)
        self._ranges = sim.model.jnt_range[self._drawn].T

    def reset(self, sim: Batch, ids: np.ndarray, rng: np.random.Generator) -> None:
        """It comes to rest over 200 time steps. In the suite, the first has the forces of the pose before the draw."""
        sim.qacc_warmstart[ids] = 0
        sim.step(ids)
        for index in ids.tolist():
            travel = sim.model.opt.timestep * sim.qvel[index, self._drawn]
            sim.qpos[index, self._drawn] = self.streams[index].uniform(*self._ranges) + travel
        sim.step(ids, nstep=199)
        sim.time[ids] = 0

    def observe(self, sim: Batch) -> Observation:
        return {"position": sim.qpos[:, 1:], "velocity": sim.qvel}

    def score(self, sim: Batch) -> np.ndarray:
        return (_velocity(sim)[:, 0] / 10).clip(0, 1)


class Hopper(Domain):
    def observe(self, sim: Batch) -> Observation:
        touch = np.hstack([sim.sensor(name).data for name in ("touch_toe", "touch_heel")])
        return {"position": sim.qpos[:, 1:], "velocity": sim.qvel, "touch": np.log1p(touch)}

    def score(self, sim: Batch) -> np.ndarray:
        height = sim.xipos[:, self.torso, 2] - sim.xipos[:, sim.model.body("foot").id, 2]
        stands = (height >= 0.6) & (height <= 2)
        return stands * ((_velocity(sim)[:, 0] / 2).clip(0, 1) if self.settings._hopping else _gentle(sim))


class Walker(Domain):
    def observe(self, sim: Batch) -> Observation:
        orientations = sim.xmat[:, 1:, [0, 2]].reshape(sim.nsim, -1)
        return {"orientations": orientations, "height": sim.xpos[:, self.torso, 2], "velocity": sim.qvel}

    def score(self, sim: Batch) -> np.ndarray:
        tall, upright = _bell((1.2 - sim.xpos[:, self.torso, 2]).clip(0) / 0.6), (1 + sim.xmat[:, self.torso, 8]) / 2
        speed = self.settings._move_speed
        return (3 * tall + upright) / 4 * (_moving(_velocity(sim)[:, 0] / speed) if speed else 1)


class Humanoid(Domain):
    def setup(self, sim: Batch) -> None:
        super().setup(sim)
        self._model, self._data, self._head = sim.model, mujoco.MjData(sim.model), sim.model.body("head").id
        self._limbs = [sim.model.body(f"{side}_{end}").id for side in ("left", "right") for end in ("hand", "foot")]

    def draw(self, qpos: np.ndarray, qvel: np.ndarray, random: np.random.RandomState) -> None:
        """Until it touches nothing."""
        while True:
            super().draw(qpos, qvel, random)
            qpos[3:7] /= np.linalg.norm(qpos[3:7])
            self._data.qpos = qpos
            mujoco.mj_kinematics(self._model, self._data)
            mujoco.mj_collision(self._model, self._data)
            if not self._data.ncon:
                return

    def observe(self, sim: Batch) -> Observation:
        if self.settings._pure_state:
            return {"position": sim.qpos, "velocity": sim.qvel}
        axes, places = sim.xmat[:, self.torso].reshape(-1, 3, 3), sim.xpos
        return {
            "joint_angles": sim.qpos[:, 7:],
            "head_height": places[:, self._head, 2],
            "extremities": ((places[:, self._limbs] - places[:, self.torso, None]) @ axes).reshape(sim.nsim, -1),
            "torso_vertical": axes[:, 2],
            "com_velocity": _velocity(sim),
            "velocity": sim.qvel,
        }

    def score(self, sim: Batch) -> np.ndarray:
        tall = _bell((1.4 - sim.xpos[:, self._head, 2]).clip(0) / 0.35)
        upright = ((1 + sim.xmat[:, self.torso, 8]) / 1.9).clip(0, 1)
        level, speed = _velocity(sim)[:, :2], self.settings._move_speed
        paced = _moving(np.hypot(*level.T) / speed) if speed else _bell(level / 2).mean(1)
        return tall * upright * paced * _gentle(sim)


DOMAINS: dict[str, type[Domain]] = {
    each.__name__.lower(): each for each in (Cartpole, Cheetah, Hopper, Humanoid, Walker)
}


def _random_coordinates(model: mujoco.MjModel) -> tuple[np.ndarray, np.ndarray]:
    """The indices of qpos that start at random, and the ranges [2, indices] that they are drawn from."""
    ranges = np.full((model.nq, 2), np.nan)
    for kind, first, is_limited, limits in zip(
        model.jnt_type, model.jnt_qposadr, model.jnt_limited, model.jnt_range, strict=True
    ):
        if is_limited or kind == mujoco.mjtJoint.mjJNT_HINGE:
            ranges[first] = limits if is_limited else (-np.pi, np.pi)
        elif kind == mujoco.mjtJoint.mjJNT_FREE:
            ranges[first + 3 : first + 7] = 0, 1
    drawn = np.flatnonzero(~np.isnan(ranges[:, 0]))
    return drawn, ranges[drawn].T


def _velocity(sim: Batch) -> np.ndarray:
    """[N, 3], of the centre of mass."""
    return sim.sensor("torso_subtreelinvel").data


def _bell(distance: np.ndarray) -> np.ndarray:
    """A Gaussian that falls from 1 to a tenth at a distance of 1."""
    return np.exp(-math.log(10) * distance**2)


def _moving(share: np.ndarray) -> np.ndarray:
    """From a sixth at rest to 1 at the wanted speed."""
    return (1 + 5 * share.clip(0, 1)) / 6


def _gentle(sim: Batch) -> np.ndarray:
    """From 1 with no control to 0.8 with all of it."""
    return 1 - np.minimum(sim.ctrl**2, 1).mean(1) / 5
