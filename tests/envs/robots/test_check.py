"""Under a gymnasium whose tasks differ from vmpo's, gymnasium's own envs run."""

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.mujoco.hopper_v5 import HopperEnv

import vmpo
from support import sampler_for, small_config, train_small
from vmpo.config import EnvConfig
from vmpo.envs import backends
from vmpo.envs.serial import SerialEnvs
from vmpo.errors import EnvError, InputError


class Richer(HopperEnv):
    def step(self, action):
        seen, reward, *rest = super().step(action)
        return seen, reward + 1e-6, *rest


class Wider(HopperEnv):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (12,), np.float64)

    def _get_obs(self):
        return np.append(super()._get_obs(), 0)


class Renamed(HopperEnv):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        del self._ctrl_cost_weight

    def control_cost(self, action):
        return 0.0


@pytest.fixture
def install(monkeypatch):
    monkeypatch.setattr(backends, "_EXAMINED", {})
    return lambda kind, task="Hopper-v5": monkeypatch.setattr(gymnasium.registry[task], "entry_point", kind)


@pytest.mark.parametrize(("kind", "named"), [(Richer, "rewards"), (Wider, "observations"), (Renamed, "_ctrl_cost")])
def test_every_way_in_falls_back_after_one_line(kind, named, install, caplog):
    install(kind)
    for envs in (vmpo.make_vector_env("Hopper-v5", 2), vmpo.make_lanes_env("Hopper-v5", 2)):
        assert [type(env.unwrapped) for env in envs.envs] == [kind, kind]
    (envs,) = sampler_for(small_config("Hopper-v5")).groups[0].batches
    assert isinstance(envs, SerialEnvs)
    assert len(caplog.messages) == 1
    assert named in caplog.text
    assert gymnasium.__version__ in caplog.text


@pytest.mark.parametrize("task", ["Ant-v5", "Hopper-v5", "Humanoid-v5", "Walker2d-v5"])
def test_the_check_sees_each_task_fall(task, install):
    class Immortal(type(gymnasium.make(task).unwrapped)):
        is_healthy = True

    assert backends.choose_backend(EnvConfig(id=task)).make is not backends.serial
    install(Immortal, task)
    backends._EXAMINED.clear()
    assert "differs" in backends.choose_backend(EnvConfig(id=task)).reason


@pytest.mark.parametrize("physics", ["auto", "mujoco"])
def test_an_argument_that_breaks_a_step_is_the_envs_error(physics, tmp_path):
    with pytest.raises(EnvError, match="TypeError"):
        train_small(tmp_path, "Hopper-v5", {"env.physics": physics}, healthy_z_range=0.7)


def test_lanes_on_demand_are_refused(install, tmp_path):
    install(Richer)
    with pytest.raises(InputError, match=r"env\.physics is lanes, but .* differs"):
        train_small(tmp_path, "Hopper-v5", {"env.physics": "lanes"})
