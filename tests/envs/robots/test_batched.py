from pathlib import Path

import gymnasium
import numpy as np
import pytest

import vmpo
from support import sampler_for, small_config
from task_cases import CASES
from vmpo.envs.backends import choose_backend
from vmpo.envs.closing import OpenEnvs
from vmpo.envs.robots.batched import TaskEnvs


def assert_same(ours, theirs):
    for left, right in zip(ours[:-1], theirs[:-1], strict=True):  # all but the info
        assert left.dtype == right.dtype
        np.testing.assert_allclose(left, right, rtol=0, atol=1e-9)


@pytest.mark.parametrize(("task", "kwargs"), CASES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_equals_gymnasium_across_resets(task, kwargs, dtype):
    kwargs = kwargs | {"max_episode_steps": 40}
    ours, theirs = (
        vmpo.make_vector_env(f"{task}-v5", 3, **kwargs),
        gymnasium.make_vec(f"{task}-v5", 3, "sync", **kwargs),
    )
    assert isinstance(ours.batch, TaskEnvs)
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    random, ends = np.random.default_rng(0), 0
    for seed in (7, None, [5, None, 1]):
        assert_same(ours.reset(seed=seed), theirs.reset(seed=seed))
        for _ in range(50):
            actions = random.normal(0, 0.8, ours.action_space.shape).astype(dtype)
            assert_same(step := ours.step(actions), theirs.step(actions))
            ends += (step[2] | step[3]).sum()
    assert ends >= 9


@pytest.mark.parametrize("task", ["Ant", "Walker2d"])
def test_listed_contacts_keep_every_bit_while_every_part_meets_the_ground(task):
    kwargs = {"terminate_when_unhealthy": False, "reset_noise_scale": 1.0, "max_episode_steps": 100}
    ours, theirs = (
        vmpo.make_vector_env(f"{task}-v5", 6, **kwargs),
        gymnasium.make_vec(f"{task}-v5", 6, "sync", **kwargs),
    )
    assert ours.batch.sim.model.npair == ours.batch.sim.model.ngeom - 1
    assert_same(ours.reset(seed=0), theirs.reset(seed=0))
    touched = set()
    for actions in np.random.default_rng(0).uniform(-1, 1, (400, *ours.action_space.shape)):
        np.testing.assert_array_equal(ours.step(actions)[0], theirs.step(actions)[0])
        touched.update(*(env.unwrapped.data.contact.geom2.tolist() for env in theirs.envs))
    assert len(touched) == ours.batch.sim.model.npair


def test_a_users_own_model_keeps_its_own_collisions(tmp_path):
    stock = Path(gymnasium.make("Ant-v5").unwrapped.fullpath).read_text()
    (tmp_path / "ant.xml").write_text(stock.replace('conaffinity="0"', 'conaffinity="1"'))
    kwargs = {"xml_file": str(tmp_path / "ant.xml"), "reset_noise_scale": 1.0}
    ours, theirs = vmpo.make_vector_env("Ant-v5", 6, **kwargs), gymnasium.make_vec("Ant-v5", 6, "sync", **kwargs)
    assert_same(ours.reset(seed=0), theirs.reset(seed=0))
    assert_same(ours.step(np.ones((6, 8))), theirs.step(np.ones((6, 8))))
    assert ours.batch.sim.model.npair == 0


def test_masked_reset_equals_gymnasium():
    pair = vmpo.make_vector_env("Ant-v5", 2), gymnasium.make_vec("Ant-v5", 2, "sync")
    for envs in pair:
        envs.reset(seed=0)
        envs.step(np.ones((2, 8)))
    assert_same(*(envs.reset(options={"reset_mask": np.array([False, True])}) for envs in pair))


def test_other_envs_go_through_gymnasium():
    envs = vmpo.make_vector_env("Pendulum-v1", 2, g=3.0, max_episode_steps=1)
    envs.reset(seed=0)
    assert isinstance(envs, gymnasium.vector.SyncVectorEnv)
    assert envs.get_attr("g") == (3.0, 3.0)
    assert envs.step(np.zeros((2, 1)))[3].all()


def test_misuse_is_named():
    envs = vmpo.make_vector_env("Ant-v5", 2)
    with pytest.raises(gymnasium.error.ResetNeeded):
        envs.step(np.zeros((2, 8)))
    with pytest.raises(ValueError, match="shape"):
        envs.step(np.zeros(8))


@pytest.mark.parametrize(
    ("physics", "wrappers"), [("lanes", []), ("mujoco", []), ("mujoco", ["gymnasium.wrappers.ClipAction"])]
)
def test_a_diverged_simulation_is_a_fault(physics, wrappers, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sampler = sampler_for(small_config("Ant-v5", {"env.physics": physics, "env.wrappers": wrappers, "env.num_envs": 2}))
    (envs,) = sampler.groups[0].batches
    (envs.envs[0].unwrapped.data.qvel if wrappers else envs.sim.qvel[0])[:] = 1e12
    report, unrolls = sampler.sample(0)
    assert report.endings[0].faults == 1
    assert unrolls.valid[:3].T.tolist() == [[False, False, True], [True, True, True]]
    assert not list(tmp_path.iterdir())  # no MUJOCO_LOG.TXT


@pytest.mark.parametrize("task", ["Ant", "HalfCheetah", "Hopper", "Walker2d", "Humanoid"])
def test_env_log_gets_every_number_of_gymnasiums_info(task):
    theirs = gymnasium.make(f"{task}-v5")
    theirs.reset(seed=0)
    expected = {
        key: value for key, value in theirs.step(np.ones(theirs.action_space.shape))[4].items() if not np.ndim(value)
    }
    config = small_config(f"{task}-v5", {"env.log": list(expected), "env.physics": "mujoco"}).env
    (ours,) = choose_backend(config).make(config, [1], OpenEnvs())
    ours.reset([0])
    ours.step(np.ones((1, *theirs.action_space.shape)))
    assert isinstance(ours, TaskEnvs)
    assert ours.last_info(0) == pytest.approx(expected, abs=1e-9)
