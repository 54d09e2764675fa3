"""Which physics steps an env: a kernel in lanes, or MuJoCo itself."""

import logging
from typing import Any

from vmpo.config import EnvConfig
from vmpo.envs.locomotion.tasks import TASKS
from vmpo.errors import InputError
from vmpo.physics.check import MismatchError, checked_kernel
from vmpo.physics.kernel import REPORTS, Kernel
from vmpo.physics.support import objection

LANES_TASKS = [name for name, task in TASKS.items() if set(task.reads) <= set(REPORTS)]
log = logging.getLogger(__name__)


def why_not_lanes(config: EnvConfig, env: Any) -> str | None:
    """What can be known without compiling."""
    if config.id not in LANES_TASKS:
        return f"lanes cover {', '.join(LANES_TASKS)}, and not {config.id}"
    if config.wrappers:
        return "env.wrappers need an object for each env"
    if config.own_info_keys:
        return "env.log needs an object for each env"
    found = objection(env.unwrapped.model)
    return found and f"the model has {found}"


def kernel_for(config: EnvConfig, env: Any, precision: str = "float32") -> Kernel | None:
    """A kernel that has agreed with MuJoCo in this process, or None if MuJoCo is to step the env."""
    if config.physics == "mujoco":
        return None
    if reason := why_not_lanes(config, env):
        step_aside(config, reason)
        return None
    try:
        return checked_kernel(env.unwrapped.model, env.unwrapped.frame_skip, precision)
    except MismatchError as error:
        step_aside(config, str(error))
        return None


def step_aside(config: EnvConfig, reason: str) -> None:
    """Lanes cannot be used. Refuse if they were demanded, and otherwise say why."""
    if config.physics == "lanes":
        raise InputError(f"env.physics is lanes, but {reason}")
    if config.id in TASKS:  # nobody expects lanes of another env
        log.warning("note: %s runs on MuJoCo, not in lanes: %s", config.id, reason)
