import numpy as np
import pytest
import torch

from support import learner_for, sampler_for, small_config, train_on


def pixel_quiz(settings):
    config = small_config("toy_envs:Quiz", settings, sign="pixels", reply="discrete")
    return learner_for(config), sampler_for(config).sample(0)[1]


def convolved_pixels(tower, images):
    """What the first convolution is given."""
    encoder, seen = tower.encoder.images[0], []
    encoder.layers.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    encoder(torch.from_numpy(images).flatten(0, 1))
    return seen[0].numpy().reshape(images.shape)


def test_pixels_span_1_about_their_means_by_default():
    learner, unrolls = pixel_quiz({})
    train_on(learner, unrolls)
    seen = convolved_pixels(learner.update.agent.policy_tower, unrolls.images[0])
    real = (pixels := unrolls.images[0] / 255)[:-1][unrolls.valid]
    np.testing.assert_allclose(seen, (pixels - real.mean(0)) / np.sqrt(1 + real.var(0)), atol=1e-6)


def test_each_channel_of_codes_is_divided_by_its_brightest_though_it_is_seldom_lit_or_once_glitches():
    learner, unrolls = pixel_quiz({})
    images, unrolls.valid[:] = unrolls.images[0], True
    images[:] = 0
    images[:, :, 0, 0, 0], images[:, :, 0, 1, 1], images[2, 0, 1, 0, 0] = 10, 5, 2
    train_on(learner, unrolls)

    def above_black():
        seen, black = (convolved_pixels(learner.update.agent.policy_tower, each) for each in (images, 0 * images))
        return (seen - black)[2, 0]

    expected = [[1, 0, 0, 0.5], [1, 0, 0, 0], [0, 0, 0, 0]]
    np.testing.assert_allclose(above_black()[:, :2, :2].reshape(3, 4), expected, rtol=0.01)

    images[3, 0, 0, 0, 0] = 255
    train_on(learner, unrolls)
    assert learner.update.agent.policy_tower.encoder.images[0].brightest[0] == 20


@pytest.mark.parametrize("tower", ["policy_tower", "value_tower"])
def test_scaled_pixels_hide_a_fixed_background_and_keep_what_moves(tower):
    learner, unrolls = pixel_quiz({"policy.scale_pixels": True})
    images, random = unrolls.images[0], np.random.default_rng(0)
    images[:] = random.integers(256, size=images.shape[2:])
    images[:, :, 0, 1, 2] = random.integers(256, size=images.shape[:2])
    unrolls.valid[3, 0], images[3, 0] = False, 0  # not a real step, so not counted
    train_on(learner, unrolls)

    seen = convolved_pixels(getattr(learner.update.agent, tower), images)[:-1][unrolls.valid]
    assert seen[:, 0, 1, 2].mean() == pytest.approx(0, abs=1e-5)
    assert seen[:, 0, 1, 2].std() == pytest.approx(1, abs=0.01)
    seen[:, 0, 1, 2] = 0
    assert np.abs(seen).max() < 1e-4
