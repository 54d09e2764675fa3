import copy
import subprocess
import sys
from contextlib import nullcontext

import pytest
import torch

from support import NARROW, both_presets, learner_for, pendulum, same_tensors, sampler_for, small_config, train_on
from vmpo.data.records import Counters
from vmpo.envs.probe import probe
from vmpo.errors import RunError
from vmpo.storage.checkpoints import Checkpoint


@both_presets
@pytest.mark.parametrize("real_steps", [0, 1, 2, 64])
def test_few_real_steps_or_equal_advantages_stay_finite(preset, real_steps):
    config = small_config("toy_envs:Constant", NARROW | {"loss.gamma": 0}, preset)
    unrolls, learner = sampler_for(config).sample(0)[1], learner_for(config)
    unrolls.valid.flat[real_steps:] = False
    for _ in range(2):
        report = train_on(learner, unrolls)
    assert report.steps == real_steps
    assert abs(report.metrics["loss/total"]) < 1e6
    assert all(tensor.isfinite().all() for tensor in learner.state().values())


@pytest.mark.parametrize(
    "settings",
    [
        {"policy.std": "exp", "policy.state_dependent_std": True, "policy.input": "layernorm"},
        {"policy.init_std": 3.0, "policy.shared": True},
        {"policy.core": "lstm", "policy.core_layers": 2},
        {"policy.core": "gru", "policy.core_layers": 2, "policy.shared": True},
    ],
)
def test_the_learner_recomputes_the_samplers_log_probabilities(settings):
    config = small_config("Pendulum-v1", settings | {"learner.lr": 0.02}, max_episode_steps=11)
    sampler, learner = sampler_for(config), learner_for(config)
    for _ in range(3):
        unrolls = sampler.sample(0)[1]
        assert train_on(learner, unrolls).metrics["sync/log_prob_gap"] < 1e-5
        sampler.pull(learner.weights())
    assert unrolls.state.any() == ("policy.core" in settings)
    assert train_on(learner, unrolls).metrics["sync/log_prob_gap"] > 1e-3  # the control: now it is stale


@pytest.mark.parametrize(("weighted", "shift", "same"), [(False, 1, True), (True, 1, False), (True, -1, True)])
def test_importance_weights_are_optional_and_clipped_at_one(weighted, shift, same):
    config, fresh = pendulum(settings={"loss.importance_weights": weighted})
    stale = copy.deepcopy(fresh)
    stale.log_prob[::2] += shift
    losses = [train_on(learner_for(config), unrolls).metrics["loss/policy"] for unrolls in (fresh, stale)]
    assert (losses[0] == pytest.approx(losses[1], abs=1e-6)) == same


def test_the_papers_weights_use_at_most_half_a_batch():
    config = pendulum("ant")[0]
    reports = [train_on(learner_for(config), sampler_for(config, seed, stagger=True).sample(0)[1]) for seed in range(4)]
    assert 8 < max(report.metrics["weights/effective_sample_size"] for report in reports) <= 16


@both_presets
def test_ten_updates_equal_five_a_checkpoint_and_five(preset, tmp_path):
    config, unrolls = pendulum(preset, {"batch.t_target": 1, "batch.batch_size": 8})
    straight = learner_for(config)
    for step in range(10):
        if step == 5:
            Checkpoint(config, probe(config.env), Counters(round=5), straight.state()).write(tmp_path / "saved.pt")
        train_on(straight, unrolls, step / 10)
    resumed = learner_for(config, Checkpoint.read(tmp_path / "saved.pt").learner, 5)
    for step in range(5, 10):
        train_on(resumed, unrolls, step / 10)
    assert same_tensors(straight.state(), resumed.state())


@pytest.mark.parametrize(
    ("mode", "lag", "allowed"),
    [("sync", 0, True), ("sync", 1, False), ("async", 2, True), ("async", 3, False), ("async", -1, False)],
)
def test_every_unrolls_version_is_held_to_the_lag_bound(mode, lag, allowed):
    config, unrolls = pendulum(settings={"sync.mode": mode, "sync.max_lag": 2})
    learner = learner_for(config, None, 5)
    before = learner.state()
    learner.load([(unrolls._replace(version=5), slice(7)), (unrolls._replace(version=5 - lag), slice(7, 8))])
    with nullcontext() if allowed else pytest.raises(RunError, match=f"unrolls of version {5 - lag}"):
        learner.train(0.0)
    assert same_tensors(before, learner.state()) != allowed


def test_divergence_is_named():
    config, unrolls = pendulum()
    learner = learner_for(config)
    learner.update.agent.policy_head.linear.bias.data[:] = torch.nan
    with pytest.raises(RunError, match="diverged in round 1"):
        train_on(learner, unrolls)


def test_the_learner_imports_no_ray_gymnasium_or_mujoco():
    code = "import sys, vmpo.roles.learner; print({'ray', 'gymnasium', 'mujoco'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(("lag", "share"), [(0, 1), (1, 1), (4, 1 / 2)])
def test_stale_steps_get_a_smaller_step_and_a_corrected_loss_with_no_key_set(lag, share):
    def trained(settings):
        config, unrolls = pendulum(None, {"sync.mode": "async", "sync.max_lag": lag} | settings)
        unrolls.log_prob[::2] += 1
        learner = learner_for(config, None, 9)
        learner.load([(unrolls._replace(version=9 - lag), slice(None))])
        return learner.train(0.0).metrics

    by_hand = {"loss.lag_correction": False, "loss.eps_mean": 0.005 * share}
    assert (default := trained({}))["kl/mean_limit"] == pytest.approx(0.005 * share)
    assert (default == pytest.approx(trained(by_hand), abs=1e-5)) == (lag <= 1)
