"""A batch of envs needs only the contract, and a branch in `choose_backend`."""

import numpy as np
import pytest

import vmpo
from support import latest, train_small
from vmpo.envs import backends
from vmpo.envs.batch import BatchStep, EnvBatch


class Tens(EnvBatch):
    """The spaces of `toy_envs.Constant`, with episodes of three steps that pay 10 each."""

    def __init__(self, count, can_end_episodes):
        self.steps, self.ended, self.can_end_episodes = np.zeros(count, int), np.zeros(count, bool), can_end_episodes

    def reset(self, seeds):
        return self.steps[:, None] / 3

    def step(self, actions):
        restarted, self.steps = self.ended, np.where(self.ended, 0, self.steps + 1)
        self.ended = self.steps == 3
        return BatchStep(self.steps[:, None] / 3, 10.0 * ~restarted, self.ended.copy(), self.steps < 0, restarted)

    def end_episodes(self, mask):
        self.ended |= mask & self.can_end_episodes


@pytest.mark.parametrize("can_end_episodes", [True, False])
def test_it_is_trained_on_and_scored(can_end_episodes, tmp_path, monkeypatch):
    backend = backends.Backend(lambda config, sizes, opened: [Tens(size, can_end_episodes) for size in sizes], "new")
    monkeypatch.setattr("vmpo.envs.group.choose_backend", lambda config, threads: backend)
    run = train_small(tmp_path, "toy_envs:Constant")
    assert latest(run)["episode/return"] == 30
    result = vmpo.evaluate(run, 20, overrides={"eval.max_steps": 2})
    assert (result["episodes"], result["cut"], result["return_mean"]) == (20, 20, 20)
