"""Film one episode."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from traceback import walk_tb
from typing import Any

import gymnasium
import imageio.v2 as imageio
import mujoco
import numpy as np
import torch

from vmpo.config import EnvConfig
from vmpo.envs.group import Group
from vmpo.envs.make import make_env
from vmpo.envs.serial import SerialEnvs
from vmpo.envs.user_errors import isolated
from vmpo.errors import InputError
from vmpo.policy.renderer import ADVICE
from vmpo.policy.scoring import choose, step_limit
from vmpo.policy.trained import Policy
from vmpo.system.files import write_atomically

_MOST_FPS = 30
_OWN_VIEW = {"camera_id", "camera_name", "default_camera_config", "render_mode"}  # in env.kwargs, these keep the view
_DRAWING = {"mujoco", "dm_control", "OpenGL", "glfw"}  # the packages in which a missing renderer shows


def film(policy: Policy, path: Path, seed: int, task: str | None = None, stochastic: bool = False) -> float:
    """Write one episode as MP4 or GIF, and return its return."""
    if path.suffix.lower() not in (".mp4", ".gif"):
        raise InputError(f"--video must end in .mp4 or .gif, unlike {path}")
    is_gif = path.suffix.lower() == ".gif"
    if not is_gif and not find_spec("imageio_ffmpeg"):
        raise InputError("MP4 needs imageio-ffmpeg. Install vmpo's video extra, or write a .gif")

    path = path.absolute()  # the env may change directory
    seed %= 2**31  # an env may hand it on to a simulator that takes a C int
    total, settings = 0.0, policy.config.env.each_task()[policy.config.env.task_index(task)]
    with isolated(seed), _advising(), closing(_renderable(settings)) as env, TemporaryDirectory() as folder:
        fps = env.metadata.get("render_fps") or _MOST_FPS
        stride = max(1, round(fps / _MOST_FPS))
        timing: dict[str, Any] = {"duration": 1000 * stride / fps, "loop": 0}
        if not is_gif:
            timing = {"fps": fps / stride, "macro_block_size": 2, "ffmpeg_log_level": "error"}
        with imageio.get_writer(draft := Path(folder, "video" + path.suffix), **timing) as writer:
            for index, reward in enumerate(_play(policy, env, seed, stochastic)):
                total += reward
                if index % stride == 0:
                    writer.append_data(_frame(env))
        write_atomically(path, draft.read_bytes())
    return total


@contextmanager
def _advising() -> Iterator[None]:
    """If an error came from MuJoCo's drawing, check the renderer. Nothing else shows that a user's env needs one."""
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while cause:
            modules = [frame.f_globals.get("__name__", "") for frame, _ in walk_tb(cause.__traceback__)]
            modules += [type(cause).__module__, str(cause.name) if isinstance(cause, ImportError) else ""]
            if getattr(cause, "obj", None) is mujoco or _DRAWING & {name.partition(".")[0] for name in modules}:
                _require_renderer()
            cause = cause.__context__
        raise


def _require_renderer() -> None:
    try:
        mujoco.GLContext(1, 1).free()
    except Exception:  # each OpenGL back end fails in its own way
        raise InputError(f"MuJoCo cannot render here. {ADVICE}") from None


def _renderable(settings: EnvConfig) -> gymnasium.Env:
    if settings.vector:
        raise InputError("--video cannot film with env.vector. Play one env yourself, with vmpo.load_policy")
    try:
        env = make_env(settings, render_mode="rgb_array")
    except TypeError as error:
        raise InputError(f"--video needs an env that takes render_mode='rgb_array': {error}") from None
    if hasattr(env.unwrapped, "mujoco_renderer"):
        _require_renderer()  # gymnasium would try GLFW, which may abort
        if _OWN_VIEW.isdisjoint(settings.kwargs):
            _keep_in_view(env.unwrapped.mujoco_renderer)
    return env


def _keep_in_view(renderer: Any) -> None:
    """A trained Ant leaves gymnasium's view within a second, and the drawn part of the ground within ten."""
    model = renderer.model
    camera = mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_CAMERA, "track")
    if camera < 0 or renderer.camera_id not in (-1, camera):
        return
    renderer.camera_id = camera
    for plane in np.flatnonzero(model.geom_type == mujoco.mjtGeom.mjGEOM_PLANE):
        size, material = model.geom_size[plane, :2], model.geom_matid[plane]
        if material >= 0 and size.all() and not model.mat_texuniform[material]:
            model.mat_texrepeat[material] /= size  # the tiles keep their size
        size[:] = 0  # drawn without end, as it already is for collisions


def _play(policy: Policy, env: gymnasium.Env, seed: int, stochastic: bool) -> Iterator[float]:
    """Play one episode. It yields the reward after the reset and after each step, so that a frame can be drawn."""
    group, state = Group({0: SerialEnvs([env])}, policy.spaces, [seed]), policy.agent.first_state(1)
    noise = torch.Generator().manual_seed(seed) if stochastic else None
    yield 0.0
    for _ in range(step_limit(policy.config, group.batches[0].time_limit)):
        distribution, state = policy.agent.step_arrays(group.observations, group.first, state)
        step = group.step(choose(distribution, noise))
        yield step.reward.item()
        if step.finished or step.faulted:
            return


def _frame(env: gymnasium.Env) -> np.ndarray:
    try:
        frame: Any = env.render()
    except NotImplementedError:
        frame = None
    except gymnasium.error.DependencyNotInstalled as error:
        raise InputError(f"--video cannot render: {error}") from None
    if not isinstance(frame, np.ndarray):
        raise InputError("--video needs an env whose render() returns an RGB array")
    return frame
