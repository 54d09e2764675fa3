import io

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Sequence, Tuple
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate
from hypothesis import given
from hypothesis import strategies as st

from stored import stored
from support import sampler_for, small_config
from toy_envs import REPLIES, SIGNS
from vmpo.config.loading import parse_value
from vmpo.data.gym_spaces import space_from_data, space_to_data
from vmpo.data.spaces import Spaces
from vmpo.envs.describe import describe
from vmpo.envs.probe import probe
from vmpo.errors import InputError


def encode(space, value):
    return stored(describe(space, Discrete(2)), value)


@pytest.mark.parametrize("sign", SIGNS)
def test_one_observation_encodes_as_it_does_in_a_batch(sign):
    space, show = SIGNS[sign]
    spaces, raw = describe(space, Discrete(2)), [show(answer, np.random.default_rng(0)) for answer in range(3)]
    assert Spaces.from_dict(spaces.to_dict()) == spaces
    batch = stored(spaces, concatenate(space, raw, create_empty_array(space, 3)), 3)
    for row, observation in enumerate(raw):
        one = encode(space, observation)
        np.testing.assert_equal(
            [one.vector[0], *(each[0] for each in one.images)], [each[row] for each in (batch.vector, *batch.images)]
        )


def test_keys_follow_the_space_and_categories_lose_their_start():
    space = Dict([("z", Discrete(3, start=10**12)), ("a", MultiDiscrete([4, 2], start=[-2, 7]))])
    assert encode(space, {"a": np.array([1, 7]), "z": 10**12 + 2}).vector.tolist() == [[2, 3, 0]]


@pytest.mark.parametrize(
    ("shape", "stored_shape", "pixel", "place"),
    [
        ((8, 9), (1, 8, 9), (2, 5), (0, 2, 5)),
        ((8, 9, 3), (3, 8, 9), (2, 5, 1), (1, 2, 5)),
        ((4, 8, 9), (4, 8, 9), (1, 2, 5), (1, 2, 5)),
        ((2, 8, 9, 3), (6, 8, 9), (1, 2, 5, 1), (4, 2, 5)),
        ((12, 8, 8), (12, 8, 8), (11, 2, 5), (11, 2, 5)),
        ((7, 7, 20), (20, 7, 7), (2, 5, 19), (19, 2, 5)),
    ],
)
def test_images_are_stored_channels_first_as_bytes(shape, stored_shape, pixel, place):
    raw = np.zeros(shape, np.uint8)
    raw[pixel] = 200
    image = encode(Box(0, 255, shape, np.uint8), raw).images[0][0]
    assert (image.shape, image.dtype, image[place]) == (stored_shape, np.uint8, 200)


@pytest.mark.parametrize("shape", [(128,), (3, 3), (2, 2, 2, 2, 2)])
def test_bytes_that_are_no_picture_are_a_vector(shape):
    assert not encode(Box(0, 255, shape, np.uint8), np.zeros(shape, np.uint8)).images


bounds = st.floats(-1e6, 1e6, width=32) | st.sampled_from([-np.inf, np.inf, float(np.finfo(np.float32).max)])


@given(bounds, bounds, st.floats(-50, 50, width=32))
def test_any_sample_becomes_a_legal_box_action(one, other, sample):
    low, high = sorted((one, other))
    if low != np.inf and high != -np.inf:
        space = Box(np.float32(low), np.float32(high), (2, 1))
        action = describe(Discrete(2), space).action.decode(np.float32([[sample, 0]]))[0]
        assert space.contains(action)
        assert np.isfinite(action).all()


def test_the_policys_range_spans_the_bounds_and_unbounded_actions_pass():
    space = Box(np.float32([10, -np.inf, 5, -np.inf]), np.float32([30, np.inf, np.inf, -4]))
    decoded = describe(Discrete(2), space).action.decode(np.float32([[-1] * 4, [0] * 4, [1] * 4]))
    assert decoded.T.tolist() == [[10, 20, 30], [-1, 0, 1], [5, 6, 7], [-6, -5, -4]]


@pytest.mark.parametrize("reply", REPLIES)
def test_sampled_actions_are_legal_and_varied(reply):
    sampler = sampler_for(small_config("toy_envs:Quiz", reply=reply))
    chosen, space = np.concatenate(sampler.sample(0)[1].action), REPLIES[reply][0]
    actions = list(iterate(batch_space(space, len(chosen)), sampler.spaces.action.decode(chosen)))
    assert all(map(space.contains, [*actions, *map(sampler.spaces.action.decode, chosen)]))
    assert len(set(map(str, actions))) >= 3


@pytest.mark.parametrize(
    ("observation", "action", "named"),
    [
        (Dict(a=Sequence(Discrete(2))), Discrete(2), r"observation\['a'\] is a Sequence"),
        (Discrete(2), Dict(a=Sequence(Discrete(2))), "action space holds a Sequence.*ActionWrapper"),
        (Discrete(2), Tuple([]), "action space is empty"),
        (Discrete(10**9), Discrete(2), "limit is 100,000"),
        (Dict(), Discrete(2), "observation space is empty"),
    ],
)
def test_other_spaces_are_refused_by_name(observation, action, named):
    with pytest.raises(InputError, match=named):
        describe(observation, action)


@pytest.mark.parametrize("space", [*(space for space, _ in SIGNS.values()), Box(np.float32([0, -np.inf]), 1)], ids=str)
def test_an_observation_space_comes_back_from_plain_values(space):
    torch.save(space_to_data(space), file := io.BytesIO())
    file.seek(0)
    again = space_from_data(torch.load(file, weights_only=True))
    assert again == space
    assert str(again) == str(space)


def test_the_wrapper_that_a_refusal_names_fixes_the_env():
    with pytest.raises(InputError, match="FilterObservation") as refusal:
        probe(small_config("toy_envs:Briefed").env)
    wrapper = parse_value("env.wrappers", str(refusal.value).partition("env.wrappers: ")[2])
    assert [leaf.path for leaf in probe(small_config("toy_envs:Briefed", {"env.wrappers": wrapper}).env).leaves] == [
        ("x",)
    ]
