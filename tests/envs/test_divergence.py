"""`diverged` marks each step in which MuJoCo found the simulation unstable, and no other."""

import gymnasium
import mujoco
import numpy as np
import pytest

import vmpo
from vmpo.envs.serial import SerialEnvs

HUGE = 1e12


class Slider(gymnasium.Env):
    """Its action is its speed. Like many envs written by hand, it resets without `mj_resetData`."""

    observation_space = action_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,), float)

    def __init__(self, first_speed=0.0):
        body = '<body><joint type="slide" axis="1 0 0"/><geom size="1"/></body>'
        self.model = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{body}</worldbody></mujoco>")
        self.data, self.first_speed = mujoco.MjData(self.model), first_speed

    def reset(self, *, seed=None, options=None):
        self.data.qpos[:] = 0
        return self.step([self.first_speed])[0], {}

    def step(self, action):
        self.data.qvel[:] = action
        mujoco.mj_step(self.model, self.data)
        return self.data.qpos.copy(), 0.0, False, False, {}


@pytest.fixture(autouse=True)
def away_from_mujocos_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("ends", [False, True])
def test_a_serial_env_is_marked_at_each_divergence_and_not_after(ends):
    envs = SerialEnvs([Slider(), Slider()])
    envs.reset([0, 1])
    for huge in (False, True, False, False, True, True, False):
        diverged = envs.step(np.array([[HUGE * huge], [1.0]])).diverged.tolist()
        assert diverged == [huge, False]
        if ends and huge:
            envs.end_episodes(np.array(diverged))
            envs.step(np.zeros((2, 1)))


def test_a_warning_from_the_first_reset_is_not_laid_on_a_step():
    envs = SerialEnvs([Slider(first_speed=HUGE)])
    envs.reset([0])
    assert envs.envs[0].data.qvel == 0  # MuJoCo did start again
    assert envs.step(np.zeros((1, 1))).diverged.tolist() == [False]


@pytest.mark.parametrize("physics", ["lanes", "mujoco"])
def test_a_batched_env_is_marked_at_each_divergence_and_not_after(physics):
    name, endless = "Hopper-v5", {"terminate_when_unhealthy": False}
    envs = (vmpo.make_lanes_env if physics == "lanes" else vmpo.make_vector_env)(name, 2, **endless)
    envs.reset(seed=0)
    assert envs.batch.in_lanes == (physics == "lanes")
    for huge in (False, True, False, True, True, False):
        envs.batch.sim.qvel[0] = HUGE * huge
        assert envs.step(np.zeros(envs.action_space.shape))[-1]["diverged"].tolist() == [huge, False]
