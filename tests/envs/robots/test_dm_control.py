"""dm_control's domains as Tasks, against its own envs."""

import os
import subprocess
import sys

import gymnasium
import numpy as np
import pytest

import vmpo
from support import last_line, train_small
from vmpo.config import EnvConfig
from vmpo.envs.backends import choose_backend
from vmpo.envs.robots.batched import TaskEnvs
from vmpo.envs.robots.suites import counterpart

pytest.importorskip("dm_control")
pytest.importorskip("shimmy")
IDS = [each for each in gymnasium.registry if each.startswith("dm_control/") and counterpart(each)]
ONE_OF_EACH = ["cartpole-swingup", "cheetah-run", "hopper-hop", "humanoid-run", "walker-run"]


def assert_same(ours, theirs, tolerance=1e-9):
    assert ours.keys() == theirs.keys()
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], rtol=tolerance, atol=tolerance, strict=True)


@pytest.mark.parametrize("env_id", IDS)
def test_rewards_and_observations_are_the_suites_in_states_that_random_actions_never_reach(env_id):
    """Upright and fast, as a good policy is."""
    env, random, rewards = gymnasium.make(env_id), np.random.default_rng(0), []
    ours, physics = TaskEnvs(counterpart(env_id)(env, ()), 1), env.unwrapped.physics
    for seed in range(40):
        assert_same({name: each[0] for name, each in ours.reset([seed]).items()}, env.reset(seed=seed)[0])
        qpos = physics.model.qpos0 + random.normal(0, 0.01 * seed, physics.model.nq)
        qvel = random.normal(0, 0.3, physics.model.nv) + np.eye(physics.model.nv)[:2].sum(0) * random.uniform(-2, 12)
        ours.sim.qpos[0], ours.sim.qvel[0] = physics.data.qpos, physics.data.qvel = qpos, qvel
        physics.forward()
        step, theirs = ours.step((action := random.normal(0, 0.8, env.action_space.shape))[None]), env.step(action)
        assert_same({name: each[0] for name, each in step.observations.items()}, theirs[0], 1e-6)
        assert step.reward[0] == pytest.approx(theirs[1], abs=1e-7)
        rewards.append(theirs[1])
    assert max(rewards) > 0.5 > min(rewards)
    assert ours.time_limit == 1000


def test_each_hopper_on_mujoco_feels_its_own_foot():
    ours = vmpo.make_vector_env("shimmy:dm_control/hopper-hop-v0", 3)
    theirs, touches = gymnasium.make_vec("dm_control/hopper-hop-v0", 3, "sync"), []
    assert_same(ours.reset(seed=1)[0], theirs.reset(seed=1)[0])
    for actions in np.random.default_rng(0).uniform(-1, 1, (40, *ours.action_space.shape)):
        assert_same(observations := ours.step(actions)[0], theirs.step(actions)[0])
        touches.append(observations["touch"])
    assert np.ptp(touches, axis=1).max() > 1


@pytest.mark.parametrize("name", ONE_OF_EACH)
def test_lanes_follow_the_suite_through_short_episodes(name):
    kwargs = {"task_kwargs": {"time_limit": 0.1}}
    ours = vmpo.make_lanes_env(f"shimmy:dm_control/{name}-v0", 3, "float64", "lanes", **kwargs)
    theirs = gymnasium.make_vec(f"dm_control/{name}-v0", 3, "sync", **kwargs)
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    assert_same(ours.reset(seed=7)[0], theirs.reset(seed=7)[0], 1e-4)
    ends = 0
    for actions in np.random.default_rng(0).uniform(-1, 1, (25, *ours.action_space.shape)):
        (left, *our_rest, info), (right, *their_rest, _) = ours.step(actions), theirs.step(actions)
        assert_same(left, right, 1e-4)
        np.testing.assert_allclose(our_rest, their_rest, atol=1e-6)
        assert not info["fell_back"].any()
        ends += our_rest[2].sum()
    assert ends >= 6


def test_arguments_that_change_the_env_leave_it_to_the_suite():
    config = EnvConfig(id="shimmy:dm_control/cartpole-swingup-v0")
    assert not choose_backend(config).reason
    for change in ({"legacy_step": False}, {"flat_observation": True}):
        assert "differs" in choose_backend(config.model_copy(update={"kwargs": {"environment_kwargs": change}})).reason
    assert "dm_control's cartpole" in choose_backend(EnvConfig(id="shimmy:dm_control/pendulum-swingup-v0")).reason


def test_a_run_trains_in_lanes_and_its_policy_acts_in_the_suites_own_env(tmp_path):
    run = train_small(tmp_path, "shimmy:dm_control/walker-walk-v0", {"env.physics": "lanes"})
    assert "physics/fallbacks" in last_line(run)
    env = gymnasium.make("dm_control/walker-walk-v0")
    assert env.action_space.contains(vmpo.load_policy(run).act(env.reset(seed=0)[0])[0])


def test_a_process_with_no_screen_makes_a_cheetah_in_silence():
    script = "import vmpo; vmpo.make_vector_env('shimmy:dm_control/cheetah-run-v0', 1).reset()"
    variables = {name: value for name, value in os.environ.items() if name not in ("DISPLAY", "MUJOCO_GL")}
    assert subprocess.run([sys.executable, "-c", script], env=variables, capture_output=True, check=True).stderr == b""
