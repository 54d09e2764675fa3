"""Choose how MuJoCo draws. It reads the choice when it is imported, so this file must not import it."""

import os
import sys
from ctypes.util import find_library

ADVICE = (
    "With no screen it needs OSMesa: install the system package libosmesa6 (Debian, Ubuntu), "
    "or set MUJOCO_GL=egl if there is a GPU"
)


def choose_renderer() -> None:
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        # With "disable", other envs still film, and MuJoCo fails with an exception where GLFW would abort.
        os.environ.setdefault("MUJOCO_GL", "osmesa" if find_library("OSMesa") else "disable")
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
