"""Choose how MuJoCo draws. It reads the choice when it is imported, so this file must not import it."""

import os
import subprocess
import sys
from ctypes.util import find_library

ADVICE = "With no screen it needs OSMesa or EGL: install the system package libosmesa6 (Debian, Ubuntu)"
_LIBRARIES = {"osmesa": "OSMesa", "egl": "EGL"}
_TEST = "import mujoco; mujoco.GLContext(1, 1).make_current()"
_TEST_SECONDS = 60


def choose_renderer() -> None:
    if sys.platform != "linux" or os.environ.get("DISPLAY"):
        return
    os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    asked = os.environ.get("MUJOCO_GL")
    choices = [asked] if asked else [name for name, library in _LIBRARIES.items() if find_library(library)]
    # With "disable", other envs still film, and MuJoCo fails with an exception where GLFW would abort.
    os.environ["MUJOCO_GL"] = next(filter(_works, choices), "disable")


def _works(renderer: str) -> bool:
    """Tried in another process, since a library may be there without a driver, and an import cannot be undone."""
    command, variables = [sys.executable, "-P", "-c", _TEST], os.environ | {"MUJOCO_GL": renderer}
    try:
        return not subprocess.run(command, env=variables, capture_output=True, timeout=_TEST_SECONDS).returncode
    except subprocess.TimeoutExpired:
        return False
