"""One env of a `Task` as a gymnasium env on MuJoCo itself: for its spaces, for wrappers and for video."""

from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import mujoco
import numpy as np
from gymnasium.spaces import Box, Dict
from gymnasium.vector.utils import concatenate, create_empty_array

from vmpo.envs.robots.batched import TaskEnvs, rehearse
from vmpo.envs.robots.task import Task

_VIEW = {"azimuth": 120, "elevation": -15}
_DISTANCE = 6  # in reaches of the robot from its root
_SIZE = 480, 640


class TaskEnv(gymnasium.Env):
    def __init__(self, make_task: Callable[[], Task], render_mode: str | None = None) -> None:
        self.envs = TaskEnvs(make_task(), 1, uses=rehearse(make_task(), "mujoco")[0])
        self.observation_space, self.action_space = _space(self.envs.reset([0])), self.envs.action_space
        self.render_mode, self._max_episode_steps = render_mode, self.envs.time_limit
        seconds = self.envs.sim.model.opt.timestep * self.envs.task.frame_skip
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": 1 / seconds}
        self._renderer: mujoco.Renderer | None = None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return _first_row(self.envs.reset([int(self.np_random.integers(2**31)) if seed is None else seed])), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        empty: Any = create_empty_array(self.action_space)
        step = self.envs.step(concatenate(self.action_space, [action], empty))
        info = self.envs.last_info(0)
        info.diverged = bool(np.any(step.diverged))
        return _first_row(step.observations), step.reward.item(), step.terminated.item(), step.truncated.item(), info

    def set_progress(self, progress: float) -> None:
        self.envs.set_progress(progress)

    def render(self) -> Any:
        """Through the model's camera named "track", or else one that follows the robot."""
        model, data = self.envs.sim.get_model(0), self.envs.sim.get_data(0)
        mujoco.mj_forward(model, data)
        if self._renderer is None:
            model.vis.global_.offheight, model.vis.global_.offwidth = _SIZE
            self._renderer, self._camera = mujoco.Renderer(model, *_SIZE), _camera(model, data)
        self.envs.sim.get_model(0, self._renderer.model)
        self._renderer.update_scene(data, self._camera)
        return self._renderer.render()

    def close(self) -> None:
        if self._renderer:
            self._renderer.close()


def _space(observations: Any) -> gymnasium.Space:
    if isinstance(observations, Mapping):
        return Dict([(name, _space(values)) for name, values in observations.items()])
    low, high = {np.dtype(np.uint8): (0, 255), np.dtype(bool): (0, 1)}.get(observations.dtype, (-np.inf, np.inf))
    is_kept = np.isfinite(high) or observations.dtype.kind == "f"
    return Box(low, high, observations.shape[1:], observations.dtype if is_kept else np.float64)


def _first_row(observations: Any) -> Any:
    if isinstance(observations, Mapping):
        return {name: _first_row(values) for name, values in observations.items()}
    return np.array(observations[0])


def _camera(model: mujoco.MjModel, data: mujoco.MjData) -> Any:
    if mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_CAMERA, "track") >= 0:
        return "track"
    root, moves = model.jnt_bodyid[0], model.body_weldid[model.geom_bodyid] != 0
    reaches = np.linalg.norm(data.geom_xpos - data.subtree_com[root], axis=1) + model.geom_rbound
    camera = mujoco.MjvCamera()
    camera.type, camera.trackbodyid = mujoco.mjtCamera.mjCAMERA_TRACKING, root
    camera.lookat, camera.distance = data.subtree_com[root], _DISTANCE * reaches[moves].max(initial=0.1)
    camera.azimuth, camera.elevation = _VIEW["azimuth"], _VIEW["elevation"]
    return camera
