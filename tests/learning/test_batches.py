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
    assert reports[0].metrics == reports[1].metrics
    assert reports[1].steps == 48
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


def batches_seen(config, unrolls):
    learner, seen = learner_for(config), []
    learner.step = lambda batch, target: seen.append(batch) or learner.update(batch, target)
    train_on(learner, unrolls)
    return seen


def test_an_epoch_deals_each_step_once_and_mixes_the_unrolls():
    config, unrolls = pendulum()
    first, second = (set(batch.steps.reward[batch.steps.valid].tolist()) for batch in batches_seen(config, unrolls))
    assert sorted([*first, *second]) == sorted(unrolls.reward[unrolls.valid].tolist())
    assert sum(bool(first & set(column.tolist())) for column in unrolls.reward.T) > config.batch.batch_size


@pytest.mark.parametrize("keys", [{"batch.shuffle": "unrolls"}, {"policy.core": "gru"}, {"loss.returns": "batch"}])
def test_unrolls_stay_whole_where_their_order_matters(keys):
    config, unrolls = pendulum(settings=keys)
    dealt = [column for batch in batches_seen(config, unrolls) for column in batch.steps.reward.T.tolist()]
    assert sorted(dealt) == sorted(np.where(unrolls.valid, unrolls.reward, 0).T.tolist())


@pytest.mark.parametrize("sign", ["nested", "pixels"])
def test_a_batch_of_the_whole_round_has_one_loss_however_it_is_dealt(sign):
    tasks = [{"name": "small"}, {"name": "large", "kwargs": {"scale": 100}}]
    keys = {"env.tasks": tasks, "batch.batch_size": 8, "batch.t_target": 1, "loss.vtrace": True}
    configs = [small_config("toy_envs:Quiz", keys | {"batch.shuffle": how}, sign=sign) for how in ("steps", "unrolls")]
    unrolls = sampler_for(configs[0]).sample(0)[1]
    unrolls.log_prob[:] += np.random.default_rng(0).normal(0, 0.3, unrolls.log_prob.shape)  # as if stale
    by_steps, by_unrolls = (train_on(learner_for(config), unrolls).metrics for config in configs)
    assert by_steps == pytest.approx(by_unrolls, rel=1e-3, abs=1e-5)
    assert by_steps["learner/grad_norm"] > 0
