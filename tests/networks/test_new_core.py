"""A core needs only the contract: here its first state is not zero, and the two networks' states differ in width."""

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import vmpo
from support import NARROW, lines_of, small_config, train_small
from vmpo.errors import InputError
from vmpo.networks.cores import Core, gru
from vmpo.policy.export import export


class Average(nn.Module, Core):
    """A running average of its inputs, from a learnt start."""

    def __init__(self, inputs, config):
        super().__init__()
        self.width, self.start = inputs, nn.Parameter(torch.full((inputs,), 5.0))

    def first_state(self, count):
        return self.start.expand(count, -1)

    def step(self, inputs, state):
        state = 0.8 * state + 0.2 * inputs
        return state, state


def test_it_trains_resumes_acts_and_exports(tmp_path, monkeypatch):
    monkeypatch.setattr(gru, "make_core", Average)
    run = train_small(tmp_path / "run", "Pendulum-v1", NARROW | {"policy.core": "gru"}, max_episode_steps=5)
    vmpo.resume(run, {"run.total_steps": 400}, quiet=True)
    assert all(line["sync/log_prob_gap"] < 1e-4 for line in lines_of(run))
    policy = vmpo.load_policy(run)
    assert (policy.agent.value_tower.core.start != 5).all()

    export(policy, tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    state, carried = None, np.zeros((1, 16), np.float32)
    for observation in np.random.default_rng(0).uniform(-1, 1, (3, 3)).astype(np.float32):
        action, state = policy.act(observation, state)
        actions, carried = session.run(None, {"observations": observation[None], "state": carried})
        np.testing.assert_allclose(actions[0], action, atol=1e-5)
    assert state.shape == (16 + 24,)
    assert state.mean() > 2  # much of the first state is left


def test_a_misspelt_core_is_refused_with_the_choices():
    with pytest.raises(InputError, match=r"policy\.core = 'lsmt'.*'none'.*'gru'.*'lstm'"):
        small_config(settings={"policy.core": "lsmt"})
