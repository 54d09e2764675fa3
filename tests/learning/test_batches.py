import copy

import numpy as np
import pytest

from support import NARROW, both_presets, learner_for, pendulum, same_tensors, sampler_for, small_config, train_on


@both_presets
@pytest.mark.parametrize("core", ["none", "lstm"])
@pytest.mark.parametrize("junk", [1e6, np.nan])
def test_junk_in_masked_rows_changes_nothing(preset, core, junk):
    config = small_config("toy_envs:Counter", NARROW | {"policy.core": core}, preset, length=3)
    clean = sampler_for(config).sample(0)[1]
    dirty, masked = copy.deepcopy(clean), ~clean.valid
    for array in (dirty.action, dirty.reward, dirty.log_prob, dirty.vector[:-1]):
        array[masked] = junk
    dirty.terminated[masked] = True
    learners = learner_for(config), learner_for(config)
    reports = [train_on(learner, unrolls) for learner, unrolls in zip(learners, (clean, dirty), strict=True)]
    assert reports[0].metrics == reports[1].metrics and reports[1].steps == 48
    assert same_tensors(learners[0].state(), learners[1].state())


def test_read_only_arrays_are_left_as_they_are():
    config, unrolls = pendulum()
    unrolls.reward[~unrolls.valid] = 7
    before, learner = copy.deepcopy(unrolls), learner_for(config)
    weights = learner.weights()
    first_weights = copy.deepcopy(weights)
    for array in (*unrolls, *weights.arrays.values()):
        if isinstance(array, np.ndarray):
            array.flags.writeable = False
    train_on(learner, unrolls)
    sampler_for(config).pull(weights)
    np.testing.assert_equal((tuple(unrolls), weights.arrays), (tuple(before), first_weights.arrays))
