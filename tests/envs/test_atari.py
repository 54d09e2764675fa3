import numpy as np
import pytest

import vmpo
from vmpo.envs.atari import AtariEnvs
from vmpo.envs.backends import choose_backend
from vmpo.envs.closing import OpenEnvs
from vmpo.envs.group import Group
from vmpo.envs.make import make_env
from vmpo.envs.probe import probe
from vmpo.envs.serial import SerialEnvs

FRAMES, STACK = vmpo.load_config("atari").env.model_dump()["wrappers"]


def batch_of(config, count):
    return choose_backend(config).make(config, [count], OpenEnvs())[0]


def atari(frames=None, stack=None, **kwargs):
    wrappers = [FRAMES | {"kwargs": frames or {}}, STACK | {"kwargs": stack or STACK["kwargs"]}]
    return vmpo.load_config("atari", {"env.id": "ALE/Alien-v5", "env.wrappers": wrappers, "env.kwargs": kwargs}).env


@pytest.mark.parametrize("frames", [{}, {"screen_size": 42, "frame_skip": 3}])
def test_ales_vector_env_plays_the_same_game_as_the_wrappers_through_a_cut(frames):
    config = atari(frames | {"noop_max": 0}, repeat_action_probability=0.0)  # the two draw other random numbers
    fast, serial = batch_of(config, 2), SerialEnvs([make_env(config), make_env(config)])
    groups = [Group({0: envs}, probe(config), [1, 2**31 - 1]) for envs in (fast, serial)]
    for group in groups:
        group.cut_at[0] = 30
    for actions in np.random.default_rng(0).integers(18, size=(80, 2, 1)):
        np.testing.assert_equal(*(tuple(group.step(actions)) for group in groups))
        np.testing.assert_array_equal(*(group.observations.images[0] for group in groups))
    assert isinstance(fast, AtariEnvs)
    assert groups[0].lengths.tolist() == [49, 80]
    assert groups[0].returns[1] >= 10
    assert groups[0].returns[1] % 10 == 0  # not clipped


def test_a_game_that_ends_is_reset_by_the_next_step():
    config = atari({"noop_max": 0}, max_num_frames_per_episode=20)
    group = Group({0: batch_of(config, 1)}, probe(config), [0])
    steps = [group.step(np.zeros((1, 1), int)) for _ in range(12)]
    assert [step.valid[0] for step in steps] == [1, 1, 1, 1, 1, 0] * 2
    assert not any(step.terminated for step in steps)


@pytest.mark.parametrize(
    "config",
    [
        atari({"terminal_on_life_loss": True}),
        atari(stack={"stack_size": 4}),
        atari(difficulty=1),
        atari(max_num_frames_per_episode=0),
        atari({"noop_max": 30.0}),
        atari(max_episode_steps=9),
    ],
)
def test_what_ales_vector_env_would_do_differently_stays_with_the_wrappers(config):
    assert isinstance(batch_of(config, 1), SerialEnvs)
