"""Rounds in float64 for `test_replicas.py`. As a script it is one replica, and trains on its share of them all."""

import sys
from pathlib import Path

import numpy as np
import torch

import vmpo
from support import NARROW, sampler_for, small_config
from vmpo.data.partition import divide
from vmpo.data.records import Unrolls
from vmpo.envs.probe import probe
from vmpo.learning.rendezvous import Rendezvous
from vmpo.learning.replicas import ALONE, Replicas
from vmpo.roles.learner import Learner

BATCH, T_TARGET, ROUNDS = 7, 5, 2  # ten updates, in batches that neither two nor three divide
TASKS = [{"name": "light"}, {"name": "heavy", "kwargs": {"g": 20.0}}]
NEVER_SKIPS = {"popart.warm_start": False}
CASES = {
    "paper": ("Pendulum-v1", "ant", {"learner.lr": 1e-2, "popart.step": 0.1, "multipliers.lr": 1e-2}),
    "default": ("Pendulum-v1", None, {"learner.max_grad_norm": 0.1}),
    "paper, lstm": ("Pendulum-v1", "ant", {"learner.lr": 1e-2, "policy.core": "lstm", "policy.core_size": 8}),
    "categorical, gru": ("CartPole-v1", None, {"policy.core": "gru", "policy.shared": True} | NEVER_SKIPS),
    "tasks, v-trace": ("Pendulum-v1", None, {"env.tasks": TASKS, "loss.vtrace": True, "loss.entropy": 0.1}),
    "own loss": ("Pendulum-v1", None, {"loss.objective": "replica_cases:Spread"}),
    "own encoder": ("Pendulum-v1", None, {"policy.encoder": "replica_cases:Unseeded"}),
    "outliers": ("Pendulum-v1", None, {}),
    "skipped": ("Pendulum-v1", None, {}),
    "default, lstm": ("Pendulum-v1", None, {"policy.core": "lstm", "policy.core_size": 8}),
    "compiled": ("Pendulum-v1", None, {"learner.max_grad_norm": 0.1, "learner.compile": True}),
}


class Spread(vmpo.Objective):
    """Its term is no mean over steps, so only the whole batch gives it."""

    def __call__(self, steps, policy, features, target):
        loss = super().__call__(steps, policy, features, target)
        loss.terms["spread"] = policy.mean[steps.valid].std() + features[steps.valid].max()
        return loss


class Unseeded(torch.nn.Linear):
    """Only the first replica, like a lone learner, starts with the right table."""

    def __init__(self, space):
        super().__init__(space.shape[0], 4)
        rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else 0
        self.register_buffer("table", torch.arange(4, dtype=torch.int16) + rank)

    def forward(self, observations):
        return super().forward(observations) * self.table


def config_of(case):
    env, preset, settings = CASES[case]
    sizes = {"env.num_envs": BATCH * T_TARGET, "batch.batch_size": BATCH, "batch.t_target": T_TARGET}
    return small_config(env, NARROW | sizes | settings, preset, max_episode_steps=5)


def rounds_of(case):
    config = config_of("default" if case == "own encoder" else case)  # every process must sample the same
    sampler, random = sampler_for(config, stagger=True), np.random.default_rng(0)
    for version in range(ROUNDS):
        unrolls = sampler.sample(0)[1]._replace(version=version)
        # Few of the last columns' steps are real, and in the second round a third replica has none.
        unrolls.valid[:] &= random.random(unrolls.valid.shape) < np.linspace(1.2, 0.1, BATCH * T_TARGET)
        unrolls.valid[:, -2 * T_TARGET :] &= not version
        unrolls.first[1:] |= ~unrolls.valid  # as after any step that is not real
        if case == "outliers":
            unrolls.valid[2, 24], unrolls.vector[2, 24, 1], unrolls.reward[2, 24] = True, 1e6, -1e9
        if case == "skipped":
            unrolls.reward[:] = 0
            unrolls.valid[2, 24], unrolls.reward[2, 24] = True, version  # which only one replica sees
        yield Unrolls(*(each.astype(float) if getattr(each, "dtype", "") == "f4" else each for each in unrolls))


def trained(case, replicas=ALONE):
    """The state and each round's report."""
    learner = Learner(config := config_of(case), probe(config.env), replicas=replicas)
    learner.update.double()
    own = replicas.own(torch.arange(BATCH * T_TARGET)[None])[0].tolist()
    reports = []
    for unrolls in rounds_of(case):
        learner.load([(unrolls, slice(own[0], own[-1] + 1))])
        report = learner.train(0.5)
        reports.append((report.steps, report.metrics, report.outliers.keys() | set()))
    return learner.state(), reports


if __name__ == "__main__":
    torch.set_num_threads(1)
    out, count, rank, *cases = sys.argv[1:]
    count, rank = int(count), int(rank)
    Rendezvous("127.0.0.1").join(Path(out, "rendezvous"), rank, count, torch.device("cpu"))
    replicas = Replicas(tuple(divide(BATCH, count)), rank)
    torch.save({case: trained(case, replicas) for case in cases}, Path(out, f"{rank}.pt"))
    torch.distributed.destroy_process_group()
