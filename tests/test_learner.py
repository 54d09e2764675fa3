import copy
import subprocess
import sys

import numpy as np
import pytest
import torch

from support import learner_for, same_tensors, sampler_for, small_config, train_on
from vmpo.envs.guard import probe
from vmpo.errors import RunError
from vmpo.networks.dense import Dense
from vmpo.records import Counters
from vmpo.roles import learner as learner_module
from vmpo.roles.batches import assemble
from vmpo.roles.update import Update, compiled
from vmpo.storage.checkpoints import Checkpoint

both_presets = pytest.mark.parametrize("preset", [None, "ant"], ids=["defaults", "paper"])
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
NARROW = {"policy.hidden": [16], "policy.value_hidden": [24]}


def pendulum(preset=None, settings=None):
    config = small_config("Pendulum-v1", NARROW | (settings or {}), preset, max_episode_steps=5)
    return config, sampler_for(config, stagger=True).sample(0)[1]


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


@both_presets
@pytest.mark.parametrize("real_steps", [0, 1, 2, 64])
def test_few_real_steps_or_equal_advantages_stay_finite(preset, real_steps):
    config = small_config("toy_envs:Constant", NARROW | {"loss.gamma": 0}, preset)
    unrolls, learner = sampler_for(config).sample(0)[1], learner_for(config)
    unrolls.valid.flat[real_steps:] = False
    for _ in range(2):
        report = train_on(learner, unrolls)
    assert report.steps == real_steps and abs(report.metrics["loss/total"]) < 1e6
    assert all(tensor.isfinite().all() for tensor in learner.state().values())


def test_a_truncation_bootstraps_from_the_last_observation_and_no_reward_crosses():
    config = small_config("toy_envs:Counter", {"loss.gamma": 0.5, "popart.warm_start": False}, max_episode_steps=3)
    update = learner_for(config).update
    frozen = update.freeze(assemble([(sampler_for(config).sample(0)[1], slice(None))], torch.device("cpu")))
    assert not torch.allclose(frozen.values[3], frozen.values[4])
    torch.testing.assert_close(frozen.returns[2], 3 + 0.5 * frozen.values[3])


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


def test_the_kl_is_measured_from_the_target_policy_not_the_stale_one():
    config, unrolls = pendulum(settings={"learner.lr": 1e-9})
    learner = learner_for(config)
    learner.update.agent.policy_head.linear.bias.data += 1
    metrics = train_on(learner, unrolls).metrics
    assert metrics["sync/log_prob_gap"] > 1 and metrics["kl/mean"] < 1e-8


def test_the_target_policy_is_frozen_for_a_round_and_its_limits_hold():
    config, unrolls = pendulum(settings={"batch.epochs": 150, "loss.eps_mean": 1e-3, "learner.lr": 3e-3})
    assert 3e-4 < train_on(learner_for(config), unrolls).metrics["kl/mean"] < 1e-2


@pytest.mark.parametrize(("weighted", "shift", "same"), [(False, 1, True), (True, 1, False), (True, -1, True)])
def test_importance_weights_are_optional_and_clipped_at_one(weighted, shift, same):
    config, fresh = pendulum(settings={"loss.importance_weights": weighted})
    stale = copy.deepcopy(fresh)
    stale.log_prob[::2] += shift
    losses = [train_on(learner_for(config), unrolls).metrics["loss/policy"] for unrolls in (fresh, stale)]
    assert (losses[0] == pytest.approx(losses[1], abs=1e-6)) == same


def test_the_papers_weights_use_at_most_half_a_batch():
    config, unrolls = pendulum("ant")
    assert 8 < train_on(learner_for(config), unrolls).metrics["weights/effective_sample_size"] <= 16


@pytest.mark.parametrize(("kind", "grown"), [("softplus", 0.6339), ("exp", 0.7418)])
@pytest.mark.parametrize("by_state", [False, True])
def test_the_std_starts_where_asked_and_follows_its_function(kind, grown, by_state):
    settings = {"policy.std": kind, "policy.init_std": 0.45, "policy.state_dependent_std": by_state}
    head = learner_for(small_config("Pendulum-v1", settings)).update.agent.policy_head
    assert head(torch.zeros(64)).std.item() == pytest.approx(0.45)
    (head.linear.bias if by_state else head.raw_std).data += 0.5
    assert head(torch.zeros(64)).std.item() == pytest.approx(grown, abs=0.03)


def test_schedules_fall_linearly():
    config, unrolls = pendulum()
    learner = learner_for(config)
    assert train_on(learner, unrolls, 0.5).metrics["learner/lr"] == pytest.approx(0.55 * config.learner.lr)
    assert learner.update.eps.tolist() == pytest.approx([0.55 * config.loss.eps_mean, config.loss.eps_std])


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


def test_the_policy_rests_until_a_reward_differs():
    config = small_config("toy_envs:Constant")
    unrolls, learner = sampler_for(config).sample(0)[1], learner_for(config)
    before = copy.deepcopy(learner.update.agent.policy_head.state_dict())
    for _ in range(5):
        assert train_on(learner, unrolls).metrics["popart/mean"] == pytest.approx(100)
    assert same_tensors(before, learner.update.agent.policy_head.state_dict())
    unrolls.reward[3, 3] = 2
    train_on(learner, unrolls)
    assert not same_tensors(before, learner.update.agent.policy_head.state_dict())


@pytest.mark.parametrize("activation", ["relu", "elu", "tanh"])
@pytest.mark.parametrize("input_gradient", [False, True])
def test_dense_layers_in_place_equal_torchs_own(activation, input_gradient):
    torch.manual_seed(0)
    dense, inputs = (
        Dense([5, 7, 6, 3], activation).double(),
        torch.randn(4, 2, 5).double().requires_grad_(input_gradient),
    )
    seed, sources = torch.randn(4, 2, 3).double(), [*dense.parameters(), *[inputs] * input_gradient]
    kept = inputs.clone(), seed.clone()
    outputs = dense(inputs), torch.nn.Sequential.forward(dense, inputs)
    torch.testing.assert_close(*((each, torch.autograd.grad(each, sources, seed)) for each in outputs))
    torch.testing.assert_close((inputs, seed), kept, rtol=0, atol=0)


@both_presets
def test_bfloat16_rounds_the_values_and_never_the_policy(preset, monkeypatch):
    monkeypatch.setattr(learner_module, "has_bfloat16", lambda _: True)
    config, unrolls = pendulum(preset)
    exact, rounded = learner_for(config), learner_for(pendulum(preset, {"learner.precision": "bfloat16"})[0])
    inputs = assemble([(unrolls, slice(None))], torch.device("cpu")).inputs
    (policy, value), (same_policy, near_value) = (each.update.agent(inputs) for each in (exact, rounded))
    assert torch.equal(policy, same_policy) and 1e-5 < (value - near_value).abs().max() < 0.03 * value.abs().max()
    for _ in range(10):
        losses = [train_on(each, unrolls).metrics["loss/value"] for each in (exact, rounded)]
    assert losses[0] != losses[1] and losses[0] == pytest.approx(losses[1], rel=0.02)
    assert {tensor.dtype for tensor in rounded.state().values()} == {tensor.dtype for tensor in exact.state().values()}


@pytest.mark.parametrize(("hardware", "shared", "named"), [(False, False, "instructions"), (True, True, "shared")])
def test_bfloat16_steps_aside_with_the_reason(hardware, shared, named, monkeypatch, caplog):
    monkeypatch.setattr(learner_module, "has_bfloat16", lambda _: hardware)
    config, unrolls = pendulum(settings={"policy.shared": shared})
    asked = pendulum(settings={"policy.shared": shared, "learner.precision": "bfloat16"})[0]
    assert train_on(learner_for(asked), unrolls).metrics == train_on(learner_for(config), unrolls).metrics
    assert named in caplog.text


@pytest.mark.parametrize(
    ("threads", "mode", "samplers", "expected"),
    [(3, "async", 8, 3), (0, "async", 8, 1), (0, "sync", 2, 2), (0, "sync", 8, 4)],
)
def test_the_learner_may_take_the_cores_of_waiting_samplers(threads, mode, samplers, expected, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 4)
    config = small_config(settings={"learner.threads": threads, "sync.mode": mode, "cluster.samplers": samplers})
    assert learner_module.learner_threads(config) == expected


def test_divergence_is_named():
    config, unrolls = pendulum()
    learner = learner_for(config)
    learner.update.agent.policy_head.linear.bias.data[:] = torch.nan
    with pytest.raises(RunError, match="diverged in round 1"):
        train_on(learner, unrolls)


@pytest.mark.parametrize(("preset", "precision"), [(None, "float32"), ("ant", "float32"), ("ant", "bfloat16")])
def test_the_update_traces_as_one_graph_and_equals_eager(preset, precision, monkeypatch):
    monkeypatch.setattr(learner_module, "has_bfloat16", lambda _: True)
    config, unrolls = pendulum(preset, {"learner.precision": precision})
    eager, traced, graphs = learner_for(config), learner_for(config), []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    traced.step = compiled(traced.update, backend=backend)
    for progress in (0.0, 0.5):
        assert train_on(traced, unrolls, progress).metrics == pytest.approx(
            train_on(eager, unrolls, progress).metrics, rel=1e-3, abs=1e-5
        )
    assert len(graphs) == 1
    torch.testing.assert_close(traced.state(), eager.state(), rtol=1e-3, atol=1e-5)


@both_presets
@pytest.mark.parametrize("env", ["Pendulum-v1", "CartPole-v1"])
def test_the_update_runs_on_the_meta_device(preset, env):
    """Meta tensors have no values, so this fails if anything reads one back or assumes the CPU."""
    config = small_config(env, NARROW, preset)
    update = Update(probe(config.env), config).to("meta")
    batch = assemble([(sampler_for(config).sample(0)[1], slice(None))], torch.device("meta"))
    update.schedule(0.5)
    metrics = update(batch, frozen := update.freeze(batch)) | update.describe(batch, frozen)
    update.agent.vector.observe(batch.inputs.vector[:-1], batch.valid)
    assert {value.device.type for value in metrics.values()} == {"meta"}


@needs_gpu
@both_presets
@pytest.mark.parametrize("more", [{}, {"learner.compile": True}, {"policy.core": "lstm"}])
def test_the_gpu_matches_the_cpu_and_hands_out_cpu_data(preset, more):
    config, unrolls = pendulum(preset, more | {"learner.compile": False})
    cpu, gpu = learner_for(config), learner_for(pendulum(preset, more | {"learner.device": "cuda"})[0])
    for _ in range(3):
        train_on(cpu, unrolls)
        train_on(gpu, unrolls)
    torch.testing.assert_close(gpu.state(), cpu.state(), rtol=1e-2, atol=1e-3)  # this compares devices too
    sampler_for(config).pull(gpu.weights())


def test_the_learner_imports_no_ray_gymnasium_or_mujoco():
    code = "import sys, vmpo.roles.learner; print({'ray', 'gymnasium', 'mujoco'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
