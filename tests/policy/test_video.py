"""Filming a user's own env, with and without a renderer."""

import os
import subprocess
import sys
from ctypes.util import find_library

import imageio.v2 as imageio
import pytest

import vmpo
from support import train_small
from toy_envs import Recall
from vmpo.policy.video import film

SOURCE = """
import mujoco
from toy_envs import Recall

XML = '<mujoco><worldbody><light pos="0 0 3"/><geom size="1" rgba="1 0 0 1"/></worldbody></mujoco>'

class Ball(Recall):
    def __init__(self, way="renderer", render_mode=None):
        super().__init__(1, render_mode)
        self.way, self.model = way, mujoco.MjModel.from_xml_string(XML)
        if render_mode and way == "at_once":
            from mujoco import GLContext

    def render(self):
        if self.way == "context":
            mujoco.GLContext(32, 32)
        if self.way == "mistake":
            return self.picture
        mujoco.mj_forward(self.model, data := mujoco.MjData(self.model))
        with mujoco.Renderer(self.model, 32, 32) as renderer:
            renderer.update_scene(data)
            return renderer.render()
"""
FILM_EACH_WAY = """
from vmpo.cli import main
for way in ("renderer", "context", "at_once", "mistake"):
    print(main(["eval", "run", "--video", "ball.gif", "--env.kwargs.way", way]))
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    (tmp_path / "own_ball.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    return train_small(tmp_path / "run", "own_ball:Ball", {"run.total_steps": 1})


def test_an_own_mujoco_env_gets_the_advice_that_ant_gets_but_its_own_mistake_is_shown(run, start):
    missing = "disable" if find_library("OSMesa") else "osmesa"
    process = start(program=["-c", FILM_EACH_WAY], env={"DISPLAY": "", "MUJOCO_GL": missing})
    assert process.wait() == 0, process.stderr
    assert process.stdout.split() == ["2", "2", "2", "1"], process.stderr
    *advice, mistake = process.stderr.split("vmpo: error: ")[1:]
    assert all("libosmesa6" in each and "Traceback" not in each for each in advice)
    assert "picture" in mistake
    assert "libosmesa6" not in mistake


def test_egl_is_used_where_it_works_and_there_is_no_screen_or_osmesa(run, start):
    command = [sys.executable, "-c", "import mujoco; mujoco.GLContext(1, 1).make_current()"]
    if subprocess.run(command, env=os.environ | {"MUJOCO_GL": "egl"}, capture_output=True).returncode:
        pytest.skip("needs EGL")
    code = (
        "import os, ctypes.util as util; os.environ.pop('MUJOCO_GL', 0); find = util.find_library; "
        "util.find_library = lambda name: None if name == 'OSMesa' else find(name); "
        "from vmpo.cli import main; raise SystemExit(main(['eval', 'run', '--video', 'ball.gif']))"
    )
    process = start(program=["-c", code], env={"DISPLAY": ""})
    assert process.wait() == 0, process.stderr
    assert "Traceback" not in process.stderr, process.stderr
    red, green = imageio.mimread(run.parent / "ball.gif")[0][16, 16, :2]
    assert red > 100 > green


def test_a_films_seed_fits_a_c_int(tmp_path, monkeypatch):
    policy, seeds, reset = vmpo.load_policy(train_small(tmp_path / "run", "toy_envs:Recall")), [], Recall.reset
    monkeypatch.setattr(Recall, "reset", lambda env, seed, **_: (seeds.append(seed), reset(env, seed=seed))[1])
    for seed in (7, 2**31, 2**63):
        film(policy, tmp_path / "video.gif", seed, stochastic=True)
    assert seeds[0] == 7
    assert len(seeds) == 3
    assert max(seeds) < 2**31
