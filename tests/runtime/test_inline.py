from contextlib import closing

import numpy as np
import pytest
import torch

from vmpo import load_config
from vmpo.envs.probe import probe
from vmpo.roles.coordinator import Ticket
from vmpo.runtime import inline


def sampled(monkeypatch, cores, size):
    """One result, with the threads that the policy and the physics had for it."""
    monkeypatch.setattr(inline, "usable_cores", lambda: cores)
    config = load_config(None, {"env.id": "Ant-v5", "batch.unroll_length": 5, "learner.device": "cpu"})
    with closing(inline.InlineRuntime(config, probe(config.env))) as runtime:
        runtime.start_learner(None, 0)
        runtime.start_samplers([[size]], 1, 0.0)
        runtime.wait()
        (envs,) = runtime.samplers[0].groups[0].batches
        step, threads = envs.step, set()
        monkeypatch.setattr(envs, "step", lambda actions: threads.add(torch.get_num_threads()) or step(actions))
        runtime.sample(Ticket(0, 0, 0, size, 0), None, 0.0)
        (result,) = runtime.wait()
        return result.unrolls, (*threads, envs.sim.nthread)


@pytest.mark.parametrize(("cores", "size", "threads"), [(16, 8, 1), (16, 799, 1), (16, 1200, 3), (2, 1200, 2)])
def test_the_physics_has_every_core_and_the_policy_those_that_it_can_use(monkeypatch, cores, size, threads):
    assert sampled(monkeypatch, cores, size)[1] == (threads, min(cores, size))


def test_threads_change_no_more_than_the_last_digits(monkeypatch):
    alone, threaded = (sampled(monkeypatch, cores, 1200)[0] for cores in (1, 3))
    assert alone.valid.mean() > 0.9
    np.testing.assert_array_equal(threaded.valid, alone.valid)
    assert np.quantile(np.abs(threaded.vector - alone.vector), 0.999) < 1e-4


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(("env", "core"), [("Pendulum-v1", "none"), ("CartPole-v1", "lstm")])
def test_a_large_group_acts_on_the_gpu_as_it_would_on_the_cpu(env, core):
    found = {}
    for device in ("cpu", "cuda"):
        config = load_config(None, {"env.id": env, "policy.core": core, "learner.device": device})
        with closing(inline.InlineRuntime(config, probe(config.env))) as runtime:
            runtime.start_learner(None, 0)
            runtime.start_samplers([[800]], 1, 0.0)
            (sampler,) = runtime.samplers
            sampler.pull(runtime.learner.weights())
            assert next(sampler.agent.parameters()).device.type == device
            found[device] = [sampler.sample(0)[1] for _ in range(2)][-1]
    for name in ("vector", "log_prob", "state"):
        close = np.isclose(getattr(found["cpu"], name), getattr(found["cuda"], name), atol=1e-3)
        assert close.sum() >= 0.99 * close.size
