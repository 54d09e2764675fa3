"""The ids of other suites for which vmpo has a `Task` of its own."""

import re

from vmpo.envs.robots.counterpart import Counterpart
from vmpo.envs.robots.dm_control_tasks import DOMAINS
from vmpo.envs.robots.gymnasium_tasks import GYMNASIUM_TASKS

IN_WORDS = f"gymnasium's {', '.join(GYMNASIUM_TASKS)}, or dm_control's {', '.join(DOMAINS)}"


def counterpart(env_id: object) -> type[Counterpart] | None:
    if match := re.fullmatch(r"(?:shimmy:)?dm_control/(\w+)-\w+(?:-v0)?", str(env_id)):
        return DOMAINS.get(match[1])
    return GYMNASIUM_TASKS.get(str(env_id))
